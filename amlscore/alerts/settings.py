"""The `alerts` section of the config."""

from datetime import timedelta
from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from amlscore.alerts.scenarios.settings import ScenarioSettings
from amlscore.core.settings import ConfigPath, Duration, Settings

NonEmptyText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class BandSettings(Settings):
    """The scores at which the risk bands start. A score below `medium` is low."""

    high: float = Field(default=0.9, ge=0, le=1)
    medium: float = Field(default=0.5, ge=0, le=1)

    @model_validator(mode="after")
    def validate_order(self) -> Self:
        if self.medium > self.high:
            raise ValueError(f"medium ({self.medium}) must not be above high ({self.high})")
        return self


class SegmentThresholdSettings(Settings):
    """Thresholds for some `values` of the account attribute `by`."""

    by: NonEmptyText
    values: dict[NonEmptyText, Annotated[float, Field(ge=0, le=1)]] = Field(default_factory=dict)


class AlertSettings(Settings):
    # With none of these four, `train` chooses the threshold with the best F1.
    threshold: float | None = Field(None, ge=0, le=1)
    target_recall: float | None = Field(None, gt=0, le=1)
    target_precision: float | None = Field(None, gt=0, le=1)
    target_alerts_per_day: float | None = Field(None, gt=0)

    thresholds: SegmentThresholdSettings | None = None
    suppressions: ConfigPath | None = None
    capacity_per_day: int | None = Field(None, ge=1, le=10**9)
    cooldown: Duration = timedelta(days=14)
    clear_rise: float = Field(0.1, gt=0, le=1)
    bands: BandSettings = Field(default_factory=BandSettings)
    rules: dict[NonEmptyText, NonEmptyText] = Field(default_factory=dict)
    case_gap: Duration = timedelta(days=30)
    case_pages: int = Field(1000, ge=0, le=65_530)  # Excel's limit of links in a sheet.
    review_sample: int = Field(25, ge=0, le=10**6)
    random_sample: int = Field(25, ge=0, le=10**6)
    review_seed: int = Field(0, ge=0)
    related_transactions: int = Field(50, ge=0, le=10**6)
    scenarios: dict[NonEmptyText, ScenarioSettings] = Field(default_factory=dict)

    @model_validator(mode="after")
    def validate_distinct_names(self) -> Self:
        if shared_names := sorted(self.rules.keys() & self.scenarios.keys()):
            raise ValueError(f"{shared_names[0]} names both a rule and a scenario. Rename one")
        return self

    @model_validator(mode="after")
    def validate_threshold_options(self) -> Self:
        options = ("threshold", "target_recall", "target_precision", "target_alerts_per_day")
        configured = [name for name in options if getattr(self, name) is not None]
        if len(configured) > 1:
            raise ValueError(f"set only one of {' and '.join(configured)}")
        return self
