"""Repeated evaluation of scores against fixed labels.

The ranking metrics sort only the positives, which are few, and locate each negative among them.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import float32, int32, uint8, uint32, uint64

from amlscore.core.jit.decorators import internal_kernel, kernel
from amlscore.core.jit.intrinsics import (
    MASK_WIDTH,
    allocate_on_stack,
    atomic_add,
    count_trailing_zeros,
    get_nonzero_mask,
    use_widest_vectors,
)
from amlscore.core.thread_pool import ThreadPool
from amlscore.gbdt.data.validation import sum_class_weights
from amlscore.gbdt.loss import clip_margin, compute_exp, compute_log1p

_PARTITION_COUNT = 8  # fixed, so that floating-point sums do not depend on the thread count
_MIN_ROWS_PER_THREAD = 50_000
_MAX_BUCKET_COUNT = 8192
_CHUNK_SIZE = 1024


class RankStatistics(NamedTuple):
    """Total weights at each distinct score of a positive, in increasing order of score."""

    positives: np.ndarray
    tied_negatives: np.ndarray  # with exactly that score
    higher_negatives: np.ndarray  # with a higher score
    total_negatives: float
    positive_count: int  # rows, not weight

    def compute_auc(self) -> float:
        misranked = (self.positives * (self.higher_negatives + self.tied_negatives / 2)).sum()
        return float(1 - misranked / (self.positives.sum() * self.total_negatives))

    def compute_auc_standard_error(self) -> float:
        """Return the positives' term of DeLong's estimate, which dominates when they are rare."""
        errors = (self.higher_negatives + self.tied_negatives / 2) / self.total_negatives
        mean_error = compute_weighted_mean(errors, self.positives)
        variance = compute_weighted_mean((errors - mean_error) ** 2, self.positives)
        return math.sqrt(variance / self.positive_count)

    def compute_average_precision(self) -> float:
        true_positives = self.positives[::-1].cumsum()[::-1]
        precision = true_positives / (true_positives + self.higher_negatives + self.tied_negatives)
        return float((self.positives * precision).sum() / self.positives.sum())


class MetricEvaluator:
    """Evaluates scores against `labels` and `weights`, as `as_labels` and `as_weights` return them.

    `name` identifies the labels in the error that is raised if they contain only one class.
    """

    def __init__(
        self, labels: np.ndarray, weights: np.ndarray, pool: ThreadPool, name: str
    ) -> None:
        self._labels = labels
        self._weights = weights
        self._pool = pool
        self._negative_weight, self._positive_weight = sum_class_weights(labels, weights, name)
        self._positive_rows = np.flatnonzero(labels * weights if len(weights) else labels)
        self._task_count = min(_PARTITION_COUNT, len(labels) // _MIN_ROWS_PER_THREAD)

    def rank_scores(self, scores: np.ndarray) -> RankStatistics:
        """Rank the finite float64 `scores`, shape (rows,)."""
        unique_scores, inverse = np.unique(scores[self._positive_rows], return_inverse=True)
        weights = self._weights[self._positive_rows] if len(self._weights) else None
        # Equal-width buckets narrow each binary search down to one or two candidates.
        # The scores are halved because the difference of two finite floats can overflow.
        bucket_count = min(len(scores) // 4 + 1, _MAX_BUCKET_COUNT)
        distances = unique_scores / 2 - unique_scores[0] / 2
        bucket_scale = (bucket_count - 1) / max(float(distances[-1]), 1e-300)
        buckets = (distances * bucket_scale).astype(np.intp)
        bucket_offsets = np.bincount(buckets + 1, minlength=bucket_count + 1).cumsum()
        negative_sums = np.zeros((_PARTITION_COUNT, len(unique_scores), 2))
        self._pool.run_kernel(
            _rank_negatives,
            self._task_count,
            scores,
            self._labels,
            self._weights,
            unique_scores,
            bucket_scale,
            bucket_offsets,
            negative_sums,
        )
        tied, between = negative_sums.sum(axis=0).T
        return RankStatistics(
            positives=np.bincount(inverse, weights),
            tied_negatives=tied,
            higher_negatives=(tied + between)[::-1].cumsum()[::-1] - tied,
            total_negatives=self._negative_weight,
            positive_count=len(self._positive_rows),
        )

    def compute_log_loss(self, raw_scores: np.ndarray) -> float:
        """Return the mean log loss of the log-odds `raw_scores`, in float64 precision."""
        negated_margins = np.where(self._labels, -raw_scores, raw_scores)
        losses = np.maximum(negated_margins, 0) + np.log1p(np.exp(-np.abs(negated_margins)))
        return compute_weighted_mean(losses, self._weights)

    def approximate_log_loss(self, raw_scores: np.ndarray) -> float:
        """Return `compute_log_loss` in float32 precision, at a fraction of the cost."""
        sums = np.zeros(_PARTITION_COUNT)
        self._pool.run_kernel(
            _sum_log_losses, self._task_count, raw_scores, self._labels, self._weights, sums
        )
        return math.fsum(sums) / (self._negative_weight + self._positive_weight)


def compute_weighted_mean(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the mean of `values`. Empty `weights` mean equal weights."""
    if len(weights):
        return float((values * weights).sum() / weights.sum())
    return float(values.mean())


@kernel
def _rank_negatives(
    task_counter: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    unique_scores: np.ndarray,
    bucket_scale: float,
    bucket_offsets: np.ndarray,
    negative_sums: np.ndarray,
) -> None:
    """Add each negative's weight to `negative_sums[partition, index, 0 if tied else 1]`.

    `index` is that of the last of `unique_scores` that is <= the negative's score.
    """
    use_widest_vectors()
    buckets = allocate_on_stack(_CHUNK_SIZE, uint32)
    is_ranked = allocate_on_stack(_CHUNK_SIZE, uint8)
    min_score = unique_scores[0]
    max_score = unique_scores[-1]
    while True:
        partition = atomic_add(task_counter, 0, 1)
        if partition >= _PARTITION_COUNT:
            return
        start = partition * len(scores) // _PARTITION_COUNT
        end = (partition + 1) * len(scores) // _PARTITION_COUNT
        sums = negative_sums[partition]
        for chunk_start in range(start, end, _CHUNK_SIZE):
            row_count = min(_CHUNK_SIZE, end - chunk_start)
            for index in range(row_count):
                row = uint64(chunk_start + index)
                # A negative below every positive affects neither metric.
                is_ranked[index] = (scores[row] >= min_score) & (labels[row] == 0)
                clipped_score = max(min(scores[row], max_score), min_score)
                buckets[index] = int32((clipped_score / 2 - min_score / 2) * bucket_scale)
            for index in range(row_count, _CHUNK_SIZE):
                is_ranked[index] = 0
            for mask_start in range(0, row_count, MASK_WIDTH):
                mask = get_nonzero_mask(is_ranked, mask_start)
                while mask:
                    index = mask_start + count_trailing_zeros(mask)
                    mask &= mask - 1
                    row = uint64(chunk_start + index)
                    weight = weights[row] if len(weights) else 1.0
                    bucket = buckets[uint64(index)]
                    low = bucket_offsets[bucket]
                    high = bucket_offsets[bucket + uint32(1)]
                    if low == high:  # Most buckets contain no positive.
                        sums[uint64(low - 1), 1] += weight
                    else:
                        _rank_negative(unique_scores, low, high, scores[row], weight, sums)


@internal_kernel
def _rank_negative(
    unique_scores: np.ndarray, low: int, high: int, score: float, weight: float, sums: np.ndarray
) -> None:
    """Binary search for `score` in `unique_scores[low:high]`, and add `weight` to its sum."""
    while low < high:
        middle = (low + high) >> 1
        if unique_scores[middle] <= score:
            low = middle + 1
        else:
            high = middle
    sums[low - 1, 1 if score > unique_scores[low - 1] else 0] += weight


@kernel
def _sum_log_losses(
    task_counter: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Set `sums[partition]`. Many accumulators let the loop vectorize in a fixed order."""
    use_widest_vectors()
    accumulators = allocate_on_stack(_CHUNK_SIZE, float32)
    odds = allocate_on_stack(_CHUNK_SIZE, float32)
    margins = allocate_on_stack(_CHUNK_SIZE, float32)
    while True:
        partition = atomic_add(task_counter, 0, 1)
        if partition >= _PARTITION_COUNT:
            return
        start = partition * len(scores) // _PARTITION_COUNT
        end = (partition + 1) * len(scores) // _PARTITION_COUNT
        for index in range(_CHUNK_SIZE):
            accumulators[index] = 0
        for chunk_start in range(start, end, _CHUNK_SIZE):
            row_count = min(_CHUNK_SIZE, end - chunk_start)
            # Several short loops overlap in the CPU's pipeline better than one long loop.
            for index in range(row_count):
                row = uint64(chunk_start + index)
                score = float32(scores[row])
                margins[index] = clip_margin(score if labels[row] else -score)
            for index in range(row_count):
                odds[index] = compute_exp(-abs(margins[index]))
            for index in range(row_count):
                loss = max(-margins[index], float32(0)) + compute_log1p(odds[index])
                weight = (
                    float32(weights[uint64(chunk_start + index)]) if len(weights) else float32(1)
                )
                accumulators[index] += loss * weight
        for index in range(_CHUNK_SIZE):
            sums[partition] += accumulators[index]
