"""Schemes of several payments in five typologies, each as laundering and as a hard negative.

A legitimate fan-in is a collection for a trip, a fan-out an inheritance, a cycle a round of loans,
a pass-through a house purchase, and a series of cash deposits the sale of a car. The two classes
differ only in their distributions: of participants, of intervals and of the fraction passed on.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from amlscore.synthetic.accounts import Population
from amlscore.synthetic.payments import DAY_COUNT, EXTERNAL_ACCOUNT, NO_CASE, Payments, PaymentType

_MAX_DURATION_DAYS = 30


class _SchemeParams(NamedTuple):
    participants: np.ndarray  # account indices; a scheme takes consecutive elements
    median_amount_usd: float
    median_interval_days: float
    max_retained_fraction: float  # of the money, at each hop
    deposit_range_usd: tuple[float, float]


class _SchemeBatch:
    """The payments of several schemes of one typology. Scheme i has `sizes[i]` payments.

    Every array has one element for each payment, and a scheme's payments are contiguous.
    """

    def __init__(self, sizes: np.ndarray, params: _SchemeParams, rng: np.random.Generator) -> None:
        self.params = params
        self.rng = rng
        self.payment_count = int(sizes.sum())
        self.scheme_index = np.arange(len(sizes)).repeat(sizes)
        self._offsets = np.cumsum(sizes) - sizes
        self.hop_index = np.arange(self.payment_count) - self._offsets[self.scheme_index]
        self.is_first = self.hop_index == 0
        self.is_last = self.hop_index == sizes[self.scheme_index] - 1
        first_participants = rng.integers(len(params.participants), size=len(sizes))
        self._first_participant = first_participants[self.scheme_index]
        amounts = params.median_amount_usd * rng.lognormal(0, 1.1, len(sizes))
        self.amount_usd = amounts[self.scheme_index]
        retained_fraction = rng.uniform(0, params.max_retained_fraction, self.payment_count)
        self.forwarded_fraction = 1 - retained_fraction

    def get_participant(self, index: np.ndarray | int) -> np.ndarray:
        """Return the account of participant `index` of each payment's scheme."""
        participants = self.params.participants
        return participants[(self._first_participant + index) % len(participants)]

    def sum_by_scheme(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self._offsets)[self.scheme_index]

    def accumulate_by_scheme(self, values: np.ndarray) -> np.ndarray:
        sums = np.cumsum(values)
        return sums - (sums - values)[self._offsets][self.scheme_index]

    def draw_partial_amounts(self) -> np.ndarray:
        return self.amount_usd * self.rng.uniform(0.3, 0.7, self.payment_count)


class _SchemeEdges(NamedTuple):
    sender: np.ndarray
    receiver: np.ndarray
    amount_usd: np.ndarray
    type: np.ndarray


def _build_collection(
    batch: _SchemeBatch, payers: np.ndarray | int, amounts: np.ndarray, payment_type: PaymentType
) -> _SchemeEdges:
    """Payments into one account, followed by one wire that sends their sum out of the bank."""
    forwarded_amounts = batch.sum_by_scheme(amounts * ~batch.is_last) * batch.forwarded_fraction
    collector = batch.get_participant(0)
    return _SchemeEdges(
        sender=np.where(batch.is_last, collector, payers),
        receiver=np.where(batch.is_last, EXTERNAL_ACCOUNT, collector),
        amount_usd=np.where(batch.is_last, forwarded_amounts, amounts),
        type=np.where(batch.is_last, PaymentType.WIRE, payment_type),
    )


def _build_structuring(batch: _SchemeBatch) -> _SchemeEdges:
    deposits = batch.rng.uniform(*batch.params.deposit_range_usd, batch.payment_count)
    return _build_collection(batch, EXTERNAL_ACCOUNT, deposits, PaymentType.CASH)


def _build_fan_in(batch: _SchemeBatch) -> _SchemeEdges:
    payers = batch.get_participant(batch.hop_index + 1)
    return _build_collection(batch, payers, batch.draw_partial_amounts(), PaymentType.TRANSFER)


def _build_fan_out(batch: _SchemeBatch) -> _SchemeEdges:
    amounts = batch.draw_partial_amounts()
    funding_amounts = batch.sum_by_scheme(amounts * ~batch.is_first) / batch.forwarded_fraction
    return _SchemeEdges(
        sender=np.where(batch.is_first, EXTERNAL_ACCOUNT, batch.get_participant(0)),
        receiver=batch.get_participant(batch.hop_index),
        amount_usd=np.where(batch.is_first, funding_amounts, amounts),
        type=np.where(batch.is_first, PaymentType.WIRE, PaymentType.TRANSFER),
    )


def _build_cycle(batch: _SchemeBatch) -> _SchemeEdges:
    remaining_fraction = np.exp(batch.accumulate_by_scheme(np.log(batch.forwarded_fraction)))
    return _SchemeEdges(
        sender=batch.get_participant(batch.hop_index),
        receiver=batch.get_participant(np.where(batch.is_last, 0, batch.hop_index + 1)),
        amount_usd=2 * batch.amount_usd * remaining_fraction,
        type=np.full(batch.payment_count, PaymentType.TRANSFER),
    )


def _build_pass_through(batch: _SchemeBatch) -> _SchemeEdges:
    cycle = _build_cycle(batch)
    return _SchemeEdges(
        sender=np.where(batch.is_first, EXTERNAL_ACCOUNT, cycle.sender),
        receiver=np.where(batch.is_last, EXTERNAL_ACCOUNT, cycle.receiver),
        amount_usd=cycle.amount_usd,
        type=np.where(batch.is_first | batch.is_last, PaymentType.WIRE, PaymentType.TRANSFER),
    )


class _Typology(NamedTuple):
    build_edges: Callable[[_SchemeBatch], _SchemeEdges]
    min_payment_count: int
    max_payment_count: int


_TYPOLOGIES = {
    "structuring": _Typology(_build_structuring, 4, 9),
    "fan-in": _Typology(_build_fan_in, 6, 12),
    "fan-out": _Typology(_build_fan_out, 6, 12),
    "cycle": _Typology(_build_cycle, 3, 6),
    "pass-through": _Typology(_build_pass_through, 3, 6),
}
TYPOLOGIES = tuple(_TYPOLOGIES)  # case i has typology i modulo their number


def generate_schemes(population: Population, row_count: int, rng: np.random.Generator) -> Payments:
    """Return all laundering payments and hard negatives, in time order.

    Laundering is 0.2% of a large `row_count`, and more of a small one, so that each period of even
    1,000 rows has positives.
    """
    case_count = max(int(row_count / 3_500 + row_count**0.5 / 3), 15)
    laundering_params = _SchemeParams(
        participants=_draw_mule_accounts(population, case_count, rng),
        median_amount_usd=1_100,
        median_interval_days=0.25,
        max_retained_fraction=0.06,
        deposit_range_usd=(7_800, 9_990),
    )
    legitimate_params = _SchemeParams(
        participants=population.personal,
        median_amount_usd=900,
        median_interval_days=0.9,
        max_retained_fraction=0.45,
        deposit_range_usd=(1_500, 13_000),
    )
    hard_negatives = _generate_payments(population, 2 * case_count, legitimate_params, rng)
    hard_negatives.case[:] = NO_CASE
    laundering = _generate_payments(population, case_count, laundering_params, rng)
    payments = Payments.concatenate([laundering, hard_negatives])
    return payments.take(payments.day.argsort(kind="stable"))


def _draw_mule_accounts(
    population: Population, case_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Mostly low-activity accounts. Each is in about one scheme, and is otherwise legitimate."""
    low_activity = rng.permutation(population.low_activity)[: 8 * case_count]
    salaried = rng.permutation(population.salaried)[: len(low_activity) // 8]
    return rng.permutation(np.concatenate([low_activity, salaried]))


def _generate_payments(
    population: Population, scheme_count: int, params: _SchemeParams, rng: np.random.Generator
) -> Payments:
    """Scheme i starts in interval i of `scheme_count` equal ones, so every period has schemes."""
    chunks = []
    for typology_index, typology in enumerate(_TYPOLOGIES.values()):
        cases = np.arange(typology_index, scheme_count, len(_TYPOLOGIES), dtype=np.int32)
        sizes = rng.integers(typology.min_payment_count, typology.max_payment_count + 1, len(cases))
        batch = _SchemeBatch(sizes, params, rng)
        mean_intervals = params.median_interval_days * rng.lognormal(0, 0.7, len(cases))
        elapsed = batch.accumulate_by_scheme(rng.exponential(mean_intervals[batch.scheme_index]))
        duration = batch.sum_by_scheme(elapsed * batch.is_last)
        time_scale = np.minimum(_MAX_DURATION_DAYS / duration, 1)
        start_fraction = ((cases + rng.random(len(cases))) / scheme_count)[batch.scheme_index]
        edges = typology.build_edges(batch)
        chunks.append(
            Payments(
                day=start_fraction * (DAY_COUNT - duration * time_scale) + elapsed * time_scale,
                sender=edges.sender,
                receiver=edges.receiver,
                amount_usd=edges.amount_usd,
                currency=population.currencies[batch.get_participant(0)],
                type=edges.type.astype(np.int8),
                case=cases[batch.scheme_index],
            )
        )
    return Payments.concatenate(chunks)
