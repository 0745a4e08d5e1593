"""The content of the model report."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from amlscore.evaluation.missed_estimate import MissedEstimate
from amlscore.evaluation.ranking_metrics import RankingCurves, RankingMetrics, ReliabilityBin
from amlscore.evaluation.record import Record
from amlscore.evaluation.threshold_metrics import ThresholdMetrics, TypologyRecall
from amlscore.model.model import ModelKind
from amlscore.reports.data.base import JsonObject, Report
from amlscore.reports.data.segments import SegmentBreakdown


class ModelDescription(Record):
    path: str
    hash: str
    kind: ModelKind
    format_version: int = Field(serialization_alias="format")
    tree_count: int = Field(serialization_alias="trees")
    feature_count: int = Field(serialization_alias="features")
    used_feature_count: int = Field(serialization_alias="used_features")
    lookback: str
    follow_up: str
    uses_cases: bool
    threshold: float
    threshold_method: str
    calibration: dict[str, float]
    # The sizes of the row samples, if the memory limit required sampling.
    sample_sizes: dict[str, int] | None = Field(serialization_alias="sampled")


class InputCounts(Record):
    row_count: int = Field(serialization_alias="rows")
    rejected_count: int = Field(serialization_alias="rejected")
    duplicate_count: int = Field(serialization_alias="duplicate")


class BaselineRanking(Record):
    """A ranking without a model, at the threshold that flags as many samples as the model."""

    metrics: RankingMetrics
    curves: RankingCurves


class PeriodEvaluation(Record):
    """The evaluation on the test period or, if there is none, on the validation period."""

    period: Literal["valid", "test"]
    day_count: float | None = Field(serialization_alias="days")  # None without timestamps
    unknown_row_count: int = Field(serialization_alias="unknown_rows")
    has_parties: bool
    has_case_ids: bool
    metrics: RankingMetrics
    threshold_metrics: list[ThresholdMetrics] = Field(serialization_alias="workload")
    typologies: list[TypologyRecall]
    curves: RankingCurves
    reliability: list[ReliabilityBin]
    amount_baseline: BaselineRanking | None = Field(serialization_alias="amount")


class LearningCurve(Record):
    metric: str
    values: list[float]  # on the validation rows, after each boosting round
    best_round: int


class FamilyImportance(Record):
    name: str
    gain_fraction: float = Field(serialization_alias="share")


class FeatureImportance(FamilyImportance):
    family: str


class Importance(Record):
    """Fractions of the total split gain, in descending order."""

    families: list[FamilyImportance]
    features: list[FeatureImportance]


class ReviewOutcomes(Record):
    """What investigators found in the output of earlier `score` runs."""

    outcomes: JsonObject  # `ReviewSummary.to_dict`
    missed: MissedEstimate | None


class BaseModelReport(Report):
    """The fields that the reports of all kinds of model share."""

    model: ModelDescription
    input_counts: InputCounts = Field(serialization_alias="data")
    importance: Importance

    @property
    def html_path(self) -> Path:
        return Path(f"{get_report_stem(Path(self.model.path))}.html")

    def summarize(self) -> JsonObject:
        """Return the output of `train --json`, without the timings."""
        return {
            "model": self.model.path,
            "model_hash": self.model.hash,
            "kind": self.model.kind,
            "report": str(self.html_path),
            "trees": self.model.tree_count,
            "features": self.model.feature_count,
            "threshold": self.model.threshold,
            "threshold_method": self.model.threshold_method,
            "data": self.input_counts.to_dict(),
            "warnings": self.warnings,
        }


class ModelReport(BaseModelReport):
    unit: Literal["transaction"] = "transaction"
    segments: SegmentBreakdown | None
    reviews: ReviewOutcomes | None
    labels: JsonObject
    split: JsonObject
    valid: RankingMetrics
    test: RankingMetrics | None
    evaluation: PeriodEvaluation
    learning_curve: LearningCurve = Field(serialization_alias="learning")
    parameters: JsonObject

    def summarize(self) -> JsonObject:
        baseline = self.evaluation.amount_baseline
        return super().summarize() | {
            "unit": self.unit,
            "sampled": self.model.sample_sizes,
            "labels": self.labels,
            "split": self.split,
            "valid": self.valid.to_dict(),
            "test": self.test.to_dict() if self.test else None,
            "amount_alone": baseline.metrics.to_dict() if baseline else None,
        }


def get_report_stem(model_path: Path) -> Path:
    """Return the report's path without a suffix: `model.report` for `model.amlscore`."""
    return model_path.with_name(model_path.name.removesuffix(".amlscore") + ".report")
