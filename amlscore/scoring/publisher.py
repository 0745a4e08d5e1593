"""Locks an output directory, and publishes a run in it atomically.

A run is staged inside the state directory, committed in the state, and only then renamed into the
output directory. After an interruption, a staged directory is therefore either committed, and is
published by the next run, or uncommitted, and is deleted. No run reads a published directory.
"""

import contextlib
import shutil
import stat
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from amlscore.core.atomic_files import sync_path
from amlscore.core.errors import AmlscoreError, BusyError
from amlscore.core.warning_collector import RunLogger
from amlscore.output.settings import OutputSettings
from amlscore.scoring.state.store import STATE_DIRECTORY, ScoringState

log = RunLogger(__name__)

_LOCK_FILE = "lock"
_CACHE_DIRECTORY = "cache"


class RunPublisher:
    """Publishes runs in `settings.dir`, whose lock the caller holds.

    `state` is the state that the previous run committed. `recovered_directory` is that run's
    directory if it was still unpublished.
    """

    def __init__(self, settings: OutputSettings) -> None:
        self._settings = settings
        self.state = ScoringState.read(settings.dir)
        self.recovered_directory = self._publish_committed_run(self.state)
        if self.recovered_directory:
            log.warning(
                "Published %s, which an interrupted run had completed.", self.recovered_directory
            )

    @property
    def cache_directory(self) -> Path:
        """A directory beside the state, for files that may be deleted between runs."""
        return self.state.directory / _CACHE_DIRECTORY

    def stage_run(
        self, state: ScoringState, last_timestamp: datetime | None
    ) -> tuple[ScoringState, Path]:
        """Return `state` with the name of the next run, and that run's empty staging directory."""
        suffix = f"-{last_timestamp.date()}" if last_timestamp else ""
        run_number = state.metadata.run_number
        while True:
            run_number += 1
            run_name = f"run-{run_number:06}{suffix}"
            if not (self._settings.dir / run_name).exists():
                break
        directory = state.directory / run_name
        directory.mkdir(mode=0o700)
        return state.with_metadata(run_number=run_number, run_name=run_name), directory

    def publish_run(self, state: ScoringState) -> Path | None:
        """Commit `state`. If it has a staged run, publish that and return its directory."""
        if staged_directory := _find_staged_directory(state):
            self._sync_run_files(staged_directory)
        return self._publish_committed_run(state.commit())

    def _sync_run_files(self, directory: Path) -> None:
        """Set the permissions of `directory` and of everything in it, and write it to disk."""
        file_mode = 0o640 if self._settings.group_readable else 0o600
        for path in [*directory.rglob("*"), directory]:
            if path.is_dir():
                _set_directory_mode(path, self._settings)
            else:
                path.chmod(file_mode)
            sync_path(path)

    def _publish_committed_run(self, state: ScoringState) -> Path | None:
        run_directory = None
        if staged_directory := _find_staged_directory(state):
            run_directory = staged_directory.rename(self._settings.dir / staged_directory.name)
            sync_path(self._settings.dir)
        _delete_stale_files(state)
        return run_directory


@contextlib.contextmanager
def open_publisher(settings: OutputSettings) -> Iterator[RunPublisher]:
    """Lock `settings.dir` and yield its publisher. Raises BusyError if another run has the lock.

    The operating system holds the lock, and releases it however the process ends.
    """
    state_directory = settings.dir / STATE_DIRECTORY
    _create_output_directory(settings)
    state_directory.mkdir(0o700, exist_ok=True)
    lock = FileLock(state_directory / _LOCK_FILE, blocking=False, mode=0o600)
    try:
        lock.acquire()
    except Timeout:
        raise BusyError(f"Another run is active in {settings.dir}. Try again later.") from None
    try:
        yield RunPublisher(settings)
    except BaseException:
        # The next run would also delete them, but the failure may be a full disk.
        with contextlib.suppress(AmlscoreError, OSError):
            _delete_stale_files(ScoringState.read(settings.dir))
        raise
    finally:
        lock.release()


def _create_output_directory(settings: OutputSettings) -> None:
    for directory in [*reversed(settings.dir.parents), settings.dir]:
        if not directory.exists():
            directory.mkdir(0o700, exist_ok=True)
            _set_directory_mode(directory, settings)


def _set_directory_mode(directory: Path, settings: OutputSettings) -> None:
    """Unlike the mode of `mkdir`, this ignores the umask. An inherited setgid bit is kept."""
    mode = 0o750 if settings.group_readable else 0o700
    directory.chmod(mode | (directory.stat().st_mode & stat.S_ISGID))


def _find_staged_directory(state: ScoringState) -> Path | None:
    run_name = state.metadata.run_name
    if run_name and (state.directory / run_name).is_dir():
        return state.directory / run_name
    return None


def _delete_stale_files(state: ScoringState) -> None:
    """Delete everything in the state directory that `state` does not refer to."""
    referenced_paths = {*state.files, _find_staged_directory(state), state.directory / _LOCK_FILE}
    referenced_paths.add(state.directory / _CACHE_DIRECTORY)
    # Sorted, so that days-1.parquet is deleted before the files that mark it as uncommitted.
    for path in sorted(set(state.directory.iterdir()) - referenced_paths):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
