"""The task of one shard: the aggregate features of its postings in a partition's target rows."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from amlscore.features.aggregates.fixed_point import needs_wide_sums
from amlscore.features.aggregates.keyed_aggregates import KeyedAggregateKernel
from amlscore.features.aggregates.posting_kernel import PostingKernel
from amlscore.features.aggregates.postings import PostingTable, Shard, collect_postings
from amlscore.features.aggregates.rolling_aggregates import RollingAggregateKernel
from amlscore.features.aggregates.rolling_max import RollingMaxKernel
from amlscore.features.catalog.definitions import ACCOUNT, PostingAggregate, Side
from amlscore.features.encoded_transactions import EncodedTransactions
from amlscore.features.execution.buffer_pool import BufferPool
from amlscore.features.execution.partitioning import TimePartition
from amlscore.features.execution.spill import FEATURE_DTYPE, FeatureBlock
from amlscore.features.graph.flow_matching import FLOW_LINK, match_flows

_KERNEL_TYPES: tuple[type[PostingKernel[Any]], ...] = (
    RollingAggregateKernel,
    KeyedAggregateKernel,
    RollingMaxKernel,
)
_CHUNK_SIZE = 8_192  # postings; they and their features stay in the CPU cache between kernels


class PostingLayout:
    """The block and matrix columns of one entity type's aggregates.

    A block row has the features of one side. These are consecutive in the matrix too, so that one
    copy transfers them all.
    """

    def __init__(self, matrix_columns: Mapping[PostingAggregate, int]) -> None:
        self.column_ranges = np.zeros((len(Side), 2), np.int64)  # the first column, and the count
        self._block_columns: dict[PostingAggregate, int] = {}
        for side in Side:
            columns = {item: index for item, index in matrix_columns.items() if item.side == side}
            first_column = min(columns.values(), default=0)
            self.column_ranges[side] = first_column, len(columns)
            self._block_columns |= {item: index - first_column for item, index in columns.items()}
        self.column_count = int(self.column_ranges[:, 1].max())

    def create_kernels(
        self, max_posting_count: int = 0, *, use_wide_sums: bool = False
    ) -> list[PostingKernel[Any]]:
        kernels = []
        for kernel_type in _KERNEL_TYPES:
            columns = {
                definition: column
                for definition, column in self._block_columns.items()
                if isinstance(definition, kernel_type.definition_type)
            }
            if columns:
                kernels.append(kernel_type(columns, max_posting_count, use_wide_sums=use_wide_sums))
        return kernels


class ShardResult(NamedTuple):
    blocks: list[FeatureBlock]
    flow_links: np.ndarray  # FLOW_LINK; empty unless the entities are accounts


def compute_shard(
    history: EncodedTransactions,
    partition: TimePartition,
    shard: Shard,
    layout: PostingLayout,
    buffers: BufferPool,
) -> ShardResult:
    """Compute the features in `layout`, into a buffer or into the partition's spill directory."""
    table, target_postings = collect_postings(
        history, shard, partition.start_row, partition.stop_row, partition.target_rows, buffers
    )
    flow_links = np.empty(0, FLOW_LINK)
    if shard.entity_type == ACCOUNT:
        lengths = history.spec.window_lengths
        start_time = partition.first_target_time - max(lengths.recent, lengths.graph)
        flow_links = match_flows(table, lengths.flow, start_time, buffers)
    max_posting_count = table.get_max_posting_count()
    kernels = layout.create_kernels(
        max_posting_count, use_wide_sums=needs_wide_sums(history.max_amount, max_posting_count)
    )
    column_count = layout.column_count
    if partition.spill_directory is None:
        key = (shard.entity_type, shard.shard_id)
        values = buffers.get_array(key, (len(target_postings), column_count), FEATURE_DTYPE)
        _fill_block(kernels, table, values)
        block = FeatureBlock(shard.entity_type, target_postings, values, column_count)
        return ShardResult([block], flow_links)

    partition.spill_directory.mkdir(exist_ok=True)
    block_size = partition.spill_buffer_bytes // max(FEATURE_DTYPE.itemsize * column_count, 1) + 1
    blocks = []
    for group in _split_entities(table, table.slot_offsets, block_size):
        start_slot = int(group.slot_offsets[0])
        stop_slot = int(group.slot_offsets[-1])
        # Make the slots relative to this block. NONE remains negative.
        group.postings["slot"][group.offsets[0] : group.offsets[-1]] -= start_slot
        slots = target_postings["slot"]
        group_targets = target_postings[(slots >= start_slot) & (slots < stop_slot)]
        group_targets["slot"] -= start_slot
        values = buffers.get_thread_array(
            "block", (len(group_targets), column_count), FEATURE_DTYPE
        )
        _fill_block(kernels, group, values)
        block = FeatureBlock(shard.entity_type, group_targets, values, column_count)
        blocks.append(block.spill_to_file(partition.spill_directory))
    return ShardResult(blocks, flow_links)


def _fill_block(kernels: list[PostingKernel[Any]], table: PostingTable, block: np.ndarray) -> None:
    for chunk in _split_entities(table, table.offsets, _CHUNK_SIZE):
        for posting_kernel in kernels:
            posting_kernel.fill_block(chunk, block)


def _split_entities(table: PostingTable, offsets: np.ndarray, size: int) -> Iterator[PostingTable]:
    """Yield ranges of whole entities that span about `size` of `offsets`, and have a target.

    `offsets` is `table.offsets` or `table.slot_offsets`.
    """
    starts = offsets.searchsorted(np.arange(int(offsets[0]), offsets[-1], size).astype(np.int32))
    for start, stop in pairwise(np.unique(np.append(starts, len(offsets) - 1)).tolist()):
        if table.slot_offsets[start] < table.slot_offsets[stop]:
            entities = slice(start, stop + 1)
            yield PostingTable(
                table.postings, table.offsets[entities], table.slot_offsets[entities]
            )
