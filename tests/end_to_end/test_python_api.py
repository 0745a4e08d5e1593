"""The Python interface, and the export of a model's inputs."""

import inspect
import json
import subprocess
import sys
from datetime import UTC, datetime

import lightgbm
import numpy as np
import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal
from typer.main import get_command

import amlscore
from amlscore.cli.app import app
from amlscore.features.execution.executor import FeatureBatchIterator
from amlscore.model.serialization import load_model
from tests.end_to_end.helpers import get_june_date, list_ids, read_table, select_days

PROCESS_STATE_SCRIPT = """
import json, logging, os, signal, sys

import amlscore

def read_process_state():
    loggers = [logging.getLogger(name) for name in (None, "amlscore")]
    return (
        dict(os.environ),
        os.umask(0),
        [signal.getsignal(number) for number in signal.valid_signals()],
        [(logger.level, list(logger.handlers)) for logger in loggers],
    )

assert not {"numpy", "polars", "pydantic", "typer"} & sys.modules.keys()
os.umask(0)
before = read_process_state()
config = json.loads(sys.argv[1])
assert isinstance(amlscore.train(config), amlscore.TrainingResult)
assert amlscore.score(config, as_of="2025-07-05").warnings
assert amlscore.compute_features(config, since="2025-06-30").height
after = read_process_state()
assert after == before, after[0].items() ^ before[0].items()
"""


@pytest.fixture(scope="module")
def features(trained):
    return amlscore.compute_features(trained.config)


def test_score_returns_the_tables_of_the_command(cli, trained, tmp_path):
    config_path = trained.write_config(tmp_path)
    summary = cli("score", "-c", config_path, "--as-of", "2025-06-20", "--json").json
    mapping = yaml.safe_load(config_path.read_text())
    result = amlscore.score(mapping, out=tmp_path / "api", as_of=get_june_date(20))
    assert isinstance(result, amlscore.ScoreResult)
    assert result.counts.alerts == summary["alerts"] > 0
    for name in ("scores", "subject_scores", "alerts", "cases"):
        assert_frame_equal(getattr(result, name), read_table(summary, name), check_exact=True)

    rerun = amlscore.score(str(config_path), as_of="2025-06-20")
    assert rerun.run_directory is None
    assert rerun.alerts.is_empty()


@pytest.mark.parametrize("name", ["train", "score", "backtest"])
def test_function_has_every_option_of_its_command(name):
    options = {parameter.name for parameter in get_command(app).commands[name].params}
    options -= {"config_path", "as_json", "quiet"}
    assert inspect.signature(getattr(amlscore, name)).parameters.keys() == {"config", *options}


def test_backtest_returns_frames(trained, tmp_path):
    models = {"champion": trained.model, "challenger": str(trained.model)}
    result = amlscore.backtest(trained.config, out=tmp_path, **models)
    assert result.metrics["role"].to_list() == ["champion", "challenger"]
    assert result.report_path.is_file()


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"since": "June"}, amlscore.ConfigError, "since is 'June'"),
        ({"as_of": datetime(2025, 6, 1, tzinfo=UTC)}, amlscore.ConfigError, "zone"),
        ({"since": "2025-06-02", "as_of": "2025-06-01"}, amlscore.ConfigError, "later than"),
        ({"model": "absent.amlscore"}, amlscore.InputError, "absent.amlscore"),
        ({"inputs": "absent.csv"}, amlscore.InputError, "absent.csv"),
    ],
)
def test_invalid_arguments_raise_typed_errors(trained, tmp_path, options, error_type, message):
    with pytest.raises(error_type, match=message):
        amlscore.score(trained.config, out=tmp_path, **options)


def test_invalid_mapping_raises_config_error():
    with pytest.raises(amlscore.ConfigError, match="transactoins"):
        amlscore.train({"data": {"transactoins": "t.csv"}})


def test_functions_keep_the_process_state_and_write_private_files(trained, tmp_path):
    config = {
        "data": {"transactions": str(trained.transactions), "columns": {"label": "is_laundering"}},
        "model": {"path": "models/model.amlscore", "params": {"num_iterations": 10}},
    }
    command = [sys.executable, "-c", PROCESS_STATE_SCRIPT, json.dumps(config)]
    completed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert completed.returncode == 0, completed.stderr
    assert completed.stdout + completed.stderr == ""
    assert list(tmp_path.glob("alerts/run-*"))
    assert [path for path in tmp_path.rglob("*") if path.stat().st_mode & 0o077] == []


def test_lightgbm_on_the_feature_file_reproduces_the_scores(cli, trained, tmp_path, features):
    path = tmp_path / "features.parquet"
    assert cli("features", "-c", trained.config, "--out", path, "--json").json["rows"] == 20_000
    assert_frame_equal(pl.read_parquet(path), features, check_exact=True)
    assert cli("export", "--model", trained.model, "--out", tmp_path / "model.txt").exit_code == 0
    booster = lightgbm.Booster(model_file=tmp_path / "model.txt")
    assert features.columns == ["transaction_id", "label", *booster.feature_name()]

    raw_scores = booster.predict(features[booster.feature_name()].to_numpy(), raw_score=True)
    scores = amlscore.score(trained.config, out=tmp_path / "alerts", since="2025-01-01").scores
    assert scores["transaction_id"].equals(features["transaction_id"])
    expected = load_model(trained.model).compute_probabilities(raw_scores)
    np.testing.assert_allclose(scores["score"], expected, rtol=1e-9)


def test_features_of_a_period_equal_those_of_the_whole_input(trained, synthetic, features):
    period = amlscore.compute_features(trained.config, since="2025-06-10", as_of="2025-06-12")
    rows = select_days(synthetic, 10, 12)
    assert list_ids(period) == list_ids(rows)
    assert_frame_equal(period, features.filter(pl.col("transaction_id").is_in(list_ids(rows))))
    assert list_ids(features.filter(label=1)) == list_ids(synthetic.filter("is_laundering"))
    assert amlscore.compute_features(trained.config, since="2030-01-01").schema == features.schema


def test_features_without_labels_have_no_label_column(trained, features):
    config = {"data": {"transactions": trained.transactions}}
    frame = amlscore.compute_features(config, model=trained.model, since="2025-06-30")
    assert_frame_equal(frame, features.drop("label").tail(frame.height))


def test_feature_file_replaces_no_input_and_no_file_without_force(
    cli, trained, tmp_path, synthetic
):
    path = tmp_path / "input.parquet"
    synthetic.write_parquet(path)
    content = path.read_bytes()
    config_path = trained.write_config(tmp_path, data={"transactions": path.name})
    for options, message in [((), "--force"), (("--force",), "input file")]:
        result = cli("features", "-c", config_path, "--out", path, *options)
        assert result.exit_code == 2 and message in result.stderr
    assert path.read_bytes() == content


def test_failure_while_streaming_keeps_its_error_and_leaves_no_file(
    cli, trained, tmp_path, monkeypatch
):
    def raise_error(_):
        raise amlscore.ConfigError("Increase runtime.memory_limit.")

    monkeypatch.setattr(FeatureBatchIterator, "__iter__", raise_error)
    result = cli("features", "-c", trained.config, "--out", tmp_path / "features.parquet")
    assert result.exit_code == 2 and "runtime.memory_limit" in result.stderr
    assert not list(tmp_path.iterdir())


def test_dispositions_reach_the_case_features_of_score(trained, tmp_path):
    """A model that uses earlier cases must see the same ones in `score` as in `train`."""
    sections = {"labels": {"delay": "1h"}, "model": {"path": "model.amlscore"}}
    config_path = trained.write_config(tmp_path, **sections)
    assert amlscore.train(config_path).model.spec.uses_cases
    alerts = amlscore.score(config_path, as_of="2025-06-10").alerts
    data = {"columns": {"label": None}}
    results = []
    for reviews in (alerts.clear(), alerts):
        reviews.select("alert_id", status=pl.lit("confirmed")).write_csv(tmp_path / "reviews.csv")
        sections["labels"]["cases"] = "reviews.csv"
        config_path = trained.write_config(tmp_path, data=data, **sections)
        features = amlscore.compute_features(config_path, since="2025-06-11")
        out = tmp_path / f"scores-{reviews.height}"
        scores = amlscore.score(config_path, out=out, since="2025-06-11").scores["score"]
        model = load_model(tmp_path / "model.amlscore")
        raw_scores = model.forest.predict_raw(features.drop("transaction_id", "label").to_numpy())
        np.testing.assert_array_equal(scores, model.compute_probabilities(raw_scores))
        results.append(scores)
    assert not results[0].equals(results[1])
