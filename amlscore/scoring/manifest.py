"""Creates and writes the manifest of a scoring run."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from amlscore.config.provenance import describe_provenance
from amlscore.config.schema import Config
from amlscore.reports.manifest import ModelReference, RunCounts, RunManifest, RunPeriod
from amlscore.scoring.checks.input_checks import InputChecker
from amlscore.scoring.checks.reconciliation import reconcile_rows
from amlscore.scoring.selection.row_selection import RowSelection, ScoreRequest


def create_manifest(
    selection: RowSelection,
    request: ScoreRequest,
    model: ModelReference | None,
    checker: InputChecker,
    warnings: list[str],
) -> RunManifest:
    """Return the manifest as it stands before scoring. It shares the growing list `warnings`."""
    transactions = selection.transactions
    period = RunPeriod(since=request.since, as_of=request.as_of, first=None, last=None)
    if len(selection.rows) and "timestamp" in transactions.fields:
        first, last = selection.period
        period = period._replace(first=first, last=last)
    return RunManifest(
        started_at=datetime.now(UTC).replace(microsecond=0),
        period=period,
        model=model,
        counts=RunCounts(
            scored=len(selection.rows),
            corrected=len(selection.corrected_rows),
            waiting=len(selection.waiting_rows),
            rejected=transactions.rejects.height,
            not_read=transactions.row_accounting.unread,
        ),
        warnings=warnings,
        history=checker.history,
        days=checker.volumes,
        unmatched_days=selection.unmatched_days,
        reconciliation=reconcile_rows(selection),
    )


def describe_inputs(config: Config, selection: RowSelection) -> dict[str, Any]:
    """Return the provenance of the files that were read. Hashing years of others would be slow."""
    read_files = [file for file in selection.transactions.files if file.rows_read]
    return describe_provenance(config, replace(selection.transactions, files=read_files))


def write_manifest(run_directory: Path, manifest: RunManifest) -> None:
    content = to_json(manifest.to_dict(), indent=2, inf_nan_mode="null")
    (run_directory / "manifest.json").write_bytes(content + b"\n")
