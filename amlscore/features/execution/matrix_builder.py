"""Assign the matrix's columns to calculators, and run these on one partition, batch by batch."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from amlscore.core.resources import get_thread_count
from amlscore.core.thread_pool import parallel_map
from amlscore.features.aggregates.aggregate_calculator import AggregateCalculator
from amlscore.features.aggregates.postings import TARGET_POSTING
from amlscore.features.aggregates.shard_task import PostingLayout, ShardResult
from amlscore.features.calculator import FeatureCalculator, RowChunk, check_column_writers
from amlscore.features.catalog.feature import Feature
from amlscore.features.encoded_transactions import EncodedTransactions
from amlscore.features.execution.partitioning import TimePartition
from amlscore.features.execution.spill import FEATURE_DTYPE
from amlscore.features.graph.graph_task import GraphFeatureCalculator
from amlscore.features.transaction.columns import (
    AccountAttributeCalculator,
    DayTotalCalculator,
    ExtraColumnCalculator,
    PriorCaseCalculator,
    TransactionFieldCalculator,
)

CALCULATOR_TYPES: tuple[type[FeatureCalculator[Any]], ...] = (
    AggregateCalculator,
    TransactionFieldCalculator,
    AccountAttributeCalculator,
    PriorCaseCalculator,
    DayTotalCalculator,
    ExtraColumnCalculator,
    GraphFeatureCalculator,
)
_BATCH_SIZE = 32_768  # rows


class FeatureMatrixBuilder:
    """Builds matrices with a column for each of `features`, which must be in catalog order.

    The constructor raises ValueError unless every column has exactly one writer.
    """

    def __init__(self, history: EncodedTransactions, features: Sequence[Feature]) -> None:
        self._history = history
        self._definitions = [feature.definition for feature in features]
        calculators = self._create_calculators()
        written_columns = [*calculator.list_written_columns() for calculator in calculators]
        check_column_writers(written_columns, len(features))
        # The shard tasks to run for each partition, by entity type.
        self.posting_layouts: dict[str, PostingLayout] = {}
        for calculator in calculators:
            for entity_type, layout in calculator.get_posting_layouts().items():
                self.posting_layouts.setdefault(entity_type, layout)

    @property
    def shard_bytes_per_row(self) -> int:
        """The size of the shard tasks' results for one target row."""
        return sum(
            2 * (FEATURE_DTYPE.itemsize * layout.column_count + TARGET_POSTING.itemsize)
            for layout in self.posting_layouts.values()
        )

    def _create_calculators(self) -> list[FeatureCalculator[Any]]:
        """Return new calculators, which can serve one partition."""
        calculators = []
        for calculator_type in CALCULATOR_TYPES:
            columns = {
                definition: column
                for column, definition in enumerate(self._definitions)
                if isinstance(definition, calculator_type.definition_type)
            }
            if columns:
                calculators.append(calculator_type(self._history, columns))
        return calculators

    def iter_batches(
        self, partition: TimePartition, shard_results: Sequence[ShardResult]
    ) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
        """Yield `(row_indices, matrix, truncated_search_count)`. The next batch reuses `matrix`."""
        calculators = self._create_calculators()
        for calculator in calculators:
            calculator.start_partition(partition, shard_results)
        target_rows = partition.target_rows
        shape = (min(len(target_rows), _BATCH_SIZE), len(self._definitions))
        buffer = np.empty(shape, FEATURE_DTYPE)
        for offset in range(0, len(target_rows), _BATCH_SIZE):
            row_indices = target_rows[offset : offset + _BATCH_SIZE]
            matrix = buffer[: len(row_indices)]
            truncated_count = self._fill_batch(calculators, offset, row_indices, matrix)
            yield row_indices, matrix, truncated_count

    def _fill_batch(
        self,
        calculators: list[FeatureCalculator[Any]],
        target_offset: int,
        row_indices: np.ndarray,
        matrix: np.ndarray,
    ) -> int:
        for calculator in calculators:
            calculator.start_batch(target_offset, row_indices)
        chunk_count = min(get_thread_count(), len(row_indices))
        bounds = list(pairwise(np.linspace(0, len(matrix), chunk_count + 1).astype(int).tolist()))

        def fill_chunk(thread_index: int) -> int:
            start, stop = bounds[thread_index]
            chunk = RowChunk(
                thread_index=thread_index,
                target_offset=target_offset + start,
                row_indices=row_indices[start:stop],
                frame=self._history.table.take(row_indices[start:stop]),
                matrix=matrix[start:stop],
            )
            return sum(calculator.fill_chunk(chunk) or 0 for calculator in calculators)

        return sum(parallel_map(fill_chunk, range(chunk_count)))
