"""Summarize each case: its pattern, its parties with their roles, and its primary subject."""

from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import polars as pl

from amlscore.alerts.cases.shape import PartyGraph, Transfer, classify_pattern
from amlscore.alerts.history import MATCHING_AMOUNT
from amlscore.alerts.parties import (
    PARTY_COLUMNS,
    SIDES,
    PartyType,
    extract_party_id,
    extract_party_type,
    is_subject,
)

_PATTERN_SCHEMA = pl.Schema({"case_id": pl.String(), "pattern": pl.String()})
_ROLE_SCHEMA = pl.Schema({"case_id": pl.String(), "party": pl.String(), "role": pl.String()})


class CaseSummary(NamedTuple):
    """The summaries of some cases.

    Attributes:
        cases: One row for each case: `case_id`, `pattern`, `primary_party`,
            `primary_subject_type`, `primary_subject`, `period_start`, `period_end`, and the counts
            `flagged_transactions`, `related_transactions` and `parties`.
        parties: One row for each party of a case, the most involved first: `case_id`, `party`,
            `role`, `accounts`, `countries`, `transactions` and `flagged_transactions`.
    """

    cases: pl.DataFrame
    parties: pl.DataFrame


def summarize_cases(members: pl.DataFrame) -> CaseSummary:
    """Summarize `members`: the transactions of cases with their parties, sorted by case and time.

    The primary subject has the most transactions in the case, of the subjects with a flagged one.
    A case without such a subject is about its highest-scoring flagged transaction.
    """
    patterns, roles = _analyze_shapes(members)
    is_flagged = pl.col("flagged_run").is_not_null()
    parties = _summarize_parties(members.with_columns(is_flagged=is_flagged))
    parties = parties.join(roles, on=["case_id", "party"], how="left", maintain_order="left")
    is_candidate = is_subject(pl.col("party")) & (pl.col("flagged_transactions") > 0)
    primary = parties.group_by("case_id").agg(
        primary_party=pl.col("party").filter(is_candidate).first(),
        parties=pl.len().cast(pl.Int64),
    )
    top_transaction = (
        members.filter(is_flagged)
        .sort("score", descending=True, nulls_last=True, maintain_order=True)
        .group_by("case_id")
        .agg(
            top_party=f"{PartyType.TRANSACTION}:" + pl.first("transaction_id"),
            period_start=pl.min("timestamp"),
            period_end=pl.max("timestamp"),
            flagged_transactions=pl.len().cast(pl.Int64),
        )
    )
    related = members.group_by("case_id").agg(
        related_transactions=(~is_flagged).sum().cast(pl.Int64)
    )
    cases = patterns
    for frame in (primary, top_transaction, related):
        cases = cases.join(frame, on="case_id", how="left", maintain_order="left")
    primary_party = pl.coalesce("primary_party", "top_party")
    cases = cases.with_columns(
        pl.col("parties").fill_null(0),
        primary_party=primary_party,
        primary_subject_type=extract_party_type(primary_party),
        primary_subject=extract_party_id(primary_party),
    )
    return CaseSummary(cases.drop("top_party"), parties)


def _summarize_parties(members: pl.DataFrame) -> pl.DataFrame:
    postings = pl.concat(
        members.with_row_index("index").select(
            "case_id",
            "index",
            "is_flagged",
            "score",
            party=f"{side}_party",
            account=side,
            country=f"{side}_country",
            is_receiver=pl.lit(side == "receiver"),
        )
        for side in SIDES
    ).drop_nulls("party")
    return (
        postings.group_by("case_id", "party")
        .agg(
            accounts=pl.col("account").unique().sort(),
            countries=pl.col("country").drop_nulls().unique().sort(),
            transactions=pl.col("index").n_unique().cast(pl.Int64),
            flagged_transactions=pl.col("index").filter("is_flagged").n_unique().cast(pl.Int64),
            first_posting=(2 * pl.col("index").cast(pl.Int64) + pl.col("is_receiver")).min(),
        )
        .sort(
            "case_id",
            "transactions",
            "flagged_transactions",
            "first_posting",
            descending=[False, True, True, False],
        )
        .drop("first_posting")
    )


def _analyze_shapes(members: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the pattern of each case, and the role of each party."""
    is_flagged = pl.col("flagged_run").is_not_null()
    rows = members.select(
        "case_id", *PARTY_COLUMNS, MATCHING_AMOUNT, "is_near_threshold", is_flagged
    )
    patterns = []
    roles = []
    for case_id, case_rows in groupby(rows.iter_rows(), key=itemgetter(0)):
        transfers = [Transfer(*row[1:]) for row in case_rows]
        graph = PartyGraph(transfers)
        pattern = classify_pattern(transfers)
        patterns.append((case_id, pattern and pattern.value))
        parties = {party for transfer in transfers for party in transfer[:2] if party}
        roles += [(case_id, party, graph.assign_role(party).value) for party in parties]
    return (
        pl.DataFrame(patterns, _PATTERN_SCHEMA, orient="row"),
        pl.DataFrame(roles, _ROLE_SCHEMA, orient="row"),
    )
