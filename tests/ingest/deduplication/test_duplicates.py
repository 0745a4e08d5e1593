import os
from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from amlscore.ingest.deduplication.hashing import hash_ids
from tests.ingest.helpers import START, is_reconciled, make_csv, make_frame, make_shuffled_frame


def test_overlapping_exports_count_once(directory):
    frame = make_frame(5)
    transactions = directory.load_files(frame[:4], frame[2:].write_csv(), frame[3])
    assert_frame_equal(transactions.table.read(frame.columns), frame)
    assert transactions.row_accounting.duplicate.count == 3
    assert is_reconciled(transactions)


def test_duplicate_fills_blank_label(directory):
    actual = directory.load_frame(make_frame(label=[None, False]), make_frame(label=[True, None]))
    assert actual["label"].to_list() == [True, False]


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("amount", [1.0, 2.0]),
        ("receiver", ["B", None]),
        ("label", [True, False]),
        ("timestamp", [START, START + timedelta(days=2)]),
    ],
)
def test_conflicting_rows_with_one_id_raise_error(directory, column, values):
    same = {"transaction_id": ["X", "X"], "timestamp": [START, START]}
    message = directory.get_error(make_csv(**same | {column: values}))
    assert all(fragment in message for fragment in ("line 2", "line 3", f"differ in {column}"))
    for key in ("data.columns.transaction_id", "data.columns.updated_at", "data.on_conflict"):
        assert key in message


@pytest.mark.parametrize("row_count", [2, 1_001])
def test_repeated_integer_id_raises_error(low_memory, row_count):
    ids = [*range(1, row_count), row_count - 1]
    assert "one transaction id" in low_memory.get_error(make_frame(transaction_id=ids))


def test_duplicates_with_different_extra_features_raise_error(directory):
    frame = make_frame(risk=[1.5, 2.0])
    assert directory.load_frame(frame, frame.write_csv(), extra_features="risk").height == 2
    assert "an extra feature" in directory.get_error(
        make_frame(risk=[1.5, 3.0]), extra_features="risk"
    )


def test_id_may_have_several_columns(directory):
    frame = make_frame(transaction_id=[1, 1], branch=["N", "S"])
    actual = directory.load_frame(frame, columns={"transaction_id": ["branch", "transaction_id"]})
    assert actual["transaction_id"].to_list() == ["N/1", "S/1"]


def test_identical_rows_without_ids_are_separate_payments(directory):
    frame = make_frame(transaction_id=None, timestamp=[START] * 3)
    assert directory.load_frame(frame)["transaction_id"].n_unique() == 3


def test_file_without_ids_that_is_delivered_twice_counts_once(directory):
    frame = make_frame(transaction_id=None, timestamp=[START] * 3)
    once = directory.load_frame(frame)
    twice = directory.load_files(frame, frame.write_csv())
    assert_frame_equal(twice.table.read(), once)
    assert all(name in twice.warnings[0] for name in ("0.parquet", "1.csv", "counts once"))
    assert is_reconciled(twice)


@pytest.mark.parametrize("overlap", [1, 5, 1_200])
def test_overlapping_files_without_ids_count_once(low_memory, overlap):
    frame = make_shuffled_frame(3_000).sort("timestamp").drop("transaction_id")
    frame = frame.with_columns(timestamp=START + pl.duration(minutes=pl.int_range(pl.len())))
    expected = low_memory.load_frame(transactions=low_memory.write_file("all.parquet", frame))
    assert_frame_equal(low_memory.load_frame(frame[: 1_500 + overlap], frame[1_500:]), expected)


def test_identical_payments_that_a_split_separates_both_count(directory):
    amounts = [float(n) for n in range(20)]
    frame = make_frame(transaction_id=None, timestamp=[START] * 21, amount=[*amounts, 3.0])
    transactions = directory.load_files(frame[:10], frame[10:])
    assert transactions.table.read()["key"].n_unique() == 21
    assert all(text in transactions.warnings[0] for text in ("0.parquet", "1.parquet", "separate"))


@pytest.mark.parametrize("period_days", [1, 3])
def test_ids_that_restart_or_wrap_are_separate_payments(low_memory, period_days):
    frame = make_shuffled_frame(3_000).sort("timestamp")
    period = (pl.col("timestamp").dt.date().to_physical()) // period_days
    frame = frame.with_columns(transaction_id=pl.int_range(pl.len()).over(period))
    transactions = low_memory.load_files(frame, frame[:100])
    actual = transactions.table.read(["timestamp", "amount"])
    assert_frame_equal(actual, frame["timestamp", "amount"], check_row_order=False)
    assert not transactions.warnings


def test_recurring_payment_with_restarted_id_is_not_a_correction(directory):
    days = [
        make_frame(timestamp=[START + timedelta(days=day)] * 2, amount=[10.0, 20.0 + day])
        for day in range(3)
    ]
    assert directory.load_frame(*days, on_conflict="last_file_name").height == 6


def test_single_reused_id_is_kept_and_reported(directory):
    later = make_frame(timestamp=[START + timedelta(days=40)])
    transactions = directory.load_files(make_frame(), later)
    assert len(transactions.table) == 4
    assert "1.parquet, row 1" in transactions.warnings[0]


@pytest.mark.parametrize("shift", [timedelta(0), timedelta(minutes=5), timedelta(days=-2)])
@pytest.mark.parametrize("rule", ["updated_at", "last_file_name", "last_modified_file"])
def test_latest_version_replaces_the_others(directory, rule, shift):
    original = make_frame(label=[True, *[False] * 9], modified=[START] * 10)
    versions = [
        make_frame(
            timestamp=[START + shift * n], amount=[100.0 * n], modified=[START + timedelta(n)]
        )
        for n in (1, 2)
    ]
    names = ["a", "b", "c"] if rule == "last_file_name" else ["b", "c", "a"]
    for index, (name, frame) in enumerate(zip(names, [original, *versions], strict=True)):
        path = directory.write_file(f"in/{name}.csv", frame)
        modified = index + 1 if rule == "last_modified_file" else 9 - index
        os.utime(path, (modified, modified))
    data = (
        {"columns": {"updated_at": "modified"}} if rule == "updated_at" else {"on_conflict": rule}
    )
    transactions = directory.load_files(**data)
    actual = transactions.table.read().filter(transaction_id="T0")
    assert actual["timestamp", "amount"].rows() == [(START + 2 * shift, 200.0)]
    assert (len(transactions.table), transactions.row_accounting.duplicate.count) == (10, 2)
    assert is_reconciled(transactions)


@pytest.mark.parametrize("shift", [timedelta(0), timedelta(days=1)])
@pytest.mark.parametrize(("label", "expected"), [(None, True), (False, False)])
def test_correction_inherits_only_a_blank_label(directory, shift, label, expected):
    correction = make_frame(timestamp=[START + shift], amount=[1.0], label=[label])
    actual = directory.load_frame(
        make_frame(label=[True]), correction, on_conflict="last_file_name"
    )
    assert actual["amount", "label"].rows() == [(1.0, expected)]


def test_versions_of_equal_rank_raise_error(directory):
    frame = make_frame(transaction_id=["X", "X"], timestamp=[START] * 2, amount=[1.0, 2.0])
    assert "one transaction id" in directory.get_error(frame, on_conflict="last_file_name")


def test_derived_ids_are_independent_of_format_order_and_later_rows(directory):
    frame = make_frame(transaction_id=None, timestamp=[START] * 3, amount=[1.0, 1.0, 2.0])
    before = directory.load_frame(transactions=directory.write_file("a.parquet", frame))
    after = directory.load_frame(
        frame.reverse().write_csv(), make_frame(3, transaction_id=None)[1:]
    )
    assert_frame_equal(after[:3], before)


@pytest.mark.parametrize("ids", [{}, {"transaction_id": None}])
def test_row_in_both_input_and_history_counts_once(directory, ids):
    frame = make_frame(4, **ids)
    transactions = directory.load_files(
        frame[:3], inputs=[directory.write_file("new.csv", frame[2:])]
    )
    assert transactions.table.read()["is_input"].to_list() == [False, False, True, True]
    assert is_reconciled(transactions)


def test_id_hashes_match_reference_implementation():
    """The scoring state stores the hashes. The reference is SplitMix64 over Python's integers."""

    def mix_bits(value):
        value = (value + 0x9E3779B97F4A7C15) % 2**64
        value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
        return value ^ value >> 31

    def hash_bytes(data):
        state = mix_bits(mix_bits(len(data)))
        for start in range(0, len(data), 8):
            state = mix_bits(state ^ int.from_bytes(data[start : start + 8], "little"))
        return state

    texts = ["012", "12345678x", "exactly8", "ü" * 20]
    expected = [mix_bits(12), mix_bits(-3), *(hash_bytes(text.encode()) for text in texts)]
    assert hash_ids(pl.Series(["12", "-3", *texts])).tolist() == expected
