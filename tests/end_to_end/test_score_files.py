"""The content of the files that a run publishes."""

import csv
import hashlib
import re
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal

from amlscore.features.catalog.builder import build_catalog
from amlscore.model.serialization import load_model
from tests.end_to_end.helpers import (
    ScoringProject,
    get_june_date,
    list_ids,
    list_runs,
    read_manifest,
    read_table,
    select_days,
    select_until,
)

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def run(tmp_path_factory, trained, cli):
    config = trained.write_config(tmp_path_factory.mktemp("run"))
    return cli("score", "-c", config, "--json").json


def test_first_run_reproduces_the_test_metrics_of_train(run, trained, synthetic):
    model = load_model(trained.model)
    scores = read_table(run, "scores")
    assert list_ids(scores) == list_ids(synthetic.filter(pl.col("timestamp") > model.trained_until))
    assert scores["score"].is_between(0, 1).all()
    laundering = scores["transaction_id"].is_in(list_ids(synthetic.filter("is_laundering")))
    flagged, test_metrics = laundering.filter(scores["above_threshold"]), trained.summary["test"]
    assert (len(flagged), flagged.mean()) == (
        test_metrics["flagged"],
        pytest.approx(test_metrics["precision"]),
    )
    assert flagged.mean() > 0.5


def test_each_party_of_a_flagged_transaction_has_one_alert(run, synthetic):
    flagged = synthetic.cast({"transaction_id": pl.String}).join(
        read_table(run, "scores").filter("above_threshold"), on="transaction_id"
    )
    expected = flagged.unpivot(["sender", "receiver"], index="transaction_id").drop_nulls()
    alerts, listed = read_table(run, "alerts"), read_table(run, "alert_transactions")
    flagged_listed = listed.filter(relation="flagged").join(alerts, on="alert_id")
    assert set(flagged_listed["transaction_id", "subject"].rows()) == set(
        expected["transaction_id", "value"].rows()
    )
    assert alerts["subject"].is_unique().all()
    assert alerts["rank"].to_list() == list(range(1, alerts.height + 1))
    assert alerts["score"].is_sorted(descending=True)
    assert listed.filter(relation="related")["related_by"].is_not_null().all()
    assert (
        listed.filter(relation="related").height
        and listed["alert_id", "transaction_id"].is_unique().all()
    )

    received = flagged_listed.filter(pl.col("receiver") == pl.col("subject"))
    for (total,), group in received.group_by("total_in"):
        alert_rows = group.filter(pl.col("alert_id") == pl.col("alert_id").first())
        sums = alert_rows.group_by("currency").agg(pl.sum("amount")).sort("currency")
        assert total == "; ".join(f"{currency} {amount:,.2f}" for currency, amount in sums.rows())


def test_reasons_are_sentences(run):
    alerts = read_table(run, "alerts")
    assert alerts["reason_1"].is_not_null().all() and alerts["pattern"].is_not_null().any()
    sentences = pl.concat(alerts.select("^reason_.$")).drop_nulls()
    assert sentences.str.contains(r"^[^a-z]\S* ").all()
    assert not sentences.str.contains(r"\w_\w+_|\bnan\b").any()


def test_manifest_reconciles_every_row_and_amount(tmp_path, trained, cli, synthetic):
    project = ScoringProject(tmp_path, trained, cli)
    files = {
        "history": select_until(synthetic, 12),
        "again": select_days(synthetic, 10, 10),
        "faulty": pl.concat(
            [
                select_days(synthetic, 13, 13),
                synthetic.tail(1).with_columns(timestamp=None).cast(synthetic.schema),
            ]
        ),
    }
    for name, frame in files.items():
        frame.write_csv(project.feed / f"{name}.csv")
    summary = project.score("--since", get_june_date(9), "--as-of", get_june_date(11))
    manifest = read_manifest(summary)
    expected = {
        "read": pl.concat(files.values()),
        "scored": select_days(synthetic, 9, 11),
        "history": select_until(synthetic, 8),
        "waiting": select_days(synthetic, 12, 13),
        "rejected": synthetic.tail(1),
        "duplicate": files["again"],
    }
    for name, frame in expected.items():
        sums = frame.group_by("currency").agg((pl.col("amount") * 100).round().cast(int).sum())
        totals = manifest["reconciliation"][name]
        assert totals["count"] == frame.height
        assert {c: Decimal(text) * 100 for c, text in totals["amounts"].items()} == dict(
            sums.rows()
        )
    rejects = pl.read_csv(Path(summary["folder"]) / "rejects.csv")
    assert rejects["line"].to_list() == [files["faulty"].height + 1]

    def compute_sha256(path):
        return hashlib.sha256(path.read_bytes()).hexdigest()

    assert {file["sha256"] for file in manifest["inputs"]} == set(
        map(compute_sha256, project.feed.iterdir())
    )
    assert manifest["model"]["hash"] == compute_sha256(trained.model)
    assert manifest["config"]["sha256"] == compute_sha256(project.config)
    assert manifest["versions"] and manifest["timings"] and manifest["drift"]
    assert "graph_searches_cut_short" in manifest["counts"]


def test_input_text_is_never_a_formula(tmp_path, trained, cli, run, synthetic):
    names = [
        "=1+1",
        "0012",
        "1234567890123456789",
        "Müller 李",
        "@SUM(A1)",
        "<r>a</r>",
        "{=A1}",
        "a\x01b",
    ]
    renamed = dict(zip(read_table(run, "alerts")["subject"], names, strict=False))
    project = ScoringProject(tmp_path, trained, cli)
    project.write_input_file(
        "all", synthetic.with_columns(pl.col("sender", "receiver").replace(renamed))
    )
    summary = project.score()
    directory, alerts = Path(summary["folder"]), read_table(summary, "alerts")
    assert set(names) <= set(alerts["subject"])

    workbook = openpyxl.load_workbook(directory / "alerts.xlsx")
    assert all(cell.data_type != "f" for sheet in workbook for row in sheet for cell in row)
    sheet = workbook["Alerts"]
    assert sheet.freeze_panes and sheet.auto_filter.ref == sheet.dimensions
    assert workbook["Transactions"].max_row - 1 == read_table(summary, "alert_transactions").height
    columns = ["alert_id", "subject", "score"]
    sheet_frame = pl.read_excel(directory / "alerts.xlsx", sheet_name="Alerts", columns=columns)
    assert_frame_equal(sheet_frame, alerts[sheet_frame.columns])

    with (directory / "alerts.csv").open(encoding="utf-8-sig", newline="") as file:
        subjects = [record["subject"] for record in csv.DictReader(file)]
    assert subjects == [f"'{s}" if s[0] in "=@" else s for s in alerts["subject"]]


def test_rule_hits_ignore_threshold_and_cooldown(tmp_path, trained, cli, synthetic):
    names = [feature.name for feature in build_catalog(load_model(trained.model).spec)]
    count = next(name for name in names if re.fullmatch(r"sender_out_count_\w+", name))
    rules = {"large cash": "type = 'cash' AND amount > 300", "never": f"{count} < 0"}
    project = ScoringProject(tmp_path, trained, cli, alerts={"threshold": 1, "rules": rules})
    project.write_input_file("all", synthetic)
    for first, last in ((1, 5), (6, 10)):
        summary = project.score("--since", get_june_date(first), "--as-of", get_june_date(last))
        large = select_days(synthetic, first, last).filter(pl.col("amount") > 300, type="cash")
        flagged = read_table(summary, "alert_transactions").filter(relation="flagged")
        assert large.height and set(list_ids(flagged)) == set(list_ids(large))
        assert read_table(summary, "alerts")["reason_1"].str.ends_with("rule large cash").all()
        assert set(read_table(summary, "alerts")["rules"]) == {"large cash"}
        assert summary["held_back"] == 0


def test_all_invalid_rules_are_reported_before_writing(tmp_path, trained, cli):
    rules = {
        "typo": "amuont > 5",
        "syntax": "amount >",
        "number": "amount + 1",
        "mean": "amount > AVG(amount)",
        "mixed": "type > 5",
        "label": "is_laundering",
    }
    result = cli("score", "-c", trained.write_config(tmp_path, alerts={"rules": rules}))
    assert result.exit_code == 2 and "Did you mean amount?" in result.stderr
    assert all(f"alerts.rules.{name}:" in result.stderr for name in rules)
    assert not list_runs(tmp_path / "alerts")


def test_capacity_and_accounts_table_drop_no_alert(tmp_path, trained, cli, run):
    default_alerts = read_table(run, "alerts")
    customers = pl.when(pl.int_range(pl.len()) < 2).then(pl.lit("C1"))
    default_alerts.select(account="subject", customer=customers).write_csv(tmp_path / "a.csv")
    config = trained.write_config(
        tmp_path, data={"accounts": "a.csv"}, alerts={"capacity_per_day": 1}
    )
    summary = cli("score", "-c", config, "--json").json
    alerts = read_table(summary, "alerts")
    assert alerts.height == default_alerts.height - 1
    assert alerts.filter(subject="C1")["accounts"].item() == "; ".join(
        sorted(default_alerts["subject"][:2])
    )
    day_count = len(read_manifest(summary)["days"])
    cases = read_table(summary, "cases")
    assert cases["over_capacity"].to_list() == [rank > day_count for rank in cases["rank"]]
    overflow_ids = cases.filter("over_capacity")["case_id"].to_list()
    assert alerts["over_capacity"].to_list() == [name in overflow_ids for name in alerts["case_id"]]


def test_review_sample_is_seeded_and_below_the_threshold(tmp_path, trained, cli, run):
    sample = read_table(run, "review_sample").filter(stratum="top")
    below = read_table(run, "scores").filter(~pl.col("above_threshold"))["score"]
    assert sample.height == 25
    assert sample["score"].is_between(below.top_k(250).min(), below.max()).all()
    second_run = cli("score", "-c", trained.write_config(tmp_path), "--json").json
    for name in ("review_sample", "alerts", "alert_transactions"):
        assert_frame_equal(read_table(second_run, name), read_table(run, name), check_exact=True)


def test_drift_is_reported_and_suppresses_no_alert(tmp_path, trained, cli, synthetic):
    project = ScoringProject(tmp_path, trained, cli)
    project.write_input_file("all", synthetic.with_columns(pl.col("amount") * 50))
    summary = project.score()
    assert any("Drift" in warning for warning in read_manifest(summary)["warnings"])
    assert summary["alerts"] > 0


def test_run_without_alerts_has_the_same_files_and_columns(tmp_path, trained, cli, run):
    summary = cli(
        "score", "-c", trained.write_config(tmp_path, alerts={"threshold": 1}), "--json"
    ).json
    empty_directory, default_directory = Path(summary["folder"]), Path(run["folder"])
    assert summary["alerts"] == 0
    assert {path.name for path in empty_directory.iterdir()} == {
        path.name for path in default_directory.iterdir()
    }
    for path in default_directory.glob("*.parquet"):
        assert pl.read_parquet_schema(path) == pl.read_parquet_schema(empty_directory / path.name)


def test_table_with_only_extra_features_is_scored(tmp_path, cli):
    generator = np.random.default_rng(0)
    table = pl.DataFrame(generator.normal(size=(3000, 4)), [f"f_{n}" for n in range(4)])
    table = table.with_columns(
        label=pl.col("f_0") + pl.col("f_1") + generator.normal(size=3000) > 3
    )
    table.head(2500).write_parquet(tmp_path / "part1.parquet")
    config = tmp_path / "config.yaml"
    data = {"transactions": "*.parquet", "extra_features": ["f_*"]}
    config.write_text(yaml.safe_dump({"data": data, "alerts": {"rules": {"odd": "f_3 > 3"}}}))
    assert cli("train", "-c", config).exit_code == 0
    summary = cli("score", "-c", config, "--json").json
    alerts = read_table(summary, "alerts")
    assert summary["scored"] == 2500 and alerts.height == summary["flagged"] > 0
    assert alerts["period_end"].is_null().all() and "f_" in alerts["reason_1"][0]
    assert alerts["rules"].count() == (table["f_3"][:2500] > 3).sum()
    assert (
        cli("explain", "-c", config, alerts["alert_id"][0], "--json").json["score"]
        == alerts["score"][0]
    )

    table.tail(500).write_parquet(tmp_path / "part2.parquet")
    assert cli("score", "-c", config, "--json").json["scored"] == 500
    assert cli("score", "-c", config, "--since", datetime(2025, 1, 1)).exit_code == 2


def test_documentation_names_every_file_and_column(run):
    documentation = (DOCS / "operations.md").read_text()
    directory = Path(run["folder"])
    names = {path.stem for path in directory.iterdir()} | set(read_manifest(run))
    names |= {name for path in directory.glob("*.parquet") for name in pl.read_parquet_schema(path)}
    names |= {*pl.read_csv(directory / "rejects.csv").columns, *read_manifest(run)["counts"]}
    assert [name for name in names if not re.search(rf"`{name}[`.]", documentation)] == []
