"""Assign a run's flagged transactions to new cases, or to the open cases of earlier runs."""

import hashlib
from datetime import datetime, timedelta
from itertools import count
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.alerts.cases.clustering import cluster_transactions, label_components
from amlscore.alerts.cases.links import TransactionGraph
from amlscore.alerts.cases.registry import CaseRegistry
from amlscore.alerts.cases.related import (
    MIN_BUSY_POSTING_COUNT,
    find_internal_transactions,
    trace_flows,
)
from amlscore.alerts.history import IDENTITY_COLUMNS, MATCHING_AMOUNT, TransactionHistory
from amlscore.alerts.parties import PARTY_COLUMNS

CASE_ID_PREFIX = "CASE-"
_SCENARIO_RELATION = "In the window of a scenario hit"
_INTERNAL_RELATION = "First payment between two accounts of the case"
# A busy party with hardly any flagged transactions, such as a card acquirer, links nothing.
_MAX_BUSY_FLAGGED_FRACTION = 0.01


class CaseAssignment(NamedTuple):
    """The cases that gain a flagged transaction in a run.

    Attributes:
        members: All transactions of those cases, in time order. The columns are those of
            `MEMBER_SCHEMA`, the parties' keys and countries, `row` (null for a transaction known
            only from the registry) and `is_trigger` (whether it is flagged in this run).
        merges: `case_id` and `merged_into` for each earlier case that joined another.
    """

    members: pl.DataFrame
    merges: pl.DataFrame


def assign_cases(
    flagged: pl.DataFrame,
    history: TransactionHistory,
    registry: CaseRegistry,
    *,
    run: str,
    max_gap: timedelta,
    row_groups: pl.Series | None = None,
    related: pl.DataFrame | None = None,
) -> CaseAssignment:
    """Group `flagged` into cases. Each flagged transaction is in exactly one.

    Args:
        flagged: The result of `history.read_rows`, with `score` and `is_scored`. The latter is
            false for an earlier transaction that a scenario hit lists.
        history: The loaded transactions, in which related ones are searched.
        registry: The cases of earlier runs.
        run: The name of this run.
        max_gap: The longest pause within a case.
        row_groups: Lists of row indices that must each stay in one case.
        related: The transactions of `row_groups` that are not in `flagged`, with `score`.
    """
    accounts = history.count_postings(_list_parties(flagged))
    busy_parties = _find_busy_parties(flagged, accounts)
    nodes = _mark_flagged(flagged, registry, run)
    if related is not None and not related.is_empty():
        related = related.with_columns(related_by=pl.lit(_SCENARIO_RELATION))
        nodes = pl.concat([nodes, related], how="diagonal")
    if history.has_timestamps:
        searched = accounts.filter(~pl.col("party").is_in(busy_parties.implode()))
        nodes = pl.concat([nodes, trace_flows(flagged, history, searched)], how="diagonal")
    nodes = _add_open_cases(nodes, history, registry, max_gap)

    labels = _build_initial_labels(nodes, row_groups)
    labels = cluster_transactions(_build_graph(nodes, busy_parties), labels, max_gap)
    nodes = nodes.with_columns(label=labels).filter(pl.col("is_trigger").any().over("label"))
    members, merges = _assign_case_ids(nodes, registry)
    if history.has_timestamps:
        members = _add_internal_transactions(members, history)
    return CaseAssignment(members.sort("case_id", "timestamp", "transaction_id"), merges)


def _list_parties(transactions: pl.DataFrame) -> pl.Series:
    return pl.concat([transactions[name] for name in PARTY_COLUMNS]).drop_nulls().alias("party")


def _find_busy_parties(flagged: pl.DataFrame, accounts: pl.DataFrame) -> pl.Series:
    totals = accounts.group_by("party").agg(pl.max("posting_count"))
    counts = _list_parties(flagged).value_counts(name="flagged_count").join(totals, on="party")
    return counts.filter(
        pl.col("posting_count") >= MIN_BUSY_POSTING_COUNT,
        pl.col("flagged_count") < _MAX_BUSY_FLAGGED_FRACTION * pl.col("posting_count"),
    )["party"]


def _mark_flagged(flagged: pl.DataFrame, registry: CaseRegistry, run: str) -> pl.DataFrame:
    """Add `is_trigger`. A transaction that an earlier run flagged is not flagged a second time."""
    earlier = registry.members.drop_nulls("flagged_run").unique(IDENTITY_COLUMNS, keep="last")
    earlier = earlier.select(*IDENTITY_COLUMNS, earlier_case_id="case_id")
    is_trigger = pl.col("is_scored") | pl.col("earlier_case_id").is_null()
    return (
        flagged.join(earlier, on=IDENTITY_COLUMNS, how="left", maintain_order="left")
        .with_columns(
            is_trigger=is_trigger,
            flagged_run=pl.when(is_trigger).then(pl.lit(run)),
            related_by=pl.when(~is_trigger).then("Flagged in " + pl.col("earlier_case_id")),
        )
        .drop("is_scored", "earlier_case_id")
    )


def _add_open_cases(
    nodes: pl.DataFrame, history: TransactionHistory, registry: CaseRegistry, max_gap: timedelta
) -> pl.DataFrame:
    """Add the members of the open cases that share a party or a transaction with `nodes`."""
    first = nodes["timestamp"].min()
    since = (
        first - min(max_gap, first - datetime.min) if isinstance(first, datetime) else datetime.max
    )
    earlier = history.directory.add_parties(registry.select_open_members(since))
    is_shared = pl.any_horizontal(
        pl.col(PARTY_COLUMNS).is_in(_list_parties(nodes).implode()),
        pl.col("transaction_id").is_in(nodes["transaction_id"].implode()),
    )
    earlier = earlier.filter(is_shared.any().over("case_id"))
    # One node for each transaction. This run's values precede stored ones, and flagged precede
    # related ones, since a transaction can be related to several cases.
    earlier = earlier.sort(pl.col("flagged_run").is_null(), "case_id")
    merged_columns = ("case_id", "first_case_id", "score", "flagged_run")
    return (
        pl.concat([nodes, earlier], how="diagonal")
        .group_by(IDENTITY_COLUMNS)
        .agg(
            pl.col(merged_columns).drop_nulls().first(),
            pl.exclude(*IDENTITY_COLUMNS, *merged_columns).first(),
        )
        .with_columns(
            pl.col("is_trigger").fill_null(False),
            related_by=pl.when(pl.col("flagged_run").is_null()).then("related_by"),
        )
        .sort("timestamp", "transaction_id")
    )


def _build_initial_labels(nodes: pl.DataFrame, row_groups: pl.Series | None) -> np.ndarray:
    """Give one label to the members of each earlier case, and to the rows of each group."""
    indexed = nodes.select("case_id", "row").with_row_index("index")
    first_index = pl.col("index").min().over("group").alias("first_index")
    in_cases = indexed.drop_nulls("case_id").rename({"case_id": "group"})
    pairs = [in_cases.select("index", first_index)]
    if row_groups is not None and not row_groups.is_empty():
        groups = row_groups.alias("row").to_frame().with_row_index("group").explode("row")
        pairs.append(groups.join(indexed, on="row").select("index", first_index))
    return label_components(nodes.height, *map(pl.Series.to_numpy, pl.concat(pairs)))


def _build_graph(nodes: pl.DataFrame, busy_parties: pl.Series) -> TransactionGraph:
    parties = pl.concat([nodes[name] for name in PARTY_COLUMNS])
    ranks = parties.rank("dense").fill_null(0).cast(pl.Int32).to_numpy() - 1
    is_busy = parties.is_in(busy_parties.implode()).fill_null(False).to_numpy()
    senders, receivers = np.split(np.where(is_busy, -1, ranks), 2)
    return TransactionGraph(
        timestamps=nodes["timestamp"].to_numpy(),
        amounts=nodes.select(MATCHING_AMOUNT).to_series().to_numpy(),
        senders=senders,
        receivers=receivers,
    )


def _assign_case_ids(nodes: pl.DataFrame, registry: CaseRegistry) -> CaseAssignment:
    """Name each cluster. Of several earlier cases in one cluster, the oldest keeps its id."""
    earlier = (
        nodes.select("label", "case_id")
        .unique()
        .join(registry.cases, on="case_id")
        .sort("first_run", "period_start", "case_id")
        .select("label", "case_id", merged_into=pl.first("case_id").over("label"))
    )
    case_ids = dict(earlier.select("label", "merged_into").iter_rows())
    used_ids = set(registry.cases["case_id"])
    seeds = nodes.filter("is_trigger").unique("label", keep="first", maintain_order=True)
    for label, transaction_id, timestamp in seeds.select("label", *IDENTITY_COLUMNS).iter_rows():
        if label not in case_ids:
            case_ids[label] = _create_case_id(transaction_id, timestamp, used_ids)
            used_ids.add(case_ids[label])
    case_id = pl.Series([case_ids[label] for label in nodes["label"]], dtype=pl.String)
    merges = earlier.filter(pl.col("case_id") != pl.col("merged_into")).drop("label")
    first_case_id = pl.when("is_trigger").then(case_id).otherwise("first_case_id")
    members = nodes.with_columns(case_id=case_id, first_case_id=first_case_id)
    return CaseAssignment(members.drop("label"), merges)


def _create_case_id(transaction_id: str, timestamp: datetime, used_ids: set[str]) -> str:
    """Derive an id from the case's first flagged transaction, so that a rerun repeats it."""
    digests = (
        hashlib.sha256(f"{transaction_id}\0{timestamp.isoformat()}\0{attempt}".encode())
        for attempt in count()
    )
    candidates = (CASE_ID_PREFIX + digest.hexdigest()[:10].upper() for digest in digests)
    return next(case_id for case_id in candidates if case_id not in used_ids)


def _add_internal_transactions(members: pl.DataFrame, history: TransactionHistory) -> pl.DataFrame:
    internal = find_internal_transactions(members, history).join(members, on="row", how="anti")
    if internal.is_empty():
        return members
    added = (
        history.read_rows(internal["row"])
        .join(members, on=IDENTITY_COLUMNS, how="anti")
        .join(internal, on="row")
        .with_columns(is_trigger=False, related_by=pl.lit(_INTERNAL_RELATION))
    )
    return pl.concat([members, added], how="diagonal")
