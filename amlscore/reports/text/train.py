"""The text that `train` prints."""

from amlscore.evaluation.ranking_metrics import RankingMetrics
from amlscore.reports.data.anomaly import AnomalyReport
from amlscore.reports.data.model import BaseModelReport, ModelReport
from amlscore.reports.formatters import (
    format_count,
    format_date,
    format_decimal,
    format_probability,
    format_text_table,
)

_PERIOD_NAMES = {"fit": "fitting", "valid": "validation", "test": "test"}


def format_training_summary(report: ModelReport) -> str:
    """Return the split, the main metrics and the output paths of `report`."""
    model = report.model
    fit = report.split["fit"]
    table = [["", "Rows", "Laundering", "AUC", "Average precision", "Precision", "Recall"]]
    table.append(format_metrics_row("Validation", report.valid))
    if report.test:
        table.append(format_metrics_row("Test", report.test))
    if baseline := report.evaluation.amount_baseline:
        table.append(format_metrics_row("Amount alone", baseline.metrics))
    return "\n".join(
        [
            f"Fitted {model.tree_count:,} trees on {fit['rows']:,} transactions, "
            f"of which {fit['positives']:,} are laundering.",
            _format_split(report),
            "",
            format_text_table(table),
            "",
            _format_outputs(report),
        ]
    )


def format_anomaly_summary(report: AnomalyReport) -> str:
    """Return the reference period, the threshold and the output paths of `report`."""
    period = f" from {format_date(report.start)} to {format_date(report.end)}"
    return (
        f"Fitted an anomaly model of {report.model.tree_count:,} trees on "
        f"{report.reference_row_count:,} transactions{period if report.start else ''}.\n"
        "Its scores rank transactions by how unusual they are, not by their risk of laundering.\n"
        "To review that period too, give the first `amlscore score` a start date with --since.\n"
        "Record the outcome of each review under labels.cases, then run `amlscore train`.\n\n"
        f"{_format_outputs(report)}"
    )


def _format_outputs(report: BaseModelReport) -> str:
    model = report.model
    return (
        f"Threshold  {format_probability(model.threshold)} ({model.threshold_method})\n"
        f"Model      {model.path}\n"
        f"Report     {report.html_path}"
    )


def format_metrics_row(name: str, metrics: RankingMetrics) -> list[str]:
    values = (metrics.auc, metrics.average_precision, metrics.precision, metrics.recall)
    return [
        name,
        format_count(metrics.sample_count),
        format_count(metrics.positive_count),
        *(format_decimal(value, 4) for value in values),
    ]


def _format_split(report: ModelReport) -> str:
    split = report.split
    if split["method"] != "time":
        return "There are no timestamps, so the split is seeded and stratified."
    periods = ", ".join(
        f"{name} {format_date(split[key]['start'])} to {format_date(split[key]['end'])}"
        for key, name in _PERIOD_NAMES.items()
        if key != "test" or report.test
    )
    return f"Split by time: {periods}."
