"""Parses times of day, with an optional UTC offset."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from amlscore.core.time_units import DAY, SECOND
from amlscore.ingest.parsing.base import LocationFormatter
from amlscore.ingest.parsing.format_inference import (
    AmbiguousFormatError,
    FormatError,
    FormatInference,
)
from amlscore.ingest.parsing.time_zones import get_abbreviation_offsets

_CONFIG_KEY = "data.format.time_of_day"
# The first character is the one that separates the time from its date.
_TIME_OF_DAY = (
    r"(?i)^.(?<hour>\d{1,2})[:.](?<minute>\d\d)(?:[:.](?<second>\d\d)(?:[.,:](?<fraction>\d+))?)?"
    r"\s*(?:(?<meridiem>[ap])(?:\.?m\b\.?|\b)|uhr)?\s*(?<zone>[a-z]+(?:/[a-z_/-]+)?)?\s*"
    r"(?:(?<sign>[+-])(?<zone_hours>\d\d?):?(?<zone_minutes>\d\d)?"
    r"\s*(?:\[.*\]|\(.*\)|[a-z]{2,5})?)?$"  # a zone name after an offset adds nothing
)
_UTC_OFFSETS = {"Z": 0, "UTC": 0, "GMT": 0}


def parse_times_of_day(texts: pl.Series, zone_name: str | None) -> pl.DataFrame:
    """Parse `texts`, each of which starts with one separator character.

    A zone must be UTC, an offset, or the name or an abbreviation of `zone_name`. Returns `text`,
    `time` (the Duration since midnight; null if invalid), `offset` (from UTC, in minutes; null for
    local time) and `is_utc` (whether the zone has no numeric offset).
    """
    zone_offsets: dict[str, int | None] = {**_UTC_OFFSETS}
    if zone_name:
        zone_offsets = {
            zone_name.upper(): None,
            **get_abbreviation_offsets(zone_name),
            **_UTC_OFFSETS,
        }
    zone = pl.col("zone").str.to_uppercase()

    def get_number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64, strict=False).fill_null(0)

    meridiem = pl.col("meridiem").str.to_lowercase()
    afternoon_hours = pl.when(meridiem == "p").then(12).otherwise(0)
    hour = get_number("hour")
    hours = pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + afternoon_hours)
    seconds = (hours * 60 + get_number("minute")) * 60 + get_number("second")
    fraction = pl.col("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64, strict=False)
    microseconds = seconds * SECOND + fraction.fill_null(0)
    is_valid = (
        pl.col("hour").is_not_null()
        & (meridiem.is_null() | (hour <= 12))
        & ((hour < 24) | (microseconds == DAY))
        & zone.is_in(list(zone_offsets)).fill_null(True)
        & (get_number("minute") < 60)
        & (get_number("second") <= 60)
    )
    sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    offset = sign * (get_number("zone_hours") * 60 + get_number("zone_minutes"))
    named_offset = zone.replace_strict(zone_offsets, default=None, return_dtype=pl.Int64)
    groups = texts.str.extract_groups(_TIME_OF_DAY).struct.unnest()
    return groups.select(
        text=texts,
        time=pl.when(is_valid).then(microseconds).cast(pl.Duration("us")),
        offset=pl.when(pl.col("sign").is_null()).then(named_offset).otherwise(offset),
        is_utc=pl.col("sign").is_null(),
    )


def pad_times_of_day(
    texts: pl.Series,
    inference: FormatInference,
    locate: LocationFormatter,
    file_offsets: Sequence[int] = (0,),
) -> pl.Series:
    """Restore the leading zeros that HHMM and HHMMSS `texts` lose when stored as numbers.

    Up to four digits are HHMM, unless `data.format.time_of_day` is hhmmss or their own file proves
    that format. Other files can make HHMM an error, but never change it. `file_offsets` has the
    first row index of each file.
    """
    is_digits = texts.str.contains(r"^[0-9]{1,6}$").fill_null(False)
    if not is_digits.any():
        return texts
    if inference.settings.time_of_day == "hhmmss":
        return texts.str.zfill(6).zip_with(is_digits, texts)
    widths = (texts.str.len_bytes() + 1) // 2 * 2
    if inference.settings.time_of_day is None:
        is_nonzero = is_digits & texts.str.contains("[1-9]")
        if (is_nonzero & (widths < 6)).any():
            is_hhmmss = _find_hhmmss_rows(texts, widths * is_nonzero, inference, file_offsets)
            widths = widths.set(is_hhmmss, 6)
        _validate_widths(widths * is_nonzero, inference, locate)
    return texts.str.zfill(widths.clip(4, 6)).zip_with(is_digits, texts)


def _find_hhmmss_rows(
    texts: pl.Series, widths: pl.Series, inference: FormatInference, file_offsets: Sequence[int]
) -> pl.Series:
    """Mark the files of integers, without leading zeros, of which most have five or six digits."""
    row_counts = np.diff(file_offsets, append=len(texts))
    file_indices = pl.Series("file", np.repeat(np.arange(len(row_counts)), row_counts))
    width = pl.col("width")
    is_mostly_long = (width == 6).sum() > width.is_between(1, 4).sum()
    is_padded = (pl.col("text").str.starts_with("0") & (width > 0)).any()
    frame = pl.DataFrame({"file": file_indices, "text": texts, "width": widths})
    files = frame.group_by("file").agg(is_hhmmss=is_mostly_long & ~is_padded)
    inference.hhmmss_files.update(files.filter("is_hhmmss")["file"])
    return file_indices.is_in(list(inference.hhmmss_files))


def _validate_widths(
    widths: pl.Series, inference: FormatInference, locate: LocationFormatter
) -> None:
    """`widths` holds each value's digit count, rounded up to 2, 4 or 6, or 0 to ignore it."""
    locations = inference.time_of_day_locations
    for width in (2, 4, 6):
        if width not in locations and len(indices := (widths == width).arg_true()):
            locations[width] = locate(indices[0])
    short_location = locations.get(4) or locations.get(2)
    hint = f'Set {_CONFIG_KEY} to "hhmm" or "hhmmss".'
    if short_location and 6 in locations:
        raise FormatError(
            f"{short_location}: this time of day is ambiguous. It has at most four digits, like "
            f"HHMM, but that of {locations[6]} has more, like HHMMSS. {hint}",
            _CONFIG_KEY,
        )
    if short_location and 4 not in locations:
        raise AmbiguousFormatError(
            f"{short_location}: this time of day is ambiguous, with at most two digits. {hint} "
            "If it is an hour, export it as HH:MM.",
            _CONFIG_KEY,
        )
