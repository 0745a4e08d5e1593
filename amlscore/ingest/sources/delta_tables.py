"""Restricts the files under a Delta table to those of its current version."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import polars as pl

from amlscore.core.errors import InputError

_LOG_DIRECTORY = "_delta_log"


def drop_removed_files(paths: Sequence[Path]) -> list[Path]:
    """Return `paths` without those in a Delta table whose log does not list them as active."""

    @cache
    def find_active_files(directory: Path) -> frozenset[Path] | None:
        if (directory / _LOG_DIRECTORY).is_dir():
            return _read_active_files(directory)
        if (directory / ".hoodie").is_dir():
            raise InputError(f"{directory}: Hudi tables are not supported. Export it as Parquet.")
        return None if directory == directory.parent else find_active_files(directory.parent)

    active_paths = []
    for path in paths:
        active_files = find_active_files(path.absolute().parent)
        if active_files is None or path.resolve() in active_files:
            active_paths.append(path)
    return active_paths


def _read_active_files(directory: Path) -> frozenset[Path]:
    try:
        import deltalake
    except ImportError:
        raise InputError(
            f"{directory}: reading a Delta table requires the extra `delta`. Install it with: "
            "pip install 'amlscore[delta]'"
        ) from None
    try:
        table = deltalake.DeltaTable(directory.resolve())
        paths = frozenset(Path(uri).resolve() for uri in table.file_uris())
        column_mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
        has_deleted_rows = "deletionVectors" in (table.protocol().reader_features or ()) and (
            pl.DataFrame(table.deletion_vectors().read_all()).height > 0
        )
    except (deltalake.exceptions.DeltaError, OSError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"{directory}: the Delta log cannot be read ({cause}).") from None
    if column_mapping != "none":
        raise InputError(
            f"{directory}: Delta column mapping is not supported. Export the table as Parquet."
        )
    if has_deleted_rows:
        raise InputError(
            f"{directory}: Delta deletion vectors are not supported. Rewrite the affected files "
            "with REORG TABLE ... APPLY (PURGE), or export the table as Parquet."
        )
    for path in sorted(paths):
        if not (path.is_relative_to(directory.resolve()) and path.is_file()):
            raise InputError(
                f"{directory}: the Delta log lists {path}, which is not in this directory. Copy "
                "the complete table, or export it as Parquet."
            )
    return paths
