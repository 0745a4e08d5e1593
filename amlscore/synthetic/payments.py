"""Synthetic payments as arrays, before they get ids, timestamps and rounded amounts."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

DAY_COUNT = 182
EXTERNAL_ACCOUNT = -1  # the account index of a party outside the bank
NO_CASE = -1  # the case index of a legitimate payment

CURRENCIES = ("USD", "EUR", "CNY", "JPY")
# At these rates, a deposit just under USD 10,000 is also just under CNY 50,000.
UNITS_PER_USD = np.array([1, 1, 5, 100])
MINOR_UNITS_PER_UNIT = np.array([100, 100, 100, 1])

_FIRST_DAY = np.datetime64("2025-01-01", "us")  # a Wednesday
# Relative payment frequencies, by weekday from Wednesday and by hour from midnight.
_WEEKDAY_WEIGHTS = (10, 10, 11, 8, 7, 10, 10)
_HOUR_WEIGHTS = (2, 1, 1, 1, 1, 2, 3, 6, 9, 11, 12, 12, 13, 12, 12, 12, 12, 12, 11, 9, 7, 6, 4, 3)


class PaymentType(IntEnum):
    CARD = 0
    TRANSFER = 1
    CASH = 2
    WIRE = 3


class Payments(NamedTuple):
    """Arrays with one element for each payment. Parties are account indices."""

    day: np.ndarray  # in [0, DAY_COUNT), on a scale on which payments are uniformly distributed
    sender: np.ndarray
    receiver: np.ndarray
    amount_usd: np.ndarray
    currency: np.ndarray  # an index into CURRENCIES
    type: np.ndarray  # a PaymentType
    case: np.ndarray  # a case index, or NO_CASE

    @classmethod
    def concatenate(cls, chunks: Iterable[Payments]) -> Payments:
        return cls(*map(np.concatenate, zip(*chunks, strict=True)))

    def take(self, indices: np.ndarray | slice) -> Payments:
        return Payments(*(values[indices] for values in self))


def to_timestamps(days: np.ndarray) -> np.ndarray:
    """Map `Payments.day` to timestamps, monotonically, with fewer at night and at weekends."""
    hourly_weights = np.tile(np.outer(_WEEKDAY_WEIGHTS, _HOUR_WEIGHTS).ravel(), DAY_COUNT // 7)
    hour_starts = np.append(0, hourly_weights.cumsum()) * DAY_COUNT / hourly_weights.sum()
    seconds = np.interp(days, hour_starts, np.arange(len(hour_starts)) * 3_600)
    return _FIRST_DAY + seconds.astype("timedelta64[s]")
