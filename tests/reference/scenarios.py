"""A quadratic reference for scenarios: one plain Polars query for each window."""

from dataclasses import dataclass
from datetime import datetime, time, timedelta
from typing import NamedTuple

import polars as pl


@dataclass(frozen=True)
class ReferenceScenario:
    """`having` is evaluated on a window's postings and, marked `is_baseline`, its baseline's."""

    window: timedelta | str
    having: pl.Expr
    where: pl.Expr | None = None
    group_by: tuple[str, ...] = ()
    baseline: timedelta = timedelta(0)


class ReferenceHit(NamedTuple):
    subject: str
    period_end: datetime
    transaction_ids: tuple[str, ...]


def sum_exactly(values):
    return values.cast(pl.String).cast(pl.Decimal(38, 8)).sum().cast(pl.Float64)


def build_postings(transactions, accounts):
    """Return one row for each side of `transactions` whose account is in `accounts`."""
    sides = [
        transactions.with_columns(account=own, counterparty=other, direction=pl.lit(direction))
        for own, other, direction in (("sender", "receiver", "out"), ("receiver", "sender", "in"))
    ]
    accounts = accounts.with_columns(key=pl.coalesce("customer", "account"))
    subjects, counterparties = (
        accounts.select("account", pl.exclude("account").name.prefix(prefix))
        for prefix in ("subject_", "counterparty_")
    )
    postings = (
        pl.concat(sides)
        .join(subjects, on="account")
        .join(counterparties, left_on="counterparty", right_on="account", how="left")
        .with_columns(
            pl.col("amount", "base_amount").abs(),
            pl.col("type").str.to_lowercase(),
            own_transfer=pl.col("subject_key").eq_missing(pl.col("counterparty_key")),
        )
    )
    gap = pl.col("timestamp").diff().over("subject_key").dt.total_microseconds() / 86_400e6
    gaps = postings["subject_key", "timestamp"].unique().sort("timestamp")
    return postings.join(gaps.with_columns(days_since_previous=gap), on=gaps.columns)


def find_reference_hits(postings, scenario, data_start):
    """Return the sorted hits of one run over all `postings`."""
    if scenario.where is not None:
        postings = postings.filter(scenario.where)
    hits = []
    for (subject, *_), group in postings.group_by("subject_key", *scenario.group_by):
        hits += _find_group_hits(subject, group, scenario, datetime.combine(data_start, time.min))
    return sorted(hits)


def _find_group_hits(subject, group, scenario, data_start):
    timestamp = pl.col("timestamp")

    def is_true(first, last):
        window_start = _get_window_start(last, scenario.window)
        baseline_start = window_start - scenario.baseline
        in_baseline = timestamp.is_between(baseline_start, window_start, closed="left")
        in_baseline &= pl.lit(baseline_start >= data_start)
        frame = group.with_columns(is_baseline=in_baseline)
        frame = frame.filter(pl.col("is_baseline") | timestamp.is_between(first, last))
        return frame.select(scenario.having).item()

    ends = group["timestamp"].unique().sort()
    true_ends = [end for end in ends if is_true(_get_window_start(end, scenario.window), end)]
    is_calendar = isinstance(scenario.window, str)
    if is_calendar:
        true_ends = list({end.date(): end for end in true_ends}.values())
    unreported_start = datetime.min
    added_start = datetime.min
    for end in true_ends:
        start = _get_window_start(end, scenario.window)
        has_reported = group.filter(timestamp >= start, timestamp < unreported_start).height > 0
        if has_reported:
            start = added_start
        added_start = end + timedelta(microseconds=1)
        if is_calendar or not has_reported or is_true(start, end):
            ids = group.filter(timestamp.is_between(start, end))["transaction_id"]
            yield ReferenceHit(subject, end, tuple(ids.unique().sort()))
            unreported_start = added_start


def _get_window_start(end, window):
    if isinstance(window, timedelta):
        return end - window + timedelta(microseconds=1)
    start = datetime.combine(end, time.min)
    while window == "business_day" and (start - timedelta(days=1)).weekday() >= 5:
        start -= timedelta(days=1)
    return start
