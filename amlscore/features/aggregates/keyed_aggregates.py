"""Aggregates of an entity's postings that have the row's counterparty, type, currency or country.

Each combination of a key and a window is one sliding window, with accumulators for each value of
the key and each direction.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from amlscore.core.jit.decorators import internal_kernel, kernel
from amlscore.features.aggregates.fixed_point import (
    FIXED_POINT_SCALE,
    HighSums,
    add_high_bits,
    combine_sum,
    reset_high_sum,
    to_fixed_point,
)
from amlscore.features.aggregates.posting_kernel import (
    MIN_TIMESTAMP,
    PostingKernel,
    compute_days_since,
)
from amlscore.features.aggregates.postings import PostingTable
from amlscore.features.arrays import NONE, Record
from amlscore.features.catalog.definitions import (
    Accumulator,
    AggregateKey,
    KeyedRollingAggregate,
    Side,
    Statistic,
    Window,
)
from amlscore.features.encoded_transactions import MISSING_CODE

_BYTE_CODE_COUNT = 256

_OUTPUT = np.dtype([(name, "u2") for name in ("column", "direction", "accumulator", "statistic")])
_KEY_TOTALS = np.dtype([("count", "i8"), ("sum", "i8"), ("latest_time", "i8")])


class _KeyedWindow(NamedTuple):
    key: int  # an AggregateKey
    window: Window
    outputs: tuple[np.ndarray, ...]  # indexed by Side


class KeyedAggregateKernel(PostingKernel[KeyedRollingAggregate]):
    definition_type = KeyedRollingAggregate

    def __init__(
        self,
        columns: Mapping[KeyedRollingAggregate, int],
        max_posting_count: int,
        *,
        use_wide_sums: bool,
    ) -> None:
        outputs: dict[tuple[int, Window], tuple[list, list]] = defaultdict(lambda: ([], []))
        for definition, column in columns.items():
            output = (column, definition.direction, definition.accumulator, definition.statistic)
            outputs[int(definition.key), definition.window][definition.side].append(output)
        self._keyed_windows = [
            _KeyedWindow(key, window, tuple(np.array(items, _OUTPUT) for items in by_side))
            for (key, window), by_side in outputs.items()
        ]
        value_count = max(max_posting_count, _BYTE_CODE_COUNT) + 1  # including NONE
        self._totals = np.empty(2 * value_count, _KEY_TOTALS)
        self._high_sums = np.empty(2 * value_count, np.int64) if use_wide_sums else None

    def list_written_columns(self, side: Side) -> list[int]:
        outputs = [keyed_window.outputs[side] for keyed_window in self._keyed_windows]
        return np.concatenate(outputs)["column"].tolist()

    def fill_block(self, table: PostingTable, block: np.ndarray) -> None:
        for keyed_window in self._keyed_windows:
            _fill_keyed_aggregates(table, keyed_window, self._totals, self._high_sums, block)


@internal_kernel(forceinline=True)
def _get_key_value(posting: Record, key: int) -> int:
    if key == AggregateKey.COUNTERPARTY:
        return posting.counterparty
    if key == AggregateKey.TYPE:
        return posting.type
    if key == AggregateKey.CURRENCY:
        return posting.currency
    return NONE if posting.country == MISSING_CODE else posting.country


@internal_kernel(forceinline=True)
def _get_totals_index(key_value: int, direction: int) -> np.uint64:
    return np.uint64(2 * (key_value - NONE) + direction)


@kernel
def _fill_keyed_aggregates(
    table: PostingTable,
    keyed_window: _KeyedWindow,
    totals: np.ndarray,
    high_sums: HighSums,
    block: np.ndarray,
) -> None:
    postings = table.postings
    key = keyed_window.key
    lookback, lookahead = keyed_window.window
    for entity in range(len(table.offsets) - 1):
        if table.slot_offsets[entity] == table.slot_offsets[entity + 1]:
            continue
        start = table.offsets[entity]
        stop = table.offsets[entity + 1]
        for index in range(start, stop):  # Reset only the values that this entity uses.
            for direction in range(2):
                totals_index = _get_totals_index(_get_key_value(postings[index], key), direction)
                totals[totals_index].count = 0
                totals[totals_index].sum = 0
                totals[totals_index].latest_time = MIN_TIMESTAMP
                reset_high_sum(high_sums, totals_index)
        start_index = end_index = earlier_index = start
        for index in range(start, stop):
            posting = postings[index]
            if posting.slot < 0:
                continue
            while end_index < stop and postings[end_index].time <= posting.time + lookahead:
                _accumulate_posting(postings[end_index], 1, key, totals, high_sums)
                end_index += 1
            while start_index < end_index and postings[start_index].time <= posting.time - lookback:
                _accumulate_posting(postings[start_index], -1, key, totals, high_sums)
                start_index += 1
            while postings[earlier_index].time < posting.time:
                earlier = postings[earlier_index]
                totals_index = _get_totals_index(_get_key_value(earlier, key), earlier.direction)
                totals[totals_index].latest_time = earlier.time
                earlier_index += 1
            key_value = _get_key_value(posting, key)
            outputs = keyed_window.outputs[posting.direction]
            for output_index in range(len(outputs)):
                output = outputs[output_index]
                totals_index = _get_totals_index(key_value, output.direction)
                key_totals = totals[totals_index]
                if key_value == NONE:
                    value = np.nan
                elif output.statistic == Statistic.DAYS_SINCE:
                    value = compute_days_since(key_totals.latest_time, posting.time, lookback)
                elif output.accumulator == Accumulator.COUNT:
                    value = key_totals.count
                else:
                    value = combine_sum(key_totals.sum, high_sums, totals_index)
                    value *= 1 / FIXED_POINT_SCALE
                block[posting.slot, output.column] = value


@internal_kernel(forceinline=True)
def _accumulate_posting(
    posting: Record, sign: int, key: int, totals: np.ndarray, high_sums: HighSums
) -> None:
    index = _get_totals_index(_get_key_value(posting, key), posting.direction)
    totals[index].count += sign
    totals[index].sum += add_high_bits(high_sums, index, sign, to_fixed_point(posting.amount))
