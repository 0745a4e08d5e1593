"""The summary of a scoring run, for a terminal and for the workbook's last sheet."""

from datetime import datetime
from pathlib import Path

from amlscore.reports.manifest import RunManifest

_ANOMALY_NOTE = "These are anomaly scores: they rank unusual activity, and do not estimate risk."


def format_score_summary(
    manifest: RunManifest,
    run_directory: Path | None,
    start: datetime,
    current_time: datetime | None,
) -> str:
    """Return the text that `score` prints.

    `start` is the time from which the run considered rows, and `current_time` is the time that
    the input has reached. They explain a run that scored nothing.
    """
    counts = manifest.counts
    if counts.scored:
        lines = _format_totals(manifest)
    else:
        lines = [_format_empty_run(manifest, start, current_time)]
    optional_counts = {
        "Corrected transactions scored again": counts.corrected,
        "Alerts held back": counts.held_back,
        "Cases over the team's capacity": counts.cases_over_capacity,
        "Transactions waiting for their follow-up": counts.waiting,
        "Rows rejected": counts.rejected,
    }
    lines += [f"{label}: {count:,}." for label, count in optional_counts.items() if count]
    if run_directory:
        lines.append(f"Start with {run_directory / 'alerts.xlsx'}")
    return "\n".join(lines)


def build_run_sheet_rows(manifest: RunManifest) -> list[tuple[str, str]]:
    """Return the `(item, value)` rows of the workbook's sheet "Run"."""
    period = manifest.period
    counts = manifest.counts
    rows = [("Run", manifest.run_name or "")]
    if period.first:
        rows.append(("Period", f"{period.first} to {period.last}"))
    rows += [
        ("Transactions scored", f"{counts.scored:,}"),
        ("Transactions flagged", f"{counts.flagged:,}"),
        ("Cases", f"{counts.cases:,}"),
        ("New cases", f"{counts.new_cases:,}"),
        ("Cases over capacity", f"{counts.cases_over_capacity:,}"),
        ("Alerts", f"{counts.alerts:,}"),
        ("Alerts over capacity", f"{counts.over_capacity:,}"),
        ("Alerts held back", f"{counts.held_back:,}"),
    ]
    if manifest.model:
        rows += [("Threshold", f"{manifest.threshold:.4g}"), ("Model", manifest.model.hash)]
    if manifest.model and manifest.model.kind == "anomaly":
        rows.append(("Scores", _ANOMALY_NOTE))
    return rows + [("Warning", warning) for warning in manifest.warnings]


def _format_totals(manifest: RunManifest) -> list[str]:
    counts = manifest.counts
    period = manifest.period
    days = dict.fromkeys(str(end.date()) for end in (period.first, period.last) if end)
    date_range = f" ({' to '.join(days)})" if days else ""
    basis = f"threshold {manifest.threshold:.3g}" if manifest.model else "rules and scenarios only"
    lines = [
        f"Transactions scored: {counts.scored:,}{date_range}.",
        f"Cases: {counts.cases:,}, of which {counts.new_cases:,} are new.",
        f"Alerts: {counts.alerts:,}, from {counts.flagged:,} flagged transactions ({basis}).",
    ]
    if manifest.model and manifest.model.kind == "anomaly":
        lines.append(_ANOMALY_NOTE)
    return lines


def _format_empty_run(manifest: RunManifest, start: datetime, current_time: datetime | None) -> str:
    text = "Nothing new to score."
    if manifest.model is None:
        return text
    trained_until = manifest.model.trained_until
    if trained_until is None:
        return text
    if start > trained_until and (current_time is None or current_time <= trained_until):
        return (
            f"{text} The period has no transaction after {trained_until}, where the model's "
            "training data ends. To score earlier transactions, give --since."
        )
    if current_time:
        return f"{text} The latest transaction is dated {current_time}."
    return text
