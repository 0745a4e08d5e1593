"""A subject's payments to and from other parties, as arrays."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from amlscore.alerts.history import TransactionHistory
from amlscore.alerts.reasoning.text import CurrencyTotal

NO_CODE = 0  # The code of a missing value in each text column.
_PLAIN_COLUMNS = ("row", "timestamp", "is_outgoing", "is_near_threshold")
_MAX_ROW_COUNT = 2**36


@dataclass(frozen=True)
class Activity:
    """The postings of one subject. Transfers between its own accounts are excluded.

    Attributes:
        postings: A structured array in time order, with the fields `row`, `timestamp`,
            `is_outgoing`, `amount` and `base_amount` (absolute; NaN if unknown),
            `is_near_threshold`, and codes for `counterparty` (a party key), `currency`, `type`
            and `foreign_country` (the counterparty's, if it differs from the account's).
        values: The text of each code, by field name. Codes ascend with their text.
        base_currency: The currency of `base_amount`, or None without exchange rates.
    """

    postings: np.ndarray
    values: dict[str, list[str | None]]
    base_currency: str | None

    def select_period(self, start: np.datetime64, end: np.datetime64) -> np.ndarray:
        """Return the postings from `start` (inclusive) to `end` (exclusive)."""
        low, high = self.postings["timestamp"].searchsorted(np.array([start, end], "M8[us]"))
        return self.postings[low:high]

    def needs_conversion(self, *selections: np.ndarray) -> bool:
        """Return whether `selections` mix currencies that exchange rates make comparable."""
        if not self.base_currency:
            return False
        currencies = np.concatenate([postings["currency"] for postings in selections])
        is_convertible = not any(np.isnan(postings["base_amount"]).any() for postings in selections)
        return is_convertible and bool((currencies != currencies[:1]).any())

    def sum_amounts(self, postings: np.ndarray, convert: bool) -> list[CurrencyTotal]:
        """Return the total in the base currency, or each currency's, the largest number first."""
        if convert:
            return [(self.base_currency, math.fsum(postings["base_amount"].tolist()))]
        postings = postings[~np.isnan(postings["amount"])]
        totals = np.bincount(postings["currency"], postings["amount"]).tolist()
        codes = np.flatnonzero(np.bincount(postings["currency"])).tolist()
        codes.sort(key=lambda code: -totals[code])
        return [(self.values["currency"][code], totals[code]) for code in codes]


def iterate_activities(
    history: TransactionHistory, parties: Sequence[str]
) -> Iterator[tuple[str, Activity]]:
    """Yield the activity of each of `parties` that has a transaction with another party."""
    accounts = history.count_postings(pl.Series(parties, dtype=pl.String))
    amounts = pl.col("amount", "base_amount").abs().fill_null(np.nan)
    columns = ("other_account", *_PLAIN_COLUMNS, amounts, "currency", "type")
    for batch in history.iterate_postings(accounts, *columns):
        described = history.directory.describe_accounts(
            pl.concat([batch["account"], batch["other_account"]])
        )
        values = {
            "counterparty": _list_values(described["party"]),
            "foreign_country": _list_values(described["country"]),
            "currency": _list_values(batch["currency"]),
            "type": _list_values(batch["type"]),
        }
        codes = described.lazy().select(
            "account",
            _encode_text("party", values["counterparty"]),
            _encode_text("country", values["foreign_country"]),
        )
        other_country = pl.col("country_other").fill_null(NO_CODE)
        is_cross_border = (pl.col("country") != NO_CODE) & (other_country != pl.col("country"))
        frame = (
            batch.lazy()
            .join(codes, on="account")
            .join(codes, left_on="other_account", right_on="account", how="left", suffix="_other")
            .select(
                "party",
                *_PLAIN_COLUMNS,
                "amount",
                "base_amount",
                _encode_text("currency", values["currency"]),
                _encode_text("type", values["type"]),
                counterparty=pl.col("party_other").fill_null(NO_CODE),
                foreign_country=pl.when(is_cross_border).then(other_country).otherwise(NO_CODE),
            )
            .filter(pl.col("counterparty") != pl.col("party"))
            .collect()
        )
        order = frame.select(pl.col("party").cast(pl.Int64) * _MAX_ROW_COUNT + pl.col("row"))
        frame = frame[order.to_series().arg_sort()]
        postings = frame.drop("party").to_numpy(structured=True)
        start = 0
        for count, code in frame["party"].rle().struct.unnest().iter_rows():
            activity = Activity(postings[start : start + count], values, history.base_currency)
            yield str(values["counterparty"][code]), activity
            start += count


def _list_values(column: pl.Series) -> list[str | None]:
    return [None, *column.unique().drop_nulls().sort().to_list()]


def _encode_text(name: str, values: list[str | None]) -> pl.Expr:
    codes = pl.col(name).cast(pl.Enum(pl.Series(values[1:], dtype=pl.String))).to_physical()
    return (codes.cast(pl.Int32) + 1).fill_null(NO_CODE)
