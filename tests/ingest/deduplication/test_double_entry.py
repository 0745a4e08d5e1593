from datetime import datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from amlscore.ingest.deduplication.hashing import hash_ids
from tests.ingest.helpers import is_reconciled, make_shuffled_frame

SIGNED = {"account": "account", "counterparty": "other"}
FLAGGED = SIGNED | {"direction": "side"}
TRANSFER = ["sender", "receiver", "amount"]


def make_ledger(*lines, extra_header=""):
    """Each line is an id, a day of January, the account, the other party and the amount."""
    rows = ["{},2025-01-{:0>2},{}\n".format(*line.split(",", 2)) for line in lines]
    return f"transaction_id,timestamp,account,other,amount{extra_header}\n{''.join(rows)}"


def test_sign_or_a_flag_gives_the_direction(directory):
    expected = [("A", "B", 5), (None, "A", 7)]
    assert (
        directory.load_frame(make_ledger("1,1,A,B,-5", "2,2,A,,7"), columns=SIGNED)[TRANSFER].rows()
        == expected
    )
    flagged = make_ledger("1,1,A,B,5,DR", "2,2,A,,7,c", extra_header=",side")
    assert directory.load_frame(flagged, columns=FLAGGED)[TRANSFER].rows() == expected


def test_row_without_account_or_direction_is_rejected(directory):
    content = make_ledger("1,1,A,B,5,D", "2,1,,B,5,D", "3,1,A,B,5,X", extra_header=",side")
    no_account, no_direction = directory.load_files(
        content, columns=FLAGGED, max_reject_share=1
    ).rejects["reason"]
    assert no_account == "the account is blank"
    assert "data.values.debit" in no_direction


@pytest.mark.parametrize("ids", ["shared", "own", "none"])
def test_ledger_round_trips_to_transfers(low_memory, ids):
    transfers = make_shuffled_frame(1_500)
    transfers = pl.concat(
        [transfers, transfers[:50].with_columns(pl.col("transaction_id") + 2_000)]
    )
    debits = transfers.rename({"sender": "account", "receiver": "other"})
    credits = transfers.rename({"receiver": "account", "sender": "other"}).with_columns(
        pl.col("transaction_id") + 10_000 * (ids == "own"),
        pl.col("timestamp") + timedelta(seconds=1),
    )
    columns = SIGNED | ({"transaction_id": None} if ids == "none" else {})
    transactions = low_memory.load_files(
        credits, debits.with_columns(-pl.col("amount")), columns=columns
    )
    names = ["timestamp", *TRANSFER]
    assert_frame_equal(transactions.table.read(names), transfers[names], check_row_order=False)
    assert transactions.row_accounting.duplicate.count == transfers.height
    assert is_reconciled(transactions)


@pytest.mark.parametrize("delay_days", [1, 3])
@pytest.mark.parametrize("sign", [1, -1])
def test_entries_with_own_ids_on_nearby_days_are_one_transfer(directory, delay_days, sign):
    first, second = ["A,B,-5", "B,A,5"][::sign]
    transactions = directory.load_files(
        make_ledger(f"1,1,{first}"), make_ledger(f"2,{1 + delay_days},{second}"), columns=SIGNED
    )
    assert transactions.table.read(["transaction_id", *TRANSFER]).rows() == [("1", "A", "B", 5)]
    contra_key = hash_ids(pl.Series([2]))[0]
    assert transactions.contra_entries.rows() == [
        (0, contra_key, datetime(2025, 1, 1 + delay_days))
    ]
    assert is_reconciled(transactions)


def test_daily_payment_that_is_credited_a_day_later_counts_once_a_day(directory):
    debits = [f"D{day},{day},A,B,-5" for day in range(1, 11)]
    credits = [f"C{day},{day + 1},B,A,5" for day in range(1, 11)]
    actual = directory.load_frame(make_ledger(*debits, *credits), columns=SIGNED)
    assert actual["transaction_id"].to_list() == [f"D{day}" for day in range(1, 11)]


def test_ledger_with_shared_ids_that_restart_daily_keeps_every_transfer(directory):
    entries = [f"1,{day},{entry}{day}" for day in range(1, 6) for entry in ("A,B,-", "B,A,")]
    assert directory.load_frame(make_ledger(*entries), columns=SIGNED)["amount"].to_list() == [
        1,
        2,
        3,
        4,
        5,
    ]


def test_later_file_corrects_both_entries(directory):
    files = make_ledger("1,1,A,B,-5", "1,1,B,A,5"), make_ledger("1,1,A,B,-6", "1,1,B,A,6")
    actual = directory.load_frame(*files, columns=SIGNED, on_conflict="last_file_name")
    assert actual[TRANSFER].rows() == [("A", "B", 6)]


def test_opposite_and_distant_payments_are_not_paired(directory):
    content = make_ledger("1,1,A,B,-5", "2,1,B,A,-5", "3,6,B,A,5", "4,3,A,,-5", "5,3,A,,5")
    assert directory.load_frame(content, columns=SIGNED).height == 5


@pytest.mark.parametrize("day", [1, 3])
def test_either_row_may_carry_the_label(directory, day):
    content = make_ledger("1,1,A,B,-5,0", f"1,{day},B,A,5,1", "2,4,A,B,-5,0", extra_header=",label")
    actual = directory.load_frame(content, columns=SIGNED)
    assert actual["timestamp", "label"].rows() == [
        (datetime(2025, 1, 1), True),
        (datetime(2025, 1, 4), False),
    ]


def test_contra_entry_of_earlier_transfer_is_excluded_from_period(directory):
    content = make_ledger("1,1,A,B,-5", "1,3,B,A,5", "2,3,A,B,-9")
    transactions = directory.load_files(content, columns=SIGNED, since=datetime(2025, 1, 2))
    assert transactions.table.read()["transaction_id"].to_list() == ["2"]
    assert is_reconciled(transactions)


@pytest.mark.parametrize("credit_day", [1, 2, 4])
@pytest.mark.parametrize("third", ["1,3,A,B,-5", "1,1,A,B,-6", "1,3,B,A,5", "1,3,A,C,-5"])
def test_third_entry_with_one_id_raises_error(directory, credit_day, third):
    message = directory.get_error(
        make_ledger("1,1,A,B,-5", f"1,{credit_day},B,A,5", third), columns=SIGNED
    )
    assert "two different rows have one transaction id" in message


def test_two_transfers_with_one_id_raise_error(directory):
    content = make_ledger("1,1,A,B,-5", "1,1,B,A,5", "1,2,A,B,-5", "1,2,B,A,5")
    assert "one transaction id" in directory.get_error(content, columns=SIGNED)


def test_rows_of_one_id_differ_in_amount_only_across_currencies(directory):
    exchange = make_ledger("1,1,A,B,-5,EUR", "1,1,B,A,6,USD", extra_header=",currency")
    assert directory.load_frame(exchange, columns=SIGNED)["amount", "currency"].rows() == [
        (5, "EUR")
    ]
    message = directory.get_error(make_ledger("1,1,A,B,-5", "1,2,B,A,5000"), columns=SIGNED)
    assert "differ in timestamp, amount" in message


def test_transfer_of_zero_counts_once(directory):
    assert directory.load_frame(make_ledger("1,1,A,B,0", "1,1,B,A,0"), columns=SIGNED).height == 1


def test_overlapping_ledgers_count_once(directory):
    content = make_ledger("1,1,A,B,-5", "1,1,B,A,5")
    transactions = directory.load_files(content, content, columns=SIGNED)
    assert (len(transactions.table), transactions.row_accounting.duplicate.count) == (1, 3)


def test_ledger_accounts_are_those_with_an_entry(directory):
    content = make_ledger("1,1,A,B,-5", "1,1,B,A,5", "2,2,C,X,7", "3,2,D,Y,-1")
    accounts = directory.load_files(content, columns=SIGNED).list_ledger_accounts()
    assert accounts.to_list() == ["A", "B", "C", "D"]
