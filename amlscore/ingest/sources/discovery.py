"""Expands the paths of a config into files, and detects files that change during a run."""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path, PurePath
from typing import NamedTuple
from urllib.parse import unquote

from amlscore.core.errors import InputError
from amlscore.ingest.sources.delta_tables import drop_removed_files

# Files that writers create beside their data: markers, checksums, locks and partial files.
_HIDDEN_PREFIXES = (".", "_", "~$")
_IGNORED_SUFFIXES = (".crc", ".md5", ".sha256", ".done", ".tmp", ".part", ".partial", ".filepart")
_DOCUMENT_SUFFIXES = (".md", ".json", ".yaml", ".yml", ".log", ".pdf")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class InputFile:
    """Statistics of one transactions file in one load."""

    path: Path
    size_bytes: int
    row_count: int
    rows_read: int  # the other rows are outside the period, and were skipped
    rows_before: int  # earlier than the period, whether read or skipped
    first_timestamp: datetime | None  # the earliest among the rows that were read
    is_input: bool  # named in --input
    modified_ns: int


class _FileVersion(NamedTuple):
    inode: int
    size: int
    modified_ns: int


class FileSnapshot:
    """The version of each file before a run first opens it. Files are opened several times."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.versions = {path: _read_version(path) for path in paths}

    def check_unchanged(self, paths: Iterable[Path]) -> None:
        """Raise InputError if one of the recorded `paths` has been modified or replaced since."""
        for path in paths:
            if path in self.versions and _read_version(path) != self.versions[path]:
                raise _build_changed_error(path)

    @contextmanager
    def guard_reads(self, paths: Iterable[Path]) -> Iterator[None]:
        """Check `paths` on exit, also after an error, which a replaced file may have caused."""
        try:
            yield
        finally:
            self.check_unchanged(paths)


def _read_version(path: Path) -> _FileVersion:
    try:
        status = path.stat()
    except FileNotFoundError:
        raise _build_changed_error(path) from None
    return _FileVersion(status.st_ino, status.st_size, status.st_mtime_ns)


def _build_changed_error(path: Path) -> InputError:
    return InputError(
        f"{path}: the file was modified, replaced or removed during the run, so no result was "
        "written. Run the command again when the export has finished."
    )


def list_files(paths: Iterable[Path], key: str) -> list[Path]:
    """Return each distinct file that the files, directories and globs in `paths` match.

    `key` is the config key or option that error messages name.
    """
    files: dict[tuple[int, int], Path] = {}
    try:
        for path in paths:
            matches = sorted(_expand_path(Path(path)))
            if matches != [Path(path)]:
                matches = drop_removed_files(matches)
            if not matches:
                raise InputError(f"{path}: no data file found there. Check {key}.")
            for file in matches:
                files.setdefault(get_file_id(file), file)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}. Check {key}.") from None
    return list(files.values())


def get_file_id(path: Path) -> tuple[int, int]:
    """Return the device and inode of `path`, which all links to one file share."""
    status = path.stat()
    return status.st_dev, status.st_ino


def parse_partition_values(path: Path) -> dict[str, str | None]:
    """Return the column values that Hive-style directories such as `bank=0012` give to `path`."""
    pairs = (directory.split("=", 1) for directory in path.parts[:-1] if "=" in directory)
    return {unquote(key): None if text == _HIVE_NULL else unquote(text) for key, text in pairs}


def is_data_file(path: PurePath) -> bool:
    """Whether a directory or an archive contributes the file at the relative `path`."""
    is_document = path.name.lower().endswith(_DOCUMENT_SUFFIXES)
    return not (is_document or any(map(_is_ignored, path.parts)))


def _expand_path(path: Path) -> Iterator[Path]:
    if path.exists():
        yield from _walk_path(path)
        return
    # The existing prefix is literal, so a directory may have a bracket in its name.
    root = next(parent for parent in path.parents if parent.exists())
    pattern = str(path.relative_to(root))
    for match in map(Path, glob.glob(pattern, root_dir=root, recursive=True)):  # noqa: PTH207
        if not any(map(_is_ignored, set(match.parts) - set(path.parts))):
            yield from _walk_path(root / match)


def _walk_path(path: Path) -> Iterator[Path]:
    """Yield `path` if it is a file, and otherwise the data files below it."""
    if not path.is_dir():
        yield path
        return
    with os.scandir(path) as entries:
        for entry in entries:
            if _is_ignored(entry.name):
                continue
            if entry.is_dir():
                yield from _walk_path(Path(entry))
            elif is_data_file(PurePath(entry.name)):
                yield Path(entry)


def _is_ignored(name: str) -> bool:
    is_hidden = name.startswith(_HIDDEN_PREFIXES) and "=" not in name
    return is_hidden or name.lower().endswith(_IGNORED_SUFFIXES)
