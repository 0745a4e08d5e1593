"""Comparison of subject scores with the alerts of another monitoring system, the baseline."""

import math

import numpy as np
import polars as pl
from pydantic import Field

from amlscore.evaluation.bootstrap import (
    BootstrapUnits,
    DetectionOverlap,
    ProportionEstimate,
    estimate_difference,
    estimate_proportions,
)
from amlscore.evaluation.record import Record

RETAINED_HIT_FRACTION = 0.95

_SUBJECT = ("subject_type", "subject")


class SystemMetrics(Record):
    """The result of reviewing the subjects that one system selects."""

    subject_count: int = Field(serialization_alias="subjects")
    precision: ProportionEstimate
    customer_recall: ProportionEstimate
    case_recall: ProportionEstimate


class SystemOverlap(Record):
    """The number of positive subjects or cases, by which systems detect them."""

    both: int
    baseline_only: int = Field(serialization_alias="baseline")
    model_only: int = Field(serialization_alias="model")
    neither: int


class ExclusiveDetection(Record):
    """A positive subject that only one of the systems selects."""

    subject_type: str
    subject: str
    score: float | None
    is_model_only: bool = Field(serialization_alias="model_alone")


class AlertReduction(Record):
    """The effect of dropping the baseline's alerts with a subject score below `min_score`."""

    min_score: float
    dropped: ProportionEstimate  # of all alerts
    retained_hits: ProportionEstimate  # of the alerts on positive subjects


class BaselineComparison(Record):
    alert_count: int = Field(serialization_alias="alerts")
    # Alerts whose subject had no score by their date. They are never dropped.
    unscored_count: int = Field(serialization_alias="unscored_alerts")
    baseline: SystemMetrics
    model: SystemMetrics
    # The model's case recall minus the baseline's.
    case_recall_difference: ProportionEstimate = Field(serialization_alias="case_recall_gain")
    subject_overlap: SystemOverlap = Field(serialization_alias="subjects_caught_by")
    case_overlap: SystemOverlap = Field(serialization_alias="cases_caught_by")
    exclusive_detections: list[ExclusiveDetection] = Field(serialization_alias="caught_alone")
    reduction: AlertReduction | None  # None if no alert is on a positive subject


def compare_with_baseline(
    alerts: pl.DataFrame, subject_scores: pl.DataFrame, positives: pl.DataFrame
) -> BaselineComparison:
    """Compare the baseline's `alerts` with as many subjects, ranked by their highest score.

    Each frame has `subject_type` and `subject`, and covers the same period.

    Args:
        alerts: One row for each subject and `date` that the baseline alerted.
        subject_scores: The model's `score` of each subject on each `date` with a transaction.
        positives: One row for each positive subject and the index of each `case` that it is in.
    """
    case_indices = positives.group_by(_SUBJECT).agg(pl.min("case"))
    subjects = (
        pl.concat([subject_scores, alerts, positives.select(_SUBJECT)], how="diagonal")
        .group_by(_SUBJECT)
        .agg(pl.max("score"))
        .join(alerts.select(*_SUBJECT, by_baseline=True).unique(), on=_SUBJECT, how="left")
        .join(case_indices, on=_SUBJECT, how="left")
        .sort("score", *_SUBJECT, descending=[True, False, False], nulls_last=True)
        .with_row_index()
        .with_columns(
            pl.col("by_baseline").fill_null(False),
            by_model=(pl.col("index") < pl.sum("by_baseline")) & pl.col("score").is_not_null(),
            # Negative subjects are resampled individually, under ids that no case has.
            group_id=pl.coalesce("case", -1 - pl.col("index").cast(pl.Int64)),
        )
    )
    positive_subjects = subjects.drop_nulls("case")
    cases = (
        positives.join(subjects.drop("case"), on=_SUBJECT)
        .group_by("case")
        .agg(pl.col("by_baseline", "by_model").any())
        .sort("case")
    )
    scored_alerts = _attach_scores(alerts, subject_scores).join(
        subjects.select(*_SUBJECT, "case", "group_id"), on=_SUBJECT
    )
    exclusive = positive_subjects.filter(pl.col("by_baseline") != pl.col("by_model")).select(
        *_SUBJECT, "score", is_model_only="by_model"
    )
    return BaselineComparison(
        alert_count=len(alerts),
        unscored_count=scored_alerts["score"].null_count(),
        baseline=_measure_system(subjects, cases, "by_baseline"),
        model=_measure_system(subjects, cases, "by_model"),
        case_recall_difference=estimate_difference(
            cases["case"].to_numpy(), cases["by_baseline"].to_numpy(), cases["by_model"].to_numpy()
        ),
        subject_overlap=_count_overlap(positive_subjects),
        case_overlap=_count_overlap(cases),
        exclusive_detections=[ExclusiveDetection(**row) for row in exclusive.iter_rows(named=True)],
        reduction=_compute_reduction(scored_alerts),
    )


def _attach_scores(alerts: pl.DataFrame, subject_scores: pl.DataFrame) -> pl.DataFrame:
    """Add the latest subject score on or before each alert's date, so there is no look-ahead."""
    return alerts.sort("date").join_asof(
        subject_scores.sort("date"), on="date", by=list(_SUBJECT), check_sortedness=False
    )


def _measure_system(subjects: pl.DataFrame, cases: pl.DataFrame, column: str) -> SystemMetrics:
    selected = subjects.filter(column)
    positives = subjects.drop_nulls("case")
    return SystemMetrics(
        subject_count=len(selected),
        precision=_estimate_mean(selected["group_id"], selected["case"].is_not_null()),
        customer_recall=_estimate_mean(positives["group_id"], positives[column]),
        case_recall=_estimate_mean(cases["case"], cases[column]),
    )


def _count_overlap(units: pl.DataFrame) -> SystemOverlap:
    overlap = DetectionOverlap.from_flags(
        units["by_baseline"].to_numpy(), units["by_model"].to_numpy()
    )
    return SystemOverlap(
        both=overlap.both,
        baseline_only=overlap.champion_only,
        model_only=overlap.challenger_only,
        neither=overlap.neither,
    )


def _compute_reduction(alerts: pl.DataFrame) -> AlertReduction | None:
    hits = alerts.drop_nulls("case")
    if hits["score"].is_null().all():
        return None
    hit_scores = hits["score"].drop_nulls().sort(descending=True)
    required_count = math.ceil(RETAINED_HIT_FRACTION * len(hits)) - hits["score"].null_count()
    min_score = hit_scores[max(required_count, 1) - 1]
    is_dropped = (pl.col("score") < min_score).fill_null(False)
    return AlertReduction(
        min_score=min_score,
        dropped=_estimate_mean(alerts["group_id"], alerts.select(is_dropped).to_series()),
        retained_hits=_estimate_mean(hits["group_id"], hits.select(~is_dropped).to_series()),
    )


def _estimate_mean(group_ids: pl.Series, flags: pl.Series) -> ProportionEstimate:
    units = BootstrapUnits(
        group_ids=group_ids.to_numpy(),
        numerator_scores=flags.cast(pl.Float64).to_numpy(),
        denominator_scores=np.ones(len(flags)),
    )
    return estimate_proportions(units, np.ones(1))[0]
