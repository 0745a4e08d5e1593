"""Cases as bags of transactions, in the sense of multiple-instance learning.

A confirmed bag holds at least one laundering transaction. The overlapping lines on one account or
customer make one bag, so the number of (bag, row) pairs is linear in the number of rows.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Self

import numpy as np
import polars as pl

from amlscore.alerts.parties import build_party_key, is_subject
from amlscore.labels.case_matching import build_party_ranges
from amlscore.labels.loader import POSITIVE, UNKNOWN
from amlscore.training.labeled_data import LabeledData

_LINE_COLUMNS = ("bag", "case_key", "case_id", "typology", "party", "start", "end", "is_exact")


@dataclass(frozen=True)
class CaseBags:
    """The confirmed cases.

    Attributes:
        lines: One row for each case and bag. `case` and `bag` are indices, and `party` is the
            subject's party key, or null. `start` and `end` are inclusive, and null for no bound.
            Every row of a bag that `is_exact` is a labeled positive.
        pairs: `bag`, `row` and `is_flagged` for each transaction of a bag, sorted. `is_flagged`
            marks the transactions of a confirmed alert.
    """

    lines: pl.DataFrame
    pairs: pl.DataFrame

    @classmethod
    def from_labels(cls, data: LabeledData, as_of: datetime | None = None) -> Self:
        """Build the bags of the subject cases and the positive rows that were known at `as_of`."""
        subject_lines = data.labels.select_subject_lines(as_of).filter("needs_inference")
        lines, pairs = _build_subject_bags(data, subject_lines)
        all_rows = range(len(data.transactions.table))
        exact_lines, exact_pairs = _build_exact_bags(
            data, data.get_label_values(as_of), all_rows, lines["bag"].n_unique()
        )
        lines = pl.concat([lines.select(_LINE_COLUMNS), exact_lines.select(_LINE_COLUMNS)])
        return cls._from_frames(lines, pl.concat([pairs, exact_pairs]))

    @classmethod
    def from_positive_rows(cls, data: LabeledData, label_values: np.ndarray, rows: range) -> Self:
        """Build the bags of those `rows` that are positive in `label_values`."""
        return cls._from_frames(*_build_exact_bags(data, label_values, rows, 0))

    @classmethod
    def _from_frames(cls, lines: pl.DataFrame, pairs: pl.DataFrame) -> Self:
        lines = lines.with_columns(case=pl.col("case_key").rank("dense").cast(pl.Int64) - 1)
        lines = lines.drop("case_key").join(pairs, on="bag", how="semi").unique()
        return cls(lines.sort("case", "bag", "start", "end", "typology"), pairs.sort("bag", "row"))

    @property
    def case_count(self) -> int:
        return self.lines["case"].n_unique()

    def find_linked_bags(self, predicate: pl.Expr) -> pl.Series:
        """Return the bags of every case that has a line for which `predicate` is true."""
        return self.lines.filter(predicate.fill_null(False).any().over("case"))["bag"].unique()

    def select_period_lines(self, rows: range) -> pl.DataFrame:
        """Return the lines of the bags that have any of `rows`, with their `row_count` there.

        `is_in_period` marks a bag that is exact, lies mostly in `rows`, or spans most of them.
        """
        row = pl.col("row")
        is_inside = row.is_between(rows.start, rows.stop, closed="left")
        span = row.max().clip(upper_bound=rows.stop) - row.min().clip(lower_bound=rows.start)
        overlaps = self.pairs.group_by("bag").agg(
            row_count=is_inside.sum(),
            is_in_period=(is_inside.mean() >= 0.5) | (2 * span >= len(rows)),
        )
        lines = self.lines.join(
            overlaps.filter(pl.col("row_count") > 0), on="bag", maintain_order="left"
        )
        return lines.with_columns(pl.col("is_in_period") | pl.col("is_exact"))

    def drop_bags(self, bags: pl.Series) -> Self:
        is_kept = ~pl.col("bag").is_in(bags.implode())
        return type(self)(self.lines.filter(is_kept), self.pairs.filter(is_kept))

    def truncate_rows(self, end_row: int) -> Self:
        """Keep the rows before `end_row`, and the bags that have any."""
        pairs = self.pairs.filter(pl.col("row") < end_row)
        return type(self)(
            self.lines.join(pairs, on="bag", how="semi", maintain_order="left"), pairs
        )


def _build_subject_bags(
    data: LabeledData, lines: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    start = pl.col("start").fill_null(datetime.min)
    previous_end = pl.col("end").fill_null(datetime.max).cum_max().shift().over("key")
    starts_bag = (start > previous_end).fill_null(True)
    lines = lines.sort("key", "start", "end").with_columns(
        bag=starts_bag.cum_sum().cast(pl.Int64) - 1,
        case_key="id:" + pl.col("case_id"),
        party=build_party_key(),
        is_exact=pl.lit(False),
    )
    periods = lines.group_by("bag", "account").agg(
        start.min(), pl.col("end").fill_null(datetime.max).max()
    )
    party_pairs = []
    for ranges in build_party_ranges(data.transactions, periods, data.labels.side):
        period_indices, row_indices = ranges.list_pairs()
        party_pairs.append(periods.select("bag")[period_indices].with_columns(row=row_indices))
    pairs = pl.concat(party_pairs).unique()
    # This excludes positive rows, and with `side: both`, rows with one confirmed party.
    pairs = pairs.filter(pl.col("row").is_in(pl.Series(data.labels.covered_rows).implode()))
    if "label" in data.transactions.fields:  # a row labeled 0 is a candidate only if none is blank
        is_blank = pl.lit(pl.Series(data.labels.values[pairs["row"].to_numpy()] == UNKNOWN))
        pairs = pairs.with_columns(is_blank=is_blank)
        pairs = pairs.filter(pl.col("is_blank") | ~pl.col("is_blank").any().over("bag"))
    return lines, _mark_flagged_rows(data, lines, pairs.select("bag", "row").sort("row"))


def _mark_flagged_rows(data: LabeledData, lines: pl.DataFrame, pairs: pl.DataFrame) -> pl.DataFrame:
    flagged_ids = lines["flagged_ids"].drop_nulls().explode()
    if flagged_ids.is_empty():
        return pairs.with_columns(is_flagged=pl.lit(False))
    ids = data.transactions.table.take(pairs["row"].to_numpy(), ["transaction_id"]).to_series()
    return pairs.with_columns(is_flagged=ids.is_in(flagged_ids.implode()))


def _build_exact_bags(
    data: LabeledData, label_values: np.ndarray, rows: range, first_bag: int
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return a bag for each case and subject of the positive `rows`."""
    positives = data.cases.filter(pl.col("row").is_between(rows.start, rows.stop, closed="left"))
    positives = positives.filter(label_values[positives["row"].to_numpy()] == POSITIVE)
    accounts = data.transactions.table.take(positives["row"].to_numpy(), ["sender", "receiver"])
    positives = data.party_directory.add_parties(positives.hstack(accounts))
    subjects = [
        pl.when(is_subject(pl.col(name))).then(name) for name in ("sender_party", "receiver_party")
    ]
    postings = pl.concat(
        positives.with_columns(party=pl.coalesce(order)) for order in (subjects, subjects[::-1])
    ).unique(["row", "party"])
    postings = postings.sort("case", "party", "row").with_columns(
        bag=pl.struct("case", "party").rle_id().cast(pl.Int64) + first_bag,
        case_key=pl.coalesce("id:" + pl.col("case_id"), "index:" + pl.col("case").cast(pl.String)),
    )
    lines = postings.group_by("bag").agg(
        pl.col("case_key", "case_id", "typology", "party").first(),
        start=pl.col("timestamp").min(),
        end=pl.col("timestamp").max(),
    )
    pairs = postings.select("bag", "row", is_flagged=pl.lit(False))
    return lines.with_columns(is_exact=pl.lit(True)), pairs
