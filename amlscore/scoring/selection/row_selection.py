"""Selects the rows that a run scores, and loads the shortest period that covers their history."""

from dataclasses import dataclass
from datetime import date, datetime, time
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.core.errors import ConfigError
from amlscore.core.time_units import ONE_MICROSECOND
from amlscore.ingest.deduplication.versions import match_versions
from amlscore.ingest.loader import load_transactions
from amlscore.ingest.prepared.cache import ChunkCache
from amlscore.ingest.settings import DataSettings
from amlscore.ingest.transactions import Transactions
from amlscore.reports.manifest import UnmatchedDay
from amlscore.runtime.segmented_table import SegmentedTable
from amlscore.runtime.workspace import Workspace
from amlscore.scoring.selection.late_history import LateHistory, find_late_history
from amlscore.scoring.selection.requirements import InputRequirements, get_day_start
from amlscore.scoring.selection.row_identity import LoadedRows, RowClassifier
from amlscore.scoring.state.file_tracking import (
    find_changed_files,
    find_earliest_addition,
    find_earliest_change,
    get_earliest_time,
)
from amlscore.scoring.state.scored_index import mask_members, split_by_day
from amlscore.scoring.state.store import ScoringState

_MAX_STRAY_ROWS = 20  # up to so many rows after --as-of do not prove the data complete until then


class ScoreRequest(NamedTuple):
    """The options of `run_scoring` that decide which rows are scored."""

    inputs: tuple[Path, ...] = ()
    since: datetime | None = None
    as_of: datetime | None = None
    rescore_unmatched: bool = False

    @property
    def has_default_start(self) -> bool:
        return not (self.inputs or self.since)


@dataclass(frozen=True)
class RowSelection:
    """The loaded rows by status. Arrays of rows are sorted indices into `transactions.table`."""

    transactions: Transactions
    start: datetime  # rows from this time on were considered
    default_start: datetime  # of runs without --since and --input, if this is the first run
    loaded_since: datetime
    rows: np.ndarray  # to be scored now
    waiting_rows: np.ndarray  # unscored, but their follow-up has not ended
    new_rows: np.ndarray  # those of `rows` and `waiting_rows` that no earlier run has seen
    absent_waiting_rows: pl.DataFrame  # of earlier runs, and no longer in the input
    unmatched_days: list[UnmatchedDay]
    late_history: LateHistory
    classifier: RowClassifier

    def get_timestamp(self, row: int) -> datetime:
        return self.classifier.rows.times[row].item()

    @cached_property
    def first_stray_row(self) -> int:
        """This row and all later ones are dated after the current time of the data."""
        return len(self.transactions.table) - len(self.transactions.stray_rows)

    @property
    def complete_current_time(self) -> datetime | None:
        """The current time of the data, or None if --as-of hides later rows."""
        accounting = self.transactions.row_accounting
        if accounting.after.count or accounting.unread_after:
            return None
        return self.transactions.current_time

    @property
    def regular_rows(self) -> np.ndarray:
        """The rows to be scored, without the stray ones."""
        return self.rows[: self.rows.searchsorted(self.first_stray_row)]

    @cached_property
    def corrected_rows(self) -> np.ndarray:
        """The rows to be scored that replace a scored row."""
        return self.rows[self.classifier.is_correction[self.rows]]

    @cached_property
    def days(self) -> list[date]:
        """The days that have a regular row."""
        return [day for day, _ in split_by_day(self.classifier.rows.times[self.regular_rows])]

    @property
    def period(self) -> tuple[datetime, datetime]:
        """The times of the first and the last row to be scored. Stray rows count only if alone."""
        rows = self.regular_rows if len(self.regular_rows) else self.rows
        return self.get_timestamp(rows[0]), self.get_timestamp(rows[-1])

    @property
    def data_start(self) -> datetime:
        """A lower bound of the times of all rows, loaded or not."""
        return min(map(get_earliest_time, self.transactions.files))


def select_unscored_rows(
    data: DataSettings,
    workspace: Workspace,
    requirements: InputRequirements,
    state: ScoringState,
    request: ScoreRequest,
    cache: ChunkCache | None = None,
) -> RowSelection:
    """Load the transactions, and select those that `request` covers and `state` has not scored.

    The input is loaded once, and again from an earlier time only if it has late rows.
    """
    load_period = partial(
        load_transactions,
        data,
        workspace,
        labels=requirements.uses_labels,
        inputs=request.inputs,
        until=request.as_of,
        cache=cache,
    )
    select_rows = partial(_select_rows, state=state, request=request, requirements=requirements)
    if not requirements.uses_timestamps:
        _check_no_period(request, "this model has none")
        return select_rows(load_period(), datetime.min, datetime.min)

    start = request.since or state.metadata.open_from or _get_first_unseen_time(requirements)
    if request.has_default_start:
        start = min([start, *(get_day_start(day) for day in state.tables["unmatched"]["day"])])
    since = _estimate_load_start(start, requirements, state, request)
    transactions = load_period(since=since)
    if "timestamp" not in transactions.fields and requirements.trained_until is None:
        _check_no_period(request, "the input has none")
        return select_rows(transactions, datetime.min, datetime.min)

    required_since = since
    if request.inputs and not request.since:
        start = min(get_earliest_time(file) for file in transactions.files if file.is_input)
        if start < since:
            required_since = requirements.get_load_start(start)
    elif state.metadata.start and not request.since:
        earliest = min(start, find_earliest_addition(transactions, state))
        start = max(earliest, state.metadata.start)
        history_from = state.metadata.history_from or requirements.get_load_start(
            state.metadata.start
        )
        if earliest < since:
            required_since = max(requirements.get_load_start(earliest), history_from)
    if required_since < since:
        del transactions
        since = required_since
        transactions = load_period(since=since)
    selection = select_rows(transactions, start, since)

    if len(selection.rows):
        required_since = requirements.get_load_start(selection.get_timestamp(selection.rows[0]))
        if required_since < since and selection.data_start < since:
            del selection, transactions
            return select_rows(load_period(since=required_since), start, required_since)
    return selection


def _check_no_period(request: ScoreRequest, cause: str) -> None:
    if request.since or request.as_of:
        raise ConfigError(f"--since and --as-of need timestamps, and {cause}.")


def _get_first_unseen_time(requirements: InputRequirements) -> datetime:
    """Return the first time after the training data. Without a model, all rows are unseen."""
    if requirements.trained_until is None:
        return datetime.min
    return requirements.trained_until + ONE_MICROSECOND


def find_matching_rows(table: SegmentedTable, condition: pl.Expr) -> np.ndarray:
    """Return the sorted indices of the rows of `table` that satisfy `condition`."""
    matches = table.scan().with_row_index("row").filter(condition).select("row")
    return matches.collect().to_series().to_numpy().astype(np.int64)


def _estimate_load_start(
    start: datetime, requirements: InputRequirements, state: ScoringState, request: ScoreRequest
) -> datetime:
    """Return the time from which to load if there are no late rows after `start`."""
    latest = state.scored.get_latest_time(state.metadata.current_time)
    first = request.since or max(start, latest or start)
    first = min([first, *state.tables["waiting"]["timestamp"].bottom_k(1)])
    since = requirements.get_load_start(first)
    return since if request.inputs else min(since, get_day_start(start))


def _select_rows(
    transactions: Transactions,
    start: datetime,
    loaded_since: datetime,
    *,
    state: ScoringState,
    request: ScoreRequest,
    requirements: InputRequirements,
) -> RowSelection:
    """Select the unscored rows from `start` on, and those that earlier runs left waiting."""
    rows = LoadedRows(transactions, find_changed_files(transactions.files, state))
    is_in_scope = rows.times >= np.datetime64(start)
    late_history = LateHistory()
    changed_from = datetime.min
    if request.inputs:
        is_in_scope &= rows.is_input
    elif request.has_default_start:
        changed_from = find_earliest_change(transactions, state)
        if _is_history_loaded(state, request) and changed_from < (state.metadata.start or start):
            late_history = find_late_history(rows, state, loaded_since)
        is_in_scope[late_history.row_indices] = True
        _include_scored_history(is_in_scope, rows, state, start, changed_from.date())
    was_waiting, absent = _match_waiting_rows(rows, state.tables["waiting"])
    is_in_scope |= was_waiting

    recorded_days = [UnmatchedDay(*record) for record in state.tables["unmatched"].iter_rows()]
    open_days = [unmatched.day for unmatched in recorded_days]
    open_days += state.tables["waiting"]["timestamp"].dt.date().bottom_k(1).to_list()
    classifier = RowClassifier(
        rows=rows,
        scored=state.scored,
        is_in_scope=is_in_scope,
        changed_from=min([changed_from.date(), *open_days]),
        loaded_period=(loaded_since, request.as_of or datetime.max),
        rescore_unmatched=request.rescore_unmatched,
    )
    classifier.classify_rows()

    unscored = np.flatnonzero(classifier.is_unscored)
    is_waiting = _find_waiting_rows(rows.times[unscored], transactions, request, requirements)
    return RowSelection(
        transactions=transactions,
        start=start,
        default_start=_get_default_start(transactions, request, requirements),
        loaded_since=loaded_since,
        rows=unscored[~is_waiting],
        waiting_rows=unscored[is_waiting],
        new_rows=unscored[~was_waiting[unscored]],
        absent_waiting_rows=absent,
        unmatched_days=_merge_unmatched_days(recorded_days, classifier, request),
        late_history=late_history,
        classifier=classifier,
    )


def _is_history_loaded(state: ScoringState, request: ScoreRequest) -> bool:
    return (request.as_of or datetime.max) >= (state.metadata.start or datetime.min)


def _get_default_start(
    transactions: Transactions, request: ScoreRequest, requirements: InputRequirements
) -> datetime:
    """A --since past the end of the data must not exclude the days that are still to come."""
    if request.since is None:
        return _get_first_unseen_time(requirements)
    data_end = transactions.current_time or requirements.trained_until
    if data_end is None:
        return datetime.min
    return min(request.since, data_end + ONE_MICROSECOND)


def _include_scored_history(
    is_in_scope: np.ndarray,
    rows: LoadedRows,
    state: ScoringState,
    start: datetime,
    changed_from: date,
) -> None:
    """Set `is_in_scope` for scored rows before `start`, which may have been corrected."""
    for day in state.scored.key_files:
        span = rows.find_day(day) if changed_from <= day <= start.date() else slice(0, 0)
        if span.start < span.stop:
            scored_keys = state.scored.read_rows(day)["key"].to_numpy()
            is_in_scope[span] |= mask_members(rows.keys[span], scored_keys)


def _match_waiting_rows(rows: LoadedRows, waiting: pl.DataFrame) -> tuple[np.ndarray, pl.DataFrame]:
    """Return a mask of the `rows` in the state table `waiting`, and its rows that are absent."""
    is_waiting = np.zeros(len(rows.keys), bool)
    if waiting.is_empty():
        return is_waiting, waiting
    first_index = rows.times.searchsorted(waiting["timestamp"].to_numpy().min())
    loaded = pl.DataFrame({"key": rows.keys[first_index:], "timestamp": rows.times[first_index:]})
    loaded = loaded.with_columns(row=np.arange(first_index, len(rows.keys)))
    loaded = pl.concat([loaded, rows.transactions.contra_entries.select(loaded.columns)])
    identity = ["key", "timestamp"]
    is_waiting[loaded.join(waiting, on=identity, how="semi")["row"].to_numpy()] = True
    absent = waiting.join(loaded, on=identity, how="anti", maintain_order="left")
    if absent.is_empty():
        return is_waiting, absent

    # The time of a row may have been corrected while it waited.
    indices = np.flatnonzero(mask_members(rows.keys, absent["key"].to_numpy()) & ~is_waiting)
    absent_indices = match_versions(rows.get_signatures(indices), absent)["known_index"]
    is_waiting[indices[absent_indices.is_not_null().to_numpy()]] = True
    is_matched = pl.int_range(pl.len()).is_in(absent_indices.cast(pl.Int64).implode())
    return is_waiting, absent.filter(~is_matched)


def _find_waiting_rows(
    times: np.ndarray,
    transactions: Transactions,
    request: ScoreRequest,
    requirements: InputRequirements,
) -> np.ndarray:
    """Return a mask of the `times` in their follow-up. A stray row would wait indefinitely."""
    current_time = transactions.current_time
    if not requirements.follow_up or current_time is None:
        return np.zeros(len(times), bool)
    complete_until = current_time
    if request.as_of:
        # --as-of does not make days complete that the input has not reached.
        complete_until = min(request.as_of, datetime.combine(current_time, time.max))
        accounting = transactions.row_accounting
        if accounting.after.count + accounting.unread_after > _MAX_STRAY_ROWS:
            complete_until = request.as_of
    last_eligible_time = np.datetime64(complete_until) - np.timedelta64(requirements.follow_up)
    return (times > last_eligible_time) & (times <= np.datetime64(current_time))


def _merge_unmatched_days(
    recorded_days: list[UnmatchedDay], classifier: RowClassifier, request: ScoreRequest
) -> list[UnmatchedDay]:
    """A recorded day stays unmatched until a run has examined all of its rows again."""
    merged = {}
    for unmatched in recorded_days:
        span = classifier.rows.find_day(unmatched.day)
        is_loaded = datetime.combine(unmatched.day, time.max) <= (request.as_of or datetime.max)
        is_covered = span.start < span.stop and classifier.is_in_scope[span].all()
        is_examined = is_loaded and (request.has_default_start or is_covered)
        if not is_examined and unmatched.day not in classifier.reset_days:
            merged[unmatched.day] = unmatched
    merged |= {unmatched.day: unmatched for unmatched in classifier.unmatched_days}
    return sorted(merged.values())
