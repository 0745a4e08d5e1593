from datetime import date, datetime, timedelta

import pytest

from amlscore.ingest.current_time import DayCount, count_early_stray_rows, find_current_day
from tests.ingest.helpers import make_frame, make_shuffled_frame

START = date(2025, 1, 6)  # a Monday
MONTH = [160] * 30


def build_days(counts):
    return [DayCount(START + timedelta(index), n) for index, n in enumerate(counts) if n]


@pytest.mark.parametrize(
    ("current", "ahead"),
    [
        pytest.param(MONTH, [0] * 9_000 + [1], id="mistyped year"),
        pytest.param(MONTH, [0] * 9_000 + [160], id="whole day with a mistyped year"),
        pytest.param(MONTH, [0] * 30 + [5], id="booked a month ahead"),
        pytest.param(MONTH, [0] * 20 + [60], id="batch of standing orders"),
        pytest.param(MONTH, [0, 0, 3], id="booked three days ahead"),
        pytest.param(MONTH, [4] * 90, id="daily standing orders"),
        pytest.param([160], [4] * 20, id="one loaded day and standing orders"),
        pytest.param([*MONTH, 2], [], id="short last day"),
        pytest.param([*MONTH, 2], [0] * 30 + [1], id="short last day and a stray row"),
        pytest.param([160, 160, 160, 160, 160, 0, 0] * 4 + [2], [], id="short Monday"),
        pytest.param([160, 160, 160, 160, 160, 3, 2] * 4, [], id="quiet weekend"),
        pytest.param([*MONTH, *[0] * 20, 150], [], id="resumed after an outage"),
        pytest.param([*MONTH, *[0] * 400, 150, 150, 150], [], id="resumed after a year"),
        pytest.param([1, 0, 2, 0, 0, 1, 3, 0, 1] * 5, [], id="small bank"),
        pytest.param([1, 0, 2, 0, 0, 1, 3, 0, 1] * 5, [0] * 30 + [2], id="small bank, stray rows"),
        pytest.param([1, 0, 0, 0, 0, 0, 0] * 20 + [1], [], id="one row a week"),
        pytest.param([50_000, *MONTH], [], id="opening balances"),
        pytest.param([*MONTH, 50_000, 160, 160, 160], [], id="burst"),
        pytest.param([*MONTH, *[30] * 60], [], id="permanent fall in volume"),
        pytest.param([1, *[0] * 9_000, 160], [], id="stray row in the past"),
    ],
)
def test_current_day_ignores_rows_dated_ahead(current, ahead):
    assert find_current_day(build_days(current + ahead)) == build_days(current)[-1].day


def test_period_with_only_stray_rows_has_no_current_day():
    assert find_current_day(build_days([0] * 9_000 + [1]), history_until=START) is None
    assert find_current_day(build_days([1]), history_until=START) == START


def test_stray_row_is_kept_and_located(low_memory):
    frame = make_shuffled_frame(3_000)
    stray = make_frame(transaction_id=[-1], timestamp=[frame["timestamp"][0].replace(year=2052)])
    transactions = low_memory.load_files(frame, stray)
    assert transactions.current_time == frame["timestamp"].max()
    assert transactions.stray_rows.tolist() == [3_000]
    assert "1.parquet, row 1" in transactions.warnings[0]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        pytest.param([1, *[0] * 9_000, *MONTH], 1, id="placeholder date"),
        pytest.param([2, *[0] * 9_000, 3, *[0] * 60, *MONTH], 5, id="two stray dates"),
        pytest.param([*MONTH, *[0] * 400, *MONTH], 0, id="outage"),
        pytest.param([1, 0, 3, *MONTH], 0, id="slow start"),
        pytest.param([1, *[0] * 30] * 200, 0, id="one row a month"),
    ],
)
def test_few_rows_before_a_long_gap_are_stray(counts, expected):
    assert count_early_stray_rows(build_days(counts)) == expected


def test_start_ignores_a_row_dated_1970(directory):
    frame = make_shuffled_frame(300)
    stray = make_frame(transaction_id=[-1], timestamp=[datetime(1970, 1, 1)])
    transactions = directory.load_files(frame, stray)
    assert (transactions.start, transactions.first_regular_row) == (frame["timestamp"].min(), 1)
    assert "1.parquet, row 1" in transactions.warnings[0]
