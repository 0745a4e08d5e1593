"""A directory that keeps prepared chunks between scoring runs."""

import contextlib
from datetime import datetime, timedelta
from pathlib import Path
from typing import Self

from amlscore.core.time_units import EPOCH, to_microseconds
from amlscore.ingest.prepared.chunk import PreparedChunk

# A load that exceeds the retention by more than this is a backfill. Its rest is not cached.
_MAX_SCORED_PERIOD = timedelta(days=31)


class ChunkCache:
    """A context manager. After a successful run, it deletes the files that the next will not read.

    `retention` is the history that a run loads before its first scored row. The caller must hold a
    lock on `directory`, which is created on first use.
    """

    def __init__(self, directory: Path, retention: timedelta) -> None:
        self.directory = directory.absolute()
        self._retention = retention
        self._retained_paths: set[Path] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        if exception_type or not self.directory.is_dir():
            return
        for path in set(self.directory.iterdir()) - self._retained_paths:
            path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # It is not empty.
            self.directory.rmdir()

    def get_max_first_time(self, since: datetime) -> int:
        """Return the microseconds after which a chunk of a load from `since` is not cached."""
        return to_microseconds(since - EPOCH + self._retention + _MAX_SCORED_PERIOD)

    def retain_chunks(self, chunks: list[PreparedChunk], current_time: datetime | None) -> None:
        """Of the latest load's `chunks`, keep those within the retention before `current_time`."""
        min_time = to_microseconds((current_time or EPOCH) - EPOCH - self._retention)
        self._retained_paths = {
            chunk.path for chunk in chunks if chunk.metadata.last_time >= min_time
        }
