"""`amlscore export`: write a model's trees in LightGBM's text format."""

from pathlib import Path

from amlscore.cli.commands.result import CommandResult
from amlscore.core.atomic_files import check_absent, write_files_atomically
from amlscore.core.errors import ConfigError
from amlscore.features.catalog.builder import build_catalog
from amlscore.model.serialization import load_model


def execute_export(model_path: Path, output_path: Path, *, force: bool = False) -> CommandResult:
    """Export the model at `model_path`. An existing `output_path` is replaced only with `force`."""
    model = load_model(model_path)
    if output_path.exists() and output_path.samefile(model_path):
        raise ConfigError(f"--out and --model are the same file, {output_path}. Change --out.")
    check_absent(output_path, force=force)
    write_files_atomically({output_path: model.forest.to_lightgbm().encode()})
    features = build_catalog(model.spec)
    summary = {
        "out": str(output_path),
        "model_hash": model.hash,
        "features": [feature.name for feature in features],
        "categories": {
            feature.name: list(feature.categories) for feature in features if feature.categorical
        },
        "calibration": model.calibration.model_dump(mode="json"),
        "threshold": model.threshold,
    }
    return CommandResult(
        summary,
        f"Wrote {output_path}, a LightGBM text model on {len(features):,} features.\n"
        "Its predictions are uncalibrated, but in the same order as those of `score`. "
        "--json prints the calibration and the category codes.",
    )
