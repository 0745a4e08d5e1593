"""Parses transaction ids, accounts and other keys of one or several columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.core.errors import InputError
from amlscore.ingest.parsing.base import LocationFormatter, cast_to_string
from amlscore.ingest.parsing.strings import (
    INTEGRAL_FLOAT,
    NULL_VALUES,
    map_distinct,
    normalize_characters,
    strip_values,
    strip_zero_fractions,
)

_SCIENTIFIC_NOTATION = r"^\d(?:[.,]\d+)?[eE]\+\d+$"
# From these values on, a float may have lost digits. A spreadsheet keeps 15.
_EXACT_FLOAT_LIMITS: dict[type, float] = {pl.Float16: 2**11, pl.Float32: 2**24, pl.Float64: 1e15}
# No normalization applies: it has a digit, only safe characters, and is not a lower-case IBAN.
_PLAIN_ID = (
    r"^(?:[A-Z_]*[0-9][0-9A-Z_]*|[A-Za-z_-]{2}[0-9][0-9A-Za-z_-]{0,11}"
    r"|(?:[A-Za-z_-]?|[A-Za-z_-]{3,})[0-9][0-9A-Za-z_-]*)$"
)
# As an account, a placeholder would link unrelated customers.
_PLACEHOLDER = (
    r"(?i)^[^\p{L}\p{N}]*(?:null|none|nil|n[./]?a|k\.a|not ?(?:provided|available|applicable)"
    r"|unknown|undefined|missing|blank|empty|nonref|x{3,}|无|空)?[^\p{L}\p{N}]*$"
)
_POSSIBLE_IBAN = r"(?i-u:^(?:IBAN:? *)?[A-Z]{2} ?[0-9]{2})(?:[\s.-]*[A-Za-z0-9]){11,30}$"
_PRINTED_IBAN = r"^[A-Z]{2}\d\d(?:\s[A-Z0-9]{4}){2,7}\s[A-Z0-9]{1,4}$"
_IBAN_COUNTRIES = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
_IBAN_LENGTHS = {
    country: length
    for length, countries in _IBAN_COUNTRIES.items()
    for country in countries.split()
}
_KEY_SEPARATOR = "/"
_SAMPLE_SIZE = 65_536


class KeyPart(NamedTuple):
    values: pl.Series
    locate: LocationFormatter
    is_literal: bool = False  # its column is in data.format.text_columns
    null_values: Sequence[str] = ()  # in addition to the built-in ones


def parse_keys(parts: Sequence[KeyPart], file_offsets: Sequence[int] = ()) -> pl.Series:
    """Join `parts` into one String key, which is null where the last part is.

    `file_offsets` are the row indices at which another file begins.
    """
    texts = [_parse_key_part(part, file_offsets) for part in parts]
    if len(texts) == 1:
        return texts[0]
    *leading_parts, last_part = (
        text.str.replace_many(["\\", _KEY_SEPARATOR], ["\\\\", f"\\{_KEY_SEPARATOR}"])
        for text in texts
    )
    leading_parts = [part.fill_null("") for part in leading_parts]
    return pl.select(pl.concat_str(*leading_parts, last_part, separator=_KEY_SEPARATOR)).to_series()


def parse_integer_keys(parts: Sequence[pl.Series]) -> pl.Series | None:
    """Return a key of one part as Int64, or None unless that formats as the same text again."""
    values = parts[0]
    if len(parts) > 1 or not (values.dtype.is_integer() or values.dtype == pl.String):
        return None
    for subset in (values.head(_SAMPLE_SIZE), values):
        numbers = subset.cast(pl.Int64, strict=False)
        if numbers.null_count() > subset.null_count():
            return None
    if values.dtype == pl.String and (values < "1").any():  # a sign or a leading zero
        return None
    return numbers


def _parse_key_part(part: KeyPart, file_offsets: Sequence[int]) -> pl.Series:
    """An id that has passed through a float may have gained a `.0`, or lost its last digits."""
    values, locate, is_literal, null_values = part
    all_texts = cast_to_string(values, locate)
    if values.dtype.is_integer():
        return strip_values(all_texts, null_values) if null_values else all_texts
    if values.dtype.is_float():
        limit = _EXACT_FLOAT_LIMITS[type(values.dtype)]
        _reject_rounded_ids(values.fill_nan(None).abs() >= limit, locate)

    def normalize_ids(texts: pl.Series) -> pl.Series:
        if values.dtype.is_numeric():
            return strip_values(strip_zero_fractions(texts), null_values)
        if is_literal:
            return strip_values(texts, [*NULL_VALUES, *null_values])
        indices = (~texts.str.contains(_PLAIN_ID)).arg_true()
        if len(indices):
            normalized = strip_values(_normalize_id_texts(texts[indices]), NULL_VALUES)
            texts = texts.clone().scatter(indices, normalized)
        if null_values:
            texts = strip_values(texts, null_values)
        if indices.is_empty() or not texts.str.contains_any(["+", ".0"]).any():
            return texts
        stripped = strip_values(all_texts, NULL_VALUES)
        _reject_rounded_ids(stripped.str.contains(_SCIENTIFIC_NOTATION), locate)
        _reject_mixed_ids(stripped.str.contains(INTEGRAL_FLOAT), file_offsets, locate)
        return strip_zero_fractions(texts)

    return map_distinct(all_texts, normalize_ids, locate)


def _normalize_id_texts(texts: pl.Series) -> pl.Series:
    """Remove text guards, compact IBANs, and replace placeholders with null."""
    texts = (
        normalize_characters(texts).str.strip_chars().str.replace_all("\u00a0", " ", literal=True)
    )
    indices = texts.str.contains(_POSSIBLE_IBAN).arg_true()
    if len(indices):
        candidates = texts[indices].str.to_uppercase().str.replace(r"^IBAN:?\s*", "")
        compact = candidates.str.replace_all(r"[\s.-]", "")
        lengths = compact.str.head(2).replace_strict(_IBAN_LENGTHS, default=0)
        is_iban = (compact.str.len_bytes() == lengths) | candidates.str.contains(_PRINTED_IBAN)
        texts = texts.scatter(indices.filter(is_iban), compact.filter(is_iban))
    return texts.scatter(texts.str.contains(_PLACEHOLDER).arg_true(), None)


def _reject_rounded_ids(is_rounded: pl.Series, locate: LocationFormatter) -> None:
    if is_rounded.any():
        raise InputError(
            f"{locate(is_rounded.arg_true()[0])}: this id was saved as a rounded number, like "
            "1.23E+17, and has lost digits. Export the column as text."
        )


def _reject_mixed_ids(
    is_integral_float: pl.Series, file_offsets: Sequence[int], locate: LocationFormatter
) -> None:
    """A program that writes 12 as `12.0` does so in the whole column of a file."""
    row_indices = is_integral_float.is_not_null().arg_true().to_numpy()
    flags = is_integral_float.drop_nulls().to_numpy()
    file_indices = np.searchsorted(file_offsets, row_indices, "right")
    changes = np.flatnonzero((flags[1:] != flags[:-1]) & (file_indices[1:] == file_indices[:-1]))
    if len(changes):
        index = changes[0] if flags[changes[0]] else changes[0] + 1
        raise InputError(
            f"{locate(int(row_indices[index]))}: this id ends in .0 and others in its column do "
            "not. If 12.0 and 12 are different ids, list the column in data.format.text_columns. "
            "If they are the same id, export the column as text."
        )
