"""Binning in batches of rows, so that training never needs all the floats in memory."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from amlscore.core.thread_pool import ThreadPool
from amlscore.gbdt.data.bin_mapper import MISSING_BIN, BinMapper
from amlscore.gbdt.data.bin_thresholds import (
    find_categories,
    find_numeric_thresholds,
    find_tail_thresholds,
)
from amlscore.gbdt.data.frames import encode_frame, get_column_names, is_frame
from amlscore.gbdt.data.layout import NO_DEFAULT_BIN
from amlscore.gbdt.data.matrices import ColumnarMatrix, Matrix, SparseMatrix, as_matrix
from amlscore.gbdt.params import Params, ParamsLike, as_params

_MAX_SPARSE_FRACTION = 0.1  # of rows outside the default bin, each of which takes five bytes
_ROWS_PER_TASK = 8192
_COLUMNS_PER_TASK = 16
_TRANSPOSE_ROWS = 2048  # a transpose is fast only while its block fits in the cache


class SparseBins(NamedTuple):
    """The rows of a sparse feature that are not in its default bin, and their bins."""

    row_indices: np.ndarray
    bins: np.ndarray

    @classmethod
    def from_dense(cls, bins: np.ndarray, default_bin: int) -> SparseBins:
        row_indices = np.flatnonzero(bins != np.uint8(default_bin))
        return cls(row_indices.astype(np.uint32), bins[row_indices])


@dataclass(frozen=True)
class Block:
    """The bins of one batch of rows."""

    binner: Binner
    dense_bins: np.ndarray  # (dense feature, row)
    sparse_bins: list[SparseBins]  # one for each sparse feature

    @property
    def n_rows(self) -> int:
        return self.dense_bins.shape[1]

    @property
    def nbytes(self) -> int:
        sparse_bytes = sum(array.nbytes for feature in self.sparse_bins for array in feature)
        return self.dense_bins.nbytes + sparse_bytes


@dataclass(frozen=True, eq=False)
class Binner:
    """Converts batches of one group of columns to `Block`s."""

    bin_mapper: BinMapper
    default_bins: np.ndarray  # for each feature, the bin of almost all rows, or NO_DEFAULT_BIN
    params: Params
    column_names: list[str] | None = None  # if fitted on a frame

    @classmethod
    def fit(
        cls,
        sample: Any,
        params: ParamsLike = None,
        categorical: Iterable[int] = (),
        *,
        resolve_tails: bool = False,
    ) -> Binner:
        """Learn the bins from at most `params.bin_construct_sample_cnt` rows of `sample`.

        `sample` is a numeric matrix or frame of shape (rows, features). `categorical` lists the
        indices of the columns that contain category codes. With `resolve_tails`, half of the bins
        are spread over each feature's range, which separates extreme values for anomaly detection.
        """
        params = as_params(params)
        column_names = get_column_names(sample) if is_frame(sample) else None
        matrix = encode_frame(sample, column_names, {}) if column_names else as_matrix(sample)
        row_count, feature_count = matrix.shape
        if not row_count or not feature_count:
            raise ValueError(f"X has shape {matrix.shape}, expected at least one row and feature.")
        categorical = set(categorical)
        if invalid_indices := categorical - set(range(feature_count)):
            raise ValueError(
                f"categorical contains {invalid_indices.pop()!r}, "
                f"expected column indices in [0, {feature_count - 1}]."
            )
        is_sampled = _sample_rows(row_count, params.bin_construct_sample_cnt)
        sample_size = int(np.count_nonzero(is_sampled))

        def fit_features(start: int) -> list[tuple[np.ndarray, int]]:
            features = range(start, min(start + _COLUMNS_PER_TASK, feature_count))
            columns = _gather_sampled_values(matrix, is_sampled, features)
            return [
                _fit_feature(
                    values, sample_size, feature in categorical, params.max_bin, resolve_tails
                )
                for feature, values in zip(features, columns, strict=True)
            ]

        pool = ThreadPool(params.num_threads)
        results = pool.map(fit_features, range(0, feature_count, _COLUMNS_PER_TASK))
        thresholds, default_bins = zip(*[*result for result in results], strict=True)
        is_categorical = [feature in categorical for feature in range(feature_count)]
        bin_mapper = BinMapper.from_thresholds(thresholds, is_categorical)
        return cls(bin_mapper, np.array(default_bins), params, column_names)

    def transform(self, X: Any) -> Block:
        """Bin `X`, which has the columns of the sample that was passed to `fit`."""
        if self.column_names and is_frame(X):
            X = encode_frame(X, self.column_names, {})
        matrix = as_matrix(X, len(self.bin_mapper))
        rows = range(matrix.shape[0])
        dense_features = np.flatnonzero(self.default_bins == NO_DEFAULT_BIN)
        sparse_features = np.flatnonzero(self.default_bins != NO_DEFAULT_BIN)
        pool = ThreadPool(self.params.num_threads)
        if not isinstance(matrix, np.ndarray):
            bins = np.empty((len(dense_features), len(rows)), np.uint8)
            pool.map(
                lambda part: self.bin_mapper.bin_matrix(
                    matrix, rows, dense_features[part], bins[part]
                ),
                (slice(index, index + 1) for index in range(len(dense_features))),
            )
            sparse_bins = pool.map(
                lambda feature: self._bin_sparse_feature(matrix, feature), sparse_features.tolist()
            )
            return Block(self, bins, sparse_bins)

        # An array may be row-major, so all features are binned in one pass over its rows.
        features = np.concatenate([dense_features, sparse_features])
        bins = np.empty((len(features), len(rows)), np.uint8)
        pool.map(
            lambda start: self.bin_mapper.bin_matrix(
                matrix, rows[start : start + _ROWS_PER_TASK], features, bins, start
            ),
            rows[::_ROWS_PER_TASK],
        )
        sparse_bins = pool.map(
            lambda index: SparseBins.from_dense(bins[index], self.default_bins[features[index]]),
            range(len(dense_features), len(features)),
        )
        # Shrinking in place frees the sparse features' bytes without a copy.
        bins.resize((len(dense_features), len(rows)), refcheck=False)
        return Block(self, bins, sparse_bins)

    def _bin_sparse_feature(self, matrix: Matrix, feature: int) -> SparseBins:
        rows = range(matrix.shape[0])
        default_bin = self.default_bins[feature]
        if isinstance(matrix, SparseMatrix):
            row_indices, values = matrix.get_column(feature, rows)
            if self.bin_mapper.bin_values(feature, np.zeros(1, values.dtype))[0] == default_bin:
                stored_bins = self.bin_mapper.bin_values(feature, values)
                stored_indices, stored_bins = SparseBins.from_dense(stored_bins, default_bin)
                return SparseBins(row_indices[stored_indices].astype(np.uint32), stored_bins)
        bins = np.empty((1, len(rows)), np.uint8)
        self.bin_mapper.bin_matrix(matrix, rows, np.array([feature]), bins)
        return SparseBins.from_dense(bins[0], default_bin)


def _sample_rows(row_count: int, sample_size: int) -> np.ndarray:
    """Return a mask of one random row from each of `sample_size` equal ranges.

    A fixed stride could coincide with a period in the data.
    """
    if row_count <= sample_size:
        return np.ones(row_count, bool)
    bounds = np.arange(sample_size + 1) * row_count // sample_size
    offsets = np.random.PCG64(0).random_raw(sample_size).view(np.int64) % np.diff(bounds)
    is_sampled = np.zeros(row_count, bool)
    is_sampled[bounds[:-1] + offsets] = True
    return is_sampled


def _gather_sampled_values(
    matrix: Matrix, is_sampled: np.ndarray, features: range
) -> list[np.ndarray]:
    """Return the values of each feature in the sampled rows. Zeros may be omitted."""
    if isinstance(matrix, SparseMatrix):
        columns = (matrix.get_column(feature, range(len(is_sampled))) for feature in features)
        return [values[is_sampled[row_indices]] for row_indices, values in columns]
    row_indices = np.flatnonzero(is_sampled)
    if isinstance(matrix, ColumnarMatrix):
        return [matrix.columns[feature][row_indices] for feature in features]
    values = np.empty((len(features), len(row_indices)), matrix.dtype)
    for start in range(0, len(row_indices), _TRANSPOSE_ROWS):
        block = slice(start, start + _TRANSPOSE_ROWS)
        values[:, block] = matrix[row_indices[block], features.start : features.stop].T
    return list(values)


def _fit_feature(
    values: np.ndarray, sample_size: int, is_categorical: bool, max_bin: int, resolve_tails: bool
) -> tuple[np.ndarray, int]:
    """Return the thresholds, and the default bin if almost all rows are zero or all missing."""
    sorted_values = np.sort(values)
    as_scalar = sorted_values.dtype.type  # a Python float would make NumPy convert the array
    present_values = sorted_values[: sorted_values.searchsorted(as_scalar(np.nan))]
    nonzero_values = np.append(
        present_values[: present_values.searchsorted(as_scalar(0))],
        present_values[present_values.searchsorted(as_scalar(0), "right") :],
    )
    missing_count = len(sorted_values) - len(present_values)
    zero_count = sample_size - missing_count - len(nonzero_values)
    if is_categorical:
        return find_categories(nonzero_values, zero_count, max_bin), NO_DEFAULT_BIN
    find_thresholds = find_tail_thresholds if resolve_tails else find_numeric_thresholds
    thresholds = find_thresholds(nonzero_values, zero_count, max_bin)
    if max(zero_count, missing_count) < (1 - _MAX_SPARSE_FRACTION) * sample_size:
        return thresholds, NO_DEFAULT_BIN
    if zero_count > missing_count:
        return thresholds, int(thresholds.searchsorted(0))
    return thresholds, MISSING_BIN
