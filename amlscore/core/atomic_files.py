"""Atomic replacement of a set of files, and checks of their destinations."""

import contextlib
import errno
import mmap
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO

from amlscore.core.errors import AmlscoreError, ConfigError


def check_writable(path: Path) -> None:
    """Raise ConfigError if the file `path` cannot be created. Call it before the work starts."""
    if path.is_dir():
        raise ConfigError(f"{path} is a directory. Specify a file.")
    directory = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not (directory.is_dir() and os.access(directory, os.W_OK | os.X_OK)):
        raise ConfigError(f"Cannot write {path}: {directory} is not a writable directory.")


def check_absent(path: Path, *, force: bool) -> None:
    """Raise ConfigError unless `path` is writable, and is either new or `force` is set."""
    check_writable(path)
    if os.path.lexists(path) and not force:
        raise ConfigError(f"{path} exists. Name another file, or add --force to replace it.")


def check_replaceable(path: Path, signature: re.Pattern[bytes], description: str) -> None:
    """Raise ConfigError unless `path` is writable, and is new, empty or an earlier output.

    An earlier output contains `signature`. `description` names its kind, such as "a report".
    """
    check_writable(path)
    if not path.exists():
        return
    if path.is_file():
        if not path.stat().st_size:
            return
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if signature.search(data):
                return
    raise ConfigError(
        f"This would overwrite {path}, which is not {description} that amlscore wrote. Move it, "
        "or choose another path."
    )


def write_files_atomically(contents: Mapping[Path, bytes | Callable[[BinaryIO], object]]) -> None:
    """Replace all the files in `contents` or, after an error or a signal, none.

    The first path is the primary file, which is never missing; the others describe it. After a
    kill, some of those may be missing, but none coexists with a primary file of another run.
    Files are readable by this user alone. A content that is too large to hold in memory is a
    function that writes it to the open file.
    """
    with contextlib.ExitStack() as cleanup:
        try:
            staged_paths = {}
            for path, content in contents.items():
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                staged_paths[path] = _create_temporary_file(path, cleanup)
                with staged_paths[path].open("wb") as file:
                    if isinstance(content, bytes):
                        file.write(content)
                    else:
                        content(file)
                    file.flush()
                    os.fsync(file.fileno())
            primary_path, *secondary_paths = contents
            with contextlib.ExitStack() as rollback:
                for path in filter(Path.exists, secondary_paths):
                    rollback.callback(_copy_to_backup(path, cleanup).replace, path)
                    path.unlink()
                for path, staged_path in staged_paths.items():
                    if not path.exists():
                        rollback.callback(path.unlink, missing_ok=True)
                    elif path == primary_path and secondary_paths:
                        rollback.callback(_copy_to_backup(path, cleanup).replace, path)
                    staged_path.replace(path)
                rollback.pop_all()
            for directory in {path.parent for path in contents}:
                sync_path(directory)
        except OSError as error:
            raise AmlscoreError(f"Cannot write {path}: {error.strerror}.") from error


def _create_temporary_file(path: Path, cleanup: contextlib.ExitStack) -> Path:
    """Create a hidden, private file in the directory of `path`, which `cleanup` removes."""
    descriptor, name = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    cleanup.callback(Path(name).unlink, missing_ok=True)
    os.close(descriptor)
    return Path(name)


def _copy_to_backup(path: Path, cleanup: contextlib.ExitStack) -> Path:
    backup_path = _create_temporary_file(path, cleanup)
    shutil.copy2(path, backup_path)
    return backup_path


def sync_path(path: Path) -> None:
    """Write the content of the file `path`, or the entries of the directory `path`, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network and FUSE file systems cannot sync a directory.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP) or not path.is_dir():
            raise
    finally:
        os.close(descriptor)
