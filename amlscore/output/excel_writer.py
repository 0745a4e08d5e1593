"""Write tables as an Excel workbook, in which user-supplied text is never a formula."""

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, cast
from zipfile import ZIP_DEFLATED, ZipFile

import polars as pl
from xlsxwriter import Workbook
from xlsxwriter.worksheet import Worksheet

from amlscore.output.excel_xml import render_sheet_xml

type CellFormat = dict[str, str | int | bool]  # XlsxWriter's format properties.

MAX_SHEET_ROWS = 1_048_575  # Excel's limit, less the header.
_MAX_CELL_LENGTH = 32_767
_MAX_LINK_COUNT = 65_530
_TRUNCATION_SUFFIX = " ... (continued in the CSV file)"
# Column widths, in characters.
_MAX_WRAPPED_WIDTH = 60
_MAX_WIDTH = 200
_FILTER_BUTTON_WIDTH = 5
_CHOICE_WIDTH = 13
_FREE_TEXT_WIDTH = 28
_MAX_LINE_COUNT = 3
_LINE_HEIGHT = 15  # In points. Not every spreadsheet program fits a row to its text.
_SCORE_FORMAT: CellFormat = {"num_format": "0.000"}
_NUMBER_FORMATS: dict[str, CellFormat] = {
    "score": _SCORE_FORMAT,
    "transaction_score": _SCORE_FORMAT,
    "amount": {"num_format": "#,##0.00######", "align": "right", "indent": 1},
}
_TEXT_FORMAT: CellFormat = {"num_format": "@", "align": "left", "indent": 1}
_INPUT_FORMAT: CellFormat = _TEXT_FORMAT | {"bg_color": "#FFFBE6", "text_wrap": True, "bottom": 4}
_LINK_FORMAT: CellFormat = {"font_color": "#1F5FA8", "underline": 1}
_HEADER_FORMAT: CellFormat = {"bold": True, "font_color": "white", "bg_color": "#1F3864"}
_HIGHLIGHT_COLORS = {
    ("risk_band", "high"): "#F8CBAD",
    ("risk_band", "medium"): "#FFE699",
    ("relation", "flagged"): "#F8CBAD",
}
# Excel counts days from this epoch. Its calendar is wrong before March 1900.
_EXCEL_EPOCH = datetime(1899, 12, 30)
_MIN_DATE = datetime(1900, 3, 1)


@dataclass(frozen=True)
class Sheet:
    """One table of a workbook.

    Attributes:
        frame: The rows.
        input_columns: Columns of `frame` for the reader to fill in, each with the values of its
            drop-down list, or with none for free text.
        links: For a column of `frame`, the relative path that each cell opens, or null.
    """

    frame: pl.DataFrame
    input_columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    links: Mapping[str, pl.Series] = field(default_factory=dict)


class _Column(NamedTuple):
    values: pl.Series  # Text or numbers.
    width: int
    cell_format: CellFormat
    line_count: int = 1


def write_workbook(path: Path, sheets: Mapping[str, Sheet]) -> None:
    """Write `sheets`, by title. A table beyond `MAX_SHEET_ROWS` continues on further sheets."""
    layout = io.BytesIO()
    rows_by_member = {}
    with Workbook(layout, {"in_memory": True}) as workbook:
        for name, sheet in sheets.items():
            for index, start in enumerate(range(0, sheet.frame.height or 1, MAX_SHEET_ROWS)):
                worksheet = workbook.add_worksheet(f"{name} {index + 1}" if index else name)
                values = _write_layout(workbook, worksheet, sheet, start)
                if values.height:
                    rows_by_member[f"xl/worksheets/sheet{len(workbook.worksheets())}.xml"] = values
    with ZipFile(layout) as source, ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as target:
        for name in source.namelist():
            with target.open(name, "w") as member:
                if name in rows_by_member:
                    member.writelines(render_sheet_xml(source.read(name), rows_by_member[name]))
                else:
                    member.write(source.read(name))


def _write_layout(
    workbook: Workbook, worksheet: Worksheet, sheet: Sheet, start: int
) -> pl.DataFrame:
    """Write all but the cell values of the rows from `start`, and return those values."""
    frame = sheet.frame.slice(start, MAX_SHEET_ROWS)
    columns = [_build_column(series, sheet) for series in frame]
    worksheet.set_default_row(_LINE_HEIGHT * max(column.line_count for column in columns) + 3)
    for index, column in enumerate(columns):
        name = column.values.name
        is_empty = 0 < frame.height == column.values.null_count()
        is_hidden = is_empty and name not in sheet.input_columns
        worksheet.set_column(index, index, column.width, None, {"hidden": is_hidden})
        cell_format: CellFormat = {"valign": "vcenter", "align": "center"} | column.cell_format
        header_format = cell_format | {"underline": 0, "bottom": 0} | _HEADER_FORMAT
        worksheet.write_string(0, index, name, workbook.add_format(header_format))
        if not frame.height:
            continue
        if name in sheet.links:
            paths = sheet.links[name].slice(start, min(frame.height, _MAX_LINK_COUNT))
            for row_index, link in enumerate(paths, 1):
                if link:
                    worksheet.write_url(row_index, index, f"external:{link}")
        if choices := sheet.input_columns.get(name):
            validation = {"validate": "list", "source": list(choices)}
            worksheet.data_validation(1, index, frame.height, index, validation)
        worksheet.write_blank(frame.height, index, None, workbook.add_format(cell_format))

    has_id = frame.columns[0] == "rank"
    worksheet.freeze_panes(1, 2 if has_id else 0)
    worksheet.autofilter(0, 0, frame.height, frame.width - 1)
    worksheet.set_landscape()
    worksheet.fit_to_pages(1, 0)
    worksheet.repeat_rows(0)
    _add_highlights(workbook, worksheet, frame)
    return pl.DataFrame([column.values for column in columns])


def _add_highlights(workbook: Workbook, worksheet: Worksheet, frame: pl.DataFrame) -> None:
    for (name, value), color in _HIGHLIGHT_COLORS.items():
        if name in frame.columns and frame.height:
            index = frame.columns.index(name)
            rule = {"type": "cell", "criteria": "==", "value": f'"{value}"'}
            rule["format"] = workbook.add_format({"bg_color": color})
            worksheet.conditional_format(1, index, frame.height, index, rule)


def _build_column(series: pl.Series, sheet: Sheet) -> _Column:
    """Convert `series` to text or numbers, and choose the width and format that show it."""
    min_width = len(series.name) + _FILTER_BUTTON_WIDTH
    if series.name in sheet.input_columns:
        width = _CHOICE_WIDTH if sheet.input_columns[series.name] else _FREE_TEXT_WIDTH
        return _Column(series.cast(pl.String), width, _INPUT_FORMAT)
    if series.dtype == pl.Datetime and not (series < _MIN_DATE).any():
        has_time = (series != series.dt.truncate("1d")).any()
        date_format = "yyyy-mm-dd hh:mm:ss" if has_time else "yyyy-mm-dd"
        days = (series - _EXCEL_EPOCH).dt.total_microseconds() / 86_400e6
        return _Column(days, max(min_width, len(date_format) + 1), {"num_format": date_format})
    if series.dtype.is_numeric():
        width = len(f"{cast(float, series.abs().max() or 0):,.2f}") + 3
        return _Column(series, max(min_width, width), _NUMBER_FORMATS.get(series.name, {}))
    if series.dtype == pl.Boolean:
        series = series.replace_strict({True: "yes", False: None}, return_dtype=pl.String)
    is_last = series.name == sheet.frame.columns[-1]
    column = _build_text_column(series.cast(pl.String), min_width, wrap=not is_last)
    if series.name in sheet.links:
        return column._replace(cell_format=column.cell_format | _LINK_FORMAT)
    return column


def _build_text_column(series: pl.Series, min_width: int, *, wrap: bool) -> _Column:
    is_too_long = series.str.len_bytes() > _MAX_CELL_LENGTH
    if is_too_long.any():
        # Excel counts UTF-16 code units, of which one character can have two.
        length = _MAX_CELL_LENGTH // 2 - len(_TRUNCATION_SUFFIX)
        truncated = series.str.head(length) + _TRUNCATION_SUFFIX
        series = truncated.zip_with(is_too_long.fill_null(False), series)
    text_width = round(1.1 * cast(int, series.str.len_chars().max() or 0)) + 3
    width = max(min_width, min(text_width, _MAX_WRAPPED_WIDTH if wrap else _MAX_WIDTH))
    line_count = min(math.ceil(text_width / width), _MAX_LINE_COUNT) if wrap else 1
    return _Column(series, width, _TEXT_FORMAT | {"text_wrap": line_count > 1}, line_count)
