"""The current time of the data: that of its last row, not counting rows that are dated ahead.

It depends on the daily row counts alone, never on the system clock, so a rerun gives the same
result. Days are visited in order, and each is compared with the days that were accepted before it.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

import numpy as np

from amlscore.runtime.segmented_table import SegmentedTable

_BASELINE_DAYS = 28
_MIN_BASELINE_DAYS = 3
_MIN_VOLUME_RATIO = 0.25  # of the baseline; a day with fewer rows is sparse
_MIN_RESUMED_VOLUME_RATIO = 0.5  # of the baseline, to accept the days after an outage
_MIN_RESUMED_ROWS = 10
_MIN_OUTAGE_DAYS = 5
_MAX_SINGLE_DAY_JUMP_DAYS = 180  # after a longer gap, _MIN_BASELINE_DAYS days of rows are required
_MAX_SHORT_LAST_DAYS = 2
_MAX_STRAY_FRACTION = 0.01  # of all rows, before a gap of _BASELINE_DAYS
_MAX_STRAY_FRACTION_BEFORE_LONG_GAP = 0.05
_SUSTAINED_VOLUME_RATIO = 5  # sparse days that add up to this many baseline days are accepted


class DayCount(NamedTuple):
    day: date
    row_count: int


class _Baseline:
    """Volume and spacing of the latest accepted days."""

    def __init__(self, accepted: Sequence[DayCount]) -> None:
        self._days = accepted[-_BASELINE_DAYS:]
        counts = [entry.row_count for entry in self._days]
        gaps = sorted((later.day - earlier.day).days for earlier, later in pairwise(self._days))
        self.last_day = self._days[-1].day
        self.row_count = max(median_low(counts), min(counts[-_MIN_BASELINE_DAYS:]))
        # The 90th percentile covers weekends, and ignores a past outage.
        self.regular_gap_days = gaps[(len(gaps) - 1) * 9 // 10] if gaps else 1
        self.outage_days = max(_MIN_OUTAGE_DAYS, 3 * self.regular_gap_days)
        if len(self._days) < _MIN_BASELINE_DAYS:
            self.outage_days = max(self.outage_days, _BASELINE_DAYS)  # the spacing is unknown

    def is_sparse(self, entry: DayCount) -> bool:
        if len(self._days) < _MIN_BASELINE_DAYS and entry.row_count >= 2 * _MIN_RESUMED_ROWS:
            return False  # the first day may be a bulk load of opening balances
        weekday = entry.day.weekday()
        counts = [other.row_count for other in self._days if other.day.weekday() == weekday]
        expected = min(self.row_count, median_low(counts)) if counts else self.row_count
        return entry.row_count < _MIN_VOLUME_RATIO * expected


def count_rows_by_day(table: SegmentedTable) -> list[DayCount]:
    """Return the days that have rows, in order. `table` is sorted by `timestamp`."""
    counts: Counter[date] = Counter()
    for _, segment in table.iter_segments(["timestamp"]):
        times = segment["timestamp"].to_numpy()
        first_day, last_day = times[[0, -1]].astype("M8[D]")
        days = np.arange(first_day, last_day + np.timedelta64(2, "D"))
        row_counts = np.diff(times.searchsorted(days.astype(times.dtype)))
        indices = np.flatnonzero(row_counts)
        counts.update(dict(zip(days[indices].tolist(), row_counts[indices].tolist(), strict=True)))
    return [DayCount(day, row_count) for day, row_count in counts.items()]


def find_current_day(days: Sequence[DayCount], history_until: date | None = None) -> date | None:
    """Return the last day that is not dated ahead of the feed, or None if there is none.

    `days` are the days that have rows, in order. `history_until` is the start of the loaded period
    if the files have earlier rows too: a few isolated rows long after it are then not current.
    """
    if not days or (history_until and _are_all_stray(days, history_until)):
        return None
    accepted = [days[0]]
    accepted_rows = days[0].row_count
    baseline = _Baseline(accepted)
    pending: list[DayCount] = []
    cluster: list[DayCount] = []  # the pending days since the last outage
    for entry in days[1:]:
        if cluster and (entry.day - cluster[-1].day).days > max(baseline.outage_days, 7):
            cluster = []
        cluster.append(entry)
        pending.append(entry)
        if _is_feed_active(cluster, baseline, accepted_rows):
            accepted += pending
            accepted_rows += sum(day.row_count for day in pending)
            baseline = _Baseline(accepted)
            pending = []
            cluster = []
    return _extend_by_short_days(baseline, pending)


def find_current_time(
    table: SegmentedTable, days: Sequence[DayCount], history_until: datetime | None = None
) -> datetime | None:
    """Return the last timestamp of the current day of `table`. See `find_current_day`."""
    day = find_current_day(days, history_until and history_until.date())
    if day is None:
        return None
    end = table.search_sorted("timestamp", datetime.combine(day, time.max), after=True)
    return table.read(["timestamp"], end - 1, end).item()


def count_early_stray_rows(days: Sequence[DayCount]) -> int:
    """Return how many first rows of `days` are a few that a long gap separates from the rest."""
    total_count = sum(entry.row_count for entry in days)
    gaps = [(later.day - earlier.day).days for earlier, later in pairwise(days)]
    max_regular_gap_days = max(_BASELINE_DAYS, 3 * median_low(gaps or [0]))
    stray_count = 0
    row_count = 0
    for entry, next_entry in pairwise(days):
        row_count += entry.row_count
        gap_days = (next_entry.day - entry.day).days
        if gap_days <= max_regular_gap_days:
            continue
        is_long_gap = gap_days > _MAX_SINGLE_DAY_JUMP_DAYS
        max_fraction = _MAX_STRAY_FRACTION_BEFORE_LONG_GAP if is_long_gap else _MAX_STRAY_FRACTION
        if row_count <= max_fraction * total_count:
            stray_count = row_count
    return stray_count


def is_in_future(timestamp: datetime) -> bool:
    """Whether `timestamp` is after today in every time zone. Only warnings may depend on it."""
    return timestamp.date() > date.today() + timedelta(days=1)


def _are_all_stray(days: Sequence[DayCount], history_until: date) -> bool:
    row_count = sum(entry.row_count for entry in days)
    return row_count < _MIN_RESUMED_ROWS and (days[0].day - history_until).days > _BASELINE_DAYS


def _is_feed_active(cluster: Sequence[DayCount], baseline: _Baseline, accepted_rows: int) -> bool:
    """Whether the days in `cluster` show that the feed has reached the last of them."""
    row_count = sum(entry.row_count for entry in cluster)
    if row_count > accepted_rows:
        return True
    if row_count >= max(_SUSTAINED_VOLUME_RATIO * baseline.row_count, _MIN_RESUMED_ROWS):
        return True
    if baseline.is_sparse(cluster[-1]):
        return False
    gap_days = (cluster[-1].day - baseline.last_day).days
    if gap_days < baseline.outage_days:
        return True
    dense_counts = [entry.row_count for entry in cluster if not baseline.is_sparse(entry)]
    if gap_days > _MAX_SINGLE_DAY_JUMP_DAYS and len(dense_counts) < _MIN_BASELINE_DAYS:
        return False
    min_rows = max(_MIN_RESUMED_VOLUME_RATIO * baseline.row_count, _MIN_RESUMED_ROWS)
    return sum(dense_counts) >= min_rows


def _extend_by_short_days(baseline: _Baseline, pending: Sequence[DayCount]) -> date:
    """Accept a partial day or a holiday at the end, but not the start of a long sparse tail."""
    last_day = baseline.last_day
    for index, entry in enumerate(pending):
        if (entry.day - last_day).days > baseline.regular_gap_days:
            break
        if index == _MAX_SHORT_LAST_DAYS:
            return baseline.last_day
        last_day = entry.day
    return last_day
