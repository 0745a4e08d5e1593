"""A frame that `Workspace.store_frame` keeps in memory or in a scratch file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from amlscore.runtime.column_file import ColumnFile
from amlscore.runtime.string_dictionary import StringDictionary


@dataclass(frozen=True)
class StoredFrame:
    """A `Path` is a Parquet or an Arrow file. The file forms are cheap to send to a worker.

    In every method, `columns` defaults to all columns.
    """

    source: pl.DataFrame | ColumnFile | Path
    row_count: int
    _codes: dict[str, np.ndarray] = field(default_factory=dict, repr=False)  # by column

    @property
    def schema(self) -> pl.Schema:
        return self.scan().collect_schema() if isinstance(self.source, Path) else self.source.schema

    def scan(self) -> pl.LazyFrame:
        if isinstance(self.source, pl.DataFrame):
            return self.source.lazy()
        if isinstance(self.source, ColumnFile):
            return scan_frames(lambda columns: [self.read(columns)], self.schema)
        scan_file = pl.scan_parquet if self.source.suffix == ".parquet" else pl.scan_ipc
        return scan_file(self.source, glob=False, hive_partitioning=False)

    def read(
        self, columns: Sequence[str] | None = None, start: int = 0, stop: int | None = None
    ) -> pl.DataFrame:
        """Return rows `start` to `stop`, exclusive."""
        if stop is None:
            stop = self.row_count
        if isinstance(self.source, ColumnFile):
            return self.source.read_rows(columns, slice(start, stop))
        if isinstance(self.source, Path):
            return self.scan().select(columns or pl.all()).slice(start, stop - start).collect()
        frame = self.source[list(columns)] if columns else self.source
        return frame.slice(start, stop - start)

    def take(self, row_indices: np.ndarray, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Return the rows at `row_indices`, which must be non-empty and non-decreasing."""
        start = int(row_indices[0])
        stop = int(row_indices[-1]) + 1
        if len(row_indices) == stop - start and (np.diff(row_indices) == 1).all():
            return self.read(columns, start, stop)
        if isinstance(self.source, ColumnFile):
            return self.source.read_rows(columns, row_indices)
        return self.read(columns, start, stop)[row_indices - start]

    def read_codes(self, column: str, dictionary: StringDictionary) -> np.ndarray:
        """Return the codes of a String `column`. Every call must pass it the same `dictionary`."""
        if (
            isinstance(self.source, ColumnFile)
            and self.source.columns[column].dictionary is dictionary
        ):
            return self.source.columns[column].map_arrays()["values"]
        if column not in self._codes:
            self._codes[column] = dictionary.encode_strings(self.read([column]).to_series())
        return self._codes[column]


def scan_frames(
    iter_frames: Callable[[list[str]], Iterable[pl.DataFrame]], schema: pl.Schema
) -> pl.LazyFrame:
    """Return the frames of `iter_frames(columns)` lazily. It is asked only for needed columns."""

    def iter_batches(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        # Without a column, a frame would have no row count.
        for frame in iter_frames(schema.names() if columns is None else columns or [min(schema)]):
            if limit is not None:
                frame = frame.head(limit)
                limit -= frame.height
            yield frame if predicate is None else frame.filter(predicate)

    return register_io_source(iter_batches, schema=schema)
