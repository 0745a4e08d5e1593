"""An external sort by `timestamp` and an integer key: sorted runs, merged by range partitions."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import polars as pl

from amlscore.core.thread_pool import parallel_map
from amlscore.core.time_units import DAY
from amlscore.runtime.stored_frame import StoredFrame
from amlscore.runtime.workspace import Workspace

_SAMPLE_INTERVAL = 256  # rows between the sort keys that are sampled to choose partition bounds
_CHUNK_SIZE = 65_536  # rows whose packed sort keys fit in the CPU cache


class ExternalSorter:
    """Sorts by `timestamp` and `key_column`, into partitions of about `partition_size` rows."""

    def __init__(self, workspace: Workspace, key_column: str, partition_size: int) -> None:
        self._workspace = workspace
        self._key_column = key_column
        self._partition_size = partition_size
        self._runs: list[StoredFrame] = []
        self._sampled_times: list[np.ndarray] = []
        self._sampled_keys: list[np.ndarray] = []
        self._pending_run: pl.DataFrame | None = None  # stored only when another run follows

    def add_frame(self, frame: pl.DataFrame) -> None:
        """Add `frame` as one run. The sorter takes ownership, and may leave `frame` empty."""
        if frame.height:
            self._store_pending_run()
            self._pending_run = self._sort_frame(frame)

    def iter_partitions(self, *, whole_days: bool = False) -> Iterator[pl.DataFrame]:
        """Yield sorted frames in order.

        Rows with equal sort keys are in one frame. With `whole_days`, so are the rows of one day.
        """
        if not self._runs:
            if self._pending_run is not None:
                yield self._pop_pending_run()
            return
        self._store_pending_run()
        bound_times, bound_keys = self._choose_bounds(whole_days)
        run_offsets = [self._find_offsets(run, bound_times, bound_keys) for run in self._runs]
        for partition_index in range(len(bound_times) + 1):
            slices = []
            for run, offsets in zip(self._runs, run_offsets, strict=True):
                start, stop = offsets[partition_index : partition_index + 2]
                if start < stop:
                    slices.append(run.read(None, start, stop))
                    if stop == run.row_count:
                        self._workspace.release_frame(run)
            if slices:
                frame = self._sort_frame(pl.concat(slices, how="diagonal_relaxed"))
                del slices
                yield frame

    def _pop_pending_run(self) -> pl.DataFrame:
        frame = self._pending_run
        assert frame is not None
        self._pending_run = None
        return frame

    def _store_pending_run(self) -> None:
        if self._pending_run is None:
            return
        frame = self._pop_pending_run()
        times, keys = self._get_sort_keys(frame)
        step = min(_SAMPLE_INTERVAL, max(self._partition_size // 8, 1))
        self._sampled_times.append(times[::step].copy())
        self._sampled_keys.append(keys[::step].copy())
        self._runs.append(self._workspace.store_frame(frame, is_temporary=True))

    def _choose_bounds(self, whole_days: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the time and the key at which each partition after the first starts."""
        times = np.concatenate(self._sampled_times)
        keys = np.concatenate(self._sampled_keys)
        row_count = sum(run.row_count for run in self._runs)
        partition_count = math.ceil(row_count / self._partition_size)
        ranks = np.arange(1, partition_count) * len(times) // partition_count
        indices = np.lexsort((keys, times))[ranks]
        if whole_days:
            return times[indices] // DAY * DAY, np.zeros(len(indices), np.uint64)
        return times[indices], keys[indices]

    def _find_offsets(
        self, run: StoredFrame, bound_times: np.ndarray, bound_keys: np.ndarray
    ) -> list[int]:
        """Return the index in `run` at which each partition starts, followed by its row count."""
        times, keys = self._get_sort_keys(run.read(["timestamp", self._key_column]))
        starts = times.searchsorted(bound_times, "left")
        stops = times.searchsorted(bound_times, "right")
        offsets = [
            int(start + keys[start:stop].searchsorted(key))
            for start, stop, key in zip(starts, stops, bound_keys, strict=True)
        ]
        return [0, *offsets, run.row_count]

    def _get_sort_keys(self, frame: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        times = frame["timestamp"].to_physical().to_numpy()
        return times, frame[self._key_column].to_numpy().view(np.uint64)

    def _sort_frame(self, frame: pl.DataFrame) -> pl.DataFrame:
        order = compute_sort_order(*self._get_sort_keys(frame))
        if order is None:
            return frame
        row_indices = pl.Series(order)
        return move_columns(frame, lambda column: column.rechunk()[row_indices])


def move_columns(
    frame: pl.DataFrame, copy_column: Callable[[pl.Series], pl.Series]
) -> pl.DataFrame:
    """Apply `copy_column` to each column. `frame` is emptied, so that its memory is reused."""
    columns = {name: frame.drop_in_place(name) for name in frame.columns}
    return pl.DataFrame(parallel_map(lambda name: copy_column(columns.pop(name)), list(columns)))


def compute_sort_order(times: np.ndarray, keys: np.ndarray) -> np.ndarray | None:
    """Return the stable order by int64 `times`, then uint64 `keys`, or None if they are sorted."""
    if (times[1:] < times[:-1]).any():
        return _argsort_packed(times, keys)
    if not ((times[1:] == times[:-1]) & (keys[1:] < keys[:-1])).any():
        return None

    # Most exports are in time order. Chunks that split no timestamp are then sorted independently.
    order = np.empty(len(times), np.uint32)

    def sort_chunk(bounds: tuple[int, int]) -> None:
        chunk = slice(*bounds)
        order[chunk] = _argsort_packed(times[chunk], keys[chunk]) + np.uint32(chunk.start)

    chunk_starts = np.unique(times.searchsorted(times[::_CHUNK_SIZE]))
    parallel_map(sort_chunk, pairwise([*chunk_starts, len(times)]))
    return order


def _argsort_packed(times: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return `np.lexsort((keys, times))`, computed several times faster.

    The time, the leading bits of the key and the row index are packed into one integer. Only rows
    that tie on the first two are then compared in full.
    """
    packed = (times - times.min()).view(np.uint64)
    # Times in whole days or minutes need fewer bits. The unit comes from a sample, so verify it.
    time_unit = np.gcd.reduce(packed[:: len(packed) // 1_000 + 1]) or np.uint64(1)
    scaled_times = packed // time_unit
    if time_unit > 1 and np.array_equal(scaled_times * time_unit, packed):
        packed = scaled_times
    time_bits = max(int(packed.max()).bit_length(), 1)
    row_mask = np.uint64((1 << len(times).bit_length()) - 1)
    packed <<= np.uint64(64 - time_bits)
    packed |= keys >> np.uint64(time_bits)
    packed &= ~row_mask
    packed |= np.arange(len(times), dtype=np.uint64)
    packed.sort()
    order = (packed & row_mask).astype(np.uint32)
    ties = np.flatnonzero((packed[1:] ^ packed[:-1]) <= row_mask)
    if len(ties):
        ties = np.union1d(ties, ties + 1)
        row_indices = order[ties]
        order[ties] = row_indices[np.lexsort((keys[row_indices], times[row_indices]))]
    return order
