"""Exact row counts and sums of amounts, for reconciliation."""

from dataclasses import dataclass, field
from decimal import Context, Decimal
from typing import TypedDict

import numpy as np
import polars as pl

NO_CURRENCY = ""
_DECIMAL_SCALE = 8
_BATCH_SIZE = 1 << 21
_CHUNK_SIZE = 32_768  # keeps the temporary arrays in the CPU cache
_EXACT_CONTEXT = Context(prec=60)


class AmountTotalsJson(TypedDict):
    count: int
    amounts: dict[str, str]


@dataclass(frozen=True)
class AmountTotals:
    """A row count, and the sum in each currency. A currency whose sum is zero is omitted."""

    count: int = 0
    amounts: dict[str, Decimal] = field(default_factory=dict)

    def __add__(self, other: AmountTotals) -> AmountTotals:
        amounts = {}
        for currency in sorted(self.amounts.keys() | other.amounts.keys()):
            total = _EXACT_CONTEXT.add(
                self.amounts.get(currency, 0), other.amounts.get(currency, 0)
            )
            if total:
                amounts[currency] = total
        return AmountTotals(self.count + other.count, amounts)

    def to_json(self) -> AmountTotalsJson:
        """Return the totals with the amounts as strings, which keep every digit."""
        amounts = {
            currency: f"{total.normalize(_EXACT_CONTEXT):f}"
            for currency, total in self.amounts.items()
        }
        return AmountTotalsJson(count=self.count, amounts=amounts)


def compute_totals(frame: pl.DataFrame | pl.LazyFrame) -> AmountTotals:
    """Sum the `amount` column of `frame` by `currency`, exactly to eight decimals."""
    if isinstance(frame, pl.LazyFrame):
        batches = frame.select("amount", "currency").collect_batches(chunk_size=_BATCH_SIZE)
        return sum(map(compute_totals, batches), AmountTotals())
    # Most amounts are whole cents, and integers add much faster than decimals.
    cents, is_inexact = _convert_to_cents(frame["amount"].fill_null(0).to_numpy())
    rows = pl.LazyFrame({"currency": frame["currency"], "cents": cents})
    sums = rows.group_by("currency").sum().collect()
    totals = AmountTotals(frame.height)
    totals += _build_totals(sums["currency"], [Decimal(f"{total}e-2") for total in sums["cents"]])
    if is_inexact.any():
        decimal = (
            pl.col("amount").cast(pl.String).cast(pl.Decimal(38, _DECIMAL_SCALE), strict=False)
        )
        inexact_rows = frame["amount", "currency"].filter(is_inexact)
        sums = inexact_rows.group_by("currency").agg(decimal.sum())
        totals += _build_totals(sums["currency"], sums["amount"].to_list())
    return totals


def _convert_to_cents(amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cents, and a mask of the amounts that are too fine or too large and count as 0."""
    cents = np.empty(len(amounts), np.int64)
    is_inexact = np.empty(len(amounts), bool)
    max_amount = min(2**62 // max(len(amounts), 1), 10**14) // 100
    for start in range(0, len(amounts), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        rounded = np.rint(amounts[chunk].clip(-max_amount, max_amount) * 100)
        is_inexact[chunk] = rounded / 100 != amounts[chunk]
        cents[chunk] = rounded
    cents[is_inexact] = 0
    return cents, is_inexact


def _build_totals(currencies: pl.Series, amounts: list[Decimal]) -> AmountTotals:
    return AmountTotals(0, dict(zip(currencies.fill_null(NO_CURRENCY), amounts, strict=True)))
