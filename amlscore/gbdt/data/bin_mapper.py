"""The mapping from feature values to one-byte bin indices, shared by training and prediction.

Bin 0 holds missing values, and the rare and unseen categories of a categorical feature.
Bin b > 0 of a numeric feature holds `thresholds[b - 1] < value <= thresholds[b]`, where
`thresholds[0]` is -inf. Bin b > 0 of a categorical feature holds the category `thresholds[b - 1]`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import uint64

from amlscore.core.jit.decorators import internal_kernel, kernel
from amlscore.core.jit.intrinsics import (
    CACHE_LINE_BYTES,
    SEARCH_WIDTH,
    copy_aligned,
    count_less_equal,
    prefetch,
)
from amlscore.gbdt.data.matrices import ColumnarMatrix, Matrix, SparseMatrix, StridedMatrix

BIN_COUNT = 256
MISSING_BIN = 0
ZERO_THRESHOLD = float(np.float32(1e-35))  # LightGBM treats smaller magnitudes as zero
CATEGORY_LIMIT = 2**24  # float32 represents every integer below this

_TILE_ROWS = 128  # few enough that their cache lines are still loaded for the next columns


class BinSearchTable(NamedTuple):
    """A two-level search tree, padded with NaN. A value's bin is the count of entries <= it."""

    lower_bounds: np.ndarray  # (feature, bin - 1): the smallest value of each bin
    pivots: np.ndarray  # (feature, 16): every 16th lower bound
    is_categorical: np.ndarray


class BinMapper:
    """The bins of several features. Feature f has `thresholds[offsets[f] : offsets[f + 1]]`."""

    def __init__(
        self, thresholds: np.ndarray, offsets: np.ndarray, is_categorical: np.ndarray
    ) -> None:
        self.thresholds = thresholds
        self.offsets = offsets
        self.is_categorical = is_categorical
        self._search_tables: dict[np.dtype, BinSearchTable] = {}

    @classmethod
    def from_thresholds(
        cls, thresholds: Sequence[np.ndarray], is_categorical: Sequence[bool] | np.ndarray
    ) -> BinMapper:
        """Build a mapper from one array of thresholds and one flag for each feature."""
        offsets = np.cumsum([0, *map(len, thresholds)])
        flat_thresholds = np.concatenate([np.empty(0), *thresholds])
        return cls(flat_thresholds, offsets, np.array(is_categorical, bool))

    @classmethod
    def concatenate(cls, mappers: Sequence[BinMapper]) -> BinMapper:
        """Return a mapper with the features of all `mappers`, in order."""
        thresholds = [mapper[feature] for mapper in mappers for feature in range(len(mapper))]
        is_categorical = np.concatenate([mapper.is_categorical for mapper in mappers])
        return cls.from_thresholds(thresholds, is_categorical)

    def __len__(self) -> int:
        return len(self.is_categorical)

    def __getitem__(self, feature: int) -> np.ndarray:
        return self.thresholds[self.offsets[feature] : self.offsets[feature + 1]]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, BinMapper)
            and np.array_equal(self.thresholds, other.thresholds)
            and np.array_equal(self.offsets, other.offsets)
            and np.array_equal(self.is_categorical, other.is_categorical)
        )

    def __reduce__(self) -> tuple[type, tuple[np.ndarray, ...]]:
        return BinMapper, (self.thresholds, self.offsets, self.is_categorical)

    @property
    def max_bin_indices(self) -> np.ndarray:
        """The index of each feature's last bin."""
        return np.diff(self.offsets)

    def select(self, features: Sequence[int] | np.ndarray) -> BinMapper:
        """Return a mapper for the feature indices `features`, in that order."""
        thresholds = [self[feature] for feature in features]
        return BinMapper.from_thresholds(thresholds, self.is_categorical[features])

    def get_upper_bounds(self, feature: int) -> np.ndarray:
        """Return the largest float32 of each bin, with 0 for the zero bin and NaN for bin 0."""
        bounds = self[feature]
        if not self.is_categorical[feature]:
            bounds = np.append(bounds[1:], np.inf)
        with np.errstate(over="ignore"):
            nearest = bounds.astype(np.float32)
        rounded_down = np.where(nearest > bounds, np.nextafter(nearest, -np.inf), nearest)
        return np.append(np.float32(np.nan), np.where(bounds == ZERO_THRESHOLD, 0, rounded_down))

    def bin_values(self, feature: int, values: np.ndarray) -> np.ndarray:
        """Return the uint8 bin of each float in the vector `values` of one `feature`."""
        bins = np.empty((1, len(values)), np.uint8)
        self._bin_vector(values, feature, bins, 0)
        return bins[0]

    def bin_matrix(
        self, matrix: Matrix, rows: range, features: np.ndarray, out: np.ndarray, out_start: int = 0
    ) -> None:
        """Write the bins of `matrix[rows, features[i]]` to `out[i, out_start:]`."""
        if isinstance(matrix, SparseMatrix):
            out_rows = out[:, out_start : out_start + len(rows)]
            for out_row, feature in zip(out_rows, features, strict=True):
                row_indices, values = matrix.get_column(feature, rows)
                bins = self.bin_values(feature, np.append(values, values.dtype.type(0)))
                out_row[:] = bins[-1]
                out_row[row_indices - rows.start] = bins[:-1]
        elif isinstance(matrix, ColumnarMatrix):
            for index, feature in enumerate(features.tolist()):
                values = matrix.columns[feature][rows.start : rows.stop]
                self._bin_vector(values, feature, out[index : index + 1], out_start)
        else:
            table = self._get_search_table(matrix.dtype)
            strided = StridedMatrix.from_array(matrix)
            _bin_rows(strided, rows.start, len(rows), features, table, out, out_start)

    def _bin_vector(
        self, values: np.ndarray, feature: int, out: np.ndarray, out_start: int
    ) -> None:
        column = StridedMatrix.from_array(values[:, None])._replace(column_stride=0)
        table = self._get_search_table(values.dtype)
        _bin_rows(column, 0, len(values), np.array([feature]), table, out, out_start)

    def _get_search_table(self, dtype: np.dtype) -> BinSearchTable:
        if dtype not in self._search_tables:
            self._search_tables[dtype] = self._build_search_table(dtype)
        return self._search_tables[dtype]

    def _build_search_table(self, dtype: np.dtype) -> BinSearchTable:
        with np.errstate(over="ignore"):
            nearest = self.thresholds.astype(dtype)
            next_above = np.where(nearest > self.thresholds, nearest, np.nextafter(nearest, np.inf))
        is_inclusive = np.repeat(self.is_categorical, self.max_bin_indices)
        is_inclusive |= self.thresholds == -np.inf
        lower_bounds = np.full((len(self), BIN_COUNT), np.nan, dtype)
        is_used = np.arange(BIN_COUNT) < self.max_bin_indices[:, None]
        lower_bounds[is_used] = np.where(is_inclusive, nearest, next_above)
        pivots = lower_bounds[:, SEARCH_WIDTH - 1 :: SEARCH_WIDTH]
        return BinSearchTable(copy_aligned(lower_bounds), copy_aligned(pivots), self.is_categorical)


@kernel
def _bin_rows(
    matrix: StridedMatrix,
    start_row: int,
    row_count: int,
    features: np.ndarray,
    table: BinSearchTable,
    out: np.ndarray,
    out_start: int,
) -> None:
    # Unsigned indices, here and in all hot loops, avoid Numba's check for negative indices.
    values = matrix.values
    row_stride = matrix.row_stride
    line_length = CACHE_LINE_BYTES // values.itemsize
    # The cap applies if the features are a small fraction of a row-major matrix.
    prefetch_length = _TILE_ROWS * min(-(-row_stride // max(len(features), 1)), line_length)
    for tile_start in range(0, row_count, _TILE_ROWS):
        tile_end = min(tile_start + _TILE_ROWS, row_count)
        for index in range(len(features)):
            feature = features[index]
            offset = start_row * row_stride + feature * matrix.column_stride
            lower_bounds = table.lower_bounds[feature]
            pivots = table.pivots[feature]
            bins = out[index, out_start:]
            # Prefetch the next tile in address order, and spread that work over the features.
            if row_stride == 1:
                prefetch_start = offset + tile_end
            else:
                prefetch_start = (start_row + tile_end) * row_stride + index * prefetch_length
            for element in range(prefetch_start, prefetch_start + prefetch_length, line_length):
                prefetch(values, element)
            if table.is_categorical[feature]:
                for row in range(tile_start, tile_end):
                    category = np.trunc(values[uint64(offset + row * row_stride)])
                    bin_index = _search_bin(lower_bounds, pivots, category)
                    is_known = lower_bounds[bin_index - 1] == category
                    bins[uint64(row)] = bin_index if is_known else MISSING_BIN
            elif np.isnan(lower_bounds[SEARCH_WIDTH]):  # One comparison covers all bins.
                for row in range(tile_start, tile_end):
                    value = values[uint64(offset + row * row_stride)]
                    bins[uint64(row)] = count_less_equal(lower_bounds, 0, value)
            else:
                for row in range(tile_start, tile_end):
                    value = values[uint64(offset + row * row_stride)]
                    bins[uint64(row)] = _search_bin(lower_bounds, pivots, value)


@internal_kernel
def _search_bin(lower_bounds: np.ndarray, pivots: np.ndarray, value: float) -> int:
    """Compare `value` with the 16 pivots, and then with the 16 bounds between two pivots."""
    first_bin = SEARCH_WIDTH * count_less_equal(pivots, 0, value)
    return first_bin + count_less_equal(lower_bounds, first_bin, value)
