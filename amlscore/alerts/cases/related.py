"""Find unflagged transactions that belong with flagged ones.

A model misses some steps of a scheme, most often the first, which has no history yet. Without
those steps a chain falls into several cases and a cycle stays open.
"""

import math
from datetime import timedelta

import polars as pl

from amlscore.alerts.cases.links import MAX_FLOW_RATIO, MIN_FLOW_RATIO
from amlscore.alerts.history import MATCHING_AMOUNT, TransactionHistory
from amlscore.alerts.parties import PARTY_COLUMNS, SIDES

MIN_BUSY_POSTING_COUNT = 5_000
_MAX_HOP_COUNT = 3
_MAX_DELAY = timedelta(days=7)
# A match is coincidence if the account often moves that amount in that direction.
_FREQUENCY_WINDOW = timedelta(days=60)
_MAX_SIMILAR_COUNT = 2
_BUCKET_WIDTH = math.log(MAX_FLOW_RATIO / MIN_FLOW_RATIO)
_MAX_BUCKET_SIZE = 32  # Bounds the join's output for each flagged posting.
_BUCKET_KEY = ("account", "is_outgoing", "bucket")
_CHUNK_SIZE = 20_000
_PERIOD_MARGIN = timedelta(days=7)
_MAX_PAYEE_COUNT = 40
_RELATED_SCHEMA = pl.Schema({"row": pl.Int64(), "related_by": pl.String()})


def trace_flows(
    flagged: pl.DataFrame, history: TransactionHistory, accounts: pl.DataFrame
) -> pl.DataFrame:
    """Follow the money of `flagged` backwards and forwards through unflagged transactions.

    Args:
        flagged: The flagged transactions, from `history.read_rows`.
        history: The transactions to search.
        accounts: The accounts at which to start, from `history.count_postings`.

    Returns:
        The transactions found, as from `history.read_rows`, with `related_by`: a sentence that
        states the connection.
    """
    visited = flagged.select("row")
    frontier = flagged
    found = []
    for hop in range(_MAX_HOP_COUNT):
        matches = _find_flow_neighbors(frontier, history, accounts)
        matches = matches.join(visited, on="row", how="anti")
        frontier = history.read_rows(matches["row"]).join(matches, on="row")
        found.append(frontier)
        if frontier.is_empty() or hop + 1 == _MAX_HOP_COUNT:
            break
        visited = pl.concat([visited, matches.select("row")])
        accounts = history.count_postings(pl.concat([frontier[name] for name in PARTY_COLUMNS]))
        accounts = accounts.filter(pl.col("posting_count") < MIN_BUSY_POSTING_COUNT)
    return pl.concat(found)


def _find_flow_neighbors(
    flagged: pl.DataFrame, history: TransactionHistory, accounts: pl.DataFrame
) -> pl.DataFrame:
    """Return `row` and `related_by` of the transactions that fund or continue one of `flagged`."""
    queries = pl.concat(
        flagged.select(
            flagged_row="row",
            flagged_id="transaction_id",
            flagged_timestamp="timestamp",
            flagged_amount=MATCHING_AMOUNT,
            account=side,
            is_outgoing=pl.lit(side == "receiver"),  # The direction to search in.
        )
        for side in SIDES
    ).filter(pl.col("flagged_amount") > 0)
    min_ratio = pl.when("is_outgoing").then(MIN_FLOW_RATIO).otherwise(1 / MAX_FLOW_RATIO)
    queries = queries.with_columns(min_amount=pl.col("flagged_amount") * min_ratio)
    first_bucket = _compute_bucket(pl.col("min_amount"))
    queries = pl.concat(queries.with_columns(bucket=first_bucket + step) for step in (0, 1))
    matches = [_RELATED_SCHEMA.to_frame()]
    columns = ("row", "timestamp", "is_outgoing", MATCHING_AMOUNT.alias("amount"))
    for postings in history.iterate_postings(accounts, *columns):
        candidates = (
            postings.filter(pl.col("amount") > 0)
            .with_columns(bucket=_compute_bucket(pl.col("amount")))
            .join(queries, on=_BUCKET_KEY, how="semi")
            .filter(pl.len().over(_BUCKET_KEY) <= _MAX_BUCKET_SIZE)
        )
        batch = queries.join(candidates, on=_BUCKET_KEY, how="semi").sort("flagged_row")
        chunk_index = pl.col("flagged_row").rank("dense") // _CHUNK_SIZE
        for chunk in batch.with_columns(chunk=chunk_index).partition_by("chunk"):
            matches.append(_match_flows(chunk, candidates))
    return (
        pl.concat(matches)
        .sort("row", "related_by")
        .unique("row", keep="first", maintain_order=True)
    )


def find_internal_transactions(members: pl.DataFrame, history: TransactionHistory) -> pl.DataFrame:
    """Return `case_id` and `row` of the transactions between two accounts of one case.

    `members` holds the cases' transactions, with `case_id`. A transaction qualifies if it is near
    the case's period and the first between its accounts in `history`, since a standing
    relationship is no part of a scheme. A sender with many payees reaches a case by chance.
    """
    accounts = (
        members.with_columns(
            start=pl.min("timestamp").over("case_id") - _PERIOD_MARGIN,
            end=pl.max("timestamp").over("case_id") + _PERIOD_MARGIN,
        )
        .unpivot(SIDES, index=["case_id", "start", "end"], value_name="account")
        .drop_nulls("account")
        .unique(["case_id", "account"])
        .filter(pl.len().over("case_id") > 2)
    )
    first_payments = (
        history.scan_side("sender", accounts["account"])
        .filter(pl.col("sender") != pl.col("receiver"))
        .group_by(SIDES)
        .agg(pl.min("row", "timestamp"))
        .filter(pl.len().over("sender") <= _MAX_PAYEE_COUNT)
        .collect()
    )
    return (
        first_payments.join(accounts, left_on="sender", right_on="account")
        .filter(pl.col("timestamp").is_between("start", "end"))
        .join(
            accounts, left_on=["case_id", "receiver"], right_on=["case_id", "account"], how="semi"
        )
        .select("case_id", "row")
    )


def _compute_bucket(amount: pl.Expr) -> pl.Expr:
    return (amount.log() / _BUCKET_WIDTH).floor().cast(pl.Int32)


def _match_flows(queries: pl.DataFrame, candidates: pl.DataFrame) -> pl.DataFrame:
    """Return the nearest candidate in time for each query, unless the amount is frequent."""
    is_onward = pl.col("is_outgoing")
    min_amount = pl.col("min_amount")
    max_amount = min_amount * (MAX_FLOW_RATIO / MIN_FLOW_RATIO)
    offset = pl.col("timestamp") - pl.col("flagged_timestamp")
    delay = pl.when(is_onward).then(offset).otherwise(-offset)
    query_key = ("flagged_row", "is_outgoing")
    onward = pl.format("Left account {} after transaction {}", "account", "flagged_id")
    funding = pl.format("Reached account {} before transaction {}", "account", "flagged_id")
    return (
        queries.lazy()
        .join(candidates.lazy(), on=_BUCKET_KEY)
        .filter(
            pl.col("row") != pl.col("flagged_row"),
            pl.col("amount").is_between(min_amount, max_amount),
            offset.is_between(-_FREQUENCY_WINDOW, _MAX_DELAY),
        )
        .filter(pl.len().over(query_key) <= _MAX_SIMILAR_COUNT)
        .filter(delay.is_between(timedelta(0), _MAX_DELAY))
        .sort(delay, "row")
        .unique(query_key, keep="first")
        .select("row", related_by=pl.when(is_onward).then(onward).otherwise(funding))
        .collect()
    )
