"""`amlscore train --unsupervised`."""

from pathlib import Path

from amlscore.cli.commands.result import CommandResult
from amlscore.config.schema import Config
from amlscore.core.progress import Progress
from amlscore.reports.text.train import format_anomaly_summary
from amlscore.training.unsupervised import run_unsupervised_training


def execute_unsupervised_training(
    config: Config, progress: Progress, *, model_path: Path | None = None
) -> CommandResult:
    """Call `run_unsupervised_training`, and format its result for the terminal."""
    report = run_unsupervised_training(config, progress, model_path=model_path).report
    summary = report.summarize() | {"seconds": progress.seconds}
    return CommandResult(summary, format_anomaly_summary(report))
