"""The nodes of a growing tree, and the effect of a split on their statistics, values and rows.

A split reuses the parent's record for the left child, so `left` holds the parent on entry to
`split_node_stats`.
"""

from typing import Any

import numpy as np
from numba import int64, uint8, uint32, uint64

from amlscore.core.jit.decorators import internal_kernel
from amlscore.core.jit.intrinsics import allocate_on_stack, prefetch
from amlscore.core.jit.vectors import add_vectors, get_lane, load_vector, make_vector, store_vector
from amlscore.gbdt.data.bin_mapper import BIN_COUNT, MISSING_BIN
from amlscore.gbdt.data.layout import unbundle_bin
from amlscore.gbdt.training.gradient_stats import (
    BLOCK_COLUMNS,
    PREFETCH_DISTANCE,
    Lane,
    TrainingSample,
)
from amlscore.gbdt.training.split_gain import (
    SplitKind,
    SplitParams,
    compute_leaf_value_and_score,
    decode_monotone_sign,
    decode_split_kind,
)

NODE_DTYPE = np.dtype(
    [
        ("sum_gradients", np.int32),  # fixed point
        ("sum_hessians", np.int32),
        ("row_count", np.int32),  # sampled rows
        ("depth", np.int32),
        ("row_start", np.int64),  # in `TrainingSample.row_stats[depth % 2]`
        ("histogram_offset", np.int64),
        ("min_value", float),  # bounds from `max_delta_step` and monotone constraints
        ("max_value", float),
        ("value", float),  # before shrinkage
    ]
)


@internal_kernel
def initialize_root(root: Any, sample: TrainingSample, params: SplitParams) -> None:
    total_stats = make_vector(0, 0, 0, 0)
    for position in range(sample.row_count):
        total_stats = add_vectors(total_stats, load_vector(sample.row_stats, position))
    root.sum_gradients = get_lane(total_stats, Lane.GRADIENT)
    root.sum_hessians = get_lane(total_stats, Lane.HESSIAN)
    root.row_count = sample.row_count
    root.depth = 0
    root.row_start = 0
    root.histogram_offset = 0
    root.min_value = -params.max_delta_step
    root.max_value = params.max_delta_step


@internal_kernel
def split_node_stats(
    histograms: np.ndarray, offset: int, feature: Any, goes_right: np.ndarray, left: Any, right: Any
) -> None:
    """Move the statistics of the bins in `goes_right` from `left` to `right`.

    If a numeric `feature` has no missing values in this node, they are sent to the larger child.
    """
    right_stats = make_vector(0, 0, 0, 0)
    for bin_index in range(feature.min_bin, feature.max_bin + 1):
        if goes_right[bin_index]:
            right_stats = add_vectors(right_stats, load_vector(histograms, offset + bin_index))
    right.sum_gradients = get_lane(right_stats, Lane.GRADIENT)
    right.sum_hessians = get_lane(right_stats, Lane.HESSIAN)
    right.row_count = get_lane(right_stats, Lane.COUNT)
    left.sum_gradients -= right.sum_gradients
    left.sum_hessians -= right.sum_hessians
    left.row_count -= right.row_count
    left.depth += 1
    right.depth = left.depth
    right.row_start = left.row_start + left.row_count
    has_missing = (
        feature.min_bin == MISSING_BIN and get_lane(load_vector(histograms, offset), Lane.COUNT) > 0
    )
    if not (feature.is_categorical or has_missing):
        goes_right[MISSING_BIN] = right.row_count > left.row_count


@internal_kernel
def set_child_values(left: Any, right: Any, split_code: int, params: SplitParams) -> None:
    """Set both leaf values. A monotone split bounds each subtree by the midpoint of the two."""
    l2 = params.lambda_l2
    if decode_split_kind(split_code) >= SplitKind.LOWEST_CATEGORIES:
        l2 += params.cat_l2
    right.min_value = left.min_value
    right.max_value = left.max_value
    left.value = _compute_leaf_value(left, l2, params)
    right.value = _compute_leaf_value(right, l2, params)
    sign = decode_monotone_sign(split_code)
    midpoint = (left.value + right.value) / 2
    if sign > 0:
        left.max_value = midpoint
        right.min_value = midpoint
    elif sign < 0:
        left.min_value = midpoint
        right.max_value = midpoint
    # The search compared the values in float32, so rounding may have reversed their order.
    if sign * (right.value - left.value) < 0:
        left.value = midpoint
        right.value = midpoint


@internal_kernel
def _compute_leaf_value(node: Any, l2: float, params: SplitParams) -> float:
    value, _ = compute_leaf_value_and_score(
        node.sum_gradients * params.gradient_unit,
        node.sum_hessians * params.hessian_unit + l2,
        params.lambda_l1,
        node.min_value,
        node.max_value,
    )
    return value


@internal_kernel
def partition_rows(
    sample: TrainingSample, feature: Any, goes_right: np.ndarray, left: Any, right: Any
) -> None:
    """Move the parent's rows to the ranges of its children. The partition is stable."""
    bundled_goes_right = allocate_on_stack(BIN_COUNT, uint8)
    for bundled_bin in range(BIN_COUNT):
        bundled_goes_right[bundled_bin] = goes_right[unbundle_bin(feature, bundled_bin)]
    bundled_bins = sample.bundled_bins[feature.column // BLOCK_COLUMNS]
    block_column = uint64(feature.column % BLOCK_COLUMNS)
    source = sample.row_stats[(left.depth - 1) & 1]
    target = sample.row_stats[left.depth & 1]
    left_end = left.row_start
    right_end = right.row_start
    for index in range(left.row_start, right.row_start + right.row_count):
        upcoming_stats = load_vector(source, index + PREFETCH_DISTANCE)
        prefetch(bundled_bins, uint32(get_lane(upcoming_stats, Lane.PAYLOAD)) * BLOCK_COLUMNS)
        stats = load_vector(source, index)
        position = uint64(get_lane(stats, Lane.PAYLOAD))
        # The side is unpredictable, so a bit mask selects the destination instead of a branch.
        is_right = int64(bundled_goes_right[bundled_bins[position, block_column]])
        store_vector(target, left_end + ((right_end - left_end) & -is_right), stats)
        left_end += 1 - is_right
        right_end += is_right
