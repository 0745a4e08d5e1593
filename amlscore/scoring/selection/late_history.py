"""Detects late rows that are dated before the first run's start, where rows count as history."""

from datetime import date, datetime
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.scoring.selection.row_identity import LoadedRows, find_old_subset
from amlscore.scoring.state.scored_index import split_by_day
from amlscore.scoring.state.store import SCHEMAS, ScoringState


class LateHistory(NamedTuple):
    """The rows that were added before the start since the state recorded its history."""

    # The late rows, and all rows of the `unidentified_days`.
    row_indices: np.ndarray = np.empty(0, np.int64)
    unidentified_count: int = 0  # late rows that cannot be told from the other rows of their day
    unidentified_days: tuple[date, ...] = ()
    older_count: int = 0  # late rows before the first day that the state has a digest of


def find_late_history(rows: LoadedRows, state: ScoringState, loaded_since: datetime) -> LateHistory:
    """Compare the `rows` before the start of `state`, loaded from `loaded_since`, with it."""
    metadata = state.metadata
    if metadata.start is None or metadata.history_from is None:
        return LateHistory()
    digests = {day: digest for day, *digest in state.tables["history"].iter_rows()}
    first_day = min(digests, default=metadata.history_from.date())
    late_indices = [np.empty(0, np.int64)]
    unidentified = {}
    older_count = 0
    if loaded_since <= metadata.history_from:
        older_count = _count_rows_before(rows, metadata.history_from) - metadata.rows_before_history
    for day, span in split_by_day(_get_history_times(rows, metadata.start)):
        indices = np.arange(span.start, span.stop)
        row_count, key_sum = digests.get(day, (0, 0))
        if day < metadata.history_from.date():
            continue
        if day < first_day:  # the history was extended backwards
            older_count += len(indices)
        elif not row_count:
            late_indices.append(indices)
        elif len(indices) > row_count:
            subsets = rows.iter_old_subsets(indices)
            is_old = find_old_subset(rows.keys[indices], row_count, key_sum, subsets)
            if is_old is None:
                unidentified[day] = len(indices) - row_count
                late_indices.append(indices)
            else:
                late_indices.append(indices[~is_old])
    return LateHistory(
        row_indices=np.concatenate(late_indices),
        unidentified_count=sum(unidentified.values()),
        unidentified_days=tuple(unidentified),
        older_count=max(older_count, 0),
    )


def record_history(state: ScoringState, rows: LoadedRows, loaded_since: datetime) -> ScoringState:
    """Return `state` with the digests of the `rows` before its start, from `loaded_since` on."""
    start = state.metadata.start or datetime.min
    records = [
        (day, span.stop - span.start, int(rows.keys[span].sum()))
        for day, span in split_by_day(_get_history_times(rows, start))
        if day >= loaded_since.date()
    ]
    loaded = pl.DataFrame(records, SCHEMAS["history"], orient="row")
    earlier = state.tables["history"].filter(pl.col("day") < loaded_since.date())
    state = state.with_tables(history=pl.concat([earlier, loaded]))
    if loaded_since > (state.metadata.history_from or datetime.max):
        return state
    row_count = _count_rows_before(rows, loaded_since)
    return state.with_metadata(history_from=loaded_since, rows_before_history=row_count)


def _get_history_times(rows: LoadedRows, start: datetime) -> np.ndarray:
    return rows.times[: rows.times.searchsorted(np.datetime64(start))]


def _count_rows_before(rows: LoadedRows, timestamp: datetime) -> int:
    accounting = rows.transactions.row_accounting
    return (
        accounting.before.count
        + accounting.unread_before
        + len(_get_history_times(rows, timestamp))
    )
