"""Infers whether a feature column holds numbers or categories, and parses its values."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from amlscore.ingest.parsing.base import (
    TEXT_DTYPES,
    LocationFormatter,
    build_dtype_error,
    find_unparsed,
)
from amlscore.ingest.parsing.format_inference import FormatOption
from amlscore.ingest.parsing.numbers import THOUSANDS_OR_FRACTION, is_numeric_text, parse_numbers
from amlscore.ingest.parsing.strings import NULL_VALUES, parse_strings, strip_values

BOOLEAN_NUMBERS = {"true": "1", "false": "0"}
_MIN_NUMERIC_FRACTION = 0.9
_MAX_EXACT_INTEGER = 2.0**53
_SAMPLE_SIZE = 100
# NA is also North America and Namibia, and as a category it does no harm.
_CATEGORY_NULL_VALUES = [text for text in NULL_VALUES if text not in ("NA", "None")]


@dataclass
class ColumnTypeStats:
    """Statistics of the values of one column, over all files."""

    numeric_count: int = 0
    non_numeric_count: int = 0
    first_non_numeric_location: str | None = None
    has_leading_zeros: bool = False
    has_text_dtype: bool = False
    has_numeric_dtype: bool = False
    has_fractions: bool = False
    has_wide_integers: bool = False  # beyond Int64
    has_points: bool = False  # possibly, in the plain numbers
    decimal_point_location: str | None = None  # of a plain number that rules out a decimal comma

    def record_dtype(self, dtype: pl.DataType, locate: LocationFormatter) -> None:
        """Record the `dtype` that a typed file declares for the column."""
        if dtype.is_nested() or dtype.is_temporal():
            raise build_dtype_error(dtype, locate, "numbers or categories")
        self.has_numeric_dtype |= dtype.is_numeric() or dtype == pl.Boolean
        self.has_text_dtype |= dtype in TEXT_DTYPES
        self.has_fractions |= dtype.is_float()
        self.has_wide_integers |= dtype in (pl.UInt64, pl.Int128)
        if isinstance(dtype, pl.Decimal):
            self.has_fractions |= dtype.scale > 0
            self.has_wide_integers = True

    def record_values(self, values: pl.Series, locate: LocationFormatter) -> pl.Series | None:
        """Record `values` from a file whose strings may be numbers.

        Returns them as Float64 if they are strings that all have an exact, plain numeric form.
        """
        if values.dtype != pl.String:
            self.record_dtype(values.dtype, locate)
            return None
        numbers = values.cast(pl.Float64, strict=False).rechunk()
        if numbers.null_count() == values.null_count() or (
            values[find_unparsed(numbers, values)].is_in(NULL_VALUES).all()
        ):
            return self._record_plain_numbers(values, numbers, locate)
        texts = _normalize_numeric_texts(values)
        is_numeric = is_numeric_text(texts)
        non_numeric_indices = (~is_numeric & texts.is_not_null()).arg_true()
        self.numeric_count += int(is_numeric.sum())
        self.non_numeric_count += len(non_numeric_indices)
        self._record_leading_zeros(texts)
        self.has_fractions |= texts.filter(is_numeric).str.contains(r"[^\d+\-]").any()
        self._record_magnitude(texts.cast(pl.Float64, strict=False))
        if len(non_numeric_indices) and not self.first_non_numeric_location:
            self.first_non_numeric_location = locate(non_numeric_indices[0])
        return None

    @property
    def is_categorical(self) -> bool:
        if self.has_numeric_dtype and not self.non_numeric_count:
            return False
        value_count = self.numeric_count + self.non_numeric_count
        has_few_numbers = self.numeric_count < _MIN_NUMERIC_FRACTION * value_count
        return self.has_text_dtype or self.has_leading_zeros or has_few_numbers

    @property
    def exact_dtype(self) -> pl.DataType:
        """The numeric type that holds every value of the column without rounding."""
        if self.has_fractions:
            return pl.Float64()
        return pl.Int128() if self.has_wide_integers else pl.Int64()

    def format_warning(self) -> str | None:
        """Return a warning if a numeric column has values that are not numbers."""
        if self.is_categorical or not self.non_numeric_count:
            return None
        return (
            f"{self.first_non_numeric_location}: {self.non_numeric_count:,} values in this numeric "
            "column are not numbers, and are treated as missing. If it holds categories, list it "
            "in data.format.text_columns."
        )

    def record_numbers(self, numbers: pl.Series) -> bool:
        """Record `numbers` that were parsed from strings. Return whether they are all exact."""
        self.numeric_count += numbers.count()
        if numbers.dtype.is_integer():
            return True
        array = numbers.to_numpy()
        if not self.has_fractions:
            self.has_fractions = bool(np.count_nonzero(array == np.floor(array)) < numbers.count())
            self._record_magnitude(numbers)
        # This also counts NaN and infinity as inexact.
        return bool(np.count_nonzero(np.abs(array) < _MAX_EXACT_INTEGER) == numbers.count())

    def _record_plain_numbers(
        self, texts: pl.Series, numbers: pl.Series, locate: LocationFormatter
    ) -> pl.Series | None:
        is_candidate = texts.str.starts_with("0") & ~texts.str.starts_with("0.") & (texts != "0")
        if is_candidate.any():
            self._record_leading_zeros(texts.filter(is_candidate))
        if not self.record_numbers(numbers):
            return None
        if self.decimal_point_location is None:
            has_point = texts.str.contains(".", literal=True)
            if has_point.any():
                self.has_points = True
                indices = has_point.arg_true().head(_SAMPLE_SIZE)
                is_ambiguous = texts[indices].str.contains(THOUSANDS_OR_FRACTION)
                if len(indices := indices.filter(~is_ambiguous)):
                    self.decimal_point_location = locate(indices[0])
        return numbers

    def _record_magnitude(self, numbers: pl.Series) -> None:
        if not self.has_fractions:
            magnitude = numbers.abs().max()
            if isinstance(magnitude, float):
                self.has_wide_integers |= magnitude >= 2.0**63
                self.has_fractions |= magnitude >= 2.0**127  # only a float can hold it

    def _record_leading_zeros(self, texts: pl.Series) -> None:
        self.has_leading_zeros = self.has_leading_zeros or texts.str.contains(r"^0\d+$").any()


def parse_feature(
    values: pl.Series, dtype: pl.DataType, decimal_mark: FormatOption, locate: LocationFormatter
) -> pl.Series:
    """Convert `values` to `dtype`: String for categories, Float32, or an `exact_dtype`."""
    if dtype == pl.String:
        return parse_strings(values, locate, _CATEGORY_NULL_VALUES)
    if values.dtype == pl.Float32 and dtype == pl.Float64:
        values = values.cast(pl.String).cast(pl.Float64)  # so that 0.1 stays 0.1
    if values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null):
        numbers = values.cast(dtype)
        return numbers.fill_nan(None) if dtype == pl.Float64 else numbers
    texts = values if values.dtype == pl.String else parse_strings(values, locate)
    numbers = parse_numbers(texts, decimal_mark, locate)
    if numbers.null_count() > texts.null_count():  # possibly true, false or inf
        indices = find_unparsed(numbers, texts)
        unparsed = _normalize_numeric_texts(texts[indices])
        is_special = unparsed.str.contains(r"^(?:[01]|[+-]?inf(?:inity)?)$").fill_null(False)
        special_numbers = unparsed.filter(is_special).cast(pl.Float64)
        numbers = numbers.scatter(indices.filter(is_special), special_numbers)
    if dtype.is_integer():  # Float64 keeps only 15 digits
        integers = texts.str.strip_chars().cast(dtype, strict=False)
        return integers.fill_null(numbers.cast(dtype, strict=False))
    return numbers.cast(dtype)


def _normalize_numeric_texts(texts: pl.Series) -> pl.Series:
    return strip_values(texts, NULL_VALUES).str.to_lowercase().replace(BOOLEAN_NUMBERS)
