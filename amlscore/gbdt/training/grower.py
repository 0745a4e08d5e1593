"""Leaf-wise growth of one tree (Algorithm 1 of the LightGBM paper, with a best-first order).

The whole tree is one kernel call per thread, because a call per split would cost more than the
split. The first thread to start is the leader: it applies the best split, partitions the rows and
publishes the two children. All threads then build and search the children's histograms, one column
block at a time. `task_state` describes the synchronization.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint8

from amlscore.core.jit.decorators import internal_kernel, kernel
from amlscore.core.jit.intrinsics import allocate_on_stack, atomic_add, atomic_max
from amlscore.core.jit.vectors import LANE_COUNT
from amlscore.core.thread_pool import ThreadPool
from amlscore.gbdt.data.bin_mapper import BIN_COUNT
from amlscore.gbdt.model.trees import Trees, store_split
from amlscore.gbdt.params import Params
from amlscore.gbdt.training import task_state
from amlscore.gbdt.training.feature_sampling import FeatureSample
from amlscore.gbdt.training.gradient_stats import BLOCK_COLUMNS, TrainingSample
from amlscore.gbdt.training.histogram import COLUMN_STRIDE, build_histograms, subtract_histograms
from amlscore.gbdt.training.nodes import (
    NODE_DTYPE,
    initialize_root,
    partition_rows,
    set_child_values,
    split_node_stats,
)
from amlscore.gbdt.training.split_gain import (
    FEATURE_SHIFT,
    NO_SPLIT,
    SplitParams,
    decode_gain,
    decode_split_code,
)
from amlscore.gbdt.training.splitting import find_best_split, mark_right_bins
from amlscore.gbdt.training.task_state import FINAL_EPOCH, NO_LEAF, Slot

_NO_HISTOGRAMS = -1


class GrowerState(NamedTuple):
    """The arrays that the kernels write to, reused for every tree."""

    histograms: np.ndarray  # (entry, lane): one buffer of `histogram_stride` entries per leaf
    histogram_stride: int
    leaves: np.ndarray  # NODE_DTYPE
    split_keys: np.ndarray  # the best split of each leaf
    shared_state: np.ndarray


class TreeGrower:
    """Grows the trees of one training run, on up to `row_count` rows and `block_count` blocks."""

    def __init__(
        self,
        params: Params,
        min_data_in_leaf: int,
        row_count: int,
        block_count: int,
        pool: ThreadPool,
    ) -> None:
        self._pool = pool
        self._split_params = _build_split_params(params, min_data_in_leaf)
        leaf_count = min(params.num_leaves, max(row_count // min_data_in_leaf, 2))
        histogram_stride = block_count * BLOCK_COLUMNS * COLUMN_STRIDE
        self._state = GrowerState(
            histograms=np.empty((leaf_count * histogram_stride, LANE_COUNT), np.int32),
            histogram_stride=histogram_stride,
            leaves=np.zeros(leaf_count, NODE_DTYPE),
            split_keys=np.zeros(leaf_count, np.int64),
            shared_state=task_state.allocate_shared_state(block_count),
        )

    def grow_tree(self, feature_sample: FeatureSample, sample: TrainingSample) -> Trees:
        """Return one tree, without leaf counts. It has no split if none is allowed."""
        state = self._state
        state.shared_state[:] = 0
        tree = Trees.allocate(len(state.leaves) - 1)
        thread_count = min(self._pool.thread_count, len(feature_sample.bin_counts))
        params = self._split_params._replace(
            gradient_unit=sample.gradient_unit, hessian_unit=sample.hessian_unit
        )
        arguments = thread_count, state, feature_sample, sample, params, tree
        self._pool.run_kernel(_grow_tree, thread_count, *arguments)
        return tree.get_tree(0)


def _build_split_params(params: Params, min_data_in_leaf: int) -> SplitParams:
    return SplitParams(
        learning_rate=params.learning_rate,
        max_depth=params.max_depth if params.max_depth > 0 else params.num_leaves,
        is_level_wise=params.grow_policy == "level_wise",
        histogram_subtraction=params.histogram_subtraction,
        min_data_in_leaf=min_data_in_leaf,
        min_sum_hessian_in_leaf=params.min_sum_hessian_in_leaf,
        min_gain_to_split=params.min_gain_to_split,
        lambda_l1=params.lambda_l1,
        lambda_l2=params.lambda_l2,
        max_delta_step=params.max_delta_step or np.inf,
        max_cat_to_onehot=params.max_cat_to_onehot,
        max_cat_threshold=params.max_cat_threshold,
        min_data_per_group=params.min_data_per_group,
        cat_smooth=params.cat_smooth,
        cat_l2=params.cat_l2,
    )


@kernel
def _grow_tree(
    task_counter: np.ndarray,
    thread_count: int,
    state: GrowerState,
    feature_sample: FeatureSample,
    sample: TrainingSample,
    params: SplitParams,
    tree: Trees,
) -> None:
    thread_index = atomic_add(task_counter, 0, 1)
    is_leader = thread_index == 0
    shared_state = state.shared_state
    block_count = len(feature_sample.bin_counts)
    # For a literal 0, Numba would compile every callee a second time.
    epoch = int64(0)
    split_count = int64(0)
    while True:
        if is_leader:
            task_count = epoch * block_count
            task_state.wait_until_at_least(shared_state, Slot.COMPLETED_TASK_COUNT, task_count)
            if epoch == 0:
                initialize_root(state.leaves[0], sample, params)
                state.split_keys[0] = NO_SPLIT
                task_state.set_epoch_leaves(shared_state, int64(0), int64(NO_LEAF))
                epoch += 1
            elif _split_next_leaf(state, feature_sample, sample, params, tree, split_count):
                split_count += 1
                epoch += 1
            else:
                epoch = FINAL_EPOCH
            task_state.publish_epoch(shared_state, epoch)
        else:
            epoch = task_state.wait_until_at_least(shared_state, Slot.EPOCH, epoch + 1)
        if epoch == FINAL_EPOCH:
            break
        # Each thread starts at the same block in every epoch, whose data is still in its cache.
        first_block = thread_index * block_count // thread_count
        for step in range(block_count):
            block = (first_block + step) % block_count
            if task_state.try_acquire_task(shared_state, block, epoch):
                _search_column_block(state, feature_sample, sample, params, block)
                task_state.mark_task_completed(shared_state)
    if is_leader:
        tree.split_offsets[1] = split_count
        for leaf in range(split_count + 1):
            tree.leaf_values[leaf] = state.leaves[leaf].value * params.learning_rate


@internal_kernel
def _search_column_block(
    state: GrowerState,
    feature_sample: FeatureSample,
    sample: TrainingSample,
    params: SplitParams,
    block: int,
) -> None:
    """Build one block of histograms for the published leaves, and update their best splits."""
    bin_counts = feature_sample.bin_counts[block]
    features = feature_sample.features[
        feature_sample.block_offsets[block] : feature_sample.block_offsets[block + 1]
    ]
    sibling_offset = int64(0)
    for slot in (Slot.SMALLER_LEAF, Slot.LARGER_LEAF):
        leaf_index = state.shared_state[slot.value]
        if leaf_index == NO_LEAF:
            continue
        leaf = state.leaves[leaf_index]
        offset = leaf.histogram_offset + block * BLOCK_COLUMNS * COLUMN_STRIDE
        histograms = state.histograms[offset:]
        if slot == Slot.LARGER_LEAF and params.histogram_subtraction:
            subtract_histograms(histograms, state.histograms[sibling_offset:], bin_counts)
        else:
            build_histograms(
                histograms,
                bin_counts,
                sample.bundled_bins[block],
                sample.row_stats[leaf.depth & 1],
                leaf.row_start,
                leaf.row_start + leaf.row_count,
            )
        sibling_offset = offset
        if leaf.row_count >= 2 * params.min_data_in_leaf:
            split_key = find_best_split(state.histograms, features, leaf, params)
            atomic_max(state.split_keys, leaf_index, split_key)


@internal_kernel
def _split_next_leaf(
    state: GrowerState,
    feature_sample: FeatureSample,
    sample: TrainingSample,
    params: SplitParams,
    tree: Trees,
    split: int,
) -> bool:
    """Apply the best split as split number `split` of `tree`. Return False if there is none."""
    max_split_count = len(tree.split_leaves)
    if split == max_split_count:
        return False
    left_index = _select_next_leaf(state.leaves, state.split_keys, split + 1, params.is_level_wise)
    right_index = split + 1
    split_key = state.split_keys[left_index]
    if split_key == NO_SPLIT:
        return False
    left = state.leaves[left_index]
    right = state.leaves[right_index]
    split_code = decode_split_code(split_key)
    feature = feature_sample.features[feature_sample.feature_positions[split_code >> FEATURE_SHIFT]]
    offset = left.histogram_offset + feature.histogram_offset
    goes_right = allocate_on_stack(BIN_COUNT, uint8)
    mark_right_bins(state.histograms, offset, feature, split_code, params, goes_right)
    split_node_stats(state.histograms, offset, feature, goes_right, left, right)
    set_child_values(left, right, split_code, params)

    gain = decode_gain(split_key)
    store_split(tree, split, left_index, split_code >> FEATURE_SHIFT, gain, goes_right)

    state.split_keys[left_index] = NO_SPLIT
    state.split_keys[right_index] = NO_SPLIT
    right.histogram_offset = _NO_HISTOGRAMS
    smaller_index = int64(NO_LEAF)
    larger_index = int64(NO_LEAF)
    can_grow = left.depth < params.max_depth and split + 1 < max_split_count
    if can_grow and max(left.row_count, right.row_count) >= 2 * params.min_data_in_leaf:
        partition_rows(sample, feature, goes_right, left, right)
        smaller_index = left_index if left.row_count < right.row_count else right_index
        larger_index = right_index if left.row_count < right.row_count else left_index
        # The larger child inherits the parent's histograms, and subtracts the smaller child's.
        free_offset = _acquire_histogram_buffer(state, left_index, right_index)
        state.leaves[larger_index].histogram_offset = left.histogram_offset
        state.leaves[smaller_index].histogram_offset = free_offset
    task_state.set_epoch_leaves(state.shared_state, smaller_index, larger_index)
    return True


@internal_kernel
def _acquire_histogram_buffer(state: GrowerState, parent_index: int, new_index: int) -> int:
    """Return a free buffer's offset. That of the latest final leaf may still be in the cache."""
    for index in range(new_index - 1, -1, -1):
        offset = state.leaves[index].histogram_offset
        is_final = index != parent_index and state.split_keys[index] == NO_SPLIT
        if is_final and offset != _NO_HISTOGRAMS:
            state.leaves[index].histogram_offset = _NO_HISTOGRAMS
            return offset
    return new_index * state.histogram_stride


@internal_kernel
def _select_next_leaf(
    leaves: np.ndarray, split_keys: np.ndarray, leaf_count: int, is_level_wise: bool
) -> int:
    """Return the leaf with the best split; if level-wise, among the shallowest that have one."""
    best_index = 0
    for index in range(1, leaf_count):
        if is_level_wise and leaves[index].depth != leaves[best_index].depth:
            is_shallower = leaves[index].depth < leaves[best_index].depth
            is_better = is_shallower and split_keys[index] != NO_SPLIT
        else:
            is_better = split_keys[index] > split_keys[best_index]
        if is_better or split_keys[best_index] == NO_SPLIT:
            best_index = index
    return best_index
