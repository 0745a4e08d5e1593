"""Metrics by the account attribute of `alerts.thresholds`."""

from pydantic import Field

from amlscore.evaluation.record import Record


class SegmentMetrics(Record):
    """The samples are transactions or subjects, like those of the rest of the report."""

    segment: str
    threshold: float | None  # None in a backtest
    sample_count: int = Field(serialization_alias="rows")
    positive_count: int = Field(serialization_alias="positives")
    flagged_count: int = Field(serialization_alias="flagged")
    average_precision: float | None
    precision: float | None
    recall: float | None


class SegmentBreakdown(Record):
    attribute: str = Field(serialization_alias="by")
    segments: list[SegmentMetrics] = Field(serialization_alias="values")
