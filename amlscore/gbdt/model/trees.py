"""Decision trees stored as ordered lists of splits.

A tree starts as leaf 0. Its split s divides one leaf: the rows that go left keep that leaf's index,
and the rows that go right form leaf s + 1. LightGBM numbers its leaves in the same way.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from amlscore.core.jit.decorators import internal_kernel
from amlscore.gbdt.data.bin_mapper import BIN_COUNT, MISSING_BIN


class Trees(NamedTuple):
    """Tree t has the splits from `split_offsets[t]` and the leaves from `split_offsets[t] + t`."""

    split_offsets: np.ndarray  # (tree + 1,)
    split_leaves: np.ndarray  # (split,): the leaf that is divided, counted within its tree
    split_features: np.ndarray  # (split,)
    split_gains: np.ndarray  # (split,)
    right_bitsets: np.ndarray  # (split, 32): bit b, little-endian, is set if bin b goes right
    leaf_values: np.ndarray  # (leaf,): after shrinkage
    leaf_counts: np.ndarray  # (leaf,): training rows, whether sampled or not

    @classmethod
    def allocate(cls, split_count: int) -> Trees:
        """Return one zero-filled tree with `split_count` splits."""
        return cls(
            split_offsets=np.array([0, split_count]),
            split_leaves=np.zeros(split_count, np.int32),
            split_features=np.zeros(split_count, np.int32),
            split_gains=np.zeros(split_count),
            right_bitsets=np.zeros((split_count, BIN_COUNT // 8), np.uint8),
            leaf_values=np.zeros(split_count + 1),
            leaf_counts=np.zeros(split_count + 1, np.int64),
        )

    @classmethod
    def concatenate(cls, single_trees: Sequence[Trees]) -> Trees:
        """Join `single_trees`, each of which contains one tree. The sequence may be empty."""
        split_offsets = np.cumsum([0] + [len(tree.split_leaves) for tree in single_trees])
        empty_fields = [field[:0] for field in cls.allocate(0)[1:]]
        fields = zip(empty_fields, *(tree[1:] for tree in single_trees), strict=True)
        return cls(split_offsets, *map(np.concatenate, fields))

    @property
    def tree_count(self) -> int:
        return len(self.split_offsets) - 1

    def get_tree(self, index: int) -> Trees:
        """Return a view of tree `index`."""
        start, end = self.split_offsets[index : index + 2]
        leaves = slice(start + index, end + index + 1)
        return Trees(
            split_offsets=np.array([0, end - start]),
            split_leaves=self.split_leaves[start:end],
            split_features=self.split_features[start:end],
            split_gains=self.split_gains[start:end],
            right_bitsets=self.right_bitsets[start:end],
            leaf_values=self.leaf_values[leaves],
            leaf_counts=self.leaf_counts[leaves],
        )


@internal_kernel
def store_split(
    tree: Trees, split: int, leaf: int, feature: int, gain: float, goes_right: np.ndarray
) -> None:
    """Write split number `split` to a zero-filled `tree`. `goes_right` has one flag per bin."""
    tree.split_leaves[split] = leaf
    tree.split_features[split] = feature
    tree.split_gains[split] = gain
    for bin_index in range(BIN_COUNT):
        tree.right_bitsets[split, bin_index >> 3] |= goes_right[bin_index] << (bin_index & 7)


@internal_kernel
def move_missing_bin_right(goes_right: np.ndarray) -> None:
    """Swap the sides of a categorical split if needed: LightGBM sends unknown categories right."""
    if not goes_right[MISSING_BIN]:
        for bin_index in range(BIN_COUNT):
            goes_right[bin_index] ^= 1
