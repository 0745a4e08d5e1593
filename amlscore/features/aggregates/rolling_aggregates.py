"""Integer accumulators over each entity's sliding windows, and the statistics derived from them.

Each window is a range of the entity's postings. For each target posting, the kernel moves both ends
forward, adding the postings that enter to the accumulators and subtracting those that leave.
"""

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
from amlscore.features.aggregates.postings import LOG_STEPS_PER_DOUBLING, PostingTable
from amlscore.features.arrays import Record
from amlscore.features.catalog.definitions import (
    COUNTED_TYPE_COUNT,
    Accumulator,
    RollingAggregate,
    Side,
    Statistic,
)

# The last accumulator counts all the other transaction types.
_ACCUMULATOR_COUNT = Accumulator.TYPE_COUNT + COUNTED_TYPE_COUNT + 1
_MIN_LOG_STD = LOG_STEPS_PER_DOUBLING / 8  # keeps the z-score finite after constant amounts

# One feature. `offset` and `reference_offset` locate its windows' accumulators in `totals`.
_OUTPUT_FIELDS = (
    "column",
    "window",
    "direction",
    "accumulator",
    "statistic",
    "offset",
    "reference_offset",
)
_OUTPUT = np.dtype([(name, "u2") for name in _OUTPUT_FIELDS])
# A window contains the postings from `start_index` to `end_index`, exclusive.
_WINDOW = np.dtype([(name, "i8") for name in ("lookback", "lookahead", "start_index", "end_index")])


class _SideOutputs(NamedTuple):
    counts: np.ndarray  # copies of an accumulator, which most features are
    statistics: np.ndarray


class _WindowState(NamedTuple):
    windows: np.ndarray
    totals: np.ndarray  # (window, direction, accumulator), flattened
    latest_times: np.ndarray  # (direction, accumulator): of the postings before the target's time


class RollingAggregateKernel(PostingKernel[RollingAggregate]):
    definition_type = RollingAggregate

    def __init__(
        self,
        columns: Mapping[RollingAggregate, int],
        max_posting_count: int,
        *,
        use_wide_sums: bool,
    ) -> None:
        reference_windows = {item.reference_window for item in columns if item.reference_window}
        windows = sorted({definition.window for definition in columns} | reference_windows)
        counts: dict[Side, list[tuple[int, ...]]] = {side: [] for side in Side}
        statistics: dict[Side, list[tuple[int, ...]]] = {side: [] for side in Side}
        for definition, column in columns.items():
            window_index = windows.index(definition.window)
            reference_index = windows.index(definition.reference_window or definition.window)
            output = (
                column,
                window_index,
                definition.direction,
                definition.accumulator + definition.type_code,
                definition.statistic,
                (2 * window_index + definition.direction) * _ACCUMULATOR_COUNT,
                (2 * reference_index + definition.direction) * _ACCUMULATOR_COUNT,
            )
            if (
                definition.statistic == Statistic.TOTAL
                and definition.accumulator != Accumulator.SUM
            ):
                counts[definition.side].append(output)
            else:
                statistics[definition.side].append(output)
        self._outputs = tuple(
            _SideOutputs(np.array(counts[side], _OUTPUT), np.array(statistics[side], _OUTPUT))
            for side in Side
        )
        self._state = _WindowState(
            windows=np.array([(*window, 0, 0) for window in windows], _WINDOW),
            totals=np.empty(len(windows) * 2 * _ACCUMULATOR_COUNT, np.int64),
            latest_times=np.empty((2, _ACCUMULATOR_COUNT), np.int64),
        )
        self._high_sums = np.empty_like(self._state.totals) if use_wide_sums else None

    def list_written_columns(self, side: Side) -> list[int]:
        return np.concatenate(self._outputs[side])["column"].tolist()

    def fill_block(self, table: PostingTable, block: np.ndarray) -> None:
        _fill_rolling_aggregates(table, self._outputs, self._state, self._high_sums, block)


@kernel
def _fill_rolling_aggregates(
    table: PostingTable,
    outputs: tuple[_SideOutputs, _SideOutputs],
    state: _WindowState,
    high_sums: HighSums,
    block: np.ndarray,
) -> None:
    postings = table.postings
    for entity in range(len(table.offsets) - 1):
        if table.slot_offsets[entity] == table.slot_offsets[entity + 1]:
            continue
        start = table.offsets[entity]
        stop = table.offsets[entity + 1]
        _reset_state(state, high_sums, start)
        earlier_index = start
        for index in range(start, stop):
            posting = postings[index]
            if posting.slot < 0:
                continue
            for window_index in range(len(state.windows)):
                _advance_window(postings, stop, posting.time, state, high_sums, window_index)
            while postings[earlier_index].time < posting.time:
                _update_latest_times(postings[earlier_index], state.latest_times)
                earlier_index += 1
            features = block[posting.slot]
            counts, statistics = outputs[posting.direction]
            for output_index in range(len(counts)):
                output = counts[output_index]
                features[output.column] = state.totals[output.offset + output.accumulator]
            for output_index in range(len(statistics)):
                output = statistics[output_index]
                features[output.column] = _compute_statistic(output, posting, state, high_sums)


@internal_kernel(forceinline=True)
def _reset_state(state: _WindowState, high_sums: HighSums, start: int) -> None:
    for window_index in range(len(state.windows)):
        state.windows[window_index].start_index = start
        state.windows[window_index].end_index = start
    for index in range(len(state.totals)):
        state.totals[index] = 0
        reset_high_sum(high_sums, index)
    for accumulator in range(_ACCUMULATOR_COUNT):
        state.latest_times[0, accumulator] = MIN_TIMESTAMP
        state.latest_times[1, accumulator] = MIN_TIMESTAMP


@internal_kernel(forceinline=True)
def _advance_window(
    postings: np.ndarray,
    stop: int,
    time: int,
    state: _WindowState,
    high_sums: HighSums,
    window_index: int,
) -> None:
    """Move a window forward to a target at `time`. `stop` is the end of the entity's postings."""
    window = state.windows[window_index]
    start_index = window.start_index
    end_index = window.end_index
    start_time = time - window.lookback
    while start_index < end_index and postings[start_index].time <= start_time:
        posting = postings[start_index]
        is_distinct = posting.next >= end_index
        _accumulate_posting(posting, -1, is_distinct, state.totals, high_sums, window_index)
        start_index += 1
    if start_index == end_index:  # Skip the postings that would enter and leave at once.
        while end_index < stop and postings[end_index].time <= start_time:
            end_index += 1
        start_index = end_index
    while end_index < stop and postings[end_index].time <= time + window.lookahead:
        posting = postings[end_index]
        is_distinct = posting.previous < start_index
        _accumulate_posting(posting, 1, is_distinct, state.totals, high_sums, window_index)
        end_index += 1
    window.start_index = start_index
    window.end_index = end_index


@internal_kernel(forceinline=True)
def _accumulate_posting(
    posting: Record,
    sign: int,
    is_distinct: bool,
    all_totals: np.ndarray,
    high_sums: HighSums,
    window_index: int,
) -> None:
    """Add (`sign` 1) or subtract (-1). `is_distinct`: no other posting has its counterparty."""
    offset = np.uint64((2 * window_index + posting.direction) * _ACCUMULATOR_COUNT)
    totals = all_totals[offset:]
    # Read the fields first: the compiler must assume that a store to `totals` can change them.
    amount = to_fixed_point(posting.amount)
    log_amount = np.int64(posting.log_amount)
    flags = posting.flags
    type_code = posting.type
    totals[Accumulator.COUNT] += sign
    totals[Accumulator.SUM] += add_high_bits(high_sums, offset, sign, amount)
    totals[Accumulator.LOG_SUM] += sign * log_amount
    totals[Accumulator.LOG_SQUARE_SUM] += sign * log_amount * log_amount
    totals[Accumulator.DISTINCT] += sign * is_distinct
    for flag in range(Accumulator.EXTERNAL, Accumulator.TYPE_COUNT):
        totals[flag] += sign * (flags >> flag & 1)
    totals[Accumulator.TYPE_COUNT + min(type_code, COUNTED_TYPE_COUNT)] += sign


@internal_kernel(forceinline=True)
def _update_latest_times(posting: Record, latest_times: np.ndarray) -> None:
    times = latest_times[posting.direction]
    times[Accumulator.COUNT] = posting.time
    times[Accumulator.TYPE_COUNT + min(posting.type, COUNTED_TYPE_COUNT)] = posting.time
    for flag in range(Accumulator.EXTERNAL, Accumulator.TYPE_COUNT):
        times[flag] = posting.time if posting.flags >> flag & 1 else times[flag]


@internal_kernel(forceinline=True)
def _compute_statistic(
    output: Record, posting: Record, state: _WindowState, high_sums: HighSums
) -> float:
    totals = state.totals[output.offset :]
    lookback = state.windows[output.window].lookback
    if output.statistic == Statistic.TOTAL:
        total = combine_sum(totals[Accumulator.SUM], high_sums, output.offset)
        return total * (1 / FIXED_POINT_SCALE)
    if output.statistic == Statistic.DAYS_SINCE:
        latest_time = state.latest_times[output.direction, output.accumulator]
        return compute_days_since(latest_time, posting.time, lookback)
    if output.statistic == Statistic.OUT_IN_RATIO:
        # The direction is OUT, and the accumulators of IN follow.
        in_offset = output.offset + _ACCUMULATOR_COUNT
        sent = combine_sum(totals[Accumulator.SUM], high_sums, output.offset)
        received = combine_sum(state.totals[in_offset + Accumulator.SUM], high_sums, in_offset)
        return sent / received if received else np.nan
    if output.statistic == Statistic.PER_COUNTERPARTY:
        internal_count = totals[Accumulator.COUNT] - totals[Accumulator.EXTERNAL]
        return internal_count / totals[Accumulator.DISTINCT]
    if output.statistic == Statistic.WINDOW_FRACTION:
        reference_total = state.totals[output.reference_offset + output.accumulator]
        return totals[output.accumulator] / reference_total

    # The remaining statistics exclude the target's own posting, if the window contains it.
    own_count = np.int64(output.direction == posting.direction and lookback > 0)
    other_count = totals[Accumulator.COUNT] - own_count
    if output.statistic == Statistic.RATIO_TO_MEAN:
        amount = to_fixed_point(posting.amount)
        total = combine_sum(totals[Accumulator.SUM] - own_count * amount, high_sums, output.offset)
        return amount * np.float64(other_count) / total if total else np.nan
    if other_count < 2:
        return np.nan
    own_log = own_count * posting.log_amount
    mean = (totals[Accumulator.LOG_SUM] - own_log) / other_count
    mean_square = (totals[Accumulator.LOG_SQUARE_SUM] - own_log * own_log) / other_count
    log_std = np.sqrt(max(mean_square - mean * mean, 0.0))
    if output.statistic == Statistic.LOG_STD:
        return log_std * (1 / LOG_STEPS_PER_DOUBLING)
    return (posting.log_amount - mean) / max(log_std, _MIN_LOG_STD)  # Statistic.Z_SCORE
