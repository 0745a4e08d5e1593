"""Counter-based random numbers: each depends only on a key and an index, not on earlier draws."""

import hashlib

from numba import float32, int32

from amlscore.core.jit.decorators import internal_kernel
from amlscore.core.jit.intrinsics import mix_uint32


def derive_random_key(seed: int, purpose: str, round_index: int) -> int:
    """Hash the arguments to a 32-bit key. Renaming a `purpose` changes every trained model."""
    digest = hashlib.blake2s(f"{seed} {purpose} {round_index}".encode(), digest_size=4).digest()
    return int.from_bytes(digest)


@internal_kernel
def draw_uniform(key: int, index: int) -> float:
    """Return a float32 in [0, 1)."""
    return float32(int32(mix_uint32(index, key) >> 8)) * float32(2**-24)
