"""Validation of labels and row weights. In each function, `name` is the argument's, for errors."""

from typing import Any

import numpy as np

from amlscore.gbdt.data.matrices import as_float_array

_MAX_WEIGHT = 1e15
_MAX_OUTLIER_RATIO = 100  # of the largest weight to the sum of all ordinary weights


def as_vector(values: Any, row_count: int, name: str) -> np.ndarray:
    """Return `values` as floats of shape `(row_count,)`."""
    vector = as_float_array(values, name)
    if vector.shape != (row_count,):
        raise ValueError(f"{name} has shape {vector.shape}, expected ({row_count},).")
    return vector


def as_labels(values: Any, row_count: int, name: str) -> np.ndarray:
    """Return the labels 0 and 1 as uint8 of shape `(row_count,)`."""
    labels = as_vector(values, row_count, name)
    is_valid = (labels == 0) | (labels == 1)
    if not is_valid.all():
        index = is_valid.argmin()
        raise ValueError(f"{name}[{index}] is {labels[index]}, expected 0 or 1.")
    return labels.astype(np.uint8)


def as_weights(values: Any, row_count: int, name: str) -> np.ndarray:
    """Return float64 row weights. None becomes an empty array, which kernels treat as all ones."""
    if values is None:
        return np.empty(0)
    weights = as_vector(values, row_count, name).astype(np.float64)
    is_valid = (weights >= 0) & (weights <= _MAX_WEIGHT)
    if not is_valid.all():
        index = is_valid.argmin()
        raise ValueError(
            f"{name}[{index}] is {weights[index]}, expected a value in [0, {_MAX_WEIGHT:g}]."
        )
    return weights


def as_training_weights(values: Any, row_count: int, name: str) -> np.ndarray:
    """Like `as_weights`, but return only weights that trees can be fitted to.

    The penalties and `min_sum_hessian_in_leaf` are in units of one row, and would block every split
    under weights such as 1/N. Weights that are all below 1 are therefore divided by their maximum.
    A few extreme outliers would reduce all other fixed-point gradients to noise, and are rejected.
    """
    weights = as_weights(values, row_count, name)
    max_weight = weights.max(initial=0)
    is_ordinary = weights < max_weight / _MAX_OUTLIER_RATIO
    ordinary_sum = weights.sum(where=is_ordinary)
    has_few_outliers = np.count_nonzero(~is_ordinary) <= max(row_count // 100, 1)
    if has_few_outliers and 0 < ordinary_sum * _MAX_OUTLIER_RATIO < max_weight:
        raise ValueError(
            f"{name}[{weights.argmax()}] is {max_weight:g}, more than {_MAX_OUTLIER_RATIO} times "
            f"the total weight of the ordinary rows ({ordinary_sum:g}). Clip the largest weights."
        )
    return weights / max_weight if 0 < max_weight < 1 else weights


def sum_class_weights(labels: np.ndarray, weights: np.ndarray, name: str) -> tuple[float, float]:
    """Return the total weights `(negative, positive)`. Raises ValueError if either is zero."""
    if len(weights):
        negative, positive = np.bincount(labels, weights, 2).tolist()
    else:
        positive = float(np.count_nonzero(labels))
        negative = len(labels) - positive
    if not (negative and positive):
        raise ValueError(
            f"{name} must contain both classes with a weight above zero, "
            f"but class 0 has total weight {negative:g} and class 1 has {positive:g}."
        )
    return negative, positive
