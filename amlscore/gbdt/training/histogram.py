"""Histograms: the gradient statistics of one leaf, summed for each bundled bin of each column.

Columns are processed in blocks of up to 16. The histograms of one block stay in the cache while the
leaf's rows are streamed, and blocks are the tasks that threads share. In this module, `histograms`
has the shape (entry, lane) and starts at one block.
"""

import numpy as np
from numba import uint32, uint64

from amlscore.core.jit.decorators import internal_kernel
from amlscore.core.jit.intrinsics import prefetch
from amlscore.core.jit.vectors import (
    add_vectors,
    get_lane,
    load_vector,
    make_vector,
    store_vector,
    subtract_vectors,
)
from amlscore.gbdt.training.gradient_stats import BLOCK_COLUMNS, PREFETCH_DISTANCE, Lane

COLUMN_GROUP_SIZE = 4  # the columns of a block are used or skipped in groups of this size
COLUMN_STRIDE = 260  # above 256, so that equal bins of different columns use different cache sets


@internal_kernel
def build_histograms(
    histograms: np.ndarray,
    bin_counts: np.ndarray,
    bundled_bins: np.ndarray,
    row_stats: np.ndarray,
    start: int,
    end: int,
) -> None:
    """Sum `row_stats[start:end]` into `histograms`. `bundled_bins` is (position, column).

    Columns whose `bin_counts` is 0 must come last. Their histograms are left undefined.
    """
    column_count = 0
    for column in range(BLOCK_COLUMNS):
        if bin_counts[column] > 0:
            column_count += 1
        for bin_index in range(bin_counts[column]):
            store_vector(histograms, column * COLUMN_STRIDE + bin_index, make_vector(0, 0, 0, 0))
    for index in range(start, end):
        upcoming_stats = load_vector(row_stats, index + PREFETCH_DISTANCE)
        prefetch(bundled_bins, uint32(get_lane(upcoming_stats, Lane.PAYLOAD)) * BLOCK_COLUMNS)
        stats = load_vector(row_stats, index)
        position = uint64(get_lane(stats, Lane.PAYLOAD))
        # LLVM unrolls this loop, and leaves four instructions for each column.
        for column in range(BLOCK_COLUMNS):
            if column % COLUMN_GROUP_SIZE == 0 and column >= column_count:
                break
            entry = column * COLUMN_STRIDE + bundled_bins[position, column]
            store_vector(histograms, entry, add_vectors(load_vector(histograms, entry), stats))


@internal_kernel
def subtract_histograms(
    histograms: np.ndarray, sibling_histograms: np.ndarray, bin_counts: np.ndarray
) -> None:
    """Turn the parent's `histograms` into a child's, by subtracting those of its sibling."""
    for column in range(BLOCK_COLUMNS):
        for entry in range(column * COLUMN_STRIDE, column * COLUMN_STRIDE + bin_counts[column]):
            stats = subtract_vectors(
                load_vector(histograms, entry), load_vector(sibling_histograms, entry)
            )
            store_vector(histograms, entry, stats)
