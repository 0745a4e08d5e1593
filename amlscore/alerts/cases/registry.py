"""The cases of earlier runs, as the scoring state stores them."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Self

import polars as pl

from amlscore.alerts.history import TRANSACTION_SCHEMA

CASE_SCHEMA = pl.Schema(
    {
        "case_id": pl.String(),
        "score": pl.Float64(),
        "primary_subject_type": pl.String(),
        "primary_subject": pl.String(),
        "pattern": pl.String(),
        "period_start": pl.Datetime("us"),  # Of the flagged transactions.
        "period_end": pl.Datetime("us"),
        "first_run": pl.String(),
        "last_run": pl.String(),
        "merged_into": pl.String(),  # The case that now holds its transactions.
        "status": pl.String(),  # The latest disposition: `confirmed`, `cleared` or null.
    }
)
MEMBER_SCHEMA = pl.Schema(
    {
        "case_id": pl.String(),
        "first_case_id": pl.String(),  # The id under which it was flagged, before any merge.
        **TRANSACTION_SCHEMA,
        "score": pl.Float64(),
        "flagged_run": pl.String(),  # Null for a related transaction.
        "related_by": pl.String(),
    }
)


@dataclass(frozen=True)
class CaseRegistry:
    """Every retained case, and its transactions.

    The transactions are stored by value, since a case can outlast the history that a run loads.

    Attributes:
        cases: One row for each case, with `CASE_SCHEMA`.
        members: One row for each transaction of a case, with `MEMBER_SCHEMA`.
    """

    cases: pl.DataFrame = field(default_factory=CASE_SCHEMA.to_frame)
    members: pl.DataFrame = field(default_factory=MEMBER_SCHEMA.to_frame)

    def resolve_merges(self, case_id: pl.Expr) -> pl.Expr:
        """Map the ids in `case_id` to the cases that now hold their transactions."""
        merged = self.cases.drop_nulls("merged_into")
        return case_id.replace(merged["case_id"], merged["merged_into"])

    def select_open_members(self, since: datetime) -> pl.DataFrame:
        """Return the members of the open cases with a flagged transaction at or after `since`."""
        cases = self.cases.filter(pl.col("status").is_null(), pl.col("period_end") >= since)
        return self.members.join(cases, on="case_id", how="semi", maintain_order="left")

    def record_run(self, cases: pl.DataFrame, members: pl.DataFrame, merges: pl.DataFrame) -> Self:
        """Return the registry after a run.

        Args:
            cases: The new and updated cases, with at least the columns of `CASE_SCHEMA`.
            members: All transactions of `cases`, with at least the columns of `MEMBER_SCHEMA`.
            merges: `case_id` and `merged_into` for each case that the run merged into another.
        """
        targets = (merges["case_id"], merges["merged_into"])
        unchanged = self.cases.join(cases, on="case_id", how="anti", maintain_order="left")
        if not merges.is_empty():
            unchanged = unchanged.with_columns(
                merged_into=pl.when(pl.col("case_id").is_in(merges["case_id"].implode()))
                .then(pl.col("case_id").replace(*targets))
                .otherwise(pl.col("merged_into").replace(*targets))
            )
        replaced_ids = pl.concat([cases["case_id"], merges["case_id"]])
        other_members = self.members.filter(~pl.col("case_id").is_in(replaced_ids.implode()))
        return type(self)(
            pl.concat([unchanged, cases.select(CASE_SCHEMA.names())], rechunk=True),
            pl.concat([other_members, members.select(MEMBER_SCHEMA.names())], rechunk=True),
        )

    def drop_expired(self, now: datetime, retention: timedelta) -> Self:
        """Return the registry without the cases that ended more than `retention` before `now`."""
        current = self.cases.filter(now - pl.col("period_end") <= retention)["case_id"].implode()
        return type(self)(
            self.cases.filter(pl.coalesce("merged_into", "case_id").is_in(current)),
            self.members.filter(pl.col("case_id").is_in(current)),
        )
