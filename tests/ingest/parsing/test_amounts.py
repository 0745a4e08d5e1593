from datetime import datetime
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amlscore.ingest.amount_totals import compute_totals
from tests.ingest.helpers import is_reconciled, make_csv, make_frame

RATES = {"path": "rates.csv", "base_currency": "usd"}


def test_amounts_take_the_latest_rate_and_keep_the_original(directory):
    directory.write_file(
        "rates.csv", "date,currency,rate\n2025-01-10,EUR,1.25\n2025-01-14,EUR,1.5\n"
    )
    times = [datetime(2025, 1, 13, 23, 59), datetime(2025, 1, 14), datetime(2025, 6, 1)]
    frame = make_frame(timestamp=times, amount=[8.0, -8.0, 8.0], currency=["EUR", "eur", "USD"])
    transactions = directory.load_files(frame, rates=RATES)
    assert transactions.base_currency == "USD"
    assert transactions.table.read(["amount", "base_amount"]).rows() == [(8, 10), (-8, -12), (8, 8)]


@pytest.mark.parametrize(
    ("currency", "day", "reason"),
    [
        ("GBP", 10, "no exchange rate for GBP"),
        ("EUR", 9, "no exchange rate for EUR"),
        ("EUR", 18, "no exchange rate for EUR"),
        (None, 10, "the currency is blank"),
    ],
)
def test_missing_rate_rejects_row(directory, currency, day, reason):
    directory.write_file("rates.csv", "date,currency,rate\n2025-01-10,EUR,1.25\n2025-01-17,EUR,\n")
    frame = make_frame(
        timestamp=[datetime(2025, 1, d) for d in (17, day)], currency=["EUR", currency]
    )
    assert f"row 2: {reason}" in directory.get_error(frame, rates=RATES)
    transactions = directory.load_files(rates=RATES, max_reject_share=0.5)
    assert transactions.rejects["line"].to_list() == [2]
    assert is_reconciled(transactions)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("2025-01-10,EUR,1.5", "another rate on this day"),
        ("2025-01-11,EUR,0", "above zero"),
        ("2025-01-11,USD,1.1", "must have the rate 1"),
        ("2025-01-11,,1.1", "needs a date and a currency"),
        ("2025-01-11,EUR,high", "not a number"),
        ("soon,EUR,1.1", "not a date or time"),
        ("2025-01-11,EUR,1,1", "too many fields"),
    ],
)
def test_invalid_rate_error_names_line(directory, line, reason):
    directory.write_file("rates.csv", f"date,currency,rate\n2025-01-10,EUR,1.25\n{line}\n")
    message = directory.get_error(make_frame(currency=["EUR"]), rates=RATES)
    assert "rates.csv, line 3" in message
    assert reason in message


def test_totals_are_exact_for_each_currency(directory):
    amounts = {"JPY": "1000000000000", "EUR": "19.99", "KWD": "1.234", "BTC": "0.00000001"}
    transactions = directory.load_files(
        make_csv(currency=[*amounts] * 3, amount=[*amounts.values()] * 3)
    )
    assert transactions.row_accounting.read.amounts == {
        c: 3 * Decimal(a) for c, a in amounts.items()
    }


@given(st.lists(st.tuples(st.integers(-(10**15) + 1, 10**15 - 1), st.sampled_from([2, 3, 8]))))
def test_totals_equal_sums_of_decimals(texts):
    amounts = [Decimal(digits).scaleb(-scale) for digits, scale in texts]
    frame = pl.DataFrame({"amount": pl.Series(map(float, amounts), dtype=pl.Float64)})
    actual = compute_totals(frame.with_columns(currency=pl.lit("X")))
    assert (actual.count, actual.amounts.get("X", 0)) == (len(amounts), sum(amounts))


def test_negative_and_zero_amounts_and_self_transfers_are_valid(directory):
    actual = directory.load_frame(make_csv(amount=[-5.0, 0.0], receiver=["A", "A"]))
    assert actual["sender", "receiver", "amount"].rows() == [("A", "A", -5), ("A", "A", 0)]


def test_symbols_without_a_currency_column_must_agree(directory):
    assert directory.load_frame(make_csv(amount=["$1.50", "-$2", "3"]))["amount"].to_list() == [
        1.5,
        -2,
        3,
    ]
    message = directory.get_error(
        make_csv(amount=["$1.50"]), make_csv(transaction_id=["X"], amount=["2 €"])
    )
    assert all(
        fragment in message for fragment in ("0.csv, line 2", "1.csv, line 2", "columns.currency")
    )


def test_mixed_symbols_with_blank_currency_raise_error(directory):
    assert "is in €" in directory.get_error(make_csv(amount=["$1", "€2"], currency=[None, None]))


@pytest.mark.parametrize(
    ("content", "inverted"),
    [
        ("Date,EUR,JPY,CYP,\n2025-01-13,0.8,100,N/A,\n", True),
        ("date,eur,jpy,note\n2025-01-13,1.25,0.01,x\n", False),
        ("date,currency,rate\n2025-01-13,EUR,0.8\n2025-01-13,JPY,100\n", True),
    ],
)
def test_rates_may_be_wide_or_inverted(directory, content, inverted):
    directory.write_file("rates.csv", content)
    frame = make_frame(amount=[8.0, 500.0], currency=["EUR", "JPY"])
    actual = directory.load_frame(frame, rates=RATES | {"inverted": inverted})
    assert actual["base_amount"].to_list() == [10, 5]


def test_wide_rates_require_their_direction(directory):
    directory.write_file("rates.csv", "date,EUR\n2025-01-13,0.8\n")
    assert "data.rates.inverted" in directory.get_error(make_frame(currency=["EUR"]), rates=RATES)


def test_punctuation_around_a_currency_code_is_removed(directory):
    actual = directory.load_frame(make_frame(currency=["EUR.", "eur\0", "\u200bEUR"]))
    assert set(actual["currency"]) == {"EUR"}
