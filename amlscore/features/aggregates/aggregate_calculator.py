"""Copies the aggregate features that the shard tasks computed into the matrix."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from amlscore.features.aggregates.postings import get_entity_codes
from amlscore.features.aggregates.shard_task import PostingLayout, ShardResult
from amlscore.features.calculator import FeatureCalculator, RowChunk, check_column_writers
from amlscore.features.catalog.definitions import PostingAggregate, Side
from amlscore.features.encoded_transactions import EncodedTransactions
from amlscore.features.execution.partitioning import TimePartition


class AggregateCalculator(FeatureCalculator[PostingAggregate]):
    definition_type = PostingAggregate

    def __init__(
        self, history: EncodedTransactions, columns: Mapping[PostingAggregate, int]
    ) -> None:
        super().__init__(history, columns)
        groups: dict[str, dict[PostingAggregate, int]] = defaultdict(dict)
        for definition, column in columns.items():
            groups[definition.entity_type][definition] = column
        self._layouts = {name: PostingLayout(group) for name, group in groups.items()}

    def get_posting_layouts(self) -> Mapping[str, PostingLayout]:
        return self._layouts

    def list_written_columns(self) -> Sequence[int]:
        """Also check that the kernels write each block column that is copied, and no other."""
        matrix_columns: list[int] = []
        for layout in self._layouts.values():
            kernels = layout.create_kernels()
            for side in Side:
                first_column, column_count = layout.column_ranges[side].tolist()
                block_columns = [*kernel.list_written_columns(side) for kernel in kernels]
                check_column_writers(block_columns, column_count)
                matrix_columns += range(first_column, first_column + column_count)
        return matrix_columns

    def start_partition(
        self, partition: TimePartition, shard_results: Sequence[ShardResult]
    ) -> None:
        blocks = [*result.blocks for result in shard_results]
        self._blocks = [block for block in blocks if block.entity_type in self._layouts]

    def fill_chunk(self, chunk: RowChunk) -> None:
        # A side without an entity has no posting, and so no row in any block.
        for entity_type, layout in self._layouts.items():
            entities = get_entity_codes(self.history, entity_type, chunk.frame)
            for codes, (start, count) in zip(entities, layout.column_ranges, strict=True):
                chunk.matrix[codes < 0, start : start + count] = np.nan
        for block in self._blocks:
            column_ranges = self._layouts[block.entity_type].column_ranges
            block.copy_to_matrix(column_ranges, chunk.target_offset, chunk.matrix)
