"""Decides which CSV columns Polars may parse as numbers, which is much faster than as strings."""

from collections.abc import Collection

import numpy as np
import polars as pl

from amlscore.ingest.sources.base import select_column


def infer_numeric_dtypes(frame: pl.DataFrame, names: Collection[str]) -> dict[str, pl.DataType]:
    """Return Int64 or Float64 for those of the String columns `names` whose values all have it."""
    dtypes: dict[str, pl.DataType] = {}
    for dtype in (pl.Float64(), pl.Int64()):
        numbers = frame.select(map(select_column, names)).cast(dtype, strict=False)
        for name in numbers.columns:
            if numbers[name].null_count() == frame[name].null_count() < frame.height:
                dtypes[name] = dtype
        names = list(dtypes)
    return dtypes


def find_zero_padded_columns(data: bytes, separator: str, column_count: int) -> np.ndarray:
    """Return the indices of the columns in which a field starts with a zero and another digit.

    `data` has no quotes, and each of its lines has `column_count` fields.
    """
    codes = np.frombuffer(b"\n" + data, np.uint8)
    is_delimiter = (codes == ord(separator)) | (codes == ord("\n"))
    is_padded = is_delimiter[:-2] & (codes[1:-1] == ord("0")) & (codes[2:] - ord("0") < 10)
    offsets = np.flatnonzero(is_padded)
    if not len(offsets):
        return offsets
    return np.unique(np.flatnonzero(is_delimiter).searchsorted(offsets) % column_count)
