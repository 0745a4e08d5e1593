"""Charts of a ranking's quality: precision-recall, ROC and calibration."""

from collections.abc import Mapping, Sequence

from amlscore.evaluation.ranking_metrics import RankingCurves, RankingMetrics, ReliabilityBin
from amlscore.reports.html.charts import (
    Chart,
    ColorRole,
    Series,
    build_chart,
    build_fraction_axis,
    build_log_axis,
    format_percent_tick,
)

# The curves of each ranking, by its legend label and its color.
type LabeledCurves = Mapping[tuple[str, ColorRole], RankingCurves]

_MIN_FALSE_POSITIVE_RATE = 1e-5


def build_precision_recall_chart(
    curves: LabeledCurves, operating_points: Sequence[RankingMetrics]
) -> Chart:
    """Draw `curves`, with a dot at the precision and recall of each of `operating_points`."""
    points = [point for point in operating_points if point.flagged_count]
    series = [
        Series(label, curve.recall, curve.precision, color=color)
        for (label, color), curve in curves.items()
    ]
    series.append(
        Series(
            "Threshold",
            x=[point.recall or 0.0 for point in points],
            y=[point.precision for point in points],
            style="dots",
            color="accent",
        )
    )
    return build_chart(
        "Precision against recall",
        build_fraction_axis("Recall"),
        build_fraction_axis("Precision"),
        series,
    )


def build_roc_chart(curves: LabeledCurves) -> Chart:
    """Draw the ROC curves of `curves`, with a logarithmic false positive rate."""
    rates = [rate for curve in curves.values() for rate in curve.false_positive_rate if rate]
    min_rate = max(min(rates, default=0.1), _MIN_FALSE_POSITIVE_RATE)
    return build_chart(
        "ROC curve",
        build_log_axis("False positive rate, logarithmic", min_rate, 1, format_percent_tick),
        build_fraction_axis("Recall"),
        [
            Series(label, curve.false_positive_rate, curve.recall, color=color)
            for (label, color), curve in curves.items()
        ],
    )


def build_calibration_chart(bins: Sequence[ReliabilityBin]) -> Chart:
    """Draw the observed positive rate of each of `bins` against its mean score."""
    mean_scores = [item.expected_count / item.sample_count for item in bins]
    positive_rates = [item.observed_count / item.sample_count for item in bins]
    return build_chart(
        "Observed against predicted",
        build_fraction_axis("Mean score"),
        build_fraction_axis("Observed positive rate"),
        [
            Series("Perfect calibration", [0, 1], [0, 1], style="dashes", color="muted"),
            Series("Score ranges", mean_scores, positive_rates, style="dots"),
        ],
    )
