"""Bin thresholds for one feature, computed from a sample of its values."""

import numpy as np

from amlscore.gbdt.data.bin_mapper import CATEGORY_LIMIT, ZERO_THRESHOLD

_MAX_FINITE_VALUE = 1e300
_MAX_GRID_VALUE = 1e38  # within the range of float32
_MIN_GRID_VALUE = 1e-12  # anything smaller may be a rounding error around 0
_MIN_CATEGORY_COUNT = 3  # applies only to features with more than `max_bin` categories


def find_numeric_thresholds(
    nonzero_values: np.ndarray, zero_count: int, max_bin: int
) -> np.ndarray:
    """Return the thresholds of at most `max_bin` equal-frequency bins, starting with -inf.

    `nonzero_values` is the sorted sample without zeros and NaN. If the sample has zeros, or no
    values at all, zero gets its own bin, so rare values that the sample missed stay separable.
    """
    values, counts = _count_sorted_values(nonzero_values)
    negative_count = int(values.searchsorted(0))
    zero_bin_bounds = []
    if zero_count or not len(values):
        zero_bin_bounds = [ZERO_THRESHOLD, -ZERO_THRESHOLD]
        if 2 * counts[:negative_count].sum() > len(nonzero_values):
            zero_bin_bounds.reverse()
        # If `max_bin` allows only one bound, it separates zero from the more frequent sign.
        zero_bin_bounds = zero_bin_bounds[: max_bin - 1]
    bin_ends = _find_bin_ends(counts, max_bin - len(zero_bin_bounds))
    if zero_bin_bounds:
        bin_ends = bin_ends[bin_ends != negative_count - 1]
    lower = values[bin_ends].astype(float).clip(-_MAX_FINITE_VALUE, _MAX_FINITE_VALUE)
    upper = values[bin_ends + 1].astype(float).clip(-_MAX_FINITE_VALUE, _MAX_FINITE_VALUE)
    midpoints = lower / 2 + upper / 2
    thresholds = np.where(midpoints < upper, midpoints, lower)
    return np.unique(np.concatenate([[-np.inf], zero_bin_bounds, thresholds]))


def find_tail_thresholds(nonzero_values: np.ndarray, zero_count: int, max_bin: int) -> np.ndarray:
    """Like `find_numeric_thresholds`, with half of the bins equally wide on an arcsinh scale."""
    grid_size = (max_bin - 1) // 2
    thresholds = find_numeric_thresholds(nonzero_values, zero_count, max_bin - grid_size)
    finite_values = nonzero_values[np.abs(nonzero_values) < _MAX_GRID_VALUE]
    if zero_count:
        finite_values = np.append(finite_values, 0)
    if len(finite_values) == 0:
        return thresholds
    start, end = np.arcsinh([float(finite_values.min()), float(finite_values.max())])
    # The conversion removes the last bits, which depend on the platform's math library.
    grid = np.sinh(np.linspace(start, end, grid_size + 2)[1:-1]).astype(np.float32)
    return np.union1d(thresholds, grid[np.abs(grid) > _MIN_GRID_VALUE])


def find_categories(nonzero_values: np.ndarray, zero_count: int, max_bin: int) -> np.ndarray:
    """Return the most frequent category codes, sorted. As in LightGBM, negative means missing."""
    categories, counts = _count_sorted_values(nonzero_values[nonzero_values > 0])
    if (categories >= CATEGORY_LIMIT).any() or (categories != np.trunc(categories)).any():
        raise ValueError(f"A categorical feature must contain integers below {CATEGORY_LIMIT}.")
    selected = select_frequent_categories(np.append(zero_count, counts), max_bin)
    return np.append(0.0, categories)[selected]


def select_frequent_categories(counts: np.ndarray, max_bin: int) -> np.ndarray:
    """Return the sorted indices of the at most `max_bin` entries of `counts` that get a bin."""
    most_frequent = np.argsort(-counts, kind="stable")[:max_bin]
    min_count = _MIN_CATEGORY_COUNT if np.count_nonzero(counts) > max_bin else 1
    return np.sort(most_frequent[counts[most_frequent] >= min_count])


def _count_sorted_values(sorted_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_boundary = np.ones(len(sorted_values) + 1, bool)
    np.not_equal(sorted_values[1:], sorted_values[:-1], out=is_boundary[1:-1])
    boundaries = np.flatnonzero(is_boundary)
    return sorted_values[boundaries[:-1]], boundaries[1:] - boundaries[:-1]


def _find_bin_ends(counts: np.ndarray, bin_count: int) -> np.ndarray:
    """Return the index of the last distinct value in each bin except the last bin."""
    if len(counts) <= bin_count:
        return np.arange(len(counts) - 1)
    # Capping each count at the bin size gives a frequent value one bin, not several empty ones.
    bin_size = counts.sum() / bin_count
    while (capped_bin_size := np.minimum(counts, bin_size).sum() / bin_count) < 0.99 * bin_size:
        bin_size = capped_bin_size
    cumulative_counts = np.minimum(counts, int(np.ceil(bin_size))).cumsum()
    # A frequent value gets its own bin, so a bin ends both at it and before it.
    is_frequent = counts >= max(bin_size, 2)
    is_required_end = np.append(is_frequent[:-1] | is_frequent[1:], True)
    required_ends = np.flatnonzero(is_required_end[:-1])
    for quantile_count in range(bin_count, 0, -1):
        quantiles = -(-cumulative_counts[-1] * np.arange(1, quantile_count) // quantile_count)
        bin_ends = cumulative_counts.searchsorted(quantiles)
        is_additional = ~is_required_end[bin_ends]
        is_additional[1:] &= bin_ends[1:] != bin_ends[:-1]
        if len(required_ends) + np.count_nonzero(is_additional) < bin_count:
            return np.sort(np.concatenate([required_ends, bin_ends[is_additional]]))
    return required_ends[np.linspace(0, len(required_ends) - 1, bin_count - 1).astype(int)]
