"""Backtests with cases on customers, segment thresholds and another system's alerts."""

import json
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
import yaml

from amlscore.synthetic.generator import SyntheticDataGenerator
from tests.reports.html_helpers import HTML_INJECTION, read_report_text

FAST_PARAMS = {"num_boost_round": 20, "learning_rate": 0.3}
NO_ALERTS = {"threshold": 1}  # avoids the cost of simulating the alert queue
START = date(2025, 5, 1)


@pytest.fixture(scope="module")
def generator():
    return SyntheticDataGenerator(20_000, seed=1)


@pytest.fixture(scope="module")
def accounts(generator):
    accounts = generator.generate_accounts().select("account", "customer")
    is_retail = pl.col("customer").rank("dense") % 2 == 0
    return accounts.with_columns(
        segment=pl.when(is_retail).then(pl.lit("retail")).otherwise(pl.lit(HTML_INJECTION))
    )


@pytest.fixture
def write_config(synthetic, accounts, tmp_path):
    def write_project(cases=None, transactions=synthetic, **sections):
        accounts.write_csv(tmp_path / "accounts.csv")
        data = {
            "transactions": "transactions.parquet",
            "accounts": {"path": "accounts.csv", "attributes": ["segment"]},
        }
        config = {
            "data": data,
            "model": {"params": FAST_PARAMS},
            "backtest": {"start": str(START), "steps": 2},
        }
        if cases is None:
            data["columns"] = {"label": "is_laundering"}
        else:
            transactions = transactions.drop("is_laundering")
            cases.write_csv(tmp_path / "cases.csv")
            config["labels"] = {"cases": "cases.csv"}
        transactions.write_parquet(tmp_path / "transactions.parquet")
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config | sections))
        return tmp_path / "config.yaml"

    return write_project


def build_random_cases(accounts, case_count):
    generator = np.random.default_rng(0)
    starts = [
        date(2025, 1, 1) + timedelta(int(day)) for day in generator.integers(150, size=case_count)
    ]
    customers = accounts["customer"].drop_nulls().unique().sort().sample(case_count, seed=0)
    cases = pl.DataFrame({"customer": customers, "start": starts})
    return cases.with_columns(end=pl.col("start") + timedelta(days=30))


def test_backtest_counts_subjects_and_cases(write_config, generator, cli, tmp_path):
    export = generator.generate_case_export().drop("opened_at")
    alerts = {"thresholds": {"by": "segment", "values": {"retail": 1}}}
    summary = cli("backtest", "-c", write_config(export, alerts=alerts), "--json").json
    total = summary["total"]
    assert summary["unit"] == "subject"
    assert total["recall"]["whole"] == total["positives"] <= 2 * len(export)
    assert total["precision"]["value"] > 3 * total["positives"] / total["rows"]
    segments = {item["segment"]: item for item in summary["segments"]["values"]}
    assert segments["retail"]["flagged"] == 0
    assert segments[HTML_INJECTION]["flagged"] == total["precision"]["whole"]
    cases = json.loads((tmp_path / "backtest.json").read_text())["cases"]
    assert sum(case["detected"] for case in cases) == total["case_recall"]["part"] > 0
    text = read_report_text(tmp_path / "backtest.html")
    assert "lower bound" in text
    assert HTML_INJECTION in text


def test_random_subjects_give_chance_in_backtest_and_comparison(
    write_config, synthetic, accounts, cli, tmp_path
):
    cases = build_random_cases(accounts, 200)
    periods = cli("backtest", "-c", write_config(cases, alerts=NO_ALERTS), "--json").json["periods"]
    assert np.mean([period["auc"] for period in periods]) == pytest.approx(0.5, abs=0.1)

    history = synthetic.filter(pl.col("timestamp") < START)
    cli(
        "train", "-c", write_config(cases.filter(pl.col("end") < START), history, split={"test": 0})
    )
    models = [
        "--champion",
        tmp_path / "model.amlscore",
        "--challenger",
        tmp_path / "model.amlscore",
    ]
    summary = cli("backtest", "-c", write_config(cases), *models, "--json").json
    assert summary["unit"] == "subject"
    assert summary["champion"]["metrics"]["auc"] == pytest.approx(0.5, abs=0.1)
    assert summary["challenger"]["alerts"] == summary["champion"]["alerts"]
    assert summary["gain"]["case_recall"]["part"] == 0
    assert "lower bound" in read_report_text(tmp_path / "comparison.html")


def test_model_beats_a_baseline_of_large_amounts(write_config, synthetic, accounts, cli, tmp_path):
    large = synthetic.filter(pl.col("amount") > pl.col("amount").quantile(0.97))
    alerts = large.join(accounts, left_on="sender", right_on="account").select(
        # The old system names accounts on even days, and customers on odd days.
        Subject=pl.when(pl.col("timestamp").dt.day() % 2 == 0).then("sender").otherwise("customer"),
        Date=pl.col("timestamp").dt.strftime("%d/%m/%Y"),
    )
    alerts.write_csv(tmp_path / "baseline.csv", separator=";")
    arguments = ["--baseline-alerts", tmp_path / "baseline.csv", "--json"]
    comparison = cli("backtest", "-c", write_config(), *arguments).json["baseline"]
    assert comparison["unscored_alerts"] == 0
    assert comparison["model"]["subjects"] == comparison["baseline"]["subjects"]
    assert comparison["subjects_caught_by"]["model"] > comparison["subjects_caught_by"]["baseline"]
    assert comparison["reduction"]["retained_hits"]["value"] >= 0.95
    assert comparison["reduction"]["dropped"]["part"] > 0
    assert "could be dropped" in read_report_text(tmp_path / "backtest.html")


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        ("id,when\nC1,2025-05-02\n", "needs a column named date"),
        ("subject,date\nC1,2025-05-02\n,2025-05-03\n", "line 3: the subject or the date is empty"),
        ("subject,date\nC1,2025-05-02\n", "leading zeros"),
    ],
)
def test_invalid_baseline_file_is_rejected(write_config, cli, tmp_path, content, expected_text):
    (tmp_path / "baseline.csv").write_text(content)
    result = cli(
        "backtest",
        "-c",
        write_config(alerts=NO_ALERTS),
        "--baseline-alerts",
        tmp_path / "baseline.csv",
    )
    assert result.exit_code == 3
    assert expected_text in result.stderr


@pytest.mark.parametrize("has_case_export", [False, True])
def test_model_report_applies_segment_thresholds(
    write_config, generator, cli, tmp_path, has_case_export
):
    cases = generator.generate_case_export() if has_case_export else None
    alerts = {"thresholds": {"by": "segment", "values": {"retail": 0}}}
    assert cli("train", "-c", write_config(cases, alerts=alerts)).exit_code == 0
    report = json.loads((tmp_path / "model.report.json").read_text())
    segments = {item["segment"]: item for item in report["segments"]["values"]}
    assert segments["retail"]["flagged"] == segments["retail"]["rows"] > 0
    assert segments[HTML_INJECTION]["threshold"] == report["model"]["threshold"]
    assert segments[HTML_INJECTION]["flagged"] < segments[HTML_INJECTION]["rows"]
    assert HTML_INJECTION in read_report_text(tmp_path / "model.report.html")
