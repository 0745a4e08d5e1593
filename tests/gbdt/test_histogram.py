import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from amlscore.core.jit.vectors import LANE_COUNT
from amlscore.gbdt.training.gradient_stats import BLOCK_COLUMNS, PREFETCH_DISTANCE, Lane
from amlscore.gbdt.training.histogram import COLUMN_STRIDE, build_histograms, subtract_histograms
from tests.reference import gbdt as reference


@numba.njit(_nrt=False)  # uncached, because the cache does not track another package's kernels
def build_child_histograms(histograms, bin_counts, bins, row_stats, left_count, row_count):
    for child, end in ((0, left_count), (1, row_count)):
        build_histograms(histograms[child], bin_counts, bins, row_stats, 0, end)
    subtract_histograms(histograms[1], histograms[0], bin_counts)


@given(st.integers(0, 1000), st.integers(0, 200), st.integers(1, BLOCK_COLUMNS))
def test_built_and_subtracted_histograms_match_reference(seed, left_count, column_count):
    rng = np.random.default_rng(seed)
    bin_counts = rng.integers(1, 257, BLOCK_COLUMNS)
    bins = rng.integers(bin_counts, size=(500, BLOCK_COLUMNS)).astype(np.uint8)
    bin_counts[column_count:] = 0
    row_stats = rng.integers(-(10**6), 10**6, (200 + PREFETCH_DISTANCE, LANE_COUNT), np.int32)
    row_stats[:, Lane.PAYLOAD] = rng.integers(500, size=len(row_stats))
    histograms = np.full((2, BLOCK_COLUMNS, COLUMN_STRIDE, LANE_COUNT), 77, np.int32)
    build_child_histograms(histograms, bin_counts, bins, row_stats, left_count, 200)
    for actual, stats in zip(histograms, np.split(row_stats[:200], [left_count]), strict=True):
        for column, bin_count in enumerate(bin_counts[:column_count]):
            column_bins = bins[stats[:, Lane.PAYLOAD], column]
            expected = reference.build_histogram(column_bins, stats[:, : Lane.PAYLOAD])
            assert (actual[column, :bin_count, : Lane.PAYLOAD] == expected[:bin_count]).all()
