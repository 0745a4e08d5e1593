"""Builds the state that follows a run's row selection."""

from collections import defaultdict
from dataclasses import replace
from datetime import date, datetime

import numpy as np
import polars as pl

from amlscore.scoring.selection.late_history import record_history
from amlscore.scoring.selection.requirements import get_day_start
from amlscore.scoring.selection.row_selection import RowSelection, ScoreRequest
from amlscore.scoring.state.file_tracking import count_rows_after, describe_files
from amlscore.scoring.state.scored_index import DayUpdate, split_by_day
from amlscore.scoring.state.store import SCHEMAS, ScoringState

# A run that scores nothing is not committed for a change in these fields alone, because the age
# of ledger.json is what reveals a feed that exports the same rows every night.
_PROGRESS_FIELDS = {"generation", "open_from", "data_end", "rows_after_end", "current_time"}


def build_next_state(
    previous: ScoringState, selection: RowSelection, request: ScoreRequest, remember_days: int
) -> ScoringState:
    """Return the generation after `previous`, in which the rows of `selection` are scored.

    Its key files are written at once; `remember_days` is the number of days that keep one.
    """
    metadata = previous.metadata
    current_time = selection.transactions.current_time
    if current_time is None or not request.has_default_start or request.as_of:
        current_time = max(filter(None, (current_time, metadata.current_time)), default=None)
    scored = previous.scored.apply_updates(
        _collect_day_updates(selection),
        reset_days=selection.classifier.reset_days,
        generation=metadata.generation + 1,
        remember_days=remember_days,
        current_day=current_time.date() if current_time else date.max,
    )
    start = metadata.start or selection.default_start
    state = (
        replace(previous, scored=scored)
        .with_tables(
            waiting=_collect_waiting_rows(selection, request, scored.retained_from),
            unmatched=pl.DataFrame(selection.unmatched_days, SCHEMAS["unmatched"], orient="row"),
        )
        .with_metadata(
            generation=metadata.generation + 1,
            current_time=current_time,
            start=start,
            open_from=metadata.open_from or start,
        )
    )
    is_complete = _covers_default_period(previous, request)
    if is_complete:
        state = _record_sources(state, selection, request)
    start = state.metadata.start or start
    is_history_loaded = selection.loaded_since < start <= (request.as_of or datetime.max)
    if is_history_loaded and (is_complete or metadata.history_from is None):
        examined_from = selection.loaded_since
        if request.since and metadata.history_from and metadata.history_from < get_day_start(start):
            examined_from = get_day_start(
                start
            )  # late rows before --since are left for a later run
        state = record_history(state, selection.classifier.rows, examined_from)
    return state


def has_material_changes(previous: ScoringState, state: ScoringState) -> bool:
    """Return whether later runs need `state`, which follows `previous` with no row scored."""
    old_fields = previous.metadata.model_dump(exclude=_PROGRESS_FIELDS)
    if previous.metadata.format_version == 1 or previous.scored.days != state.scored.days:
        return True
    if old_fields != state.metadata.model_dump(exclude=_PROGRESS_FIELDS):
        return True
    names = SCHEMAS.keys() - {"sources"}
    return not all(previous.tables[name].equals(state.tables[name]) for name in names)


def _collect_day_updates(selection: RowSelection) -> dict[date, DayUpdate]:
    classifier = selection.classifier
    rows = classifier.rows
    is_recorded = classifier.is_refreshed.copy()
    is_recorded[selection.rows] = True
    recorded = np.flatnonzero(is_recorded)
    spans = dict(split_by_day(rows.times[recorded]))
    replaced = defaultdict(list)
    for day, row_indices, version_ids in classifier.replacements:
        if is_recorded[row_indices].any():
            replaced[day].append(version_ids[is_recorded[row_indices]])
    signatures = rows.get_signatures(recorded)
    updates = {}
    for day in sorted({*spans, *replaced}):
        updates[day] = DayUpdate(
            added=signatures[spans.get(day, slice(0, 0))],
            replaced=np.concatenate([np.empty(0, np.uint64), *replaced[day]]),
        )
    return updates


def _collect_waiting_rows(
    selection: RowSelection, request: ScoreRequest, retained_from: datetime | None
) -> pl.DataFrame:
    """An absent row of an --input file stays listed, because no later run would look for it."""
    rows = selection.classifier.rows
    indices = selection.waiting_rows
    waiting = rows.get_signatures(indices).with_columns(is_input=rows.is_input[indices])
    timestamp = pl.col("timestamp")
    is_expected = pl.col("is_input").fill_null(True) & (
        timestamp >= (retained_from or datetime.min)
    )
    absent = selection.absent_waiting_rows.filter(
        is_expected | (timestamp > (request.as_of or datetime.max))
    )
    return pl.concat([waiting, absent])


def _covers_default_period(state: ScoringState, request: ScoreRequest) -> bool:
    """Return whether runs without --since and --input may rely on what this run examined."""
    metadata = state.metadata
    if request.inputs:
        return False
    if metadata.start is None or metadata.open_from is None:
        return True
    is_from_start = request.since is None or request.since <= metadata.start
    return is_from_start and (request.as_of is None or request.as_of >= metadata.open_from)


def _record_sources(
    state: ScoringState, selection: RowSelection, request: ScoreRequest
) -> ScoringState:
    """Record the input files as examined, and advance `open_from` as far as is safe."""
    transactions = selection.transactions
    start = min(state.metadata.start or selection.start, selection.start)
    limits = [state.scored.retained_from or start, request.as_of]
    if len(selection.waiting_rows):
        limits.append(selection.get_timestamp(selection.waiting_rows[0]))
    if current_time := transactions.current_time:
        limits.append(get_day_start(current_time))
    state = state.with_metadata(start=start, open_from=max(start, min(filter(None, limits))))

    latest = state.scored.get_latest_time(state.metadata.current_time)
    skips_later_rows = request.as_of and latest and request.as_of < latest
    skips_earlier_rows = request.since and state.metadata.history_from
    if skips_later_rows or skips_earlier_rows:
        return state  # the files still count as changed, so that a later run compares those rows
    state = state.with_tables(sources=describe_files(transactions.files))
    if current_time is None:
        return state
    row_count = count_rows_after(transactions, current_time)
    return state.with_metadata(data_end=current_time, rows_after_end=row_count)
