"""The content of the report that compares a champion model with a challenger."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from amlscore.evaluation.bootstrap import DetectionOverlap, ProportionEstimate
from amlscore.evaluation.ranking_metrics import RankingCurves, RankingMetrics
from amlscore.evaluation.record import Record
from amlscore.evaluation.threshold_metrics import RecallName, ThresholdMetrics, TypologyRecall
from amlscore.reports.data.base import JsonObject, LabelUnit, Report
from amlscore.reports.data.case_model import CaseTypologyRecall

type ModelRole = Literal["champion", "challenger"]


class CandidateMetrics(ThresholdMetrics):
    """One model at the `threshold` that gives both models the same alert volume."""

    path: str
    hash: str
    trained_until: str
    stored_threshold: float = Field(serialization_alias="own_threshold")
    metrics: RankingMetrics
    typologies: list[TypologyRecall] | list[CaseTypologyRecall]


class CaseDifference(Record):
    """A case with a transaction that only one of the models flags."""

    case_id: str | None
    typology: str | None
    first_transaction_id: str
    first_timestamp: datetime = Field(serialization_alias="first_transaction")
    transaction_count: int = Field(serialization_alias="transactions")
    champion_count: int = Field(serialization_alias="champion")
    challenger_count: int = Field(serialization_alias="challenger")
    champion_only_ids: list[str] = Field(serialization_alias="champion_alone")
    challenger_only_ids: list[str] = Field(serialization_alias="challenger_alone")


class SubjectDifference(Record):
    """A case on subjects that only one of the models detects."""

    case_id: str | None
    typology: str | None
    subjects: list[str]
    by_champion: bool = Field(serialization_alias="champion")
    by_challenger: bool = Field(serialization_alias="challenger")


class ComparisonReport(Report):
    unit: LabelUnit
    start: datetime
    end: datetime
    day_count: float = Field(serialization_alias="days")
    has_parties: bool
    has_case_ids: bool
    curves: dict[ModelRole, RankingCurves]
    champion: CandidateMetrics
    challenger: CandidateMetrics
    # The challenger's recall minus the champion's.
    recall_differences: dict[RecallName, ProportionEstimate] = Field(serialization_alias="gain")
    overlaps: dict[RecallName, DetectionOverlap] = Field(serialization_alias="caught_by")
    cases: list[CaseDifference] | list[SubjectDifference]

    def summarize(self) -> JsonObject:
        """Return the output of `backtest --json`, without the report's path and the timings."""
        return self.to_dict(exclude={"cases", "curves", "provenance"})
