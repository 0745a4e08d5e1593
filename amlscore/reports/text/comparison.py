"""The text that `backtest` prints for a champion and a challenger."""

from amlscore.reports.data.case_model import LOWER_BOUND_NOTE
from amlscore.reports.data.comparison import CandidateMetrics, ComparisonReport
from amlscore.reports.formatters import (
    format_count,
    format_decimal,
    format_fraction,
    format_rate,
    format_text_table,
    format_timestamp,
)

_HEADER = (
    "",
    "Average precision",
    "Alerts a day",
    "Precision",
    "Recall",
    "Cases detected",
    "By it alone",
)


def format_comparison_summary(report: ComparisonReport) -> str:
    """Return the period of `report`, a table of both models, and the conclusion."""
    overlap = report.overlaps["case_recall"]
    table = [
        list(_HEADER),
        _format_candidate("Champion", report.champion, overlap.champion_only),
        _format_candidate("Challenger", report.challenger, overlap.challenger_only),
    ]
    period = f"From {format_timestamp(report.start)} to {format_timestamp(report.end)}:"
    paragraphs = [period, format_text_table(table), format_conclusion(report)]
    if report.unit == "subject":
        paragraphs.append(f"The metrics count subjects. {LOWER_BOUND_NOTE}")
    return "\n\n".join(paragraphs)


def format_conclusion(report: ComparisonReport) -> str:
    """Say which model of `report` has the higher recall, and whether that is significant."""
    difference = report.recall_differences["recall"]
    if difference.low is None or difference.high is None:
        return "The period has no known laundering, so the models cannot be compared."
    positives = "reported subjects" if report.unit == "subject" else "laundering transactions"
    if not difference.numerator:
        return f"At the same workload, both models flag equally many {positives}."
    role = "challenger" if difference.numerator > 0 else "champion"
    significance = "is not" if difference.low <= 0 <= difference.high else "is"
    return (
        f"At the same workload, the {role} flags {abs(difference.numerator):,} more of the "
        f"{difference.denominator:,} {positives}. "
        f"The difference {significance} statistically significant."
    )


def _format_candidate(name: str, candidate: CandidateMetrics, exclusive_count: int) -> list[str]:
    return [
        name,
        format_decimal(candidate.metrics.average_precision, 4),
        format_rate(candidate.alerts_per_day),
        format_decimal(candidate.precision.value, 4),
        format_decimal(candidate.recall.value, 4),
        format_fraction(candidate.case_recall),
        format_count(exclusive_count),
    ]
