"""The metrics of a backtest with transaction labels."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from amlscore.backtesting.periods import ScoredPeriod
from amlscore.backtesting.report_building import (
    FLAGGED_SCORE,
    build_breakdown,
    describe_period,
    describe_policy,
    summarize_periods,
)
from amlscore.config.schema import Config
from amlscore.evaluation.detection_delay import (
    CaseDelay,
    find_first_alerts,
    summarize_detection_delay,
)
from amlscore.evaluation.ranking_metrics import Ranking
from amlscore.evaluation.threshold_metrics import (
    compute_recall_by_typology,
    compute_threshold_metrics,
)
from amlscore.reports.data.backtest import BacktestReport, PeriodMetrics
from amlscore.training.labeled_data import LabeledData
from amlscore.training.segment_evaluation import measure_row_segments


def measure_rows(
    data: LabeledData,
    periods: Sequence[ScoredPeriod],
    alerts: pl.DataFrame,
    config: Config,
) -> BacktestReport:
    """Measure `periods` and their simulated `alerts`."""
    rows = np.arange(periods[0].rows.start, periods[-1].rows.stop)
    is_flagged = np.isin(rows, alerts["rows"].explode().drop_nulls().to_numpy(), kind="table")
    records = data.build_alert_records(rows, is_flagged.astype(np.float32), FLAGGED_SCORE)
    rankings = [
        Ranking(
            period.scores, data.labels.values[period.rows.start : period.rows.stop]
        ).compute_metrics(FLAGGED_SCORE)
        for period in periods
    ]

    def measure_span(span: slice) -> PeriodMetrics:
        is_inside = pl.any_horizontal(period.contains_date("day") for period in periods[span])
        [metrics] = compute_threshold_metrics(
            records.filter(is_inside), np.array([FLAGGED_SCORE]), day_count=1
        )
        return summarize_periods(periods[span], rankings[span], metrics, alerts)

    total = measure_span(slice(None))
    cases = find_first_alerts(data.cases, alerts, total.start, total.end, config.features.follow_up)
    breakdown = None
    if (settings := config.alerts.thresholds) and (thresholds := periods[0].thresholds):
        scores = np.concatenate([period.scores for period in periods])
        segments = measure_row_segments(data, thresholds, rows, scores, is_flagged)
        breakdown = build_breakdown(settings.by, segments)
    units = data.get_report_units()
    return BacktestReport(
        unit="transaction",
        has_parties=units["has_parties"],
        has_case_ids=units["has_case_ids"],
        has_label_dates=data.labels.confirmed is not None,
        policy=describe_policy(config),
        segments=breakdown,
        periods=[
            describe_period(period, measure_span(slice(index, index + 1)), rankings[index])
            for index, period in enumerate(periods)
        ],
        total=total,
        typologies=compute_recall_by_typology(records, FLAGGED_SCORE),
        detection_delay=summarize_detection_delay(cases),
        cases=[CaseDelay(**case) for case in cases.iter_rows(named=True)],
    )
