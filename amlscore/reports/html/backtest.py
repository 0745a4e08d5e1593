"""The HTML report of a walk-forward backtest."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from amlscore.evaluation.detection_delay import CaseDelay
from amlscore.reports.data.backtest import BacktestPeriod, BacktestReport
from amlscore.reports.data.case_model import LOWER_BOUND_NOTE
from amlscore.reports.formatters import format_date
from amlscore.reports.html.charts import (
    Axis,
    Chart,
    Series,
    build_category_axis,
    build_chart,
    build_count_axis,
    build_fraction_axis,
    build_linear_axis,
)
from amlscore.reports.html.renderer import render_report
from amlscore.reports.text.baseline import format_baseline_conclusions

_MIN_DELAY_AXIS_DAYS = 7


def render_backtest_report(report: BacktestReport, stem: Path) -> dict[Path, bytes]:
    """Return the contents of `stem`.html and `stem`.json for `report`, by path."""
    start_dates = [format_date(period.start) for period in report.periods]
    period_axis = build_category_axis("Period starting", start_dates, max_tick_count=5)
    delays = [case for case in report.cases if isinstance(case, CaseDelay)]
    missed_cases = [case for case in delays if case.delay_days is None]
    return render_report(
        "backtest.html",
        stem,
        report,
        missed_cases=sorted(missed_cases, key=lambda case: -case.transaction_count),
        quality_chart=_build_quality_chart(period_axis, report.periods),
        volume_chart=_build_volume_chart(period_axis, report.periods),
        delay_chart=_build_delay_chart(delays),
        lower_bound_note=LOWER_BOUND_NOTE,
        baseline_conclusions=format_baseline_conclusions(report.baseline)
        if report.baseline
        else [],
    )


def _build_quality_chart(period_axis: Axis, periods: Sequence[BacktestPeriod]) -> Chart:
    indices = range(len(periods))
    precision = [period.precision.value for period in periods]
    recall = [period.recall.value for period in periods]
    return build_chart(
        "Precision and recall",
        period_axis,
        build_fraction_axis(""),
        [
            Series("Precision", indices, precision),
            Series("", indices, precision, style="dots"),
            Series("Recall", indices, recall, color="second"),
            Series("", indices, recall, style="dots", color="second"),
        ],
    )


def _build_volume_chart(period_axis: Axis, periods: Sequence[BacktestPeriod]) -> Chart:
    indices = range(len(periods))
    totals = [
        (period.alert_count + period.suppressed_count) / period.day_count for period in periods
    ]
    # The second series covers the lower part of the first, which gives stacked bars.
    return build_chart(
        "Alerts a day",
        period_axis,
        build_linear_axis("", 0, max(totals) or 1),
        [
            Series("Held back", indices, totals, style="bars", color="muted"),
            Series("Raised", indices, [period.alerts_per_day for period in periods], style="bars"),
        ],
    )


def _build_delay_chart(cases: Sequence[CaseDelay]) -> Chart:
    delays = np.array([case.delay_days for case in cases if case.delay_days is not None], int)
    cumulative_counts = np.bincount(delays, minlength=_MIN_DELAY_AXIS_DAYS + 1).cumsum()
    fractions = cumulative_counts / max(len(cases), 1)
    # A step function: each fraction holds until the next day.
    x = np.arange(len(fractions)).repeat(2)[1:]
    y = fractions.repeat(2)[:-1]
    return build_chart(
        "Cases alerted so far",
        build_count_axis("Days since the first transaction", len(fractions) - 1),
        build_fraction_axis("Fraction of cases"),
        [Series("", x.tolist(), y.tolist())],
    )
