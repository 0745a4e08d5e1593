"""The content of the report on a model that was trained on cases. Its unit is the subject."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from amlscore.evaluation.bootstrap import ProportionEstimate
from amlscore.evaluation.ranking_metrics import RankingCurves, RankingMetrics, ReliabilityBin
from amlscore.evaluation.record import Record
from amlscore.reports.data.base import JsonObject
from amlscore.reports.data.model import BaseModelReport, ReviewOutcomes
from amlscore.reports.data.segments import SegmentBreakdown

LOWER_BOUND_NOTE = (
    "Launderers who were never reported, and the counterparties of reported ones, count as false "
    "alerts, so the measured precision and average precision are lower bounds."
)


class SubjectThresholdMetrics(Record):
    """A subject is alerted if one of its transactions reaches `threshold`."""

    threshold: float
    alerts_per_day: float
    precision: ProportionEstimate  # of the alerted subjects
    recall: ProportionEstimate  # of the reported subjects
    case_recall: ProportionEstimate


class CaseTypologyRecall(Record):
    typology: str
    case_recall: ProportionEstimate


class SubjectEvaluation(Record):
    """The evaluation on the test subjects or, if there are none, on the out-of-fold subjects."""

    period: Literal["valid", "test"]
    start: str | None  # ISO 8601; None without timestamps
    end: str | None
    metrics: RankingMetrics
    threshold_metrics: list[SubjectThresholdMetrics] = Field(serialization_alias="workload")
    typologies: list[CaseTypologyRecall]
    curves: RankingCurves
    reliability: list[ReliabilityBin]


class RoundMetric(Record):
    round_count: int = Field(serialization_alias="rounds")
    average_precision: float | None


class CaseModelReport(BaseModelReport):
    unit: Literal["subject"] = "subject"  # what `valid`, `test` and `evaluation` count
    note: str = LOWER_BOUND_NOTE
    segments: SegmentBreakdown | None
    reviews: ReviewOutcomes | None
    subject_scorer: JsonObject
    labels: JsonObject
    split: JsonObject
    valid: RankingMetrics
    test: RankingMetrics | None
    evaluation: SubjectEvaluation
    checkpoints: list[RoundMetric] = Field(serialization_alias="learning")
    evidence_count: int = Field(serialization_alias="evidence_rows")  # distinct transactions
    parameters: JsonObject

    @property
    def evidence_path(self) -> Path:
        return get_evidence_path(Path(self.model.path))

    def summarize(self) -> JsonObject:
        """Return the output of `train --json`, without the timings."""
        return super().summarize() | {
            "evidence": str(self.evidence_path),
            "sampled": self.model.sample_sizes,
            "labels": self.labels,
            "split": self.split,
            "unit": self.unit,
            "valid": self.valid.to_dict(),
            "test": self.test.to_dict() if self.test else None,
            "amount_alone": None,
            "note": self.note,
        }


def get_evidence_path(model_path: Path) -> Path:
    """Return `model.evidence.csv` for `model.amlscore`."""
    return model_path.with_name(model_path.name.removesuffix(".amlscore") + ".evidence.csv")
