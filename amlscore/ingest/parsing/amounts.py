"""Parses amounts, with the direction and the currency that their columns or text may carry."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from amlscore.ingest.parsing.base import (
    LocationFormatter,
    cast_to_string,
    find_unparsed,
    map_locations,
)
from amlscore.ingest.parsing.currencies import list_currency_codes
from amlscore.ingest.parsing.format_inference import FormatOption
from amlscore.ingest.parsing.labels import parse_directions
from amlscore.ingest.parsing.numbers import parse_numbers
from amlscore.ingest.parsing.strings import normalize_characters, parse_strings
from amlscore.ingest.settings import ValueSettings

_WORD = r"\p{L}+"
# Up to two words on each side of a number: EUR 12.50 DR, -USD 3, (12.50 EUR), 12.50Cr.
_AFFIXED_NUMBER = (
    rf"^(?<sign>[+\-\u2212(]?)\s*(?<first>{_WORD})?\.?\s*(?<second>{_WORD})?\.?\s*"
    r"(?<number>[^\p{L}.\s][^\p{L}]*?)\s*"
    rf"(?:(?<third>{_WORD})\.?)?\s*(?:(?<fourth>{_WORD})\.?)?(?<end>[\-)]?)$"
)
_WORD_GROUPS = ("first", "second", "third", "fourth")
_SEPARATOR_REASON = "the amount is not a number; see data.format.decimal_mark"
_TEXT_REASON = (
    "the amount is not a number: it has text that is neither a currency code nor listed in "
    "data.values.debit or data.values.credit; see data.derived_columns"
)


@dataclass
class ParsedAmounts:
    """Each optional column is None if no row has a value in it."""

    values: pl.Series  # Float64 with its sign; null if invalid
    is_credit_column: pl.Series | None = None  # which of two amount columns holds the value
    is_marked_credit: pl.Series | None = None  # by an affix such as CR or DR
    currencies: pl.Series | None = None  # from an affix
    reject_masks: dict[str, pl.Series] = field(default_factory=dict)


def parse_amounts(
    parts: Sequence[pl.Series],
    decimal_mark: FormatOption,
    settings: ValueSettings,
    locators: Sequence[LocationFormatter],
) -> ParsedAmounts:
    """Parse `parts`: one column, or a debit and a credit column. Each has one of `locators`."""
    columns = [
        _parse_amount_column(part, decimal_mark, settings, locate)
        for part, locate in zip(parts, locators, strict=True)
    ]
    if len(columns) == 1:
        return columns[0]
    has_digits = [part.cast(pl.String).str.contains(r"\d").fill_null(False) for part in parts]
    return _merge_debits_and_credits(columns, has_digits)


def _parse_amount_column(
    raw_values: pl.Series,
    decimal_mark: FormatOption,
    settings: ValueSettings,
    locate: LocationFormatter,
) -> ParsedAmounts:
    amounts = ParsedAmounts(parse_numbers(raw_values, decimal_mark, locate))
    if amounts.values.null_count() == raw_values.null_count() or raw_values.dtype.is_numeric():
        return amounts
    texts = parse_strings(cast_to_string(raw_values, locate), locate)
    indices = find_unparsed(amounts.values, texts)
    if indices.is_empty():
        return amounts
    locate = map_locations(indices, locate)
    affixes = _split_affixes(texts[indices], settings, locate)
    numbers = parse_numbers(affixes["number"], decimal_mark, locate)
    # "-12.50 DR" repeats its direction, whereas "-12.50 CR" contradicts it.
    is_contradictory = ((numbers < 0) & affixes["is_credit"]).fill_null(False)
    amounts.values = amounts.values.scatter(indices, numbers.set(is_contradictory, None))

    def expand_column(values: pl.Series) -> pl.Series:
        return values.clear(len(raw_values)).scatter(indices, values)

    if affixes["is_credit"].count():
        amounts.is_marked_credit = expand_column(affixes["is_credit"])
    if affixes["currency"].count():
        amounts.currencies = expand_column(affixes["currency"])
    has_unknown_text = affixes["number"].is_null() & texts[indices].str.contains(_WORD)
    masks = {
        "the amount is negative and marked as a credit; see data.derived_columns": is_contradictory,
        _TEXT_REASON: has_unknown_text,
        _SEPARATOR_REASON: numbers.is_null() & ~has_unknown_text,
    }
    amounts.reject_masks = {
        reason: expand_column(mask).fill_null(False) for reason, mask in masks.items() if mask.any()
    }
    return amounts


def _split_affixes(
    texts: pl.Series, settings: ValueSettings, locate: LocationFormatter
) -> pl.DataFrame:
    """Return `is_credit`, `currency` and `number`, which is null for any other word."""
    texts = normalize_characters(texts)
    groups = texts.str.strip_chars().str.extract_groups(_AFFIXED_NUMBER).struct.unnest()
    words = [pl.col(name).str.to_uppercase() for name in _WORD_GROUPS]
    codes = [pl.when(word.is_in(list_currency_codes())).then(word) for word in words]
    directions = [
        parse_directions(groups[name], settings, locate).alias(name) for name in _WORD_GROUPS
    ]
    word_count = pl.sum_horizontal(pl.col(_WORD_GROUPS).is_not_null())
    groups = groups.with_columns(
        is_credit=pl.coalesce(map(pl.lit, directions)), currency=pl.coalesce(codes)
    )
    known_count = pl.sum_horizontal(pl.col("is_credit", "currency").is_not_null())
    number = pl.when(word_count == known_count).then(pl.concat_str("sign", "number", "end"))
    return groups.select("is_credit", "currency", number=number)


def _merge_debits_and_credits(
    columns: Sequence[ParsedAmounts], has_digits: Sequence[pl.Series]
) -> ParsedAmounts:
    """The unused column may hold zero, or any text without digits."""
    debits, credits = columns
    is_debit = debits.values.fill_null(0) != 0
    is_credit = credits.values.fill_null(0) != 0
    masks = {"both the debit and the credit column have an amount": is_debit & is_credit}
    for column, column_has_digits in zip(columns, has_digits, strict=True):
        for reason, mask in column.reject_masks.items():
            is_unexplained = reason == _TEXT_REASON and ~(is_debit | is_credit)
            mask = mask & (column_has_digits | is_unexplained)
            masks[reason] = masks[reason] | mask if reason in masks else mask
    values = credits.values.zip_with(~is_debit, debits.values).fill_null(debits.values)
    currencies = [column.currencies for column in columns if column.currencies is not None]
    return ParsedAmounts(
        values=values.set(pl.select(pl.any_horizontal(list(masks.values()))).to_series(), None),
        is_credit_column=is_credit.set(~(is_debit | is_credit), None),
        currencies=currencies[0].fill_null(currencies[-1]) if currencies else None,
        reject_masks=masks,
    )
