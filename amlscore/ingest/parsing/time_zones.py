"""UTC offsets from the `tzdata` package. The rules compiled into Polars are older."""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from functools import cache
from importlib import resources
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from amlscore.core.time_units import DAY, SECOND
from amlscore.ingest.parsing.dates import FIRST_YEAR, LAST_YEAR

_SECONDS_PER_DAY = DAY // SECOND


@cache
def load_zone(zone_name: str) -> ZoneInfo:
    """Load a zone from `tzdata`. `ZoneInfo(zone_name)` would prefer the operating system's copy."""
    with resources.files("tzdata").joinpath("zoneinfo", zone_name).open("rb") as file:
        return ZoneInfo.from_file(file, zone_name)


def convert_to_local_time(utc_times: pl.Series, zone_name: str) -> pl.Series:
    """Convert `utc_times`, naive Datetime("us") values in UTC, to naive times in `zone_name`."""
    first_time = utc_times.min()
    last_time = utc_times.max()
    if not (isinstance(first_time, datetime) and isinstance(last_time, datetime)):
        return utc_times
    years = range(max(first_time.year, FIRST_YEAR), min(last_time.year, LAST_YEAR) + 1)
    transitions = [entry for year in years for entry in _find_transitions(zone_name, year)]
    starts, offsets = np.array(transitions, np.int64).T * SECOND
    microseconds = utc_times.to_physical()
    if (offsets == offsets[0]).all():
        return (microseconds + int(offsets[0])).cast(utc_times.dtype)
    indices = starts[1:].searchsorted(microseconds.fill_null(0).to_numpy(), "right")
    return (microseconds + pl.Series(offsets[indices])).cast(utc_times.dtype)


@cache
def get_abbreviation_offsets(zone_name: str) -> dict[str, int]:
    """Return the latest UTC offset, in minutes, of each abbreviation that `zone_name` has used."""
    zone = load_zone(zone_name)
    times = [
        datetime(year, month, 1, tzinfo=zone) for year in range(2000, 2038) for month in (1, 7)
    ]
    return {
        str(time.tzname()).upper(): _get_offset(zone, int(time.timestamp())) // 60 for time in times
    }


class OffsetHistory:
    """The UTC offsets of the parsed timestamps, and whether one zone explains them all."""

    def __init__(self) -> None:
        self._observations: set[tuple[int, int]] = set()  # (Unix time, offset), in seconds
        self._zone_index = 0  # the zones before this index contradict an observation

    def record_offsets(self, local_times: pl.Series, offset_minutes: pl.Series) -> None:
        """Record each day's first and last instant under each offset. Neither series has nulls."""
        offsets = offset_minutes * 60
        frame = pl.DataFrame({"instant": local_times.dt.epoch("s") - offsets, "offset": offsets})
        extremes = frame.group_by("offset", day=pl.col("instant") // _SECONDS_PER_DAY).agg(
            first=pl.min("instant"), last=pl.max("instant")
        )
        self._observations.update(extremes["first", "offset"].rows())
        self._observations.update(extremes["last", "offset"].rows())

    def matches_one_zone(self) -> bool:
        """Whether the offset changes only at the transitions of a single zone."""
        if len({offset for _, offset in self._observations}) < 2:
            return True
        for zone_name in _list_zone_names()[self._zone_index :]:
            zone = load_zone(zone_name)
            if all(_get_offset(zone, instant) == offset for instant, offset in self._observations):
                return True
            self._zone_index += 1
        return False


@cache
def _list_zone_names() -> list[str]:
    return resources.files("tzdata").joinpath("zones").read_text(encoding="ascii").split()


@cache
def _find_transitions(zone_name: str, year: int) -> list[tuple[int, int]]:
    """(Unix time, offset) in seconds, at the start of `year` and at each change within it."""
    zone = load_zone(zone_name)
    year_start = int(datetime(year, 1, 1, tzinfo=UTC).timestamp())
    year_end = int(datetime(year + 1, 1, 1, tzinfo=UTC).timestamp())
    transitions = [(year_start, _get_offset(zone, year_start))]
    for day_start in range(year_start, year_end, _SECONDS_PER_DAY):
        offset = _get_offset(zone, day_start + _SECONDS_PER_DAY)
        if offset != transitions[-1][1]:
            seconds = range(day_start, day_start + _SECONDS_PER_DAY + 1)
            index = bisect_left(seconds, True, key=lambda s: _get_offset(zone, s) == offset)
            transitions.append((seconds[index], offset))
    return transitions


def _get_offset(zone: ZoneInfo, unix_time: int) -> int:
    offset = datetime.fromtimestamp(unix_time, zone).utcoffset() or timedelta()
    return int(offset.total_seconds())
