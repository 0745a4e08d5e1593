"""A run's memory budget, and a private scratch directory for the frames that exceed it."""

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Self

import polars as pl
from filelock import FileLock

from amlscore.runtime.column_file import ColumnFile, can_store_columns, write_column_file
from amlscore.runtime.dask_cluster import DaskCluster
from amlscore.runtime.memory_budget import STORED_FRAMES_FRACTION, MemoryBudget
from amlscore.runtime.settings import RuntimeSettings
from amlscore.runtime.stored_frame import StoredFrame
from amlscore.runtime.string_dictionary import BYTES_PER_ENTRY, StringDictionary

_FILE_BATCH_SIZE = 131_072  # rows
_TEMPORARY_FILE_BATCH_SIZE = 16_384
_STRING_VIEW_BYTES = 16


class Workspace:
    """A context manager. On exit it stops the local workers and deletes the scratch files."""

    def __init__(self, settings: RuntimeSettings | None = None) -> None:
        self.settings = settings or RuntimeSettings()
        self.budget = MemoryBudget(self.settings)
        self._stored_bytes = 0
        self._scratch_directory: Path | None = None
        self._exit_stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def __reduce__(self) -> tuple[type, tuple[RuntimeSettings]]:
        """Pickle only the settings, so that a worker does not own the scratch files."""
        return Workspace, (self.settings,)

    @property
    def is_distributed(self) -> bool:
        return bool(self.settings.workers or self.settings.scheduler)

    @cached_property
    def cluster(self) -> DaskCluster:
        return DaskCluster(self.settings, self.scratch_directory, self._exit_stack)

    @property
    def scratch_directory(self) -> Path:
        """A directory that is created on first use, and that only this user can read."""
        if self._scratch_directory is None:
            parent = (self.settings.scratch_dir or Path(tempfile.gettempdir())).absolute()
            parent.mkdir(parents=True, exist_ok=True)
            prefix = f"amlscore-scratch-{os.getuid()}-"
            _remove_stale_directories(parent, prefix)
            directory = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
            self._exit_stack.callback(shutil.rmtree, directory, ignore_errors=True)
            self._exit_stack.enter_context(FileLock(directory / "lock"))
            (directory / "locked").touch()
            self._scratch_directory = directory
        return self._scratch_directory

    def store_frame(
        self,
        frame: pl.DataFrame,
        *,
        on_disk: bool = False,
        is_temporary: bool = False,
        dictionaries: Mapping[str, StringDictionary] | None = None,
    ) -> StoredFrame:
        """Keep `frame` in memory if the budget allows and no worker needs it, or else in a file.

        `on_disk` forces a file. `is_temporary` means that the frame is read once, in slices, and
        then released, so that compression would cost more than it saves. With `dictionaries`,
        even if empty, a file has random access, and holds the columns that they name as codes.
        """
        frame_bytes = estimate_frame_bytes(frame)
        max_bytes = STORED_FRAMES_FRACTION * self.budget.total_bytes
        if not (on_disk or self.is_distributed) and self._stored_bytes + frame_bytes <= max_bytes:
            self._stored_bytes += frame_bytes
            return StoredFrame(frame, frame.height)
        if dictionaries is not None and frame.height and can_store_columns(frame, dictionaries):
            path = self.scratch_directory / f"{uuid.uuid4().hex}.columns"
            column_file = write_column_file(path, frame.get_columns(), dictionaries)
            self.reserve_dictionary_memory(dictionaries)
            return StoredFrame(column_file, frame.height)
        if pl.String() in frame.dtypes and not is_temporary:
            path = self.scratch_directory / f"{uuid.uuid4().hex}.parquet"
            frame.write_parquet(
                path, compression="lz4", statistics=False, row_group_size=_FILE_BATCH_SIZE
            )
        else:  # Numeric columns are read many times, and compress poorly.
            path = self.scratch_directory / f"{uuid.uuid4().hex}.arrow"
            batch_size = _TEMPORARY_FILE_BATCH_SIZE if is_temporary else _FILE_BATCH_SIZE
            frame.write_ipc(path, record_batch_size=batch_size)
        return StoredFrame(path, frame.height)

    def reserve_dictionary_memory(
        self, dictionaries: Mapping[str, StringDictionary], extra_bytes_per_entry: int = 0
    ) -> None:
        """Raise ConfigError unless `dictionaries`, which cannot be spilled, fit in the budget."""
        if entry_count := sum(map(len, set(dictionaries.values()))):
            self.budget.reserve_bytes(
                "dictionaries",
                entry_count * (BYTES_PER_ENTRY + extra_bytes_per_entry),
                f"Indexing {entry_count:,} or more distinct accounts and identifiers",
            )

    def release_frame(self, stored: StoredFrame) -> None:
        """Free the memory budget or the file of a frame that will not be read again."""
        if isinstance(stored.source, Path):
            stored.source.unlink()
        elif isinstance(stored.source, ColumnFile):
            stored.source.path.unlink()
        else:
            self._stored_bytes -= estimate_frame_bytes(stored.source)


def estimate_frame_bytes(frame: pl.DataFrame) -> int:
    """Return Polars' size estimate, plus the view of each string value, which it omits."""
    view_bytes = _STRING_VIEW_BYTES * frame.height * frame.dtypes.count(pl.String())
    return int(frame.estimated_size()) + view_bytes


def _remove_stale_directories(parent: Path, prefix: str) -> None:
    """Delete the scratch directories of killed runs. They are unlocked, and hold customer data."""
    for marker in parent.glob(f"{prefix}*/locked"):
        with contextlib.suppress(OSError), FileLock(marker.with_name("lock"), blocking=False):
            shutil.rmtree(marker.parent, ignore_errors=True)
