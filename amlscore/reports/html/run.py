"""The report that `score` publishes with each run."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.alerts.alert_tables import REASON_COLUMNS, AlertTables
from amlscore.alerts.cases.details import CaseDetails
from amlscore.alerts.dispositions import ReviewSummary
from amlscore.evaluation.drift import Drift, FeatureDrift, ScoreBins
from amlscore.evaluation.missed_estimate import MissedEstimate
from amlscore.reports.html.case_diagram import build_flow_diagram
from amlscore.reports.html.charts import (
    Axis,
    Chart,
    Series,
    build_category_axis,
    build_chart,
    build_count_axis,
    build_linear_axis,
    build_log_axis,
    format_percent_tick,
)
from amlscore.reports.html.renderer import render_report
from amlscore.reports.manifest import DayVolume, Reconciliation, RunManifest

TOP_COUNT = 10  # The number of cases and of alerts in the report.
_TOP_FEATURE_COUNT = 12
_SCORE_BIN_COUNT = 20
_MAX_DOTTED_DAYS = 31
_MANIFEST_KEYS = (
    *("run", "period", "model", "threshold", "counts", "reconciliation", "days", "warnings"),
    *("drift", "segments"),
)
_ALERT_COLUMNS = (
    *("rank", "alert_id", "case_id", "score", "risk_band", "subject_type", "subject", "pattern"),
    *("rules", "period_start", "period_end", "accounts"),
)


class _Histogram(NamedTuple):
    """The field names are keys of report.json."""

    edges: list[float]
    rows: list[int]


def write_run_report(
    directory: Path,
    manifest: RunManifest,
    scores: np.ndarray | None,
    tables: AlertTables,
    top_cases: Sequence[CaseDetails],
    reviews: ReviewSummary,
    missed: MissedEstimate | None,
) -> None:
    """Write report.html and report.json to `directory`.

    Args:
        directory: The run's directory.
        manifest: The run's record.
        scores: The score of every scored transaction, or None without a model.
        tables: The published tables.
        top_cases: The details of the first cases of `tables`, for their diagrams.
        reviews: The outcomes of earlier cases and alerts.
        missed: The estimate from the reviewed random samples of earlier runs.
    """
    manifest_data = manifest.to_dict()
    histogram = None if scores is None else _compute_histogram(scores)
    reasons = pl.concat_list(REASON_COLUMNS).list.drop_nulls()
    report_data = {key: manifest_data[key] for key in _MANIFEST_KEYS} | {
        "score_distribution": histogram and histogram._asdict(),
        "top_cases": tables.cases.head(TOP_COUNT).to_dicts(),
        "top_alerts": tables.alerts.head(TOP_COUNT)
        .select(*_ALERT_COLUMNS, reasons=reasons)
        .to_dicts(),
        "reviews": reviews.to_dict(),
        "missed": missed,
    }
    volume_charts = [_build_volume_chart(manifest.days)] if manifest.days else []
    if histogram and manifest.threshold is not None:
        volume_charts.append(_build_score_chart(histogram, manifest.threshold))
    drift = manifest.drift
    contents = render_report(
        "run.html",
        directory / "report",
        report_data,
        parts=Reconciliation._fields,
        volume_charts=volume_charts,
        diagrams={case.case_id: build_flow_diagram(case) for case in top_cases},
        drift_chart=drift and _build_drift_chart(drift.score_bins),
        drifted_features=drift and _select_drifted_features(drift),
    )
    for path, content in contents.items():
        path.write_bytes(content)


def _compute_histogram(scores: np.ndarray) -> _Histogram:
    edges = np.arange(_SCORE_BIN_COUNT + 1) / _SCORE_BIN_COUNT
    higher_scores = scores[scores >= edges[1]]  # Nearly all scores are in the first bin.
    counts = np.histogram(higher_scores, edges)[0]
    counts[0] = len(scores) - len(higher_scores)
    return _Histogram(edges.tolist(), counts.tolist())


def _select_drifted_features(drift: Drift) -> list[FeatureDrift]:
    """Return the leading features, and any other with too many missing or unseen values."""
    return [
        feature
        for index, feature in enumerate(drift.features)
        if index < _TOP_FEATURE_COUNT or {"missing", "unseen"} & set(feature.exceeded_limits)
    ]


def _build_volume_chart(days: Sequence[DayVolume]) -> Chart:
    counts = [day.row_count for day in days]
    expected_counts = [day.expected_count for day in days]
    indices = range(len(days))
    expected = Series("Usual for the weekday", indices, expected_counts, "dots", "accent")
    if len(days) > _MAX_DOTTED_DAYS:
        expected = expected._replace(style="line")
    return build_chart(
        "Transactions by day",
        build_category_axis("", [str(day.day) for day in days], max_tick_count=4),
        build_count_axis("Transactions", max(*counts, *(count or 0 for count in expected_counts))),
        [Series("Booked", indices, counts, "bars"), expected],
    )


def _build_score_chart(histogram: _Histogram, threshold: float) -> Chart:
    """The x axis counts bins, since a bar is one unit wide."""
    ticks = {_SCORE_BIN_COUNT * step / 5: f"{step / 5:g}" for step in range(6)}
    y_axis = build_log_axis("Transactions, logarithmic", 1, max(*histogram.rows, 10))
    y_axis = y_axis._replace(low=0.5)
    centers = [index + 0.5 for index in range(_SCORE_BIN_COUNT)]
    threshold_x = [threshold * _SCORE_BIN_COUNT] * 2
    return build_chart(
        "Distribution of scores",
        Axis("Score", 0, _SCORE_BIN_COUNT, ticks),
        y_axis,
        [
            Series("", centers, histogram.rows, "bars"),
            Series("Threshold", threshold_x, [0, y_axis.high], "dashes", "accent"),
        ],
    )


def _build_drift_chart(bins: ScoreBins) -> Chart:
    percentiles = 100 * np.cumsum([0, *bins.reference_fractions])
    names = [f"{low:.3g}\N{EN DASH}{high:.3g}%" for low, high in pairwise(percentiles)]
    indices = range(len(names))
    max_fraction = max(*bins.reference_fractions, *bins.current_fractions)
    x_label = "Range of scores, in percentiles at training"
    return build_chart(
        "Scores now and at training",
        build_category_axis(x_label, names, max_tick_count=12),
        build_linear_axis("Fraction of transactions", 0, max_fraction, format_percent_tick),
        [
            Series("Now", indices, bins.current_fractions, "bars"),
            Series("At training", indices, bins.reference_fractions, "dots", "accent"),
        ],
        wide=True,
    )
