"""The storage of binned features in columns of one byte per row.

A stored byte is a bundled bin. For a feature that is alone in its column, it equals the feature's
bin. In a bundle, each feature's bins are shifted to a separate range of bundled bins, and 0 means
that every feature of the bundle is in its default bin.
"""

from typing import Any

import numpy as np

from amlscore.core.jit.decorators import internal_kernel
from amlscore.core.jit.intrinsics import CACHE_LINE_BYTES
from amlscore.gbdt.data.bin_mapper import BinMapper

NO_DEFAULT_BIN = -1
ROW_ALIGNMENT = 256  # columns are padded to a multiple of this, so vector loops need no remainder

# A feature's bins from `min_bin` to `max_bin` are stored in `column` as `bin + bin_offset`. Any
# other value in that column means `default_bin`, which is NO_DEFAULT_BIN outside a bundle.
FEATURE_LAYOUT_DTYPE = np.dtype(
    [(name, np.int32) for name in ("column", "bin_offset", "min_bin", "max_bin", "default_bin")]
)


def make_unbundled_layout(bin_mapper: BinMapper) -> np.ndarray:
    """Return the layout in which feature i is alone in column i."""
    layout = np.zeros(len(bin_mapper), FEATURE_LAYOUT_DTYPE)
    layout["column"] = np.arange(len(bin_mapper))
    layout["max_bin"] = bin_mapper.max_bin_indices
    layout["default_bin"] = NO_DEFAULT_BIN
    return layout


@internal_kernel
def unbundle_bin(feature: Any, bundled_bin: int) -> int:
    """Return the bin that `bundled_bin` means for `feature`, a FEATURE_LAYOUT_DTYPE record."""
    bin_index = bundled_bin - feature.bin_offset
    is_in_range = feature.min_bin <= bin_index <= feature.max_bin
    return (
        bin_index if is_in_range or feature.default_bin == NO_DEFAULT_BIN else feature.default_bin
    )


def allocate_columns(column_count: int, row_count: int) -> np.ndarray:
    """Return uninitialized uint8 storage of shape (column_count, padded row count).

    One additional cache line per column keeps the columns in different cache sets.
    """
    padded_row_count = -(-row_count // ROW_ALIGNMENT) * ROW_ALIGNMENT
    return np.empty((column_count, padded_row_count + CACHE_LINE_BYTES), np.uint8)
