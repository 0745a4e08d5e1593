"""Reasons that compare one value with the rest of the bank: a column, attribute or identifier."""

import re
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from functools import cache
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from amlscore.alerts.history import TransactionHistory
from amlscore.alerts.reasoning.query import NO_ROWS, Reason, ReasonQuery, describe_transaction
from amlscore.alerts.reasoning.text import format_count, format_date, format_money, format_number
from amlscore.alerts.reasoning.topics import Topic, TopicKind
from amlscore.features.catalog.feature import slugify

_ATTRIBUTE_PREFIX = "attribute:"
_IDENTIFIER_PREFIX = "identifier:"
_IDENTIFIER_DAYS = 30
_TAIL_FRACTION = 0.1
_MAX_RARE_FRACTION = 0.2
_FLOAT32_DIGITS = 6


@dataclass(frozen=True)
class ReferenceData:
    """Values beyond the transactions' standard columns.

    Attributes:
        top_rows: The ascending rows of the top transactions.
        extra_values: The model's extra feature columns for `top_rows`.
        extra_sample: The same feature columns for a sample of the loaded transactions.
        amount_sample: `amount` and `currency` for that sample.
        confirmed_rows: The transactions that are confirmed as laundering.
    """

    top_rows: np.ndarray = field(default_factory=NO_ROWS.copy)
    extra_values: pl.DataFrame = field(default_factory=pl.DataFrame)
    extra_sample: pl.DataFrame = field(default_factory=pl.DataFrame)
    amount_sample: pl.DataFrame = field(default_factory=pl.DataFrame)
    confirmed_rows: np.ndarray = field(default_factory=NO_ROWS.copy)


class _Quantiles(NamedTuple):
    low: float
    median: float
    high: float

    def describe_level(self, value: float) -> str:
        if value < self.low:
            return ", which is low"
        return ", which is high" if value > self.high else ""


class ColumnReasons:
    """Computes the reasons of the queries on `top_rows`, sharing the bank-wide statistics."""

    def __init__(
        self, history: TransactionHistory, reference: ReferenceData, top_rows: list[int]
    ) -> None:
        self._history = history
        self._reference = reference
        self._top_rows = top_rows
        self._compute_quantiles = cache(self._compute_quantiles_uncached)
        self._compute_fraction = cache(self._compute_fraction_uncached)
        self._read_identifier = cache(self._read_identifier_uncached)

    def compute_reason(self, query: ReasonQuery, topic: Topic) -> Reason | None:
        """Return the reason about `topic`, or None if the data holds nothing to say."""
        match topic.kind:
            case TopicKind.COLUMN:
                return self._compare_column(query, topic.name)
            case TopicKind.ATTRIBUTE:
                return self._compare_attribute(query, topic.name)
            case TopicKind.IDENTIFIER if self._history.has_timestamps:
                return self._count_identifier_users(query, topic.name)
            case TopicKind.AMOUNT:
                return self._compare_amount(query)
        return None

    def _compare_amount(self, query: ReasonQuery) -> Reason | None:
        amount = query.transaction.amount
        currency = query.transaction.currency
        quantiles = self._compute_quantiles(TopicKind.AMOUNT, currency)
        if amount is None or quantiles is None:
            return None
        level = quantiles.describe_level(abs(amount))
        statement = describe_transaction(query, self._history.has_timestamps)
        median = format_money(quantiles.median, currency)
        return Reason(f"{statement}{level}; the bank's median is about {median}", bool(level))

    def _compare_column(self, query: ReasonQuery, name: str) -> Reason | None:
        values = self._reference.extra_values
        if name not in values.columns:
            return None
        index = int(self._reference.top_rows.searchsorted(query.transaction.row))
        owner = f"Transaction {query.transaction.transaction_id}"
        if query.subject_name != owner:
            owner = f"{query.subject_name}'s transaction {query.transaction.transaction_id}"
        return self._compare_value(owner, TopicKind.COLUMN, name, values[name][index])

    def _compare_attribute(self, query: ReasonQuery, feature_name: str) -> Reason | None:
        accounts = self._history.directory.accounts
        account = query.transaction.sender if query.is_outgoing else query.transaction.receiver
        if accounts is None or account is None:
            return None
        index = accounts["account"].search_sorted(account)
        if index == accounts.height or accounts["account"][index] != account:
            return None
        owner = f"Account {account}"
        if query.subject_name != owner:
            owner = f"{query.subject_name}'s account {account}"
        for column in accounts.columns:
            name = column.removeprefix(_ATTRIBUTE_PREFIX)
            if name != column and feature_name.partition("_")[2] == slugify(name):
                return self._compare_value(
                    owner, TopicKind.ATTRIBUTE, name, accounts[column][index]
                )
        return None

    def _compare_value(
        self, owner: str, kind: TopicKind, name: str, value: str | float | None
    ) -> Reason:
        population = "transactions" if kind == TopicKind.COLUMN else "accounts"
        if isinstance(value, int | float) and (quantiles := self._compute_quantiles(kind, name)):
            level = quantiles.describe_level(value)
            median = format_number(quantiles.median, 3)
            statement = f"{owner} has {name} {format_number(value, _FLOAT32_DIGITS)}{level}"
            return Reason(
                f"{statement}; the median of all {population} is about {median}", bool(level)
            )
        fraction = self._compute_fraction(kind, name, value)
        statement = f"{owner} has no {name}" if value is None else f"{owner} has {name} {value}"
        percentage = f"about {fraction:.0%}" if fraction >= 0.01 else "under 1%"
        sentence = f"{statement}, like {percentage} of all {population}"
        return Reason(sentence, fraction <= _MAX_RARE_FRACTION)

    def _count_identifier_users(self, query: ReasonQuery, feature_name: str) -> Reason | None:
        columns = self._history.frame.collect_schema().names()
        for column in columns:
            name = column.removeprefix(_IDENTIFIER_PREFIX)
            if name != column and re.match(f"{re.escape(slugify(name))}_accounts_", feature_name):
                break
        else:
            return None
        values, uses = self._read_identifier(column)
        value = values.get(query.transaction.row)
        if value is None or not query.is_outgoing:
            return None
        end = datetime.combine(query.transaction.timestamp, time.min) + timedelta(days=1)
        start = end - timedelta(days=_IDENTIFIER_DAYS)
        frame = uses[value,]
        low, high = frame["timestamp"].search_sorted(pl.Series([start, end]), side="left")
        window = frame[low:high]
        account_count = window["sender"].n_unique()
        if account_count < 2:
            return None
        sentence = (
            f"{query.subject_name} used {name} {value}, "
            f"one of {format_count(account_count, 'account')} "
            f"that did in the {_IDENTIFIER_DAYS} days to {format_date(query.transaction.timestamp)}"
        )
        return Reason(sentence, True, window["row"].to_numpy())

    def _read_identifier_uncached(
        self, column: str
    ) -> tuple[dict[int, str], dict[tuple[object, ...], pl.DataFrame]]:
        """Return the value of `column` in each top row, and all uses of each such value."""
        frame = self._history.frame.select("row", "timestamp", "sender", value=pl.col(column))
        frame = frame.drop_nulls()
        top = frame.filter(pl.col("row").is_in(self._top_rows)).collect()
        uses = frame.filter(pl.col("value").is_in(top["value"].implode())).collect().sort("row")
        return dict(top.select("row", "value").iter_rows()), uses.partition_by(
            "value", as_dict=True
        )

    def _get_population(self, kind: TopicKind, name: str | None) -> pl.Series:
        if kind == TopicKind.COLUMN:
            return self._reference.extra_sample[cast(str, name)]
        if kind == TopicKind.ATTRIBUTE:
            return cast(pl.DataFrame, self._history.directory.accounts)[
                f"{_ATTRIBUTE_PREFIX}{name}"
            ]
        sample = self._reference.amount_sample
        if sample.is_empty():
            return pl.Series(dtype=pl.Float64)
        return sample.filter(pl.col("currency").eq_missing(name))["amount"].abs()

    def _compute_quantiles_uncached(self, kind: TopicKind, name: str | None) -> _Quantiles | None:
        values = self._get_population(kind, name).drop_nulls().to_numpy()
        if not len(values):
            return None
        return _Quantiles(*np.quantile(values, [_TAIL_FRACTION, 0.5, 1 - _TAIL_FRACTION]).tolist())

    def _compute_fraction_uncached(self, kind: TopicKind, name: str, value: object) -> float:
        return cast(float, self._get_population(kind, name).eq_missing(value).mean() or 0.0)
