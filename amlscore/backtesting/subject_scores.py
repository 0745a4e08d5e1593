"""The daily subject scores that `score` would have written in the periods of a backtest."""

import math
from collections.abc import Iterator, Sequence
from datetime import timedelta

import numpy as np
import polars as pl

from amlscore.alerts.parties import (
    PARTY_COLUMNS,
    SIDES,
    build_party_key,
    extract_party_id,
    extract_party_type,
    is_subject,
)
from amlscore.backtesting.periods import ScoredPeriod
from amlscore.model.subject_scores import count_subject_rows, summarize_subject_days
from amlscore.training.labeled_data import LabeledData

_BATCH_SIZE = 2**18
_BYTES_PER_ROW = 800  # two subject days with their keys, at the peak of sorting them
_MEMORY_FRACTION = 0.3


def compute_subject_scores(
    data: LabeledData, periods: Sequence[ScoredPeriod], parties: pl.Series, *, include_peaks: bool
) -> pl.DataFrame:
    """Return `subject_type`, `subject`, `date` and `score` for each active day of `parties`.

    `parties` are party keys. With `include_peaks`, the result also has the day with the highest
    score of every other subject in each period.
    """
    window = timedelta(days=max(period.model.subject_scorer.window_days for period in periods))
    start_row = data.find_first_row(periods[0].start - window)
    required_bytes = _BYTES_PER_ROW * (periods[-1].rows.stop - start_row)
    budget_bytes = _MEMORY_FRACTION * data.workspace.budget.total_bytes
    partition_count = math.ceil(required_bytes / budget_bytes)
    is_requested = build_party_key().is_in(parties.implode())
    is_peak = pl.col("score").rank("ordinal", descending=True).over("subject_type", "subject") == 1
    frames = []
    for partition in range(partition_count):
        is_selected = pl.col("subject").hash() % partition_count == partition
        if not include_peaks:
            is_selected &= is_requested
        summaries = []
        row_counts = []
        for postings in _iter_postings(data, periods, start_row):
            postings = postings.filter(is_selected)
            summaries.append(summarize_subject_days(postings.drop_nans("score")))
            row_counts.append(count_subject_rows(postings))
        for period in periods:
            scorer = period.model.subject_scorer
            in_window = pl.col("date").is_between((period.start - window).date(), period.end.date())
            scores = scorer.score_days(
                pl.concat(summaries).filter(in_window), pl.concat(row_counts).filter(in_window)
            )
            frames.append(
                scores.filter(period.contains_date("date")).filter(is_requested | is_peak)
            )
    return pl.concat(frames)


def _iter_postings(
    data: LabeledData, periods: Sequence[ScoredPeriod], start_row: int
) -> Iterator[pl.DataFrame]:
    """Yield batches with one row for each subject of a transaction. Unscored rows have NaN."""
    history = range(start_row, periods[0].rows.start)
    spans = [(history, np.full(len(history), np.nan))]
    spans += [(period.rows, period.scores) for period in periods]
    sender, receiver = map(pl.col, PARTY_COLUMNS)
    for rows, scores in spans:
        for offset in range(0, len(rows), _BATCH_SIZE):
            batch = rows[offset : offset + _BATCH_SIZE]
            frame = data.transactions.table.read(["timestamp", *SIDES], batch.start, batch.stop)
            frame = frame.with_columns(score=scores[offset : offset + _BATCH_SIZE])
            frame = data.party_directory.add_parties(frame)
            yield pl.concat(
                side.filter(is_subject(party)).select(
                    "timestamp",
                    "score",
                    subject_type=extract_party_type(party),
                    subject=extract_party_id(party),
                )
                for side, party in (
                    (frame, sender),
                    (frame.filter(receiver.ne_missing(sender)), receiver),
                )
            )
