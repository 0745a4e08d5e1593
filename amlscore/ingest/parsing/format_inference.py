"""Infers the date order, decimal mark and time zone from all values of a run.

A value that fits only one candidate format is parsed with it, and is a counterexample to the other
candidates. A value that fits several, such as 01/02/2024, is parsed only once the counterexamples
of the whole run leave one result. Batches and threads therefore have no effect, and a run without
that evidence fails instead of guessing. `date_order_check` verifies the date order that one file
takes from another. Messages name the location of a value, never the value.
"""

import re

import polars as pl

from amlscore.core.errors import InputError
from amlscore.ingest.parsing.base import LocationFormatter, find_unparsed
from amlscore.ingest.parsing.strings import CURRENCY_SYMBOL
from amlscore.ingest.parsing.time_zones import OffsetHistory
from amlscore.ingest.schema.header import normalize_column_name
from amlscore.ingest.settings import FormatSettings

_MAX_DAYLIGHT_SAVING_MINUTES = 60


class FormatError(InputError):
    """Values that cannot be parsed until the user sets `config_key`."""

    def __init__(self, message: str, config_key: str = "") -> None:
        super().__init__(message)
        self.config_key = config_key


class AmbiguousFormatError(FormatError):
    """The values seen so far do not resolve an ambiguous value. Later values may."""


class FormatOption:
    """The candidates for `config_key`, which are the keys of `descriptions`."""

    def __init__(
        self, config_key: str, descriptions: dict[str, str], configured_value: str | None
    ) -> None:
        self.config_key = config_key
        self.descriptions = descriptions
        self.configured_value = configured_value
        self.counterexamples: dict[str, str] = {}  # a location for each eliminated candidate
        self.first_ambiguous_location: str | None = None

    @property
    def candidates(self) -> list[str]:
        """The values of the option that are still possible."""
        if self.configured_value:
            return [self.configured_value]
        return [value for value in self.descriptions if value not in self.counterexamples]

    def resolve_values(self, results: dict[str, pl.Series], locate: LocationFormatter) -> pl.Series:
        """Return the parsed values, given the `results` (null if invalid) under each candidate."""
        if self.configured_value:
            return results[self.configured_value]
        frame = pl.DataFrame(results)
        minimum = frame.min_horizontal()
        for candidate in self.candidates:
            invalid_indices = find_unparsed(results[candidate], minimum)
            if len(invalid_indices):
                self.counterexamples[candidate] = locate(invalid_indices[0])
        ambiguous_indices = (minimum != frame.max_horizontal()).arg_true()
        if len(ambiguous_indices) and not self.first_ambiguous_location:
            self.first_ambiguous_location = locate(ambiguous_indices[0])
        self._validate_counterexamples()
        if ambiguous_indices.is_empty():
            return minimum
        frame = frame[self.candidates]
        ambiguous_indices = (frame.min_horizontal() != frame.max_horizontal()).arg_true()
        if len(ambiguous_indices):
            raise AmbiguousFormatError(
                f"{locate(ambiguous_indices[0])}: this value is ambiguous, and no other value "
                f"resolves it. {self._format_hint(self.candidates)}",
                self.config_key,
            )
        return frame.to_series()

    def _validate_counterexamples(self) -> None:
        if self.first_ambiguous_location and not self.candidates:
            locations = " and ".join(dict.fromkeys(self.counterexamples.values()))
            raise FormatError(
                f"{self.first_ambiguous_location}: this value is ambiguous, and the others "
                f"disagree: no single format fits the values at {locations}. "
                f"{self._format_hint(list(self.descriptions))}",
                self.config_key,
            )

    def _format_hint(self, candidates: list[str]) -> str:
        choices = " or ".join(f'"{value}" ({self.descriptions[value]})' for value in candidates)
        return f"Set {self.config_key} to {choices}."


class FormatInference:
    """The format `settings` of a run, and what its values have shown about the unset ones."""

    def __init__(self, settings: FormatSettings) -> None:
        self.settings = settings
        self.date_order = FormatOption(
            "data.format.date_order",
            {"dmy": "day first", "mdy": "month first", "ymd": "year first"},
            settings.date_order or _infer_date_order(settings.timestamp_format or ""),
        )
        self.decimal_mark = FormatOption(
            "data.format.decimal_mark",
            {".": "a decimal point", ",": "a decimal comma"},
            settings.decimal_mark,
        )
        self.offsets = OffsetHistory()
        # The location of the first time of day with at most 2, 4 and 6 digits.
        self.time_of_day_locations: dict[int, str] = {}
        self.hhmmss_files: set[int] = set()  # whose own values prove that format
        self._zone_locations: dict[str | int, str] = {}
        self._symbol_locations: dict[str, str] = {}
        self._text_columns = set(map(normalize_column_name, settings.text_columns))

    def is_text_column(self, name: str) -> bool:
        """Whether `data.format.text_columns` lists the column `name`."""
        return normalize_column_name(name) in self._text_columns

    def record_currency_symbols(self, amounts: pl.Series, locate: LocationFormatter) -> None:
        """Raise InputError at a second symbol: `amounts` without a currency are added together."""
        indices = amounts.cast(pl.Float64, strict=False).is_null().arg_true()
        symbols = amounts[indices].str.extract(CURRENCY_SYMBOL, 0).str.strip_suffix(".")
        for index in (symbols.is_first_distinct() & symbols.is_not_null()).arg_true():
            self._symbol_locations.setdefault(symbols[index], locate(indices[index]))
        if len(self._symbol_locations) > 1:
            first, second, *_ = self._symbol_locations
            raise InputError(
                f"{self._symbol_locations[second]}: this amount is in {second}, and that of "
                f"{self._symbol_locations[first]} is in {first}. Export the currency as a "
                "separate column, and name it in data.columns.currency."
            )

    def record_zone(self, zone: str | int, location: str) -> None:
        """Raise FormatError at a second zone: without `time_zone`, times are not converted.

        `zone` is a name, or an offset in minutes. Offsets an hour apart may be standard and
        daylight saving time, which `self.offsets` verifies.
        """
        for other_zone, other_location in list(self._zone_locations.items()):
            if isinstance(zone, int) and isinstance(other_zone, int):
                is_same_zone = abs(zone - other_zone) <= _MAX_DAYLIGHT_SAVING_MINUTES
            else:
                is_same_zone = zone == other_zone or {zone, other_zone} == {"UTC", 0}
            if not is_same_zone:
                raise build_zone_error(
                    f"{location}: this time is in another time zone than that of {other_location}"
                )
        self._zone_locations.setdefault(zone, location)


def _infer_date_order(timestamp_format: str) -> str | None:
    """Return the order of a numeric `timestamp_format`. It also applies to other formats."""
    order = "".join(re.findall(r"%-?([dmyY])", timestamp_format)).lower()
    return order if order in ("dmy", "mdy") else None


def build_zone_error(problem: str) -> FormatError:
    """Return an error that states `problem` and asks for `data.format.time_zone`."""
    return FormatError(
        f"{problem}. Set data.format.time_zone to the bank's zone, such as Europe/Berlin.",
        "data.format.time_zone",
    )
