"""The transactions that each line of the case files covers."""

from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.core.warning_collector import RunLogger
from amlscore.ingest.transactions import Transactions
from amlscore.labels.case_files import Status
from amlscore.labels.case_ranges import CaseRanges
from amlscore.labels.settings import Side

log = RunLogger(__name__)

_MATCH_COLUMNS = ("line_index", "is_confirmed", "known_at", "case_id", "typology")
_PRIORITY = (~pl.col("is_confirmed"), "known_at", "case_id", "typology")  # of the lines of one row
_IS_CONFIRMED = (pl.col("status") == Status.CONFIRMED).alias("is_confirmed")


class AccountMatches(NamedTuple):
    rows: pl.DataFrame  # `row` and `_MATCH_COLUMNS`: the first line of each covered party
    lines: pl.DataFrame  # in the order of `ranges`
    ranges: list[CaseRanges]  # one for each party that counts

    def find_covering_lines(self, row_indices: np.ndarray) -> pl.Series:
        """Return the `line_index` of the lines that cover at least one of `row_indices`."""
        is_covering = np.logical_or.reduce(
            [ranges.contains_any_row(row_indices) for ranges in self.ranges]
        )
        return self.lines["line_index"].filter(is_covering)


def match_transaction_lines(transactions: Transactions, lines: pl.DataFrame) -> pl.DataFrame:
    """Return `row` and the details of the line, for each row that one of `lines` names.

    Where payments share an id, the line's period must select one, or none is confirmed.
    """
    rows = _scan_matching_rows(transactions, "transaction_id", lines["transaction_id"])
    matches = rows.join(lines.lazy().with_columns(_IS_CONFIRMED), on="transaction_id").collect()
    if matches["line_index"].is_duplicated().any():
        timestamp = pl.col("timestamp")
        is_outside = (timestamp < pl.col("start")) | (timestamp > pl.col("end"))
        is_reused = pl.col("row").n_unique().over("line_index", "transaction_id") > 1
        matches = matches.filter(~(is_reused & is_outside.fill_null(False)))
        ambiguous = matches.filter(is_reused, "is_confirmed").sort("line_index")
        if ambiguous.height:
            log.warning(
                "%s: the ids on %s lines, the first on line %s, are shared by several payments, "
                "whose labels are left unknown. Give each payment's date as start and end.",
                ambiguous["path"][0],
                f"{ambiguous['line_index'].n_unique():,}",
                ambiguous["line"][0],
            )
        matches = matches.with_columns(pl.col("is_confirmed") & ~is_reused)
    return matches.select("row", *_MATCH_COLUMNS)


def match_account_lines(
    transactions: Transactions, lines: pl.DataFrame, side: Side
) -> AccountMatches:
    """Match `lines`, which have `account`, `start` and `end`, on the parties that `side` names."""
    lines = lines.with_columns(_IS_CONFIRMED).sort(_PRIORITY, nulls_last=True)
    party_ranges = build_party_ranges(transactions, lines, side)
    matches = []
    for ranges in party_ranges:
        rows, line_positions = ranges.find_first_cases()
        details = lines.select(_MATCH_COLUMNS)[line_positions]
        matches.append(details.insert_column(0, pl.Series("row", rows)))
    covered = _join_both_parties(*matches) if side == "both" else pl.concat(matches)
    return AccountMatches(covered, lines, party_ranges)


def build_party_ranges(
    transactions: Transactions, lines: pl.DataFrame, side: Side
) -> list[CaseRanges]:
    """Return the ranges of `lines` as senders and as receivers, as far as `side` includes them."""
    return [
        CaseRanges.from_cases(
            _scan_matching_rows(transactions, party, lines["account"]), party, lines
        )
        for party in ("sender", "receiver")
        if side in (party, "either", "both")
    ]


def select_first_confirmed(matches: pl.DataFrame) -> pl.DataFrame:
    """Keep one match per row: the one confirmed first, whatever the order of the lines."""
    ordered = matches.sort("row", *_PRIORITY, nulls_last=True)
    return ordered.filter(pl.col("row").is_first_distinct())


def _scan_matching_rows(transactions: Transactions, column: str, keys: pl.Series) -> pl.LazyFrame:
    """Return `row`, `timestamp` and `column` of the rows whose `column` is one of `keys`."""
    rows = transactions.table.scan() if len(keys) else transactions.table.read(stop=0).lazy()
    return (
        rows.select(column, "timestamp")
        .with_row_index("row")
        .filter(pl.col(column).is_in(keys.implode()))
        .with_columns(pl.col("row").cast(pl.Int64))
    )


def _join_both_parties(senders: pl.DataFrame, receivers: pl.DataFrame) -> pl.DataFrame:
    """A row is confirmed only if both its parties are, and known once both are known."""
    return pl.concat(
        left.join(right, on="row")
        .with_columns(
            is_confirmed=pl.col("is_confirmed") & pl.col("is_confirmed_right"),
            known_at=pl.max_horizontal("known_at", "known_at_right"),
        )
        .select(left.columns)
        for left, right in ((senders, receivers), (receivers, senders))
    )
