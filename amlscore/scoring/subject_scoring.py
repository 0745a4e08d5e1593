"""Computes the subject scores of a run from its transaction scores and those of earlier runs."""

import math
from datetime import date, timedelta
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.alerts.parties import (
    SIDES,
    PartyDirectory,
    extract_party_id,
    extract_party_type,
    is_subject,
)
from amlscore.model.model import Model
from amlscore.model.subject_scores import (
    DaySummaries,
    SubjectScorer,
    compute_window_statistics,
    convert_to_log_odds,
)
from amlscore.runtime.segmented_table import SegmentedTable
from amlscore.runtime.workspace import Workspace
from amlscore.scoring.selection.row_identity import LoadedRows
from amlscore.scoring.state.score_history import UNSCORED, ScoreHistory
from amlscore.scoring.state.scored_index import split_by_day
from amlscore.scoring.state.store import ScoringState

SUBJECT_SCORES_SCHEMA = pl.Schema(
    {"subject_type": pl.String(), "subject": pl.String(), "date": pl.Date(), "score": pl.Float64()}
)
_NO_SUBJECT = -1
_BYTES_PER_POSTING = 250  # the peak while a partition is pooled, including its result
_MEMORY_FRACTION = 0.3


class _WindowRows(NamedTuple):
    """The loaded rows in the pooling windows of a run, in time order."""

    subject_indices: np.ndarray  # int32 (row, side), or _NO_SUBJECT
    days: np.ndarray  # int32 (row,): days since 1970-01-01
    log_odds: np.ndarray  # int32 (row,): fixed point, or UNSCORED
    is_new: np.ndarray  # bool (row,): scored by this run


def score_subjects(
    loaded: LoadedRows,
    rows: np.ndarray,
    scores: np.ndarray,
    *,
    model: Model,
    directory: PartyDirectory,
    state: ScoringState,
    remember_days: int,
    workspace: Workspace,
) -> tuple[pl.LazyFrame, ScoringState]:
    """Return the score of each subject on each day of its `rows`, and `state` with `scores`.

    `rows` are the sorted indices into `loaded` that this run scored, and `directory` maps accounts
    to subjects. `state` is the run's uncommitted generation. The frame has
    `SUBJECT_SCORES_SCHEMA`, is sorted by subject and date, and is valid while `workspace` is open.
    """
    scorer = model.subject_scorer
    first_day = loaded.times[rows[0]].astype("M8[D]") - np.timedelta64(scorer.window_days - 1, "D")
    end_day = loaded.times[rows[-1]].astype("M8[D]") + np.timedelta64(1, "D")
    start, stop = loaded.times.searchsorted(np.array([first_day, end_day], loaded.times.dtype))
    keys = loaded.keys[start:stop]
    times = loaded.times[start:stop]
    is_new = np.zeros(stop - start, bool)
    is_new[rows - start] = True

    history = ScoreHistory(state.directory, state.tables["score_days"], _get_score_scale(model))
    log_odds = history.read_log_odds(keys, times)
    log_odds[is_new] = convert_to_log_odds(scores)
    retained_from = _get_first_retained_day(state, scorer.window_days + remember_days)
    days = np.empty(len(times), np.int32)
    for day, span in split_by_day(times):
        days[span] = np.datetime64(day).astype(np.int64)
        if day >= retained_from and is_new[span].any():
            history.write_day(keys[span], times[span], log_odds[span], state.metadata.generation)
    state = state.with_tables(score_days=history.build_table(retained_from))

    parties, subject_indices = _index_subjects(loaded.transactions.table, start, is_new, directory)
    window_rows = _WindowRows(subject_indices, days, log_odds, is_new)
    segments = [workspace.store_frame(SUBJECT_SCORES_SCHEMA.to_frame())]
    for subject_range in _partition_subjects(subject_indices, workspace):
        frame = _pool_partition(window_rows, subject_range, parties, scorer)
        segments.append(workspace.store_frame(frame))
    subject_scores = SegmentedTable(segments).scan()
    if "timestamp" not in loaded.transactions.fields:
        subject_scores = subject_scores.with_columns(date=pl.lit(None, pl.Date))
    return subject_scores, state


def _get_score_scale(model: Model) -> str:
    """Probabilities are comparable between models, whereas each anomaly model has its own scale."""
    return "probability" if model.kind == "supervised" else model.hash


def _get_first_retained_day(state: ScoringState, day_count: int) -> date:
    current_time = state.metadata.current_time
    if current_time is None:
        return date.min
    return current_time.date() - min(timedelta(days=day_count), current_time.date() - date.min)


def _index_subjects(
    table: SegmentedTable, start: int, is_new: np.ndarray, directory: PartyDirectory
) -> tuple[pl.DataFrame, np.ndarray]:
    """Return the sorted subjects of the new rows, and their index on both sides of every row.

    `is_new` covers the rows of `table` from `start` on. A transfer between two accounts of one
    subject has that subject on one side only.
    """
    stop = start + len(is_new)
    side_codes = [table.read_codes(side, start, stop) for side in SIDES]
    # The last element is that of the code -1, which is an account outside the bank.
    all_accounts = table.dictionaries["sender"].values.extend_constant(None, 1)
    has_new_rows = np.zeros(len(all_accounts), bool)
    for codes in side_codes:
        has_new_rows[codes[is_new]] = True
    accounts = all_accounts.filter(has_new_rows)
    party = pl.col("party")
    parties = directory.describe_accounts(accounts).filter(is_subject(party))["party"]
    owned_accounts = directory.list_accounts(parties).sort("party")
    subjects = owned_accounts.unique("party", maintain_order=True).select(
        subject_type=extract_party_type(party), subject=extract_party_id(party)
    )
    subject_by_account = np.append(owned_accounts["party"].rle_id().to_numpy(), _NO_SUBJECT)
    owned_indices = all_accounts.cast(pl.Enum(owned_accounts["account"]), strict=False)
    owned_indices = owned_indices.to_physical().cast(pl.Int32).fill_null(owned_accounts.height)
    subject_by_code = subject_by_account[owned_indices.to_numpy()].astype(np.int32)
    subject_indices = np.column_stack([subject_by_code[codes] for codes in side_codes])
    subject_indices[subject_indices[:, 0] == subject_indices[:, 1], 1] = _NO_SUBJECT
    return subjects, subject_indices


def _partition_subjects(subject_indices: np.ndarray, workspace: Workspace) -> list[range]:
    """Return consecutive ranges of subject indices whose postings fit in the memory budget."""
    subject_count = int(subject_indices.max()) + 1
    posting_bytes = np.count_nonzero(subject_indices != _NO_SUBJECT) * _BYTES_PER_POSTING
    partition_count = math.ceil(posting_bytes / (_MEMORY_FRACTION * workspace.budget.total_bytes))
    bounds = np.unique(np.linspace(0, subject_count, partition_count + 1, dtype=np.int64))
    return [range(low, high) for low, high in pairwise(bounds.tolist())]


def _pool_partition(
    window_rows: _WindowRows, subject_range: range, subjects: pl.DataFrame, scorer: SubjectScorer
) -> pl.DataFrame:
    """Return the scores of `subject_range` on the days on which its subjects have a new row."""
    posting_subjects = window_rows.subject_indices.ravel()
    is_selected = posting_subjects >= subject_range.start
    is_selected &= posting_subjects < subject_range.stop
    postings = np.flatnonzero(is_selected)
    # One packed sort orders the postings by subject and then by time.
    packed = np.sort(posting_subjects[postings].astype(np.int64) << 32 | postings)
    rows = (packed & 0xFFFF_FFFF) // len(SIDES)
    log_odds = window_rows.log_odds[rows]
    is_scored = log_odds != UNSCORED
    summaries = DaySummaries(
        subject_indices=(packed >> 32).astype(np.int32),
        days=window_rows.days[rows],
        row_counts=np.ones(len(rows), np.int64),
        scored_counts=is_scored.astype(np.int64),
        log_odds_sums=np.where(is_scored, log_odds, 0).astype(np.int64),
        top_log_odds=log_odds.reshape(-1, 1),
    )
    statistics = compute_window_statistics(summaries, scorer.window_days)
    scores = scorer.calibration.compute_probabilities(scorer.pool_log_odds(statistics))
    # Every new row is scored, so it lies in the day that ends at the next of `entry_indices`.
    has_new_row = (
        np.diff(window_rows.is_new[rows].cumsum()[statistics.entry_indices], prepend=0) > 0
    )
    entries = statistics.entry_indices[has_new_row]
    return subjects[summaries.subject_indices[entries]].with_columns(
        date=pl.Series(summaries.days[entries]).cast(pl.Date), score=scores[has_new_row]
    )
