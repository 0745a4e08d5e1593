"""Parquet files. Consecutive files with one schema share a scan, so small files cost little."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from amlscore.core.errors import InputError
from amlscore.ingest.sources.base import POSITION, PeriodFilter, Source, SourceBatch, select_column

# Polars otherwise panics at a fixed offset such as +05:30, which pandas writes as the time zone.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")

_FILE_PATH = "\0file"
_READ_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)
_MAX_ZONE_DIFFERENCE = timedelta(hours=26)
# Nanosecond timestamps cannot represent a wider range, and such rows are rejected anyway.
_MIN_BOUND = datetime(1900, 1, 1)
_MAX_BOUND = datetime(2250, 1, 1)
# A SchemaElement in Thrift's compact protocol, up to its name: the type INT96, an optional
# type_length, the repetition, and the header and varint length of the name.
_INT96_ELEMENT = re.compile(
    rb"\x15\x06(?:\x25|\x15[\x80-\xff]?[\x00-\x7f]\x15)[\x00\x02]\x18([\x80-\xff]?[\x00-\x7f])"
)


def read_schema(path: Path) -> pl.Schema:
    """Return the schema of the file at `path`, or raise InputError if it is damaged."""
    return _read_with_file_context([path], lambda paths: _scan_files(paths).collect_schema())


def find_int96_columns(path: Path, schema: pl.Schema) -> frozenset[str]:
    """Return the INT96 columns of `path`. They hold UTC, but are naive in `schema`.

    Polars does not expose physical types, so this searches the file's footer.
    """
    naive_names = {
        name.encode(): name
        for name, dtype in schema.items()
        if isinstance(dtype, pl.Datetime) and dtype.time_zone is None
    }
    if not naive_names:
        return frozenset()
    with path.open("rb") as file:
        file.seek(-8, os.SEEK_END)
        footer_length = int.from_bytes(file.read(4), "little")
        file.seek(-8 - footer_length, os.SEEK_END)
        footer = file.read(footer_length)
    int96_names = set()
    for match in _INT96_ELEMENT.finditer(footer):
        name_length = sum((byte & 0x7F) << (7 * index) for index, byte in enumerate(match[1]))
        int96_names.add(footer[match.end() : match.end() + name_length])
    return frozenset(naive_names[name] for name in int96_names & naive_names.keys())


class ParquetSource(Source):
    """Files that share `schema`. `utc_columns` are naive in it, and are returned in UTC."""

    def __init__(
        self, paths: Sequence[Path], schema: pl.Schema, utc_columns: frozenset[str] = frozenset()
    ) -> None:
        super().__init__(paths, schema.names())
        self.schema = schema
        self._utc_columns = utc_columns
        self.row_counts = _read_with_file_context(self.paths, _count_rows)
        self.file_offsets = np.cumsum(self.row_counts) - self.row_counts
        self.skipped_ranges: list[range] = []  # disjoint positions that `iter_batches` omits

    def has_time_zone(self, column: str) -> bool:
        return column in self._utc_columns or bool(
            getattr(self.schema.get(column), "time_zone", None)
        )

    def find_position_range(self, period_filter: PeriodFilter | None) -> range:
        """Return the smallest range of positions that has all rows that `period_filter` keeps."""
        bounds = self._build_bounds(period_filter) if period_filter else None
        if period_filter is None or bounds is None:
            return range(int(self.row_counts.sum()))

        def find_range(paths: Sequence[Path]) -> range:
            scan = _scan_files(paths).with_row_index(POSITION)
            scan = scan.filter(select_column(period_filter.column).is_between(*bounds))
            first, last = (
                scan.select(first=pl.min(POSITION), last=pl.max(POSITION)).collect().row(0)
            )
            return range(0) if first is None else range(first, last + 1)

        return _read_with_file_context(self.paths, find_range)

    def count_later_rows(self, period_filter: PeriodFilter) -> np.ndarray:
        """Return, for each file, how many rows `period_filter` skips as later than its period."""
        bounds = self._build_bounds(period_filter)
        if bounds is None or period_filter.period.until is None:
            return np.zeros_like(self.row_counts)
        is_later = select_column(period_filter.column) > bounds[1]
        return _read_with_file_context(self.paths, lambda paths: _count_rows(paths, is_later))

    def find_latest_timestamp(self, column: str) -> datetime | None:
        """Return the maximum of a date or time `column`, in UTC if it has a zone."""
        dtype = self.schema[column]
        latest = select_column(column).max()
        if isinstance(dtype, pl.Datetime):
            latest = latest.to_physical().cast(pl.Datetime(dtype.time_unit))
        latest = latest.cast(pl.Datetime("us")).clip(_MIN_BOUND, _MAX_BOUND)
        return _read_with_file_context(
            self.paths, lambda paths: _scan_files(paths).select(latest).collect().item()
        )

    def read_range(self, columns: Sequence[str], start: int, end: int) -> pl.DataFrame:
        """Return `columns` and POSITION for the unfiltered rows from `start` up to `end`."""
        frame = self._read_rows(self._list_stored_columns(columns), start, end)
        return self._complete_rows(frame, columns).kept

    def get_dtypes(self, columns: Sequence[str]) -> pl.Schema:
        """Return the types of `columns`, which may be derived or partition columns."""
        stored_schema = {name: self.schema[name] for name in self._list_stored_columns(columns)}
        empty_frame = pl.DataFrame(schema={**stored_schema, POSITION: pl.Int64()})
        return self._complete_rows(empty_frame, columns).kept.schema

    def _iter_stored_batches(
        self, columns: Sequence[str], batch_size: int, period_filter: PeriodFilter | None
    ) -> Iterator[SourceBatch]:
        predicate = None
        if period_filter and (bounds := self._build_bounds(period_filter)):
            # A row without a timestamp belongs to no period, so it must be read and rejected.
            timestamp = select_column(period_filter.column)
            predicate = timestamp.is_between(*bounds) | timestamp.is_null()
        row_count = int(self.row_counts.sum())
        skipped_ranges = sorted(self.skipped_ranges, key=lambda positions: positions.start)
        for previous, following in pairwise(
            [range(0), *skipped_ranges, range(row_count, row_count)]
        ):
            for start in range(previous.stop, following.start, batch_size):
                end = min(start + batch_size, following.start)
                yield SourceBatch(self._read_rows(columns, start, end, predicate))

    def _read_rows(
        self, columns: Sequence[str], start: int, end: int, predicate: pl.Expr | None = None
    ) -> pl.DataFrame:
        first_file, last_file = self.locate_positions(np.array([start, end - 1])).file_indices
        file_offset = int(self.file_offsets[first_file])
        selection = [select_column(name) for name in columns]

        def read_slice(
            paths: Sequence[Path], offset: int = 0, length: int | None = None
        ) -> pl.DataFrame:
            scan = _scan_files(paths)
            if predicate is None:
                frame = scan.slice(offset, length).select(selection).collect()
                positions = np.arange(start, start + frame.height if columns else end)
                return pl.DataFrame([*frame, pl.Series(POSITION, positions)])
            scan = scan.with_row_index(POSITION).slice(offset, length).filter(predicate)
            return scan.select(*selection, pl.col(POSITION).cast(pl.Int64) + file_offset).collect()

        paths = self.paths[first_file : last_file + 1]
        try:
            frame = read_slice(paths, start - file_offset, end - start)
        except _READ_ERRORS as error:
            for path in paths:
                _read_with_file_context([path], read_slice)
            raise _build_damaged_error(paths[0], error) from None
        for name in self._utc_columns.intersection(columns):
            frame = frame.with_columns(frame[name].dt.replace_time_zone("UTC"))
        return frame

    def _build_bounds(self, period_filter: PeriodFilter) -> tuple[pl.Expr, pl.Expr] | None:
        """Return the period in the column's own type, so that Polars can skip row groups."""
        name, period = period_filter
        dtype = self.schema.get(name)
        if dtype is None or dtype not in (pl.Datetime, pl.Date):
            return None
        margin = _MAX_ZONE_DIFFERENCE if self.has_time_zone(name) else timedelta(0)
        lower = min(max(period.since or _MIN_BOUND, _MIN_BOUND), _MAX_BOUND) - margin
        upper = min(max(period.until or _MAX_BOUND, _MIN_BOUND), _MAX_BOUND) + margin
        return pl.lit(lower).cast(dtype), pl.lit(upper + timedelta(microseconds=1)).cast(dtype)


def _scan_files(paths: Sequence[Path], path_column: str | None = None) -> pl.LazyFrame:
    absolute_paths = [path.absolute() for path in paths]
    return pl.scan_parquet(
        absolute_paths, glob=False, hive_partitioning=False, include_file_paths=path_column
    )


def _count_rows(paths: Sequence[Path], predicate: pl.Expr | None = None) -> np.ndarray:
    scan = _scan_files(paths, _FILE_PATH)
    if predicate is not None:
        scan = scan.filter(predicate)
    if len(paths) == 1:
        return np.array([scan.select(pl.len()).collect().item()], np.int64)
    counts = dict(scan.group_by(_FILE_PATH).len().collect().rows())
    return np.array([counts.get(str(path.absolute()), 0) for path in paths], np.int64)


def _read_with_file_context[Result](
    paths: Sequence[Path], read: Callable[[Sequence[Path]], Result]
) -> Result:
    """Return `read(paths)`. Polars errors omit the path, so a failure is retried file by file."""
    try:
        return read(paths)
    except _READ_ERRORS as error:
        if len(paths) > 1:
            for path in paths:
                _read_with_file_context([path], read)
        raise _build_damaged_error(paths[0], error) from None


def _build_damaged_error(path: Path, error: BaseException) -> InputError:
    cause = str(error).partition("\n")[0][:200]
    return InputError(
        f"{path}: this Parquet file is truncated or damaged ({cause}). Export it again."
    )
