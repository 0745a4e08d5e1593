"""The parts of the backtest report that are alike for transaction labels and subject cases."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from amlscore.backtesting.periods import ScoredPeriod
from amlscore.config.schema import Config
from amlscore.evaluation.ranking_metrics import RankingMetrics
from amlscore.evaluation.threshold_metrics import DetectionMetrics
from amlscore.reports.data.backtest import BacktestPeriod, PeriodMetrics
from amlscore.reports.data.segments import SegmentBreakdown, SegmentMetrics

# Each period has its own threshold, so the metrics use a score of 1 for flagged units, else 0.
FLAGGED_SCORE = 1.0


def describe_policy(config: Config) -> dict[str, Any]:
    """Return the keys of the `alerts` section that the report names."""
    return config.alerts.model_dump(mode="json", include={"cooldown", "capacity_per_day", "rules"})


def build_breakdown(attribute: str, segments: list[SegmentMetrics]) -> SegmentBreakdown:
    """Return `segments` without their thresholds, whose default differs between periods."""
    segments = [segment.model_copy(update={"threshold": None}) for segment in segments]
    return SegmentBreakdown(attribute=attribute, segments=segments)


def summarize_periods(
    periods: Sequence[ScoredPeriod],
    rankings: Sequence[RankingMetrics],
    metrics: DetectionMetrics,
    alerts: pl.DataFrame,
) -> PeriodMetrics:
    """Combine the `metrics` of consecutive `periods` with their `rankings` and `alerts`."""
    alerts = alerts.filter(pl.any_horizontal(period.contains_date("day") for period in periods))
    day_count = sum(period.day_count for period in periods)
    emitted_count = alerts["held_back"].null_count()
    return PeriodMetrics(
        start=periods[0].start,
        end=periods[-1].end,
        day_count=day_count,
        sample_count=sum(ranking.sample_count for ranking in rankings),
        positive_count=sum(ranking.positive_count for ranking in rankings),
        alert_count=emitted_count,
        alerts_per_day=emitted_count / day_count,
        suppressed_count=len(alerts) - emitted_count,
        over_capacity_count=int(alerts["over_capacity"].sum()),
        precision=metrics.precision,
        alert_precision=metrics.alert_precision,
        recall=metrics.recall,
        customer_recall=metrics.customer_recall,
        case_recall=metrics.case_recall,
    )


def describe_period(
    period: ScoredPeriod, metrics: PeriodMetrics, ranking: RankingMetrics
) -> BacktestPeriod:
    """Add the model of `period`, and the quality of its `ranking`, to `metrics`."""
    return BacktestPeriod(
        **dict(metrics),
        **dict(period.model.description),
        auc=ranking.auc,
        average_precision=ranking.average_precision,
    )
