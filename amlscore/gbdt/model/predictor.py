"""Column-wise prediction on binned rows, for both training and scoring.

Instead of traversing a tree for each row, the kernel keeps a leaf index for each row of a tile and
applies the splits in the order in which they were made. Each split is a branch-free loop over one
column of bytes, so one vector instruction processes 32 or 64 rows.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint8, uint64

from amlscore.core.jit.decorators import internal_kernel, kernel
from amlscore.core.jit.intrinsics import (
    CACHE_LINE_BYTES,
    allocate_on_stack,
    atomic_add,
    prefetch,
    use_widest_vectors,
)
from amlscore.core.thread_pool import ThreadPool
from amlscore.gbdt.data.bin_mapper import BIN_COUNT
from amlscore.gbdt.data.layout import ROW_ALIGNMENT, unbundle_bin
from amlscore.gbdt.model.trees import Trees
from amlscore.gbdt.params import MAX_LEAVES

_TILE_ROWS = 8192
_MIN_LEAF_LOOKUPS_PER_THREAD = 50_000  # less work than this does not pay for waking a thread

# Adjacent rows increment different counters, so an increment does not wait for the previous store.
_COUNTERS_PER_LEAF = 4
_MAX_COUNTERS = _COUNTERS_PER_LEAF * MAX_LEAVES


class PredictionPlan(NamedTuple):
    """Trees compiled to steps for one layout.

    A step moves a row from `source_leaf` to `target_leaf` if its bundled bin in `column` is in
    `[range_start, range_start + range_span]`, which may wrap from 255 to 0, the missing bin.
    A numeric split on an unbundled feature is one step. Other splits may need several.
    """

    step_offsets: np.ndarray  # (tree + 1,)
    steps: np.ndarray


def _make_step_dtype(leaf_dtype: type) -> np.dtype:
    range_fields = [("column", np.uint32), ("range_start", np.uint8), ("range_span", np.uint8)]
    leaf_fields = [("source_leaf", leaf_dtype), ("target_leaf", leaf_dtype)]
    return np.dtype(range_fields + leaf_fields, align=True)


_NARROW_STEP_DTYPE = _make_step_dtype(np.uint8)
_WIDE_STEP_DTYPE = _make_step_dtype(np.uint16)


def compile_prediction_plan(trees: Trees, layout: np.ndarray) -> PredictionPlan:
    """Compile `trees` for columns with `layout`, an array of `FEATURE_LAYOUT_DTYPE`."""
    split_counts = trees.split_offsets[1:] - trees.split_offsets[:-1]
    step_dtype = _NARROW_STEP_DTYPE if split_counts.max(initial=0) < 256 else _WIDE_STEP_DTYPE
    capacity = len(trees.split_leaves) * BIN_COUNT // 2  # unused pages are never touched
    plan = PredictionPlan(
        np.zeros(len(trees.split_offsets), np.int64), np.empty(capacity, step_dtype)
    )
    step_count = _fill_plan(trees, layout, plan)
    return PredictionPlan(plan.step_offsets, plan.steps[:step_count].copy())


def accumulate_predictions(
    pool: ThreadPool,
    trees: Trees,
    plan: PredictionPlan,
    bundled_bins: np.ndarray,
    scores: np.ndarray,
    *,
    count_rows: bool = False,
) -> None:
    """Add the leaf values of `trees` to `scores`, shape (row,).

    `bundled_bins` comes from `allocate_columns`, in the layout that `plan` was compiled for.
    With `count_rows`, each row is also counted in `trees.leaf_counts`.
    """
    thread_count = len(scores) * trees.tree_count // _MIN_LEAF_LOOKUPS_PER_THREAD
    pool.run_kernel(_predict_tiles, thread_count, trees, plan, bundled_bins, scores, count_rows)


@kernel
def _fill_plan(trees: Trees, layout: np.ndarray, plan: PredictionPlan) -> int:
    """Write the steps of all trees to `plan`, and return their number."""
    goes_right = allocate_on_stack(BIN_COUNT, uint8)  # indexed by bundled bin
    step = 0
    for tree in range(len(trees.split_offsets) - 1):
        for split in range(trees.split_offsets[tree], trees.split_offsets[tree + 1]):
            feature = layout[trees.split_features[split]]
            right_count = 0
            for bundled_bin in range(BIN_COUNT):
                bin_index = unbundle_bin(feature, bundled_bin)
                bits = trees.right_bitsets[split, bin_index >> 3]
                goes_right[bundled_bin] = (bits >> (bin_index & 7)) & 1
                right_count += goes_right[bundled_bin]
            # Emit one step for each maximal cyclic run of bins that go right.
            for start in range(BIN_COUNT):
                is_run_start = goes_right[start] > goes_right[start - 1]
                if is_run_start or (right_count == BIN_COUNT and start == 0):
                    span = 0
                    while span < BIN_COUNT - 1 and goes_right[(start + span + 1) % BIN_COUNT]:
                        span += 1
                    plan.steps[step].column = feature.column
                    plan.steps[step].range_start = start
                    plan.steps[step].range_span = span
                    plan.steps[step].source_leaf = trees.split_leaves[split]
                    plan.steps[step].target_leaf = split - trees.split_offsets[tree] + 1
                    step += 1
        plan.step_offsets[tree + 1] = step
    return step


@kernel
def _predict_tiles(
    task_counter: np.ndarray,
    trees: Trees,
    plan: PredictionPlan,
    bundled_bins: np.ndarray,
    scores: np.ndarray,
    count_rows: bool,
) -> None:
    use_widest_vectors()
    leaves = allocate_on_stack(_TILE_ROWS, plan.steps["source_leaf"].dtype)
    while True:
        start = atomic_add(task_counter, 0, 1) * _TILE_ROWS
        if start >= len(scores):
            return
        row_count = min(_TILE_ROWS, len(scores) - start)
        for tree in range(len(trees.split_offsets) - 1):
            for row in range(row_count):
                leaves[row] = 0
            for step in range(plan.step_offsets[tree], plan.step_offsets[tree + 1]):
                column = plan.steps[step].column
                range_start = plan.steps[step].range_start
                range_span = plan.steps[step].range_span
                source_leaf = plan.steps[step].source_leaf
                leaf_xor = source_leaf ^ plan.steps[step].target_leaf
                next_column = plan.steps[min(step + 1, len(plan.steps) - 1)].column
                prefetch_offset = next_column * bundled_bins.shape[1] + start
                for run_start in range(0, row_count, ROW_ALIGNMENT):
                    for offset in range(0, ROW_ALIGNMENT, CACHE_LINE_BYTES):
                        prefetch(bundled_bins, prefetch_offset + run_start + offset)
                    for row in range(uint64(run_start), uint64(run_start + ROW_ALIGNMENT)):
                        # The subtraction wraps, so one comparison tests both ends of the range.
                        distance = uint8(bundled_bins[column, uint64(start + row)] - range_start)
                        goes_right = (distance <= range_span) & (leaves[row] == source_leaf)
                        leaves[row] ^= leaf_xor if goes_right else uint8(0)
            first_leaf = trees.split_offsets[tree] + tree
            for row in range(row_count):
                scores[uint64(start + row)] += trees.leaf_values[uint64(first_leaf + leaves[row])]
            if count_rows:
                end_leaf = trees.split_offsets[tree + 1] + tree + 1
                _count_leaf_rows(leaves[:row_count], trees.leaf_counts[first_leaf:end_leaf])


@internal_kernel
def _count_leaf_rows(leaves: np.ndarray, leaf_counts: np.ndarray) -> None:
    """Atomically add the number of occurrences of each index in `leaves` to `leaf_counts`."""
    partial_counts = allocate_on_stack(_MAX_COUNTERS, int64)
    for index in range(len(leaf_counts) * _COUNTERS_PER_LEAF):
        partial_counts[index] = 0
    for row in range(len(leaves)):
        partial_counts[leaves[row] * _COUNTERS_PER_LEAF + (row & (_COUNTERS_PER_LEAF - 1))] += 1
    for leaf in range(len(leaf_counts)):
        total = 0
        for index in range(_COUNTERS_PER_LEAF):
            total += partial_counts[leaf * _COUNTERS_PER_LEAF + index]
        atomic_add(leaf_counts, leaf, total)
