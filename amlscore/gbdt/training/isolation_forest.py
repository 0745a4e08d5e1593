"""An isolation forest (Liu, Ting and Zhou, 2008), grown on bins and returned as a `Forest`.

Each tree splits a sample of rows at random. Anomalies are separated after fewer splits, so the mean
path length h ranks them. The raw score is `1 - h / c`, where c is the expected path length: about 0
for an ordinary row, and up to 1 for an anomaly. The paper's score is `2 ** (raw_score - 1)`.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint8

from amlscore.core.jit.decorators import internal_kernel, kernel
from amlscore.core.jit.intrinsics import allocate_on_stack
from amlscore.core.thread_pool import ThreadPool
from amlscore.gbdt.data.bin_mapper import BIN_COUNT, MISSING_BIN, BinMapper
from amlscore.gbdt.data.dataset import Dataset
from amlscore.gbdt.data.inputs import TrainingInput
from amlscore.gbdt.data.layout import unbundle_bin
from amlscore.gbdt.model.forest import Forest
from amlscore.gbdt.model.serialization import ForestState
from amlscore.gbdt.model.trees import Trees, move_missing_bin_right, store_split
from amlscore.gbdt.params import Params
from amlscore.gbdt.training.hash_rng import derive_random_key, draw_uniform

_MAX_LEAF_COUNT = 256  # prediction is twice as fast while a leaf index fits in one byte
_MAX_NODE_COUNT = 2 * _MAX_LEAF_COUNT
_DRAWS_PER_SPLIT = BIN_COUNT + 2


class _IsolationInput(NamedTuple):
    bundled_bins: np.ndarray
    layout: np.ndarray
    is_categorical: np.ndarray
    bin_positions: np.ndarray  # (feature, bin): the arcsinh of a typical value
    expected_depths: np.ndarray  # c(n), for n from 0 to the sample size
    max_depth: int


def train_isolation_forest(
    X: Any,
    *,
    tree_count: int = 100,
    sample_size: int = 4096,
    seed: int = 0,
    categorical: Iterable[int] = (),
    feature_names: Sequence[str] | None = None,
    num_threads: int = 0,
) -> Forest:
    """Fit an isolation forest. Its `predict_raw` is higher for more anomalous rows.

    Split points are uniform on an arcsinh scale, which suits heavy-tailed amounts and counts.

    Args:
        X: An array, sparse matrix, data frame or `Dataset` of shape (rows, features). Build a
            `Dataset` with `Binner.fit(..., resolve_tails=True)`, or extreme values share a bin.
        tree_count: The number of trees.
        sample_size: The maximum number of rows that each tree is grown on.
        seed: Seeds all sampling.
        categorical: Indices of the columns that contain category codes.
        feature_names: One name for each column. The default is the column names of a frame.
        num_threads: The maximum number of threads, or 0 for all cores. It changes no result.
    """
    if tree_count < 1 or sample_size < 2:
        raise ValueError(
            f"tree_count is {tree_count} and sample_size is {sample_size}, "
            "expected at least 1 and 2."
        )
    params = Params(num_threads=num_threads)
    if isinstance(X, Dataset):
        params = params.model_copy(update=X.fixed_params)
    inputs = TrainingInput.from_arguments(X, feature_names, params)
    if inputs.row_count < 2:
        raise ValueError(f"X has {inputs.row_count} rows, expected at least 2.")
    dataset, _ = inputs.build_datasets(params, categorical, resolve_tails=True)
    sample_size = min(sample_size, dataset.n_rows)
    isolation_input = _IsolationInput(
        bundled_bins=dataset.bundled_bins,
        layout=dataset.layout,
        is_categorical=dataset.bin_mapper.is_categorical,
        bin_positions=_compute_bin_positions(dataset.bin_mapper),
        expected_depths=compute_expected_depths(sample_size),
        max_depth=math.ceil(math.log2(sample_size)),
    )
    range_bounds = np.arange(sample_size + 1) * dataset.n_rows // sample_size

    def grow_tree(tree_index: int) -> Trees:
        key = derive_random_key(seed, "isolation", tree_index)
        generator = np.random.PCG64(key)
        offsets = generator.random_raw(sample_size).view(np.int64) % np.diff(range_bounds)
        rows = range_bounds[:-1] + offsets  # one from each range, so without replacement
        feature_order = generator.random_raw(dataset.n_features).argsort(kind="stable")
        tree = Trees.allocate(_MAX_LEAF_COUNT - 1)
        _grow_isolation_tree(isolation_input, rows, feature_order, key, tree)
        tree.leaf_values[:] /= tree_count
        return tree.get_tree(0)

    trees = ThreadPool(num_threads).map(grow_tree, range(tree_count))
    state = ForestState(
        trees=Trees.concatenate([tree for tree in trees if len(tree.split_leaves)]),
        init_score=0.0,
        bin_mapper=dataset.bin_mapper,
        feature_names=inputs.feature_names,
        history=[],
        categories=inputs.categories,
    )
    return Forest(state, num_threads)


def compute_expected_depths(max_row_count: int) -> np.ndarray:
    """Return c(n) = 2 (H(n) - 1), the mean depth that isolates one of n rows, indexed by n."""
    return np.concatenate([[0.0, 0.0], 2 * np.cumsum(1 / np.arange(2, max_row_count + 1))])


def _compute_bin_positions(bin_mapper: BinMapper) -> np.ndarray:
    """Return each bin's midpoint on the arcsinh scale. An outer bin is as wide as its neighbor."""
    positions = np.zeros((len(bin_mapper), BIN_COUNT))
    for feature in np.flatnonzero(~bin_mapper.is_categorical).tolist():
        bounds = np.arcsinh(bin_mapper[feature][1:])
        if len(bounds) > 1:
            # Rounding removes the last bits, which depend on the platform's math library.
            bounds = np.pad(bounds.astype(np.float32), 1, "reflect", reflect_type="odd")
            positions[feature, 1 : len(bounds)] = (bounds[:-1] + bounds[1:]) / 2
    return positions


@kernel
def _grow_isolation_tree(
    data: _IsolationInput, rows: np.ndarray, feature_order: np.ndarray, key: int, tree: Trees
) -> None:
    """Split leaves in breadth-first order. `rows` and `feature_order` are permuted in place."""
    row_starts = allocate_on_stack(_MAX_LEAF_COUNT, int64)
    depths = allocate_on_stack(_MAX_LEAF_COUNT, int64)
    leaf_queue = allocate_on_stack(_MAX_NODE_COUNT, int64)
    bin_counts = allocate_on_stack(BIN_COUNT, int64)
    goes_right = allocate_on_stack(BIN_COUNT, uint8)
    row_starts[0] = 0
    depths[0] = 0
    leaf_queue[0] = 0
    tree.leaf_counts[0] = len(rows)
    split = int64(0)
    draw_index = int64(0)
    queue_index = 0
    while queue_index <= 2 * split and split < _MAX_LEAF_COUNT - 1:
        leaf = leaf_queue[queue_index]
        queue_index += 1
        leaf_rows = rows[row_starts[leaf] : row_starts[leaf] + tree.leaf_counts[leaf]]
        if len(leaf_rows) < 2 or depths[leaf] == data.max_depth:
            continue
        feature = _draw_varying_feature(data, leaf_rows, feature_order, key, draw_index, bin_counts)
        draw_index += len(feature_order)
        if feature < 0:
            continue
        if data.is_categorical[feature]:
            _draw_categorical_split(bin_counts, key, draw_index, goes_right)
        else:
            _draw_numeric_split(
                bin_counts, data.bin_positions[feature], key, draw_index, goes_right
            )
        draw_index += _DRAWS_PER_SPLIT
        left_count = _partition_rows(data, leaf_rows, feature, goes_right)
        right_count = len(leaf_rows) - left_count

        # The gain is the variance of the expected path length that the split explains.
        difference = data.expected_depths[left_count] - data.expected_depths[right_count]
        gain = difference**2 * left_count * right_count / len(leaf_rows)
        store_split(tree, split, leaf, feature, gain, goes_right)
        split += 1
        tree.leaf_counts[leaf] = left_count
        tree.leaf_counts[split] = right_count
        row_starts[split] = row_starts[leaf] + left_count
        depths[leaf] += 1
        depths[split] = depths[leaf]
        leaf_queue[2 * split - 1] = leaf
        leaf_queue[2 * split] = split
    tree.split_offsets[1] = split
    for leaf in range(split + 1):
        path_length = depths[leaf] + data.expected_depths[tree.leaf_counts[leaf]]
        tree.leaf_values[leaf] = 1 - path_length / data.expected_depths[-1]


@internal_kernel
def _get_bin(data: _IsolationInput, feature: int, row: int) -> int:
    layout = data.layout[feature]
    return unbundle_bin(layout, int64(data.bundled_bins[layout.column, row]))


@internal_kernel
def _draw_varying_feature(
    data: _IsolationInput,
    rows: np.ndarray,
    feature_order: np.ndarray,
    key: int,
    draw_index: int,
    bin_counts: np.ndarray,
) -> int:
    """Return a random feature that is not constant in `rows`, or -1, and fill its `bin_counts`."""
    for index in range(len(feature_order)):
        # One step of a Fisher-Yates shuffle.
        remaining_count = len(feature_order) - index
        drawn_index = index + int64(draw_uniform(key, draw_index + index) * remaining_count)
        feature = feature_order[drawn_index]
        feature_order[drawn_index] = feature_order[index]
        feature_order[index] = feature
        for bin_index in range(BIN_COUNT):
            bin_counts[bin_index] = 0
        for row in rows:
            bin_counts[_get_bin(data, feature, row)] += 1
        if bin_counts[_get_bin(data, feature, rows[0])] < len(rows):
            return feature
    return -1


@internal_kernel
def _draw_numeric_split(
    bin_counts: np.ndarray, positions: np.ndarray, key: int, draw_index: int, goes_right: np.ndarray
) -> None:
    """Draw a threshold between the lowest and the highest non-empty bin, and a side for NaN."""
    min_bin = 1
    while bin_counts[min_bin] == 0:
        min_bin += 1
    max_bin = BIN_COUNT - 1
    while bin_counts[max_bin] == 0:
        max_bin -= 1
    position_range = positions[max_bin] - positions[min_bin]
    split_position = positions[min_bin] + draw_uniform(key, draw_index) * position_range
    threshold = min_bin
    while threshold + 1 < max_bin and positions[threshold + 1] <= split_position:
        threshold += 1
    for bin_index in range(BIN_COUNT):
        goes_right[bin_index] = bin_index > threshold
    # With only one non-empty bin, the split separates it from the missing values.
    goes_right[MISSING_BIN] = min_bin == max_bin or draw_uniform(key, draw_index + 1) < 0.5


@internal_kernel
def _draw_categorical_split(
    bin_counts: np.ndarray, key: int, draw_index: int, goes_right: np.ndarray
) -> None:
    """Divide the non-empty bins at random. Empty bins join the smaller side, as anomalies."""
    left_count = 0
    right_count = 0
    last_bin = 0
    for bin_index in range(BIN_COUNT):
        goes_right[bin_index] = draw_uniform(key, draw_index + bin_index) < 0.5
        if goes_right[bin_index]:
            right_count += bin_counts[bin_index]
        else:
            left_count += bin_counts[bin_index]
        if bin_counts[bin_index]:
            last_bin = bin_index
    if left_count == 0 or right_count == 0:
        goes_right[last_bin] ^= 1
        moved_count = bin_counts[last_bin] if goes_right[last_bin] else -bin_counts[last_bin]
        right_count += moved_count
        left_count -= moved_count
    for bin_index in range(BIN_COUNT):
        if bin_counts[bin_index] == 0:
            goes_right[bin_index] = right_count < left_count
    move_missing_bin_right(goes_right)


@internal_kernel
def _partition_rows(
    data: _IsolationInput, rows: np.ndarray, feature: int, goes_right: np.ndarray
) -> int:
    """Move the rows that go left to the front, and return their count."""
    left_count = 0
    for index in range(len(rows)):
        row = rows[index]
        if not goes_right[_get_bin(data, feature, row)]:
            rows[index] = rows[left_count]
            rows[left_count] = row
            left_count += 1
    return left_count
