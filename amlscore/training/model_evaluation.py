"""Evaluation of a trained model: the data of the model report."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from amlscore.config.schema import Config
from amlscore.core.time_units import format_duration
from amlscore.evaluation.ranking_metrics import Ranking
from amlscore.evaluation.threshold_metrics import (
    build_threshold_grid,
    compute_recall_by_typology,
    compute_threshold_metrics,
)
from amlscore.features.catalog.builder import build_catalog
from amlscore.labels.splitting import Split
from amlscore.model.model import Model
from amlscore.model.serialization import MODEL_FORMAT_VERSION
from amlscore.reports.data.base import JsonObject
from amlscore.reports.data.model import (
    BaselineRanking,
    FamilyImportance,
    FeatureImportance,
    Importance,
    InputCounts,
    LearningCurve,
    ModelDescription,
    ModelReport,
    PeriodEvaluation,
)
from amlscore.training.labeled_data import LabeledData
from amlscore.training.review_outcomes import measure_review_outcomes
from amlscore.training.segment_evaluation import build_row_breakdown

_NO_TEST_ROWS_WARNING = (
    "There are no test rows. The metrics are from the validation rows, which were used for early "
    "stopping and to select the threshold, so they overestimate the model's performance."
)


def build_model_report_data(
    model: Model,
    data: LabeledData,
    split: Split,
    valid_scores: np.ndarray,
    test_scores: np.ndarray | None,
    *,
    config: Config,
    model_path: Path,
    provenance: JsonObject,
    warnings: Sequence[str],
) -> ModelReport:
    """Evaluate `model`, which was trained on `split` of `data` and is saved at `model_path`.

    `valid_scores` and `test_scores` are the probabilities of all rows of each period, including
    unlabelled ones. `test_scores` is None if there is no test period. `config` names the segments
    and the earlier runs. `provenance` and `warnings` are copied into the report.
    """
    valid_rows = data.expand_to_period(split.valid)
    valid_ranking = Ranking(valid_scores, data.labels.values[valid_rows])
    valid_metrics = valid_ranking.compute_metrics(model.threshold)
    del valid_ranking  # as large as the scores
    if test_scores is None:
        rows = valid_rows
        scores = valid_scores
        evaluation = _evaluate_period("valid", data, rows, scores, model.threshold)
        test_metrics = None
        warnings = [*warnings, _NO_TEST_ROWS_WARNING]
    else:
        rows = data.expand_to_period(split.test)
        scores = test_scores
        evaluation = _evaluate_period("test", data, rows, scores, model.threshold)
        test_metrics = evaluation.metrics
    params = model.training["params"]
    return ModelReport(
        model=describe_model(model, model_path),
        input_counts=count_input_rows(data),
        labels=dict(data.labels.summarize()),
        split=dict(split.summarize()),
        valid=valid_metrics,
        test=test_metrics,
        evaluation=evaluation,
        segments=build_row_breakdown(data, config.alerts, model.threshold, rows, scores),
        reviews=measure_review_outcomes(config),
        learning_curve=LearningCurve(
            metric=params["metric"],
            values=model.forest.history,
            best_round=model.forest.best_iteration,
        ),
        importance=compute_importance(model),
        parameters=params,
        provenance=provenance,
        warnings=list(warnings),
    )


def _evaluate_period(
    period: Literal["valid", "test"],
    data: LabeledData,
    rows: np.ndarray,
    scores: np.ndarray,
    threshold: float,
) -> PeriodEvaluation:
    """Evaluate the `scores` of `rows`, which include both classes."""
    labels = data.labels.values[rows]
    ranking = Ranking(scores, labels)
    metrics = ranking.compute_metrics(threshold)
    thresholds = build_threshold_grid(ranking, threshold)
    curves = ranking.compute_curves()
    reliability = ranking.compute_reliability()
    del ranking  # as large as the scores, and the baseline allocates another
    amount_baseline = None
    if "amount" in data.transactions.fields:
        amount_ranking = Ranking(data.read_comparable_amounts(rows), labels)
        amount_baseline = _evaluate_baseline(amount_ranking, metrics.flagged_count)
    alert_records = data.build_alert_records(rows, scores, thresholds[0])
    day_count = data.count_days(rows)
    return PeriodEvaluation(
        period=period,
        day_count=day_count if data.has_timestamps else None,
        unknown_row_count=len(rows) - metrics.sample_count,
        **data.get_report_units(),
        metrics=metrics,
        threshold_metrics=compute_threshold_metrics(alert_records, thresholds, day_count),
        typologies=compute_recall_by_typology(alert_records, threshold),
        curves=curves,
        reliability=reliability,
        amount_baseline=amount_baseline,
    )


def _evaluate_baseline(ranking: Ranking, flagged_count: int) -> BaselineRanking:
    [threshold] = ranking.get_scores_at_ranks(np.array([max(flagged_count, 1)]))
    return BaselineRanking(
        metrics=ranking.compute_metrics(threshold), curves=ranking.compute_curves()
    )


def describe_model(model: Model, path: Path) -> ModelDescription:
    """Describe `model`, which is saved at `path`."""
    return ModelDescription(
        path=str(path),
        hash=model.hash,
        kind=model.kind,
        format_version=MODEL_FORMAT_VERSION,
        tree_count=model.forest.n_trees,
        feature_count=len(model.forest.feature_names),
        used_feature_count=len(model.forest.used_features),
        lookback=format_duration(model.spec.lookback),
        follow_up=format_duration(model.spec.follow_up),
        uses_cases=model.spec.uses_cases,
        threshold=model.threshold,
        threshold_method=model.training["threshold_method"],
        calibration=model.calibration.model_dump(),
        sample_sizes=model.training["sampled"],
    )


def count_input_rows(data: LabeledData) -> InputCounts:
    """Count the loaded, rejected and duplicate transactions of `data`."""
    accounting = data.transactions.row_accounting
    return InputCounts(
        row_count=len(data.transactions.table),
        rejected_count=accounting.rejected.count,
        duplicate_count=accounting.duplicate.count,
    )


def compute_importance(model: Model) -> Importance:
    """Return the gain of each feature and feature family of `model`."""
    gain = model.forest.importance("gain")
    catalog = build_catalog(model.spec)
    features = [
        FeatureImportance(
            name=catalog[index].name,
            family=catalog[index].family,
            gain_fraction=float(gain[index] / gain.sum()),
        )
        for index in np.argsort(-gain, kind="stable")
        if gain[index] > 0
    ]
    fractions_by_family: dict[str, float] = defaultdict(float)
    for feature in features:
        fractions_by_family[feature.family] += feature.gain_fraction
    families = [
        FamilyImportance(name=name, gain_fraction=fraction)
        for name, fraction in fractions_by_family.items()
    ]
    families.sort(key=lambda family: -family.gain_fraction)
    return Importance(families=families, features=features)
