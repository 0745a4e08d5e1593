"""Classifies loaded rows against the scored ones: repeats, corrections and new payments.

`ingest.deduplication.versions` defines the three. A repeat of any scored version is skipped, and
so is a transfer whose contra entry was scored. Corrections and new payments are unscored.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.ingest.deduplication.versions import MAX_REDATING, match_versions
from amlscore.ingest.transactions import Transactions
from amlscore.reports.manifest import UnmatchedDay
from amlscore.scoring.state.scored_index import (
    UNKNOWN_CONTENT,
    DayDigest,
    ScoredIndex,
    compute_version_ids,
    mask_members,
    split_by_day,
)

_BATCH_SIZE = 1 << 20


class LoadedRows:
    """The identity of each row of `transactions`. `is_file_changed` has a flag for each file."""

    def __init__(self, transactions: Transactions, is_file_changed: np.ndarray) -> None:
        self.transactions = transactions
        self._is_file_changed = is_file_changed
        table = transactions.table
        self.times = np.empty(len(table), "M8[us]")
        self.keys = np.empty(len(self.times), np.uint64)
        self.is_input = np.zeros(len(self.times), bool)
        arrays = {"timestamp": self.times, "key": self.keys}
        if any(file.is_input for file in transactions.files):
            arrays["is_input"] = self.is_input
        for start, chunk in table.iter_segments(list(arrays)):
            for name, array in arrays.items():
                array[start : start + chunk.height] = chunk[name].to_numpy()
        self._content_hashes = np.zeros(len(self.times), np.uint64)
        self._field_hashes = np.zeros(len(self.times), np.uint64)

    def get_signatures(self, indices: np.ndarray) -> pl.DataFrame:
        """Return the signatures of the rows at the sorted `indices`. Each is computed once."""
        missing = indices[self._content_hashes[indices] == UNKNOWN_CONTENT]
        for start in range(0, len(missing), _BATCH_SIZE):
            batch = missing[start : start + _BATCH_SIZE]
            signatures = self.transactions.compute_signatures(batch)
            self._content_hashes[batch] = signatures["content_hash"].to_numpy()
            self._field_hashes[batch] = signatures["field_hashes"].to_numpy()
        return pl.DataFrame(
            {
                "key": self.keys[indices],
                "timestamp": self.times[indices],
                "content_hash": self._content_hashes[indices],
                "field_hashes": self._field_hashes[indices],
            }
        )

    def iter_old_subsets(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        """Yield masks over `indices` that may select the rows which an earlier run saw."""
        yield np.ones(len(indices), bool)
        yield ~self.is_input[indices]
        yield self.is_input[indices]
        yield ~self._is_file_changed[self.transactions.get_file_indices(indices)]

    def find_day(self, day: date) -> slice:
        """Return the slice of the rows of `day`."""
        bounds = np.datetime64(day) + np.array([0, 1], "m8[D]")
        return slice(*self.times.searchsorted(bounds.astype(self.times.dtype)))


def find_old_subset(
    keys: np.ndarray, row_count: int, key_sum: int, candidates: Iterable[np.ndarray]
) -> np.ndarray | None:
    """Return a mask of `row_count` of the `keys` that add up to `key_sum`, or None.

    It is one of the masks `candidates`, or it leaves out a single key.
    """
    if len(keys) == row_count + 1:
        is_old = keys != np.uint64((int(keys.sum()) - key_sum) % 2**64)
        if is_old.sum() == row_count:
            return is_old
    for is_old in candidates:
        if is_old.sum() == row_count and int(keys[is_old].sum()) == key_sum:
            return is_old
    return None


class Replacement(NamedTuple):
    """The loaded rows at `row_indices` supersede the stored rows of `day` with `version_ids`."""

    day: date
    row_indices: np.ndarray
    version_ids: np.ndarray


@dataclass
class RowClassifier:
    """Fills its masks, which are aligned with `rows`, for the rows where `is_in_scope`.

    Contents are compared from the day `changed_from` on: earlier rows are in unchanged files.
    With `rescore_unmatched`, the rows of a day that cannot be matched count as unscored.
    """

    rows: LoadedRows
    scored: ScoredIndex
    is_in_scope: np.ndarray
    changed_from: date
    loaded_period: tuple[datetime, datetime]
    rescore_unmatched: bool = False
    is_unscored: np.ndarray = field(init=False)
    is_correction: np.ndarray = field(init=False)
    is_refreshed: np.ndarray = field(init=False)  # not to be scored, but to be stored anew
    replacements: list[Replacement] = field(default_factory=list)
    reset_days: set[date] = field(default_factory=set)
    unmatched_days: list[UnmatchedDay] = field(default_factory=list)
    _missing_rows: dict[date, pl.DataFrame] = field(default_factory=dict)  # scored, not loaded

    def classify_rows(self) -> None:
        """Fill the masks, `replacements`, `reset_days` and `unmatched_days`."""
        self.is_unscored = self.is_in_scope.copy()
        self.is_correction = np.zeros_like(self.is_in_scope)
        self.is_refreshed = np.zeros_like(self.is_in_scope)
        compared_days = []
        for day, span in split_by_day(self.rows.times):
            digest = self.scored.days.get(day)
            if digest is None or not self.is_in_scope[span].any():
                continue
            indices = np.arange(span.start, span.stop)
            if digest.generation is None:
                self._match_digest(day, digest, indices)
            elif day < self.changed_from and digest.content_sum and self._has_scored_keys(day):
                self.is_unscored[span] = False
            else:
                compared_days.append((day, indices))
        for day, indices in _hash_in_batches(self.rows, compared_days):
            self._match_key_file(day, indices)
        if self.scored.days and (self.is_unscored.any() or self.is_refreshed.any()):
            self._skip_contra_entries()
            self._match_corrections()

    def _has_scored_keys(self, day: date) -> bool:
        keys = self.rows.keys[self.rows.find_day(day)]
        digest = self.scored.days[day]
        return (len(keys), int(keys.sum())) == (digest.row_count, digest.key_sum)

    def _match_key_file(self, day: date, indices: np.ndarray) -> None:
        """Look up the rows at `indices`, which are all rows of `day`, in its key file."""
        signatures = self.rows.get_signatures(indices)
        content_sum = int(signatures["content_hash"].to_numpy().sum())
        if self._has_scored_keys(day) and content_sum == self.scored.days[day].content_sum:
            self.is_unscored[indices] = False
            return
        version_ids = compute_version_ids(signatures)
        stored = self.scored.read_rows(day)
        stored_ids = compute_version_ids(stored)
        is_superseded = stored["is_superseded"].to_numpy()
        is_unknown = (stored["content_hash"] == UNKNOWN_CONTENT).to_numpy()
        keys = self.rows.keys[indices]
        is_migrated = mask_members(keys, stored_ids[is_unknown])
        is_outdated = is_migrated | mask_members(version_ids, stored_ids[is_superseded])
        self.is_unscored[indices[is_outdated | mask_members(version_ids, stored_ids)]] = False
        self.is_refreshed[indices] = is_outdated
        self.replacements.append(Replacement(day, indices[is_migrated], keys[is_migrated]))
        is_missing = ~(is_superseded | is_unknown | mask_members(stored_ids, version_ids))
        self._missing_rows[day] = stored.filter(is_missing)

    def _match_digest(self, day: date, digest: DayDigest, indices: np.ndarray) -> None:
        """A row before the first or after the last scored row of its day is unscored."""
        times = self.rows.times[indices]
        indices = indices[(times >= digest.first) & (times <= digest.last)]
        if not self.is_in_scope[indices].any():
            return
        subsets = self.rows.iter_old_subsets(indices)
        is_old = find_old_subset(self.rows.keys[indices], digest.row_count, digest.key_sum, subsets)
        if is_old is not None and self._match_contents(day, digest, indices[is_old]):
            return
        if self.rescore_unmatched:
            self.reset_days.add(day)
            self.is_refreshed[indices] = ~self.is_in_scope[indices]
            return
        self.is_unscored[indices] = False
        is_truncated = day < self.changed_from or self.loaded_period[1] < digest.last
        if len(indices) >= digest.row_count or not is_truncated:
            self.unmatched_days.append(
                UnmatchedDay(day=day, current_count=len(indices), scored_count=digest.row_count)
            )

    def _match_contents(self, day: date, digest: DayDigest, indices: np.ndarray) -> bool:
        """Return whether at most one of the rows at `indices`, the scored keys, has changed.

        If one content hash changed by d, the content sum changes by d and the product sum by
        key * d, which identifies the key.
        """
        if day < self.changed_from or digest.content_sum is None or digest.product_sum is None:
            self.is_unscored[indices] = False
            return True
        keys = self.rows.keys[indices]
        hashes = self.rows.get_signatures(indices)["content_hash"].to_numpy()
        content_change = np.uint64((int(hashes.sum()) - digest.content_sum) % 2**64)
        product_change = np.uint64((int(keys @ hashes) - digest.product_sum) % 2**64)
        is_changed = np.zeros(len(indices), bool)
        if content_change:
            is_changed = keys * content_change == product_change
            if is_changed.sum() != 1:
                return False
            if self.is_in_scope[indices[is_changed]].all():
                self.reset_days.add(day)
                self.is_refreshed[indices] = ~is_changed
        self.is_unscored[indices[~is_changed]] = False
        self.is_correction[indices] = is_changed
        return True

    def _skip_contra_entries(self) -> None:
        """A late first entry displaces the second one in the table, which may have been scored."""
        entries = self.rows.transactions.contra_entries
        indices = entries["row"].to_numpy()
        is_distinct = entries["key"].to_numpy() != self.rows.keys[indices]
        is_distinct |= entries["timestamp"].to_numpy() != self.rows.times[indices]
        entries = entries.filter(is_distinct & self.is_unscored[indices]).sort("timestamp")
        key_files = self.scored.key_files
        for day, span in split_by_day(entries["timestamp"].to_numpy()):
            if day not in key_files:
                continue
            is_same_time = pl.col("timestamp") == pl.col("timestamp_right")
            is_match = is_same_time | (pl.col("content_hash") == UNKNOWN_CONTENT)
            matches = entries[span].join(self.scored.read_rows(day), on="key")
            matches = matches.filter(is_match, ~pl.col("is_superseded"))
            indices = matches["row"].to_numpy()
            self.is_unscored[indices] = False
            self.is_refreshed[indices] = True
            self.replacements.append(Replacement(day, indices, compute_version_ids(matches)))

    def _match_corrections(self) -> None:
        """Pair the unscored rows with scored ones that are no longer among the loaded rows."""
        indices = np.flatnonzero(self.is_unscored | self.is_refreshed)
        days = [day for day, _ in split_by_day(self.rows.times[indices])]
        frames = [
            self._find_missing_rows(day)
            for day in self.scored.key_files
            if any(abs(day - other) <= MAX_REDATING for other in days)
        ]
        if not any(frame.height for frame in frames):
            return
        missing = pl.concat(frame for frame in frames if frame.height)
        indices = indices[mask_members(self.rows.keys[indices], missing["key"].to_numpy())]
        matches = match_versions(self.rows.get_signatures(indices), missing)
        indices = indices[matches["known_index"].is_not_null().to_numpy()]
        self.is_correction[indices] = True
        replaced = missing[matches["known_index"].drop_nulls()].with_columns(row=indices)
        replaced = replaced.sort("timestamp")
        for day, span in split_by_day(replaced["timestamp"].to_numpy()):
            version_ids = compute_version_ids(replaced[span])
            self.replacements.append(
                Replacement(day, replaced["row"][span].to_numpy(), version_ids)
            )

    def _find_missing_rows(self, day: date) -> pl.DataFrame:
        if day in self._missing_rows:
            return self._missing_rows[day]
        is_loaded = self.loaded_period[0].date() <= day <= self.loaded_period[1].date()
        if not is_loaded or self._has_scored_keys(day):
            return pl.DataFrame()
        stored = self.scored.read_rows(day)
        stored = stored.filter(~pl.col("is_superseded"), pl.col("content_hash") != UNKNOWN_CONTENT)
        loaded_keys = self.rows.keys[self.rows.find_day(day)]
        return stored.filter(~mask_members(stored["key"].to_numpy(), loaded_keys))


def _hash_in_batches(
    rows: LoadedRows, days: list[tuple[date, np.ndarray]]
) -> Iterator[tuple[date, np.ndarray]]:
    """Yield `days` with their signatures cached: each computation has a fixed cost."""
    batch: list[tuple[date, np.ndarray]] = []
    for index, day in enumerate(days):
        batch.append(day)
        if index == len(days) - 1 or sum(len(indices) for _, indices in batch) >= _BATCH_SIZE:
            rows.get_signatures(np.concatenate([indices for _, indices in batch]))
            yield from batch
            batch = []
