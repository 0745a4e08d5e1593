"""Parses the text of one date under each possible order of day, month and year."""

import re
from contextlib import suppress
from datetime import date
from functools import lru_cache
from typing import Final

DATE_ORDERS: Final = ("dmy", "mdy", "ymd")
FIRST_YEAR = 1970
LAST_YEAR = 2199

# English, German, French, Spanish, Portuguese, Italian, Dutch and the Scandinavian languages.
_MONTH_NAMES = (
    "january januar jänner janvier enero janeiro gennaio januari",
    "february februar février fevrier febrero fevereiro febbraio februari",
    "march märz maerz mär mrz mars marzo março maart mrt marts",
    "april avril abril aprile",
    "may mai mayo maio maggio mei maj",
    "june juni juin junio junho giugno",
    "july juli juillet julio julho luglio",
    "august août aout agosto augustus augusti",
    "september septembre septiembre setembro settembre",
    "october oktober octobre octubre outubro ottobre",
    "november novembre noviembre novembro",
    "december dezember décembre decembre diciembre dezembro dicembre desember",
)
_IGNORED_TOKENS = re.compile(
    r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|\bde\b|[年月日]"
)
_INVALID = (None, None, None)


@lru_cache(maxsize=65_536)
def parse_date_candidates(text: str) -> tuple[date | None, ...]:
    """Return `text` as a date, or None, under each of `DATE_ORDERS`.

    A format that shows its order, such as 2025-03-31 or 31 Mar 2025, gives three equal dates.
    """
    tokens = re.findall(r"[0-9]+|[^\s0-9,./'-]+", _IGNORED_TOKENS.sub(" ", text.lower()))
    if len(tokens) == 1 and tokens[0].isdecimal():
        return _parse_compact_date(tokens[0])
    if len(tokens) != 3:
        return _INVALID
    first, second, third = tokens
    day_first = _build_date(year=third, month=second, day=first)
    month_first = _build_date(year=third, month=first, day=second)
    year_first = _build_date(year=first, month=second, day=third)
    if len(first) == 4 and first.isdecimal():
        return (year_first,) * 3
    if not first.isdecimal():
        return (month_first,) * 3
    if not second.isdecimal():
        return (day_first,) * 3
    return day_first, month_first, year_first


def _parse_compact_date(digits: str) -> tuple[date | None, ...]:
    if len(digits) not in (6, 7, 8):
        return _INVALID
    if len(digits) > 6:
        digits = digits.zfill(8)
        if year_first := _build_date(year=digits[:4], month=digits[4:6], day=digits[6:]):
            return (year_first,) * 3
    return parse_date_candidates(f"{digits[:2]} {digits[2:4]} {digits[4:]}")


def _build_date(year: str, month: str, day: str) -> date | None:
    if len(year) not in (2, 4) or len(day) > 2 or len(month) > 10:
        return None
    with suppress(ValueError):
        year_number = int(year)
        if len(year) == 2:
            year_number += 1900 if year_number >= FIRST_YEAR % 100 else 2000
        if FIRST_YEAR <= year_number <= LAST_YEAR:
            return date(year_number, _parse_month(month), int(day))
    return None


def _parse_month(token: str) -> int:
    """Raise ValueError unless `token` is a number or at least 3 letters of one month's name."""
    if len(token) < 3:
        return int(token)
    numbers = [
        number
        for number, names in enumerate(_MONTH_NAMES, 1)
        if any(name.startswith(token) for name in names.split())
    ]
    return numbers[0] if len(numbers) == 1 else int(token)
