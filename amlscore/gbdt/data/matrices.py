"""The matrix representations that the engine accepts: dense, sparse and columnar."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided


class StridedMatrix(NamedTuple):
    """A flat read-only view of a float matrix, so that one kernel serves every memory order.

    Element `[row, column]` is `values[row * row_stride + column * column_stride]`.
    """

    values: np.ndarray
    row_stride: int
    column_stride: int

    @classmethod
    def from_array(cls, array: np.ndarray) -> StridedMatrix:
        if array.size == 0:
            return cls(as_strided(np.empty(0, array.dtype), writeable=False), 0, 0)
        has_element_strides = all(
            stride >= 0 and stride % array.itemsize == 0 for stride in array.strides
        )
        if not (array.flags.aligned and has_element_strides):
            array = array.copy()
        row_stride, column_stride = (stride // array.itemsize for stride in array.strides)
        length = (array.shape[0] - 1) * row_stride + (array.shape[1] - 1) * column_stride + 1
        values = as_strided(array, (length,), (array.itemsize,), writeable=False)
        return cls(values, row_stride, column_stride)


class SparseMatrix(NamedTuple):
    """Compressed sparse columns (CSC) with sorted, unique row indices. Omitted values are zero."""

    values: np.ndarray
    row_indices: np.ndarray
    column_offsets: np.ndarray
    shape: tuple[int, int]

    def get_column(self, column: int, rows: range) -> tuple[np.ndarray, np.ndarray]:
        """Return the row indices and the values that `column` stores within `rows`."""
        stored = slice(self.column_offsets[column], self.column_offsets[column + 1])
        row_indices = self.row_indices[stored]
        start, end = row_indices.searchsorted(np.array([rows.start, rows.stop], row_indices.dtype))
        return row_indices[start:end], self.values[stored][start:end]


class ColumnarMatrix(NamedTuple):
    """A data frame as one float vector for each column index. Unneeded columns may be absent."""

    columns: Mapping[int, np.ndarray]
    shape: tuple[int, int]


type Matrix = np.ndarray | SparseMatrix | ColumnarMatrix


def as_matrix(X: Any, feature_count: int | None = None) -> Matrix:
    """Convert an array-like or a SciPy sparse matrix. Float values are not copied.

    Raises ValueError if `X` is not two-dimensional or does not have `feature_count` columns.
    """
    matrix: Matrix
    if isinstance(X, SparseMatrix | ColumnarMatrix):
        matrix = X
    elif hasattr(X, "tocsc"):
        matrix = _as_sparse_matrix(X.tocsc())
    elif hasattr(X, "indptr"):
        matrix = _as_sparse_matrix(X)
    else:
        matrix = as_float_array(X, "X")
    if len(matrix.shape) != 2:
        raise ValueError(f"X has shape {matrix.shape}, expected a matrix (rows, features).")
    if feature_count is not None and matrix.shape[1] != feature_count:
        raise ValueError(f"X has {matrix.shape[1]} features, expected {feature_count}.")
    return matrix


def as_float_array(values: Any, name: str) -> np.ndarray:
    """Return `values` as float32 if that is lossless, else as float64. `name` is for errors."""
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} has dtype {array.dtype}, expected a numeric dtype.")
    dtype = np.float32 if np.can_cast(array.dtype, np.float32) else np.float64
    return array.astype(dtype, copy=False)


def _as_sparse_matrix(csc: Any) -> SparseMatrix:
    values = as_float_array(csc.data, "X")
    row_indices = np.asarray(csc.indices)
    offsets = np.asarray(csc.indptr)
    shape = tuple(csc.shape)
    if (
        len(offsets) != shape[-1] + 1
        or offsets[0] != 0
        or not offsets[-1] == len(values) == len(row_indices)
        or (np.diff(offsets) < 0).any()
        or (len(row_indices) and not 0 <= row_indices.min() <= row_indices.max() < shape[0])
    ):
        raise ValueError(f"X is not a valid CSC matrix: its indices do not match shape {shape}.")
    descents = np.flatnonzero(row_indices[1:] <= row_indices[:-1]) + 1
    if np.isin(descents, offsets).all():
        return SparseMatrix(values, row_indices, offsets, shape)
    # The row indices are unsorted or duplicated. As in SciPy, duplicates are summed.
    flat_indices = np.repeat(np.arange(shape[1]) * shape[0], np.diff(offsets)) + row_indices
    flat_indices, inverse = np.unique(flat_indices, return_inverse=True)
    return SparseMatrix(
        values=np.bincount(inverse, values).astype(values.dtype),
        row_indices=flat_indices % shape[0],
        column_offsets=flat_indices.searchsorted(np.arange(shape[1] + 1) * shape[0]),
        shape=shape,
    )
