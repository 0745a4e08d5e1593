"""The windows over a scenario's postings, and the aggregates of each."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.alerts.scenarios import kernels
from amlscore.alerts.scenarios.aggregates import AGGREGATE_PREFIX, Aggregate, AggregateFunction
from amlscore.alerts.scenarios.postings import TIME
from amlscore.alerts.scenarios.settings import CalendarWindow, ScenarioSettings
from amlscore.core.sql import SqlError, SqlExpression
from amlscore.core.time_units import DAY, EPOCH_WEEKDAY, to_microseconds

GROUP = ":group"  # Int32 code of the subject and the values of `group_by`
_DAYS_SINCE_BUSINESS_DAY_START = np.array([2, 0, 0, 0, 0, 0, 1])  # by weekday


class Windows(NamedTuple):
    """Index ranges in a frame of postings; every array has one element for each window.

    A window is `starts` up to `ends` (exclusive). Its baseline is `baseline_starts` up to
    `baseline_ends`, and `has_baseline` is false if that period begins before the data does.
    """

    starts: np.ndarray
    ends: np.ndarray
    baseline_starts: np.ndarray
    baseline_ends: np.ndarray
    has_baseline: np.ndarray

    def select(self, mask: np.ndarray) -> Windows:
        return Windows._make(array[mask] for array in self)


def build_windows(postings: pl.DataFrame, settings: ScenarioSettings, data_start: int) -> Windows:
    """Return one window for each group and timestamp of `postings`, which are sorted by both.

    `data_start` is the time, in microseconds, from which the input is complete.
    """
    groups = get_array(postings[GROUP])
    times = get_array(postings[TIME])
    is_last = np.ones(len(times), bool)
    is_last[:-1] = (groups[1:] != groups[:-1]) | (times[1:] != times[:-1])
    ends = np.flatnonzero(is_last) + 1
    start_times = _compute_start_times(times[is_last], settings.window)
    starts = kernels.find_range_starts(groups, times, ends, start_times)
    if settings.baseline is None:
        return Windows(starts, ends, starts, starts, np.zeros(len(ends), bool))
    start_times -= to_microseconds(settings.baseline)
    baseline_starts = kernels.find_range_starts(groups, times, ends, start_times)
    return Windows(starts, ends, baseline_starts, starts, start_times >= data_start)


class WindowEvaluator:
    """Evaluates expressions on `windows` over `postings`, computing each aggregate once."""

    def __init__(self, postings: pl.DataFrame, windows: Windows) -> None:
        self.postings = postings
        self.windows = windows
        self._results: dict[Aggregate, pl.Series] = {}
        self._row_values: dict[SqlExpression, pl.Series] = {}

    def evaluate(self, expression: SqlExpression, aggregates: Sequence[Aggregate]) -> pl.Series:
        """Return `expression` for each window. A plain column has the last posting's value."""
        columns = {GROUP: pl.Series(self.windows.ends)}  # gives a constant its row count
        for name in expression.column_names:
            if name.startswith(AGGREGATE_PREFIX):
                aggregate = aggregates[int(name.removeprefix(AGGREGATE_PREFIX))]
                columns[name] = self.compute_aggregate(aggregate)
            else:
                columns[name] = self.postings[name].gather(self.windows.ends - 1)
        return expression.evaluate(pl.DataFrame(columns))

    def test_condition(
        self, condition: SqlExpression, aggregates: Sequence[Aggregate]
    ) -> np.ndarray:
        """Return whether `condition` is true for each window."""
        return _convert_to_mask(self.evaluate(condition, aggregates))

    def compute_aggregate(self, aggregate: Aggregate) -> pl.Series:
        """Return `aggregate` for each window. Of no values, SUM and COUNT are 0 and others null."""
        if aggregate not in self._results:
            windows = self.windows
            if aggregate.is_baseline:
                result = self._aggregate_ranges(
                    aggregate, windows.baseline_starts, windows.baseline_ends
                )
                result = result.set(pl.Series(~windows.has_baseline), None)
            else:
                result = self._aggregate_ranges(aggregate, windows.starts, windows.ends)
            self._results[aggregate] = result
        return self._results[aggregate]

    def _evaluate_rows(self, expression: SqlExpression) -> pl.Series:
        if expression not in self._row_values:
            self._row_values[expression] = expression.evaluate(self.postings)
        return self._row_values[expression]

    def _aggregate_ranges(
        self, aggregate: Aggregate, starts: np.ndarray, ends: np.ndarray
    ) -> pl.Series:
        is_valid = np.ones(self.postings.height, bool)
        if aggregate.condition:
            is_valid &= _convert_to_mask(self._evaluate_rows(aggregate.condition))
        if aggregate.argument is None:
            return pl.Series(kernels.count_ranges(is_valid, starts, ends))
        values = self._evaluate_rows(aggregate.argument)
        is_valid &= _convert_to_mask(
            values.is_finite() if values.dtype.is_float() else values.is_not_null()
        )
        match aggregate.function:
            case AggregateFunction.COUNT:
                return pl.Series(kernels.count_ranges(is_valid, starts, ends))
            case AggregateFunction.COUNT_DISTINCT:
                codes, code_count = kernels.encode_hashes(get_array(values.hash()))
                return pl.Series(
                    kernels.count_distinct_in_ranges(codes, code_count, is_valid, starts, ends)
                )
            case AggregateFunction.SUM:
                return pl.Series(_sum_ranges(aggregate, values, is_valid, starts, ends))
            case AggregateFunction.AVG:
                sums = pl.Series(_sum_ranges(aggregate, values, is_valid, starts, ends))
                counts = pl.Series(kernels.count_ranges(is_valid, starts, ends))
                return (sums / counts).fill_nan(None)
            case AggregateFunction.MIN | AggregateFunction.MAX:
                # Float64 holds every timestamp exactly, but not every integer.
                is_exact = values.dtype.is_float() or values.dtype.is_temporal()
                keys = (values.to_physical() if is_exact else values.rank("dense")).cast(pl.Float64)
                if aggregate.function == AggregateFunction.MIN:
                    keys = -keys
                indices = kernels.find_range_maxima(get_array(keys), is_valid, starts, ends)
                return values.extend_constant(None, 1).rechunk().gather(indices)


def get_array(values: pl.Series) -> np.ndarray:
    """Return `values` as a read-only array, so that each kernel compiles for one array type."""
    array = values.to_numpy().view()
    array.flags.writeable = False
    return array


def _convert_to_mask(condition: pl.Series) -> np.ndarray:
    return condition.fill_null(False).to_numpy()


def _sum_ranges(
    aggregate: Aggregate,
    values: pl.Series,
    is_valid: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
) -> np.ndarray:
    numbers = get_array(values.cast(pl.Float64))
    if (((numbers > kernels.MAX_SUMMAND) | (numbers < -kernels.MAX_SUMMAND)) & is_valid).any():
        raise SqlError(f"{aggregate.text} has a value beyond the limit of {kernels.MAX_SUMMAND:g}")
    return kernels.sum_ranges(numbers, is_valid, starts, ends)


def _compute_start_times(end_times: np.ndarray, window: timedelta | CalendarWindow) -> np.ndarray:
    """Return the first microsecond of each window that ends at `end_times` (inclusive)."""
    if isinstance(window, timedelta):
        return end_times - (to_microseconds(window) - 1)
    days = end_times // DAY
    if window == CalendarWindow.BUSINESS_DAY:
        days -= _DAYS_SINCE_BUSINESS_DAY_START[(days + EPOCH_WEEKDAY) % 7]
    return days * DAY
