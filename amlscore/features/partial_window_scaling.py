"""Extrapolation of the earliest training rows' totals to their full windows.

Ten days into the data, a 90-day count is a ninth of its value in production, and trees would learn
thresholds that never apply again. Validation rows are later than that, and `score` never scales.
"""

import numpy as np

from amlscore.core.jit.decorators import kernel
from amlscore.core.time_units import DAY, SECOND
from amlscore.features.arrays import as_readonly
from amlscore.features.catalog.builder import build_catalog
from amlscore.features.catalog.definitions import (
    Accumulator,
    KeyedRollingAggregate,
    RollingAggregate,
    Statistic,
)
from amlscore.features.encoded_transactions import EncodedTransactions

# `own_count` is the row's own contribution to the total, which is not scaled.
_SCALED_COLUMN = np.dtype([("index", "i8"), ("lookback", "i8"), ("own_count", "f4")], align=True)


class PartialWindowScaler:
    def __init__(self, history: EncodedTransactions) -> None:
        self._table = history.table
        self._start_row = history.transactions.first_regular_row  # Earlier rows have stray dates.
        first_time = history.table.read(["time"], self._start_row, self._start_row + 1).item()
        self._data_start_time = first_time - (DAY if history.spec.dates_only else SECOND)
        columns = []
        for index, feature in enumerate(build_catalog(history.spec)):
            definition = feature.definition
            if not isinstance(definition, RollingAggregate | KeyedRollingAggregate):
                continue
            if _is_proportional_to_window(definition):
                is_count = definition.accumulator == Accumulator.COUNT
                own_count = is_count and definition.side == definition.direction
                columns.append((index, definition.window.lookback, own_count))
        self._columns = np.array(columns, _SCALED_COLUMN)
        max_lookback = int(self._columns["lookback"].max(initial=0))
        self._stop_row = history.table.search_sorted("time", self._data_start_time + max_lookback)

    def scale(self, row_indices: np.ndarray, matrix: np.ndarray) -> None:
        """Scale `matrix` in place: the sorted `row_indices`, by the first catalog columns."""
        start, stop = row_indices.searchsorted([self._start_row, self._stop_row])
        if start < stop:
            times = self._table.take(row_indices[start:stop], ["time"])["time"].to_numpy()
            history_lengths = as_readonly(times - self._data_start_time)
            _scale_totals(history_lengths, self._columns, matrix[start:stop])


def _is_proportional_to_window(definition: RollingAggregate | KeyedRollingAggregate) -> bool:
    """Counterparty counts saturate, and a keyed sum is often only the row's own amount."""
    if definition.statistic != Statistic.TOTAL or definition.window.lookahead:
        return False
    if isinstance(definition, KeyedRollingAggregate):
        return definition.accumulator == Accumulator.COUNT
    return definition.accumulator not in (Accumulator.DISTINCT, Accumulator.NEW_COUNTERPARTY)


@kernel
def _scale_totals(history_lengths: np.ndarray, columns: np.ndarray, matrix: np.ndarray) -> None:
    """`history_lengths` has the microseconds of data before each row of `matrix`."""
    for row in range(len(history_lengths)):
        for index in range(len(columns)):
            column = columns[index]
            if column.lookback > history_lengths[row]:
                other_total = matrix[row, column.index] - column.own_count
                factor = column.lookback / history_lengths[row]
                matrix[row, column.index] = other_total * factor + column.own_count
