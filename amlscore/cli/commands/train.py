"""`amlscore train`."""

from pathlib import Path

from amlscore.cli.commands.result import CommandResult
from amlscore.config.schema import Config
from amlscore.core.progress import Progress
from amlscore.reports.data.case_model import CaseModelReport
from amlscore.reports.text.case_model import format_case_model_summary
from amlscore.reports.text.train import format_training_summary
from amlscore.training.pipeline import run_training


def execute_train(
    config: Config, progress: Progress, *, model_path: Path | None = None
) -> CommandResult:
    """Run the training pipeline. `model_path` overrides `model.path` in `config`."""
    report = run_training(config, progress, model_path=model_path).report
    if isinstance(report, CaseModelReport):
        text = format_case_model_summary(report)
    else:
        text = format_training_summary(report)
    return CommandResult(report.summarize() | {"seconds": progress.seconds}, text)
