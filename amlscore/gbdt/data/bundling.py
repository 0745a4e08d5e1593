"""Exclusive feature bundling (EFB): sparse features that are never set together share a column.

This is the greedy algorithm of the LightGBM paper (Algorithm 3), with conflicts counted on all
rows. `layout` describes how a bundle is stored.
"""

from collections.abc import Sequence

import numpy as np
from numba import uint64

from amlscore.core.jit.decorators import kernel
from amlscore.gbdt.data.bin_mapper import BIN_COUNT
from amlscore.gbdt.data.binner import SparseBins


def find_bundles(
    sparse_bins: Sequence[Sequence[SparseBins]],
    block_starts: Sequence[np.ndarray],
    bin_counts: np.ndarray,
    row_count: int,
    max_conflict_rate: float,
) -> list[list[int]]:
    """Return the feature indices of each bundle of two or more, adding the densest feature first.

    Feature f needs `bin_counts[f]` bundled bins. `sparse_bins[f][i]` is its part of the block that
    starts at row `block_starts[f][i]`.
    """
    entry_counts = np.array([sum(len(part.bins) for part in parts) for parts in sparse_bins], int)
    bundles: list[list[int]] = []
    occupied_rows = np.zeros((8, -(-row_count // 8)), np.uint8)  # one bitset for each bundle
    free_bin_counts = np.full(len(sparse_bins), BIN_COUNT - 1)
    conflict_budgets = np.full(len(sparse_bins), int(max_conflict_rate * row_count))
    for feature in np.argsort(-entry_counts, kind="stable").tolist():
        if bin_counts[feature] >= BIN_COUNT:
            continue
        if len(bundles) == len(occupied_rows):
            occupied_rows = np.concatenate([occupied_rows, np.zeros_like(occupied_rows)])
        parts = zip(sparse_bins[feature], block_starts[feature], strict=True)
        row_indices = np.concatenate([part.row_indices + np.uint32(start) for part, start in parts])
        bundle = _add_to_first_fitting_bundle(
            row_indices, bin_counts[feature], occupied_rows, free_bin_counts, conflict_budgets
        )
        if bundle == len(bundles):
            bundles.append([])
        bundles[bundle].append(feature)
    return [bundle for bundle in bundles if len(bundle) > 1]


@kernel
def _add_to_first_fitting_bundle(
    row_indices: np.ndarray,
    bin_count: int,
    occupied_rows: np.ndarray,
    free_bin_counts: np.ndarray,
    conflict_budgets: np.ndarray,
) -> int:
    """Add a feature to a bundle and return its index. The last bundle is empty, so one fits."""
    for bundle in range(len(occupied_rows)):
        if free_bin_counts[bundle] < bin_count:
            continue
        bitset = occupied_rows[bundle]
        conflict_budget = conflict_budgets[bundle]
        for row in row_indices:
            conflict_budget -= (bitset[uint64(row >> 3)] >> (row & 7)) & 1
            if conflict_budget < 0:
                break
        if conflict_budget >= 0:
            for row in row_indices:
                bitset[uint64(row >> 3)] |= 1 << (row & 7)
            free_bin_counts[bundle] -= bin_count
            conflict_budgets[bundle] = conflict_budget
            return bundle
    return -1
