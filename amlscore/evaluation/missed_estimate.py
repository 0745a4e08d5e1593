"""An estimate of the positives among unflagged transactions, from reviews of a random sample."""

from statistics import NormalDist

import polars as pl
from pydantic import Field

from amlscore.evaluation.record import Record

_Z_95 = NormalDist().inv_cdf(0.975)


class MissedEstimate(Record):
    """The estimated number of positives among the unflagged transactions of the reviewed runs."""

    unflagged_count: int = Field(serialization_alias="unflagged")
    reviewed_count: int = Field(serialization_alias="reviewed")
    confirmed_count: int = Field(serialization_alias="confirmed")
    value: float
    low: float  # of the 95% interval
    high: float


def estimate_missed(sample: pl.DataFrame) -> MissedEstimate | None:
    """Extrapolate from `sample`, or return None if none of it is reviewed.

    `sample` has one row for each transaction of the random stratum, with the `run` that drew it,
    its `weight` (the run's unflagged transactions per sampled one), and `is_positive`, which is
    null without a review. A run's reviewed rows stand for all of its unflagged transactions, and
    runs without a review are left out. The interval is Wilson's at the effective sample size.
    """
    is_positive = pl.col("is_positive")
    run_weight = pl.sum("weight").over("run") / is_positive.count().over("run")
    reviewed = sample.with_columns(weight=run_weight).drop_nulls("is_positive")
    if reviewed.is_empty():
        return None
    weights = reviewed["weight"].to_numpy()
    flags = reviewed["is_positive"].to_numpy()
    unflagged_count = float(weights.sum())
    rate = float(weights[flags].sum()) / unflagged_count
    effective_size = unflagged_count**2 / float((weights**2).sum())
    ratio = _Z_95**2 / effective_size
    center = (rate + ratio / 2) / (1 + ratio)
    half_width = (ratio * rate * (1 - rate) + ratio**2 / 4) ** 0.5 / (1 + ratio)
    return MissedEstimate(
        unflagged_count=round(unflagged_count),
        reviewed_count=len(reviewed),
        confirmed_count=int(flags.sum()),
        value=rate * unflagged_count,
        low=max(center - half_width, 0) * unflagged_count,
        high=min(center + half_width, 1) * unflagged_count,
    )
