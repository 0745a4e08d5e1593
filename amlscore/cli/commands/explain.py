"""`amlscore explain`."""

from dataclasses import asdict
from typing import Any

from amlscore.cli.commands.result import CommandResult
from amlscore.config.schema import Config
from amlscore.core.progress import Progress
from amlscore.reports.text.explain import format_explanation
from amlscore.scoring.explanation_query import run_explain


def execute_explain(
    config: Config, progress: Progress, identifier: str, **options: Any
) -> CommandResult:
    """Explain `identifier`, with the keyword `options` of `run_explain`."""
    explanation = run_explain(config, progress, identifier, **options)
    return CommandResult(asdict(explanation), format_explanation(explanation))
