"""The text that `backtest` prints for a walk-forward backtest."""

from amlscore.reports.data.backtest import BacktestReport, PeriodMetrics
from amlscore.reports.data.case_model import LOWER_BOUND_NOTE
from amlscore.reports.formatters import (
    format_count,
    format_date,
    format_decimal,
    format_fraction,
    format_rate,
    format_text_table,
)
from amlscore.reports.text.baseline import format_baseline_conclusions
from amlscore.reports.text.rules import format_rule_table

_METRIC_HEADER = (
    "Average precision",
    "Alerts a day",
    "Precision",
    "Recall",
    "Cases detected",
)


def format_backtest_summary(report: BacktestReport) -> str:
    """Return a table of the periods of `report`, followed by its other results."""
    table = [["Period", "Reported" if report.unit == "subject" else "Laundering", *_METRIC_HEADER]]
    for period in report.periods:
        name = f"{format_date(period.start)} to {format_date(period.end)}"
        table.append(_format_period(name, period, format_decimal(period.average_precision, 4)))
    table.append(_format_period("All", report.total, average_precision=""))
    paragraphs = [format_text_table(table)]
    if report.unit == "subject":
        paragraphs.append(f"The metrics count subjects. {LOWER_BOUND_NOTE}")
    if report.rules:
        paragraphs.append(format_rule_table(report.rules))
    if report.detection_delay:
        days = format_decimal(report.detection_delay.median_days, 1)
        paragraphs.append(f"Median days from a case's first transaction to its first alert: {days}")
    if report.baseline:
        paragraphs.append("\n".join(format_baseline_conclusions(report.baseline)))
    return "\n\n".join(paragraphs)


def _format_period(name: str, period: PeriodMetrics, average_precision: str) -> list[str]:
    return [
        name,
        format_count(period.positive_count),
        average_precision,
        format_rate(period.alerts_per_day),
        format_decimal(period.precision.value, 4),
        format_decimal(period.recall.value, 4),
        format_fraction(period.case_recall),
    ]
