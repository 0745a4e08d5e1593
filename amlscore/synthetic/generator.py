"""A seeded synthetic bank: half a year of transactions, its accounts and its laundering cases."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl

from amlscore.synthetic.accounts import Population
from amlscore.synthetic.case_export import build_case_export, describe_case
from amlscore.synthetic.legitimate_transactions import StandingOrders, generate_ad_hoc_payments
from amlscore.synthetic.payments import (
    CURRENCIES,
    DAY_COUNT,
    EXTERNAL_ACCOUNT,
    MINOR_UNITS_PER_UNIT,
    NO_CASE,
    UNITS_PER_USD,
    Payments,
    PaymentType,
    to_timestamps,
)
from amlscore.synthetic.typologies import generate_schemes

SCHEMA = pl.Schema(
    {
        "transaction_id": pl.String(),
        "timestamp": pl.Datetime("us"),
        "sender": pl.String(),
        "receiver": pl.String(),
        "amount": pl.Float64(),
        "currency": pl.String(),
        "type": pl.String(),
        "is_laundering": pl.Boolean(),
    }
)
MIN_FULL_PERIOD_ROWS = 1_000  # a smaller table is a prefix of a table of this size

_BLOCK_ROWS = 500_000
_CASE_EXPORT_STREAM = 2**32  # a random stream that no block uses


def generate_transactions(row_count: int, seed: int = 0) -> pl.DataFrame:
    """Return `row_count` labeled transactions in time order, with the columns of SCHEMA."""
    return SyntheticDataGenerator(row_count, seed).generate_transactions()


class SyntheticDataGenerator:
    """A bank with `row_count` transactions, all of whose tables are determined by `seed`.

    Only the accounts and the schemes are held in memory. Other rows are generated block by block.
    """

    def __init__(self, row_count: int, seed: int = 0) -> None:
        self._row_count = row_count
        self._seed = seed
        full_row_count = max(row_count, MIN_FULL_PERIOD_ROWS)
        rng = np.random.default_rng(seed)
        self._population = Population(full_row_count, rng)
        self._schemes = generate_schemes(self._population, full_row_count, rng)
        self._standing_orders = StandingOrders(self._population, full_row_count, rng)
        self._ad_hoc_count = full_row_count - len(self._schemes.day) - len(self._standing_orders)

    def generate_transactions(self) -> pl.DataFrame:
        return pl.concat(block.select(SCHEMA.names()) for block in self.iter_blocks())

    def generate_accounts(self) -> pl.DataFrame:
        """Return the `customer`, `country` and `segment` of each `account`."""
        return self._population.to_frame().sort("account")

    def generate_cases(self) -> pl.DataFrame:
        """Return the `case_id` and `typology` of each laundering `transaction_id`."""
        positives = pl.concat(block.filter("is_laundering") for block in self.iter_blocks())
        return positives.select("transaction_id", **describe_case(pl.col("case")))

    def generate_case_export(self) -> pl.DataFrame:
        """Return the customer-level cases that a bank would have; see `build_case_export`."""
        rng = np.random.default_rng([self._seed, _CASE_EXPORT_STREAM])
        return build_case_export(self._schemes, self._population.to_frame()["customer"], rng)

    def iter_blocks(self) -> Iterator[pl.DataFrame]:
        """Yield the rows in time order, with the columns of SCHEMA and their `case` index."""
        block_count = math.ceil(self._row_count / _BLOCK_ROWS)
        boundaries = np.linspace(0, DAY_COUNT, block_count + 1)
        offset = 0
        for block_index, (start_day, end_day) in enumerate(pairwise(boundaries)):
            rng = np.random.default_rng([self._seed, block_index + 1])
            # Over all blocks, these counts add up to exactly `_ad_hoc_count`.
            count = (self._ad_hoc_count + block_index) // block_count
            scheme_range = slice(*self._schemes.day.searchsorted([start_day, end_day]))
            payments = Payments.concatenate(
                [
                    self._schemes.take(scheme_range),
                    self._standing_orders.select_period(start_day, end_day),
                    generate_ad_hoc_payments(self._population, count, start_day, end_day, rng),
                ]
            )
            order = pl.Series(payments.day).arg_sort().to_numpy()[: self._row_count - offset]
            yield self._build_frame(payments.take(order), offset, rng)
            offset += len(order)

    def _build_frame(
        self, payments: Payments, offset: int, rng: np.random.Generator
    ) -> pl.DataFrame:
        """Ids, timestamps and rounding are independent of the label, so they cannot leak it."""
        serial_numbers = pl.int_range(offset + 1, offset + 1 + len(payments.day), eager=True)
        type_names = pl.Series([payment_type.name.lower() for payment_type in PaymentType])
        return pl.DataFrame(
            {
                "transaction_id": "T" + serial_numbers.cast(pl.String).str.zfill(10),
                "timestamp": to_timestamps(payments.day),
                "sender": self._get_account_ids(payments.sender),
                "receiver": self._get_account_ids(payments.receiver),
                "amount": _round_amounts(payments, rng),
                "currency": pl.Series(CURRENCIES)[payments.currency],
                "type": type_names[payments.type],
                "is_laundering": payments.case != NO_CASE,
                "case": payments.case,
            }
        )

    def _get_account_ids(self, account_indices: np.ndarray) -> pl.Series:
        indices = pl.Series(account_indices).replace(EXTERNAL_ACCOUNT, None)
        return self._population.account_ids.gather(indices)


def _round_amounts(payments: Payments, rng: np.random.Generator) -> np.ndarray:
    """Convert to each payment's currency. Cash, and 30% of non-card payments, are round."""
    is_round = (payments.type != PaymentType.CARD) & (rng.random(len(payments.type)) < 0.3)
    is_round |= payments.type == PaymentType.CASH
    round_amounts = np.maximum(np.floor(payments.amount_usd / 10), 1) * 10
    amounts_usd = np.where(is_round, round_amounts, np.maximum(payments.amount_usd, 0.5))
    minor_units = MINOR_UNITS_PER_UNIT[payments.currency]
    return np.rint(amounts_usd * UNITS_PER_USD[payments.currency] * minor_units) / minor_units
