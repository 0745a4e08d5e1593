"""Compares daily row counts with the expected ones, to find missing days and a short history."""

from collections.abc import Iterable, Sequence
from datetime import date, datetime, timedelta
from typing import NamedTuple

import numpy as np

from amlscore.evaluation.reference_profile import compute_median_by_weekday
from amlscore.ingest.current_time import count_rows_by_day
from amlscore.reports.manifest import DayVolume
from amlscore.runtime.segmented_table import SegmentedTable

BASELINE_PERIOD = timedelta(weeks=8)  # from which a run without a model takes expected counts
_ONE_DAY = timedelta(days=1)
# A low count must also be this many Poisson standard deviations below the expected count, so that
# the random variation of a small bank is not reported.
_MIN_DEVIATIONS = 3
_MIN_EXPECTED_COUNT = 3  # an empty day is reported only if at least so many rows are expected
_MAX_FORMATTED_RANGES = 5


class DailyVolumes:
    """The row count of each day in `table`, and the expected `rows_by_weekday`, Monday first.

    If `rows_by_weekday` is None, the expected counts are the medians of the last `loaded_days`.
    """

    def __init__(
        self,
        table: SegmentedTable,
        rows_by_weekday: Sequence[float] | None,
        loaded_days: Sequence[date] = (),
    ) -> None:
        self._row_counts: dict[date, int] = dict(count_rows_by_day(table))
        self._rows_by_weekday = rows_by_weekday or self._compute_medians(loaded_days)

    def _compute_medians(self, days: Sequence[date]) -> tuple[float, ...]:
        if not days:
            return (0.0,) * 7
        days = days[-BASELINE_PERIOD.days :]
        row_counts = np.array([self._row_counts.get(day, 0) for day in days])
        return compute_median_by_weekday(np.array(days, "M8[D]"), row_counts)

    def get_volumes(self, days: Iterable[date]) -> list[DayVolume]:
        """Return the volume of each of `days`, in ascending order."""
        return [
            DayVolume(
                day=day,
                row_count=self._row_counts.get(day, 0),
                expected_count=self._rows_by_weekday[day.weekday()],
            )
            for day in sorted(days)
        ]


class LookbackCoverage(NamedTuple):
    """Which days are missing from `required_from` up to the row at `first_timestamp`."""

    first_timestamp: datetime
    required_from: datetime
    missing_days: list[date]
    is_short: bool


def measure_lookback_coverage(
    daily_volumes: DailyVolumes,
    required_from: datetime,
    first_timestamp: datetime,
    data_start: datetime,
) -> LookbackCoverage:
    """The history is short if `data_start` is too late, or if most of its days are empty.

    A smaller gap is only listed: a holiday or a past outage must not stop every run for months.
    """
    days = list_days_between(required_from.date(), first_timestamp.date())[:-1]
    volumes = daily_volumes.get_volumes(days)
    before_data = [volume for volume in volumes if volume.day < data_start.date()]
    starts_late = sum(volume.expected_count for volume in before_data) >= _MIN_EXPECTED_COUNT
    missing_days = {volume.day for volume in volumes if _is_missing(volume)}
    is_short = starts_late or 2 * len(missing_days) > sum(map(_has_expected_rows, volumes))
    if is_short:
        missing_days.update(volume.day for volume in before_data)
    return LookbackCoverage(
        first_timestamp=first_timestamp,
        required_from=required_from,
        missing_days=sorted(missing_days),
        is_short=is_short,
    )


def build_volume_warnings(volumes: Sequence[DayVolume], min_fraction: float) -> list[str]:
    """Return messages for the empty days, and for those below `min_fraction` of the expected."""
    warnings = []
    if missing_days := [volume.day for volume in volumes if _is_missing(volume)]:
        warnings.append(f"No transactions on {format_days(missing_days)}. Check the feed.")
    if low_volumes := [volume for volume in volumes if _is_low(volume, min_fraction)]:
        lowest = min(low_volumes, key=lambda volume: volume.row_count / volume.expected_count)
        low_days = format_days([volume.day for volume in low_volumes])
        lowest_day = f" on {lowest.day}" if len(low_volumes) > 1 else ""
        warnings.append(
            f"Fewer transactions than expected on {low_days}: {lowest.row_count:,} instead of "
            f"{lowest.expected_count:,.0f}{lowest_day} (monitoring.low_volume is "
            f"{min_fraction:g}). Check the feed."
        )
    return warnings


def list_days_between(first_day: date, last_day: date) -> list[date]:
    """Return the days from `first_day` to `last_day`, both included."""
    return [first_day + offset * _ONE_DAY for offset in range((last_day - first_day).days + 1)]


def format_days(days: Sequence[date]) -> str:
    """Format the sorted `days`, with consecutive ones as a range, and truncate a long list."""
    ranges: list[list[date]] = []
    for day in days:
        if ranges and day - ranges[-1][-1] == _ONE_DAY:
            ranges[-1].append(day)
        else:
            ranges.append([day])
    text = ", ".join(map(_format_range, ranges[:_MAX_FORMATTED_RANGES]))
    if omitted_count := sum(map(len, ranges[_MAX_FORMATTED_RANGES:])):
        text += f" and {omitted_count:,} more days"
    return text


def _format_range(days: Sequence[date]) -> str:
    return f"{days[0]} to {days[-1]}" if len(days) > 1 else str(days[0])


def _has_expected_rows(volume: DayVolume) -> bool:
    return volume.expected_count >= _MIN_EXPECTED_COUNT


def _is_missing(volume: DayVolume) -> bool:
    return _has_expected_rows(volume) and not volume.row_count


def _is_low(volume: DayVolume, min_fraction: float) -> bool:
    expected_count = volume.expected_count
    poisson_limit = expected_count - _MIN_DEVIATIONS * expected_count**0.5
    return 0 < volume.row_count < min(min_fraction * expected_count, poisson_limit)
