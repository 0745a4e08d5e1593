"""The interface of all file formats: a header, and rows in batches.

A row's *position* is its zero-based line or row index in its source. Its *source row id* has the
index of the source in the high bits and the position in the low `POSITION_BITS` bits.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from amlscore.core.errors import InputError
from amlscore.ingest.schema.header import Header, normalize_column_name
from amlscore.ingest.sources.discovery import parse_partition_values

MAX_COLUMNS = 20_000
MAX_FIELD_LENGTH = 100_000
HEADER_SEARCH_ROWS = 100
POSITION = "\0position"
POSITION_BITS = 40
SOURCE_ROW_ID = "source_row_id"
_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)*")


class Period(NamedTuple):
    """A time range. Both bounds are inclusive, and None is unbounded."""

    since: datetime | None = None
    until: datetime | None = None


class PeriodFilter(NamedTuple):
    """Allows a source to skip the rows whose `column` is outside `period`."""

    column: str
    period: Period


class MalformedLine(NamedTuple):
    """A line that cannot be split into the columns of the header."""

    position: int
    reason: str
    text: str
    has_escaped_quote: bool = False  # by a backslash, although data.format.escape is not set


class SourceBatch(NamedTuple):
    frame: pl.DataFrame  # the requested columns and POSITION
    malformed_lines: Sequence[MalformedLine] = ()
    filtered_frame: pl.DataFrame | None = None  # like `frame`: the rows that data.filter excludes


class SplitRows(NamedTuple):
    kept: pl.DataFrame
    filtered: pl.DataFrame | None


class RowTransform(Protocol):
    """Derives columns from those of a file, and filters its rows."""

    derived_names: list[str]
    has_filter: bool

    def list_input_columns(self, columns: Sequence[str]) -> list[str]:
        """Return the file's columns that are needed to filter rows and produce `columns`."""

    def list_operand_columns(self) -> set[str]:
        """Return the file's columns that any expression uses."""

    def transform_rows(self, frame: pl.DataFrame, columns: Sequence[str]) -> SplitRows:
        """Return `columns` and POSITION, given a `frame` of their input columns and POSITION."""


class RowLocations(NamedTuple):
    file_indices: np.ndarray
    line_numbers: np.ndarray  # of the line or row within its file, counted from 1


class Source(ABC):
    """One file, or several with the same columns. `file_offsets` has each one's first position.

    `paths` name the files in messages. They differ from `storage_paths` for a member of an archive.
    """

    position_unit = "row"

    def __init__(self, paths: Sequence[Path], header_cells: Sequence[str]) -> None:
        if len(header_cells) > MAX_COLUMNS:
            raise InputError(
                f"{paths[0]}: the file has {len(header_cells):,} columns, and the limit is "
                f"{MAX_COLUMNS:,}. Export fewer columns."
            )
        self.paths = list(paths)
        self.storage_paths = list(paths)
        self.file_offsets = np.zeros(1, np.int64)
        self.null_values: Sequence[str] = ()  # strings that are read as null, in any case
        self.additive_columns: Sequence[str] = ()  # a merged cell in them counts only once
        self.numeric_columns: Collection[str] = ()  # whose plain numbers need not stay strings
        self.note_positions: set[int] = set()  # of the totals and trailers that were skipped
        self._transform: RowTransform | None = None
        self.header = Header(header_cells)
        self.partition_names = [
            name for name in parse_partition_values(paths[0]) if not self.header.find_columns(name)
        ]
        if self.partition_names:
            self.header = Header([*header_cells, *self.partition_names])

    def iter_batches(
        self, columns: Sequence[str], batch_size: int, period_filter: PeriodFilter | None = None
    ) -> Iterator[SourceBatch]:
        """Yield `columns` in batches of about `batch_size` rows, in the order of the files."""
        stored_columns = self._list_stored_columns(columns)
        for batch in self._iter_stored_batches(stored_columns, batch_size, period_filter):
            frame, filtered_frame = self._complete_rows(batch.frame, columns)
            yield SourceBatch(frame, batch.malformed_lines, filtered_frame)

    @property
    def derived_names(self) -> Sequence[str]:
        return self._transform.derived_names if self._transform else ()

    def set_transform(self, transform: RowTransform) -> None:
        """Apply `transform` to all rows. Its columns hide those of the files with their names."""
        hidden_names = set(map(normalize_column_name, transform.derived_names))
        self.header = self.header.replace_columns(hidden_names, transform.derived_names)
        self._transform = transform

    def can_skip_rows(self, column: str) -> bool:
        """Whether a `PeriodFilter` on `column` is valid. Skipped rows would evade data.filter."""
        transform = self._transform
        return not (transform and (transform.has_filter or column in transform.derived_names))

    def locate_positions(self, positions: np.ndarray) -> RowLocations:
        """Return the index in `paths` and the line number of each of `positions`."""
        return _locate_rows(self.file_offsets, positions)

    def format_location(self, position: int) -> str:
        """Return the path and the line or row number of `position`, for a message."""
        file_indices, line_numbers = self.locate_positions(np.array([position]))
        return f"{self.paths[file_indices[0]]}, {self.position_unit} {line_numbers[0]}"

    @abstractmethod
    def _iter_stored_batches(
        self, columns: Sequence[str], batch_size: int, period_filter: PeriodFilter | None
    ) -> Iterator[SourceBatch]:
        """Like `iter_batches`, for `columns` that are stored in the files themselves."""

    def _list_input_columns(self, columns: Sequence[str]) -> Sequence[str]:
        return self._transform.list_input_columns(columns) if self._transform else columns

    def _list_stored_columns(self, columns: Sequence[str]) -> list[str]:
        names = self._list_input_columns(columns)
        return [name for name in names if name not in self.partition_names]

    def _complete_rows(self, frame: pl.DataFrame, columns: Sequence[str]) -> SplitRows:
        """Produce `columns` from `frame`, which has their stored columns."""
        frame = self._add_partition_columns(frame, self._list_input_columns(columns))
        # A number such as 0 stands for a missing account, but is a valid label or amount.
        null_texts = [text.lower() for text in self.null_values if not _NUMBER.fullmatch(text)]
        if null_texts:
            texts = pl.col(pl.String)
            is_null = texts.str.strip_chars().str.to_lowercase().is_in(null_texts)
            frame = frame.with_columns(pl.when(~is_null).then(texts))
        if self._transform:
            return self._transform.transform_rows(frame, columns)
        return SplitRows(frame, None)

    def _add_partition_columns(self, frame: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
        for name in set(self.partition_names).intersection(columns):
            values = [parse_partition_values(path)[name] for path in self.paths]
            file_indices = self.locate_positions(frame[POSITION].to_numpy()).file_indices
            frame = frame.with_columns(pl.Series(name, values, pl.String)[file_indices])
        return frame


class FileSet:
    """The sources of one run. `paths` lists the files of all of them, in order."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = list(sources)
        self.paths = [*source.paths for source in sources]
        self.storage_paths = [*source.storage_paths for source in sources]
        self._first_row_ids = np.concatenate(
            [source.file_offsets + (index << POSITION_BITS) for index, source in enumerate(sources)]
        )

    def locate_rows(self, source_row_ids: np.ndarray | pl.Series) -> RowLocations:
        """Return the index in `paths` and the line number of each of `source_row_ids`."""
        return _locate_rows(self._first_row_ids, np.asarray(source_row_ids))

    def find_file_offsets(self, source_row_ids: pl.Series) -> np.ndarray:
        """Return, for each file, the index of its first row in the sorted `source_row_ids`."""
        return source_row_ids.to_numpy().searchsorted(self._first_row_ids)

    def format_location(self, source_row_id: int) -> str:
        """Return the path and the line or row number of `source_row_id`, for a message."""
        source_index, position = divmod(int(source_row_id), 1 << POSITION_BITS)
        return self.sources[source_index].format_location(position)


def _locate_rows(file_offsets: np.ndarray, positions: np.ndarray) -> RowLocations:
    file_indices = np.searchsorted(file_offsets, positions, "right") - 1
    return RowLocations(file_indices, positions - file_offsets[file_indices] + 1)


def build_field_length_error(location: str) -> InputError:
    """Return the error for a field at `location` that exceeds `MAX_FIELD_LENGTH`."""
    return InputError(
        f"{location}: a field is longer than the limit of {MAX_FIELD_LENGTH:,} characters. "
        "Shorten it, or exclude its column from the export."
    )


def build_empty_file_error(path: Path) -> InputError:
    """Return the error for a file at `path` that has no content, not even a header."""
    return InputError(f"{path}: the file is empty. Export it again, or remove it.")


def count_similar_cells(row: Sequence[str], other_row: Sequence[str]) -> int:
    """Count the columns in which both rows hold digits and differ only in their numbers.

    Two rows of one table have such columns: their dates and amounts. A row and free text do not.
    """
    return sum(
        bool(_NUMBER.search(cell))
        and _NUMBER.sub("0", cell.strip()) == _NUMBER.sub("0", other_cell.strip())
        for cell, other_cell in zip(row, other_row, strict=False)
    )


def select_column(name: str) -> pl.Expr:
    """Select exactly the column `name`, even if it is `*` or looks like a regular expression."""
    if name == "*" or (name.startswith("^") and name.endswith("$")):
        return pl.col(f"^{pl.escape_regex(name)}$")
    return pl.col(name)


def drop_blank_rows(frame: pl.DataFrame) -> pl.DataFrame:
    """Remove the rows of `frame` that are blank in every column but POSITION."""
    candidates = frame
    for name in frame.columns:
        if name == POSITION:
            continue
        column = candidates[name]
        if column.dtype != pl.String:
            candidates = candidates.filter(column.is_null())
        elif column.has_nulls() or (column < "!").any():  # whitespace sorts before "!"
            candidates = candidates.filter(column.fill_null("").str.strip_chars() == "")
        else:
            return frame
        if candidates.is_empty():
            return frame
    return frame.filter(~frame[POSITION].is_in(candidates[POSITION].implode()))
