"""`amlscore score`."""

from typing import Any

from amlscore.cli.commands.result import CommandResult
from amlscore.config.schema import Config
from amlscore.core.progress import Progress
from amlscore.reports.text.score import format_score_summary
from amlscore.scoring.pipeline import run_scoring


def execute_score(config: Config, progress: Progress, **options: Any) -> CommandResult:
    """Run the scoring pipeline with the keyword `options` of `run_scoring`."""
    result = run_scoring(config, progress, **options)
    manifest = result.manifest
    summary = {
        "folder": str(result.run_directory) if result.run_directory else None,
        **manifest.counts.to_dict(),
        "period": manifest.period.to_dict(),
        "threshold": manifest.threshold,
        "reconciliation": manifest.reconciliation.to_dict(),
        "warnings": manifest.warnings,
    }
    text = format_score_summary(manifest, result.run_directory, result.start, result.current_time)
    return CommandResult(summary, text)
