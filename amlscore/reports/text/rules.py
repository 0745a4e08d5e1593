"""The text that `backtest` prints for rules and scenarios."""

from collections.abc import Sequence

from amlscore.reports.data.rules import RuleBacktestReport, RuleMetrics, RuleVolume
from amlscore.reports.formatters import (
    format_count,
    format_date,
    format_percent,
    format_rate,
    format_text_table,
)

_VOLUME_HEADER = ("Rule or scenario", "Alerts", "Alerts a day", "Subjects")
_LABEL_HEADER = ("Precision", "Cases", "Unique cases")


def format_rule_backtest_summary(report: RuleBacktestReport) -> str:
    """Return the period of `report` and a table of its rules."""
    period = f"{format_date(report.start)} to {format_date(report.end)}"
    table = format_rule_table(report.rules, report.total)
    return f"{period}: {format_count(report.row_count)} transactions\n\n{table}"


def format_rule_table(rules: Sequence[RuleMetrics], total: RuleVolume | None = None) -> str:
    """Return one line for each of `rules`, which must not be empty, and one for `total`."""
    has_labels = rules[0].case_count is not None
    table = [[*_VOLUME_HEADER, *_LABEL_HEADER]]
    table += [_format_row(rule.name, rule, format_count(rule.unique_case_count)) for rule in rules]
    if total:
        table.append(_format_row("All", total, ""))
    return format_text_table(table if has_labels else [row[: len(_VOLUME_HEADER)] for row in table])


def _format_row(name: str, volume: RuleVolume, unique_case_count: str) -> list[str]:
    return [
        name,
        format_count(volume.alert_count),
        format_rate(volume.alerts_per_day),
        format_count(volume.subject_count),
        format_percent(volume.precision),
        format_count(volume.case_count),
        unique_case_count,
    ]
