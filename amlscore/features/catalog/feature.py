"""One column of the feature matrix, and the parts of its name."""

import re
from dataclasses import dataclass

from amlscore.core.time_units import DAY, HOUR, MINUTE, SECOND
from amlscore.features.catalog.definitions import FeatureDefinition, Window

SIDES = ("sender", "receiver")  # indexed by Side
_TIME_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND}


@dataclass(frozen=True, kw_only=True)
class Feature:
    name: str
    family: str
    side: str = "both"  # or "sender" or "receiver"
    definition: FeatureDefinition
    lookback: int = 0  # microseconds; no earlier row can change the value
    categorical: bool = False
    categories: tuple[str, ...] = ()  # by code; the code len(categories) stands for all others
    source: str | None = None  # the name of the extra column, if the feature is one
    calendar: bool = False  # whether it depends only on the timestamp


def slugify(text: str) -> str:
    """Convert `text` to a part of a name that SQL rules can use without quotes."""
    return re.sub(r"\W+", "_", text.lower()).strip("_") or "unnamed"


def format_window_suffix(window: Window) -> str:
    """Return the last part of a feature name, such as "7d" or "next_2d"."""
    parts = []
    for prefix, length in (("", window.lookback), ("next_", window.lookahead)):
        if length:
            symbol = next(symbol for symbol, unit in _TIME_UNITS.items() if length % unit == 0)
            parts.append(f"{prefix}{length // _TIME_UNITS[symbol]}{symbol}")
    return "_".join(parts)
