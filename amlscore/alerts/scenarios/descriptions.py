"""State a hit's values, as a sentence for investigators and as JSON for programs."""

from dataclasses import replace
from datetime import date
from functools import cache, lru_cache
from typing import Any

import polars as pl

from amlscore.alerts.reasoning.text import format_date, format_money, format_number, format_period
from amlscore.alerts.scenarios.aggregates import Aggregate, AggregateFunction
from amlscore.alerts.scenarios.hits import WindowHits
from amlscore.alerts.scenarios.scenario import ReasonField, Scenario
from amlscore.alerts.sql.conditions import AMOUNT_COLUMNS, parse_condition
from amlscore.core.sql import SqlExpression

_COUNT_FUNCTIONS = (AggregateFunction.COUNT, AggregateFunction.COUNT_DISTINCT)


def is_money(aggregate: Aggregate) -> bool:
    """Return whether `aggregate` is a sum, an average or an extreme of an amount."""
    is_amount = aggregate.argument_text.strip('"') in AMOUNT_COLUMNS
    return is_amount and aggregate.function not in _COUNT_FUNCTIONS


def encode_values(hits: WindowHits, scenario: Scenario) -> pl.Series:
    """Return, for each hit, a JSON object that maps each aggregate's SQL to its value."""
    values = {a.text: hits.evaluator.compute_aggregate(a) for a in scenario.aggregates}
    return pl.DataFrame(values).to_struct().struct.json_encode()


def format_sentences(
    hits: WindowHits, scenario: Scenario, subjects: pl.Series, base_currency: str | None
) -> pl.Series:
    """Return each hit's sentence, about `subjects`. `base_currency` is None without rates."""
    dates = (hits.frame[name].dt.date().to_list() for name in ("period_start", "period_end"))
    columns = [list(map(_format_opening, *dates, strict=True)), (subjects + " ").to_list()]
    for part in scenario.reason:
        if isinstance(part, ReasonField):
            columns.append(_format_field(hits, scenario, part, base_currency))
        else:
            columns.append([part] * len(subjects))
    return pl.Series(["".join(parts) for parts in zip(*columns, strict=True)], dtype=pl.String)


@lru_cache(maxsize=4096)
def _format_opening(start: date, end: date) -> str:
    period = format_period(start, end)
    return f"{period[0].upper()}{period[1:]}, "


def _format_field(
    hits: WindowHits, scenario: Scenario, field: ReasonField, base_currency: str | None
) -> list[str]:
    values = hits.evaluator.evaluate(field.expression, scenario.aggregates).to_list()
    aggregate = field.aggregate
    if aggregate is None or not is_money(aggregate):
        return list(map(cache(_format_value), values))
    if base_currency and aggregate.argument_text.strip('"') == "base_amount":
        return [_format_amount(value, base_currency, base_currency) for value in values]
    if "currency" not in hits.evaluator.postings.columns:
        return [_format_amount(value, None, None) for value in values]
    currency_bounds = (
        hits.evaluator.compute_aggregate(
            replace(aggregate, function=function, argument=_parse_currency())
        )
        for function in (AggregateFunction.MIN, AggregateFunction.MAX)
    )
    return list(map(_format_amount, values, *currency_bounds, strict=True))


@cache
def _parse_currency() -> SqlExpression:
    return parse_condition("currency")


def _format_amount(amount: float | None, min_currency: str | None, max_currency: str | None) -> str:
    if amount is None:
        return _format_value(None)
    if min_currency != max_currency:
        return f"{format_money(amount, None)} (several currencies, not converted)"
    return format_money(amount, min_currency)


def _format_value(value: Any) -> str:
    if value is None:
        return "(no value)"
    if isinstance(value, date):
        return format_date(value)
    if isinstance(value, float):
        return format_number(round(value, 2) if abs(value) >= 1 else value)
    return f"{value:,}" if type(value) is int else str(value)
