"""The HTML report that `train --unsupervised` writes beside the model file."""

from pathlib import Path

from amlscore.reports.data.anomaly import AnomalyReport
from amlscore.reports.data.model import get_report_stem
from amlscore.reports.html.renderer import render_report


def render_anomaly_report(report: AnomalyReport) -> dict[Path, bytes]:
    """Return the contents of the HTML and JSON files of `report`, by path."""
    stem = get_report_stem(Path(report.model.path))
    return render_report("anomaly.html", stem, report, selected=report.selected_volume)
