"""The metrics of a backtest with cases on subjects, which label no transaction."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from amlscore.alerts.policy import SUBJECT_COLUMNS
from amlscore.backtesting.periods import ScoredPeriod
from amlscore.backtesting.report_building import (
    FLAGGED_SCORE,
    build_breakdown,
    describe_period,
    describe_policy,
    summarize_periods,
)
from amlscore.config.schema import Config
from amlscore.core.warning_collector import RunLogger
from amlscore.evaluation.threshold_metrics import ThresholdMetrics
from amlscore.reports.data.backtest import BacktestReport, PeriodMetrics, SubjectCase
from amlscore.training.labeled_data import LabeledData
from amlscore.training.segment_evaluation import measure_subject_segments
from amlscore.training.subjects.evaluation import SubjectResults
from amlscore.training.subjects.report import (
    compute_case_recall_by_typology,
    compute_subject_threshold_metrics,
)

log = RunLogger(__name__)


def _evaluate_alerted_subjects(
    data: LabeledData, period: ScoredPeriod, alerts: pl.DataFrame
) -> SubjectResults:
    """Return the subjects of `period`, with a `top_score` of 1 if they are in `alerts`, else 0.

    The frames gain `first_alert_date`, which is null if all of a subject's alerts were suppressed.
    """
    results = period.evaluate_subjects(data)
    alerted = (
        alerts.filter(period.contains_date("day"))
        .group_by(SUBJECT_COLUMNS)
        .agg(
            top_score=pl.lit(FLAGGED_SCORE),
            first_alert_date=pl.col("day").filter(pl.col("held_back").is_null()).min(),
        )
    )
    subjects, cases = (
        frame.drop("top_score")
        .join(alerted, on=SUBJECT_COLUMNS, how="left", maintain_order="left")
        .with_columns(pl.col("top_score").fill_null(0))
        for frame in (results.subjects, results.cases)
    )
    return replace(results, subjects=subjects, cases=cases)


def measure_subjects(
    data: LabeledData, periods: Sequence[ScoredPeriod], alerts: pl.DataFrame, config: Config
) -> BacktestReport:
    """Measure `periods` and their simulated `alerts`.

    In the total, a subject counts once for each period, and a case counts once.
    """
    results = [_evaluate_alerted_subjects(data, period, alerts) for period in periods]
    rankings = [result.compute_metrics(FLAGGED_SCORE) for result in results]

    def measure_span(span: slice) -> PeriodMetrics:
        metrics = measure_at_threshold(_concatenate_results(results[span]), FLAGGED_SCORE)
        return summarize_periods(periods[span], rankings[span], metrics, alerts)

    pooled = _concatenate_results(results)
    warn_without_cases(pooled)
    cases = pooled.cases.group_by("case", maintain_order=True).agg(
        pl.col("case_id", "typology").first(),
        subjects=pl.col("subject").unique().sort(),
        score=pl.max("score"),
        is_detected=pl.max("top_score") >= FLAGGED_SCORE,
        first_alert_date=pl.min("first_alert_date"),
    )
    breakdown = None
    if (settings := config.alerts.thresholds) and (thresholds := periods[0].thresholds):
        is_flagged = pl.col("top_score") >= FLAGGED_SCORE
        segments = measure_subject_segments(data, thresholds, pooled.subjects, is_flagged)
        breakdown = build_breakdown(settings.by, segments)
    lines = data.labels.subject_lines.filter("needs_inference")
    has_dates = lines.select(pl.coalesce("known_at", "opened_at").is_not_null().any()).item()
    return BacktestReport(
        unit="subject",
        has_parties=True,
        has_case_ids=True,
        has_label_dates=has_dates or data.labels.confirmed is not None,
        policy=describe_policy(config),
        segments=breakdown,
        periods=[
            describe_period(period, measure_span(slice(index, index + 1)), rankings[index])
            for index, period in enumerate(periods)
        ],
        total=measure_span(slice(None)),
        typologies=compute_case_recall_by_typology(pooled, FLAGGED_SCORE),
        detection_delay=None,
        cases=[SubjectCase(**case) for case in cases.drop("case").iter_rows(named=True)],
    )


def measure_at_threshold(results: SubjectResults, threshold: float) -> ThresholdMetrics:
    """Return the metrics of the subjects whose `top_score` reaches `threshold`."""
    [metrics] = compute_subject_threshold_metrics(results, np.array([threshold]))
    return ThresholdMetrics(
        threshold=threshold,
        alert_count=int((results.alert_scores >= threshold).sum()),
        alerts_per_day=metrics.alerts_per_day,
        precision=metrics.precision,
        alert_precision=None,
        recall=metrics.recall,
        customer_recall=metrics.recall,
        case_recall=metrics.case_recall,
    )


def _concatenate_results(results: Sequence[SubjectResults]) -> SubjectResults:
    """Combine the subjects and cases of `results`. The other fields are those of the first."""
    return replace(
        results[0],
        subjects=pl.concat(result.subjects for result in results),
        cases=pl.concat(result.cases for result in results),
    )


def warn_without_cases(results: SubjectResults) -> None:
    """Log why `results` has no case, if it has none."""
    if results.cases.is_empty():
        log.warning(
            "No confirmed case in this period is new to the model, so recall cannot be measured. "
            "A case without dates is always used for training: give each an opened_at date, or a "
            "start and an end."
        )
