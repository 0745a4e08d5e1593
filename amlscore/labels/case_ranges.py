"""Match cases on accounts to transactions, in memory that is linear in rows plus cases.

A join would hold every pair of a row and a case of its account, which is quadratic on a hub.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl


@dataclass(frozen=True)
class CaseRanges:
    """Case `i` covers the transactions `rows[starts[i]:ends[i]]`."""

    rows: np.ndarray  # row indices, sorted by account and then by time
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def from_cases(cls, transactions: pl.LazyFrame, party: str, cases: pl.DataFrame) -> Self:
        """Index the transactions of the accounts that have cases.

        `transactions` has `row`, `timestamp` and the account column `party`. `cases` has
        `account`, and the inclusive bounds `start` and `end`, which are null for no bound.
        """
        accounts = pl.Enum(cases["account"].unique())
        frame = (
            transactions.with_columns(pl.col(party).cast(accounts, strict=False).to_physical())
            .sort("timestamp", "row")
            .collect()
        )
        times = frame["timestamp"].to_physical().to_numpy()
        stride = len(times) + 1
        # A key is an account's code and a position in time order, so a case is a range of keys.
        keys = np.sort(frame[party].cast(pl.Int64).to_numpy() * stride + np.arange(len(times)))
        offsets = cases["account"].cast(accounts).to_physical().cast(pl.Int64).to_numpy() * stride
        limits = np.iinfo(np.int64)
        start_times = cases["start"].to_physical().fill_null(limits.min).to_numpy()
        end_times = cases["end"].to_physical().fill_null(limits.max).to_numpy()
        return cls(
            rows=frame["row"].to_numpy()[keys % stride],
            starts=keys.searchsorted(offsets + times.searchsorted(start_times, "left")),
            ends=keys.searchsorted(offsets + times.searchsorted(end_times, "right")),
        )

    def list_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the case index and the row index of every match. Overlaps make this quadratic."""
        lengths = self.ends - self.starts
        offsets = (self.starts - (lengths.cumsum() - lengths)).repeat(lengths)
        case_indices = np.arange(len(lengths)).repeat(lengths)
        return case_indices, self.rows[offsets + np.arange(len(offsets))]

    def find_first_cases(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the covered row indices, and for each the lowest index of a case that covers it.

        Each range is the union of two blocks whose length is a power of two. At each level,
        `first_case[i]` applies to the block that starts at `i`, and is passed on to its halves.
        """
        case_count = len(self.starts)
        first_case = np.full(len(self.rows), case_count)
        levels = np.frexp(self.ends - self.starts)[1] - 1  # -1 for an empty range
        for level in range(levels.max(initial=-1), -1, -1):
            length = 1 << level
            first_case[length:] = np.minimum(first_case[length:], first_case[:-length])
            case_indices = np.flatnonzero(levels == level)
            np.minimum.at(first_case, self.starts[case_indices], case_indices)
            np.minimum.at(first_case, self.ends[case_indices] - length, case_indices)
        is_covered = first_case < case_count
        return self.rows[is_covered], first_case[is_covered]

    def contains_any_row(self, row_indices: np.ndarray) -> np.ndarray:
        """Return for each case whether it covers at least one of `row_indices`."""
        counts = np.r_[0, np.isin(self.rows, row_indices).cumsum()]
        return counts[self.ends] > counts[self.starts]
