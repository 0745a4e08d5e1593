"""The two models of a comparison."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

from amlscore.alerts.settings import AlertSettings
from amlscore.core.errors import ConfigError
from amlscore.evaluation.ranking_metrics import RankingMetrics
from amlscore.evaluation.threshold_metrics import ThresholdMetrics, TypologyRecall
from amlscore.model.model import Model
from amlscore.reports.data.case_model import CaseTypologyRecall
from amlscore.reports.data.comparison import CandidateMetrics, ModelRole
from amlscore.training.threshold_selection import choose_threshold


class CandidateModel(NamedTuple):
    role: ModelRole
    path: Path
    model: Model


def resolve_comparison_start(
    candidates: Sequence[CandidateModel], since: datetime | None, as_of: datetime | None
) -> datetime:
    """Return `since` or, by default, the time just after the training data of all `candidates`.

    Raises ConfigError if the period from that time to `as_of` overlaps the training data.
    """
    training_periods = []
    for role, path, model in candidates:
        if model.trained_from is None or model.trained_until is None:
            raise ConfigError(
                f"The {role} {path} was trained on rows without timestamps, so its training "
                "period is unknown. Only models that were split by time can be compared."
            )
        training_periods.append((model.trained_until, model.trained_from, f"{role} {path}"))
    training_periods.sort(reverse=True)
    last_trained = training_periods[0][0]
    end = as_of or datetime.max
    start = since or min(last_trained + timedelta.resolution, end)
    for trained_until, trained_from, name in training_periods:
        if start <= trained_until and trained_from <= end:
            raise ConfigError(
                f"The {name} was trained on rows from {trained_from} to {trained_until}, which "
                f"overlap the comparison period. Compare on the rows after {last_trained}: that "
                "is the default without --since and --as-of."
            )
    return start


def match_alert_count(alert_scores: np.ndarray, alert_count: int) -> float:
    """Return the lowest threshold that at most `alert_count` of `alert_scores` reach."""
    if not alert_count:
        return 1.0  # a calibrated score is always below 1
    settings = AlertSettings.model_validate({"target_alerts_per_day": alert_count})
    labels = np.zeros(len(alert_scores), np.int8)  # a volume target ignores them
    return choose_threshold(settings, alert_scores, labels, days=1, alert_scores=alert_scores).value


def describe_candidate(
    candidate: CandidateModel,
    threshold_metrics: ThresholdMetrics,
    ranking_metrics: RankingMetrics,
    typologies: list[TypologyRecall] | list[CaseTypologyRecall],
) -> CandidateMetrics:
    """Combine the identity of `candidate` with its metrics."""
    return CandidateMetrics(
        path=str(candidate.path),
        hash=candidate.model.hash,
        trained_until=str(candidate.model.trained_until),
        stored_threshold=candidate.model.threshold,
        metrics=ranking_metrics,
        typologies=typologies,
        **dict(threshold_metrics),
    )
