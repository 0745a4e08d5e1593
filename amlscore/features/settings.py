"""The `features` section of the config."""

from datetime import timedelta

from pydantic import Field, field_validator

from amlscore.core.settings import Duration, Settings


class ReportingThreshold(Settings):
    """An amount above which a bank must report a transaction. Model files store these keys too."""

    amount: float = Field(gt=0, le=1e12)
    currency: str | None = None  # None: every currency
    types: tuple[str, ...] = ()  # empty: every transaction type
    inclusive: bool = False  # whether `amount` itself must be reported
    margin: float = Field(default=0.2, gt=0, lt=1)  # the fraction of `amount` that is "just under"


class FeatureSettings(Settings):
    follow_up: Duration = timedelta(0)
    lookback: Duration = timedelta(days=90)
    graph_lookback: Duration = timedelta(days=30)
    reporting_thresholds: tuple[ReportingThreshold, ...] = ()

    @field_validator("lookback", "graph_lookback")
    @classmethod
    def _validate_min_duration(cls, duration: timedelta) -> timedelta:
        if duration < timedelta(hours=1):
            raise ValueError("must be at least 1h")
        return duration
