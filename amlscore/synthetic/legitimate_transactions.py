"""Legitimate payments: monthly salaries and rents, and ad hoc payments."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from amlscore.synthetic.accounts import Population
from amlscore.synthetic.payments import DAY_COUNT, EXTERNAL_ACCOUNT, NO_CASE, Payments, PaymentType

_MONTH_COUNT = 6


class _Role(Enum):
    PERSON = auto()
    ACQUAINTANCE = auto()  # of the sender
    MERCHANT = auto()
    HUB = auto()
    EXTERNAL = auto()


class _PaymentProfile(NamedTuple):
    probability: float
    sender_role: _Role
    receiver_role: _Role
    type: PaymentType
    median_usd: float
    log_standard_deviation: float


_PAYMENT_PROFILES = (
    _PaymentProfile(0.20, _Role.PERSON, _Role.MERCHANT, PaymentType.CARD, 45, 1.1),
    _PaymentProfile(0.06, _Role.PERSON, _Role.EXTERNAL, PaymentType.CARD, 70, 1.2),
    _PaymentProfile(0.11, _Role.PERSON, _Role.HUB, PaymentType.TRANSFER, 160, 1.0),
    _PaymentProfile(0.15, _Role.PERSON, _Role.ACQUAINTANCE, PaymentType.TRANSFER, 180, 1.3),
    _PaymentProfile(0.02, _Role.PERSON, _Role.PERSON, PaymentType.TRANSFER, 260, 1.3),
    _PaymentProfile(0.07, _Role.PERSON, _Role.EXTERNAL, PaymentType.CASH, 160, 0.9),
    _PaymentProfile(0.03, _Role.EXTERNAL, _Role.PERSON, PaymentType.CASH, 500, 1.2),
    _PaymentProfile(0.06, _Role.EXTERNAL, _Role.MERCHANT, PaymentType.CASH, 6_000, 0.6),
    _PaymentProfile(0.18, _Role.MERCHANT, _Role.MERCHANT, PaymentType.TRANSFER, 2_600, 1.2),
    _PaymentProfile(0.02, _Role.PERSON, _Role.EXTERNAL, PaymentType.WIRE, 700, 1.2),
    _PaymentProfile(0.02, _Role.EXTERNAL, _Role.PERSON, PaymentType.WIRE, 900, 1.2),
    _PaymentProfile(0.04, _Role.MERCHANT, _Role.EXTERNAL, PaymentType.WIRE, 7_000, 1.3),
    _PaymentProfile(0.04, _Role.EXTERNAL, _Role.MERCHANT, PaymentType.WIRE, 7_000, 1.3),
)


def generate_ad_hoc_payments(
    population: Population, count: int, start_day: float, end_day: float, rng: np.random.Generator
) -> Payments:
    """Return `count` unsorted payments whose `day` is in [start_day, end_day)."""
    chunks = []
    sizes = rng.multinomial(count, [profile.probability for profile in _PAYMENT_PROFILES])
    for profile, size in zip(_PAYMENT_PROFILES, sizes, strict=True):
        senders = _draw_accounts(profile.sender_role, population, size, rng)
        if profile.receiver_role is _Role.ACQUAINTANCE:
            offsets = rng.choice([-3, -2, -1, 1, 2, 3], size)
            receivers = ((senders + offsets) % len(population.personal)).astype(np.int32)
        else:
            receivers = _draw_accounts(profile.receiver_role, population, size, rng)
            receivers[receivers == senders] = EXTERNAL_ACCOUNT
        amounts = profile.median_usd * rng.lognormal(0, profile.log_standard_deviation, size)
        amounts *= population.amount_scales[senders]
        days = rng.uniform(start_day, end_day, size)
        chunks.append(_build_payments(population, days, senders, receivers, amounts, profile.type))
    return Payments.concatenate(chunks)


class StandingOrders:
    """Monthly salaries and rents. Only the first month is stored."""

    def __init__(self, population: Population, row_count: int, rng: np.random.Generator) -> None:
        # The limit keeps standing orders to a fifth of a small bank's rows.
        employees = population.salaried[: row_count // (10 * _MONTH_COUNT)]
        count = len(employees)
        employers = _draw_accounts(_Role.MERCHANT, population, count, rng)
        employers[rng.random(count) < 0.4] = EXTERNAL_ACCOUNT
        landlords = rng.choice(population.merchants, count)
        salaries = 3_000 * population.amount_scales[employees]
        rents = (salaries * rng.uniform(0.2, 0.4, count)).round(-1)

        # An employer pays all salaries on one day, and the rent follows within a week.
        payday_accounts = np.where(employers == EXTERNAL_ACCOUNT, employees, employers)
        paydays = rng.uniform(0, 23, len(population.account_ids))[payday_accounts]
        rent_days = paydays + rng.uniform(0.5, 7, count)
        self._first_month = Payments.concatenate(
            [
                _build_payments(population, paydays, employers, employees, salaries),
                _build_payments(population, rent_days, employees, landlords, rents),
            ]
        )

    def __len__(self) -> int:
        return _MONTH_COUNT * len(self._first_month.day)

    def select_period(self, start_day: float, end_day: float) -> Payments:
        """Return the unsorted payments whose `day` is in [start_day, end_day)."""
        chunks = []
        for month in range(_MONTH_COUNT):
            days = self._first_month.day + month * DAY_COUNT / _MONTH_COUNT
            indices = np.flatnonzero((start_day <= days) & (days < end_day))
            chunks.append(self._first_month._replace(day=days).take(indices))
        return Payments.concatenate(chunks)


def _draw_accounts(
    role: _Role, population: Population, count: int, rng: np.random.Generator
) -> np.ndarray:
    match role:
        case _Role.EXTERNAL:
            return np.full(count, EXTERNAL_ACCOUNT, np.int32)
        case _Role.MERCHANT:  # skewed, so that a few merchants get most payments
            indices = rng.random(count) ** 2 * len(population.merchants)
            return population.merchants[indices.astype(np.int32)]
        case _Role.HUB:
            return rng.choice(population.hubs, count)
        case _:
            return rng.choice(population.weighted_personal, count)


def _build_payments(
    population: Population,
    days: np.ndarray,
    senders: np.ndarray,
    receivers: np.ndarray,
    amounts_usd: np.ndarray,
    payment_type: PaymentType = PaymentType.TRANSFER,
) -> Payments:
    return Payments(
        day=days,
        sender=senders,
        receiver=receivers,
        amount_usd=amounts_usd,
        currency=population.get_currencies(senders, receivers),
        type=np.full(len(days), payment_type, np.int8),
        case=np.full(len(days), NO_CASE, np.int32),
    )
