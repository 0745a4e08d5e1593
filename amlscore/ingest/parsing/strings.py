"""Parses strings, with one result whatever type the file stores them in."""

from collections.abc import Callable, Sequence

import polars as pl

from amlscore.ingest.parsing.base import LocationFormatter, cast_to_string, find_first_occurrences
from amlscore.ingest.sources.base import MAX_FIELD_LENGTH, build_field_length_error

# How databases and data frames write a missing value.
NULL_VALUES = ["", "-", r"\N", "NULL", "null", "Null", "None", "NaN", "nan", "NaT"]
NULL_VALUES += ["NA", "N/A", "n/a", "#N/A", "<NA>", "(null)"]
INTEGRAL_FLOAT = r"^(-?(?:0|[1-9]\d*))\.0+$"
CURRENCY_SYMBOL = r"(?:[A-Z]{0,2}\p{Sc}|kr\.?|zł|Kč|元|円)"
_FULL_WIDTH = r"[\uff01-\uff5e\uffe0-\uffe6]"
# What keeps a spreadsheet from converting 007 to a number: ="007", '007, '007' or `007.
_TEXT_GUARD = r"""^="(.*)"$|^'(.*?)'?$|^`(.*)$"""
_SAMPLE_SIZE = 65_536


def parse_strings(
    values: pl.Series, locate: LocationFormatter, null_values: Sequence[str] = NULL_VALUES
) -> pl.Series:
    """Return `values` as stripped strings, with `null_values` as null and 12.0 as `12`."""

    def normalize_strings(texts: pl.Series) -> pl.Series:
        return strip_zero_fractions(strip_values(texts, null_values))

    return map_distinct(cast_to_string(values, locate), normalize_strings, locate)


def normalize_characters(texts: pl.Series) -> pl.Series:
    """Convert full-width characters in `texts` to ASCII, and remove spreadsheet text guards."""
    indices = texts.str.contains(rf"{_FULL_WIDTH}|^\s*[='`]").arg_true()
    if indices.is_empty():
        return texts
    subset = texts[indices].str.strip_chars()
    subset = subset.str.normalize("NFKC").zip_with(subset.str.contains(_FULL_WIDTH), subset)
    return texts.clone().scatter(indices, subset.str.replace(_TEXT_GUARD, "$1$2$3"))


def map_distinct(
    texts: pl.Series, normalize: Callable[[pl.Series], pl.Series], locate: LocationFormatter
) -> pl.Series:
    """Return `normalize(texts)`, computed on the distinct values alone if most are repeats.

    Raises InputError if a value exceeds `MAX_FIELD_LENGTH`.
    """
    sample = texts.head(_SAMPLE_SIZE)
    has_many_repeats = 2 * len(find_first_occurrences(sample)) <= len(sample)
    inputs = texts[find_first_occurrences(texts)] if has_many_repeats else texts
    if (inputs.str.len_bytes() > MAX_FIELD_LENGTH).any():
        long_indices = (texts.str.len_chars() > MAX_FIELD_LENGTH).arg_true()
        if len(long_indices):
            raise build_field_length_error(locate(long_indices[0]))
    outputs = normalize(inputs)
    if not has_many_repeats:
        return outputs
    if outputs.equals(inputs):
        return texts
    return texts.replace_strict(inputs, outputs)


def strip_values(texts: pl.Series, null_values: Sequence[str]) -> pl.Series:
    """Strip the whitespace around `texts`, and replace `null_values` with null."""
    texts = texts.str.strip_chars()
    is_null_value = texts.is_in(null_values).fill_null(False)
    return texts.set(is_null_value, None) if is_null_value.any() else texts


def strip_zero_fractions(texts: pl.Series) -> pl.Series:
    """Replace `12.0` with `12` in `texts`."""
    if not texts.str.contains(".0", literal=True).any():
        return texts
    return texts.str.replace(INTEGRAL_FLOAT, "$1")
