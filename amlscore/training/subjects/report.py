"""Evaluation of a model that was trained on cases: the data of its report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from amlscore.config.schema import Config
from amlscore.evaluation.bootstrap import BootstrapUnits, estimate_proportions
from amlscore.evaluation.threshold_metrics import build_threshold_grid
from amlscore.labels.splitting import PeriodSummary, count_eligible_rows
from amlscore.model.model import Model
from amlscore.reports.data.base import JsonObject
from amlscore.reports.data.case_model import (
    CaseModelReport,
    CaseTypologyRecall,
    RoundMetric,
    SubjectEvaluation,
    SubjectThresholdMetrics,
)
from amlscore.training.labeled_data import LabeledData
from amlscore.training.model_evaluation import compute_importance, count_input_rows, describe_model
from amlscore.training.review_outcomes import measure_review_outcomes
from amlscore.training.segment_evaluation import build_subject_breakdown
from amlscore.training.subjects.evaluation import SubjectResults
from amlscore.training.subjects.fitting import FittedCaseModel
from amlscore.training.subjects.splitting import CaseSplit

_MAX_TYPOLOGY_COUNT = 30
_NO_TEST_WARNING = (
    "There is no test. The metrics are from cross-validation, which also selected the threshold "
    "and does not measure changes over time, so they may overestimate the model's performance."
)


def build_case_model_report(
    model: Model,
    data: LabeledData,
    split: CaseSplit,
    fitted: FittedCaseModel,
    test: SubjectResults | None,
    *,
    config: Config,
    model_path: Path,
    provenance: JsonObject,
    warnings: Sequence[str],
) -> CaseModelReport:
    """Describe `model`, which `fitted` was saved as at `model_path`, with its `test` results."""
    if test is not None and test.subjects["label"].n_unique() < 2:
        test = None
    if test is None:
        evaluation = _evaluate_results("valid", data, fitted.valid, model.threshold)
        warnings = [*warnings, _NO_TEST_WARNING]
        test_method = None
    else:
        evaluation = _evaluate_results("test", data, test, model.threshold)
        test_method = "time" if split.test_rows else "subjects"
    evidence_count = fitted.evidence.select("transaction_id", "timestamp").n_unique()
    current_count = len(data.transactions.table) - len(data.transactions.stray_rows)
    return CaseModelReport(
        model=describe_model(model, model_path),
        subject_scorer=model.subject_scorer.model_dump(mode="json"),
        input_counts=count_input_rows(data),
        labels=dict(data.labels.summarize()),
        split={
            **model.training["split"],
            "cases": fitted.case_count,
            "test_method": test_method,
            "fit": _summarize_rows(data, split.training_rows, evidence_count),
            "valid": _summarize_results(data, fitted.valid),
            "test": _summarize_results(data, test),
            "waiting": current_count - count_eligible_rows(data.transactions, model.spec.follow_up),
        },
        valid=fitted.valid.compute_metrics(model.threshold),
        test=evaluation.metrics if test else None,
        evaluation=evaluation,
        segments=build_subject_breakdown(
            data, config.alerts, model.threshold, (test or fitted.valid).subjects
        ),
        reviews=measure_review_outcomes(config),
        checkpoints=[
            RoundMetric(round_count=item.round_count, average_precision=item.average_precision)
            for item in fitted.checkpoints
        ],
        evidence_count=evidence_count,
        importance=compute_importance(model),
        parameters=model.training["params"],
        provenance=provenance,
        warnings=list(warnings),
    )


def compute_subject_threshold_metrics(
    results: SubjectResults, thresholds: np.ndarray
) -> list[SubjectThresholdMetrics]:
    """Return the alert volume, precision and recall at each of the ascending `thresholds`."""
    first_cases = results.cases.group_by("subject_type", "subject").agg(pl.col("case").min())
    subjects = (
        results.subjects.with_row_index()
        .filter((pl.col("top_score") >= thresholds[0]) | (pl.col("label") == 1))
        .join(first_cases, on=["subject_type", "subject"], how="left", maintain_order="left")
        # An unreported subject is resampled alone, under an id that no case has.
        .with_columns(group=pl.coalesce("case", -1 - pl.col("index").cast(pl.Int64)))
    )
    groups, labels, scores = (
        subjects[name].to_numpy().repeat(subjects["weight"].to_numpy())
        for name in ("group", "label", "top_score")
    )
    is_reported = labels == 1
    precision_units = BootstrapUnits(groups, np.where(is_reported, scores, -np.inf), scores)
    recall_units = _build_recall_units(groups[is_reported], scores[is_reported])
    estimates = zip(
        thresholds.tolist(),
        estimate_proportions(precision_units, thresholds),
        estimate_proportions(recall_units, thresholds),
        estimate_proportions(_build_case_units(results.cases), thresholds),
        strict=True,
    )
    return [
        SubjectThresholdMetrics(
            threshold=threshold,
            alerts_per_day=int((results.alert_scores >= threshold).sum()) / results.day_count,
            precision=precision,
            recall=recall,
            case_recall=case_recall,
        )
        for threshold, precision, recall, case_recall in estimates
    ]


def compute_case_recall_by_typology(
    results: SubjectResults, threshold: float
) -> list[CaseTypologyRecall]:
    """Return the most frequent typologies, or nothing if the cases name none."""
    if results.cases["typology"].is_null().all():
        return []
    cases = results.cases.with_columns(pl.col("typology").fill_null("(not given)"))
    groups = sorted(cases.partition_by("typology"), key=lambda group: -group["case"].n_unique())
    return [
        CaseTypologyRecall(
            typology=group["typology"][0],
            case_recall=estimate_proportions(_build_case_units(group), np.array([threshold]))[0],
        )
        for group in groups[:_MAX_TYPOLOGY_COUNT]
    ]


def _evaluate_results(
    period: Literal["valid", "test"], data: LabeledData, results: SubjectResults, threshold: float
) -> SubjectEvaluation:
    ranking = results.rank_subjects()
    thresholds = build_threshold_grid(results.rank_subjects("top_score"), threshold)
    summary = _summarize_results(data, results)
    return SubjectEvaluation(
        period=period,
        start=summary["start"],
        end=summary["end"],
        metrics=results.compute_metrics(threshold),
        threshold_metrics=compute_subject_threshold_metrics(results, thresholds),
        typologies=compute_case_recall_by_typology(results, threshold),
        curves=ranking.compute_curves(),
        reliability=ranking.compute_reliability(),
    )


def _build_case_units(cases: pl.DataFrame) -> BootstrapUnits:
    top_scores = cases.group_by("case", maintain_order=True).agg(pl.col("top_score").max())
    return _build_recall_units(top_scores["case"].to_numpy(), top_scores["top_score"].to_numpy())


def _build_recall_units(groups: np.ndarray, scores: np.ndarray) -> BootstrapUnits:
    return BootstrapUnits(groups, scores, np.full(len(scores), np.inf))


def _summarize_results(data: LabeledData, results: SubjectResults | None) -> PeriodSummary:
    """Its `positives` are the reported subjects."""
    if results is None:
        return _summarize_rows(data, range(0), 0)
    return _summarize_rows(data, results.rows, int(results.subjects["label"].sum()))


def _summarize_rows(data: LabeledData, rows: range, positive_count: int) -> PeriodSummary:
    start = end = None
    if rows and data.has_timestamps:
        start = data.get_timestamp(rows[0]).isoformat()
        end = data.get_timestamp(rows[-1]).isoformat()
    return PeriodSummary(rows=len(rows), positives=positive_count, start=start, end=end)
