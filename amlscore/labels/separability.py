"""Whether a simple rule on one column separates the two classes suspiciously well."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl


class Separation(NamedTuple):
    """The precision and recall with which a rule selects the minority class."""

    precision: float
    recall: float


_ANY_RULE_BOUND = Separation(precision=0.95, recall=0.95)
# A column that is filled in for one class only is a leak even if half of that class lacks it.
_FILLED_BOUND = Separation(precision=0.99, recall=0.5)
# A review queue holds every confirmed row, and the small fraction of the others that were cleared.
# Its columns are blank, or have one default value, outside the queue. A legitimate flag has a
# default value too, so that form needs stronger evidence.
_QUEUE_FILLED_BOUND = Separation(precision=0.1, recall=0.95)
_QUEUE_FLAG_BOUND = Separation(precision=0.3, recall=0.98)
_MAX_QUEUE_FRACTION = 0.15  # of the majority class
_MIN_TYPE_FILL_RATIO = 0.9  # a column filled on this much of a transaction type belongs to the type
# An id separates rows too, but needs far more values than a status to cover the majority class.
_MAX_FREQUENT_VALUES = 64
_MIN_FREQUENT_VALUE_COUNT = 5


def find_separation(
    values: pl.Series,
    is_minority: np.ndarray,
    majority_weight: float = 1.0,
    tolerance: float = 0.0,
    type_codes: np.ndarray | None = None,
) -> Separation | None:
    """Return the best rule's separation if it exceeds a leak bound, or else None.

    `values` and the boolean `is_minority` have one element per row. Each majority row counts
    `majority_weight` times. `tolerance` lowers every bound, for screening. `type_codes` has each
    row's transaction type as a non-negative integer.
    """
    is_numeric = values.dtype.is_numeric()
    numbers = values if is_numeric else values.rank("dense")
    unique_values, codes = np.unique(numbers.cast(pl.Float64).to_numpy(), return_inverse=True)
    # One bucket per value in ascending order, and a last one, possibly empty, for missing values.
    bucket_count = np.count_nonzero(~np.isnan(unique_values)) + 1
    minority = np.bincount(codes[is_minority], minlength=bucket_count)
    majority = np.bincount(codes, minlength=bucket_count) - minority

    def evaluate_rules(
        true_counts: np.ndarray, false_counts: np.ndarray, bound: Separation
    ) -> Separation | None:
        precision = true_counts / np.maximum(true_counts + majority_weight * false_counts, 1)
        recall = true_counts / minority.sum()
        margins = np.minimum(precision - bound.precision, recall - bound.recall)
        best = margins.argmax()
        return Separation(precision[best], recall[best]) if margins[best] >= -tolerance else None

    rule_counts = _enumerate_rules(np.stack([minority, majority]), majority_weight, is_numeric)
    true_counts, false_counts = np.hstack(list(rule_counts))
    if separation := evaluate_rules(true_counts, false_counts, _ANY_RULE_BOUND):
        return separation
    filled_counts = (minority[:-1].sum(keepdims=True), majority[:-1].sum(keepdims=True))
    if separation := evaluate_rules(*filled_counts, _FILLED_BOUND):
        return separation

    default_code = int(majority.argmax())
    queue_count = majority.sum(keepdims=True) - majority[default_code]
    if queue_count[0] > (_MAX_QUEUE_FRACTION + tolerance) * majority.sum():
        return None
    if type_codes is not None and _is_filled_by_type(codes != default_code, type_codes):
        return None
    bound = _QUEUE_FILLED_BOUND if default_code == bucket_count - 1 else _QUEUE_FLAG_BOUND
    return evaluate_rules(minority.sum(keepdims=True) - minority[default_code], queue_count, bound)


def _is_filled_by_type(is_filled: np.ndarray, type_codes: np.ndarray) -> bool:
    """Whether the type explains which rows are filled, as for a field that only wires have."""
    if not is_filled.any():
        return False
    fill_ratios = np.bincount(type_codes, is_filled) / np.maximum(np.bincount(type_codes), 1)
    return bool(fill_ratios[type_codes[is_filled]].mean() >= _MIN_TYPE_FILL_RATIO)


def _enumerate_rules(
    counts: np.ndarray, majority_weight: float, is_numeric: bool
) -> Iterator[np.ndarray]:
    """Yield the minority and majority rows that rules select, shape (2, rule).

    `counts` has the minority and majority rows of each bucket, shape (2, bucket).
    """
    minority, majority = counts
    total = counts.sum(axis=1, keepdims=True)
    missing = counts[:, -1:]
    yield counts  # equal to one value, or missing
    is_frequent = (majority_weight * majority > minority) & (majority >= _MIN_FREQUENT_VALUE_COUNT)
    frequent = np.flatnonzero(is_frequent)
    most_frequent = frequent[np.argsort(-majority[frequent], kind="stable")[:_MAX_FREQUENT_VALUES]]
    yield total - counts[:, most_frequent].sum(axis=1, keepdims=True)  # none of the frequent values
    if is_numeric:  # below or above a threshold, with the missing values on either side
        below = counts[:, :-1].cumsum(axis=1)
        yield from (below, below + missing, total - below, total - below - missing)
