from datetime import date, datetime, time

import polars as pl
import pytest

from amlscore.reports.manifest import DayVolume
from amlscore.runtime.segmented_table import SegmentedTable
from amlscore.runtime.workspace import Workspace
from amlscore.scoring.checks.daily_volume import (
    DailyVolumes,
    build_volume_warnings,
    format_days,
    list_days_between,
    measure_lookback_coverage,
)

JANUARY = list_days_between(date(2025, 1, 1), date(2025, 1, 31))


def build_daily_volumes(days, rows_by_weekday=(10,) * 7):
    frame = pl.DataFrame({"timestamp": [datetime.combine(day, time.min) for day in days] * 10})
    return DailyVolumes(
        SegmentedTable([Workspace().store_frame(frame.sort("timestamp"))]), rows_by_weekday
    )


@pytest.mark.parametrize(
    ("row_count", "expected_count", "message"),
    [
        (0, 100, "No transactions on 2025-01-01"),
        (49, 100, "49 instead of 100"),
        (50, 100, None),
        (2, 10, None),  # within the Poisson noise of a small bank
        (0, 2, None),
    ],
)
def test_volume_warning_thresholds(row_count, expected_count, message):
    warnings = build_volume_warnings([DayVolume(JANUARY[0], row_count, expected_count)], 0.5)
    assert [message in warning for warning in warnings] == ([True] if message else [])


@pytest.mark.parametrize(
    ("missing_days", "is_short"),
    [([], False), (JANUARY[5:8], False), (JANUARY[:2], True), (JANUARY[5:25], True)],
)
def test_lookback_is_short_if_data_starts_late_or_is_mostly_missing(missing_days, is_short):
    days = [day for day in JANUARY if day not in missing_days]
    data_start = datetime.combine(days[0], time.min)
    volumes = build_daily_volumes(days)
    coverage = measure_lookback_coverage(
        volumes, datetime(2025, 1, 1), datetime(2025, 1, 31), data_start
    )
    assert (coverage.is_short, coverage.missing_days) == (is_short, missing_days)


def test_weekdays_without_training_rows_are_not_expected():
    volumes = build_daily_volumes([day for day in JANUARY if day.weekday() < 5], (10,) * 5 + (0, 0))
    assert build_volume_warnings(volumes.get_volumes(JANUARY), 0.5) == []


def test_format_days_merges_ranges_and_truncates():
    assert format_days([*JANUARY[:3], JANUARY[4]]) == "2025-01-01 to 2025-01-03, 2025-01-05"
    assert format_days(JANUARY[::2]).endswith("2025-01-09 and 11 more days")
