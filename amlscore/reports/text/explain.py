"""Format the result of `explain` for a terminal."""

import textwrap
from collections.abc import Sequence

from amlscore.reports.explanation import Explanation, ListedTransaction

_MIN_LOG_ODDS = 0.005  # A smaller contribution would print as zero.
_LINE_WIDTH = 100


def format_explanation(explanation: Explanation) -> str:
    sections = [
        _format_case(explanation),
        _format_alert(explanation),
        _format_score(explanation),
        ["Reasons:", *(f"  {reason}" for reason in explanation.reasons)],
        _format_families(explanation),
        _format_transactions(explanation),
        _format_page(explanation),
    ]
    return "\n\n".join("\n".join(map(_sanitize_line, lines)) for lines in sections if lines)


def _format_case(explanation: Explanation) -> list[str]:
    case = explanation.case
    if case is None:
        return []
    lines = [f"{case.case_id}, opened in {case.first_run}, has a score of {case.score:.3f}."]
    if case.status:
        lines.append(f"It is closed as {case.status}.")
    if case.merged_case_ids:
        lines.append(f"It includes the former {', '.join(case.merged_case_ids)}.")
    for paragraph in case.narrative:
        lines += ["", *textwrap.wrap(paragraph, _LINE_WIDTH, break_on_hyphens=False)]
    return lines


def _format_alert(explanation: Explanation) -> list[str]:
    alert = explanation.alert
    if alert is None:
        return []
    lines = [
        f"Alert {alert.alert_id} on {alert.subject_type} {alert.subject}, "
        f"in {alert.run}, has a score of {alert.score:.3f}."
    ]
    if alert.held_back:
        lines.append(f"Held back. {alert.held_back}.")
    if alert.rules:
        lines.append(f"Its transactions matched the rules: {', '.join(alert.rules)}.")
    if alert.model_hash and alert.model_hash != explanation.model_hash:
        lines.append(
            f"It was raised by another model ({alert.model_hash[:12]}). "
            "To see that model's contributions, pass its file as --model."
        )
    return lines


def _format_score(explanation: Explanation) -> list[str]:
    lines = []
    if explanation.score is not None:
        relation = "at or above" if explanation.above_threshold else "below"
        lines.append(
            f"Transaction {explanation.transaction_id} scores {explanation.score:.3g}, "
            f"{relation} the threshold of {explanation.threshold:.3g}."
        )
    if explanation.waiting:
        lines.append("Its follow-up period has not passed, so the score may still change.")
    if explanation.rules:
        lines.append(f"It matches the rules: {', '.join(explanation.rules)}.")
    if explanation.pattern and explanation.case is None:
        lines.append(f"With its related transactions, it has the pattern {explanation.pattern}.")
    return lines


def _format_families(explanation: Explanation) -> list[str]:
    if explanation.base_log_odds is None:
        return []
    rows = [
        (f"{family.log_odds:+6.2f}", family.family, family.fact or f"({family.feature})")
        for family in explanation.families
        if abs(family.log_odds) >= _MIN_LOG_ODDS
    ]
    title = f"Contributions to the model's raw score, from {explanation.base_log_odds:+.2f}:"
    return [title, *_align_columns(rows)]


def _format_transactions(explanation: Explanation) -> list[str]:
    numbers = {reason: index for index, reason in enumerate(explanation.reasons, 1)}
    rows = []
    for item in explanation.transactions:
        relation = "flagged" if explanation.alert else ""
        if item.related_by:
            number = numbers.get(item.related_by)
            relation = f"reason {number}" if number else item.related_by
        marker = ">" if item.transaction_id == explanation.transaction_id else ""
        rows.append((marker, *_format_cells(item), relation))
    lines = ["Transactions:", *_align_columns(rows)]
    if explanation.more_related:
        lines.append("There are more. Increase alerts.related_transactions to list them.")
    return lines


def _format_cells(item: ListedTransaction) -> list[str]:
    has_side = item.sender or item.receiver
    return [
        item.transaction_id,
        str(item.timestamp or ""),
        f"{item.sender or 'outside'} -> {item.receiver or 'outside'}" if has_side else "",
        "" if item.amount is None else f"{item.amount:14,.2f} {item.currency or ''}",
        item.type or "",
    ]


def _format_page(explanation: Explanation) -> list[str]:
    if page := explanation.page or (explanation.case and explanation.case.page):
        return [f"Case page: {page}"]
    return ["For a page with a money-flow diagram, add --page FILE.html."]


def _align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "".join(
            f"  {cell:<{width}}" for cell, width in zip(row, widths, strict=True) if width
        ).rstrip()
        for row in rows
    ]


def _sanitize_line(line: str) -> str:
    """Replace control characters, so that user-supplied text cannot control the terminal."""
    return "".join(character if character.isprintable() else " " for character in line)
