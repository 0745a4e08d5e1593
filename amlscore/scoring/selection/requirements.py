"""What a run needs from its input, with or without a model."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Self

from amlscore.model.model import Model


@dataclass(frozen=True, kw_only=True)
class InputRequirements:
    """The defaults are those of a run without a model."""

    loaded_history: timedelta  # loaded before the first scored row, as far as the input has it
    model_lookback: timedelta = timedelta(0)  # the part of it that the input must have
    follow_up: timedelta = timedelta(0)
    uses_labels: bool = False
    uses_timestamps: bool = True  # if the input has them
    trained_from: datetime | None = None
    trained_until: datetime | None = None
    rows_by_weekday: tuple[float, ...] | None = None  # None: estimate them from the loaded days

    @classmethod
    def from_model(cls, model: Model, min_history: timedelta = timedelta(0)) -> Self:
        """Return the requirements of `model`, and load at least `min_history`."""
        pooling_window = timedelta(days=model.subject_scorer.window_days - 1)
        return cls(
            loaded_history=max(model.spec.lookback, pooling_window, min_history),
            model_lookback=model.spec.lookback,
            follow_up=model.spec.follow_up,
            uses_labels=model.spec.uses_cases,
            uses_timestamps=model.trained_until is not None,
            trained_from=model.trained_from,
            trained_until=model.trained_until,
            rows_by_weekday=tuple(model.profile.rows_by_weekday or ()),
        )

    def get_load_start(self, timestamp: datetime) -> datetime:
        """Return the time from which to load, in order to score a row at `timestamp`."""
        return get_history_start(timestamp, self.loaded_history)


def get_history_start(timestamp: datetime, lookback: timedelta) -> datetime:
    """Return the start of the day that is `lookback` before `timestamp`."""
    return get_day_start(max(timestamp, datetime.min + lookback) - lookback)


def get_day_start(day: date) -> datetime:
    return datetime.combine(day, time.min)
