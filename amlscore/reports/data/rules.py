"""The backtest metrics of rules and scenarios."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from amlscore.evaluation.record import Record
from amlscore.reports.data.base import JsonObject, Report


class RuleVolume(Record):
    """An alert is one subject on one day. The last three fields are None without labels."""

    alert_count: int = Field(serialization_alias="alerts")
    alerts_per_day: float
    subject_count: int = Field(serialization_alias="subjects")
    # Alerts with a laundering transaction, and their fraction of the alerts that have a label.
    true_alert_count: int | None = Field(serialization_alias="true_alerts")
    precision: float | None
    case_count: int | None = Field(serialization_alias="cases")


class SweepPoint(RuleVolume):
    """The result if a parameter had `value`, which is `factor` times the configured one."""

    factor: float
    value: str


class ParameterSweep(Record):
    parameter: str
    points: list[SweepPoint]


class RuleMetrics(RuleVolume):
    name: str
    kind: Literal["rule", "scenario"]
    transaction_count: int = Field(serialization_alias="transactions")
    # The cases that no other rule or scenario detects, nor the model if there is one.
    unique_case_count: int | None = Field(serialization_alias="unique_cases")
    unique_case_ids: list[str]  # for a case without an id, that of its first transaction
    sweeps: list[ParameterSweep]


class RuleBacktestReport(Report):
    """A backtest without a model. `total` counts a subject once a day, over all rules."""

    start: datetime
    end: datetime
    day_count: int = Field(serialization_alias="days")
    row_count: int = Field(serialization_alias="rows")
    case_count: int | None = Field(serialization_alias="cases")  # None without labels
    total: RuleVolume
    rules: list[RuleMetrics]

    def summarize(self) -> JsonObject:
        """Return the output of `backtest --json`, without the report's path and the timings."""
        return self.to_dict(exclude={"provenance"})
