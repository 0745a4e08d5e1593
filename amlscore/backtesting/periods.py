"""The periods of a walk-forward backtest."""

from dataclasses import dataclass
from datetime import datetime, time, timedelta

import numpy as np
import polars as pl

from amlscore.alerts.segment_thresholds import SegmentThresholds
from amlscore.backtesting.period_models import TrainedModel
from amlscore.config.schema import Config
from amlscore.core.errors import ConfigError
from amlscore.labels.loader import UNKNOWN
from amlscore.training.labeled_data import LabeledData
from amlscore.training.subjects.evaluation import SubjectResults, evaluate_subjects


@dataclass(frozen=True)
class ScoredPeriod:
    """One period, scored by its `model`. The arrays have one value for each of `rows`."""

    start: datetime
    end: datetime  # inclusive
    rows: range
    model: TrainedModel
    scores: np.ndarray
    is_model_flagged: np.ndarray
    thresholds: SegmentThresholds | None

    @property
    def day_count(self) -> int:
        return (self.end.date() - self.start.date()).days + 1

    def contains_date(self, column: str) -> pl.Expr:
        """Return whether the date in `column` lies in the period."""
        return pl.col(column).is_between(self.start.date(), self.end.date())

    def evaluate_subjects(self, data: LabeledData) -> SubjectResults:
        """Return the labeled subjects, without those of the cases that the model was trained on."""
        scorer = self.model.subject_scorer
        return evaluate_subjects(data, scorer, self.rows, self.scores, self.model.case_ids)


def compute_period_boundaries(
    data: LabeledData, since: datetime | None, as_of: datetime | None, config: Config
) -> list[datetime]:
    """Return the start of each period, followed by the exclusive end of the last.

    Periods start at midnight, like daily runs. The first starts on the day of `since` or, by
    default, of the median labelled row. The last ends with the last matured row up to `as_of`.
    """
    rows = data.select_matured_rows(since, as_of, config.features.follow_up)
    if since is None:
        labeled_rows = rows[data.labels.values[rows] != UNKNOWN]
        since = data.get_timestamp(labeled_rows[len(labeled_rows) // 2])
    else:
        since = max(since, data.get_timestamp(rows[0]))
    start = datetime.combine(since, time.min)
    end = data.get_timestamp(rows[-1])
    day_count = (end - start).days + 1
    period_count = config.backtest.steps
    if day_count < period_count:
        raise ConfigError(
            f"backtest.steps is {period_count}, but only {day_count} days from {start.date()} to "
            f"{end.date()} have matured labels. Lower backtest.steps, or set an earlier "
            "backtest.start."
        )
    starts = [start + timedelta(day_count * index // period_count) for index in range(period_count)]
    return [*starts, end + timedelta.resolution]
