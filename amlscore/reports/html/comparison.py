"""The HTML report that compares a champion model with a challenger."""

from pathlib import Path

from amlscore.reports.data.case_model import LOWER_BOUND_NOTE
from amlscore.reports.data.comparison import ComparisonReport
from amlscore.reports.html.ranking_charts import build_precision_recall_chart
from amlscore.reports.html.renderer import render_report
from amlscore.reports.text.comparison import format_conclusion


def render_comparison_report(report: ComparisonReport, stem: Path) -> dict[Path, bytes]:
    """Return the contents of `stem`.html and `stem`.json for `report`, by path."""
    chart = build_precision_recall_chart(
        {
            ("Champion", "main"): report.curves["champion"],
            ("Challenger", "second"): report.curves["challenger"],
        },
        [report.champion.metrics, report.challenger.metrics],
    )
    return render_report(
        "comparison.html",
        stem,
        report,
        lower_bound_note=LOWER_BOUND_NOTE,
        conclusion=format_conclusion(report),
        precision_recall_chart=chart,
    )
