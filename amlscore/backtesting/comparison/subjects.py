"""Comparison of a champion and a challenger on subjects and cases."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from amlscore.backtesting.comparison.candidates import (
    CandidateModel,
    describe_candidate,
    match_alert_count,
)
from amlscore.backtesting.subject_metrics import measure_at_threshold, warn_without_cases
from amlscore.evaluation.bootstrap import DetectionOverlap, estimate_difference
from amlscore.evaluation.threshold_metrics import RecallName
from amlscore.reports.data.comparison import ComparisonReport, SubjectDifference
from amlscore.training.labeled_data import LabeledData
from amlscore.training.subjects.bags import CaseBags
from amlscore.training.subjects.evaluation import evaluate_subjects
from amlscore.training.subjects.report import compute_case_recall_by_typology

_KEY = ("case", "subject_type", "subject")


def compare_on_subjects(
    data: LabeledData,
    candidates: Sequence[CandidateModel],
    rows: np.ndarray,
    scores: Sequence[np.ndarray],
    champion_threshold: float,
) -> ComparisonReport:
    """Compare `candidates`, given the transaction `scores` of each for the consecutive `rows`.

    The cases that were known at the end of either model's training data are left out.
    """
    trained_until = max(item.model.trained_until for item in candidates if item.model.trained_until)
    trained_case_ids = CaseBags.from_labels(data, trained_until).lines["case_id"]
    row_range = range(rows[0], rows[-1] + 1)
    results = [
        evaluate_subjects(data, item.model.subject_scorer, row_range, item_scores, trained_case_ids)
        for item, item_scores in zip(candidates, scores, strict=True)
    ]
    champion, challenger = results
    warn_without_cases(champion)
    alert_count = int((champion.alert_scores >= champion_threshold).sum())
    thresholds = (champion_threshold, match_alert_count(challenger.alert_scores, alert_count))
    metrics = [
        describe_candidate(
            candidate,
            measure_at_threshold(result, threshold),
            result.compute_metrics(threshold),
            compute_case_recall_by_typology(result, threshold),
        )
        for candidate, result, threshold in zip(candidates, results, thresholds, strict=True)
    ]
    detections = champion.cases.with_columns(by_champion=pl.col("top_score") >= thresholds[0]).join(
        challenger.cases.select(*_KEY, by_challenger=pl.col("top_score") >= thresholds[1]),
        on=_KEY,
        maintain_order="left",
    )
    flags = pl.col("by_champion", "by_challenger").any()
    subjects = detections.group_by(_KEY[1:], maintain_order=True).agg(pl.min("case"), flags)
    cases = detections.group_by("case", maintain_order=True).agg(
        pl.col("case_id", "typology").first(), flags, subjects=pl.col("subject").unique().sort()
    )
    frames: dict[RecallName, pl.DataFrame] = {
        "recall": subjects,
        "customer_recall": subjects,
        "case_recall": cases,
    }
    differences = {}
    overlaps = {}
    for name, frame in frames.items():
        by_champion = frame["by_champion"].to_numpy()
        by_challenger = frame["by_challenger"].to_numpy()
        differences[name] = estimate_difference(
            frame["case"].to_numpy(), by_champion, by_challenger
        )
        overlaps[name] = DetectionOverlap.from_flags(by_champion, by_challenger)
    differing_cases = cases.filter(pl.col("by_champion") != pl.col("by_challenger")).drop("case")
    return ComparisonReport(
        unit="subject",
        start=data.get_timestamp(rows[0]),
        end=data.get_timestamp(rows[-1]),
        day_count=data.count_days(rows),
        has_parties=True,
        has_case_ids=True,
        curves={
            "champion": champion.rank_subjects().compute_curves(),
            "challenger": challenger.rank_subjects().compute_curves(),
        },
        champion=metrics[0],
        challenger=metrics[1],
        recall_differences=differences,
        overlaps=overlaps,
        cases=[SubjectDifference(**case) for case in differing_cases.iter_rows(named=True)],
    )
