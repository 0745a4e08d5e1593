"""The config, input files and library versions from which a result was made."""

import hashlib
import platform
from importlib import metadata
from pathlib import Path
from typing import Any, TypedDict

from amlscore.config.schema import Config
from amlscore.core.thread_pool import parallel_map
from amlscore.ingest.sources.discovery import list_files
from amlscore.ingest.transactions import Transactions


class _FileRecord(TypedDict):
    path: str
    bytes: int
    sha256: str


def describe_provenance(config: Config, transactions: Transactions) -> dict[str, Any]:
    """Return the JSON keys `config`, `inputs` and `versions` of a manifest or a report.

    `inputs` has the size and the SHA-256 of the files of `transactions` and of every other file
    that `config` names as an input.
    """
    paths = [file.path for file in transactions.files]
    for key, table in (("data.accounts", config.data.accounts), ("data.rates", config.data.rates)):
        if table:
            paths += list_files([table.path], key)
    paths += [table.path for table in config.data.lists.values()]
    if config.alerts.suppressions:
        paths += list_files([config.alerts.suppressions], "alerts.suppressions")
    if config.labels.cases:
        paths += list_files(config.labels.cases.path, "labels.cases")
    with transactions.snapshot.guard_reads(paths):
        inputs = parallel_map(_describe_file, paths)
    return {
        "config": {"path": str(config.path), "sha256": config.sha256},
        "inputs": inputs,
        "versions": get_versions(),
    }


def get_versions() -> dict[str, str]:
    names = ("amlscore", "numba", "numpy", "polars")
    return {name: metadata.version(name) for name in names} | {"python": platform.python_version()}


def _describe_file(path: Path) -> _FileRecord:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        return {"path": str(path), "bytes": file.tell(), "sha256": digest}
