"""The text output of `amlscore check`."""

from collections.abc import Mapping
from decimal import Decimal

from amlscore.ingest.summary import (
    AccountSummary,
    DateGap,
    InputPeriod,
    InputSummary,
    RejectSummary,
)
from amlscore.labels.loader import LabelSummary

_MAX_SECTION_LINES = 8


def format_check_report(
    summary: InputSummary,
    labels: LabelSummary | None,
    rule_counts: Mapping[str, int | None],
    scenario_counts: Mapping[str, int],
) -> str:
    """Format the input `summary`, that of the `labels`, and the counts of matches and hits."""
    amounts = summary["reconciliation"]["kept"]["amounts"]
    sections = {
        "Rows": [_format_rows(summary)],
        "Period": [_format_period(summary["period"])],
        "Gaps": [_format_gap(gap) for gap in summary["gaps"]] or ["none"],
        "Rejects": [_format_rejects(rejects) for rejects in summary["rejects"]] or ["none"],
        "Accounts": [_format_accounts(summary["accounts"])],
        "Amounts": [f"{Decimal(total):,f} {code}".strip() for code, total in amounts.items()],
        "Columns": [", ".join([*summary["columns"], f"{summary['extra_features']:,} extra"])],
        "Labels": _format_labels(labels),
        "Rules": [_format_rule(name, count) for name, count in rule_counts.items()],
        "Scenarios": [f"{name}: {count:,} hits" for name, count in scenario_counts.items()],
    }
    report_lines = []
    for title, lines in sections.items():
        omitted_count = len(lines) - _MAX_SECTION_LINES
        if omitted_count > 1 and title not in ("Rules", "Scenarios"):
            lines[_MAX_SECTION_LINES:] = [f"and {omitted_count:,} more, which --json lists"]
        for index, line in enumerate(lines):
            report_lines.append(f"{title if index == 0 else '':<10}{line}")
    return "\n".join(report_lines)


def _format_rows(summary: InputSummary) -> str:
    totals = summary["reconciliation"]
    files = "1 file" if summary["files"] == 1 else f"{summary['files']:,} files"
    counts = [
        f"{totals['read']['count']:,} read from {files}",
        f"{totals['rejected']['count']:,} rejected",
        f"{totals['duplicate']['count']:,} duplicate",
    ]
    if totals["filtered"]["count"]:
        counts.append(f"{totals['filtered']['count']:,} excluded by data.filter")
    if totals["summary_lines"]:
        counts.append(f"{totals['summary_lines']:,} summary lines skipped")
    return f"{summary['rows']:,} ({', '.join(counts)})"


def _format_period(period: InputPeriod | None) -> str:
    if period is None:
        return "no timestamps"
    days = "1 day" if period["days"] == 1 else f"{period['days']:,} days"
    return f"{period['start']} to {period['end']} ({days})".replace("T", " ")


def _format_gap(gap: DateGap) -> str:
    if gap["days"] == 1:
        return f"no rows on {gap['first']}"
    return f"no rows from {gap['first']} to {gap['last']} ({gap['days']:,} days)"


def _format_rejects(rejects: RejectSummary) -> str:
    location = f"{rejects['file']}, line {rejects['line']}"
    return f"{rejects['rows']:,}: {rejects['reason']} (first: {location})"


def _format_accounts(accounts: AccountSummary) -> str:
    text = (
        f"{accounts['count']:,}; {accounts['one_sided_rows']:,} rows have a party outside the bank"
    )
    if accounts["not_in_table"] is None:
        return text if accounts["count"] else "none"
    return f"{text}; {accounts['not_in_table']:,} accounts are not in the accounts table"


def _format_rule(name: str, match_count: int | None) -> str:
    if match_count is None:
        return f"{name}: valid; it uses features, so its matches are not counted"
    return f"{name}: matches {match_count:,} of the transactions"


def _format_labels(labels: LabelSummary | None) -> list[str]:
    if labels is None:
        return ["none: to train, set data.columns.label or labels.cases"]
    rate = "" if labels["rate"] is None else f" (label rate {labels['rate']:.3%})"
    lines = [
        f"{labels['positive']:,} laundering{rate}, {labels['negative']:,} not, "
        f"{labels['unknown']:,} unknown, {labels['immature']:,} too recent"
    ]
    if labels["subjects"]:
        lines.append(
            f"{labels['subjects']:,} reported subjects; training infers the laundering among "
            f"the {labels['covered']:,} transactions of their cases"
        )
    if labels["cases"] or labels["unmatched_cases"]:
        lines.append(
            f"{labels['cases']:,} cases; {labels['unmatched_cases']:,} lines of the case file "
            "match no transaction"
        )
    return lines
