"""The encoding of candidate splits, and their gains.

A split code has 31 bits: feature (18), `SplitKind` (3), threshold (8) and monotone sign + 1 (2).
A split key is an int64 with the float32 gain in its high half and the inverted code in its low
half. The largest key is the best split, and ties go to the lowest feature index in whatever order
threads search the features. The key 0 means that no split is allowed.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numba import float32, int32, int64

from amlscore.core.jit.decorators import internal_kernel
from amlscore.core.jit.intrinsics import allocate_on_stack, bitcast, use_widest_vectors
from amlscore.core.jit.vectors import LANE_COUNT
from amlscore.gbdt.data.bin_mapper import BIN_COUNT
from amlscore.gbdt.training.gradient_stats import Lane

FEATURE_SHIFT = 13
KIND_SHIFT = 10
THRESHOLD_SHIFT = 2
MAX_CANDIDATES = 4 * BIN_COUNT
NO_SPLIT = 0
EPSILON: Any = np.float32(1e-15)

_KIND_MASK = 7 << KIND_SHIFT
_SIGN_MASK = 3
_CODE_MASK = 2**31 - 1
_ROUNDING_FACTOR = np.float32(1 + 1e-6)  # a gain within float32 rounding error counts as zero


class SplitKind(IntEnum):
    """Which bins go to the left child."""

    NUMERIC_MISSING_RIGHT = 0  # bins 1 to threshold
    NUMERIC_MISSING_LEFT = 1  # bins 0 to threshold
    ONE_CATEGORY = 2  # only the bin `threshold`
    LOWEST_CATEGORIES = 3  # the first threshold + 1 bins in the order of G / (H + cat_smooth)
    HIGHEST_CATEGORIES = 4  # the last threshold + 1 bins in that order


class SplitParams(NamedTuple):
    """The `Params` that the tree-growing kernels read, and the sample's fixed-point units."""

    learning_rate: float
    max_depth: int
    is_level_wise: bool
    histogram_subtraction: bool
    min_data_in_leaf: int
    min_sum_hessian_in_leaf: float
    min_gain_to_split: float
    lambda_l1: float
    lambda_l2: float
    max_delta_step: float
    max_cat_to_onehot: int
    max_cat_threshold: int
    min_data_per_group: int
    cat_smooth: float
    cat_l2: float
    gradient_unit: float = 1.0
    hessian_unit: float = 1.0


@internal_kernel
def decode_gain(split_key: int) -> float:
    return bitcast(int32(split_key >> 32), float32)


@internal_kernel
def decode_split_code(split_key: int) -> int:
    return ~split_key & _CODE_MASK


@internal_kernel
def decode_split_kind(split_code: int) -> int:
    return (split_code & _KIND_MASK) >> KIND_SHIFT


@internal_kernel
def decode_monotone_sign(split_code: int) -> int:
    return (split_code & _SIGN_MASK) - 1


@internal_kernel
def compute_leaf_value_and_score(
    sum_gradients: float, sum_hessians: float, l1: float, min_value: float, max_value: float
) -> tuple[float, float]:
    """Return a leaf's Newton step within the bounds, and twice the loss reduction of that step.

    `sum_hessians` includes the L2 penalty. Without bounds or L1, this is `(-G / H, G² / H)`.
    """
    thresholded_gradient = sum_gradients - max(min(sum_gradients, l1), -l1)
    value = max(min(-thresholded_gradient / (sum_hessians + EPSILON), max_value), min_value)
    return value, -(thresholded_gradient + thresholded_gradient + sum_hessians * value) * value


@internal_kernel
def select_best_candidate(
    candidates: np.ndarray, candidate_count: int, node: Any, params: SplitParams
) -> int:
    """Return the largest split key among the `candidates` of `node`, or NO_SPLIT.

    Both loops are branch-free and use only 32-bit values, so that they vectorize at full width.
    """
    use_widest_vectors()
    gain_bits = allocate_on_stack(MAX_CANDIDATES, int32)  # positive floats order like their bits
    gradient_unit = float32(params.gradient_unit)
    hessian_unit = float32(params.hessian_unit)
    l1 = float32(params.lambda_l1)
    l2 = float32(params.lambda_l2)
    categorical_l2 = float32(params.lambda_l2 + params.cat_l2)
    min_value = float32(node.min_value)
    max_value = float32(node.max_value)
    min_hessian = float32(params.min_sum_hessian_in_leaf)
    min_count = int32(params.min_data_in_leaf)
    max_count = int32(node.row_count - min_count)
    sum_gradients = node.sum_gradients
    sum_hessians = node.sum_hessians
    _, parent_score = compute_leaf_value_and_score(
        float32(sum_gradients) * gradient_unit,
        float32(sum_hessians) * hessian_unit + l2,
        l1,
        min_value,
        max_value,
    )
    min_score = max(parent_score, parent_score * _ROUNDING_FACTOR)
    min_score += float32(params.min_gain_to_split)
    best_gain_bits = int32(0)
    for index in range(candidate_count):
        left_gradients = candidates[index * LANE_COUNT + Lane.GRADIENT]
        left_hessians = candidates[index * LANE_COUNT + Lane.HESSIAN]
        left_count = candidates[index * LANE_COUNT + Lane.COUNT]
        split_code = candidates[index * LANE_COUNT + Lane.PAYLOAD]
        left_gradient = float32(left_gradients) * gradient_unit
        left_hessian = float32(left_hessians) * hessian_unit
        right_gradient = float32(int32(sum_gradients - left_gradients)) * gradient_unit
        right_hessian = float32(int32(sum_hessians - left_hessians)) * hessian_unit
        is_many_vs_many = (
            int32(split_code & _KIND_MASK) >= SplitKind.LOWEST_CATEGORIES << KIND_SHIFT
        )
        penalty = categorical_l2 if is_many_vs_many else l2
        left_value, left_score = compute_leaf_value_and_score(
            left_gradient, left_hessian + penalty, l1, min_value, max_value
        )
        right_value, right_score = compute_leaf_value_and_score(
            right_gradient, right_hessian + penalty, l1, min_value, max_value
        )
        score = left_score + right_score
        monotone_sign = float32(int32(decode_monotone_sign(split_code)))
        is_allowed = (
            (score > min_score)
            & (left_count >= min_count)
            & (left_count <= max_count)
            & (left_hessian >= min_hessian)
            & (right_hessian >= min_hessian)
            & (monotone_sign * (right_value - left_value) >= float32(0))
        )
        gain_bits[index] = bitcast(score - parent_score if is_allowed else float32(0), int32)
        best_gain_bits = max(best_gain_bits, gain_bits[index])
    if best_gain_bits == 0:
        return int64(NO_SPLIT)
    best_code = int32(_CODE_MASK)
    for index in range(candidate_count):
        split_code = candidates[index * LANE_COUNT + Lane.PAYLOAD]
        is_best = gain_bits[index] == best_gain_bits
        best_code = min(best_code, split_code if is_best else int32(_CODE_MASK))
    return int64(best_gain_bits) << 32 | ~best_code & _CODE_MASK
