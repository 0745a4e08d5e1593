"""The division of `runtime.memory_limit` between the stages of a run."""

from amlscore.core.errors import ConfigError
from amlscore.runtime.settings import BASE_MEMORY_BYTES, RuntimeSettings

# Fractions of `MemoryBudget.total_bytes`.
STORED_FRAMES_FRACTION = 0.15  # frames that `Workspace.store_frame` keeps in memory
TRAINING_BINS_FRACTION = 0.35  # at the peak, when the engine holds two copies

# Fractions of `MemoryBudget.task_bytes`.
AGGREGATE_FEATURES_FRACTION = 0.12  # the aggregate features of a partition that is not spilled
POSTINGS_FRACTION = 0.17
SPILL_BUFFER_FRACTION = 0.08
GRAPH_FRACTION = 0.3
EXTRA_COLUMNS_FRACTION = 0.04  # reading them takes three times this

_PEAK_FRACTION = 0.875  # an upper bound on the sum of the fractions that are in use at one time
_MAX_RESERVED_FRACTION = 0.7  # of the limit, less the base memory of the processes
_NEGLIGIBLE_BYTES = 16_000_000  # covered by BASE_MEMORY_BYTES


class MemoryBudget:
    """Stages size their buffers from the budget, and reserve what they cannot spill to disk."""

    def __init__(self, settings: RuntimeSettings) -> None:
        self.limit_bytes = settings.get_memory_limit()
        self._worker_count = settings.workers
        self._reservations: dict[str, int] = {}

    @property
    def total_bytes(self) -> int:
        """The budget of the run: the limit, or less if processes and reservations take much."""
        free_bytes = self._available_bytes - sum(self._reservations.values())
        return min(self.limit_bytes, int(free_bytes / _PEAK_FRACTION))

    @property
    def task_bytes(self) -> int:
        """The budget of one process. Local workers share the total; remote workers each have it."""
        return self.total_bytes // max(self._worker_count, 1)

    @property
    def _base_bytes(self) -> int:
        return BASE_MEMORY_BYTES * (self._worker_count + 1)

    @property
    def _available_bytes(self) -> int:
        if self.limit_bytes <= BASE_MEMORY_BYTES:  # Invalid in a config. It sizes only the data.
            return self.limit_bytes
        return max(self.limit_bytes - self._base_bytes, self.limit_bytes // 5)

    def check_allocation(self, byte_count: int, description: str, hint: str = "") -> None:
        """Raise ConfigError unless `byte_count` bytes, which cannot be spilled, fit in the limit.

        `description` is the subject of the error message, and `hint` a fix besides a higher limit.
        """
        required_bytes = (byte_count + sum(self._reservations.values())) / _MAX_RESERVED_FRACTION
        if byte_count <= _NEGLIGIBLE_BYTES or required_bytes <= self._available_bytes:
            return
        gigabytes = (required_bytes + self._base_bytes) / 1e9 + 0.05
        alternative = f", or {hint}" if hint else ""
        raise ConfigError(
            f"{description} needs a runtime.memory_limit of at least {gigabytes:.1f}GB. "
            f"Increase it{alternative}."
        )

    def reserve_bytes(self, name: str, byte_count: int, description: str, hint: str = "") -> None:
        """Call `check_allocation`, and reserve the bytes until the next call with this `name`."""
        self._reservations.pop(name, None)
        self.check_allocation(byte_count, description, hint)
        if byte_count > _NEGLIGIBLE_BYTES:
            self._reservations[name] = byte_count
