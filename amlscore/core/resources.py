"""The CPU cores and the memory that this process may use."""

import contextlib
import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")


@cache
def get_available_cores() -> int:
    """Return the number of cores within the affinity mask and every cgroup CPU quota."""
    core_count = os.process_cpu_count() or 1
    for directory in _iter_cgroup_directories("cpu"):
        match _read_limits(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                core_count = min(core_count, math.ceil(quota / period))
    return core_count


def get_thread_count(requested: int = 0) -> int:
    """Return `requested` (0 or less: no limit), capped by the cores and by NUMBA_NUM_THREADS."""
    limits = [requested, int(os.environ.get("NUMBA_NUM_THREADS") or 0), get_available_cores()]
    return min(limit for limit in limits if limit > 0)


def get_available_memory() -> int:
    """Return the physical memory or the lowest cgroup memory limit, in bytes."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for directory in _iter_cgroup_directories("memory"):
        limits += _read_limits(directory, "memory.max", "memory.limit_in_bytes")
    return min(limits)


def _iter_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the cgroups of this process for `controller` with their ancestors, in v1 and v2."""
    try:
        memberships = _CGROUP_MEMBERSHIP_FILE.read_text().splitlines()
    except OSError:  # The platform has no cgroups.
        return
    for membership in memberships:
        _, controllers, cgroup_path = membership.split(":", maxsplit=2)
        if not controllers:
            mount_point = _CGROUP_ROOT
        elif controller in controllers.split(","):
            mount_point = _CGROUP_ROOT / controller
        else:
            continue
        relative_path = Path(cgroup_path.lstrip("/"))
        for ancestor in (relative_path, *relative_path.parents):
            yield mount_point / ancestor


def _read_limits(directory: Path, *file_names: str) -> list[int]:
    """Return the integers in the readable files. "max" and -1 mean unlimited, and are omitted."""
    tokens = []
    for file_name in file_names:
        with contextlib.suppress(OSError):
            tokens += (directory / file_name).read_text().split()
    return [int(token) for token in tokens if token.isdigit()]
