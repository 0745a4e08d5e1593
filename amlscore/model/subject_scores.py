"""A subject's daily score, pooled from the scores of its recent transactions.

Transaction log-odds are rounded to fixed point, and a day's summary holds only integer sums and
maxima. A subject score is therefore the same however the rows were divided into runs.
"""

from typing import Annotated, NamedTuple

import numpy as np
import polars as pl
from pydantic import Field

from amlscore.core.jit.decorators import kernel
from amlscore.core.settings import Settings
from amlscore.model.calibration import Calibration

TOP_COUNT = 3
SUBJECT_DAY = ("subject_type", "subject", "date")
_TOP_COLUMNS = tuple(f"top_log_odds_{rank}" for rank in range(1, TOP_COUNT + 1))
SUMMARY_SCHEMA = pl.Schema(
    {
        "subject_type": pl.String(),
        "subject": pl.String(),
        "date": pl.Date(),
        "scored_count": pl.Int64(),
        "log_odds_sum": pl.Int64(),
        **dict.fromkeys(_TOP_COLUMNS, pl.Int32()),
    }
)

FIXED_POINT_SCALE = 2.0**20
_MAX_ABS_LOG_ODDS = 1000.0  # with the scale, this fits in 32 bits
_MISSING = np.iinfo(np.int32).min


class DaySummaries(NamedTuple):
    """Fixed-point log-odds by subject and day, sorted by both. Entries may share a day."""

    subject_indices: np.ndarray  # int32 (entry,)
    days: np.ndarray  # int32 (entry,): days since 1970-01-01
    row_counts: np.ndarray  # int64 (entry,): transactions, scored or not
    scored_counts: np.ndarray  # int64 (entry,)
    log_odds_sums: np.ndarray  # int64 (entry,)
    top_log_odds: np.ndarray  # int32 (entry, rank): descending, padded with _MISSING


class WindowStatistics(NamedTuple):
    """The trailing window of each subject on each day on which it has a scored row."""

    entry_indices: np.ndarray  # (subject day,): the day's last entry in the `DaySummaries`
    top_log_odds: np.ndarray  # (subject day, TOP_COUNT): descending, very low where missing
    mean_log_odds: np.ndarray  # (subject day,)
    log_row_counts: np.ndarray  # (subject day,)


class SubjectScorer(Settings):
    """A linear function of a subject's `WindowStatistics`, and its calibration.

    The defaults give each subject the highest transaction score of the day.
    """

    window_days: int = Field(default=1, ge=1, le=36_500)  # the day itself included
    log_odds_floor: float = -_MAX_ABS_LOG_ODDS  # a top log-odds counts as at least this
    top_weights: Annotated[tuple[float, ...], Field(min_length=1, max_length=TOP_COUNT)] = (1.0,)
    mean_weight: float = 0.0
    # The best of many transactions is high by chance, so the logarithm of their number counts.
    activity_weight: float = 0.0
    max_log_row_count: float = 0.0
    calibration: Calibration = Field(default_factory=Calibration)

    def pool_log_odds(self, statistics: WindowStatistics) -> np.ndarray:
        """Return the uncalibrated score of each subject day."""
        pooled = self.mean_weight * statistics.mean_log_odds
        for rank, weight in enumerate(self.top_weights):
            pooled += weight * np.maximum(statistics.top_log_odds[:, rank], self.log_odds_floor)
        activity = np.minimum(statistics.log_row_counts, self.max_log_row_count)
        return pooled + self.activity_weight * activity

    def score_days(
        self, summaries: pl.DataFrame, row_counts: pl.DataFrame | None = None
    ) -> pl.DataFrame:
        """Return `subject_type`, `subject`, `date` and `score` for each day in `summaries`.

        `summaries` has `SUMMARY_SCHEMA`. It may hold several rows for one subject and day, such as
        those of two runs. A day's score is final only if it also holds the `window_days - 1` days
        before. `row_counts` is `count_subject_rows` of all transactions in those days, scored or
        not. Without it, only the scored rows count as activity. Subjects are independent, so a
        large input can be scored in partitions of subjects.
        """
        entries = summaries.with_columns(row_count=pl.col("scored_count"))
        if row_counts is not None:
            entries = pl.concat([summaries, row_counts], how="diagonal")
        entries = entries.sort(SUBJECT_DAY)
        is_new_subject = pl.any_horizontal(
            pl.col(name).ne_missing(pl.col(name).shift()) for name in SUBJECT_DAY[:2]
        )
        arrays = DaySummaries(
            subject_indices=_to_array(entries, is_new_subject.cum_sum(), np.int32),
            days=_to_array(entries, pl.col("date").to_physical(), np.int32),
            row_counts=_to_array(entries, pl.col("row_count"), np.int64),
            scored_counts=_to_array(entries, pl.col("scored_count"), np.int64),
            log_odds_sums=_to_array(entries, pl.col("log_odds_sum"), np.int64),
            top_log_odds=np.column_stack(
                [entries[name].fill_null(_MISSING).to_numpy() for name in _TOP_COLUMNS]
            ),
        )
        statistics = compute_window_statistics(arrays, self.window_days)
        scores = self.calibration.compute_probabilities(self.pool_log_odds(statistics))
        return entries.select(SUBJECT_DAY)[statistics.entry_indices].with_columns(score=scores)


def summarize_subject_days(parties: pl.DataFrame) -> pl.DataFrame:
    """Return one row with `SUMMARY_SCHEMA` for each subject and date.

    `parties` has `subject_type`, `subject`, `timestamp` and the calibrated `score`, in one row for
    each distinct pair of a transaction and a subject.
    """
    log_odds = pl.col("log_odds")
    top = pl.col("top")
    return (
        parties.lazy()
        .select(
            *SUBJECT_DAY[:2],
            date=pl.col("timestamp").dt.date(),
            log_odds=pl.lit(pl.Series(convert_to_log_odds(parties["score"].to_numpy()))),
        )
        .group_by(SUBJECT_DAY)
        .agg(
            scored_count=pl.len(),
            log_odds_sum=log_odds.cast(pl.Int64).sum(),
            top=log_odds,
        )
        .with_columns(top.list.sort(descending=True))
        .with_columns(
            top.list.get(rank, null_on_oob=True).alias(name)
            for rank, name in enumerate(_TOP_COLUMNS)
        )
        .drop("top")
        .cast(SUMMARY_SCHEMA)
        .collect()
    )


def count_subject_rows(parties: pl.DataFrame) -> pl.DataFrame:
    """Return `subject_type`, `subject`, `date` and `row_count`. `parties` needs no `score`."""
    return parties.group_by(*SUBJECT_DAY[:2], date=pl.col("timestamp").dt.date()).agg(
        row_count=pl.len().cast(pl.Int64)
    )


def convert_to_log_odds(scores: np.ndarray) -> np.ndarray:
    """Return the log-odds of the probabilities `scores` in fixed point, as int32."""
    scores = scores.astype(np.float64, copy=False)
    with np.errstate(divide="ignore"):
        return convert_to_fixed_point(np.log(scores / (1 - scores)))


def convert_to_fixed_point(log_odds: np.ndarray) -> np.ndarray:
    clipped = log_odds.clip(-_MAX_ABS_LOG_ODDS, _MAX_ABS_LOG_ODDS)
    return np.rint(clipped * FIXED_POINT_SCALE).astype(np.int32)


def compute_window_statistics(summaries: DaySummaries, window_days: int) -> WindowStatistics:
    """Aggregate `summaries` over each day and the `window_days - 1` days before it."""
    is_last_of_day = np.ones(len(summaries.days), bool)
    is_last_of_day[:-1] = (np.diff(summaries.days) != 0) | (np.diff(summaries.subject_indices) != 0)
    entry_indices = np.flatnonzero(is_last_of_day)
    is_scored = np.diff(summaries.scored_counts.cumsum()[entry_indices], prepend=0) > 0
    entry_indices = entry_indices[is_scored]
    top = np.empty((len(entry_indices), TOP_COUNT), np.int32)
    totals = np.empty((3, len(entry_indices)), np.int64)
    _aggregate_windows(summaries, window_days, entry_indices, top, totals)
    row_counts, scored_counts, log_odds_sums = totals
    # Rounding removes the last bits of the logarithm, which depend on the processor.
    log_row_counts = convert_to_fixed_point(np.log(np.maximum(row_counts, scored_counts)))
    return WindowStatistics(
        entry_indices=entry_indices,
        top_log_odds=top / FIXED_POINT_SCALE,
        mean_log_odds=log_odds_sums / scored_counts / FIXED_POINT_SCALE,
        log_row_counts=log_row_counts / FIXED_POINT_SCALE,
    )


def _to_array(frame: pl.DataFrame, column: pl.Expr, dtype: type) -> np.ndarray:
    return np.array(frame.select(column.fill_null(0)).to_series().to_numpy(), dtype)


@kernel
def _aggregate_windows(
    summaries: DaySummaries,
    window_days: int,
    entry_indices: np.ndarray,
    top: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Slide the window of entries `[start, end)` to each of `entry_indices` in turn."""
    start = end = 0
    row_count = scored_count = log_odds_sum = 0
    for output in range(len(entry_indices)):
        last = entry_indices[output]
        first_day = summaries.days[last] - window_days + 1
        first_unmerged = end
        while end <= last:
            row_count += summaries.row_counts[end]
            scored_count += summaries.scored_counts[end]
            log_odds_sum += summaries.log_odds_sums[end]
            end += 1
        # The previous top values stay valid unless one of them leaves the window.
        is_reusable = output > 0
        while (
            summaries.subject_indices[start] != summaries.subject_indices[last]
            or summaries.days[start] < first_day
        ):
            row_count -= summaries.row_counts[start]
            scored_count -= summaries.scored_counts[start]
            log_odds_sum -= summaries.log_odds_sums[start]
            if is_reusable and summaries.top_log_odds[start, 0] >= top[output - 1, TOP_COUNT - 1]:
                is_reusable = False
            start += 1
        for rank in range(TOP_COUNT):
            top[output, rank] = top[output - 1, rank] if is_reusable else _MISSING
        for entry in range(max(first_unmerged, start) if is_reusable else start, end):
            for column in range(summaries.top_log_odds.shape[1]):
                value = summaries.top_log_odds[entry, column]
                if value <= top[output, TOP_COUNT - 1]:
                    break
                for rank in range(TOP_COUNT):
                    if value > top[output, rank]:
                        value, top[output, rank] = top[output, rank], value
        totals[0, output] = row_count
        totals[1, output] = scored_count
        totals[2, output] = log_odds_sum
