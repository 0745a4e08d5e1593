"""Formatting of numbers and timestamps for reports and the terminal. None becomes a dash."""

import math
from collections.abc import Sequence
from datetime import date
from decimal import Decimal

from amlscore.evaluation.bootstrap import ProportionEstimate

_MISSING = "\N{EN DASH}"
_MAX_PERCENT_DIGITS = 6


def format_count(value: float | None) -> str:
    """Round `value` to an integer, with thousands separators."""
    return format_decimal(value, digits=0)


def format_decimal(value: float | None, digits: int = 3) -> str:
    """Round `value` to `digits` decimals, with thousands separators."""
    return _MISSING if value is None else f"{value:,.{digits}f}"


def format_rate(value: float | None) -> str:
    """Format an average, such as alerts per day, with more decimals for a smaller `value`."""
    if not value or value >= 100:
        return format_count(value)
    return format_decimal(value, digits=1 if value >= 1 else 2)


def format_percent(fraction: float | None, digits: int = 1) -> str:
    """Format `fraction` with `digits` decimals, or more if it would round to 0% or 100%."""
    if fraction is None:
        return _MISSING
    required_digits = min(_count_leading_zeros(fraction) - 1, _MAX_PERCENT_DIGITS)
    return f"{100 * fraction:.{max(digits, required_digits)}f}%"


def format_interval(estimate: ProportionEstimate) -> str:
    """Format the confidence interval of `estimate` in whole percent, rounded outwards."""
    if estimate.low is None or estimate.high is None:
        return ""
    low = math.floor(round(100 * estimate.low, 9))
    high = math.ceil(round(100 * estimate.high, 9))
    return f"{low}\N{EN DASH}{high}"


def format_fraction(estimate: ProportionEstimate) -> str:
    """Format the counts of `estimate`, such as `3 of 1,200`."""
    return f"{estimate.numerator:,} of {estimate.denominator:,}"


def format_probability(score: float | None) -> str:
    """Format `score` with at least 3 decimals, and 2 digits of its distance to 0 or 1."""
    if score is None:
        return _MISSING
    return f"{score:.{max(3, _count_leading_zeros(score) + 2)}f}"


def format_date(timestamp: date | str | None) -> str:
    """Return the date of `timestamp`, a date, a datetime or an ISO 8601 string."""
    return _MISSING if timestamp is None else str(timestamp)[:10]


def format_timestamp(timestamp: date | str | None) -> str:
    """Format `timestamp` to the minute. Midnight is formatted as a date."""
    if timestamp is None:
        return _MISSING
    return str(timestamp)[:16].replace("T", " ").removesuffix(" 00:00")


def format_money(amount: str | float) -> str:
    """Format every digit of `amount`, with at least two decimals."""
    integer_digits, _, decimals = f"{Decimal(str(amount)):,f}".partition(".")
    return f"{integer_digits}.{decimals.rstrip('0'):0<2}"


def format_compact_number(value: float) -> str:
    """Format `value` with three significant digits and a suffix, such as `1.2k` or `35M`."""
    for magnitude, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= 0.9995 * magnitude:
            return f"{value / magnitude:.3g}{suffix}"
    return f"{value:.3g}"


def format_text_table(rows: Sequence[Sequence[str]]) -> str:
    """Align `rows` of cells: the first column to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for heading, *values in rows:
        cells = [heading.ljust(widths[0]), *map(str.rjust, values, widths[1:], strict=True)]
        lines.append("  " + "  ".join(cells))
    return "\n".join(lines)


def _count_leading_zeros(fraction: float) -> int:
    """Count the zeros after the decimal point in the distance from `fraction` to 0 or 1."""
    distance = min(fraction, 1 - fraction)
    return -math.floor(math.log10(distance)) - 1 if distance > 0 else 0
