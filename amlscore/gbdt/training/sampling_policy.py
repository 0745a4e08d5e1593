"""The probability with which each row is sampled in one round.

Classic GOSS (Algorithm 2 of the LightGBM paper), self-sized GOSS and bagging are one policy. A row
in the bag is always sampled if it is positive or its gradient is above a threshold, and otherwise
with a probability that may grow with its gradient.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import float32, uint64

from amlscore.core.jit.decorators import internal_kernel, kernel
from amlscore.gbdt.loss import approximate_sigmoid
from amlscore.gbdt.params import Params
from amlscore.gbdt.training.hash_rng import derive_random_key

_MIN_SAMPLE_FRACTION = 0.01
_MIN_SAMPLE_SIZE_RANGE = 2_000, 16_000  # within it, the minimum is a third of the rows
_ROWS_PER_POSITIVE = 10
_ROWS_PER_SURPLUS_POSITIVE = 2
_SURPLUS_POSITIVE_THRESHOLD = 8_000
_MIN_RELATIVE_PROBABILITY = 0.25  # of the mean; bounds the weight of a row with a small gradient
_QUANTILE_SAMPLE_SIZE = 4096


class Targets(NamedTuple):
    labels: np.ndarray  # uint8
    weights: np.ndarray  # float32; empty if all are 1
    positive_weight: np.float32  # an additional factor for label 1


class SamplingPolicy(NamedTuple):
    """A negative row's probability is `max(abs(gradient) * slope, min_probability)`, at most 1."""

    gradient_threshold: np.float32  # above it, the probability is 1
    slope: np.float32
    min_probability: np.float32
    goss_key: int
    bagging_fraction: np.float32
    bagging_key: int


def compute_sample_fraction(params: Params, row_count: int, positive_count: int) -> float:
    """Return the fraction of rows that GOSS targets. It is 1 for small or balanced data."""
    if params.data_sample_strategy != "goss":
        return 1.0
    if params.goss_rates:
        return sum(params.goss_rates)
    surplus_count = max(positive_count - _SURPLUS_POSITIVE_THRESHOLD, 0)
    target_size = _ROWS_PER_POSITIVE * (positive_count - surplus_count)
    target_size += _ROWS_PER_SURPLUS_POSITIVE * surplus_count
    min_size = int(np.clip(row_count // 3, *_MIN_SAMPLE_SIZE_RANGE))
    fraction = max(_MIN_SAMPLE_FRACTION, min_size / row_count, target_size / row_count)
    return fraction if fraction < 0.5 else 1.0


def build_sampling_policy(
    params: Params, sample_fraction: float, scores: np.ndarray, targets: Targets, round_index: int
) -> SamplingPolicy:
    """Return the policy that samples about `sample_fraction` of the rows at the raw `scores`."""
    gradient_threshold = np.inf
    slope = 0.0
    min_probability = 1.0
    if sample_fraction < 1:
        magnitudes = np.empty(min(_QUANTILE_SAMPLE_SIZE, len(scores)), np.float32)
        _sample_gradient_magnitudes(scores, targets, magnitudes)
        magnitudes.sort()
        if params.goss_rates:
            gradient_threshold, min_probability = _solve_classic_goss(
                magnitudes, *params.goss_rates
            )
        else:
            slope = _solve_slope(magnitudes, sample_fraction)
            min_probability = _MIN_RELATIVE_PROBABILITY * sample_fraction
    has_bagging = params.bagging_freq > 0
    bag_index = round_index // params.bagging_freq if has_bagging else 0
    return SamplingPolicy(
        gradient_threshold=np.float32(gradient_threshold),
        slope=np.float32(slope),
        min_probability=np.float32(min_probability),
        goss_key=derive_random_key(params.seed, "goss", round_index),
        bagging_fraction=np.float32(params.bagging_fraction if has_bagging else 1),
        bagging_key=derive_random_key(params.seed, "bagging", bag_index),
    )


def _solve_classic_goss(
    sorted_magnitudes: np.ndarray, top_rate: float, other_rate: float
) -> tuple[float, float]:
    """Return the gradient threshold, and the probability b / (1 - a) of the rows not above it."""
    count = len(sorted_magnitudes)
    threshold = sorted_magnitudes[count - 1 - int(top_rate * count)]
    top_fraction = np.count_nonzero(sorted_magnitudes > threshold) / count  # ties lower it
    return threshold, (top_rate + other_rate - top_fraction) / (1 - top_fraction)


def _solve_slope(sorted_magnitudes: np.ndarray, sample_fraction: float) -> float:
    """Return the slope at which the mean of `min(1, magnitude * slope)` is `sample_fraction`."""
    # Each possible number of saturated rows gives a lower bound, and the true number the slope.
    count = len(sorted_magnitudes)
    saturated_counts = np.arange(int(sample_fraction * count) + 1)
    remaining_sums = sorted_magnitudes.cumsum(dtype=float)[count - 1 - saturated_counts]
    return ((sample_fraction * count - saturated_counts) / np.maximum(remaining_sums, 1e-30)).max()


@internal_kernel
def get_row_weight(targets: Targets, row: int) -> Any:
    weight = targets.positive_weight if targets.labels[row] else float32(1)
    return weight * targets.weights[row] if len(targets.weights) else weight


@kernel
def _sample_gradient_magnitudes(scores: np.ndarray, targets: Targets, out: np.ndarray) -> None:
    """Fill `out` from evenly spaced rows, which estimates quantiles without a full sort."""
    stride = len(scores) / len(out)
    for index in range(len(out)):
        row = uint64(index * stride)
        negated_margin = -scores[row] if targets.labels[row] else scores[row]
        out[index] = approximate_sigmoid(negated_margin) * get_row_weight(targets, row)
