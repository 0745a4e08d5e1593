"""Proportions with 95% confidence intervals from a cluster bootstrap.

The transactions of one case are detected or missed together, and one legitimate customer can cause
many false alerts. Resampling rows would treat them as independent and give intervals that are too
narrow, so whole groups are resampled.
"""

from typing import NamedTuple, Self

import numpy as np
from pydantic import Field

from amlscore.evaluation.record import Record

_RESAMPLE_COUNT = 1000
_TAIL_PROBABILITY = 0.025
# Groups are merged into at most this many buckets. Sums of independent groups are independent
# too, so the interval is unchanged, and its cost does not grow with the data.
_MAX_BUCKET_COUNT = 256


class ProportionEstimate(Record):
    """`numerator / denominator` and its 95% interval. All three are None if `denominator` is 0."""

    value: float | None
    low: float | None
    high: float | None
    numerator: int = Field(serialization_alias="part")
    denominator: int = Field(serialization_alias="whole")


_UNDEFINED = ProportionEstimate(value=None, low=None, high=None, numerator=0, denominator=0)


class DetectionOverlap(Record):
    """The number of positive units, by which of two systems detect them."""

    neither: int
    champion_only: int = Field(serialization_alias="champion")
    challenger_only: int = Field(serialization_alias="challenger")
    both: int

    @classmethod
    def from_flags(cls, by_champion: np.ndarray, by_challenger: np.ndarray) -> Self:
        """Count the units from two aligned Boolean arrays."""
        return cls(
            neither=int((~by_champion & ~by_challenger).sum()),
            champion_only=int((by_champion & ~by_challenger).sum()),
            challenger_only=int((~by_champion & by_challenger).sum()),
            both=int((by_champion & by_challenger).sum()),
        )


class BootstrapUnits(NamedTuple):
    """The units of a proportion, such as rows or cases. Each array has shape `(unit_count,)`."""

    # Units with the same id are resampled together.
    group_ids: np.ndarray
    # A unit counts in the numerator, or the denominator, at thresholds <= its score here.
    numerator_scores: np.ndarray
    denominator_scores: np.ndarray


def estimate_proportions(units: BootstrapUnits, thresholds: np.ndarray) -> list[ProportionEstimate]:
    """Return the proportion of `units` at each of `thresholds`, which must be ascending."""
    bucket_indices, draw_counts = _draw_bootstrap_counts(units.group_ids)
    numerators = _count_at_thresholds(bucket_indices, units.numerator_scores, thresholds)
    denominators = _count_at_thresholds(bucket_indices, units.denominator_scores, thresholds)
    return [
        _estimate_proportion(numerators[:, index], denominators[:, index], draw_counts)
        for index in range(len(thresholds))
    ]


def estimate_difference(
    group_ids: np.ndarray, is_first: np.ndarray, is_second: np.ndarray
) -> ProportionEstimate:
    """Return `mean(is_second) - mean(is_first)`, with an interval from paired resamples.

    The arrays have shape `(unit_count,)`. Units with the same `group_ids` are resampled together.
    """
    if not len(group_ids):
        return _UNDEFINED
    bucket_indices, draw_counts = _draw_bootstrap_counts(group_ids)
    differences = np.bincount(bucket_indices, is_second.astype(float) - is_first)
    bucket_sizes = np.bincount(bucket_indices)
    if len(bucket_sizes) > 1:
        resampled = draw_counts @ differences / (draw_counts @ bucket_sizes)
        low, high = _compute_percentile_interval(resampled)
    else:
        low = -1.0
        high = 1.0
    numerator = int(differences.sum())
    return ProportionEstimate(
        value=numerator / len(group_ids),
        low=low,
        high=high,
        numerator=numerator,
        denominator=len(group_ids),
    )


def _draw_bootstrap_counts(group_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Assign `group_ids` to buckets, and resample the buckets with replacement.

    Return each unit's bucket index, and the draw counts with shape `(resamples, buckets)`.
    """
    unique_ids, group_indices = np.unique(group_ids, return_inverse=True)
    bucket_count = max(min(len(unique_ids), _MAX_BUCKET_COUNT), 1)
    draws = np.random.default_rng(0).integers(bucket_count, size=(_RESAMPLE_COUNT, bucket_count))
    draws += np.arange(_RESAMPLE_COUNT)[:, None] * bucket_count
    draw_counts = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
    return group_indices % bucket_count, draw_counts.astype(float)


def _count_at_thresholds(
    bucket_indices: np.ndarray, scores: np.ndarray, thresholds: np.ndarray
) -> np.ndarray:
    """Count each bucket's `scores` that are >= each threshold, in shape `(buckets, thresholds)`."""
    bucket_count = int(bucket_indices.max(initial=0)) + 1
    bin_count = len(thresholds) + 1
    flat_indices = bucket_indices * bin_count + thresholds.searchsorted(scores, "right")
    histogram = np.bincount(flat_indices, minlength=bucket_count * bin_count)
    # Bin 0 is below every threshold. Accumulate the other bins from the highest downwards.
    descending_bins = histogram.reshape(bucket_count, bin_count)[:, :0:-1]
    return descending_bins.cumsum(axis=1)[:, ::-1].astype(float)


def _estimate_proportion(
    numerators: np.ndarray, denominators: np.ndarray, draw_counts: np.ndarray
) -> ProportionEstimate:
    """Estimate one proportion from the `numerators` and `denominators` of the buckets."""
    numerator = int(numerators.sum())
    denominator = int(denominators.sum())
    if not denominator:
        return _UNDEFINED
    bucket_count = int(np.count_nonzero(denominators))
    if bucket_count > 1:
        resampled_numerators = draw_counts @ numerators
        resampled_denominators = draw_counts @ denominators
        is_defined = resampled_denominators > 0
        low, high = _compute_percentile_interval(
            resampled_numerators[is_defined] / resampled_denominators[is_defined]
        )
    else:
        low = 0.0
        high = 1.0
    # At a proportion of 0 or 1 all resamples agree, so use the exact binomial bound instead.
    if numerator == denominator:
        low = _TAIL_PROBABILITY ** (1 / bucket_count)
    if numerator == 0:
        high = 1 - _TAIL_PROBABILITY ** (1 / bucket_count)
    return ProportionEstimate(
        value=numerator / denominator,
        low=low,
        high=high,
        numerator=numerator,
        denominator=denominator,
    )


def _compute_percentile_interval(values: np.ndarray) -> tuple[float, float]:
    sorted_values = np.sort(values)
    tail_count = int(_TAIL_PROBABILITY * len(sorted_values))
    return float(sorted_values[tail_count]), float(sorted_values[-1 - tail_count])
