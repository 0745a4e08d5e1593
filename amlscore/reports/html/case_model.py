"""The HTML report on a model that was trained on cases."""

from pathlib import Path

from amlscore.reports.data.case_model import CaseModelReport
from amlscore.reports.data.model import get_report_stem
from amlscore.reports.html.ranking_charts import (
    LabeledCurves,
    build_calibration_chart,
    build_precision_recall_chart,
    build_roc_chart,
)
from amlscore.reports.html.renderer import render_report


def render_case_model_report(report: CaseModelReport) -> dict[Path, bytes]:
    """Return the contents of the HTML and JSON files of `report`, by path."""
    evaluation = report.evaluation
    curves: LabeledCurves = {("Subject score", "main"): evaluation.curves}
    selected = next(
        metrics
        for metrics in evaluation.threshold_metrics
        if metrics.threshold == report.model.threshold
    )
    return render_report(
        "case_model.html",
        get_report_stem(Path(report.model.path)),
        report,
        selected=selected,
        evidence_name=report.evidence_path.name,
        precision_recall_chart=build_precision_recall_chart(curves, [evaluation.metrics]),
        roc_chart=build_roc_chart(curves),
        calibration_chart=build_calibration_chart(evaluation.reliability),
    )
