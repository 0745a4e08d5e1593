"""Gradient statistics: four int32 lanes that kernels load, add and store as one vector.

The same layout serves three purposes, which differ in the payload lane:

- a sampled row, whose payload is its position in the sample;
- a histogram entry, the sum over the rows of one bin, whose payload is meaningless;
- a candidate split, the sum over its left child, whose payload is its split code.

Gradients and hessians are fixed-point integers. Their sums are exact in any order, so histogram
subtraction loses nothing and the model does not depend on the number of threads.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

BLOCK_COLUMNS = 16  # the bundled bins of one row in one column block fill one vector
PREFETCH_DISTANCE = 48  # rows; enough work to hide the latency of main memory


class Lane(IntEnum):
    GRADIENT = 0
    HESSIAN = 1
    COUNT = 2
    PAYLOAD = 3


class TrainingSample(NamedTuple):
    """The sampled rows that one tree is grown on."""

    # (2, row + PREFETCH_DISTANCE, lane), grouped by leaf. A node's rows are in the buffer
    # `depth % 2`, and a split moves them to the other buffer.
    row_stats: np.ndarray
    bundled_bins: np.ndarray  # (column block, position, BLOCK_COLUMNS)
    row_count: int
    gradient_unit: float  # the real value of the fixed-point 1
    hessian_unit: float
