"""Merges prepared chunks with the other rows of a load, without sorting or copying most of them.

The rows of a chunk in a time interval that has no other rows are already in their final order, and
have no duplicates. They become a segment of the table as they are. The remaining rows of the chunk,
which in a time-ordered export are only those at its first and last timestamp, go to the sorter.
"""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np
import polars as pl

from amlscore.core.resources import get_thread_count
from amlscore.core.thread_pool import parallel_map
from amlscore.ingest.deduplication.duplicates import FILE_ROLE, FileRole
from amlscore.ingest.deduplication.precedence import UPDATED_AT
from amlscore.ingest.prepared.chunk import FILE_POSITION, PreparedChunk
from amlscore.ingest.prepared.preparation import RowRange
from amlscore.ingest.sources.base import SOURCE_ROW_ID
from amlscore.runtime.column_file import ColumnFile, write_column_file
from amlscore.runtime.stored_frame import StoredFrame
from amlscore.runtime.string_dictionary import StringDictionary
from amlscore.runtime.workspace import Workspace

type SegmentPair = tuple[StoredFrame, StoredFrame]  # of the canonical table, and of its metadata


@dataclass
class _ExclusiveRange:
    """The rows `start` to `stop` of a chunk, between whose times no other row has been seen."""

    chunk: PreparedChunk
    first_file_row_id: int
    role: FileRole | None  # None if the load has no --input
    start: int = 0
    stop: int = 0
    first_time: int = 0
    last_time: int = 0

    def set_rows(self, start: int | np.integer, stop: int | np.integer) -> None:
        self.start = int(start)
        self.stop = max(self.start, int(stop))
        if start < stop:
            times = self.chunk.read_values("timestamp")
            self.first_time = int(times[start])
            self.last_time = int(times[stop - 1])

    def exclude_interval(self, first_time: int, last_time: int) -> None:
        """Keep the rows before this inclusive interval, or those after it if they are more."""
        times = self.chunk.read_values("timestamp")
        earlier_stop = times.searchsorted(first_time, "left")
        later_start = times.searchsorted(last_time, "right")
        if earlier_stop - self.start >= self.stop - later_start:
            self.set_rows(self.start, earlier_stop)
        else:
            self.set_rows(later_start, self.stop)


class ChunkMerger:
    """Call `record_rows` for all other rows, then `iter_shared_rows`, then `merge_segments`."""

    def __init__(
        self, chunks: Mapping[RowRange, PreparedChunk], source_roles: Sequence[FileRole]
    ) -> None:
        has_inputs = any(role != FileRole.HISTORY for role in source_roles)
        self._ranges = [
            _ExclusiveRange(
                chunk,
                row_range.first_file_row_id,
                source_roles[row_range.source_index] if has_inputs else None,
            )
            for row_range, chunk in chunks.items()
        ]
        self._ranges.sort(key=lambda item: item.chunk.metadata.first_time)
        max_time = np.iinfo(np.int64).max
        next_times = [*(item.chunk.metadata.first_time for item in self._ranges[1:]), max_time]
        previous_time = -max_time
        for item, next_time in zip(self._ranges, next_times, strict=False):
            times = item.chunk.read_values("timestamp")
            item.set_rows(times.searchsorted(previous_time, "right"), times.searchsorted(next_time))
            previous_time = max(previous_time, item.chunk.metadata.last_time)

    @property
    def is_empty(self) -> bool:
        return not self._ranges

    def record_rows(self, timestamps: pl.Series) -> None:
        """Narrow the exclusive ranges so that they contain none of `timestamps`."""
        ranges = self._list_nonempty_ranges()
        if not ranges:
            return
        times = np.sort(timestamps.to_physical().to_numpy())
        for item in ranges:
            start = times.searchsorted(item.first_time, "left")
            stop = times.searchsorted(item.last_time, "right")
            if start < stop:
                item.exclude_interval(times[start], times[stop - 1])

    def iter_shared_rows(self) -> Iterator[pl.DataFrame]:
        """Yield the rows outside the exclusive ranges, with the columns of a reader's batch."""
        for item in self._ranges:
            row_indices = np.r_[: item.start, item.stop : item.chunk.metadata.row_count]
            if len(row_indices):
                frame = item.chunk.read_rows(row_indices)
                row_ids = frame.drop_in_place(FILE_POSITION).cast(pl.Int64) + item.first_file_row_id
                frame = frame.with_columns(row_ids.alias(SOURCE_ROW_ID))
                if item.role is not None:
                    frame = frame.with_columns(pl.lit(item.role.value, pl.UInt8).alias(FILE_ROLE))
                yield frame

    def merge_segments(
        self,
        frames: Iterable[pl.DataFrame],
        schema: pl.Schema,
        dictionaries: Mapping[str, StringDictionary],
        workspace: Workspace,
    ) -> Iterator[pl.DataFrame | SegmentPair]:
        """Yield, in time order, slices of the sorted `frames` and the exclusive ranges."""
        ranges = self._list_nonempty_ranges()
        segments: list[SegmentPair] = []
        for group in batched(ranges, 4 * get_thread_count(), strict=False):
            segments += parallel_map(
                lambda item: _create_segments(item, schema, dictionaries, workspace), group
            )
            workspace.reserve_dictionary_memory(dictionaries)
        next_index = 0
        for frame in frames:
            while next_index < len(ranges) and frame.height:
                times = frame["timestamp"].to_physical()
                earlier_count = times.search_sorted(ranges[next_index].first_time)
                if earlier_count == frame.height:
                    break
                yield frame.head(earlier_count)
                yield segments[next_index]
                frame = frame.slice(earlier_count)
                next_index += 1
            yield frame
        yield from segments[next_index:]

    def _list_nonempty_ranges(self) -> list[_ExclusiveRange]:
        return [item for item in self._ranges if item.start < item.stop]


def _create_segments(
    item: _ExclusiveRange,
    schema: pl.Schema,
    dictionaries: Mapping[str, StringDictionary],
    workspace: Workspace,
) -> SegmentPair:
    """Write the columns that depend on this run, and combine them with views of the others."""
    chunk = item.chunk
    rows = slice(item.start, item.stop)
    row_count = item.stop - item.start

    def combine_columns(names: Iterable[str], arrays: dict[str, np.ndarray]) -> StoredFrame:
        path = workspace.scratch_directory / f"{uuid.uuid4().hex}.columns"
        series = [pl.Series(name, array) for name, array in arrays.items()]
        written_columns = write_column_file(path, series, {}).columns
        columns = {}
        for name in names:
            if name in dictionaries:
                column = written_columns[name]
                columns[name] = replace(column, dtype=pl.String(), dictionary=dictionaries[name])
            elif name in written_columns:
                columns[name] = written_columns[name]
            else:
                columns[name] = chunk.get_column(name).slice_rows(item.start, item.stop)
        return StoredFrame(ColumnFile(path, columns), row_count)

    arrays = chunk.translate_codes(rows, dictionaries)
    if item.role is not None:
        arrays["is_input"] = np.full(row_count, item.role != FileRole.HISTORY)
    row_ids = np.add(chunk.read_values(FILE_POSITION)[rows], item.first_file_row_id, dtype=np.int64)
    metadata_names = [SOURCE_ROW_ID, *{UPDATED_AT}.intersection(chunk.column_names)]
    return combine_columns(schema, arrays), combine_columns(
        metadata_names, {SOURCE_ROW_ID: row_ids}
    )
