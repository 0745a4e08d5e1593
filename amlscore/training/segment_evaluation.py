"""Metrics for each value of the account attribute in `alerts.thresholds`."""

import numpy as np
import polars as pl

from amlscore.alerts.parties import SIDES, build_party_key
from amlscore.alerts.segment_thresholds import SegmentThresholds
from amlscore.alerts.settings import AlertSettings
from amlscore.evaluation.ranking_metrics import Ranking
from amlscore.reports.data.segments import SegmentBreakdown, SegmentMetrics
from amlscore.training.labeled_data import LabeledData

_BATCH_SIZE = 2**20
_MAX_SEGMENT_COUNT = 30
_MISSING_SEGMENT = "(not given)"


def build_row_breakdown(
    data: LabeledData,
    settings: AlertSettings,
    threshold: float,
    rows: np.ndarray,
    scores: np.ndarray,
) -> SegmentBreakdown | None:
    """Measure the `scores` of `rows` at `settings.thresholds`, whose default is `threshold`."""
    if settings.thresholds is None:
        return None
    thresholds = SegmentThresholds.build(settings.thresholds, data.accounts, threshold)
    segments = measure_row_segments(data, thresholds, rows, scores)
    return SegmentBreakdown(attribute=settings.thresholds.by, segments=segments)


def build_subject_breakdown(
    data: LabeledData, settings: AlertSettings, threshold: float, subjects: pl.DataFrame
) -> SegmentBreakdown | None:
    """Measure `subjects` at `settings.thresholds`, whose default is `threshold`."""
    if settings.thresholds is None:
        return None
    thresholds = SegmentThresholds.build(settings.thresholds, data.accounts, threshold)
    is_flagged = pl.col("top_score") >= pl.col("threshold")
    segments = measure_subject_segments(data, thresholds, subjects, is_flagged)
    return SegmentBreakdown(attribute=settings.thresholds.by, segments=segments)


def flag_rows(
    data: LabeledData, thresholds: SegmentThresholds, rows: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """Return whether each of the sorted `rows`, with `scores`, reaches one side's threshold."""
    is_flagged = scores >= thresholds.minimum
    row_thresholds = thresholds.get_row_thresholds(data.transactions.table, rows[is_flagged])
    is_flagged[is_flagged] = scores[is_flagged] >= row_thresholds
    return is_flagged


def measure_row_segments(
    data: LabeledData,
    thresholds: SegmentThresholds,
    rows: np.ndarray,
    scores: np.ndarray,
    is_flagged: np.ndarray | None = None,
) -> list[SegmentMetrics]:
    """Return the metrics of the sorted `rows`. A transaction counts in the segment of each side.

    `scores` and `is_flagged` are aligned with `rows`. By default, each segment flags the rows that
    reach its own threshold.
    """
    segments, accounts = _index_segments(thresholds)
    lookup = pl.col(SIDES).replace_strict(accounts["account"], accounts["index"], default=-1)
    batches = np.array_split(rows, len(rows) // _BATCH_SIZE + 1)
    frames = (data.transactions.table.take(batch, SIDES) for batch in batches)
    indices = pl.concat(frame.select(lookup.cast(pl.Int8)) for frame in frames)
    labels = data.labels.values[rows]
    metrics = []
    for index, name, threshold in segments.iter_rows():
        mask = indices.select(pl.any_horizontal(pl.all() == index)).to_series().to_numpy()
        flags = scores[mask] >= threshold if is_flagged is None else is_flagged[mask]
        metrics.append(_measure_segment(name, threshold, scores[mask], flags, labels[mask]))
    return metrics


def measure_subject_segments(
    data: LabeledData, thresholds: SegmentThresholds, subjects: pl.DataFrame, is_flagged: pl.Expr
) -> list[SegmentMetrics]:
    """Return the metrics of `subjects`, each of which counts in the segments of its accounts.

    `subjects` is a `SubjectResults.subjects`. `is_flagged` may also use the segment's `threshold`.
    """
    segments, accounts = _index_segments(thresholds)
    subjects = subjects.with_columns(party=build_party_key())
    memberships = data.party_directory.list_accounts(subjects["party"]).join(accounts, on="account")
    subjects = subjects.join(memberships.select("party", "index", "threshold").unique(), on="party")
    metrics = []
    for index, name, threshold in segments.iter_rows():
        members = subjects.filter(index=index).with_columns(is_flagged=is_flagged)
        scores, flags, labels = (
            members[column].to_numpy().repeat(members["weight"].to_numpy())
            for column in ("score", "is_flagged", "label")
        )
        metrics.append(_measure_segment(name, threshold, scores, flags, labels))
    return metrics


def _index_segments(thresholds: SegmentThresholds) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the reported segments, those with their own threshold first, and their accounts."""
    accounts = thresholds.accounts.with_columns(pl.col("segment").fill_null(_MISSING_SEGMENT))
    has_own_threshold = pl.col("threshold") != thresholds.default
    segments = (
        accounts.group_by("segment", "threshold")
        .len()
        .sort(has_own_threshold, "len", "segment", descending=[True, True, False])
        .head(_MAX_SEGMENT_COUNT)
        .select(pl.int_range(pl.len()).alias("index"), "segment", "threshold")
    )
    return segments, accounts.join(segments.drop("threshold"), on="segment")


def _measure_segment(
    name: str, threshold: float, scores: np.ndarray, is_flagged: np.ndarray, labels: np.ndarray
) -> SegmentMetrics:
    counts = Ranking(is_flagged.astype(np.int8), labels).compute_metrics(1)
    return SegmentMetrics(
        segment=name,
        threshold=threshold,
        sample_count=counts.sample_count,
        positive_count=counts.positive_count,
        flagged_count=counts.flagged_count,
        average_precision=Ranking(scores, labels).compute_average_precision(),
        precision=counts.precision if counts.flagged_count else None,
        recall=counts.recall,
    )
