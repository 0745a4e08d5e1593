"""Parses currency codes, and recognizes those of ISO 4217."""

from functools import cache

import polars as pl
lazy import iso4217

from amlscore.ingest.parsing.base import LocationFormatter, cast_to_string
from amlscore.ingest.parsing.strings import (
    NULL_VALUES,
    map_distinct,
    strip_values,
    strip_zero_fractions,
)

# In common use, or withdrawn so recently that they occur in a bank's history.
_ADDITIONAL_CODES = frozenset({"CNH", "RMB", "ANG", "BGN", "HRK", "SLL", "ZWL"})
_CODE_IN_PUNCTUATION = r"^[\p{P}\p{C}\s]*([A-Za-z]{3})[\p{P}\p{C}\s]*$"


@cache
def list_currency_codes() -> list[str]:
    """Return the known three-letter codes, sorted."""
    return sorted({*filter(None, iso4217.raw_table), *_ADDITIONAL_CODES})


def parse_currencies(values: pl.Series, locate: LocationFormatter) -> pl.Series:
    """Return `values` with three-letter codes in upper case. Names such as `Euro` are kept."""

    def normalize_currencies(texts: pl.Series) -> pl.Series:
        texts = texts.str.normalize("NFKC")  # full-width letters
        texts = strip_zero_fractions(strip_values(texts, NULL_VALUES))
        texts = texts.str.replace(_CODE_IN_PUNCTUATION, "$1")
        return texts.str.to_uppercase().zip_with(texts.str.len_chars() == 3, texts)

    return map_distinct(cast_to_string(values, locate), normalize_currencies, locate)
