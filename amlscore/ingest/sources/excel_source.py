"""One sheet of an Excel workbook."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path

import fastexcel
import numpy as np
import polars as pl

from amlscore.core.errors import InputError
from amlscore.ingest.parsing.numbers import THOUSANDS_OR_FRACTION
from amlscore.ingest.schema.header import find_header_row, normalize_column_name
from amlscore.ingest.settings import FormatSettings
from amlscore.ingest.sources.archives import FileReference
from amlscore.ingest.sources.base import (
    HEADER_SEARCH_ROWS,
    POSITION,
    PeriodFilter,
    Source,
    SourceBatch,
    build_empty_file_error,
    count_similar_cells,
    drop_blank_rows,
)
from amlscore.ingest.sources.merged_cells import MergedRange, read_merged_ranges
from amlscore.ingest.sources.summary_lines import MAX_SUMMARY_LINES, SummaryLineDetector, is_note

type _Rows = list[list[str]]

# Numeric cells that would be misread as text: 1.234 as 1234, and a rounded number as a long id.
_AMBIGUOUS_NUMBER = rf"{THOUSANDS_OR_FRACTION}|^\d{{16,}}$"


class ExcelSource(Source):
    """The sheet of `file` that `settings.sheet` names, or that has most of `expected_names`."""

    def __init__(
        self, file: FileReference, settings: FormatSettings, expected_names: frozenset[str]
    ) -> None:
        self._file = file
        path = file.display_path
        expected_names = frozenset(settings.column_names) or expected_names
        with open_workbook(path, file.read_bytes()) as workbook:
            sheet_names = _list_candidate_sheets(path, workbook.sheet_names, settings.sheet)
            heads = {name: rows for name in sheet_names if (rows := _read_head(workbook, name))}
            other_heads = dict(heads)
            if settings.sheet:
                next_name = dict(pairwise(workbook.sheet_names)).get(sheet_names[0])
                if next_name:
                    other_heads[next_name] = _read_head(workbook, next_name)
        self._sheet_name = _select_sheet(path, heads, expected_names)
        head = other_heads.pop(self._sheet_name)
        header_index, match_count = find_header_row(head, expected_names)
        header_cells = [cell.strip() for cell in head[header_index]]
        self._first_position = header_index + 1
        if settings.column_names and 2 * match_count <= len(settings.column_names):
            if len(header_cells) != len(settings.column_names):
                raise InputError(
                    f"{path}: the sheet has {len(header_cells)} columns, and "
                    f"data.format.column_names lists {len(settings.column_names)}."
                )
            header_cells = list(settings.column_names)
            self._first_position = header_index
        sample_rows = head[self._first_position :]
        for name, rows in other_heads.items():
            if _is_continuation(rows, sample_rows):
                raise InputError(
                    f"{path}: the sheet {name!r} has no header, and appears to continue the sheet "
                    f"{self._sheet_name!r}. Save each as a separate file with the header. If it "
                    "holds other data, give it a header or remove it."
                )
        super().__init__([path], header_cells)
        self._column_names = self.header.names[: len(header_cells)]
        self._detector = SummaryLineDetector(sample_rows, len(header_cells))

    def _iter_stored_batches(
        self, columns: Sequence[str], batch_size: int, period_filter: PeriodFilter | None
    ) -> Iterator[SourceBatch]:
        content = self._file.read_bytes()
        with open_workbook(self.paths[0], content) as workbook:
            load = partial(
                workbook.load_sheet,
                self._sheet_name,
                header_row=None,
                skip_rows=self._first_position,
            )
            # A column's type is inferred from all its cells, and is String if they are mixed.
            sheet = load(schema_sample_rows=None)
            first_column = sheet.available_columns()[0].absolute_index
            frame = sheet.to_polars()
            frame.columns = self._column_names
            ambiguous_names = [
                name
                for name in columns
                if frame[name].dtype == pl.String
                and frame[name].str.contains(_AMBIGUOUS_NUMBER).any()
            ]
            if ambiguous_names:
                # Read as Boolean, a text cell is null and a numeric cell is not.
                flags = load(dtypes="boolean").to_polars()
                flags.columns = self._column_names
                frame = frame.with_columns(
                    _format_numeric_cells(frame[name], flags[name].is_not_null())
                    for name in ambiguous_names
                )
        positions = pl.Series(POSITION, np.arange(frame.height) + self._first_position)
        frame = drop_blank_rows(frame.with_columns(positions))
        merged_ranges = read_merged_ranges(content, self._sheet_name)
        frame = self._drop_summary_rows(self._fill_merged_cells(frame, merged_ranges, first_column))
        yield SourceBatch(frame[[*columns, POSITION]])

    def _fill_merged_cells(
        self, frame: pl.DataFrame, ranges: list[MergedRange], first_column: int
    ) -> pl.DataFrame:
        """Repeat the value of each range in its rows. `frame` starts at `first_column`."""
        positions = frame[POSITION].to_numpy()
        names = dict(enumerate(self._column_names, first_column))
        additive_columns = self.additive_columns
        gather_indices: dict[str, np.ndarray] = defaultdict(lambda: np.arange(frame.height))
        for column_index, first_row, last_row in ranges:
            name = names.get(column_index)
            start, end = positions.searchsorted([first_row, last_row + 1])
            if (
                name
                and name not in additive_columns
                and start < end
                and positions[start] == first_row
            ):
                gather_indices[name][start:end] = start
        return frame.with_columns(frame[name][indices] for name, indices in gather_indices.items())

    def _drop_summary_rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        start = self._skip_summary_rows(frame.head(MAX_SUMMARY_LINES))
        frame = frame[start:]
        trailer_count = self._skip_summary_rows(frame.tail(MAX_SUMMARY_LINES).reverse())
        return frame[: frame.height - trailer_count]

    def _skip_summary_rows(self, frame: pl.DataFrame) -> int:
        """Return how many of the first rows of `frame` are summary lines."""
        texts = frame.drop(POSITION).cast(pl.String).fill_null("")
        rows = texts.with_columns(pl.all().str.strip_suffix(".0")).rows()
        row_count = self._detector.count_summary_lines(rows)
        for position, cells in zip(frame[POSITION], rows[:row_count], strict=False):
            if is_note(cells):
                self.note_positions.add(position)
        return row_count


def _list_candidate_sheets(path: Path, names: list[str], configured_name: str | None) -> list[str]:
    if not configured_name:
        return names
    normalized_name = normalize_column_name(configured_name)
    matches = [name for name in names if normalize_column_name(name) == normalized_name]
    if not matches:
        raise InputError(
            f"{path}: there is no sheet {configured_name!r} (data.format.sheet). The sheets are: "
            f"{', '.join(names)}."
        )
    return matches


def _select_sheet(path: Path, heads: dict[str, _Rows], expected_names: frozenset[str]) -> str:
    """Return the sheet with most of `expected_names`, or the largest if none has any."""
    if not heads:
        raise build_empty_file_error(path)
    match_counts = {
        name: find_header_row(rows, expected_names).match_count for name, rows in heads.items()
    }
    max_count = max(match_counts.values())
    if max_count == 0:
        return max(heads, key=lambda name: len(heads[name]) * len(heads[name][0]))
    best_names = [name for name, count in match_counts.items() if count == max_count]
    if len(best_names) > 1:
        raise InputError(
            f"{path}: the sheets {', '.join(map(repr, best_names))} all have the configured "
            "columns. Save each as a separate file or, for transactions, name one in "
            "data.format.sheet."
        )
    return best_names[0]


def _is_continuation(rows: _Rows, table_rows: _Rows) -> bool:
    """Whether `rows` start, below any title, with a row like one of `table_rows`."""
    if not any(map(any, rows)):
        return False
    first_row = rows[find_header_row(rows, frozenset()).row_index]
    return any(
        len(first_row) <= len(row)
        and 2 * count_similar_cells(row, first_row) > count_similar_cells(row, row)
        for row in table_rows
    )


def _format_numeric_cells(texts: pl.Series, is_numeric: pl.Series) -> pl.Series:
    """Rewrite the numeric cells that match `_AMBIGUOUS_NUMBER` in an unambiguous form."""
    indices = (is_numeric & texts.str.contains(_AMBIGUOUS_NUMBER)).arg_true()
    formatted = [f"{text}0" if "." in text else f"{float(text):.16E}" for text in texts[indices]]
    return texts.clone().scatter(indices, pl.Series(formatted, dtype=pl.String))


@contextmanager
def open_workbook(path: Path, content: bytes) -> Iterator[fastexcel.ExcelReader]:
    """Open the `content` of `path`. Read errors within the context become InputError."""
    # fastexcel logs a warning for each empty column, which would reach stderr even under --quiet.
    dtype_log = logging.getLogger("fastexcel.types.dtype")

    def is_error_record(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    dtype_log.addFilter(is_error_record)
    try:
        yield fastexcel.read_excel(content)
    except fastexcel.FastExcelError, pl.exceptions.PanicException:
        raise InputError(
            f"{path}: the workbook cannot be read. It is truncated, damaged or "
            "password-protected. Export it again as XLSX, CSV or Parquet."
        ) from None
    finally:
        dtype_log.removeFilter(is_error_record)


def _read_head(workbook: fastexcel.ExcelReader, sheet_name: str) -> _Rows:
    sheet = workbook.load_sheet(sheet_name, header_row=None, skip_rows=0, dtypes="string")
    if not sheet.width:
        return []
    rows = sheet.to_polars().head(HEADER_SEARCH_ROWS).rows()
    return [[cell or "" for cell in row] for row in rows]
