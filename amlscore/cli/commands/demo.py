"""`amlscore demo`: write a small synthetic project, then train and score it."""

import hashlib
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from amlscore.cli.commands.result import CommandResult
from amlscore.cli.commands.score import execute_score
from amlscore.cli.commands.train import execute_train
from amlscore.config.loader import load_config
from amlscore.core.atomic_files import check_writable, write_files_atomically
from amlscore.core.errors import ConfigError
from amlscore.core.progress import Progress
from amlscore.synthetic.generator import SyntheticDataGenerator

_ROW_COUNT = 100_000
_FILE_NAMES = (
    "config.yaml",
    "transactions.parquet",
    "accounts.csv",
    "cases.csv",
    "model.amlscore",
    "model.report.html",
    "model.report.json",
    "model.evidence.csv",
)
_CHECKSUM_FILE_NAME = ".amlscore-demo"  # has the checksums of the files that the demo wrote

_CONFIG = """\
# A synthetic bank, written by `amlscore demo`. Paths are relative to this file.
data:
  transactions: transactions.parquet    # No transaction has a label.
  accounts: accounts.csv                # The customer of each account.

labels:
  cases: cases.csv                      # Confirmed and cleared customers, with periods.

features:
  follow_up: 0d                         # Try 7d: score a row a week later, using what followed it.
  reporting_thresholds:
    - {amount: 10000, currency: USD, types: [cash]}
    - {amount: 50000, currency: CNY, types: [cash], inclusive: true}

model:
  path: model.amlscore
output:
  dir: alerts
"""


def execute_demo(directory: Path, progress: Progress) -> CommandResult:
    """Run the demo in `directory`. It replaces only unchanged files of an earlier demo."""
    config_path = directory / "config.yaml"
    check_writable(config_path)
    with _track_demo_files(directory):
        with progress.track_step("Writing a synthetic bank"):
            _write_project(directory)
        config = load_config(config_path)
        train_result = execute_train(config, progress)
    score_result = execute_score(config, progress)

    # A repeated demo has no new rows to score, and refers to the first run.
    run_directory = max(config.output.dir.glob("run-*"), default=None)
    summary = {
        "folder": str(directory),
        "config": str(config_path),
        "alerts": str(run_directory) if run_directory else None,
        "train": train_result.summary,
        "score": score_result.summary,
    }
    next_steps = _format_next_steps(config_path, run_directory)
    return CommandResult(summary, "\n\n".join([train_result.text, score_result.text, next_steps]))


@contextmanager
def _track_demo_files(directory: Path) -> Iterator[None]:
    """Raise ConfigError if the demo would replace a foreign file. On exit, record the checksums."""
    checksum_path = directory / _CHECKSUM_FILE_NAME
    recorded_checksums = []
    if checksum_path.is_file():
        recorded_checksums = checksum_path.read_text(errors="replace").split()
    foreign_names = [
        name
        for name, checksum in _compute_checksums(directory).items()
        if checksum not in recorded_checksums
    ]
    if not checksum_path.is_file() and (directory / "alerts").exists():
        foreign_names.append("alerts")
    if foreign_names:
        raise ConfigError(
            f"{directory} contains {', '.join(foreign_names)}, which the demo did not write or "
            "which changed since. Nothing was overwritten. Name a new directory: amlscore demo DIR"
        )
    try:
        yield
    finally:
        checksums = _compute_checksums(directory).values()
        write_files_atomically({checksum_path: "\n".join(checksums).encode()})


def _compute_checksums(directory: Path) -> dict[str, str]:
    checksums = {}
    for name in _FILE_NAMES:
        if (directory / name).exists():
            with (directory / name).open("rb") as file:
                checksums[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return checksums


def _write_project(directory: Path) -> None:
    generator = SyntheticDataGenerator(_ROW_COUNT)
    transactions = generator.generate_transactions().drop("is_laundering")
    write_files_atomically(
        {
            directory / "config.yaml": _CONFIG.encode(),
            directory / "transactions.parquet": transactions.write_parquet,
            directory / "accounts.csv": generator.generate_accounts().write_csv,
            directory / "cases.csv": generator.generate_case_export().write_csv,
        }
    )


def _format_next_steps(config_path: Path, run_directory: Path | None) -> str:
    config_argument = shlex.quote(str(config_path))
    descriptions = {
        config_path: "the settings",
        config_path.with_name("model.report.html"): "the model's validation report",
    }
    commands = []
    if run_directory:
        descriptions[run_directory / "alerts.xlsx"] = "the ranked cases, with links to their pages"
        descriptions[run_directory / "report.html"] = "the run, its top cases and drift"
        cases = pl.read_parquet(run_directory / "cases.parquet", glob=False)
        if cases.height:
            commands.append(f"amlscore explain -c {config_argument} {cases['case_id'][0]}")
    commands += [f"amlscore backtest -c {config_argument}", "amlscore init YOUR_TRANSACTIONS"]
    width = max(len(str(path)) for path in descriptions)
    return "\n".join(
        [
            "All of this data is synthetic. Where to look:",
            *(f"  {path!s:<{width}}  {description}" for path, description in descriptions.items()),
            "What to try next:",
            *(f"  {command}" for command in commands),
        ]
    )
