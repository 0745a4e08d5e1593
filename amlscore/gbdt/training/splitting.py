"""The search for a leaf's best split in its histograms.

Each feature appends its candidates to one list, as the statistics of the left child with the split
code as payload. `select_best_candidate` then scores the list, whatever kinds of split it contains.
In all functions, a feature's bin b is the entry `offset + b` of `histograms`.
"""

from typing import Any

import numpy as np
from numba import int32, int64, uint8

from amlscore.core.jit.decorators import internal_kernel
from amlscore.core.jit.intrinsics import allocate_on_stack, bitcast
from amlscore.core.jit.vectors import (
    LANE_COUNT,
    add_vectors,
    get_lane,
    load_vector,
    make_vector,
    replace_lane,
    store_vector,
    subtract_vectors,
)
from amlscore.gbdt.data.bin_mapper import BIN_COUNT, MISSING_BIN
from amlscore.gbdt.data.layout import FEATURE_LAYOUT_DTYPE, NO_DEFAULT_BIN
from amlscore.gbdt.model.trees import move_missing_bin_right
from amlscore.gbdt.training.gradient_stats import Lane
from amlscore.gbdt.training.split_gain import (
    EPSILON,
    KIND_SHIFT,
    MAX_CANDIDATES,
    NO_SPLIT,
    THRESHOLD_SHIFT,
    SplitKind,
    SplitParams,
    decode_split_kind,
    select_best_candidate,
)

SPLIT_FEATURE_DTYPE = np.dtype(
    [
        *FEATURE_LAYOUT_DTYPE.descr,
        ("histogram_offset", np.int32),  # of bin 0, relative to the node's histograms
        ("split_code", np.int32),  # with the kind and threshold fields zero
        ("is_categorical", bool),
    ],
    align=True,
)

_CANDIDATE_BUFFER_SIZE = MAX_CANDIDATES * LANE_COUNT


@internal_kernel
def find_best_split(
    histograms: np.ndarray, features: np.ndarray, node: Any, params: SplitParams
) -> int:
    """Return the split key of the best split of `node` on any of `features`, or NO_SPLIT."""
    candidates = allocate_on_stack(_CANDIDATE_BUFFER_SIZE, int32)
    node_stats = make_vector(node.sum_gradients, node.sum_hessians, node.row_count, 0)
    best_key = int64(NO_SPLIT)
    count = int64(0)
    for index in range(len(features)):
        feature = features[index]
        offset = node.histogram_offset + feature.histogram_offset
        if feature.is_categorical:
            count = _enumerate_categorical_splits(
                histograms, offset, feature, node_stats, params, candidates, count
            )
        else:
            count = _enumerate_numeric_splits(
                histograms, offset, feature, node_stats, candidates, count
            )
        # The next feature could fill half of the buffer.
        if count > MAX_CANDIDATES // 2 or index == len(features) - 1:
            best_key = max(best_key, select_best_candidate(candidates, count, node, params))
            count = int64(0)
    return best_key


@internal_kernel
def mark_right_bins(
    histograms: np.ndarray,
    offset: int,
    feature: Any,
    split_code: int,
    params: SplitParams,
    goes_right: np.ndarray,
) -> None:
    """Set `goes_right[bin]` for all 256 bins, including those that are empty in this node."""
    kind = decode_split_kind(split_code)
    threshold = (split_code >> THRESHOLD_SHIFT) & (BIN_COUNT - 1)
    if not feature.is_categorical:
        for bin_index in range(BIN_COUNT):
            goes_right[bin_index] = bin_index > threshold
        goes_right[MISSING_BIN] = kind == SplitKind.NUMERIC_MISSING_RIGHT
        return
    for bin_index in range(BIN_COUNT):
        goes_right[bin_index] = True
    if kind == SplitKind.ONE_CATEGORY:
        goes_right[threshold] = False
    else:
        sorted_bins = allocate_on_stack(BIN_COUNT, uint8)
        category_count = _sort_categories(histograms, offset, feature.max_bin, params, sorted_bins)
        for step in range(threshold + 1):
            rank = step if kind == SplitKind.LOWEST_CATEGORIES else category_count - 1 - step
            goes_right[sorted_bins[rank]] = False
    move_missing_bin_right(goes_right)


@internal_kernel
def _enumerate_numeric_splits(
    histograms: np.ndarray,
    offset: int,
    feature: Any,
    node_stats: Any,
    candidates: np.ndarray,
    count: int,
) -> int:
    """Append a threshold after each non-empty bin to `candidates[:count]`; return the new count.

    If the node has missing values, each threshold is appended twice, once for each direction.
    """
    if feature.default_bin != NO_DEFAULT_BIN:
        # A bundle does not store the default bin. Recover it as the node total minus all others.
        default_entry = offset + feature.default_bin
        default_stats = add_vectors(node_stats, load_vector(histograms, default_entry))
        for entry in range(offset + feature.min_bin, offset + feature.max_bin + 1):
            default_stats = subtract_vectors(default_stats, load_vector(histograms, entry))
        store_vector(histograms, default_entry, default_stats)

    # One vector addition updates the prefix sums and increments the threshold in the payload.
    first_candidate = count
    first_bin = max(feature.min_bin, 1)
    left_stats = make_vector(0, 0, 0, feature.split_code + ((first_bin - 1) << THRESHOLD_SHIFT))
    for bin_index in range(first_bin, feature.max_bin + 1):
        stats = load_vector(histograms, offset + bin_index)
        left_stats = add_vectors(
            left_stats, replace_lane(stats, Lane.PAYLOAD, 1 << THRESHOLD_SHIFT)
        )
        store_vector(candidates, count, left_stats)
        count += int64(get_lane(stats, Lane.COUNT) != 0)  # an empty bin's candidate is overwritten

    if feature.min_bin == MISSING_BIN and get_lane(load_vector(histograms, offset), Lane.COUNT):
        missing_stats = replace_lane(
            load_vector(histograms, offset),
            Lane.PAYLOAD,
            SplitKind.NUMERIC_MISSING_LEFT << KIND_SHIFT,
        )
        threshold_count = count - first_candidate
        for index in range(first_candidate, count):
            with_missing = add_vectors(load_vector(candidates, index), missing_stats)
            store_vector(candidates, index + threshold_count, with_missing)
        count += threshold_count
    return count


@internal_kernel
def _enumerate_categorical_splits(
    histograms: np.ndarray,
    offset: int,
    feature: Any,
    node_stats: Any,
    params: SplitParams,
    candidates: np.ndarray,
    count: int,
) -> int:
    """Append one-vs-rest splits for few categories, else Fisher's sorted many-vs-many splits."""
    if feature.max_bin <= params.max_cat_to_onehot:
        base_code = feature.split_code | SplitKind.ONE_CATEGORY << KIND_SHIFT
        for bin_index in range(feature.max_bin + 1):
            stats = load_vector(histograms, offset + bin_index)
            split_code = base_code | bin_index << THRESHOLD_SHIFT
            store_vector(
                candidates, count + bin_index, replace_lane(stats, Lane.PAYLOAD, split_code)
            )
        return count + feature.max_bin + 1
    sorted_bins = allocate_on_stack(BIN_COUNT, uint8)
    category_count = _sort_categories(histograms, offset, feature.max_bin, params, sorted_bins)
    for kind in (SplitKind.LOWEST_CATEGORIES, SplitKind.HIGHEST_CATEGORIES):
        left_stats = make_vector(0, 0, 0, 0)
        previous_left_count = 0
        for step in range(min(params.max_cat_threshold, (category_count + 1) // 2)):
            rank = step if kind == SplitKind.LOWEST_CATEGORIES else category_count - 1 - step
            left_stats = add_vectors(
                left_stats, load_vector(histograms, offset + sorted_bins[rank])
            )
            left_count = get_lane(left_stats, Lane.COUNT)
            right_count = get_lane(node_stats, Lane.COUNT) - left_count
            group_size = min(left_count - previous_left_count, right_count)
            if group_size >= params.min_data_per_group and left_count >= params.min_data_in_leaf:
                split_code = feature.split_code | kind << KIND_SHIFT | step << THRESHOLD_SHIFT
                store_vector(candidates, count, replace_lane(left_stats, Lane.PAYLOAD, split_code))
                count += 1
                previous_left_count = left_count
    return count


@internal_kernel
def _sort_categories(
    histograms: np.ndarray, offset: int, max_bin: int, params: SplitParams, sorted_bins: np.ndarray
) -> int:
    """Sort the bins with at least `cat_smooth` rows by G / (H + cat_smooth); return their count."""
    sort_keys = allocate_on_stack(BIN_COUNT, int64)
    category_count = 0
    for bin_index in range(max_bin + 1):
        stats = load_vector(histograms, offset + bin_index)
        if get_lane(stats, Lane.COUNT) >= max(params.cat_smooth, 1.0):
            gradient = get_lane(stats, Lane.GRADIENT) * params.gradient_unit
            hessian = get_lane(stats, Lane.HESSIAN) * params.hessian_unit
            bits = bitcast(gradient / (hessian + params.cat_smooth + EPSILON), int64)
            # The key is an integer that orders like the float, with the bin in its lowest byte.
            if bits < 0:
                bits = ~bits ^ (1 << 63)
            sort_keys[category_count] = bits & -BIN_COUNT | bin_index
            category_count += 1
    # Ranking by counting is quadratic, but it is branch-free and vectorizes.
    for index in range(category_count):
        rank = 0
        for other_index in range(category_count):
            rank += int64(sort_keys[other_index] < sort_keys[index])
        sorted_bins[rank] = sort_keys[index] & (BIN_COUNT - 1)
    return category_count
