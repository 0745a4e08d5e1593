"""Kernels of `StringDictionary`. They are in a module of their own, so that it imports lazily."""

import numpy as np

from amlscore.core.jit.decorators import kernel
from amlscore.core.jit.intrinsics import prefetch

# An open-addressing table has a power of two of these. `code` is 0 in an empty slot.
SLOT = np.dtype([("hash", "u8"), ("check", "u4"), ("code", "i4")])
_PREFETCH_DISTANCE = 24


@kernel
def assign_codes(
    slots: np.ndarray,
    used_count: int,
    hashes: np.ndarray,
    checks: np.ndarray,
    codes: np.ndarray,
    new_indices: np.ndarray,
) -> int:
    """Write the code of each fingerprint `(hashes[i], checks[i])`, with linear probing.

    An unknown fingerprint gets the next code after `used_count`, and its index is appended to
    `new_indices`. Returns their number. `slots` must have a free slot for each fingerprint.
    """
    mask = np.uint64(len(slots) - 1)
    new_count = 0
    for index in range(len(hashes)):
        prefetch(slots, hashes[min(index + _PREFETCH_DISTANCE, len(hashes) - 1)] & mask)
        check = np.uint32(checks[index])
        position = hashes[index] & mask
        while slots[position].code:
            if slots[position].hash == hashes[index] and slots[position].check == check:
                break
            position = (position + np.uint64(1)) & mask
        slot = slots[position]
        if not slot.code:
            new_indices[new_count] = index
            new_count += 1
            slot.hash = hashes[index]
            slot.check = check
            slot.code = used_count + new_count
        codes[index] = slot.code - 1
    return new_count


@kernel
def copy_slots(source: np.ndarray, destination: np.ndarray) -> None:
    """Insert the used slots of `source` into the empty table `destination`."""
    mask = np.uint64(len(destination) - 1)
    for index in range(len(source)):
        if source[index].code:
            position = source[index].hash & mask
            while destination[position].code:
                position = (position + np.uint64(1)) & mask
            destination[position] = source[index]


@kernel
def find_marked_codes(codes: np.ndarray, is_marked: np.ndarray, indices: np.ndarray) -> int:
    """Write the `indices` at which `is_marked[code + 1]` is true, and return their number."""
    count = 0
    for index in range(len(codes)):
        indices[np.uint64(count)] = index  # Overwritten unless it matches. This avoids a branch.
        count += is_marked[np.uint64(codes[index] + 1)]
    return count
