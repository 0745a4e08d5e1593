"""Dated exchange rates into the base currency."""

import re

import polars as pl

from amlscore.core.errors import InputError
from amlscore.ingest.parsing.currencies import list_currency_codes, parse_currencies
from amlscore.ingest.reference_tables.reader import (
    ReferenceColumn,
    open_reference_sources,
    read_reference_table,
)
from amlscore.ingest.settings import DataSettings, RateSettings


class ExchangeRates:
    """The table of `settings`, read with the format options of `data_settings`."""

    def __init__(self, settings: RateSettings, data_settings: DataSettings) -> None:
        self.base_currency: str = parse_currencies(pl.Series([settings.base_currency]), str).item()
        self._max_age = settings.max_age
        table = _read_rates(settings, data_settings)
        # Published tables leave the rate blank on holidays.
        table = table.drop_nulls("rate").with_columns(pl.col("day").dt.date())
        table = table.unique(["day", "currency", "rate"], keep="first", maintain_order=True)
        is_base = pl.col("currency") == self.base_currency
        violations = {
            "a rate needs a date and a currency": pl.any_horizontal(pl.all().is_null()),
            "a rate must be above zero": pl.col("rate") <= 0,
            "the base currency (data.rates.base_currency) must have the rate 1": (
                is_base & (pl.col("rate") != 1)
            ),
            "this currency already has another rate on this day": (
                ~pl.struct("day", "currency").is_first_distinct()
            ),
        }
        for message, is_invalid in violations.items():
            line_numbers = table.filter(is_invalid)["line"]
            if len(line_numbers):
                raise InputError(f"{settings.path}, line {line_numbers[0]}: {message}.")
        if settings.inverted:
            table = table.with_columns(rate=1 / pl.col("rate"))
        self._table = table.drop("line").sort("day")

    def convert_amounts(self, frame: pl.DataFrame) -> pl.Series:
        """Return `base_amount` for the `amount`, `currency` and `timestamp` of `frame`.

        A row takes the latest rate of its day or before, and is null without one.
        """
        keys = frame.select("currency", day=pl.col("timestamp").dt.date())
        distinct_keys = keys.unique().drop_nulls().sort("day")
        rates = distinct_keys.join_asof(
            self._table, on="day", by="currency", tolerance=self._max_age, check_sortedness=False
        )
        rate = keys.join(rates, ["currency", "day"], "left", maintain_order="left").select(
            pl.when(pl.col("currency") == self.base_currency).then(1.0).otherwise("rate")
        )
        return (frame["amount"] * rate.to_series()).alias("base_amount")


def _read_rates(settings: RateSettings, data_settings: DataSettings) -> pl.DataFrame:
    """Return `day`, `currency`, `rate` and `line`, also from a table with a column per currency."""
    names = settings.columns
    key = "data.rates.columns"
    columns = {"day": ReferenceColumn(names.date, "time")}
    expected_names = [names.date, names.currency, names.rate]
    sources = open_reference_sources(settings.path, data_settings, expected_names)
    codes = {
        name.upper()
        for source in sources
        for name in source.header.names
        if re.fullmatch("[A-Z]{3}", name) or name.upper() in list_currency_codes()
    } - {names.date.upper()}
    has_currency_column = bool(sources[0].header.find_columns(names.currency))
    if has_currency_column or codes.isdisjoint(list_currency_codes()):
        columns["currency"] = ReferenceColumn(names.currency, "currency")
        columns["rate"] = ReferenceColumn(names.rate, "number")
        return read_reference_table(settings.path, columns, data_settings, key)
    if settings.inverted is None:
        raise InputError(
            f"{settings.path}: a table with a column for each currency may be quoted either way. "
            "Set data.rates.inverted to true if a rate is the price of one "
            f"{settings.base_currency} in that currency, as the ECB publishes it, or to false if "
            f"it is the price of that currency in {settings.base_currency}."
        )
    columns |= {code: ReferenceColumn(code, "number", required=False) for code in sorted(codes)}
    table = read_reference_table(settings.path, columns, data_settings, key)
    return table.unpivot(index=["day", "line"], variable_name="currency", value_name="rate")
