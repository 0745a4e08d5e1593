"""Exact path-dependent TreeSHAP, in time linear in the size of the tree.

On the path to a leaf, let z (the zero fraction) be the fraction of training rows that pass a
feature's splits, and o (the one fraction) be 1 if the explained row passes them and 0 otherwise.
The leaf's contribution to the feature's Shapley value is

    value * (o - z) * integral from 0 to 1 of the product, over the other features, of f(t),
    where f(t) = z (1 - t) + o t.

The product is a polynomial, so a few Gauss-Legendre nodes integrate it exactly (see Yu et al.,
"Linear TreeShap", 2022). For each node t, a top-down pass computes the products and a bottom-up
pass sums them over the leaves. Both passes are vectorized over a tile of rows.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import float64, uint64

from amlscore.core.jit.decorators import internal_kernel, kernel
from amlscore.core.jit.intrinsics import allocate_on_stack, copy_aligned
from amlscore.gbdt.model.trees import Trees

_TILE_ROWS = 64

# Split s has the branches 2s (left) and 2s + 1 (right). Branch indices are relative to the tree.
_BRANCH_DTYPE = np.dtype(
    [
        ("used_feature_index", np.int64),
        ("parent", np.int64),  # -1 directly below the root
        ("previous", np.int64),  # the nearest ancestor branch on the same feature, or -1
        ("path_feature_count", np.int64),  # distinct features from the root to this branch
        ("cover", float),  # training rows
        ("zero_fraction", float),  # over this branch and its ancestors on the same feature
        ("previous_zero_fraction", float),
        ("leaf_value", float),  # 0 unless the branch ends in a leaf
    ]
)


class _ShapTile(NamedTuple):
    """Buffers for one tile. The first three are (branch + 1, row); index -1 is the root's entry."""

    one_fractions: np.ndarray
    products: np.ndarray  # of f(t), from the root to the branch
    subtree_sums: np.ndarray  # of leaf value * product, over the leaves below the branch
    shap_values: np.ndarray  # (used feature, row)
    row_count: int


class TreeExplainer:
    """Computes SHAP values for `trees`, whose sorted split features are `used_features`."""

    def __init__(self, trees: Trees, used_features: np.ndarray) -> None:
        self._trees = trees
        self._used_features = used_features
        self._max_split_count = int(np.diff(trees.split_offsets).max(initial=0))
        self._branches = np.zeros(2 * len(trees.split_leaves), _BRANCH_DTYPE)
        used_feature_indices = used_features.searchsorted(trees.split_features)
        self._branches["used_feature_index"] = used_feature_indices.repeat(2)
        _link_branches(trees, self._branches, np.empty(self._max_split_count + 1, np.int64))

        # n quadrature nodes are exact up to degree 2n - 1.
        first_splits = trees.split_offsets[:-1]
        degrees = np.maximum.reduceat(self._branches["path_feature_count"], 2 * first_splits)
        self._node_counts = (degrees + 1) // 2
        self._quadrature = _compute_quadrature_rules(int(self._node_counts.max(initial=0)))

        first_leaves = first_splits + np.arange(trees.tree_count)
        totals = np.add.reduceat(trees.leaf_values * trees.leaf_counts, first_leaves)
        self.expected_value = math.fsum(totals / np.add.reduceat(trees.leaf_counts, first_leaves))

    def compute_shap_values(self, bins: np.ndarray, out: np.ndarray) -> None:
        """Fill the used columns of `out` (row, feature), given `bins` (used feature, row)."""
        buffers = copy_aligned(np.ones((3, 2 * self._max_split_count + 1, _TILE_ROWS)))
        for start in range(0, len(out), _TILE_ROWS):
            out_tile = out[start : start + _TILE_ROWS]
            tile = _ShapTile(
                one_fractions=buffers[0],
                products=buffers[1],
                subtree_sums=buffers[2],
                shap_values=np.zeros((len(self._used_features), _TILE_ROWS)),
                row_count=len(out_tile),
            )
            _explain_tile(
                self._trees, self._branches, self._node_counts, self._quadrature, bins, start, tile
            )
            out_tile[:, self._used_features] = tile.shap_values.T[: len(out_tile)]


def _compute_quadrature_rules(max_node_count: int) -> np.ndarray:
    """Return Gauss-Legendre rules on [0, 1], indexed by (node count, node, (position, weight))."""
    rules = np.zeros((max_node_count + 1, max_node_count, 2))
    for node_count in range(1, max_node_count + 1):
        positions, weights = np.polynomial.legendre.leggauss(node_count)
        rules[node_count, :node_count] = np.column_stack([(positions + 1) / 2, weights / 2])
    return rules.round(13)  # The last bits come from LAPACK, and differ between CPUs.


@kernel
def _link_branches(trees: Trees, all_branches: np.ndarray, last_branch_by_leaf: np.ndarray) -> None:
    """Fill in every field of `all_branches` except `used_feature_index`, which is the input."""
    for tree in range(len(trees.split_offsets) - 1):
        start = trees.split_offsets[tree]
        end = trees.split_offsets[tree + 1]
        branches = all_branches[2 * start : 2 * end]
        last_branch_by_leaf[0] = -1
        for split in range(end - start):
            leaf = trees.split_leaves[start + split]
            feature = branches[2 * split].used_feature_index
            parent = last_branch_by_leaf[leaf]
            previous = parent
            while previous >= 0 and branches[previous].used_feature_index != feature:
                previous = branches[previous].parent
            path_feature_count = branches[parent].path_feature_count if parent >= 0 else 0
            if previous < 0:
                path_feature_count += 1
            for index in range(2 * split, 2 * split + 2):
                branches[index].parent = parent
                branches[index].previous = previous
                branches[index].path_feature_count = path_feature_count
            last_branch_by_leaf[leaf] = 2 * split
            last_branch_by_leaf[split + 1] = 2 * split + 1
        for leaf in range(end - start + 1):
            branch = branches[last_branch_by_leaf[leaf]]
            branch.cover = trees.leaf_counts[start + tree + leaf]
            branch.leaf_value = trees.leaf_values[start + tree + leaf]
        for index in range(len(branches) - 1, 1, -1):
            branches[branches[index].parent].cover += branches[index].cover
        for index in range(len(branches)):
            branch = branches[index]
            parent_cover = branch.cover + branches[index ^ 1].cover
            branch.previous_zero_fraction = 1.0
            if branch.previous >= 0:
                branch.previous_zero_fraction = branches[branch.previous].zero_fraction
            branch.zero_fraction = branch.previous_zero_fraction * branch.cover / parent_cover


@kernel
def _explain_tile(
    trees: Trees,
    all_branches: np.ndarray,
    node_counts: np.ndarray,
    quadrature: np.ndarray,
    bins: np.ndarray,
    start_row: int,
    tile: _ShapTile,
) -> None:
    one_fractions = tile.one_fractions
    for tree in range(len(node_counts)):
        start = trees.split_offsets[tree]
        end = trees.split_offsets[tree + 1]
        branches = all_branches[2 * start : 2 * end]
        for split in range(end - start):
            feature = branches[2 * split].used_feature_index
            previous = branches[2 * split].previous
            for row in range(tile.row_count):
                bin_index = bins[feature, uint64(start_row + row)]
                bits = trees.right_bitsets[start + split, bin_index >> 3]
                goes_right = (bits >> (bin_index & 7)) & 1
                one_fractions[2 * split, row] = one_fractions[previous, row] * (1 - goes_right)
                one_fractions[2 * split + 1, row] = one_fractions[previous, row] * goes_right
        for node in range(node_counts[tree]):
            t = quadrature[node_counts[tree], node, 0]
            weight = quadrature[node_counts[tree], node, 1]
            _compute_path_products(branches, t, tile)
            _accumulate_contributions(branches, t, weight, tile)


@internal_kernel
def _compute_path_products(branches: np.ndarray, t: float, tile: _ShapTile) -> None:
    """Top-down pass. A branch's f(t) replaces that of the previous branch on the same feature."""
    # LLVM does not vectorize a loop that reads one row of an array and writes another.
    products = allocate_on_stack(_TILE_ROWS, float64)
    for index in range(len(branches)):
        branch = branches[index]
        parent = branch.parent
        previous = branch.previous
        leaf_value = branch.leaf_value
        # The ratio of the new f(t) to the previous one depends only on where the row left the path.
        inverse = 1 / (branch.previous_zero_fraction * (1 - t) + t)
        ratio_if_passed = (branch.zero_fraction * (1 - t) + t) * inverse
        ratio_if_failed = branch.zero_fraction * (1 - t) * inverse
        ratio_if_failed_before = branch.zero_fraction / branch.previous_zero_fraction
        for row in range(tile.row_count):
            ratio = ratio_if_failed if tile.one_fractions[previous, row] else ratio_if_failed_before
            ratio = ratio_if_passed if tile.one_fractions[index, row] else ratio
            products[row] = tile.products[parent, row] * ratio
        for row in range(tile.row_count):
            tile.products[index, row] = products[row]
            tile.subtree_sums[index, row] = products[row] * leaf_value


@internal_kernel
def _accumulate_contributions(
    branches: np.ndarray, t: float, weight: float, tile: _ShapTile
) -> None:
    """Bottom-up pass. A branch adds its subtree sum times (o - z) / f(t) to its feature.

    The previous branch on the same feature covers this subtree too, so its term is subtracted.
    """
    subtree_sums = allocate_on_stack(_TILE_ROWS, float64)
    contributions = allocate_on_stack(_TILE_ROWS, float64)
    for index in range(len(branches) - 1, -1, -1):
        branch = branches[index]
        parent = branch.parent
        previous = branch.previous
        feature = branch.used_feature_index
        z = branch.zero_fraction
        previous_z = branch.previous_zero_fraction
        previous_term = (1 - previous_z) / (previous_z * (1 - t) + t)
        factor_if_passed = weight * ((1 - z) / (z * (1 - t) + t) - previous_term)
        factor_if_failed = weight * (-1 / (1 - t) - previous_term)
        for row in range(tile.row_count):
            factor = factor_if_failed * tile.one_fractions[previous, row]
            factor = factor_if_passed if tile.one_fractions[index, row] else factor
            subtree_sums[row] = tile.subtree_sums[index, row]
            contributions[row] = subtree_sums[row] * factor
        for row in range(tile.row_count):
            tile.shap_values[feature, row] += contributions[row]
            tile.subtree_sums[parent, row] += subtree_sums[row]
