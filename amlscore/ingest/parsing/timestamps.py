"""Parses timestamps of any type and format into naive microseconds in the bank's local time."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

import polars as pl

from amlscore.core.errors import ConfigError
from amlscore.core.time_units import DAY, EPOCH, HOUR, MINUTE, SECOND
from amlscore.ingest.parsing.base import (
    TEXT_DTYPES,
    LocationFormatter,
    build_dtype_error,
    cast_to_string,
    find_first_occurrences,
    find_unparsed,
    map_locations,
)
from amlscore.ingest.parsing.dates import DATE_ORDERS, FIRST_YEAR, LAST_YEAR, parse_date_candidates
from amlscore.ingest.parsing.format_inference import (
    AmbiguousFormatError,
    FormatInference,
    build_zone_error,
)
from amlscore.ingest.parsing.numbers import parse_numbers
from amlscore.ingest.parsing.strings import NULL_VALUES, normalize_characters, strip_values
from amlscore.ingest.parsing.time_of_day import pad_times_of_day, parse_times_of_day
from amlscore.ingest.parsing.time_zones import convert_to_local_time

TIMESTAMP_DTYPE = pl.Datetime("us")
ZONE_NAME_PATTERN = r"\d[:.]\d\d ?(?:[AP]M )?(?:[A-Z]{1,4}[TZ]|MSK|WIB|[A-Za-z]+/[A-Za-z_]+)\b"

_MIN_TIMESTAMP = datetime(FIRST_YEAR, 1, 1)
_MAX_TIMESTAMP = datetime(LAST_YEAR, 12, 31)
_MICROSECONDS_PER_UNIT = {"us": 1, "ms": 1_000, "s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY}
_EPOCH_UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# In this range of Unix seconds (1990 to 2032), a number fits one unit and is not a compact date.
_UNAMBIGUOUS_EPOCH_RANGE = (631_152_000, 1_970_000_000)
_ISO_TIMESTAMP = re.compile(
    r"\d{4}(?P<dash>[-/])\d\d(?P=dash)\d\d"
    r"(?:(?P<separator>[T ])\d\d:\d\d(?P<seconds>:\d\d(?:\.(?P<fraction>\d+))?)?)?"
)
_DATE_SPACE_TIME = re.compile(r"\S{6,} \d\d?:\d\d")
_TIME_SUFFIX = r"[\s:_]\d{1,2}:\d\d.*$|[\s:_-]\d{1,2}\.\d\d\.\d\d(?:[\s.,].*)?$"
_MAX_DATE_LENGTH = 64
# How the date cells and time cells of a workbook appear in a column that also has text.
_MIDNIGHT_SUFFIX = " 00:00:00"
_SPREADSHEET_DAY_ZERO = r"^1899-12-3\d "


def parse_timestamps(
    parts: Sequence[pl.Series],
    inference: FormatInference,
    locate: LocationFormatter,
    file_offsets: Sequence[int] = (0,),
) -> pl.Series:
    """Parse `parts`: one column, or a date and a time of day. An invalid value becomes null.

    `file_offsets` has the first row index of each file of the run.
    """
    parts = [cast_to_string(part, locate) if part.dtype in TEXT_DTYPES else part for part in parts]
    values = parts[0]
    if len(parts) == 2:
        values = _join_date_and_time(parts[0], parts[1], inference, locate, file_offsets)
    dtype = values.dtype
    if values.null_count() == len(values):
        return _create_null_timestamps(len(values))
    if dtype in (pl.Datetime, pl.Date):
        timestamps = _convert_temporal_values(values, inference, locate)
    elif not (dtype.is_numeric() or dtype == pl.String):
        raise build_dtype_error(dtype, locate, "dates or times")
    elif pattern := inference.settings.timestamp_format:
        timestamps = _parse_with_pattern(values, pattern, inference, locate)
    else:
        timestamps = _parse_untyped_values(values, inference, locate)
    return _mask_out_of_range(timestamps)


def diagnose_timestamps(parts: Sequence[pl.Series], is_invalid: pl.Series) -> dict[str, pl.Series]:
    """Split `is_invalid`, which marks the unparsed values of `parts`, by its probable cause."""
    texts = parts[-1].cast(pl.String, strict=False).str.strip_chars().fill_null("")
    has_zone_name = texts.str.contains(ZONE_NAME_PATTERN)
    is_number = texts.str.contains(r"^-?\d+(?:\.\d+)?$") & (len(parts) == 1)
    return {
        "the timestamp has a time zone name that is not one of data.format.time_zone": (
            is_invalid & has_zone_name
        ),
        "the timestamp is a number that is not a date or time from 1970 to 2199; see "
        "data.format.time_unit and data.format.time_start": is_invalid & is_number,
        "the timestamp is not a date or time from 1970 to 2199; see data.format.timestamp_format, "
        "data.format.date_order and data.derived_columns": is_invalid,
    }


def _parse_untyped_values(
    values: pl.Series, inference: FormatInference, locate: LocationFormatter
) -> pl.Series:
    if inference.settings.time_unit:
        return _parse_unit_counts(values, inference, locate)
    if values.dtype.is_numeric():
        return _parse_numeric_values(values, inference, locate)
    return _parse_text_values(values, inference, locate)


def _parse_with_pattern(
    values: pl.Series, pattern: str, inference: FormatInference, locate: LocationFormatter
) -> pl.Series:
    """Values in other formats, such as the dates of a reference table, are parsed as usual."""
    texts = _format_digits(values).str.strip_chars()
    pattern = pattern.replace(".%f", "%.f")  # Python's notation of fractional seconds
    try:
        timestamps = texts.str.to_datetime(pattern, time_unit="us", strict=False)
    except (pl.exceptions.PolarsError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise ConfigError(f"data.format.timestamp_format is invalid: {cause}") from None
    timestamps = _mask_out_of_range(_convert_temporal_values(timestamps, inference, locate))
    indices = find_unparsed(timestamps, values)
    if indices.is_empty():
        return timestamps
    parsed = _parse_untyped_values(values[indices], inference, map_locations(indices, locate))
    return timestamps.scatter(indices, parsed)


def _create_null_timestamps(row_count: int) -> pl.Series:
    return pl.Series(dtype=TIMESTAMP_DTYPE).extend_constant(None, row_count)


def _mask_out_of_range(timestamps: pl.Series) -> pl.Series:
    """Years out of range are placeholders such as 9999, or values that the writer clamped."""
    is_valid = timestamps.is_between(_MIN_TIMESTAMP, _MAX_TIMESTAMP)
    if is_valid.all():
        return timestamps
    return timestamps.scatter((~is_valid).arg_true(), None)


def _join_date_and_time(
    dates: pl.Series,
    times: pl.Series,
    inference: FormatInference,
    locate: LocationFormatter,
    file_offsets: Sequence[int],
) -> pl.Series:
    """A date with a blank time of day is kept as it is, which means midnight."""
    if dates.dtype == pl.Datetime:
        dates = _convert_temporal_values(dates, inference, locate).dt.date()
    if times.dtype == pl.Datetime:
        times = _convert_temporal_values(times, inference, locate)
    if times.dtype == pl.Duration:
        times = (times + EPOCH).cast(TIMESTAMP_DTYPE)
    if times.dtype in (pl.Datetime, pl.Time):
        times = times.dt.to_string("%H:%M:%S%.6f")
    else:
        times = strip_values(normalize_characters(_format_digits(times)), [*NULL_VALUES, "--"])
        times = times.str.replace(_SPREADSHEET_DAY_ZERO, "")
        times = pad_times_of_day(times, inference, locate, file_offsets)
    dates = _format_digits(dates).str.strip_chars()
    if dates.head(100).str.ends_with(_MIDNIGHT_SUFFIX).any():
        dates = dates.str.strip_suffix(_MIDNIGHT_SUFFIX)
    return (dates + " " + times).fill_null(dates)


def _format_digits(values: pl.Series) -> pl.Series:
    texts = values.cast(pl.String)
    return texts.str.replace(r"\.0+$", "") if values.dtype.is_numeric() else texts


def _convert_temporal_values(
    values: pl.Series, inference: FormatInference, locate: LocationFormatter
) -> pl.Series:
    zone = getattr(values.dtype, "time_zone", None)
    if not zone:
        return values.cast(TIMESTAMP_DTYPE, strict=False)
    if not inference.settings.time_zone:
        inference.record_zone("UTC" if zone == "Etc/UTC" else zone, locate(0))
    utc_times = values.to_physical().cast(pl.Datetime(values.dtype.time_unit))  # type: ignore[attr-defined]
    utc_times = _mask_out_of_range(utc_times.cast(TIMESTAMP_DTYPE, strict=False))
    zone = inference.settings.time_zone or zone
    if zone.startswith(("+", "-")):
        return utc_times + datetime.strptime(zone, "%z").utcoffset()
    return convert_to_local_time(utc_times, zone)


def _convert_from_utc(utc_times: pl.Series, inference: FormatInference) -> pl.Series:
    if not inference.settings.time_zone:
        return utc_times
    return convert_to_local_time(_mask_out_of_range(utc_times), inference.settings.time_zone)


def _parse_unit_counts(
    values: pl.Series, inference: FormatInference, locate: LocationFormatter
) -> pl.Series:
    """Parse counts of `time_unit` since `time_start`. Other text among them is parsed as dates."""
    settings = inference.settings
    counts = values
    if values.dtype == pl.String:
        counts = values.cast(pl.Int64, strict=False)
    if not counts.dtype.is_integer() or counts.null_count() > values.null_count():
        counts = parse_numbers(values, inference.decimal_mark, locate)
    durations = _convert_to_microseconds(counts, str(settings.time_unit)).cast(pl.Duration("us"))
    timestamps = (durations + settings.time_start).cast(TIMESTAMP_DTYPE)
    if settings.time_start == EPOCH:
        timestamps = _convert_from_utc(timestamps, inference)
    if values.dtype == pl.String and len(indices := counts.is_null().arg_true()):
        parsed = _parse_text_values(values[indices], inference, map_locations(indices, locate))
        timestamps = timestamps.scatter(indices, parsed)
    return timestamps


def _convert_to_microseconds(counts: pl.Series, unit: str) -> pl.Series:
    if unit == "ns":
        return counts.cast(pl.Int64, strict=False) // 1_000
    resolution = _MICROSECONDS_PER_UNIT[unit]
    if not counts.dtype.is_integer():
        # A fraction of a day, as spreadsheets store time, is exact to the millisecond at best.
        resolution = 1_000 if resolution > SECOND else 1
        counts = (counts.cast(pl.Float64) * (_MICROSECONDS_PER_UNIT[unit] // resolution)).round()
    # A count that would overflow is clamped to a timestamp that is out of range.
    max_count = 2**62 // resolution
    return counts.cast(pl.Int64, strict=False).clip(-max_count, max_count) * resolution


def _parse_unix_times(numbers: pl.Series, inference: FormatInference) -> pl.Series:
    timestamps = _create_null_timestamps(len(numbers))
    for unit, per_second in _EPOCH_UNITS_PER_SECOND.items():
        lower, upper = (float(seconds * per_second) for seconds in _UNAMBIGUOUS_EPOCH_RANGE)
        indices = numbers.cast(pl.Float64).is_between(lower, upper).arg_true()
        if len(indices):
            microseconds = _convert_to_microseconds(numbers[indices], unit)
            timestamps = timestamps.scatter(indices, microseconds.cast(TIMESTAMP_DTYPE))
    return _convert_from_utc(timestamps, inference)


def _parse_numeric_values(
    numbers: pl.Series, inference: FormatInference, locate: LocationFormatter
) -> pl.Series:
    """Parse Unix times, and compact dates such as 20250331."""
    timestamps = _parse_unix_times(numbers, inference)
    indices = find_unparsed(timestamps, numbers)
    if indices.is_empty():
        return timestamps
    digits = _format_digits(numbers[indices])
    if inference.settings.date_order:
        digits = digits.str.zfill(6)
    parsed = _parse_any_format(digits, inference, map_locations(indices, locate))
    return timestamps.scatter(indices, parsed)


def _parse_text_values(
    texts: pl.Series, inference: FormatInference, locate: LocationFormatter
) -> pl.Series:
    """Apply the fast parser that suits the first value, and the general one to what it leaves."""
    first_text = str(texts.head(100).drop_nulls().first())
    if match := _ISO_TIMESTAMP.fullmatch(first_text):
        pattern = _build_iso_pattern(match)
        timestamps = texts.str.strptime(TIMESTAMP_DTYPE, pattern, strict=False, cache=False)
        timestamps = _mask_out_of_range(timestamps)
    elif _DATE_SPACE_TIME.match(first_text):
        dates, times = texts.str.splitn(" ", 2).struct.unnest()
        timestamps = _create_null_timestamps(len(texts))
        with suppress(AmbiguousFormatError):  # a value in another format may resolve the order
            timestamps = _parse_date_and_time(dates, " " + times.fill_null(""), inference, locate)
    else:
        integers = texts.cast(pl.Int64, strict=False)
        timestamps = _parse_unix_times(integers, inference)
        if integers.null_count() > texts.null_count():
            floats = texts.cast(pl.Float64, strict=False)
            timestamps = timestamps.fill_null(_parse_unix_times(floats, inference))
    indices = find_unparsed(timestamps, texts)
    if indices.is_empty():
        return timestamps
    parsed = _parse_any_format(texts[indices], inference, map_locations(indices, locate))
    return timestamps.scatter(indices, parsed)


def _build_iso_pattern(match: re.Match[str]) -> str:
    pattern = f"%Y{match['dash']}%m{match['dash']}%d"
    if match["separator"]:
        pattern += f"{match['separator']}%H:%M"
    if match["seconds"]:
        pattern += ":%S"
    if match["fraction"]:
        # Polars is several times faster with a pattern of fixed width.
        digit_count = len(match["fraction"])
        pattern += f".%{digit_count}f" if digit_count in (3, 6, 9) else "%.f"
    return pattern


def _parse_any_format(
    texts: pl.Series, inference: FormatInference, locate: LocationFormatter
) -> pl.Series:
    texts = normalize_characters(texts)
    text = pl.first().str.strip_chars().str.replace(r"(\d)T(\d)", "$1 $2")
    # 202503311800 and 20250331T180005 gain a space and colons.
    text = text.str.replace(r"^(\d{8})(\d{4}(?:\d\d)?)$", "$1 $2")
    text = text.str.replace(r"^(\d{6,8}|\S{6,}\d) (\d\d)(\d\d)(\d\d)?(\D.*)?$", "$1 $2:$3:$4$5")
    # In "Mon Mar 31 18:00:05 2025", the year moves before the time.
    text = text.str.replace(r"( \d\d?:\d\d:\d\d(?: [\w:+-]+)?)( \d{4})$", "$2$1")
    parts = (
        texts.to_frame()
        .lazy()
        .select(text=text.str.replace(r":(\D|$)", ":00$1"))
        .with_columns(time=pl.col("text").str.extract(_TIME_SUFFIX, 0).fill_null(" 00:00"))
        .select("time", date=pl.col("text").str.strip_suffix(pl.col("time")))
        .collect()
    )
    return _parse_date_and_time(parts["date"], parts["time"], inference, locate)


def _parse_date_and_time(
    date_texts: pl.Series,
    time_texts: pl.Series,
    inference: FormatInference,
    locate: LocationFormatter,
) -> pl.Series:
    """Dates and times of day are parsed separately, because each has few distinct values."""
    distinct_times = parse_times_of_day(
        time_texts[find_first_occurrences(time_texts)], inference.settings.time_zone
    )
    times = time_texts.to_frame("text").join(distinct_times, "text", "left", maintain_order="left")
    dates = _parse_dates(date_texts, times["time"].is_not_null(), inference, locate)
    timestamps = dates.cast(TIMESTAMP_DTYPE) + times["time"]
    indices = (times["offset"].is_not_null() & timestamps.is_not_null()).arg_true()
    if indices.is_empty():
        return timestamps
    if inference.settings.time_zone:
        offsets = (times["offset"][indices] * MINUTE).cast(pl.Duration("us"))
        local_times = _convert_from_utc(timestamps[indices] - offsets, inference)
        return timestamps.scatter(indices, local_times)
    locate_zoned = map_locations(indices, locate)
    _validate_offsets(timestamps[indices], times[indices], inference, locate_zoned)
    return timestamps


def _validate_offsets(
    timestamps: pl.Series,
    zones: pl.DataFrame,
    inference: FormatInference,
    locate: LocationFormatter,
) -> None:
    """Unconverted local times sort correctly only if they are all in one zone."""
    indices = zones.select(pl.struct("offset", "is_utc").arg_unique()).to_series()
    for index in indices:
        zone = "UTC" if zones["is_utc"][index] else zones["offset"][index]
        inference.record_zone(zone, locate(index))
    inference.offsets.record_offsets(timestamps, zones["offset"])
    if not inference.offsets.matches_one_zone():
        raise build_zone_error(
            f"{locate(indices[-1])}: the times have several UTC offsets, which the daylight "
            "saving time of no single zone explains"
        )


def _parse_dates(
    texts: pl.Series, is_usable: pl.Series, inference: FormatInference, locate: LocationFormatter
) -> pl.Series:
    """Only the rows that `is_usable` marks are evidence for the date order."""
    usable_indices = is_usable.arg_true()
    indices = usable_indices[find_first_occurrences(texts[usable_indices])]
    distinct_texts = texts[indices]
    results = pl.DataFrame(
        [parse_date_candidates(text[:_MAX_DATE_LENGTH]) for text in distinct_texts],
        dict.fromkeys(DATE_ORDERS, pl.Date),
        orient="row",
    )
    dates = inference.date_order.resolve_values(results.to_dict(), map_locations(indices, locate))
    return texts.replace_strict(distinct_texts, dates, default=None, return_dtype=pl.Date)
