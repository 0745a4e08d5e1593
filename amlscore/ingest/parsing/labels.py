"""Parses the columns whose values `data.values` lists: labels and ledger directions."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

import polars as pl

from amlscore.core.errors import InputError
from amlscore.ingest.parsing.base import LocationFormatter, find_first_occurrences
from amlscore.ingest.parsing.strings import NULL_VALUES, parse_strings
from amlscore.ingest.settings import ValueSettings


class ParsedFlags(NamedTuple):
    values: pl.Series  # Boolean; null if blank, open or unknown
    is_unknown: pl.Series  # neither blank nor listed in the settings


def parse_labels(
    values: pl.Series, settings: ValueSettings, locate: LocationFormatter
) -> ParsedFlags:
    """Map `values` to true if `settings` lists them as positive, and false if as negative."""
    if values.dtype == pl.Boolean and "true" in settings.positive:
        return ParsedFlags(values, pl.repeat(False, len(values), eager=True))
    flags: dict[str, bool | None] = dict.fromkeys(settings.open)
    flags |= dict.fromkeys(settings.negative, False) | dict.fromkeys(settings.positive, True)
    return _parse_flags(values, flags, locate)


def parse_directions(
    values: pl.Series, settings: ValueSettings, locate: LocationFormatter
) -> pl.Series:
    """Map `values` to true for a credit, false for a debit and null for any other."""
    flags = dict.fromkeys(settings.debit, False) | dict.fromkeys(settings.credit, True)
    return _parse_flags(values, flags, locate).values


def reject_unknown_labels(
    is_unknown: pl.Series, settings: ValueSettings, locate: LocationFormatter
) -> None:
    """Raise InputError at the first row that `is_unknown` marks."""
    if is_unknown.any():
        raise InputError(
            f"{locate(is_unknown.arg_true()[0])}: this label is neither positive "
            f"({', '.join(settings.positive)}) nor negative ({', '.join(settings.negative)}). "
            "List the column's values in data.values.positive, data.values.negative and "
            "data.values.open."
        )


def _parse_flags(
    values: pl.Series, flags: Mapping[str, bool | None], locate: LocationFormatter
) -> ParsedFlags:
    texts = parse_strings(values, locate, [text for text in NULL_VALUES if text not in flags])
    flag_by_text = {text.casefold(): flag for text, flag in flags.items()}
    texts_by_flag: dict[bool | None, list[str]] = {True: [], False: [], None: []}
    for text in texts[find_first_occurrences(texts)].drop_nulls():
        if text.casefold() in flag_by_text:
            texts_by_flag[flag_by_text[text.casefold()]].append(text)
    is_true = _match_any(texts, texts_by_flag[True])
    is_resolved = is_true | _match_any(texts, texts_by_flag[False])
    is_listed = is_resolved | _match_any(texts, texts_by_flag[None])
    return ParsedFlags(is_true.set(~is_resolved, None), texts.is_not_null() & ~is_listed)


def _match_any(texts: pl.Series, choices: Sequence[str]) -> pl.Series:
    """Like `is_in`, which is slower for a few `choices`."""
    return reduce(or_, map(texts.eq_missing, choices), pl.repeat(False, len(texts), eager=True))
