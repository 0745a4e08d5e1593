"""`amlscore init`: draft a commented config from the header and first rows of a file."""

from pathlib import Path

from pydantic import ValidationError

from amlscore.cli.commands.result import CommandResult
from amlscore.config.template import render_config_template
from amlscore.core.atomic_files import check_writable, write_files_atomically
from amlscore.core.errors import ConfigError, InputError
from amlscore.core.warning_collector import RunLogger
from amlscore.ingest.loader import load_transactions
from amlscore.ingest.schema.inference import InferredConfig, infer_config
from amlscore.ingest.settings import FormatSettings
from amlscore.ingest.sources.discovery import list_files
from amlscore.runtime.workspace import Workspace

log = RunLogger(__name__)

_MAX_TRIAL_BYTES = 64 << 20


def run_init(file: Path, *, out: Path | None = None, encoding: str = "utf-8") -> CommandResult:
    """Draft a config for `file`, which has the `encoding`. Write it to `out`, or else print it."""
    if out:
        check_writable(out)
        if out.exists():
            raise ConfigError(f"{out} already exists. Remove it, or give another path in --out.")
    try:
        settings = FormatSettings(encoding=encoding)
    except ValidationError:
        raise ConfigError(
            f"--encoding: {encoding!r} is not a known encoding. Use a name such as windows-1252."
        ) from None
    inferred = infer_config(file, settings)
    if encoding != FormatSettings().encoding:
        inferred.format["encoding"] = encoding
    if inferred.unresolved_options.keys() <= {"data.columns.label"}:
        _validate_draft(inferred, file)
    draft = render_config_template(inferred, _get_relative_path(file, out))
    for key, question in inferred.unresolved_options.items():
        log.warning("The draft needs an answer under %s. %s", key, question)
    summary = {
        "out": str(out) if out else None,
        "config": draft,
        "columns": inferred.columns,
        "questions": inferred.unresolved_options,
    }
    if not out:
        return CommandResult(summary, draft)
    write_files_atomically({out: f"{draft}\n".encode()})
    return CommandResult(summary, f"Wrote {out}. Review it, then run: amlscore check -c {out}")


def _validate_draft(inferred: InferredConfig, file: Path) -> None:
    """Load a small `file` with the draft, and turn a failure into an unresolved option."""
    if sum(path.stat().st_size for path in list_files([file], "FILE")) > _MAX_TRIAL_BYTES:
        return
    try:
        with Workspace() as workspace:
            load_transactions(inferred.to_settings(file), workspace, labels=True)
    except InputError as error:
        inferred.unresolved_options["data"] = f"The input does not load yet. {error}"


def _get_relative_path(file: Path, config_path: Path | None) -> Path:
    """Paths in a config are relative to it. A printed draft may be saved anywhere."""
    file = file.absolute()
    if config_path and file.is_relative_to(config_path.absolute().parent):
        return file.relative_to(config_path.absolute().parent)
    return file
