"""Divide the target rows into time partitions, and each partition into shards, within the budget.

A partition rereads its whole lookback, so it is made long enough for that to be a fixed fraction of
its work. Run time is then linear in the row count. Memory is bounded by adding shards, and by
spilling their features to scratch files. Every shard scans the whole partition, so there are only
as many as the postings require.
"""

import math
import shutil
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from amlscore.core.errors import ConfigError
from amlscore.core.resources import get_thread_count
from amlscore.features.aggregates.postings import POSTING, Shard
from amlscore.features.encoded_transactions import EncodedTransactions
from amlscore.runtime.memory_budget import (
    AGGREGATE_FEATURES_FRACTION,
    GRAPH_FRACTION,
    POSTINGS_FRACTION,
    SPILL_BUFFER_FRACTION,
    MemoryBudget,
)

_MIN_PARTITION_BYTES = 192 << 20  # of features; less would save little memory and reread more
_MIN_LOOKBACK_FRACTION = 0.5  # the minimum ratio of a partition's target rows to lookback rows
_MAX_PARTITION_ROWS = 1 << 29  # kernels index a partition's rows and postings with int32
_INDEPENDENT_PARTITION_SIZE = 1 << 19  # rows, if no feature depends on other rows
_GRAPH_BYTES_PER_ROW = 72


@dataclass(frozen=True)
class TimePartition:
    target_rows: np.ndarray  # the sorted indices of the rows whose features are computed
    first_target_time: int = 0
    start_row: int = 0  # shard tasks read the rows from here to `stop_row`, exclusive
    graph_start_row: int = 0  # the graph has the rows from here to `stop_row`
    stop_row: int = 0
    shard_bits: int = 0
    spill_directory: Path | None = None  # for the shards' features; None keeps them in memory
    spill_buffer_bytes: int = 0  # how much of them a shard task holds at a time

    def list_shards(self, entity_type: str) -> list[Shard]:
        shard_ids = range(1 << self.shard_bits)
        return [Shard(entity_type, shard_id, self.shard_bits) for shard_id in shard_ids]

    def delete_spill_files(self) -> None:
        if self.spill_directory:
            shutil.rmtree(self.spill_directory, ignore_errors=True)


def plan_time_partitions(
    history: EncodedTransactions, row_indices: np.ndarray, bytes_per_row: int
) -> Iterator[TimePartition]:
    """Partition the sorted `row_indices`. Raise ConfigError if the graph exceeds the budget.

    `bytes_per_row` is the size of the shard tasks' results for one row, or 0 if there are no tasks.
    """
    if not bytes_per_row:
        for offset in range(0, len(row_indices), _INDEPENDENT_PARTITION_SIZE):
            yield TimePartition(row_indices[offset : offset + _INDEPENDENT_PARTITION_SIZE])
        return
    offset = 0
    while offset < len(row_indices):
        partition = _plan_first_partition(history, row_indices[offset:], bytes_per_row)
        offset += len(partition.target_rows)
        yield partition


def _plan_first_partition(
    history: EncodedTransactions, row_indices: np.ndarray, bytes_per_row: int
) -> TimePartition:
    lengths = history.spec.window_lengths
    workspace = history.workspace
    task_bytes = workspace.budget.task_bytes
    first_row = int(row_indices[0])
    first_time = _read_time(history, first_row)

    def find_window_start(length: int) -> int:
        return min(history.table.search_sorted("time", first_time - length, after=True), first_row)

    start_row = find_window_start(lengths.lookback)
    graph_start_row = find_window_start(lengths.graph + lengths.flow)
    graph_window_rows = _find_visible_end(history, first_row) - graph_start_row
    max_span = min(
        _compute_graph_capacity(workspace.budget, graph_window_rows), _MAX_PARTITION_ROWS
    )
    max_rows_in_memory = int(AGGREGATE_FEATURES_FRACTION * task_bytes) // bytes_per_row
    target_count = max(
        min(_MIN_PARTITION_BYTES // bytes_per_row, max_rows_in_memory),
        int(_MIN_LOOKBACK_FRACTION * (first_row - start_row)),
    )
    target_count = min(target_count, int(row_indices.searchsorted(first_row + max_span)))
    target_rows = row_indices[: max(target_count, 1)]

    stop_row = _find_visible_end(history, int(target_rows[-1]))
    concurrency = workspace.settings.workers or get_thread_count()
    posting_bytes = 2 * POSTING.itemsize * (stop_row - start_row)
    shard_count = concurrency * math.ceil(posting_bytes / (POSTINGS_FRACTION * task_bytes))
    spill_directory = None
    if workspace.is_distributed or len(target_rows) > max_rows_in_memory:
        spill_directory = workspace.scratch_directory / uuid.uuid4().hex
    return TimePartition(
        target_rows=target_rows,
        first_target_time=first_time,
        start_row=start_row,
        graph_start_row=graph_start_row,
        stop_row=stop_row,
        shard_bits=(shard_count - 1).bit_length(),
        spill_directory=spill_directory,
        spill_buffer_bytes=int(SPILL_BUFFER_FRACTION * task_bytes) // concurrency,
    )


def _read_time(history: EncodedTransactions, row: int) -> int:
    return history.table.read(["time"], row, row + 1).item()


def _find_visible_end(history: EncodedTransactions, row: int) -> int:
    """Return the index of the first row after the follow-up of `row`."""
    end_time = _read_time(history, row) + history.spec.window_lengths.follow_up
    return history.table.search_sorted("time", end_time, after=True)


def _compute_graph_capacity(budget: MemoryBudget, window_row_count: int) -> int:
    """Return how many rows the graph can have besides the `window_row_count` of one target row."""
    capacity = int(GRAPH_FRACTION * budget.task_bytes) // _GRAPH_BYTES_PER_ROW - window_row_count
    min_capacity = window_row_count // 8
    if capacity < min_capacity:
        task_bytes = (window_row_count + min_capacity) * _GRAPH_BYTES_PER_ROW / GRAPH_FRACTION
        gigabytes = task_bytes * budget.limit_bytes / budget.task_bytes / 1e9 + 0.05
        raise ConfigError(
            f"The payment graph spans {window_row_count:,} rows, which needs a "
            f"runtime.memory_limit of {gigabytes:.1f}GB. Increase it, or train with a shorter "
            "features.graph_lookback."
        )
    return capacity
