"""Conventions for the arrays that feature kernels take."""

from typing import Any

import numpy as np

type Record = Any  # an element of a structured array; kernels access its fields as attributes

NONE = -1  # an absent index or code


def as_readonly(array: np.ndarray) -> np.ndarray:
    """Return a read-only view. Polars returns either kind, and Numba compiles a kernel for each."""
    view = array.view()
    view.flags.writeable = False
    return view
