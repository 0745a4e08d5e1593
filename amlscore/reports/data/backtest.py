"""The content of the walk-forward backtest report."""

from datetime import date, datetime

from pydantic import Field

from amlscore.evaluation.baseline_comparison import BaselineComparison
from amlscore.evaluation.detection_delay import CaseDelay, DelaySummary
from amlscore.evaluation.record import Record
from amlscore.evaluation.threshold_metrics import DetectionMetrics, TypologyRecall
from amlscore.reports.data.base import JsonObject, LabelUnit, Report
from amlscore.reports.data.case_model import CaseTypologyRecall
from amlscore.reports.data.rules import RuleMetrics
from amlscore.reports.data.segments import SegmentBreakdown


class PeriodMetrics(DetectionMetrics):
    """The metrics of `[start, end]`. Alerts are counted after the alert policy."""

    start: datetime
    end: datetime
    day_count: int = Field(serialization_alias="days")
    sample_count: int = Field(serialization_alias="rows")
    positive_count: int = Field(serialization_alias="positives")
    suppressed_count: int = Field(serialization_alias="held_back")
    over_capacity_count: int = Field(serialization_alias="over_capacity")


class PeriodModel(Record):
    """The model that scored one period. For subject cases, its positives are cases."""

    trained_until: str | None
    trained_row_count: int = Field(serialization_alias="trained_rows")
    trained_positive_count: int = Field(serialization_alias="trained_positives")
    tree_count: int = Field(serialization_alias="trees")
    threshold: float


class BacktestPeriod(PeriodMetrics, PeriodModel):
    auc: float | None
    average_precision: float | None


class SubjectCase(Record):
    """A case on subjects. It is detected if one of them is alerted in one of the case's periods."""

    case_id: str | None
    typology: str | None
    subjects: list[str]
    score: float  # the highest subject score
    is_detected: bool = Field(serialization_alias="detected")
    first_alert_date: date | None = Field(serialization_alias="first_alert")


class BacktestReport(Report):
    unit: LabelUnit
    has_parties: bool
    has_case_ids: bool
    has_label_dates: bool = Field(serialization_alias="labels_dated")
    policy: JsonObject  # the keys of the `alerts` section that the simulation applied
    periods: list[BacktestPeriod]
    total: PeriodMetrics
    typologies: list[TypologyRecall] | list[CaseTypologyRecall]
    segments: SegmentBreakdown | None
    baseline: BaselineComparison | None = None
    # None for subject cases, whose first laundering transaction is unknown.
    detection_delay: DelaySummary | None = Field(serialization_alias="first_alert")
    cases: list[CaseDelay] | list[SubjectCase]
    rules: list[RuleMetrics] = Field(default_factory=list)

    def summarize(self) -> JsonObject:
        """Return the output of `backtest --json`, without the report's path and the timings."""
        return self.to_dict(exclude={"cases", "provenance"})
