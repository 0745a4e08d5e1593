"""The text that `train` prints for a model that was trained on cases."""

import textwrap

from amlscore.reports.data.case_model import CaseModelReport
from amlscore.reports.formatters import format_date, format_probability, format_text_table
from amlscore.reports.text.train import format_metrics_row


def format_case_model_summary(report: CaseModelReport) -> str:
    """Return the split, the metrics on subjects and the output paths of `report`."""
    model = report.model
    split = report.split
    table = [["", "Subjects", "Reported", "AUC", "Average precision", "Precision", "Recall"]]
    table.append(format_metrics_row("Validation", report.valid))
    split_text = f"Validated out of fold, on {split['folds']} folds of subjects."
    if report.test:
        table.append(format_metrics_row("Test", report.test))
        if split["test_method"] == "time":
            start, end = (format_date(split["test"][key]) for key in ("start", "end"))
            split_text += f" Tested from {start} to {end}."
        else:
            split_text += " Tested on a sample of other subjects."
    return "\n".join(
        [
            f"Fitted {model.tree_count:,} trees on {split['fit']['rows']:,} transactions and "
            f"{split['cases']:,} cases, with {report.evidence_count:,} transactions as evidence.",
            split_text,
            "",
            format_text_table(table),
            "",
            textwrap.fill(report.note, 90),
            "",
            f"Threshold  {format_probability(model.threshold)} ({model.threshold_method})",
            f"Model      {model.path}",
            f"Report     {report.html_path}",
            f"Evidence   {report.evidence_path}",
        ]
    )
