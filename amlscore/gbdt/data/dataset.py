"""Binned rows, bundled into columns of one byte per row."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from amlscore.core.thread_pool import ThreadPool, parallel_map
from amlscore.gbdt.data.bin_mapper import BinMapper
from amlscore.gbdt.data.binner import Block, SparseBins
from amlscore.gbdt.data.bundling import find_bundles
from amlscore.gbdt.data.layout import NO_DEFAULT_BIN, allocate_columns, make_unbundled_layout
from amlscore.gbdt.params import ParamsLike, as_params

MAX_ROWS = 2**30 - 1  # sums of fixed-point gradients must fit in 32 bits
MAX_FEATURES = 2**18  # a split code must fit in 31 bits


class _FeatureBins(NamedTuple):
    """One feature's part of every block."""

    parts: Sequence[Any]  # uint8 vectors if the feature has no default bin, else SparseBins
    block_starts: np.ndarray
    default_bin: int


class Dataset:
    """A binned matrix, copied from blocks.

    `groups` lists the groups of columns from left to right, each as its blocks from top to bottom.
    `params` controls bundling. Without it bundling is lossless, which validation rows require.
    """

    def __init__(self, groups: Sequence[Sequence[Block]], params: ParamsLike = None) -> None:
        _validate_groups(groups)
        params = as_params(params)
        binners = [group[0].binner for group in groups]
        self.n_rows = sum(block.n_rows for block in groups[0])
        self.bin_mapper = BinMapper.concatenate([binner.bin_mapper for binner in binners])
        if self.n_rows > MAX_ROWS or self.n_features > MAX_FEATURES:
            raise ValueError(
                f"The dataset has {self.n_rows} rows and {self.n_features} features, "
                f"expected at most {MAX_ROWS} and {MAX_FEATURES}."
            )
        # Training cannot change the parameters that the bins and bundles were built with.
        self.fixed_params = {
            "max_bin": max(binner.params.max_bin for binner in binners),
            "enable_bundle": params.enable_bundle,
            "max_conflict_rate": params.max_conflict_rate,
        }
        features = _split_by_feature(groups)
        self.layout = make_unbundled_layout(self.bin_mapper)
        bundles = []
        if params.enable_bundle:
            bundles = self._bundle_features(features, params.max_conflict_rate)
        unbundled_features = sorted(set(range(self.n_features)).difference(*bundles))
        column_features = [[feature] for feature in unbundled_features] + bundles
        self.bundled_bins = allocate_columns(len(column_features), self.n_rows)
        ThreadPool(binners[0].params.num_threads).map(
            lambda column: self._fill_column(column, column_features[column], features),
            range(len(column_features)),
        )

    @property
    def n_features(self) -> int:
        return len(self.bin_mapper)

    @property
    def nbytes(self) -> int:
        return self.bundled_bins.nbytes

    def take(self, rows: Any) -> Dataset:
        """Return a dataset of the row indices `rows`, with the same bins and bundles."""
        rows = np.asarray(rows)
        if rows.ndim != 1 or rows.dtype.kind not in "iu":
            raise ValueError(
                f"rows has shape {rows.shape} and dtype {rows.dtype}, expected a vector of indices."
            )
        if len(rows) and not 0 <= rows.min() <= rows.max() < self.n_rows:
            raise ValueError(
                f"rows has indices from {rows.min()} to {rows.max()}, "
                f"expected values in [0, {self.n_rows - 1}]."
            )
        rows = rows.astype(np.intp, copy=False)
        subset = copy.copy(self)
        subset.n_rows = len(rows)
        subset.bundled_bins = allocate_columns(len(self.bundled_bins), len(rows))

        def copy_column(column: int) -> None:
            destination = subset.bundled_bins[column, : len(rows)]
            self.bundled_bins[column].take(rows, out=destination, mode="clip")

        parallel_map(copy_column, range(len(self.bundled_bins)))
        return subset

    def get_bins(self, feature: int) -> np.ndarray:
        """Return the unbundled bin of `feature` for every row, with shape (n_rows,)."""
        column, bin_offset, min_bin, max_bin, default_bin = self.layout[feature].tolist()
        bins = self.bundled_bins[column, : self.n_rows].astype(int) - bin_offset
        bins[(bins < min_bin) | (bins > max_bin)] = default_bin
        return bins

    def values(self) -> np.ndarray:
        """Return float32 values, shape (n_rows, n_features), that fall into the same bins."""
        values = np.empty((self.n_features, self.n_rows), np.float32)
        for feature in range(self.n_features):
            values[feature] = self.bin_mapper.get_upper_bounds(feature)[self.get_bins(feature)]
        return values.T

    def _bundle_features(
        self, features: list[_FeatureBins], max_conflict_rate: float
    ) -> list[list[int]]:
        """Find the bundles, and record each member's range of bundled bins in `layout`."""
        default_bins = np.array([feature.default_bin for feature in features])
        sparse_indices = np.flatnonzero(default_bins != NO_DEFAULT_BIN)
        sparse_features = [features[index] for index in sparse_indices]
        bin_ranges = [_find_used_bin_range(feature) for feature in sparse_features]
        min_bins, max_bins = np.array(bin_ranges, int).reshape(-1, 2).T
        bin_counts = max_bins - min_bins + 1
        bundles = find_bundles(
            [feature.parts for feature in sparse_features],
            [feature.block_starts for feature in sparse_features],
            bin_counts,
            self.n_rows,
            max_conflict_rate,
        )
        for members in bundles:
            indices = sparse_indices[members]
            self.layout["min_bin"][indices] = min_bins[members]
            self.layout["max_bin"][indices] = max_bins[members]
            self.layout["bin_offset"][indices] = bin_counts[members].cumsum() - max_bins[members]
            self.layout["default_bin"][indices] = default_bins[indices]
        return [sparse_indices[members].tolist() for members in bundles]

    def _fill_column(self, column: int, members: list[int], features: list[_FeatureBins]) -> None:
        self.layout["column"][members] = column
        bundled_bins = self.bundled_bins[column]
        if len(members) > 1:
            bundled_bins[:] = 0
        elif features[members[0]].default_bin != NO_DEFAULT_BIN:
            bundled_bins[:] = features[members[0]].default_bin
        for member in members:
            bin_offset = np.uint8(self.layout["bin_offset"][member] % 256)
            feature = features[member]
            for part, start in zip(feature.parts, feature.block_starts, strict=True):
                if isinstance(part, SparseBins):
                    bundled_bins[start:][part.row_indices] = part.bins + bin_offset
                else:
                    bundled_bins[start : start + len(part)] = part


def _validate_groups(groups: Sequence[Sequence[Block]]) -> None:
    if not groups or not all(groups):
        raise ValueError("groups must contain at least one group, and each group one block.")
    for index, group in enumerate(groups):
        binner = group[0].binner
        if not all(
            block.binner.bin_mapper == binner.bin_mapper
            and np.array_equal(block.binner.default_bins, binner.default_bins)
            for block in group[1:]
        ):
            raise ValueError(f"The blocks of groups[{index}] must all come from one binner.")
    row_counts = {sum(block.n_rows for block in group) for group in groups}
    if len(row_counts) > 1:
        raise ValueError(f"The groups have different row counts: {sorted(row_counts)}.")


def _split_by_feature(groups: Sequence[Sequence[Block]]) -> list[_FeatureBins]:
    features = []
    for group in groups:
        block_starts = np.cumsum([0] + [block.n_rows for block in group[:-1]])
        dense_parts = zip(*(block.dense_bins for block in group), strict=True)
        sparse_parts = zip(*(block.sparse_bins for block in group), strict=True)
        for default_bin in group[0].binner.default_bins.tolist():
            parts = next(dense_parts) if default_bin == NO_DEFAULT_BIN else next(sparse_parts)
            features.append(_FeatureBins(parts, block_starts, default_bin))
    return features


def _find_used_bin_range(feature: _FeatureBins) -> tuple[int, int]:
    """Return the lowest and the highest bin that occur in a sparse `feature`."""
    bins = np.concatenate([part.bins for part in feature.parts])
    return int(bins.min(initial=feature.default_bin)), int(bins.max(initial=feature.default_bin))
