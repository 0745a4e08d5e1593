"""Render a worksheet's rows as XML with Polars.

XlsxWriter makes a Python call for each cell, which took four times as long on a workbook of
67,000 cells. It therefore writes only the layout, whose last row holds blank cells with the
columns' formats. Text is written as inline strings, which are never parsed as formulas.
"""

import re
from collections.abc import Iterator

import polars as pl

_BATCH_SIZE = 20_000
_ROW_NUMBER = "#"
_BLANK_CELL = re.compile(rb'<c r="([A-Z]+)\d+" s="(\d+)"/>')
_INVALID_XML_CODE_POINTS = (*range(9), *range(11, 32), 0xFFFE, 0xFFFF)
_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"} | {
    chr(code_point): f"_x{code_point:04X}_" for code_point in _INVALID_XML_CODE_POINTS
}


def render_sheet_xml(layout: bytes, frame: pl.DataFrame) -> Iterator[bytes]:
    """Yield the worksheet `layout` in chunks, with `frame` in place of all rows but the header.

    `frame` has one String or numeric column for each blank cell of the layout's last row.
    """
    header_end = layout.index(b"</row>") + len(b"</row>")
    data_end = layout.index(b"</sheetData>")
    blank_cells = _BLANK_CELL.findall(layout, layout.rindex(b"<row "), data_end)
    cells = [
        _render_cell(pl.col(name), dtype, letters.decode(), style.decode())
        for (name, dtype), (letters, style) in zip(frame.schema.items(), blank_cells, strict=True)
    ]
    row = pl.concat_str(pl.format('<row r="{}">', _ROW_NUMBER), *cells, pl.lit("</row>"))
    row_numbers = pl.int_range(2, pl.len() + 2).cast(pl.String).alias(_ROW_NUMBER)
    yield layout[:header_end]
    for batch in frame.with_columns(row_numbers).iter_slices(_BATCH_SIZE):
        yield batch.select(row.str.join("").cast(pl.Binary)).item()
    yield layout[data_end:]


def _render_cell(value: pl.Expr, dtype: pl.DataType, letters: str, style: str) -> pl.Expr:
    """Return the cell's XML. A null value gives a blank cell, which keeps its format."""
    start_tag = f'<c r="{letters}{{}}" s="{style}"'
    if dtype == pl.String:
        # Text that resembles an `_xHHHH_` escape has its underscore escaped.
        text = value.str.replace_all("_(x[0-9a-fA-F]{4})", "_x005F_$1").str.replace_many(_ESCAPES)
        content = ' t="inlineStr"><is><t xml:space="preserve">{}</t></is></c>'
        cell = pl.format(start_tag + content, _ROW_NUMBER, text)
    else:
        cell = pl.format(start_tag + "><v>{}</v></c>", _ROW_NUMBER, value)
    return cell.fill_null(pl.format(start_tag + "/>", _ROW_NUMBER))
