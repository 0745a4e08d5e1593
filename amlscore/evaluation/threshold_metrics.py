"""The alert volume, precision and recall at each candidate threshold.

The input, `alert_records`, has one record for each subject of each transaction that is positive or
that reaches the lowest threshold, in row order. Its columns are:

    row, score      the transaction's row index and score
    day, party      its date, and an integer id of the subject
    known           whether its label is known
    case, typology  the index and typology of its case; null unless the transaction is positive
"""

from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field

from amlscore.evaluation.bootstrap import BootstrapUnits, ProportionEstimate, estimate_proportions
from amlscore.evaluation.ranking_metrics import Ranking
from amlscore.evaluation.record import Record

type RecallName = Literal["recall", "customer_recall", "case_recall"]

# The grid's thresholds flag about these multiples of the number of positives.
_FLAGGED_MULTIPLES = (0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3, 5, 10)
_MAX_FLAGGED_COUNT = 500_000
_MAX_TYPOLOGY_COUNT = 30
_RECALL_KEYS: dict[RecallName, str] = {
    "recall": "row",
    "customer_recall": "party",
    "case_recall": "case",
}

_IS_POSITIVE = pl.col("case").is_not_null()
# False positives are resampled by subject, under negative ids that no case has.
_GROUP_ID = pl.coalesce("case", -1 - pl.col("party"))


class DetectionMetrics(Record):
    """The alert volume, precision and recall of one set of flagged transactions."""

    alert_count: int = Field(serialization_alias="alerts")
    alerts_per_day: float
    precision: ProportionEstimate
    alert_precision: ProportionEstimate | None  # None without transaction labels
    recall: ProportionEstimate
    customer_recall: ProportionEstimate
    case_recall: ProportionEstimate


class ThresholdMetrics(DetectionMetrics):
    """The metrics of the transactions with a score >= `threshold`, before any cooldown."""

    threshold: float


class TypologyRecall(Record):
    typology: str
    recall: ProportionEstimate
    case_recall: ProportionEstimate


def build_threshold_grid(ranking: Ranking, selected_threshold: float) -> np.ndarray:
    """Return ascending thresholds: `selected_threshold`, and rounded scores of `ranking`."""
    sample_count = ranking.positive_count + ranking.negative_count
    max_rank = max(min(_MAX_FLAGGED_COUNT, sample_count // 2), 1)
    ranks = np.multiply(_FLAGGED_MULTIPLES, max(ranking.positive_count, 4))
    scores = ranking.get_scores_at_ranks(np.clip(ranks, 1, max_rank).astype(int))
    rounded_scores = np.unique([_round_threshold(score) for score in scores])
    # Of the thresholds that flag the same samples, the first in this order is kept.
    candidates = np.concatenate([[selected_threshold], rounded_scores[::-1]])
    flagged_counts = np.add(*ranking.count_flagged(candidates))
    is_useful = (flagged_counts > 0) & (flagged_counts <= 2 * _MAX_FLAGGED_COUNT)
    is_useful[0] = True
    _, first_indices = np.unique(flagged_counts[is_useful], return_index=True)
    return np.sort(candidates[is_useful][first_indices])


def compute_threshold_metrics(
    alert_records: pl.DataFrame, thresholds: np.ndarray, day_count: float
) -> list[ThresholdMetrics]:
    """Return the metrics of `alert_records` at each of the ascending `thresholds`.

    `day_count` is the length of the period in days.
    """
    labeled_records = alert_records.filter("known")
    units_by_metric = {
        "precision": _build_precision_units(labeled_records.unique("row", keep="first"), ["row"]),
        "alert_precision": _build_precision_units(labeled_records, ["day", "party"]),
    }
    units_by_metric.update(build_recall_units(alert_records).items())
    estimates = {
        name: estimate_proportions(units, thresholds) for name, units in units_by_metric.items()
    }
    alert_scores = compute_alert_scores(alert_records)
    alert_counts = (len(alert_scores) - alert_scores.searchsorted(thresholds)).tolist()
    return [
        ThresholdMetrics(
            threshold=float(threshold),
            alert_count=alert_counts[index],
            alerts_per_day=alert_counts[index] / day_count,
            **{name: values[index] for name, values in estimates.items()},
        )
        for index, threshold in enumerate(thresholds)
    ]


def compute_alert_scores(alert_records: pl.DataFrame) -> np.ndarray:
    """Return the highest score of each subject and day in `alert_records`, in ascending order."""
    alerts = alert_records.group_by("day", "party").agg(pl.col("score").max())
    return alerts["score"].sort().to_numpy()


def compute_recall_by_typology(
    alert_records: pl.DataFrame, threshold: float
) -> list[TypologyRecall]:
    """Return the recall at `threshold` of the most frequent typologies in `alert_records`."""
    positives = alert_records.filter(_IS_POSITIVE)
    if positives["typology"].is_null().all():
        return []
    positives = positives.with_columns(pl.col("typology").fill_null("(not given)"))
    groups = sorted(positives.partition_by("typology"), key=lambda group: -group["row"].n_unique())
    thresholds = np.array([threshold])
    return [
        TypologyRecall(
            typology=group["typology"][0],
            recall=estimate_proportions(_group_positives(group, "row"), thresholds)[0],
            case_recall=estimate_proportions(_group_positives(group, "case"), thresholds)[0],
        )
        for group in groups[:_MAX_TYPOLOGY_COUNT]
    ]


def build_recall_units(alert_records: pl.DataFrame) -> dict[RecallName, BootstrapUnits]:
    """Return the positive transactions, subjects and cases of `alert_records`, in row order."""
    positives = alert_records.filter(_IS_POSITIVE)
    return {name: _group_positives(positives, key) for name, key in _RECALL_KEYS.items()}


def _group_positives(positives: pl.DataFrame, key: str) -> BootstrapUnits:
    """Make each value of column `key` a unit that is detected if one of its records is flagged."""
    units = positives.group_by(unit=key, maintain_order=True).agg(
        pl.col("case").first(), pl.col("score").max()
    )
    return BootstrapUnits(
        group_ids=units["case"].to_numpy(),
        numerator_scores=units["score"].to_numpy(),
        denominator_scores=np.full(len(units), np.inf),
    )


def _build_precision_units(alert_records: pl.DataFrame, keys: list[str]) -> BootstrapUnits:
    """Make each value of `keys` a unit that is correct if one of its positives is flagged."""
    units = alert_records.group_by(keys).agg(
        group_id=_GROUP_ID.max(),
        positive_score=pl.when(_IS_POSITIVE).then("score").otherwise(-np.inf).max(),
        score=pl.col("score").max(),
    )
    return BootstrapUnits(
        group_ids=units["group_id"].to_numpy(),
        numerator_scores=units["positive_score"].to_numpy(),
        denominator_scores=units["score"].to_numpy(),
    )


def _round_threshold(score: float) -> float:
    """Round `score` to two significant digits of its distance to 0 or 1, whichever is nearer."""
    distance = min(score, 1 - score)
    if distance <= 0:
        return score
    return round(float(score), 1 - int(np.floor(np.log10(distance))))
