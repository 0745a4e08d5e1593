"""The entry point of feature computation, which `train`, `score` and `backtest` share.

The plan is the same at every size. Each time partition has one task for each shard of entities,
then one task that builds the graph, assembles the batches and passes them to the caller's
`consume_batch`. The tasks run on this process's threads, or on Dask workers.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from amlscore.core.thread_pool import parallel_map
from amlscore.features.aggregates.postings import Shard
from amlscore.features.aggregates.shard_task import ShardResult, compute_shard
from amlscore.features.catalog.builder import build_catalog
from amlscore.features.encoded_transactions import EncodedTransactions
from amlscore.features.execution.buffer_pool import BufferPool
from amlscore.features.execution.matrix_builder import FeatureMatrixBuilder
from amlscore.features.execution.partitioning import TimePartition, plan_time_partitions

type ColumnIndices = Sequence[int] | np.ndarray | None


class FeatureBatchIterator[Result]:
    """Yields `consume_batch(batch_row_indices, matrix)` for consecutive batches of `row_indices`.

    `row_indices` and `columns`, which are catalog indices (default: all), must be sorted. The
    float32 matrix is valid only during the call. With Dask, `consume_batch` runs on a worker.
    After iteration, `truncated_search_count` is the number of rows with a truncated graph search.
    """

    def __init__(
        self,
        history: EncodedTransactions,
        row_indices: np.ndarray,
        consume_batch: Callable[[np.ndarray, np.ndarray], Result],
        *,
        columns: ColumnIndices = None,
    ) -> None:
        features = build_catalog(history.spec)
        if columns is not None:
            features = [features[column] for column in columns]
        self._job = _FeatureJob(history, FeatureMatrixBuilder(history, features), consume_batch)
        self._row_indices = np.asarray(row_indices, np.int64)
        self.truncated_search_count = 0

    def __iter__(self) -> Iterator[Result]:
        history = self._job.history
        bytes_per_row = self._job.builder.shard_bytes_per_row
        # Plan all partitions first, so that one that exceeds the budget fails before any work.
        partitions = list(plan_time_partitions(history, self._row_indices, bytes_per_row))
        run = self._run_on_workers if history.workspace.is_distributed else self._run_locally
        for result, truncated_search_count in run(partitions):
            self.truncated_search_count += truncated_search_count
            yield result

    def _run_locally(self, partitions: list[TimePartition]) -> Iterator[tuple[Result, int]]:
        job = self._job
        for partition in partitions:
            run_shard = partial(job.run_shard, partition)
            yield from job.iter_results(
                partition, parallel_map(run_shard, job.list_shards(partition))
            )
            partition.delete_spill_files()
        job.buffers.clear()

    def _run_on_workers(self, partitions: list[TimePartition]) -> Iterator[tuple[Result, int]]:
        cluster = self._job.history.workspace.cluster
        job_future = cluster.broadcast_value(self._job)
        pending: deque[tuple[TimePartition, Any]] = deque()

        def wait_for_oldest() -> list[tuple[Result, int]]:
            partition, future = pending.popleft()
            results = cluster.get_result(future)
            partition.delete_spill_files()
            return results

        for partition in partitions:
            arguments = (job_future, cluster.broadcast_value(partition))
            shard_futures = [
                cluster.submit(_FeatureJob.run_shard, *arguments, shard)
                for shard in self._job.list_shards(partition)
            ]
            future = cluster.submit(_FeatureJob.list_results, *arguments, shard_futures)
            pending.append((partition, future))
            if len(pending) > cluster.worker_count:
                yield from wait_for_oldest()
        while pending:
            yield from wait_for_oldest()


def compute_feature_matrix(
    history: EncodedTransactions, row_indices: np.ndarray, columns: ColumnIndices = None
) -> np.ndarray:
    """Return the whole float32 matrix. The arguments are those of `FeatureBatchIterator`."""
    column_count = len(build_catalog(history.spec) if columns is None else columns)
    matrix = np.empty((len(row_indices), column_count), np.float32)
    offset = 0
    for batch in FeatureBatchIterator(history, row_indices, _copy_batch, columns=columns):
        matrix[offset : offset + len(batch)] = batch
        offset += len(batch)
    return matrix


def _copy_batch(row_indices: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return matrix.copy()


class _FeatureJob:
    """What the tasks of one computation share. It is pickled once for Dask workers."""

    def __init__(
        self,
        history: EncodedTransactions,
        builder: FeatureMatrixBuilder,
        consume_batch: Callable[[np.ndarray, np.ndarray], Any],
    ) -> None:
        self.history = history
        self.builder = builder
        self.consume_batch = consume_batch
        self.buffers = BufferPool()

    def list_shards(self, partition: TimePartition) -> list[Shard]:
        return [*partition.list_shards(entity_type) for entity_type in self.builder.posting_layouts]

    def run_shard(self, partition: TimePartition, shard: Shard) -> ShardResult:
        layout = self.builder.posting_layouts[shard.entity_type]
        return compute_shard(self.history, partition, shard, layout, self.buffers)

    def iter_results(
        self, partition: TimePartition, shard_results: list[ShardResult]
    ) -> Iterator[tuple[Any, int]]:
        """Yield the result of `consume_batch` and the truncated search count of each batch."""
        if partition.spill_directory:  # The budget is tight, and the graph needs the memory.
            self.buffers.clear()
        for rows, matrix, truncated_count in self.builder.iter_batches(partition, shard_results):
            yield self.consume_batch(rows, matrix), truncated_count

    def list_results(
        self, partition: TimePartition, shard_results: list[ShardResult]
    ) -> list[tuple[Any, int]]:
        return list(self.iter_results(partition, shard_results))
