"""Decorators that compile kernels with Numba.

Callers allocate every array, so kernels are compiled without reference counting (`_nrt=False`).
That shortens compilation, and threads that share an array do not contend for its counter.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba

from amlscore.core.jit.cache import enable_cache

_DEFAULT_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile `function` on its first call and cache it on disk. It runs without the GIL.

    Division by zero follows NumPy's rules. `options` are passed to `numba.njit`.
    """
    if function is None:
        return partial(kernel, **options)
    dispatcher = numba.njit(function, **_DEFAULT_OPTIONS | {"nogil": True} | options)
    if not numba.config.DISABLE_JIT:
        enable_cache(dispatcher)
    return dispatcher


def internal_kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a `function` that only kernels call. Omitting the Python wrapper compiles faster."""
    if function is None:
        return partial(internal_kernel, **options)
    return numba.njit(function, **_DEFAULT_OPTIONS | {"no_cpython_wrapper": True} | options)
