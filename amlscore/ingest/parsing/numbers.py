"""Parses numbers from numeric columns and from text with locale formatting."""

import polars as pl

from amlscore.ingest.parsing.base import (
    TEXT_DTYPES,
    LocationFormatter,
    build_dtype_error,
    cast_to_string,
    find_unparsed,
    map_locations,
)
from amlscore.ingest.parsing.format_inference import FormatOption
from amlscore.ingest.parsing.strings import CURRENCY_SYMBOL, normalize_characters

THOUSANDS_OR_FRACTION = r"^[+-]?[1-9][0-9]{0,2}\.[0-9]{3}$"
_SPACE_SEPARATOR = "[ '\u2019\u00a0\u202f]"
_SAMPLE_SIZE = 1_000
# Before or after the digits, and never among them: 12€50 is not 1250.
_ATTACHED_SYMBOL = (
    rf"^(?<sign>[+\-\u2212(]?)\s*{CURRENCY_SYMBOL}\s*|\s*{CURRENCY_SYMBOL}\s*(?<end>[\-)]?)$"
)


def parse_numbers(
    values: pl.Series, decimal_mark: FormatOption, locate: LocationFormatter
) -> pl.Series:
    """Return `values` as Float64, with null for each that is not a finite number."""
    dtype = values.dtype
    if dtype in TEXT_DTYPES:
        numbers = _parse_text_numbers(cast_to_string(values, locate), decimal_mark, locate)
    elif dtype in (pl.Float32, pl.Decimal):
        # Converted through its digits, 19.99 becomes the same double as it does from a CSV file.
        numbers = values.cast(pl.String).cast(pl.Float64)
    elif dtype.is_numeric() or values.null_count() == len(values):
        numbers = values.cast(pl.Float64)
    else:
        raise build_dtype_error(dtype, locate, "numbers")
    is_finite = numbers.is_finite()
    if is_finite.all():
        return numbers
    return numbers.set(~is_finite.fill_null(False), None)


def is_numeric_text(texts: pl.Series) -> pl.Series:
    """Return whether each of `texts` is a number under either decimal mark."""
    numbers = texts.cast(pl.Float64, strict=False)
    indices = find_unparsed(numbers, texts)
    if indices.is_empty():
        return numbers.is_not_null()
    texts = normalize_characters(texts[indices])
    fits_point = _parse_formatted_numbers(texts, ".").is_not_null()
    fits_comma = _parse_formatted_numbers(texts, ",").is_not_null()
    return numbers.is_not_null().scatter(indices, fits_point | fits_comma)


def _find_ambiguous_numbers(texts: pl.Series) -> pl.Series:
    """Return the indices of `texts` like 1.234, whose point may be a thousands separator."""
    # Testing one byte first is seven times faster than the regular expression.
    indices = (texts.cast(pl.Binary).bin.get(-4, null_on_oob=True) == ord(".")).arg_true()
    if indices.is_empty():
        return indices
    return indices.filter(texts[indices].str.contains(THOUSANDS_OR_FRACTION))


def _parse_text_numbers(
    texts: pl.Series, decimal_mark: FormatOption, locate: LocationFormatter
) -> pl.Series:
    """Cast the plain numbers, and parse only the others under both decimal marks."""
    numbers = _cast_plain_numbers(texts, decimal_mark)
    if numbers.null_count() == texts.null_count():
        return numbers
    indices = find_unparsed(numbers, texts)
    texts = normalize_characters(texts[indices])
    results = {mark: _parse_formatted_numbers(texts, mark) for mark in decimal_mark.descriptions}
    resolved = decimal_mark.resolve_values(results, map_locations(indices, locate))
    return numbers.scatter(indices, resolved)


def _cast_plain_numbers(texts: pl.Series, decimal_mark: FormatOption) -> pl.Series:
    """Cast with the likelier mark. Values that `decimal_mark` needs as evidence stay null."""
    candidates = decimal_mark.candidates
    is_unresolved = len(candidates) > 1
    if candidates == [","] or (
        is_unresolved and texts.head(_SAMPLE_SIZE).str.contains(r",\d\d?$").any()
    ):
        texts = texts.str.replace_many([",", "."], [".", ","])
    numbers = texts.cast(pl.Float64, strict=False)
    has_recorded_ambiguity = len(candidates) == 1 and decimal_mark.first_ambiguous_location
    if not (decimal_mark.configured_value or has_recorded_ambiguity):
        numbers = numbers.scatter(_find_ambiguous_numbers(texts), None)
    if is_unresolved:  # one number that contains its mark is a counterexample to the other mark
        for row_count in (_SAMPLE_SIZE, len(texts)):
            has_mark = texts.head(row_count).str.contains(".", literal=True)
            indices = (has_mark & numbers.head(row_count).is_not_null()).arg_true()
            if len(indices):
                return numbers.scatter(indices[0], None)
    return numbers


def _parse_formatted_numbers(texts: pl.Series, mark: str) -> pl.Series:
    """Parse 1.234,50, 1 234,50, (12,50), 12,50- and € 12,50, with `mark` as the decimal mark."""
    point = r"\." if mark == "." else ","
    group = "," if mark == "." else r"\."
    grouped = "|".join(
        rf"[1-9]\d{{0,2}}(?:{separator}\d{{2,3}})*{separator}\d{{3}}"
        for separator in (group, _SPACE_SEPARATOR)
    )
    digits = rf"(?:(?:\d+|{grouped})(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d+)?"
    text = pl.first().str.strip_chars().str.replace(_ATTACHED_SYMBOL, "${sign}${end}")
    is_number = text.str.contains(rf"^(?:(?:[+\-\u2212] ?)?{digits}|{digits} ?[+-]|\({digits}\))$")
    magnitude = (
        text.str.strip_chars("+-\u2212()")
        .str.replace_all(f"{group}|{_SPACE_SEPARATOR}", "")
        .str.replace(",", ".", literal=True)
        .cast(pl.Float64, strict=False)
    )
    number = pl.when(text.str.contains(r"^[\-\u2212(]|-$")).then(-magnitude).otherwise(magnitude)
    return texts.to_frame().lazy().select(pl.when(is_number).then(number)).collect().to_series()
