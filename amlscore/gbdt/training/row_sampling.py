"""Sampling the rows of one round, and quantizing their gradients.

A sampled row is weighted by the inverse of its probability, so sums over the sample are unbiased.
"""

from typing import NamedTuple

import numpy as np
from numba import float32, float64, int32, uint8, uint64

from amlscore.core.jit.decorators import internal_kernel, kernel
from amlscore.core.jit.intrinsics import (
    CACHE_LINE_BYTES,
    MASK_WIDTH,
    allocate_on_stack,
    atomic_add,
    count_trailing_zeros,
    get_nonzero_mask,
    prefetch,
    use_widest_vectors,
)
from amlscore.core.jit.vectors import LANE_COUNT, load_vector, make_vector, store_vector
from amlscore.core.thread_pool import ThreadPool
from amlscore.gbdt.data.dataset import Dataset
from amlscore.gbdt.loss import approximate_sigmoid, compute_gradient_and_hessian
from amlscore.gbdt.params import Params
from amlscore.gbdt.training.feature_sampling import FeatureSample
from amlscore.gbdt.training.gradient_stats import BLOCK_COLUMNS, PREFETCH_DISTANCE, TrainingSample
from amlscore.gbdt.training.hash_rng import derive_random_key, draw_uniform
from amlscore.gbdt.training.histogram import COLUMN_GROUP_SIZE
from amlscore.gbdt.training.sampling_policy import (
    SamplingPolicy,
    Targets,
    build_sampling_policy,
    get_row_weight,
)

_FIXED_POINT_TOTAL = 2.0**30  # rounding adds less than 1 per row, so no sum overflows int32
_CHUNK_SIZE = 4096
_GATHER_BATCH_SIZE = 64  # rows that are prefetched together
_TRANSPOSE_COLUMNS = 8
# Less work than this does not pay for waking a thread.
_MIN_SELECT_ROWS_PER_THREAD = 50_000
_MIN_GATHER_ROWS_PER_THREAD = 5_000


class SampledRows(NamedTuple):
    """Chunk c has `counts[c]` sampled rows, stored from index `c * _CHUNK_SIZE`."""

    counts: np.ndarray
    sums: np.ndarray  # (chunk, 2): of the absolute gradients, and of the hessians
    row_indices: np.ndarray
    gradients: np.ndarray
    hessians: np.ndarray


class RowSampler:
    """Draws the `TrainingSample` of each round, with up to `block_count` column blocks."""

    def __init__(
        self,
        dataset: Dataset,
        targets: Targets,
        params: Params,
        sample_fraction: float,
        block_count: int,
        pool: ThreadPool,
    ) -> None:
        self._targets = targets
        self._params = params
        self._pool = pool
        self._block_count = block_count
        row_count = dataset.n_rows
        self._sample_fraction = sample_fraction
        self._chunk_count = -(-row_count // _CHUNK_SIZE)
        self._sampled_rows = SampledRows(
            counts=np.empty(self._chunk_count, np.int64),
            sums=np.empty((self._chunk_count, 2)),
            row_indices=np.empty(row_count, np.uint32),
            gradients=np.empty(row_count, np.float32),
            hessians=np.empty(row_count, np.float32),
        )
        # Sampled rows are scattered, so a row-major copy saves a cache miss for each column.
        row_bytes = -(-len(dataset.bundled_bins) // BLOCK_COLUMNS) * BLOCK_COLUMNS
        self._row_major_bins = np.empty((row_count, row_bytes), np.uint8)
        pool.run_kernel(
            _transpose_bins, self._chunk_count, dataset.bundled_bins, self._row_major_bins
        )
        self._buffers = self._allocate_sample(0)

    def draw_sample(
        self, scores: np.ndarray, feature_sample: FeatureSample, round_index: int
    ) -> TrainingSample:
        """Sample rows at the raw `scores`, shape (rows,). The next call overwrites the result."""
        sampled_rows = self._sampled_rows
        policy = build_sampling_policy(
            self._params, self._sample_fraction, scores, self._targets, round_index
        )
        self._pool.run_kernel(
            _select_rows,
            len(scores) // _MIN_SELECT_ROWS_PER_THREAD,
            scores,
            self._targets,
            policy,
            sampled_rows,
        )
        chunk_ends = sampled_rows.counts.cumsum()
        row_count = int(chunk_ends[-1])
        if row_count > self._buffers.bundled_bins.shape[1]:
            self._buffers = self._allocate_sample(min(row_count + row_count // 4, len(scores)))
        totals = np.maximum(sampled_rows.sums.cumsum(axis=0)[-1], 1e-30)
        gradient_unit, hessian_unit = (totals / _FIXED_POINT_TOTAL).tolist()
        sample = self._buffers._replace(
            row_count=row_count, gradient_unit=gradient_unit, hessian_unit=hessian_unit
        )
        rounding_key = derive_random_key(self._params.seed, "rounding", round_index)
        self._pool.run_kernel(
            _gather_rows,
            row_count // _MIN_GATHER_ROWS_PER_THREAD,
            sampled_rows,
            chunk_ends,
            rounding_key,
            feature_sample,
            sample,
            self._row_major_bins,
        )
        return sample

    def _allocate_sample(self, capacity: int) -> TrainingSample:
        return TrainingSample(
            row_stats=np.zeros((2, capacity + PREFETCH_DISTANCE, LANE_COUNT), np.int32),
            bundled_bins=np.empty((self._block_count, capacity, BLOCK_COLUMNS), np.uint8),
            row_count=0,
            gradient_unit=1.0,
            hessian_unit=1.0,
        )


@kernel
def _select_rows(
    task_counter: np.ndarray,
    scores: np.ndarray,
    targets: Targets,
    policy: SamplingPolicy,
    sampled_rows: SampledRows,
) -> None:
    """Sample by approximate gradients, and compute exact ones only for the sampled rows."""
    use_widest_vectors()
    probabilities = allocate_on_stack(_CHUNK_SIZE, float32)
    is_sampled = allocate_on_stack(_CHUNK_SIZE, uint8)
    margins = allocate_on_stack(_CHUNK_SIZE, float32)
    signed_weights = allocate_on_stack(_CHUNK_SIZE, float32)
    while True:
        chunk = atomic_add(task_counter, 0, 1)
        if chunk >= len(sampled_rows.counts):
            return
        start = chunk * _CHUNK_SIZE
        row_count = min(_CHUNK_SIZE, len(scores) - start)

        # Flag the sampled rows.
        for index in range(row_count):
            row = uint64(start + index)
            gradient = approximate_sigmoid(scores[row]) * get_row_weight(targets, row)
            probability = gradient * policy.slope
            if not probability > policy.min_probability:
                probability = policy.min_probability
            is_always_sampled = (
                (targets.labels[row] != 0)
                | (gradient > policy.gradient_threshold)
                | (probability > float32(1))
            )
            probabilities[index] = float32(1) if is_always_sampled else probability
        for index in range(row_count):
            random_value = draw_uniform(policy.goss_key, start + index)
            is_sampled[index] = random_value < probabilities[index]
        if policy.bagging_fraction < 1:
            for index in range(row_count):
                random_value = draw_uniform(policy.bagging_key, uint64(start + index))
                is_sampled[index] &= random_value < policy.bagging_fraction
        for index in range(row_count, _CHUNK_SIZE):
            is_sampled[index] = 0

        # Convert the flags to row indices, 64 flags at a time.
        count = 0
        for mask_start in range(0, row_count, MASK_WIDTH):
            mask = get_nonzero_mask(is_sampled, mask_start)
            while mask:
                row_index = start + mask_start + count_trailing_zeros(mask)
                sampled_rows.row_indices[uint64(start + count)] = row_index
                mask &= mask - 1
                count += 1

        # Gather the inputs first, so that the loop that computes the gradients vectorizes.
        for index in range(count):
            row = sampled_rows.row_indices[uint64(start + index)]
            gradient_sign = float32(-1) if targets.labels[row] else float32(1)
            margins[index] = -gradient_sign * scores[row]
            signed_weight = gradient_sign * get_row_weight(targets, row)
            signed_weights[index] = signed_weight / probabilities[uint64(row - start)]
        for index in range(count):
            abs_gradient, hessian = compute_gradient_and_hessian(margins[index])
            sampled_rows.gradients[uint64(start + index)] = abs_gradient * signed_weights[index]
            sampled_rows.hessians[uint64(start + index)] = hessian * abs(signed_weights[index])
        sum_abs_gradients = 0.0
        sum_hessians = 0.0
        for position in range(uint64(start), uint64(start + count)):
            sum_abs_gradients += abs(sampled_rows.gradients[position])
            sum_hessians += sampled_rows.hessians[position]
        sampled_rows.counts[chunk] = count
        sampled_rows.sums[chunk, 0] = sum_abs_gradients
        sampled_rows.sums[chunk, 1] = sum_hessians


@kernel
def _gather_rows(
    task_counter: np.ndarray,
    sampled_rows: SampledRows,
    chunk_ends: np.ndarray,
    rounding_key: int,
    feature_sample: FeatureSample,
    sample: TrainingSample,
    row_major_bins: np.ndarray,
) -> None:
    """Copy the sampled rows into `sample`. Stochastic rounding keeps fixed-point sums unbiased."""
    gradient_scale = 1 / sample.gradient_unit
    hessian_scale = 1 / sample.hessian_unit
    while True:
        chunk = atomic_add(task_counter, 0, 1)
        if chunk >= len(chunk_ends):
            return
        start = chunk * _CHUNK_SIZE
        count = sampled_rows.counts[chunk]
        first_position = chunk_ends[chunk] - count
        rows = sampled_rows.row_indices[start : start + count]
        for batch_start in range(0, count, _GATHER_BATCH_SIZE):
            batch_end = min(batch_start + _GATHER_BATCH_SIZE, count)
            for index in range(batch_start, batch_end):
                row = rows[uint64(index)]
                _prefetch_row(row_major_bins, row)
                source = uint64(start + index)
                noise = float64(draw_uniform(rounding_key, row))
                gradient = int32(np.floor(sampled_rows.gradients[source] * gradient_scale + noise))
                hessian = int32(sampled_rows.hessians[source] * hessian_scale + noise)
                position = first_position + index
                stats = make_vector(gradient, hessian, 1, position)
                store_vector(sample.row_stats, position, stats)
            for block in range(len(feature_sample.bin_counts)):
                _gather_block(
                    row_major_bins,
                    rows[batch_start:batch_end],
                    feature_sample.source_columns[block],
                    feature_sample.bin_counts[block],
                    sample.bundled_bins[block, first_position + batch_start :],
                )


@internal_kernel
def _prefetch_row(row_major_bins: np.ndarray, row: int) -> None:
    row_bytes = row_major_bins.shape[1]
    for offset in range(0, row_bytes, CACHE_LINE_BYTES):
        prefetch(row_major_bins, row * row_bytes + offset)
    prefetch(row_major_bins, row * row_bytes + row_bytes - 1)


@internal_kernel
def _gather_block(
    row_major_bins: np.ndarray,
    rows: np.ndarray,
    source_columns: np.ndarray,
    bin_counts: np.ndarray,
    out: np.ndarray,
) -> None:
    """Copy the `source_columns` of `rows` to `out`, shape (row, BLOCK_COLUMNS)."""
    source_block, first_column = divmod(source_columns[0], BLOCK_COLUMNS)
    column_count = 1
    while column_count < BLOCK_COLUMNS and bin_counts[column_count] > 0:
        column_count += 1
    is_contiguous = source_columns[column_count - 1] - source_columns[0] == column_count - 1
    if is_contiguous and first_column == 0:
        blocks_per_row = row_major_bins.shape[1] // BLOCK_COLUMNS
        for index in range(len(rows)):
            block_bins = load_vector(row_major_bins, rows[index] * blocks_per_row + source_block)
            store_vector(out, index, block_bins)
        return
    for group_start in range(0, column_count, COLUMN_GROUP_SIZE):
        column_0 = source_columns[group_start]
        column_1 = source_columns[group_start + 1]
        column_2 = source_columns[group_start + 2]
        column_3 = source_columns[group_start + 3]
        for index in range(len(rows)):
            source = row_major_bins[rows[index]]
            out[index, uint64(group_start)] = source[column_0]
            out[index, uint64(group_start + 1)] = source[column_1]
            out[index, uint64(group_start + 2)] = source[column_2]
            out[index, uint64(group_start + 3)] = source[column_3]


@kernel
def _transpose_bins(
    task_counter: np.ndarray, bundled_bins: np.ndarray, row_major_bins: np.ndarray
) -> None:
    """Copy (column, row) to (row, column). Padding columns repeat the last column."""
    row_count, column_count = row_major_bins.shape
    while True:
        start = atomic_add(task_counter, 0, 1) * _CHUNK_SIZE
        if start >= row_count:
            return
        for first_column in range(0, column_count, _TRANSPOSE_COLUMNS):
            for row in range(uint64(start), uint64(min(start + _CHUNK_SIZE, row_count))):
                for offset in range(_TRANSPOSE_COLUMNS):
                    column = uint64(min(first_column + offset, len(bundled_bins) - 1))
                    row_major_bins[row, uint64(first_column + offset)] = bundled_bins[column, row]
