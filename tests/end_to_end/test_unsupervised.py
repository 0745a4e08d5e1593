import re
from pathlib import Path

import polars as pl
import pytest
import yaml
from sklearn.metrics import roc_auc_score

from amlscore.model.serialization import load_model
from tests.reports.html_helpers import read_report_text


def write_project(directory, transactions, **sections):
    transactions.write_parquet(directory / "transactions.parquet")
    config = {"data": {"transactions": "transactions.parquet"}} | sections
    path = directory / "config.yaml"
    path.write_text(yaml.safe_dump(config))
    return path


@pytest.fixture(scope="module")
def unlabeled(synthetic):
    return synthetic.drop("is_laundering")


@pytest.fixture(scope="module")
def anomaly_project(tmp_path_factory, unlabeled, cli):
    directory = tmp_path_factory.mktemp("anomaly")
    config = write_project(directory, unlabeled, alerts={"target_alerts_per_day": 3})
    return config, cli("train", "-c", config, "--unsupervised", "--json").json


def test_missing_labels_error_names_the_flag(anomaly_project, cli):
    config, _ = anomaly_project
    result = cli("train", "-c", config)
    assert result.exit_code == 3
    assert "--unsupervised" in result.stderr


def test_threshold_gives_the_target_alert_volume(anomaly_project):
    _, summary = anomaly_project
    [volume] = [item for item in summary["workload"] if item["threshold"] == summary["threshold"]]
    assert 2.8 < volume["alerts_per_day"] <= 3
    assert summary["kind"] == load_model(Path(summary["model"])).kind == "anomaly"


def test_scores_rank_laundering_and_alerts_have_reasons(anomaly_project, synthetic, cli, tmp_path):
    config, summary = anomaly_project
    run_directory = Path(
        cli("score", "-c", config, "--since", "2025-05-01", "--json").json["folder"]
    )
    scores = pl.read_parquet(run_directory / "scores.parquet").join(
        synthetic.select(pl.col("transaction_id").cast(pl.String), "is_laundering"),
        on="transaction_id",
    )
    assert roc_auc_score(scores["is_laundering"], scores["score"]) > 0.7
    alerts = pl.read_parquet(run_directory / "alerts.parquet")
    assert len(alerts) > 0
    assert alerts["reason_1"].null_count() == 0
    export = cli("export", "--model", summary["model"], "--out", tmp_path / "model.txt")
    for text in (
        read_report_text(Path(summary["report"])),
        (run_directory / "report.html").read_text(),
        export.stdout,
    ):
        assert not re.search("probabilit", text, re.IGNORECASE)


def test_model_ignores_labels_and_thread_count(anomaly_project, synthetic, cli, tmp_path):
    config = write_project(
        tmp_path,
        synthetic,
        data={"transactions": "transactions.parquet", "columns": {"label": "is_laundering"}},
        labels={"cases": "not-yet-written.csv"},
        alerts={"target_alerts_per_day": 3},
        model={"params": {"num_threads": 1}},
    )
    summary = cli("train", "-c", config, "--unsupervised", "--json").json
    assert summary["model_hash"] == anomaly_project[1]["model_hash"]


def test_table_without_timestamps_flags_a_fixed_fraction(unlabeled, cli, tmp_path):
    columns = dict.fromkeys(("timestamp", "sender", "receiver"))
    data = {"transactions": "transactions.parquet", "columns": columns}
    config = write_project(tmp_path, unlabeled.drop(*columns), data=data)
    result = cli("train", "-c", config, "--unsupervised")
    assert result.exit_code == 0, result.stderr
    assert "at most 0.1% of the transactions" in read_report_text(tmp_path / "model.report.html")


@pytest.mark.parametrize(
    ("row_count", "alerts", "exit_code", "expected_text"),
    [
        (2_000, {"target_recall": 0.9}, 2, "alerts.target_recall needs labels"),
        (500, {}, 3, "at least 1,000 transactions"),
    ],
)
def test_invalid_input_is_rejected(
    unlabeled, cli, tmp_path, row_count, alerts, exit_code, expected_text
):
    config = write_project(tmp_path, unlabeled.head(row_count), alerts=alerts)
    result = cli("train", "-c", config, "--unsupervised")
    assert result.exit_code == exit_code
    assert expected_text in result.stderr
