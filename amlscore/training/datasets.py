"""Binned features of the training rows, which take one byte per value."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from amlscore import gbdt
from amlscore.core.errors import ConfigError
from amlscore.core.progress import ProgressCallback
from amlscore.features.catalog.builder import build_catalog
from amlscore.features.encoded_transactions import EncodedTransactions
from amlscore.features.execution.executor import FeatureBatchIterator, compute_feature_matrix
from amlscore.features.partial_window_scaling import PartialWindowScaler
from amlscore.features.transaction.columns import read_extra_matrix

REVIEWED_WEIGHT = 5.0  # of a cleared row, relative to a row that nobody reviewed
_EXTRA_VALUES_PER_BATCH = 32_000_000


class BinnedRows(NamedTuple):
    rows: np.ndarray  # sorted row indices
    dataset: gbdt.Dataset
    weight: np.ndarray | None = None  # each row's inverse sampling rate; None if not sampled

    def select_rows(self, row_indices: np.ndarray) -> BinnedRows:
        """Return the intersection with `row_indices`."""
        if row_indices is self.rows:
            return self
        positions = np.flatnonzero(np.isin(self.rows, row_indices, kind="table"))
        if len(positions) == len(self.rows):
            return self
        weight = None if self.weight is None else self.weight[positions]
        return BinnedRows(self.rows[positions], self.dataset.take(positions), weight)


def bin_rows(
    encoded: EncodedTransactions,
    params: gbdt.Params,
    row_sets: Sequence[np.ndarray],
    *,
    binning_row_count: int | None = None,
    advance: ProgressCallback = lambda row_count: None,
) -> list[gbdt.Dataset]:
    """Return a dataset for each of the sorted, disjoint and non-empty `row_sets`.

    Bin thresholds are fitted on `row_sets[0][:binning_row_count]`. The counts that are passed to
    `advance` add up to the number of rows.
    """
    features = build_catalog(encoded.spec)
    extras = encoded.spec.extras
    categorical = {index for index, feature in enumerate(features) if feature.categorical}
    try:
        categorical.update(gbdt.categorical_columns(params, [feature.name for feature in features]))
    except ValueError as error:
        raise ConfigError(f"model.params: {error}.") from None
    row_indices, set_indices = _merge_row_sets(row_sets)
    computed_count = len(features) - len(extras)
    blocks: list[list[list[gbdt.Block]]] = [[] for _ in row_sets]  # by set, column group and batch
    reported_count = 0

    def report_progress(column_count: float) -> None:
        nonlocal reported_count
        completed_count = int(len(row_indices) * column_count / len(features))
        advance(completed_count - reported_count)
        reported_count = completed_count

    if computed_count:
        columns = range(computed_count)
        scaler = PartialWindowScaler(encoded)
        binning_rows = row_sets[0][:binning_row_count]
        binning_rows = binning_rows[:: -(-len(binning_rows) // params.bin_construct_sample_cnt)]
        sample = compute_feature_matrix(encoded, binning_rows, columns)
        scaler.scale(binning_rows, sample)
        binner = gbdt.Binner.fit(sample, params, categorical & set(columns))
        del sample
        binned_count = 0
        for column_groups in blocks:
            column_groups.append([])
        bin_batch = _BatchBinner(scaler, binner, row_indices, set_indices)
        for batch in FeatureBatchIterator(encoded, row_indices, bin_batch, columns=columns):
            for set_index, block in batch.items():
                blocks[set_index][0].append(block)
                binned_count += block.n_rows
            report_progress(computed_count * binned_count / len(row_indices))
    batch_width = max(_EXTRA_VALUES_PER_BATCH // len(row_indices), 1)
    for start in range(0, len(extras), batch_width):
        matrix = read_extra_matrix(encoded, row_indices, extras[start : start + batch_width])
        offset = computed_count + start
        batch_categorical = [
            column for column in range(matrix.shape[1]) if offset + column in categorical
        ]
        for set_index, column_groups in enumerate(blocks):
            set_matrix = _select_matrix_rows(matrix, set_indices == set_index)
            if set_index == 0:
                binner = gbdt.Binner.fit(set_matrix[:binning_row_count], params, batch_categorical)
            column_groups.append([binner.transform(set_matrix)])
        report_progress(offset + matrix.shape[1])
    # Each set's blocks are released as soon as they are copied.
    datasets = [gbdt.Dataset(blocks.pop(0), params)]
    while blocks:
        datasets.append(gbdt.Dataset(blocks.pop(0), None))
    return datasets


def _merge_row_sets(row_sets: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return all row indices in ascending order, and the index of each one's set."""
    row_indices = np.concatenate(row_sets)
    set_indices = np.arange(len(row_sets), dtype=np.uint8).repeat([*map(len, row_sets)])
    if (row_indices[1:] > row_indices[:-1]).all():
        return row_indices, set_indices
    order = row_indices.argsort(kind="stable")
    return row_indices[order], set_indices[order]


def _select_matrix_rows(matrix: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return a view if the rows are consecutive, or else a copy in the matrix's memory order."""
    positions = np.flatnonzero(mask)
    if positions[-1] - positions[0] + 1 == len(positions):
        return matrix[positions[0] : positions[-1] + 1]
    if matrix.flags.f_contiguous:
        return matrix.T.take(positions, axis=1).T
    return matrix[positions]


@dataclass(frozen=True)
class _BatchBinner:
    """Bins one batch of features, by set. It is a class so that a worker can unpickle it."""

    scaler: PartialWindowScaler
    binner: gbdt.Binner
    row_indices: np.ndarray
    set_indices: np.ndarray

    def __call__(self, batch_rows: np.ndarray, matrix: np.ndarray) -> dict[int, gbdt.Block]:
        self.scaler.scale(batch_rows, matrix)
        start = self.row_indices.searchsorted(batch_rows[0])
        set_indices = self.set_indices[start : start + len(batch_rows)]
        return {
            index: self.binner.transform(_select_matrix_rows(matrix, set_indices == index))
            for index in np.flatnonzero(np.bincount(set_indices)).tolist()
        }
