"""Training from cases on customers, on the synthetic bank, whose true labels are withheld."""

import json
from datetime import datetime, timedelta

import numpy as np
import openpyxl
import polars as pl
import pytest
import yaml
from sklearn.metrics import average_precision_score

from amlscore.model.serialization import load_model
from amlscore.synthetic.generator import SyntheticDataGenerator
from amlscore.training.subjects import binning
from tests.reports.html_helpers import read_report_text

ROW_COUNT = 40_000


class CaseProject:
    def __init__(self, directory, cli):
        generator = SyntheticDataGenerator(ROW_COUNT, seed=2)
        self.directory = directory
        self.cli = cli
        self.transactions = generator.generate_transactions().cast({"transaction_id": pl.String})
        self.accounts = generator.generate_accounts().select("account", "customer")
        self.true_cases = generator.generate_cases().cast({"transaction_id": pl.String})
        self.export = generator.generate_case_export()
        self.transactions.drop("is_laundering").write_parquet(directory / "transactions.parquet")
        self.accounts.write_csv(directory / "accounts.csv")

    def write_config(self, directory, cases, params=None, data=None, **sections):
        cases.write_csv(directory / "cases.csv")
        config = {
            "data": {
                "transactions": str(self.directory / "transactions.parquet"),
                "accounts": {"path": str(self.directory / "accounts.csv")},
                **(data or {}),
            },
            "labels": {"cases": "cases.csv"},
            "split": {"test": 0},
            "model": {"params": {"num_boost_round": 40, "learning_rate": 0.3, **(params or {})}},
        }
        (directory / "config.yaml").write_text(yaml.safe_dump(config | sections))
        return directory / "config.yaml"

    def train(self, directory, cases, **options):
        return self.cli("train", "-c", self.write_config(directory, cases, **options), "--json")

    def compute_evidence_precision(self, directory):
        evidence = read_evidence(directory).join(self.transactions, on="transaction_id")
        return np.average(evidence["is_laundering"], weights=evidence["weight"])


@pytest.fixture(scope="module")
def project(tmp_path_factory, cli):
    return CaseProject(tmp_path_factory.mktemp("cases"), cli)


@pytest.fixture(scope="module")
def summary(project):
    """Of a model in the project's own directory, trained on the export as it is."""
    return project.train(project.directory, project.export).json


def read_evidence(directory):
    frame = pl.read_csv(directory / "model.evidence.csv", infer_schema=False)
    return frame.cast({"weight": pl.Float64})


def test_the_evidence_of_each_case_is_mostly_its_laundering(project, summary):
    evidence = read_evidence(project.directory)
    confirmed = project.export.filter(status="confirmed")
    assert set(evidence["case_id"]) == set(confirmed["case_id"])
    assert evidence["transaction_id"].n_unique() < summary["labels"]["covered"]
    assert project.compute_evidence_precision(project.directory) > 0.8


def test_the_model_finds_the_unreported_cases(project, summary, cli):
    run = cli("score", "-c", project.directory / "config.yaml", "--since", "2025-01-01", "--json")
    scores = pl.read_parquet(f"{run.json['folder']}/scores.parquet")
    is_reported = pl.col("case_id").is_in(project.export["case_id"].implode())
    rows = scores.join(project.transactions, on="transaction_id").join(
        project.true_cases.filter(is_reported), on="transaction_id", how="anti"
    )
    average_precision = average_precision_score(rows["is_laundering"], rows["score"])
    assert average_precision > 20 * rows["is_laundering"].mean()


def test_the_report_counts_subjects_and_calls_precision_a_lower_bound(project, summary):
    confirmed = project.export.filter(status="confirmed")
    assert summary["unit"] == "subject"
    assert summary["valid"]["positives"] == confirmed["customer"].n_unique()
    assert summary["valid"]["rows"] <= project.accounts["customer"].n_unique()
    assert summary["valid"]["auc"] > 0.85
    assert "lower bounds" in read_report_text(project.directory / "model.report.html")
    bins = json.loads((project.directory / "model.report.json").read_text())["evaluation"]
    expected_count = sum(item["expected"] for item in bins["reliability"])
    assert expected_count == pytest.approx(summary["valid"]["positives"], rel=0.05)


def test_the_model_is_the_same_at_any_thread_count_and_line_order(project, summary, tmp_path):
    cases = project.export.reverse()
    actual = project.train(tmp_path, cases, params={"num_threads": 1}).json
    assert actual["model_hash"] == summary["model_hash"]
    assert read_evidence(tmp_path).equals(read_evidence(project.directory))


def test_opening_dates_are_enough_and_give_no_feature_on_earlier_cases(project, tmp_path):
    cases = project.export.select("case_id", "customer", "status", known_at="opened_at")
    assert project.train(tmp_path, cases).json["valid"]["auc"] > 0.8
    assert project.compute_evidence_precision(tmp_path) > 0.6
    assert not load_model(tmp_path / "model.amlscore").spec.uses_cases


@pytest.mark.parametrize("has_periods", [False, True])
def test_random_subjects_give_chance(project, tmp_path, has_periods):
    cases = project.accounts.select("customer").unique().sort("customer").sample(120, seed=0)
    if has_periods:
        start = datetime(2025, 1, 1) + pl.duration(days=pl.int_range(pl.len()) * 5 // 4)
        cases = cases.with_columns(start=start.dt.date(), end=(start + timedelta(30)).dt.date())
    summary = project.train(tmp_path, cases, split={"test": 0.25}).json
    assert summary["split"]["test_method"] == ("time" if has_periods else "subjects")
    for name, tolerance in (("valid", 0.12), ("test", 0.17)):
        metrics = summary[name]
        assert metrics["auc"] == pytest.approx(0.5, abs=tolerance)
        assert metrics["average_precision"] < 2.5 * metrics["positives"] / metrics["rows"]


def test_transaction_lines_and_customer_lines_can_be_mixed(project, tmp_path):
    exact_ids = project.export.filter(status="confirmed")["case_id"].unique().sort().gather_every(2)
    is_exact = pl.col("case_id").is_in(exact_ids.implode())
    exact = project.true_cases.filter(is_exact).with_columns(status=pl.lit("confirmed"))
    project.train(tmp_path, pl.concat([exact, project.export.filter(~is_exact)], how="diagonal"))
    evidence = read_evidence(tmp_path)
    assert set(evidence.filter(source="labelled")["transaction_id"]) == set(exact["transaction_id"])
    assert evidence.filter(source="inferred")["case_id"].n_unique() > 0.8 * len(exact_ids)
    assert project.compute_evidence_precision(tmp_path) > 0.85


@pytest.mark.parametrize(("capacity", "expected"), [(30_000, "every case"), (5_000, "one case in")])
def test_subjects_and_cases_are_sampled_within_the_memory_limit(
    project, summary, tmp_path, monkeypatch, capacity, expected
):
    monkeypatch.setattr(binning, "compute_row_capacity", lambda *_: capacity)
    result = project.train(tmp_path, project.export)
    assert result.json["sampled"]["fit"] <= capacity
    assert expected in result.stderr
    for key in ("rows", "positives"):
        assert result.json["valid"][key] == pytest.approx(summary["valid"][key], rel=0.2)
    monkeypatch.setattr(binning, "compute_row_capacity", lambda *_: 100)
    result = project.train(tmp_path, project.export)
    assert result.exit_code == 2
    assert "needs a runtime.memory_limit of" in result.stderr


@pytest.mark.parametrize("key", ["customer", "transaction_id"])
def test_two_recent_cases_are_enough_and_one_is_not(project, tmp_path, key):
    lines = project.export.filter(status="confirmed").sort("end").unique("case_id", keep="last")
    lines = lines.sort("end").tail(2)
    if key == "transaction_id":
        lines = project.true_cases.join(lines, on="case_id", how="semi")
    result = project.train(tmp_path, lines, split={"valid": 0.02, "test": 0.02})
    assert result.json["split"]["folds"] == 2
    assert result.json["test"] is None
    result = project.train(
        tmp_path, lines.filter(case_id=lines["case_id"][0]), split={"valid": 0.02}
    )
    assert result.exit_code == 3
    assert "at least 2 confirmed cases" in result.stderr


def test_another_file_is_not_replaced_by_the_evidence(project, tmp_path):
    (tmp_path / "model.evidence.csv").write_text("notes")
    assert project.train(tmp_path, project.export).exit_code == 2
    assert (tmp_path / "model.evidence.csv").read_text() == "notes"


def test_dispositions_train_the_next_model(project, summary, cli, tmp_path):
    model = {"path": str(project.directory / "model.amlscore")}
    config = project.write_config(tmp_path, project.export, model=model)
    directory = cli("score", "-c", config, "--since", "2025-06-01", "--json").json["folder"]
    laundering = project.transactions.filter("is_laundering")["transaction_id"].implode()
    alerts = pl.read_parquet(f"{directory}/alerts.parquet").with_columns(
        status=pl.when(pl.col("top_transaction_id").is_in(laundering))
        .then(pl.lit("confirmed"))
        .otherwise(pl.lit("cleared"))
    )
    workbook = openpyxl.load_workbook(f"{directory}/alerts.xlsx")
    sheet = workbook["Alerts"]
    header = [cell.value for cell in sheet[1]]
    statuses = dict(alerts["alert_id", "status"].head(6).rows())
    for row in sheet.iter_rows(min_row=2):
        row[header.index("status")].value = statuses.get(row[header.index("alert_id")].value)
    workbook.save(tmp_path / "reviewed.xlsx")
    reviewed = alerts.head(12)
    later = reviewed.tail(6).select(pl.col("alert_id").str.to_lowercase(), "status")
    reopened = reviewed.head(1).select("alert_id", status=pl.lit("open"))
    unknown = pl.DataFrame({"alert_id": ["A-0"], "status": ["confirmed"]})
    labels = {"cases": ["reviewed.xlsx", "cases.csv"]}

    result = project.train(tmp_path, pl.concat([later, reopened, unknown]), labels=labels, split={})
    confirmed = reviewed.filter(status="confirmed")
    assert set(read_evidence(tmp_path)["subject"]) == set(confirmed["subject"])
    assert project.compute_evidence_precision(tmp_path) > 0.7
    assert result.json["labels"]["unmatched_lines"] == [9]
    assert cli("check", "-c", config, "--json").json["labels"]["subjects"] == len(confirmed)
