"""The number of rows whose bins fit in the memory limit, and a sample of that size."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from amlscore.core.errors import ConfigError
from amlscore.features.catalog.builder import build_catalog
from amlscore.features.encoded_transactions import EncodedTransactions
from amlscore.features.transaction.columns import read_extra_matrix
from amlscore.labels.loader import POSITIVE
from amlscore.runtime.memory_budget import TRAINING_BINS_FRACTION

_ROW_BYTES = 48  # scores, gradients, weights and row indices
_SPARSE_VALUE_BYTES = 7  # the row index, the bin and a fraction of a bundle
_SPARSITY_SAMPLE_SIZE = 8_192
_MIN_NEGATIVE_COUNT = 10_000
_SAMPLING_BATCH_SIZE = 1 << 22


class RowSample(NamedTuple):
    rows: np.ndarray
    weight: np.ndarray | None  # each row's inverse sampling rate; None if all rows are kept


def compute_row_capacity(encoded: EncodedTransactions, requested_count: int) -> int:
    """Return the number of rows whose bins training can hold.

    If `requested_count` rows fit as dense columns, the result ignores sparsity, and may be low.
    """
    spec = encoded.spec
    budget_bytes = int(TRAINING_BINS_FRACTION * encoded.workspace.budget.total_bytes)
    row_bytes = _ROW_BYTES + 2.0 * len(build_catalog(spec))
    if spec.extras and requested_count * row_bytes > budget_bytes:
        sample_rows = np.arange(min(len(encoded.table), _SPARSITY_SAMPLE_SIZE))
        sample = read_extra_matrix(encoded, sample_rows, spec.extras)
        densities = np.minimum((sample != 0).mean(axis=0), 1 - np.isnan(sample).mean(axis=0))
        row_bytes -= (2 - np.minimum(_SPARSE_VALUE_BYTES * densities, 2)).sum()
    return int(budget_bytes / row_bytes)


def can_hold_bins(encoded: EncodedTransactions, row_count: int) -> bool:
    return row_count <= compute_row_capacity(encoded, row_count)


def check_row_capacity(
    encoded: EncodedTransactions, capacity: int, required_count: int, total_count: int, kind: str
) -> None:
    """Raise ConfigError unless `capacity` rows hold `required_count` rows and enough negatives.

    `total_count` is the number of rows before sampling, and `kind` describes the required rows.
    """
    min_capacity = min(2 * required_count + _MIN_NEGATIVE_COUNT, total_count)
    if capacity < min_capacity:
        gigabytes = encoded.workspace.budget.limit_bytes * min_capacity / max(capacity, 1) / 1e9
        raise ConfigError(
            f"Training on {required_count:,} {kind} and enough others needs a "
            f"runtime.memory_limit of {gigabytes + 0.05:.1f}GB. Increase it."
        )


def sample_rows_within_memory(
    encoded: EncodedTransactions,
    label_values: np.ndarray,
    row_sets: Sequence[np.ndarray],
    seed: int,
) -> list[RowSample]:
    """Return all of `row_sets` if their bins fit, or else the positives and sampled other rows."""
    total_count = sum(map(len, row_sets))
    capacity = compute_row_capacity(encoded, total_count)
    if total_count <= capacity:
        return [RowSample(rows, None) for rows in row_sets]
    positive_count = sum(int((label_values[rows] == POSITIVE).sum()) for rows in row_sets)
    check_row_capacity(encoded, capacity, positive_count, total_count, "laundering rows")
    rate = (capacity - positive_count) / (total_count - positive_count)
    generator = np.random.PCG64(seed % 2**64)  # its raw stream is the same in every NumPy version
    samples = []
    for rows in row_sets:
        sampled_batches = []
        for batch in np.array_split(rows, len(rows) // _SAMPLING_BATCH_SIZE + 1):
            is_drawn = generator.random_raw(len(batch)) < rate * 2**64
            sampled_batches.append(batch[is_drawn | (label_values[batch] == POSITIVE)])
        sampled_rows = np.concatenate(sampled_batches)
        weight = np.where(label_values[sampled_rows] == POSITIVE, 1, 1 / rate)
        samples.append(RowSample(sampled_rows, weight))
    return samples
