"""The export of a synthetic bank's case management system: customers, not transactions."""

from datetime import timedelta

import numpy as np
import polars as pl

from amlscore.synthetic.payments import (
    DAY_COUNT,
    EXTERNAL_ACCOUNT,
    NO_CASE,
    Payments,
    to_timestamps,
)
from amlscore.synthetic.typologies import TYPOLOGIES

_REPORTED_FRACTION = 0.8
_PERIOD_MARGIN = timedelta(days=3)
_OPENING_DELAY = timedelta(days=5)  # after the last payment


def describe_case(case_index: pl.Expr) -> dict[str, pl.Expr]:
    """Return the columns `case_id` and `typology` of a laundering case."""
    return {
        "case_id": _format_case_id("CASE-", case_index),
        "typology": pl.lit(pl.Series(TYPOLOGIES)).gather(case_index % len(TYPOLOGIES)),
    }


def build_case_export(
    schemes: Payments, customer_ids: pl.Series, rng: np.random.Generator
) -> pl.DataFrame:
    """Return one row for each case and customer, in order of `opened_at`.

    `schemes` has the laundering payments and the hard negatives, and `customer_ids` the customer
    of each account index. A random part of the laundering cases is confirmed. Each names only its
    most active customers, with a period that is wider than the scheme. Some customers of hard
    negatives are cleared. A case that would be opened after the data ends is omitted.
    """
    dates = pl.Series(to_timestamps(schemes.day)).dt.date()
    parties = (
        pl.concat(
            pl.DataFrame({"case": schemes.case, "date": dates, "account": accounts})
            for accounts in (schemes.sender, schemes.receiver)
        )
        .filter(pl.col("account") != EXTERNAL_ACCOUNT)
        .select("case", "date", customer=pl.lit(customer_ids).gather("account"))
    )
    laundering = parties.filter(pl.col("case") != NO_CASE)
    confirmed = _select_confirmed(laundering, rng)
    legitimate = parties.join(laundering, on="customer", how="anti", maintain_order="left")
    cleared = _select_cleared(legitimate, confirmed["case_id"].n_unique(), rng)
    end_date = to_timestamps(np.array([DAY_COUNT])).astype("datetime64[D]").item()
    return (
        pl.concat([confirmed, cleared], how="diagonal")
        .select(
            "case_id",
            "customer",
            "status",
            start=pl.col("first_date") - _PERIOD_MARGIN,
            end=pl.col("last_date") + _PERIOD_MARGIN,
            opened_at=pl.col("last_date") + _OPENING_DELAY,
            typology="typology",
        )
        .filter(pl.col("opened_at") < end_date)
        .sort("opened_at", "case_id", "customer")
    )


def _select_confirmed(parties: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    cases = parties["case"].unique().sort()
    reported_cases = cases.filter(rng.random(len(cases)) < _REPORTED_FRACTION)
    payment_count = pl.len().over("case", "customer")
    return (
        parties.filter(pl.col("case").is_in(reported_cases.implode()))
        .with_columns(
            payment_count=payment_count,
            first_date=pl.col("date").min().over("case"),
            last_date=pl.col("date").max().over("case"),
        )
        .filter(2 * pl.col("payment_count") > pl.col("payment_count").max().over("case"))
        .unique(["case", "customer"])
        .with_columns(status=pl.lit("confirmed"), **describe_case(pl.col("case")))
    )


def _select_cleared(parties: pl.DataFrame, count: int, rng: np.random.Generator) -> pl.DataFrame:
    return (
        parties[rng.permutation(parties.height)]
        .unique("customer", keep="first", maintain_order=True)
        .head(count)
        .select(
            "customer",
            case_id=_format_case_id("REVIEW-", pl.int_range(pl.len())),
            status=pl.lit("cleared"),
            first_date="date",
            last_date="date",
        )
    )


def _format_case_id(prefix: str, index: pl.Expr) -> pl.Expr:
    return prefix + (index + 1).cast(pl.String).str.zfill(4)
