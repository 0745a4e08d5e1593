"""Format amounts, dates and counts for reasons and narratives."""

import math
from collections.abc import Iterable, Sequence
from datetime import date, timedelta

_MAX_DECIMALS = 8
_MAX_CURRENCIES = 2
_MAX_SIGNIFICANT_DIGITS = 12

type CurrencyTotal = tuple[str | None, float]


def format_money(amount: float, currency: str | None) -> str:
    """Return `USD 1,234.50`. An amount below 1 keeps up to eight decimals."""
    decimals = _MAX_DECIMALS if abs(amount) < 1 else 2
    whole, _, fraction = f"{amount:,.{decimals}f}".partition(".")
    number = f"{whole}.{fraction.rstrip('0'):0<2}"
    return f"{currency} {number}" if currency else number


def format_mean_money(amount: float, currency: str | None) -> str:
    """Return an average amount, without decimals from 100 upwards."""
    if amount < 100:
        return format_money(amount, currency)
    return f"{currency or ''} {amount:,.0f}".lstrip()


def format_totals(totals: Sequence[CurrencyTotal], limit: int = _MAX_CURRENCIES) -> str:
    """Return the first `limit` of `totals`, and the number of further currencies."""
    if len(totals) <= limit + 1:
        return join_phrases([format_money(amount, currency) for currency, amount in totals])
    listed = [format_money(amount, currency) for currency, amount in totals[:limit]]
    return join_phrases([*listed, f"amounts in {len(totals) - limit} other currencies"])


def sum_by_currency(amounts: Iterable[tuple[str | None, float | None]]) -> list[CurrencyTotal]:
    """Sum the absolute values of (currency, amount) pairs, the largest number first."""
    groups: dict[str | None, list[float]] = {}
    for currency, amount in amounts:
        if amount is not None:
            groups.setdefault(currency, []).append(abs(amount))
    totals = [(currency, math.fsum(values)) for currency, values in groups.items()]
    return sorted(totals, key=lambda total: (-total[1], total[0] or ""))


def format_date(value: date) -> str:
    return f"{value.day} {value:%b} {value.year}"


def format_period(start: date, end: date) -> str:
    """Return `on 9 Mar 2025` or `from 3 Mar 2025 to 9 Mar 2025`."""
    if format_date(start) == format_date(end):
        return f"on {format_date(start)}"
    return f"from {format_date(start)} to {format_date(end)}"


def format_delay(delay: timedelta) -> str:
    """Return `delay` in whole days, hours or minutes, rounded down."""
    if delay >= timedelta(days=2) or not delay % timedelta(days=1):
        return format_count(delay.days, "day")
    if delay >= timedelta(hours=2):
        return format_count(delay // timedelta(hours=1), "hour")
    return format_count(delay // timedelta(minutes=1), "minute")


def format_count(count: float, noun: str) -> str:
    """Return `1 payment`, `1,200 payments` or, for a mean below 10, `2.4 payments`."""
    number = f"{count:,.0f}" if count >= 10 else f"{round(count, 1):g}"
    if number == "1":
        return f"1 {noun}"
    plural = f"{noun[:-1]}ies" if noun.endswith(("ty", "ry", "cy")) else f"{noun}s"
    return f"{number} {plural}"


def format_ratio(ratio: float) -> str:
    """Return `ratio` as a percentage, with decimals if it would otherwise round to 100%."""
    for decimals in range(_MAX_DECIMALS):
        if round(100 * ratio, decimals) != 100:
            return f"{ratio:.{decimals}%}"
    return "100%"


def format_number(value: float, digits: int = _MAX_SIGNIFICANT_DIGITS) -> str:
    """Return `value` with at most `digits` significant digits."""
    return f"{float(f'{value:.{digits}g}'):,.{_MAX_SIGNIFICANT_DIGITS}g}"


def join_phrases(phrases: Sequence[str], limit: int | None = None) -> str:
    """Return `a, b and c`. Phrases beyond `limit` are counted: `a, b and 5 more`."""
    if limit is not None and len(phrases) > limit + 1:
        phrases = [*phrases[:limit], f"{len(phrases) - limit:,} more"]
    if len(phrases) < 2:
        return "".join(phrases)
    return f"{', '.join(phrases[:-1])} and {phrases[-1]}"
