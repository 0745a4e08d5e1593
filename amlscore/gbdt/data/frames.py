"""Data frames (Polars, pandas and others that Narwhals supports) as matrices.

Columns are matched by name. Text and categorical columns are encoded as indices into a list of
categories that is learned from the training frame and stored with the forest.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
lazy import narwhals.stable.v2 as nw

from amlscore.core.thread_pool import parallel_map
from amlscore.gbdt.data.bin_thresholds import select_frequent_categories
from amlscore.gbdt.data.matrices import ColumnarMatrix

type Categories = list[str] | list[float]


def is_frame(X: Any) -> bool:
    """Return whether `X` is an eager data frame. Narwhals is not imported for other inputs."""
    if not (hasattr(type(X), "columns") or hasattr(type(X), "column_names")):
        return False
    if isinstance(nw.from_native(X, pass_through=True), nw.LazyFrame):
        raise ValueError("X is a lazy frame, expected an eager one. Collect it first.")
    return isinstance(nw.from_native(X, pass_through=True), nw.DataFrame)


def get_column_names(X: Any) -> list[str]:
    """Return the column names of the frame `X` as strings."""
    return [str(name) for name in nw.from_native(X, eager_only=True).columns]


def make_default_names(feature_count: int) -> list[str]:
    """Return LightGBM's names for the features of an unnamed matrix."""
    return [f"Column_{index}" for index in range(feature_count)]


def learn_categories(X: Any, max_bin: int) -> dict[int, Categories]:
    """Return up to `max_bin` sorted categories for each text or categorical column index of `X`."""
    categories = {}
    for index, column in enumerate(nw.from_native(X, eager_only=True).iter_columns()):
        if column.dtype in (nw.String, nw.Categorical, nw.Enum):
            value_counts = column.drop_nulls().alias("value").value_counts().rows()
            count_by_value = {_normalize_category(value): count for value, count in value_counts}
            if len(set(map(type, count_by_value))) > 1:
                raise ValueError(f"Column {column.name!r} of X mixes text and numbers.")
            values: list[Any] = sorted(count_by_value)
            counts = np.array([count_by_value[value] for value in values], np.int64)
            categories[index] = [values[i] for i in select_frequent_categories(counts, max_bin)]
    return categories


def encode_frame(
    X: Any,
    names: Sequence[str],
    categories: Mapping[int, Categories],
    required_features: Iterable[int] | None = None,
) -> ColumnarMatrix:
    """Return the columns `names` of the frame `X` as floats, in that order.

    `categories` is the result of `learn_categories`; nulls and unknown categories become NaN. Only
    `required_features` (default: all) are converted. Float columns without nulls are not copied.
    """
    frame = nw.from_native(X, eager_only=True)
    labels = {str(label): label for label in frame.columns}
    if missing_names := [name for name in names if name not in labels]:
        raise ValueError(
            f"X lacks {len(missing_names)} of the {len(names)} columns used in training: "
            f"{', '.join(map(repr, missing_names[:5]))}. Frames are matched by column name."
        )
    features = list(range(len(names)) if required_features is None else required_features)
    columns = {feature: frame.get_column(labels[names[feature]]) for feature in features}

    def encode_column(feature: int) -> np.ndarray:
        if feature in categories:
            return _encode_categories(columns[feature], categories[feature])
        return _convert_to_floats(columns[feature])

    vectors = dict(zip(features, parallel_map(encode_column, features), strict=True))
    return ColumnarMatrix(vectors, (len(frame), len(names)))


def match_frame_to_features(
    X: Any,
    feature_names: list[str],
    categories: Mapping[int, Categories],
    required_features: Iterable[int] | None = None,
) -> ColumnarMatrix:
    """Like `encode_frame`, but match by position if the features have only default names."""
    column_names = get_column_names(X)
    is_unnamed = feature_names == make_default_names(len(column_names))
    if is_unnamed and set(feature_names) != set(column_names):
        feature_names = column_names
    return encode_frame(X, feature_names, categories, required_features)


def _normalize_category(value: Any) -> str | float:
    """A pandas categorical may have numeric categories, in which 1 and 1.0 are the same."""
    return float(value) if isinstance(value, int | float | np.number) else str(value)


def _encode_categories(column: nw.Series[Any], categories: Categories) -> np.ndarray:
    if not categories or column.null_count() == len(column):
        return np.full(len(column), np.nan, np.float32)
    if isinstance(categories[0], str):
        if column.dtype.is_numeric():
            raise ValueError(
                f"Column {column.name!r} of X has dtype {column.dtype}, but was text in training."
            )
        column = column.cast(nw.String)
    else:
        column = column.cast(nw.Float64)
    indices = list(range(len(categories)))
    encoded = column.replace_strict(categories, indices, default=-1, return_dtype=nw.Int32)
    codes = _convert_to_floats(encoded).astype(np.float32)
    codes[codes < 0] = np.nan
    return codes


def _convert_to_floats(column: nw.Series[Any]) -> np.ndarray:
    dtype = column.dtype
    if dtype in (nw.Boolean, nw.Int8, nw.Int16, nw.UInt8, nw.UInt16):
        column = column.cast(nw.Float32)
    elif dtype.is_numeric():
        if dtype not in (nw.Float32, nw.Float64):
            column = column.cast(nw.Float64)
    elif column.null_count() == len(column):  # An all-null column has no meaningful dtype.
        return np.full(len(column), np.nan, np.float32)
    else:
        raise ValueError(
            f"Column {column.name!r} of X has dtype {dtype}, expected a numeric or boolean dtype, "
            "or text in both training and prediction."
        )
    return column.to_numpy()
