"""Time units, and the parsing and formatting of durations and timestamps."""

import re
from datetime import date, datetime, time, timedelta
from typing import Any

from amlscore.core.errors import ConfigError

# Arrays and kernels hold timestamps and durations as integer microseconds.
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
ONE_MICROSECOND = timedelta(microseconds=1)
EPOCH = datetime(1970, 1, 1)
EPOCH_WEEKDAY = EPOCH.weekday()  # Monday is 0

_UNIT_LENGTHS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND}
_SECONDS_PER_UNIT = {unit: length // SECOND for unit, length in _UNIT_LENGTHS.items()}
_MAX_DURATION = timedelta(days=36_500)
_MAX_AMBIGUOUS_MONTHS = 60


def to_microseconds(duration: timedelta) -> int:
    """Return `duration` in microseconds."""
    return duration // ONE_MICROSECOND


def parse_duration(value: Any, *, is_stored: bool = False) -> timedelta:
    """Parse a `value` such as `90d`, `12 h` or `0`, or raise ValueError.

    Any other number without a unit is ambiguous and is rejected. So is `3m`, which can mean
    months, unless `is_stored` says that `format_duration` wrote it.
    """
    if isinstance(value, timedelta):
        return value
    text = str(value).strip().lower()
    if text == "0":
        return timedelta(0)
    units = r"weeks?|days?|hours?|minutes?|min|seconds?|[wdhms]"
    match = re.fullmatch(rf"(\d{{1,9}}(?:\.\d+)?)\s*({units})", text)
    if not match:
        raise ValueError("expected a number and a unit (s, min, h, d or w), such as 7d")
    if match[2] == "m" and 0 < float(match[1]) <= _MAX_AMBIGUOUS_MONTHS and not is_stored:
        raise ValueError(
            f"{text} is {match[1]} minutes, too short if you mean months. Write months as days "
            f"({float(match[1]) * 30:g}d), and minutes as {match[1]}min"
        )
    seconds = round(float(match[1]) * _SECONDS_PER_UNIT[match[2][0]])
    if seconds > _MAX_DURATION.total_seconds():
        raise ValueError(f"must be at most {format_duration(_MAX_DURATION)}")
    return timedelta(seconds=seconds)


def format_duration(duration: timedelta) -> str:
    """Format `duration` for `parse_duration`, in the largest unit up to days that divides it."""
    seconds = round(duration.total_seconds())
    unit = next(unit for unit in "dhms" if seconds % _SECONDS_PER_UNIT[unit] == 0)
    return f"{seconds // _SECONDS_PER_UNIT[unit]}{unit}"


def parse_time(value: Any, *, end_of_day: bool = False) -> datetime:
    """Parse `value` as an ISO 8601 date or timestamp without a time zone, or raise ValueError.

    A date means its first microsecond or, with `end_of_day`, its last.
    """
    text = str(value).strip()
    try:
        timestamp = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(
            "expected a date or a time such as 2025-03-31 or 2025-03-31T18:00"
        ) from None
    if timestamp.tzinfo:
        raise ValueError("expected the bank's local time, without a time zone")
    if end_of_day and len(text) <= len(str(date.max)):
        return datetime.combine(timestamp, time.max)
    return timestamp


def check_period(since: datetime | None, as_of: datetime | None) -> None:
    """Raise `ConfigError` if `since` is later than `as_of`."""
    if since and as_of and since > as_of:
        raise ConfigError(
            f"--since ({since:%Y-%m-%d %H:%M}) is later than --as-of ({as_of:%Y-%m-%d %H:%M})."
        )
