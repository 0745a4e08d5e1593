"""The choice and the calibration of a subject scorer, on validation subjects."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from amlscore.labels.loader import NEGATIVE, POSITIVE, UNKNOWN
from amlscore.model.calibration import Calibration, fit_calibration
from amlscore.model.subject_scores import SubjectScorer
from amlscore.training.subjects.postings import SubjectDays

_MAX_WINDOW_DAYS = 90
_FLOOR_QUANTILE = 0.97  # lower transaction scores are no evidence, and their order is noise
_MAX_QUANTILE_SAMPLE = 200_000
_MIN_FALSE_POSITIVE_RATE = 0.01  # unreported launderers make lower rates unmeasurable
_MIN_STANDARD_ERRORS = 2.0  # by which a candidate must beat the default
_MIN_COMPARED_POSITIVES = 10


class _Pooling(NamedTuple):
    """Weights on the forest's raw log-odds."""

    top_weights: tuple[float, ...]
    mean_weight: float
    activity_weight: float


_POOLINGS = (
    _Pooling(top_weights=(1.0, 1.0, 0.5), mean_weight=0.0, activity_weight=-3.0),  # the default
    _Pooling(top_weights=(1.0,), mean_weight=0.0, activity_weight=-1.0),
    _Pooling(top_weights=(1.0, 1.0, 0.5), mean_weight=2.5, activity_weight=-3.0),
    # The mean of very few transactions is uncertain, so here their number counts positively.
    _Pooling(top_weights=(0.0,), mean_weight=1.0, activity_weight=1.0),
)


class SubjectLabels(NamedTuple):
    """Arrays of shape (subject,)."""

    values: np.ndarray  # POSITIVE, NEGATIVE or UNKNOWN
    sampling_weights: np.ndarray  # integers
    # For comparing candidates: a case's positives share a weight of 1, and reviewed negatives
    # count for more than others.
    selection_weights: np.ndarray

    def expand_sample(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return scores and labels of the labeled, scored subjects, repeated by their weights."""
        counts = self.sampling_weights * ((self.values != UNKNOWN) & ~np.isnan(scores))
        return scores.repeat(counts), self.values.repeat(counts)


def get_window_days(lookback: timedelta) -> int:
    """A scoring run loads the lookback, so the window cannot be longer."""
    return min(max(lookback.days, 1), _MAX_WINDOW_DAYS)


def compute_log_odds_floor(log_odds: np.ndarray) -> float:
    """NaN in `log_odds` is an unscored row."""
    log_odds = log_odds[~np.isnan(log_odds)]
    sample = log_odds[:: len(log_odds) // _MAX_QUANTILE_SAMPLE + 1]
    return float(np.quantile(sample, _FLOOR_QUANTILE))


def build_candidate_scorers(
    subject_days: SubjectDays, window_days: int, log_odds_floor: float, slope: float = 1.0
) -> list[SubjectScorer]:
    """Return uncalibrated scorers, the default first, for log-odds of `slope` times raw scores."""
    return [
        SubjectScorer(
            window_days=window_days,
            log_odds_floor=round(log_odds_floor, 4),
            top_weights=pooling.top_weights,
            mean_weight=pooling.mean_weight,
            activity_weight=round(pooling.activity_weight * slope, 4),
            # A busy subject repeats its transactions, so they are not more independent trials.
            max_log_row_count=round(float(np.median(subject_days.statistics.log_row_counts)), 4),
        )
        for pooling in _POOLINGS
    ]


def compute_peak_scores(
    scorer: SubjectScorer, subject_days: SubjectDays, subject_count: int
) -> np.ndarray:
    """Return each subject's highest uncalibrated daily score, or NaN if it has none."""
    return subject_days.compute_peaks(scorer.pool_log_odds(subject_days.statistics), subject_count)


def select_candidate(candidate_scores: Sequence[np.ndarray], labels: SubjectLabels) -> int:
    """Return the index of the best scores, or 0 unless they are significantly better than those.

    The criterion is the mean of -log(false positive rate) at the positives' scores. Like average
    precision it favors the top of the ranking, but it has a paired standard error.
    """
    is_scored = ~np.isnan(candidate_scores[0])
    is_positive = is_scored & (labels.values == POSITIVE)
    is_negative = is_scored & (labels.values == NEGATIVE)
    if np.count_nonzero(is_positive) < _MIN_COMPARED_POSITIVES or not is_negative.any():
        return 0
    weights = labels.selection_weights[is_positive] / labels.selection_weights[is_positive].sum()
    qualities = []
    for scores in candidate_scores:
        rates = _compute_false_positive_rates(
            scores[is_positive], scores[is_negative], labels.selection_weights[is_negative]
        )
        qualities.append(-np.log(rates + _MIN_FALSE_POSITIVE_RATE))
    best_index = 0
    best_gain = 0.0
    for index, quality in enumerate(qualities):
        gains = quality - qualities[0]
        gain = float((weights * gains).sum())
        standard_error = np.sqrt(np.square(weights * (gains - gain)).sum())
        if gain > max(_MIN_STANDARD_ERRORS * standard_error, best_gain):
            best_index = index
            best_gain = gain
    return best_index


def fit_subject_scorer(
    subject_days: SubjectDays,
    labels: SubjectLabels,
    window_days: int,
    log_odds_floor: float,
    calibration: Calibration,
) -> SubjectScorer:
    """Choose a pooling, and calibrate it on each subject's highest daily score.

    `subject_days` and `log_odds_floor` are in the log-odds of the transaction `calibration`.
    """
    candidates = build_candidate_scorers(
        subject_days, window_days, log_odds_floor, calibration.slope
    )
    peaks = [compute_peak_scores(scorer, subject_days, len(labels.values)) for scorer in candidates]
    index = select_candidate(peaks, labels)
    scores, values = labels.expand_sample(peaks[index])
    if len(np.unique(values)) < 2:
        return SubjectScorer()
    return candidates[index].model_copy(update={"calibration": fit_calibration(scores, values)})


def _compute_false_positive_rates(
    thresholds: np.ndarray, negative_scores: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """A negative that ties with a threshold counts half."""
    order = negative_scores.argsort(kind="stable")
    sorted_scores = negative_scores[order]
    cumulative = np.r_[0, weights[order].cumsum()]
    below = cumulative[sorted_scores.searchsorted(thresholds, "left")]
    not_above = cumulative[sorted_scores.searchsorted(thresholds, "right")]
    return 1 - (below + not_above) / (2 * cumulative[-1])
