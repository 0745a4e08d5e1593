"""The content of an anomaly model's report."""

from datetime import datetime

from pydantic import Field

from amlscore.evaluation.record import Record
from amlscore.reports.data.base import JsonObject
from amlscore.reports.data.model import BaseModelReport


class AlertVolume(Record):
    """The alerts of the reference period at `threshold`, before any cooldown."""

    threshold: float
    flagged_count: int = Field(serialization_alias="flagged")
    alert_count: int = Field(serialization_alias="alerts")
    alerts_per_day: float | None  # None without timestamps


class AnomalyReport(BaseModelReport):
    """`start` and `end` delimit the reference period, and are None without timestamps."""

    reference_row_count: int = Field(serialization_alias="reference_rows")
    start: datetime | None
    end: datetime | None
    volumes: list[AlertVolume] = Field(serialization_alias="workload")

    @property
    def selected_volume(self) -> AlertVolume:
        return next(item for item in self.volumes if item.threshold == self.model.threshold)

    def summarize(self) -> JsonObject:
        """Return the output of `train --unsupervised --json`, without the timings."""
        return super().summarize() | {"workload": [volume.to_dict() for volume in self.volumes]}
