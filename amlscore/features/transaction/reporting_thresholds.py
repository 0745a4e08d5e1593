"""Comparison of amounts with the thresholds at which a bank must report them."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from amlscore.core.time_units import DAY
from amlscore.features.settings import ReportingThreshold

_FIXED_POINT_SCALE = 10_000  # amounts are compared and summed as integer ten-thousandths
DAY_TOTAL_COLUMNS = ("time", "sender", "receiver", "threshold", "fixed_amount", "min_reportable")


def build_threshold_columns(thresholds: Sequence[ReportingThreshold]) -> list[pl.Expr]:
    """Return expressions over the canonical table for these columns:

    - `threshold`: the index of the first threshold that applies to the row, or null;
    - `fixed_amount`, `min_reportable`: the amount and that threshold, in fixed point;
    - `is_near_threshold`: 1 if the amount is within the threshold's margin below it, or else 0.
    """
    if not thresholds:
        return []
    threshold_index = pl.coalesce(
        pl.when(_build_threshold_predicate(threshold)).then(index)
        for index, threshold in enumerate(thresholds)
    )
    reportable_bounds = []
    margin_bounds = []
    for threshold in thresholds:
        bound = round(threshold.amount * _FIXED_POINT_SCALE)
        reportable_bounds.append(bound if threshold.inclusive else bound + 1)
        margin_bounds.append(round(threshold.amount * (1 - threshold.margin) * _FIXED_POINT_SCALE))
    min_reportable = pl.lit(pl.Series(reportable_bounds)).gather(threshold_index)
    min_near = pl.lit(pl.Series(margin_bounds)).gather(threshold_index)
    amount = (pl.col("amount").abs() * _FIXED_POINT_SCALE).round().cast(pl.Int64)
    is_near = (amount >= min_near) & (amount < min_reportable)
    return [
        threshold_index.cast(pl.Int32).alias("threshold"),
        pl.when(threshold_index.is_not_null()).then(amount).alias("fixed_amount"),
        min_reportable.alias("min_reportable"),
        is_near.fill_null(False).cast(pl.UInt8).alias("is_near_threshold"),
    ]


def compute_day_totals(frame: pl.DataFrame, party: str, follow_up: int) -> np.ndarray:
    """Return both values of `DayTotal`, the fraction and the flag, with shape (row_count, 2).

    `frame` has the DAY_TOTAL_COLUMNS of whole days. `party` is "sender" or "receiver". A row's
    total includes that day's rows up to `follow_up` microseconds later.
    """
    group_columns = [party, "threshold", "day"]
    rows = (
        frame.with_row_index("row")
        .filter(pl.col("threshold").is_not_null(), pl.col(party) >= 0)
        .with_columns(day=pl.col("time") // DAY, end_time=pl.col("time") + follow_up)
    )
    amount = pl.col("fixed_amount").cast(pl.Int128)
    min_reportable = pl.col("min_reportable")
    running_totals = rows.select(
        *group_columns,
        end_time="time",
        total=amount.cum_sum().over(group_columns),
        unreported_total=(amount * (amount < min_reportable)).cum_sum().over(group_columns),
    )
    joined = rows.join_asof(running_totals, on="end_time", by=group_columns, check_sortedness=False)
    values = joined.select(
        fraction=pl.col("total") / min_reportable,
        is_crossing=(amount < min_reportable) & (pl.col("unreported_total") >= min_reportable),
    )
    totals = np.full((frame.height, 2), np.nan, np.float32)
    totals[joined["row"].to_numpy()] = values.cast(pl.Float32).to_numpy()
    return totals


def _build_threshold_predicate(threshold: ReportingThreshold) -> pl.Expr:
    predicate = pl.col("amount").is_not_null()
    if threshold.currency:
        is_same_currency = pl.col("currency").str.to_lowercase() == threshold.currency.lower()
        predicate &= is_same_currency.fill_null(True)  # Data without currencies has only one.
    if threshold.types:
        types = [name.lower() for name in threshold.types]
        predicate &= pl.col("type").str.to_lowercase().is_in(types)
    return predicate
