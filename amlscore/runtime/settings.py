"""The `runtime` section of the config."""

from typing import Self

from pydantic import ByteSize, Field, model_validator

from amlscore.core.resources import get_available_memory
from amlscore.core.settings import ConfigPath, Settings

_DEFAULT_LIMIT_FRACTION = 0.6  # of the memory of the machine or container
BASE_MEMORY_BYTES = 300_000_000  # of one process: the interpreter, libraries and compiled kernels
MIN_PROCESS_MEMORY_BYTES = 750_000_000


class RuntimeSettings(Settings):
    memory_limit: ByteSize | None = None
    workers: int = Field(default=0, ge=0, le=256)
    scheduler: str | None = None
    scratch_dir: ConfigPath | None = None

    @model_validator(mode="after")
    def _validate_cluster_options(self) -> Self:
        if self.scheduler and self.workers:
            raise ValueError("set either workers or scheduler, not both")
        if self.scheduler and not self.scratch_dir:
            raise ValueError("scheduler requires scratch_dir, a directory that all workers share")
        return self

    def check_memory_limit(self) -> None:
        """Raise ValueError if `memory_limit` is too low for the processes of a command."""
        min_bytes = MIN_PROCESS_MEMORY_BYTES * (2 + self.workers) // 2
        if self.memory_limit is not None and self.memory_limit < min_bytes:
            condition = f" with {self.workers} workers" if self.workers else ""
            raise ValueError(f"memory_limit must be at least {min_bytes // 10**6}MB{condition}")

    def get_memory_limit(self) -> int:
        """Return `memory_limit` or its default, in bytes."""
        return self.memory_limit or int(_DEFAULT_LIMIT_FRACTION * get_available_memory())
