"""Comparison of a champion and a challenger model on an unseen period, at one alert volume."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.backtesting.comparison.candidates import (
    CandidateModel,
    describe_candidate,
    match_alert_count,
)
from amlscore.backtesting.comparison.subjects import compare_on_subjects
from amlscore.config.schema import Config
from amlscore.core.progress import Progress
from amlscore.evaluation.bootstrap import DetectionOverlap, ProportionEstimate, estimate_difference
from amlscore.evaluation.ranking_metrics import Ranking, RankingCurves
from amlscore.evaluation.threshold_metrics import (
    RecallName,
    build_recall_units,
    compute_alert_scores,
    compute_recall_by_typology,
    compute_threshold_metrics,
)
from amlscore.reports.data.comparison import (
    CandidateMetrics,
    CaseDifference,
    ComparisonReport,
)
from amlscore.training.fitting import compute_raw_scores
from amlscore.training.labeled_data import LabeledData


class _CandidateResult(NamedTuple):
    is_flagged: np.ndarray  # for each row of the period
    alert_records: pl.DataFrame
    metrics: CandidateMetrics
    curves: RankingCurves


def compare_models(
    data: LabeledData,
    candidates: Sequence[CandidateModel],
    since: datetime | None,
    as_of: datetime | None,
    config: Config,
    progress: Progress,
) -> ComparisonReport:
    """Compare `candidates`, the champion and the challenger, on `data` from `since` to `as_of`.

    The champion keeps its threshold, unless `config` sets `alerts.threshold`. The challenger gets
    the lowest threshold that raises no more alerts.
    """
    follow_up = max(candidate.model.spec.follow_up for candidate in candidates)
    rows = data.select_matured_rows(since, as_of, follow_up)
    champion_scores, challenger_scores = (
        _score_rows(candidate, data, rows, progress) for candidate in candidates
    )
    with progress.track_step("Comparing"):
        threshold = config.alerts.threshold
        if threshold is None:
            threshold = candidates[0].model.threshold
        if data.is_labeled_by_subject:
            scores = (champion_scores, challenger_scores)
            return compare_on_subjects(data, candidates, rows, scores, threshold)
        champion = _evaluate_candidate(candidates[0], data, rows, champion_scores, threshold)
        alert_scores = compute_alert_scores(champion.alert_records)
        alert_count = int((alert_scores >= threshold).sum())
        alert_scores = data.get_top_alert_scores(rows, challenger_scores, alert_count)
        threshold = match_alert_count(alert_scores, alert_count)
        challenger = _evaluate_candidate(candidates[1], data, rows, challenger_scores, threshold)
        recall_differences, overlaps = _compare_recall(champion, challenger)
        units = data.get_report_units()
        return ComparisonReport(
            unit="transaction",
            start=data.get_timestamp(rows[0]),
            end=data.get_timestamp(rows[-1]),
            day_count=data.count_days(rows),
            has_parties=units["has_parties"],
            has_case_ids=units["has_case_ids"],
            curves={"champion": champion.curves, "challenger": challenger.curves},
            champion=champion.metrics,
            challenger=challenger.metrics,
            recall_differences=recall_differences,
            overlaps=overlaps,
            cases=_find_differing_cases(data, rows, champion.is_flagged, challenger.is_flagged),
        )


def _score_rows(
    candidate: CandidateModel, data: LabeledData, rows: np.ndarray, progress: Progress
) -> np.ndarray:
    model = candidate.model
    with progress.track_step(f"Scoring with the {candidate.role}", len(rows)) as advance:
        encoded = data.encode_transactions(model.spec)
        raw_scores = compute_raw_scores(model.forest, encoded, rows, advance=advance)
        return model.compute_probabilities(raw_scores)


def _evaluate_candidate(
    candidate: CandidateModel,
    data: LabeledData,
    rows: np.ndarray,
    scores: np.ndarray,
    threshold: float,
) -> _CandidateResult:
    alert_records = data.build_alert_records(rows, scores, threshold)
    [threshold_metrics] = compute_threshold_metrics(
        alert_records, np.array([threshold]), data.count_days(rows)
    )
    ranking = Ranking(scores, data.labels.values[rows])
    metrics = describe_candidate(
        candidate,
        threshold_metrics,
        ranking.compute_metrics(threshold),
        compute_recall_by_typology(alert_records, threshold),
    )
    return _CandidateResult(
        is_flagged=scores >= threshold,
        alert_records=alert_records,
        metrics=metrics,
        curves=ranking.compute_curves(),
    )


def _compare_recall(
    champion: _CandidateResult, challenger: _CandidateResult
) -> tuple[dict[RecallName, ProportionEstimate], dict[RecallName, DetectionOverlap]]:
    # Both record frames contain every positive row in row order, so their units are aligned.
    challenger_units = build_recall_units(challenger.alert_records)
    differences = {}
    overlaps = {}
    for name, units in build_recall_units(champion.alert_records).items():
        by_champion = units.numerator_scores >= champion.metrics.threshold
        by_challenger = challenger_units[name].numerator_scores >= challenger.metrics.threshold
        differences[name] = estimate_difference(units.group_ids, by_champion, by_challenger)
        overlaps[name] = DetectionOverlap.from_flags(by_champion, by_challenger)
    return differences, overlaps


def _find_differing_cases(
    data: LabeledData, rows: np.ndarray, champion_flags: np.ndarray, challenger_flags: np.ndarray
) -> list[CaseDifference]:
    """Return the cases in which the flags of `rows` differ, first those that a model misses."""
    positives = data.cases.filter(pl.col("row").is_between(rows[0], rows[-1]))
    offsets = positives["row"].to_numpy() - rows[0]
    by_champion = pl.col("by_champion")
    by_challenger = pl.col("by_challenger")
    is_missed = pl.min_horizontal("champion_count", "challenger_count") == 0
    cases = (
        positives.with_columns(
            by_champion=champion_flags[offsets], by_challenger=challenger_flags[offsets]
        )
        .group_by("case", maintain_order=True)
        .agg(
            pl.col("case_id", "typology").first(),
            first_transaction_id=pl.col("transaction_id").first(),
            first_timestamp=pl.col("timestamp").first(),
            transaction_count=pl.len(),
            champion_count=by_champion.sum(),
            challenger_count=by_challenger.sum(),
            champion_only_ids=pl.col("transaction_id").filter(by_champion & ~by_challenger),
            challenger_only_ids=pl.col("transaction_id").filter(by_challenger & ~by_champion),
            difference_count=(by_champion != by_challenger).sum(),
        )
        .filter(pl.col("difference_count") > 0)
        .sort(is_missed, "difference_count", descending=True, maintain_order=True)
        .drop("case", "difference_count")
    )
    return [CaseDifference(**case) for case in cases.iter_rows(named=True)]
