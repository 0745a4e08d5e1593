"""The `monitoring` and `backtest` sections of the config."""

from pydantic import Field

from amlscore.core.settings import Settings, Timestamp


class MonitoringSettings(Settings):
    """The limits above which `score` logs a warning. They never suppress an alert."""

    # Population stability index (PSI) of the score.
    score_psi: float = Field(0.25, gt=0)
    # Mean PSI of the features, weighted by their importance.
    feature_psi: float = Field(0.25, gt=0)
    # Increase since training in the fraction of rows in which a feature is missing.
    missing_rise: float = Field(0.2, gt=0, le=1)
    # Increase since training in the fraction of rows with a category unknown to the model.
    unseen_rise: float = Field(0.05, gt=0, le=1)
    # A day with less than this fraction of its weekday's expected rows indicates a failed feed.
    low_volume: float = Field(0.5, ge=0, le=1)


class BacktestSettings(Settings):
    """The periods of a walk-forward backtest."""

    # The number of periods. They consist of whole days and have equal lengths.
    steps: int = Field(5, ge=1, le=120)
    # The start of the first period. By default, half of the labelled rows precede it.
    start: Timestamp | None = None
