"""Linear-time kernels over sorted postings.

A range is `starts[i]` up to `ends[i]` (exclusive). Both arrays must be non-decreasing, which
lets each kernel slide one window over the values. `is_valid` marks the values that count.
"""

import numpy as np

from amlscore.core.jit.decorators import kernel

_allocating_kernel = kernel(_nrt=True)  # these kernels allocate their results

# A sum is held as two integers: thousands, and the remainder in units of 1e-8. Neither overflows
# for ninety million values of 1e14.
MAX_SUMMAND = 1e15
_THOUSAND = 1_000
_UNITS = 100_000_000
_UNITS_PER_THOUSAND = _THOUSAND * _UNITS
_MAX_EXACT_THOUSANDS = 2**53 // _UNITS_PER_THOUSAND - 1


@_allocating_kernel
def sort_by_code(codes: np.ndarray, code_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Stable counting sort that drops negative `codes`.

    Returns the sorted indices, and each code's offset in them, with shape `(code_count + 1,)`.
    """
    offsets = np.zeros(code_count + 1, np.int64)
    for code in codes:
        if code >= 0:
            offsets[code + 1] += 1
    for code in range(code_count):
        offsets[code + 1] += offsets[code]
    order = np.empty(offsets[code_count], np.uint32)
    cursors = offsets.copy()
    for index in range(len(codes)):
        code = codes[index]
        if code >= 0:
            order[cursors[code]] = index
            cursors[code] += 1
    return order, offsets


@_allocating_kernel
def encode_hashes(hashes: np.ndarray) -> tuple[np.ndarray, int]:
    """Number the distinct uint64 `hashes` by first occurrence. Returns (codes, code count)."""
    slot_count = 2
    while slot_count < 2 * len(hashes):
        slot_count *= 2
    slots = np.zeros(slot_count, np.int32)  # a code plus one, with linear probing
    distinct_hashes = np.empty(len(hashes), np.uint64)
    codes = np.empty(len(hashes), np.int32)
    code_count = 0
    for index in range(len(hashes)):
        value = hashes[index]
        slot = np.int64(value >> np.uint64(16)) & (slot_count - 1)
        while slots[slot] and distinct_hashes[slots[slot] - 1] != value:
            slot = (slot + 1) & (slot_count - 1)
        if not slots[slot]:
            distinct_hashes[code_count] = value
            code_count += 1
            slots[slot] = code_count
        codes[index] = slots[slot] - 1
    return codes, code_count


@_allocating_kernel
def find_range_starts(
    groups: np.ndarray, times: np.ndarray, ends: np.ndarray, start_times: np.ndarray
) -> np.ndarray:
    """For each range, find the first index in the group of `ends[i] - 1` at `start_times[i]`."""
    starts = np.empty(len(ends), np.int64)
    start = 0
    for index in range(len(ends)):
        group = groups[ends[index] - 1]
        while groups[start] != group or times[start] < start_times[index]:
            start += 1
        starts[index] = start
    return starts


@_allocating_kernel
def count_ranges(is_valid: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Count the valid values of each range."""
    prefix_counts = np.zeros(len(is_valid) + 1, np.int32)
    for index in range(len(is_valid)):
        prefix_counts[index + 1] = prefix_counts[index] + is_valid[index]
    counts = np.empty(len(ends), np.int64)
    for index in range(len(ends)):
        counts[index] = prefix_counts[ends[index]] - prefix_counts[starts[index]]
    return counts


@_allocating_kernel
def sum_ranges(
    values: np.ndarray, is_valid: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """Sum each range in integers, so that a sum does not depend on what precedes its range.

    Each value counts with 15 significant digits and at most 8 decimals, and its magnitude must
    not exceed `MAX_SUMMAND`.
    """
    # Prefix sums may wrap around; their differences are still exact.
    prefix_sums = np.zeros((len(values) + 1, 2), np.int64)
    for index in range(len(values)):
        value = values[index] if is_valid[index] else 0.0
        step = 1  # the value's last significant digit, in units
        scale = float(_UNITS)
        while abs(value) * scale >= 1e15 and step < _UNITS:
            step *= 10
            scale /= 10.0
        thousands = np.int64(value * 0.001)
        units = np.int64(np.rint((value - thousands * float(_THOUSAND)) * scale)) * step
        prefix_sums[index + 1, 0] = prefix_sums[index, 0] + thousands
        prefix_sums[index + 1, 1] = prefix_sums[index, 1] + units
    sums = np.empty(len(ends), np.float64)
    for index in range(len(ends)):
        thousands = prefix_sums[ends[index], 0] - prefix_sums[starts[index], 0]
        units = prefix_sums[ends[index], 1] - prefix_sums[starts[index], 1]
        carry = units // _UNITS_PER_THOUSAND
        thousands += carry
        units -= carry * _UNITS_PER_THOUSAND
        if abs(thousands) <= _MAX_EXACT_THOUSANDS:  # one correctly rounded division
            sums[index] = (thousands * _UNITS_PER_THOUSAND + units) / _UNITS
        else:
            sums[index] = thousands * float(_THOUSAND) + units / _UNITS
    return sums


@_allocating_kernel
def find_range_maxima(
    values: np.ndarray, is_valid: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """Return the index of each range's largest valid value, or -1 if it has none."""
    queue = np.empty(len(values), np.int32)  # indices whose values decrease from head to tail
    head = 0
    tail = 0
    position = 0
    maxima = np.empty(len(ends), np.int64)
    for index in range(len(ends)):
        position = max(position, starts[index])
        while position < ends[index]:
            if is_valid[position]:
                while tail > head and values[queue[tail - 1]] <= values[position]:
                    tail -= 1
                queue[tail] = position
                tail += 1
            position += 1
        while head < tail and queue[head] < starts[index]:
            head += 1
        maxima[index] = queue[head] if head < tail else -1
    return maxima


@_allocating_kernel
def count_distinct_in_ranges(
    codes: np.ndarray, code_count: int, is_valid: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """Count the distinct valid `codes`, each below `code_count`, in each range."""
    occurrences = np.zeros(code_count, np.int32)
    start = 0
    end = 0
    distinct_count = 0
    counts = np.empty(len(ends), np.int64)
    for index in range(len(ends)):
        while end < ends[index]:
            if is_valid[end]:
                distinct_count += occurrences[codes[end]] == 0
                occurrences[codes[end]] += 1
            end += 1
        while start < starts[index]:
            if is_valid[start]:
                occurrences[codes[start]] -= 1
                distinct_count -= occurrences[codes[start]] == 0
            start += 1
        counts[index] = distinct_count
    return counts


@_allocating_kernel
def select_disjoint_ranges(
    preferred_starts: np.ndarray, alternative_starts: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """Greedily choose, for each of `ends`, a start at or after the last chosen range's end.

    A start of -1 is not available. Returns the chosen starts, with -1 where neither fits.
    """
    starts = np.full(len(ends), -1, np.int64)
    last_end = 0
    for index in range(len(ends)):
        if preferred_starts[index] >= last_end:
            starts[index] = preferred_starts[index]
        elif alternative_starts[index] >= last_end:
            starts[index] = alternative_starts[index]
        else:
            continue
        last_end = ends[index]
    return starts
