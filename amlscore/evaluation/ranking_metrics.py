"""AUC, average precision, curves and calibration bins.

The scores of each class are sorted once. Every metric is then a binary search of the few positives
among the many negatives.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from pydantic import Field

from amlscore.evaluation.record import Record

_MAX_CURVE_POINTS = 150
_RELIABILITY_EDGES = (0, 0.001, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 1)


class RankingMetrics(Record):
    """Metrics of a ranking, and of one threshold on it. A metric that lacks a class is None."""

    sample_count: int = Field(serialization_alias="rows")
    positive_count: int = Field(serialization_alias="positives")
    flagged_count: int = Field(serialization_alias="flagged")
    auc: float | None
    average_precision: float | None
    precision: float
    recall: float | None


class PrecisionRecallCurve(NamedTuple):
    """Precision and recall at each threshold. The arrays have shape `(threshold_count,)`."""

    thresholds: np.ndarray
    precision: np.ndarray
    recall: np.ndarray


class RankingCurves(Record):
    """Points of the precision-recall and ROC curves, in descending order of threshold."""

    thresholds: list[float] = Field(serialization_alias="threshold")
    precision: list[float]
    recall: list[float]
    false_positive_rate: list[float]


class ReliabilityBin(Record):
    """The predicted and the observed number of positives among scores in `[low, high)`."""

    low: int | float = Field(serialization_alias="from")
    high: int | float = Field(serialization_alias="to")
    sample_count: int = Field(serialization_alias="rows")
    expected_count: float = Field(serialization_alias="expected")
    observed_count: int = Field(serialization_alias="observed")


class Ranking:
    """The sorted `scores` of each class.

    `scores` and `labels` have shape `(sample_count,)`. Label 1 is positive and 0 is negative.
    Samples with any other label are ignored.
    """

    def __init__(self, scores: np.ndarray, labels: np.ndarray) -> None:
        self.positive_scores = scores[labels == 1]
        self.negative_scores = scores[labels == 0]
        self.positive_scores.sort()
        self.negative_scores.sort()
        self.positive_count = len(self.positive_scores)
        self.negative_count = len(self.negative_scores)

    def count_flagged(self, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers of positives and of negatives with a score >= each of `thresholds`."""
        return (
            self.positive_count - self.positive_scores.searchsorted(thresholds),
            self.negative_count - self.negative_scores.searchsorted(thresholds),
        )

    def compute_precision_recall(
        self, thresholds: np.ndarray | None = None
    ) -> PrecisionRecallCurve:
        """Return precision and recall at `thresholds`, each of which must flag a sample.

        The default is each distinct score of a positive, in descending order. No other threshold
        has a higher precision at the same recall.
        """
        if thresholds is None:
            thresholds = np.unique(self.positive_scores)[::-1]
        true_positives, false_positives = self.count_flagged(thresholds)
        return PrecisionRecallCurve(
            thresholds=thresholds,
            precision=true_positives / (true_positives + false_positives),
            recall=true_positives / self.positive_count,
        )

    def compute_auc(self) -> float | None:
        """Return the area under the ROC curve. A tied pair counts as one half."""
        lower_count = self.negative_scores.searchsorted(self.positive_scores, "left").sum()
        lower_or_tied_count = self.negative_scores.searchsorted(self.positive_scores, "right").sum()
        pair_count = self.positive_count * self.negative_count
        return _divide_or_none((lower_count + lower_or_tied_count) / 2, pair_count)

    def compute_average_precision(self) -> float | None:
        """Return the mean precision at the scores of the positives."""
        curve = self.compute_precision_recall(self.positive_scores)
        return _divide_or_none(curve.precision.sum(), self.positive_count)

    def compute_metrics(self, threshold: float) -> RankingMetrics:
        """Return AUC and average precision, and the precision and recall at `threshold`."""
        [true_positives], [false_positives] = self.count_flagged(np.array([threshold]))
        flagged_count = int(true_positives + false_positives)
        return RankingMetrics(
            sample_count=self.positive_count + self.negative_count,
            positive_count=self.positive_count,
            flagged_count=flagged_count,
            auc=self.compute_auc(),
            average_precision=self.compute_average_precision(),
            precision=_divide_or_none(true_positives, flagged_count) or 0.0,
            recall=_divide_or_none(true_positives, self.positive_count),
        )

    def compute_curves(self) -> RankingCurves:
        """Return enough points to draw both curves, or no points if a class is missing."""
        if not (self.positive_count and self.negative_count):
            return RankingCurves(thresholds=[], precision=[], recall=[], false_positive_rate=[])
        positive_ranks = np.linspace(1, self.positive_count, _MAX_CURVE_POINTS).astype(int)
        # The false positive rate is drawn on a logarithmic axis.
        negative_ranks = np.geomspace(1, self.negative_count, _MAX_CURVE_POINTS // 3)
        thresholds = np.union1d(
            self.positive_scores[-positive_ranks],
            self.negative_scores[-negative_ranks.round().astype(int)],
        )[::-1]
        curve = self.compute_precision_recall(thresholds)
        _, false_positives = self.count_flagged(thresholds)
        return RankingCurves(
            thresholds=thresholds.tolist(),
            precision=curve.precision.tolist(),
            recall=curve.recall.tolist(),
            false_positive_rate=(false_positives / self.negative_count).tolist(),
        )

    def compute_reliability(self) -> list[ReliabilityBin]:
        """Return the non-empty bins of a reliability diagram. The scores must be probabilities."""
        inner_edges = _RELIABILITY_EDGES[1:-1]
        bins = zip(
            pairwise(_RELIABILITY_EDGES),
            np.split(self.positive_scores, self.positive_scores.searchsorted(inner_edges)),
            np.split(self.negative_scores, self.negative_scores.searchsorted(inner_edges)),
            strict=True,
        )
        return [
            ReliabilityBin(
                low=low,
                high=high,
                sample_count=len(positive_scores) + len(negative_scores),
                expected_count=float(positive_scores.sum() + negative_scores.sum()),
                observed_count=len(positive_scores),
            )
            for (low, high), positive_scores, negative_scores in bins
            if len(positive_scores) + len(negative_scores)
        ]

    def get_scores_at_ranks(self, ranks: np.ndarray) -> np.ndarray:
        """Return the score at each of `ranks`, where rank 1 is the highest score."""
        max_rank = int(ranks.max())
        top_scores = np.concatenate(
            [self.positive_scores[-max_rank:], self.negative_scores[-max_rank:]]
        )
        top_scores.sort()
        return top_scores[-np.minimum(ranks, len(top_scores))]


def _divide_or_none(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None
