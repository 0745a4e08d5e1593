from decimal import Decimal

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from amlscore.alerts.scenarios import kernels
from amlscore.alerts.scenarios.windows import get_array

# Up to 15 significant digits, with 0 to 8 decimals.
DECIMALS = st.builds(
    lambda digits, scale: Decimal(digits).scaleb(-scale),
    st.integers(-(10**14), 10**14) | st.integers(-3, 3),
    st.integers(0, 8),
)


@st.composite
def draw_ranges(draw):
    """Return values, their validity, and non-decreasing range bounds."""
    values = draw(st.lists(DECIMALS, min_size=1, max_size=30))
    is_valid = draw(st.lists(st.booleans(), min_size=len(values), max_size=len(values)))
    indices = st.integers(0, len(values))
    bounds = np.sort(draw(st.lists(st.tuples(indices, indices), min_size=1, max_size=10)), axis=1)
    return values, np.array(is_valid), np.sort(bounds[:, 0]), np.sort(bounds[:, 1])


@given(draw_ranges())
def test_range_kernels_equal_loops_over_each_range(ranges):
    values, is_valid, starts, ends = ranges
    expected = [
        [values[index] for index in range(start, end) if is_valid[index]]
        for start, end in zip(starts, ends, strict=True)
    ]
    numbers = pl.Series(map(float, values))
    array = get_array(numbers)
    arguments = (is_valid, starts, ends)
    assert kernels.count_ranges(*arguments).tolist() == list(map(len, expected))
    for actual, total in zip(
        kernels.sum_ranges(array, *arguments), map(sum, expected), strict=True
    ):
        tolerance = 0 if abs(total) < 9e7 else np.spacing(abs(float(total)))
        assert abs(actual - float(total)) <= tolerance
    maxima = [values[i] if i >= 0 else None for i in kernels.find_range_maxima(array, *arguments)]
    assert maxima == [max(range_values, default=None) for range_values in expected]
    codes, code_count = kernels.encode_hashes(get_array(numbers.hash()))
    counts = kernels.count_distinct_in_ranges(codes, code_count, *arguments)
    assert counts.tolist() == [len(set(range_values)) for range_values in expected]


def test_sum_of_many_large_amounts_does_not_overflow():
    values = get_array(pl.Series(np.full(200_000, 1e14)))
    sums = kernels.sum_ranges(values, np.ones(200_000, bool), np.array([0]), np.array([200_000]))
    assert sums.tolist() == [2e19]


@given(st.lists(st.integers(-1, 5), max_size=30))
def test_sort_by_code_is_stable_and_drops_negative_codes(codes):
    order, offsets = kernels.sort_by_code(np.array(codes, np.int32), 6)
    expected = sorted((code, index) for index, code in enumerate(codes) if code >= 0)
    assert order.tolist() == [index for _, index in expected]
    assert np.diff(offsets).tolist() == [codes.count(code) for code in range(6)]
