"""`amlscore features`."""

from pathlib import Path
from typing import Any

from amlscore.cli.commands.result import CommandResult
from amlscore.config.schema import Config
from amlscore.core.progress import Progress
from amlscore.scoring.feature_export import write_feature_file


def execute_features(
    config: Config, progress: Progress, out: Path, **options: Any
) -> CommandResult:
    """Write the model's inputs to `out`, with the keyword `options` of `write_feature_file`."""
    result = write_feature_file(config, progress, out, **options)
    summary = {
        "out": str(result.path),
        "rows": result.row_count,
        "features": result.feature_names,
        "label": result.label_column,
        "model_hash": result.model_hash,
    }
    text = (
        f"Wrote {result.path}: {result.row_count:,} rows, {len(result.feature_names):,} features."
    )
    return CommandResult(summary, text)
