"""Large arrays that are reused between partitions.

The operating system takes longer to provide new pages than the kernels take to fill them.
"""

import math
import threading
from collections.abc import Hashable

import numpy as np

_GROWTH_FACTOR = 1.25  # Pages that are never written use no memory.


class BufferPool:
    def __init__(self) -> None:
        self._buffers: dict[Hashable, np.ndarray] = {}

    def get_array(self, key: Hashable, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Return an uninitialized array that is valid until the next call with this `key`."""
        byte_count = math.prod(shape) * dtype.itemsize
        buffer = self._buffers.get(key)
        if buffer is None or len(buffer) < byte_count:
            buffer = np.empty(int(byte_count * _GROWTH_FACTOR), np.uint8)
            self._buffers[key] = buffer
        return buffer[:byte_count].view(dtype).reshape(shape)

    def get_thread_array(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Return an array that is valid until the calling thread's next call with this `name`."""
        return self.get_array((name, threading.get_ident()), shape, dtype)

    def clear(self) -> None:
        self._buffers.clear()
