"""The score from which a transaction is flagged, selected on validation data."""

from typing import NamedTuple

import numpy as np

from amlscore.alerts.settings import AlertSettings
from amlscore.core.warning_collector import RunLogger
from amlscore.evaluation.ranking_metrics import Ranking

log = RunLogger(__name__)


class Threshold(NamedTuple):
    value: float  # a row is flagged when its calibrated score is at least this
    method: str  # a description for reports


def choose_threshold(
    settings: AlertSettings,
    scores: np.ndarray,
    labels: np.ndarray,
    *,
    days: float,
    alert_scores: np.ndarray | None = None,
) -> Threshold:
    """Return the threshold that meets the target in `settings`, by default the best F1.

    `scores` and `labels` (0 or 1) have one element per transaction or per subject, in a period of
    `days` days. `alert_scores` has the highest score of each subject and day, and defaults to
    `scores`. Only `target_alerts_per_day` uses it.
    """
    if settings.threshold is not None:
        return Threshold(settings.threshold, "set in the config")
    if alerts_per_day := settings.target_alerts_per_day:
        if alert_scores is None:
            alert_scores = scores
        min_score = _find_min_score_for_volume(alert_scores, alerts_per_day * days)
        method = f"at most {alerts_per_day:g} alerts a day"
        return Threshold(_add_margin(min_score, alert_scores), method)
    curve = Ranking(scores, labels).compute_precision_recall()
    index, method = _select_curve_point(settings, curve.precision, curve.recall)
    return Threshold(_add_margin(curve.thresholds[index], scores), method)


def _select_curve_point(
    settings: AlertSettings, precision: np.ndarray, recall: np.ndarray
) -> tuple[int, str]:
    """Return an index into `precision` and `recall`, which go by descending threshold."""
    if target := settings.target_recall:
        return int(np.argmax(recall >= target)), f"recall of at least {target:g}"
    if target := settings.target_precision:
        max_precision = precision.max()
        if max_precision < target:
            log.warning(
                "No threshold reaches alerts.target_precision %g on validation; "
                "using the most precise one, at %.3f.",
                target,
                max_precision,
            )
        target = min(target, max_precision)
        return int(np.flatnonzero(precision >= target)[-1]), f"precision of at least {target:.3g}"
    return int(np.argmax(precision * recall / (precision + recall))), "best F1"


def _find_min_score_for_volume(scores: np.ndarray, max_alert_count: float) -> float:
    """Return the lowest score that at most `max_alert_count` scores reach, or else the highest."""
    unique_scores, counts = np.unique(scores, return_counts=True)
    index = int(np.searchsorted(counts[::-1].cumsum(), max_alert_count, side="right")) - 1
    return unique_scores[::-1][max(index, 0)]


def _add_margin(min_score: float, scores: np.ndarray) -> float:
    """Return the midpoint of `min_score` and the next lower score, which flags the same rows."""
    next_score = np.max(scores, where=scores < min_score, initial=0.0)
    midpoint = (float(min_score) + float(next_score)) / 2
    return midpoint if midpoint > next_score else float(min_score)
