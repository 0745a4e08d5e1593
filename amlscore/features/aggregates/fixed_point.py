"""Exact sums of amounts.

Amounts are summed as integers, so a window's sum depends only on the postings in it, and not on the
order in which they entered and left. That makes a daily run equal to a backfill, bit for bit.

If an entity's sum may overflow 64 bits, kernels keep a *wide* sum: one integer for the low 32 bits
of the amounts, and one in the array `high_sums` for the other bits. Neither overflows, since an
amount has at most 47 bits and a partition fewer than 2**31 postings. Otherwise `high_sums` is None,
and Numba compiles the kernel without the additional work.
"""

import numpy as np

from amlscore.core.jit.decorators import internal_kernel

FIXED_POINT_SCALE = 1_024  # integer units per normalized amount
_LOW_BITS = 32
_LOW_MASK = 2**_LOW_BITS - 1

type HighSums = np.ndarray | None


def needs_wide_sums(max_amount: float, max_posting_count: int) -> bool:
    """Return whether a sum of that many normalized amounts may overflow a 64-bit integer."""
    return max_amount * FIXED_POINT_SCALE * max_posting_count > 2**62


@internal_kernel(forceinline=True)
def to_fixed_point(amount: float) -> int:
    return int(np.float64(amount) * FIXED_POINT_SCALE + 0.5)


@internal_kernel(forceinline=True)
def add_high_bits(high_sums: HighSums, index: int, sign: int, amount: int) -> int:
    """Add the high bits of `sign * amount` to `high_sums[index]`, and return the remainder."""
    if high_sums is None:
        return sign * amount
    high_sums[index] += sign * (amount >> _LOW_BITS)
    return sign * (amount & _LOW_MASK)


@internal_kernel(forceinline=True)
def reset_high_sum(high_sums: HighSums, index: int) -> None:
    if high_sums is not None:
        high_sums[index] = 0


@internal_kernel(forceinline=True)
def combine_sum(low_sum: int, high_sums: HighSums, index: int) -> float:
    """Return the fixed-point sum whose high bits are in `high_sums[index]`, as a float64."""
    if high_sums is None:
        return np.float64(low_sum)
    # After the carry both terms are exact, so the result is rounded once, like a narrow sum.
    return (low_sum & _LOW_MASK) + (high_sums[index] + (low_sum >> _LOW_BITS)) * 2.0**_LOW_BITS
