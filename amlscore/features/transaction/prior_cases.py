"""Counts of an account's confirmed laundering transactions, from the time that each was known."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from amlscore.features.arrays import NONE
from amlscore.features.spec import FeatureSpec
from amlscore.runtime.segmented_table import SegmentedTable


@dataclass(frozen=True)
class CaseIndex:
    """One entry for each account of each confirmed row.

    An entry counts in [start_time, end_time): from just after it became known until the row leaves
    the lookback. Times are microseconds.
    """

    row_indices: np.ndarray
    accounts: np.ndarray
    start_times: np.ndarray
    end_times: np.ndarray

    @classmethod
    def build(
        cls, table: SegmentedTable, row_indices: np.ndarray, known_at: np.ndarray, spec: FeatureSpec
    ) -> Self:
        """Index the sorted `row_indices` of the encoded `table`. `known_at` is datetime64."""
        frame = table.take(row_indices, ["time", "sender", "receiver"])
        times, senders, receivers = (column.to_numpy() for column in frame)
        start_times = np.maximum(known_at.astype("datetime64[us]").view(np.int64), times) + 1
        end_times = np.maximum(times + spec.window_lengths.lookback, start_times)
        other_receivers = np.where(receivers == senders, NONE, receivers)
        accounts = np.concatenate([senders, other_receivers]).astype(np.int64)
        is_internal = accounts != NONE
        return cls(
            row_indices=np.tile(row_indices, 2)[is_internal],
            accounts=accounts[is_internal],
            start_times=np.tile(start_times, 2)[is_internal],
            end_times=np.tile(end_times, 2)[is_internal],
        )

    def count_cases(self, accounts: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the count for each account code at its time, or NaN for the code -1."""
        counts = np.where(accounts == NONE, np.nan, 0).astype(np.float32)
        has_cases = np.isin(accounts, self.accounts)
        accounts = accounts[has_cases].astype(np.int64)
        times = times[has_cases]
        started_counts = self._rank_events(self.start_times, accounts, times)
        counts[has_cases] = started_counts - self._rank_events(self.end_times, accounts, times)
        return counts

    def _rank_events(
        self, event_times: np.ndarray, accounts: np.ndarray, times: np.ndarray
    ) -> np.ndarray:
        """Count the entries whose (account, event time) sorts at or before each (account, time)."""
        unique_times = np.unique(event_times)
        event_keys = np.sort(self.accounts << 32 | unique_times.searchsorted(event_times, "right"))
        query_keys = accounts << 32 | unique_times.searchsorted(times, "right")
        return event_keys.searchsorted(query_keys, "right")
