from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from amlscore.runtime.external_sort import compute_sort_order
from tests.ingest.helpers import START, is_reconciled, make_csv, make_frame, make_shuffled_frame


@given(
    seed=st.integers(0, 1_000),
    row_count=st.integers(1, 3_000),
    span=st.sampled_from([1, 5, 10**5, 10**8]),
    unit=st.sampled_from([1, 60_000_000]),
    keys=st.sampled_from([2, 2**40, 2**64]),
    in_time_order=st.booleans(),
)
def test_packed_sort_matches_reference(seed, row_count, span, unit, keys, in_time_order):
    rng = np.random.default_rng(seed)
    times = rng.integers(0, span, row_count) * unit
    keys = rng.integers(0, keys, row_count, np.uint64)
    times[-1] += seed % 2  # one time that the others' unit does not fit
    times = np.sort(times) if in_time_order else times
    order = compute_sort_order(times, keys)
    expected = sorted(range(row_count), key=lambda row: (times[row], keys[row]))
    assert (list(range(row_count)) if order is None else order.tolist()) == expected


def test_chunked_sort_of_time_ordered_rows_matches_lexsort():
    rng = np.random.default_rng(0)
    times = np.sort(rng.integers(0, 300, 200_000))
    keys = rng.integers(0, 2**64, len(times), np.uint64)
    assert np.array_equal(compute_sort_order(times, keys), np.lexsort((keys, times)))


@pytest.mark.parametrize("one_time", [False, True])
def test_external_sort_orders_and_keeps_all_rows(low_memory, one_time):
    frame = make_shuffled_frame(6_000)
    frame = frame.with_columns(timestamp=START) if one_time else frame
    transactions = low_memory.load_files(frame[:4_000], frame[3_500:].write_csv())
    assert any(low_memory.workspace.scratch_directory.glob("*.columns"))
    actual = transactions.table.read()
    order = actual["timestamp", "key"].rows()
    assert order == sorted(order)
    expected = frame.cast({"transaction_id": pl.String})
    assert_frame_equal(actual[frame.columns], expected, check_row_order=False, check_exact=True)
    assert is_reconciled(transactions)


@pytest.mark.parametrize("names", [[], ["transaction_id"]])
def test_table_is_independent_of_row_order_files_and_memory(directory, low_memory, names):
    frame = pl.concat([make_shuffled_frame(2_500).drop(names)] * 2)
    expected = directory.load_frame(transactions=directory.write_file("whole.parquet", frame))
    actual = low_memory.load_frame(*frame.sample(fraction=1, shuffle=True, seed=1).iter_slices(700))
    assert_frame_equal(actual, expected, check_exact=True)


def test_table_without_times_stays_in_file_order(low_memory):
    frame = make_shuffled_frame(2_500).drop("timestamp")
    assert low_memory.load_frame(frame, columns={"timestamp": None})["amount"].equals(
        frame["amount"]
    )


@pytest.mark.parametrize("file_type", ["us", "ms", "ns", "date", "zoned", "csv"])
def test_period_load_matches_filtered_table(directory, file_type):
    frame = make_shuffled_frame(600).sort("timestamp")
    times = pl.col("timestamp")
    if file_type == "zoned":
        frame = frame.with_columns(times.dt.replace_time_zone("Pacific/Auckland"))
    elif file_type != "csv":
        frame = frame.with_columns(
            times.cast(pl.Date if file_type == "date" else pl.Datetime(file_type))
        )
    files = [part.write_csv() if file_type == "csv" else part for part in frame.iter_slices(100)]
    expected = directory.load_frame(*files)
    since = START + timedelta(days=3)
    until = START + timedelta(days=6)

    transactions = directory.load_files(since=since, until=until)
    assert_frame_equal(transactions.table.read(), expected.filter(times.is_between(since, until)))
    accounting = transactions.row_accounting
    assert (accounting.unread > 0) == (file_type != "csv")
    assert (
        accounting.before.count + accounting.unread_before == (expected["timestamp"] < since).sum()
    )
    assert accounting.after.count + accounting.unread_after == (expected["timestamp"] > until).sum()
    assert (
        sum(file.rows_before for file in transactions.files)
        == (expected["timestamp"] < since).sum()
    )
    assert is_reconciled(transactions)


def test_null_timestamp_is_rejected_in_period_load(directory):
    frame = make_frame(timestamp=[START, None, datetime(2020, 1, 1)], amount=[1.0, 1.0, None])
    assert directory.load_files(frame, since=START, max_reject_share=1).rejects[
        "line"
    ].to_list() == [2]


def test_period_may_be_empty(directory):
    transactions = directory.load_files(make_frame(), since=datetime(2030, 1, 1))
    assert (
        len(transactions.table),
        transactions.start,
        transactions.row_accounting.unread_before,
    ) == (0, None, 3)


@pytest.mark.parametrize("make_content", [make_frame, make_csv])
def test_latest_timestamp_after_the_period_is_recorded(directory, make_content):
    content = make_content(timestamp=[START, datetime(2052, 1, 1), datetime(2026, 1, 1)])
    accounting = directory.load_files(content, until=START).row_accounting
    assert accounting.last_timestamp_after == datetime(2052, 1, 1)
