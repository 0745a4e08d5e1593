import json
import os
from datetime import datetime

import numpy as np
import polars as pl
import pytest
import yaml
from sklearn import metrics

from amlscore.model.serialization import load_model
from amlscore.synthetic.generator import SyntheticDataGenerator
from amlscore.training import negative_sampling
from tests.reports.html_helpers import HTML_INJECTION, read_report_text

FAST_PARAMS = {"num_boost_round": 30, "num_leaves": 15, "learning_rate": 0.2}


@pytest.fixture
def train(trained, cli, tmp_path):
    """Trains into the test's own directory, on the shared transactions or on `frame`."""

    def run(frame=None, params=None, flags=("--json",), **sections):
        if frame is not None:
            frame.write_parquet(tmp_path / "own.parquet")
            sections["data"] = sections.get("data", {}) | {"transactions": "own.parquet"}
        model = {"path": "model.amlscore", "params": FAST_PARAMS | (params or {})}
        return cli("train", "-c", trained.write_config(tmp_path, model=model, **sections), *flags)

    return run


def read_report(directory):
    return json.loads((directory / "model.report.json").read_text())


def test_the_test_figures_are_scikit_learns_on_what_score_writes(trained, synthetic, cli, tmp_path):
    run = cli("score", "-c", trained.write_config(tmp_path), "--json").json
    scores = pl.read_parquet(f"{run['folder']}/scores.parquet").select("transaction_id", "score")
    rows = scores.join(synthetic.cast({"transaction_id": pl.String}), on="transaction_id")
    y, flagged = rows["is_laundering"], rows["score"] >= trained.summary["threshold"]
    assert trained.summary["test"] == pytest.approx(
        {
            "rows": len(scores),
            "positives": y.sum(),
            "flagged": flagged.sum(),
            "auc": metrics.roc_auc_score(y, rows["score"]),
            "average_precision": metrics.average_precision_score(y, rows["score"]),
            "precision": metrics.precision_score(y, flagged),
            "recall": metrics.recall_score(y, flagged),
        },
        abs=1e-12,
    )
    [chosen] = [
        line
        for line in read_report(trained.directory)["evaluation"]["workload"]
        if line["threshold"] == trained.summary["threshold"]
    ]
    sides = rows.filter(flagged).unpivot(["sender", "receiver"], index="timestamp").drop_nulls()
    assert chosen["alerts"] == sides.select(pl.col("timestamp").dt.date(), "value").n_unique()


def test_it_prints_the_figures_and_beats_amount_alone(train, tmp_path):
    printed, report = train(flags=()).stdout, read_report(tmp_path)
    for name in ("auc", "average_precision", "precision", "recall"):
        assert f"{report['test'][name]:.4f}" in printed
    by_amount = report["evaluation"]["amount"]["metrics"]
    assert report["test"]["average_precision"] > 2 * by_amount["average_precision"]
    written = {path.name for path in tmp_path.iterdir()} - {"config.yaml"}
    assert written == {"model.amlscore", "model.report.html", "model.report.json"}


def test_the_test_labels_change_nothing_in_the_model(train, synthetic):
    first = train().json
    tested = pl.col("timestamp") >= datetime.fromisoformat(first["split"]["test"]["start"])
    label = pl.col("is_laundering")
    second = train(
        synthetic.with_columns(pl.when(tested).then(label.reverse()).otherwise(label))
    ).json
    assert second["model_hash"] == first["model_hash"]
    assert second["test"] != first["test"]


def test_same_input_same_model_in_any_order_and_on_any_threads(train, synthetic, process, tmp_path):
    expected = train(params={"num_threads": 2}).json["model_hash"]
    shuffled = synthetic.sample(fraction=1, shuffle=True, seed=3)
    assert train(shuffled, params={"num_threads": 1}).json["model_hash"] == expected
    alone = os.environ | {"NUMBA_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1", "TZ": "Asia/Tokyo"}
    other = tmp_path / "elsewhere" / "other.bin"
    process("train", "-c", tmp_path / "config.yaml", "--model", other, env=alone)
    assert load_model(other).hash == expected


def test_without_test_rows_the_report_says_that_it_overestimates(train, synthetic, tmp_path):
    assert train(split={"test": 0}).json["test"] is None
    assert load_model(tmp_path / "model.amlscore").trained_until == synthetic["timestamp"].max()
    assert "overestimate" in read_report_text(tmp_path / "model.report.html")


def test_scores_stay_calibrated_under_class_weights(train, tmp_path):
    train(params={"scale_pos_weight": 50}, split={"test": 0})
    ranges = read_report(tmp_path)["evaluation"]["reliability"]
    expected, observed = (sum(line[key] for line in ranges) for key in ("expected", "observed"))
    assert expected == pytest.approx(observed, rel=0.01)


def test_rows_that_do_not_fit_are_sampled_and_the_test_is_streamed(train, monkeypatch, tmp_path):
    whole = train().json
    monkeypatch.setattr(negative_sampling, "_MIN_NEGATIVE_COUNT", 100)
    monkeypatch.setattr(negative_sampling, "compute_row_capacity", lambda *_: 6_000)
    result = train()
    sampled = load_model(tmp_path / "model.amlscore").training["sampled"]
    assert sampled == result.json["sampled"] and 5_500 < sum(sampled.values()) < 6_500
    assert "reweighted sample" in result.stderr and whole["sampled"] is None
    for part in ("valid", "test"):
        assert result.json[part]["rows"] == whole[part]["rows"]
    assert result.json["test"]["auc"] > whole["test"]["auc"] - 0.05
    train(split={"test": 0})
    ranges = read_report(tmp_path)["evaluation"]["reliability"]
    expected, observed = (sum(line[key] for line in ranges) for key in ("expected", "observed"))
    assert expected == pytest.approx(observed, rel=0.01)


def test_blank_labels_are_not_learnt_from_but_cost_alerts(train, synthetic, tmp_path):
    frame = synthetic.with_columns(pl.when(pl.int_range(pl.len()) % 2 == 0).then("is_laundering"))
    summary = train(frame, split={"test": 0}, alerts={"target_alerts_per_day": 4}).json
    assert summary["split"]["fit"]["rows"] + summary["valid"]["rows"] == len(synthetic) // 2
    evaluation = read_report(tmp_path)["evaluation"]
    [chosen] = [
        line for line in evaluation["workload"] if line["threshold"] == summary["threshold"]
    ]
    assert 3.5 < chosen["alerts_per_day"] <= 4
    assert chosen["alerts"] > chosen["alert_precision"]["whole"]


def test_cases_are_reported_as_text_and_become_features_only_once_dated(train, tmp_path):
    cases = (
        SyntheticDataGenerator(20_000, seed=1)
        .generate_cases()
        .with_columns(pl.col("typology") + HTML_INJECTION)
    )
    stray = cases.head(1).with_columns(
        pl.lit(10**9).cast(cases["transaction_id"].dtype).alias("transaction_id")
    )
    pl.concat([cases, stray]).write_csv(tmp_path / "cases.csv")
    assert train(labels={"cases": "cases.csv"}).json["labels"]["unmatched_cases"] == 1
    text = read_report_text(tmp_path / "model.report.html")
    assert HTML_INJECTION in text and "no transaction matches 1" in text
    assert not read_report(tmp_path)["model"]["uses_cases"]
    train(labels={"cases": "cases.csv", "delay": "7d"})
    assert read_report(tmp_path)["model"]["uses_cases"]


def test_a_wide_table_with_only_a_label(cli, tmp_path):
    random = np.random.default_rng(0)
    flags = random.random((4_000, 300)) < 0.01
    flags[:, 7] = random.random(4_000) < 0.1
    label = random.random(4_000) < np.where(flags[:, 7], 0.5, 0.02)
    table = pl.DataFrame(flags.astype(np.int8), [f"f_{n}" for n in range(300)])
    table.with_columns(label=label).write_parquet(tmp_path / "wide.parquet")
    data = {"transactions": "wide.parquet", "extra_features": ["f_*"]}
    (tmp_path / "wide.yaml").write_text(yaml.safe_dump({"data": data}))
    assert "stratified" in cli("train", "-c", tmp_path / "wide.yaml").stdout
    assert "stratified" in read_report_text(tmp_path / "model.report.html")
    report = read_report(tmp_path)
    assert report["test"]["auc"] > 0.75 and "f_7" in report["importance"]["features"][0]["name"]
    assert load_model(tmp_path / "model.amlscore").trained_until is None
    assert cli("backtest", "-c", tmp_path / "wide.yaml").exit_code == 2


def test_a_model_without_a_split_still_gets_a_report(train, tmp_path):
    assert train(params={"min_gain_to_split": 1e20}).json["test"]["auc"] == 0.5
    assert "0 of" in read_report_text(tmp_path / "model.report.html")


def test_a_failed_run_leaves_the_earlier_outputs(train, synthetic, tmp_path):
    train()
    before = {path: path.read_bytes() for path in tmp_path.glob("*model*")}
    leaky = synthetic.with_columns(flag=pl.col("is_laundering").cast(pl.Int8))
    for result, exit_code, words in [
        (train(synthetic.with_columns(is_laundering=0)), 3, "laundering"),
        (train(leaky, data={"extra_features": ["flag"]}), 3, "flag"),
        (train(params={"monotone_constraints": {"nothing": 1}}), 2, "monotone_constraints"),
        (train(params={"monotone_constraints": {"type_code": 1}}), 2, "no order"),
        (train(synthetic, flags=["--model", tmp_path / "own.parquet"]), 2, "would overwrite"),
        (train(flags=["--model", tmp_path]), 2, "is a directory"),
    ]:
        assert (result.exit_code, words in result.stderr) == (exit_code, True), result.stderr
    assert {path: path.read_bytes() for path in tmp_path.glob("*model*")} == before


def test_three_positives_are_too_few(train, synthetic, tmp_path):
    is_positive = pl.int_range(pl.len()).is_in([5_000, 14_000, 18_000])
    result = train(synthetic.with_columns(is_laundering=is_positive))
    assert result.exit_code == 3
    assert "at least 8 laundering rows" in result.stderr
    assert not (tmp_path / "model.amlscore").exists()


def test_a_stray_future_row_changes_nothing_in_the_model(train, synthetic):
    stray = synthetic.tail(1).with_columns(
        transaction_id=pl.lit("stray"), timestamp=datetime(2052, 1, 1)
    )
    sections = {"split": {"test": 0}, "labels": {"delay": "7d"}}
    expected = train(synthetic, **sections).json["model_hash"]
    assert train(pl.concat([synthetic, stray]), **sections).json["model_hash"] == expected
