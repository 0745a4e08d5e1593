"""The HTML report that `train` writes beside the model file."""

from pathlib import Path

from amlscore.evaluation.ranking_metrics import RankingCurves
from amlscore.reports.data.model import LearningCurve, ModelReport, get_report_stem
from amlscore.reports.html.charts import (
    Chart,
    ColorRole,
    Series,
    build_chart,
    build_count_axis,
    build_linear_axis,
)
from amlscore.reports.html.ranking_charts import (
    build_calibration_chart,
    build_precision_recall_chart,
    build_roc_chart,
)
from amlscore.reports.html.renderer import render_report

__all__ = ["get_report_stem", "render_model_report"]

_METRIC_NAMES = {
    "auc": "AUC",
    "average_precision": "Average precision",
    "binary_logloss": "Log loss",
}


def render_model_report(report: ModelReport) -> dict[Path, bytes]:
    """Return the contents of the HTML and JSON files of `report`, by path."""
    evaluation = report.evaluation
    curves: dict[tuple[str, ColorRole], RankingCurves] = {("Model", "main"): evaluation.curves}
    rankings = {}
    if report.test:
        rankings["Model, test period"] = report.test
    rankings["Model, validation period"] = report.valid
    if baseline := evaluation.amount_baseline:
        curves["Amount alone", "muted"] = baseline.curves
        period_name = "test" if report.test else "validation"
        rankings[f"Amount alone, {period_name} period"] = baseline.metrics
    selected = next(
        metrics
        for metrics in evaluation.threshold_metrics
        if metrics.threshold == report.model.threshold
    )
    return render_report(
        "model.html",
        get_report_stem(Path(report.model.path)),
        report,
        selected=selected,
        rankings=rankings,
        precision_recall_chart=build_precision_recall_chart(curves, [evaluation.metrics]),
        roc_chart=build_roc_chart(curves),
        calibration_chart=build_calibration_chart(evaluation.reliability),
        learning_chart=_build_learning_chart(report.learning_curve),
    )


def _build_learning_chart(curve: LearningCurve) -> Chart:
    values = curve.values
    # The first rounds would stretch the axis and flatten the range that decides early stopping.
    skipped_count = min(len(values) // 20, max(curve.best_round - 1, 0))
    axis_values = values[skipped_count:] or [0.5]
    y_axis = build_linear_axis(
        _METRIC_NAMES[curve.metric], min(axis_values), max(axis_values), "{:.5g}".format, 1e-4
    )
    visible_values = [value if y_axis.low <= value <= y_axis.high else None for value in values]
    series = [Series("", range(1, len(values) + 1), visible_values)]
    if curve.best_round:  # 0 if training found no split
        series.append(
            Series(
                f"Trees kept: {curve.best_round} of {len(values)}",
                x=[curve.best_round],
                y=[values[curve.best_round - 1]],
                style="dots",
                color="accent",
            )
        )
    x_axis = build_count_axis("Round", len(values))
    return build_chart("Learning curve, on the validation rows", x_axis, y_axis, series)
