"""The lock-free protocol by which threads share the split search within one tree.

The leader thread publishes an epoch, which names up to two leaves. Each column block of an epoch is
a task, which any thread can acquire. The leader acquires all remaining tasks itself, so it waits
only for tasks in progress, and never for a thread that the operating system has not scheduled.
"""

from enum import IntEnum

import numpy as np
from numba import uint32

from amlscore.core.jit.decorators import internal_kernel
from amlscore.core.jit.intrinsics import (
    CACHE_LINE_BYTES,
    atomic_add,
    atomic_load,
    atomic_max,
    hint_spin_wait,
    sleep_microseconds,
)

FINAL_EPOCH = 2**62  # the tree is complete
NO_LEAF = -1

_SLOT_SPACING = 2 * CACHE_LINE_BYTES // 8  # CPUs prefetch cache lines in pairs
_MAX_SPIN_COUNT = 4000  # about 0.1 ms, after which a waiting thread sleeps between polls


class Slot(IntEnum):
    """Indices into the int64 array `shared_state`."""

    EPOCH = 0
    SMALLER_LEAF = 1
    LARGER_LEAF = 2
    COMPLETED_TASK_COUNT = _SLOT_SPACING  # over all epochs
    FIRST_TASK_EPOCH = 2 * _SLOT_SPACING  # for each task, the last epoch in which it was acquired


def allocate_shared_state(task_count: int) -> np.ndarray:
    """Return the initial state for `task_count` tasks per epoch. Zero it before each tree."""
    return np.zeros(Slot.FIRST_TASK_EPOCH + task_count * _SLOT_SPACING, np.int64)


@internal_kernel
def set_epoch_leaves(shared_state: np.ndarray, smaller_leaf: int, larger_leaf: int) -> None:
    """Set the leaves of the next epoch, either of which may be NO_LEAF."""
    shared_state[Slot.SMALLER_LEAF.value] = smaller_leaf
    shared_state[Slot.LARGER_LEAF.value] = larger_leaf


@internal_kernel
def publish_epoch(shared_state: np.ndarray, epoch: int) -> None:
    atomic_max(shared_state, Slot.EPOCH, epoch)


@internal_kernel
def try_acquire_task(shared_state: np.ndarray, task: int, epoch: int) -> bool:
    """Return whether this thread is the first to acquire `task` in `epoch`."""
    return atomic_max(shared_state, Slot.FIRST_TASK_EPOCH + task * _SLOT_SPACING, epoch) < epoch


@internal_kernel
def mark_task_completed(shared_state: np.ndarray) -> None:
    atomic_add(shared_state, Slot.COMPLETED_TASK_COUNT, 1)


@internal_kernel
def wait_until_at_least(shared_state: np.ndarray, slot: Slot, min_value: int) -> int:
    """Wait until `shared_state[slot] >= min_value`, and return that element."""
    spin_count = 0
    while atomic_load(shared_state, slot) < min_value:
        hint_spin_wait()
        spin_count += 1
        if spin_count > _MAX_SPIN_COUNT:
            sleep_microseconds(uint32(20))
    return atomic_load(shared_state, slot)
