"""A table that need not fit in memory: consecutive stored frames, addressed by row index."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Literal

import numpy as np
import polars as pl

from amlscore.runtime.stored_frame import StoredFrame, scan_frames
from amlscore.runtime.string_dictionary import StringDictionary


class SegmentedTable:
    """There is always at least one segment, so that an empty table has a schema.

    In every method, `columns` defaults to all columns, and `stop` is exclusive.
    """

    def __init__(
        self,
        segments: Sequence[StoredFrame],
        dictionaries: Mapping[str, StringDictionary] | None = None,
    ) -> None:
        """`dictionaries` are those with which the segments were stored, by column."""
        self.dictionaries = dictionaries or {}
        self.segments = tuple(segments)
        # The index of each segment's first row, followed by the row count.
        self.starts = [0, *accumulate(segment.row_count for segment in segments)]
        self._first_values: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return self.starts[-1]

    @property
    def schema(self) -> pl.Schema:
        return self.segments[0].schema

    def scan(self) -> pl.LazyFrame:
        return pl.concat([segment.scan() for segment in self.segments])

    def iter_segments(
        self, columns: Sequence[str] | None = None, start: int = 0, stop: int | None = None
    ) -> Iterator[tuple[int, pl.DataFrame]]:
        """Yield `(first_row_index, frame)` for each segment's part of rows `start` to `stop`."""
        if stop is None:
            stop = len(self)
        for offset, segment in zip(self.starts, self.segments, strict=False):
            local_start = max(start - offset, 0)
            local_stop = min(stop - offset, segment.row_count)
            if local_start < local_stop:
                yield offset + local_start, segment.read(columns, local_start, local_stop)

    def read(
        self, columns: Sequence[str] | None = None, start: int = 0, stop: int | None = None
    ) -> pl.DataFrame:
        """Return rows `start` to `stop`."""
        frames = [frame for _, frame in self.iter_segments(columns, start, stop)]
        return self._concat_frames(frames, columns)

    def take(self, row_indices: np.ndarray, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Return the rows at `row_indices`, which must be non-decreasing."""
        frames = [frame for _, frame in self._iter_taken(row_indices, columns)]
        return self._concat_frames(frames, columns)

    def scan_rows(self, row_indices: np.ndarray, index_name: str) -> pl.LazyFrame:
        """Return `take(row_indices)` lazily, with the indices as the Int64 column `index_name`."""

        def iter_frames(columns: list[str]) -> Iterator[pl.DataFrame]:
            stored_columns = [name for name in columns if name != index_name]
            if not stored_columns:
                yield pl.DataFrame({index_name: row_indices}, {index_name: pl.Int64})
                return
            for indices, frame in self._iter_taken(row_indices, stored_columns):
                yield frame.with_columns(pl.Series(index_name, indices, pl.Int64))[columns]

        return scan_frames(iter_frames, pl.Schema({index_name: pl.Int64(), **self.schema}))

    def find_rows(self, column: str, values: pl.Series) -> np.ndarray:
        """Return the indices of the rows whose `column`, which has a dictionary, is in `values`."""
        dictionary = self.dictionaries[column]
        codes = [segment.read_codes(column, dictionary) for segment in self.segments]
        matches = dictionary.find_matches(codes, values)
        return np.concatenate([*map(np.add, matches, self.starts, strict=False)])

    def read_codes(self, column: str, start: int, stop: int) -> np.ndarray:
        """Return the int32 codes, in the dictionary of `column`, of rows `start` to `stop`."""
        parts = [np.empty(0, np.int32)]
        for offset, segment in zip(self.starts, self.segments, strict=False):
            if start < offset + segment.row_count and offset < stop:
                codes = segment.read_codes(column, self.dictionaries[column])
                parts.append(codes[max(start - offset, 0) : stop - offset])
        return np.concatenate(parts)

    def search_sorted(self, column: str, value: object, *, after: bool = False) -> int:
        """Return the index of the first row >= `value` (with `after`: >) in the sorted `column`."""
        if not len(self):
            return 0
        nonempty = [index for index, segment in enumerate(self.segments) if segment.row_count]
        if column not in self._first_values:
            starts = np.array([self.starts[index] for index in nonempty])
            self._first_values[column] = self.take(starts, [column])[column].to_numpy()
        first_values = self._first_values[column]
        search_value = np.array(value, first_values.dtype)
        side: Literal["left", "right"] = "right" if after else "left"
        segment_index = nonempty[max(int(first_values.searchsorted(search_value, side)) - 1, 0)]
        values = self.segments[segment_index].read([column])[column].to_numpy()
        return self.starts[segment_index] + int(values.searchsorted(search_value, side))

    def _iter_taken(
        self, row_indices: np.ndarray, columns: Sequence[str] | None
    ) -> Iterator[tuple[np.ndarray, pl.DataFrame]]:
        """Yield each segment's part of `row_indices`, with those rows."""
        groups = np.split(row_indices, np.searchsorted(row_indices, self.starts[1:-1]))
        for offset, segment, indices in zip(self.starts, self.segments, groups, strict=False):
            if len(indices):
                yield indices, segment.take(indices - offset, columns)

    def _concat_frames(
        self, frames: list[pl.DataFrame], columns: Sequence[str] | None
    ) -> pl.DataFrame:
        if not frames:
            return self.segments[0].read(columns, 0, 0)
        return pl.concat(frames)
