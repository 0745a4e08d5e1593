import json
from datetime import date, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

from amlscore.backtesting.pipeline import run_backtest
from amlscore.config.loader import load_config
from amlscore.core.progress import Progress
from amlscore.synthetic.generator import SyntheticDataGenerator
from amlscore.training import negative_sampling
from tests.reports.html_helpers import HTML_INJECTION, read_report_text

FAST_PARAMS = {"num_boost_round": 30, "num_leaves": 15, "learning_rate": 0.2}
# Each simulated day builds an alert queue, so most tests use a short period.
LAST_WEEKS = {"steps": 2, "start": "2025-06-10"}


@pytest.fixture
def write_config(trained, tmp_path):
    def write_fast_config(transactions=None, **sections):
        if transactions is not None:
            transactions.write_parquet(tmp_path / "transactions.parquet")
            sections["data"] = {"transactions": "transactions.parquet"}
        return trained.write_config(
            tmp_path, model={"path": "model.amlscore", "params": FAST_PARAMS}, **sections
        )

    return write_fast_config


@pytest.fixture
def case_labels(tmp_path):
    cases = SyntheticDataGenerator(20_000, seed=1).generate_cases()
    cases = cases.with_columns(pl.col("case_id", "typology").cast(str) + HTML_INJECTION)
    cases.write_csv(tmp_path / "cases.csv")
    return {"cases": "cases.csv"}


def test_periods_cover_the_later_half_of_the_rows(
    write_config, case_labels, synthetic, cli, tmp_path
):
    summary = cli("backtest", "-c", write_config(labels=case_labels), "--json").json
    periods = summary["periods"]
    total = summary["total"]
    tested = synthetic.filter(pl.col("timestamp") >= datetime.fromisoformat(total["start"]))
    assert len(periods) == 5
    assert total["rows"] == len(tested) == pytest.approx(10_000, rel=0.05)
    assert sum(period["recall"]["whole"] for period in periods) == tested["is_laundering"].sum()
    assert sum(item["recall"]["part"] for item in summary["typologies"]) == total["recall"]["part"]
    assert all(period["trained_until"] < period["start"] for period in periods)
    assert total["recall"]["value"] > 0.3
    assert summary["first_alert"]["median_days"] >= 0
    assert HTML_INJECTION in read_report_text(tmp_path / "backtest.html")
    assert json.loads((tmp_path / "backtest.json").read_text())["total"] == total
    assert not [path for path in tmp_path.iterdir() if path.is_dir() or "model" in path.name]


def test_result_has_frames_of_periods_and_cases(write_config, tmp_path):
    result = run_backtest(load_config(write_config(backtest=LAST_WEEKS)), Progress())
    assert result.report_path == tmp_path / "backtest.html"
    assert result.metrics["rows"].sum() == result.report.total.sample_count
    assert result.cases["days"].count() == result.report.detection_delay.alerted_count > 0


def test_labels_known_after_the_period_start_are_not_used(write_config, synthetic, cli):
    start = datetime(2025, 6, 15)
    label = pl.col("is_laundering")
    is_before_start = pl.col("timestamp") < start
    is_late = label & (pl.int_range(pl.len()) % 2 == 0) & is_before_start
    known_at = pl.when(is_late).then(datetime(2026, 1, 1)).when(label).then("timestamp")
    with_late_labels = synthetic.with_columns(known_at=known_at)
    without_late_labels = with_late_labels.with_columns(is_laundering=label & ~is_late)
    settings = {"steps": 1, "start": str(start)}
    actual, expected = (
        cli("backtest", "-c", write_config(frame, backtest=settings), "--json").json["periods"][0]
        for frame in (with_late_labels, without_late_labels)
    )
    for key in ("threshold", "average_precision", "alerts"):
        assert actual[key] == expected[key]
    assert actual["trained_positives"] == len(without_late_labels.filter(is_before_start, label))


def test_period_matches_train_followed_by_daily_scores(write_config, synthetic, cli):
    days = [date(2025, 5, 1) + timedelta(offset) for offset in range(6)]
    rules = {"large": "amount > 9000", "night": "hour = 3 AND amount > 500"}
    alerts = {"target_alerts_per_day": 30, "capacity_per_day": 5, "rules": rules}
    history = synthetic.filter(pl.col("timestamp") < days[0])
    config = write_config(history, alerts=alerts, split={"valid": 0.25, "test": 0})
    training = cli("train", "-c", config, "--json").json
    config = write_config(alerts=alerts, backtest={"steps": 1})
    counts = []
    for day in days:
        run = cli("score", "-c", config, "--since", day, "--as-of", day, "--json").json
        counts.append(json.loads(Path(run["folder"], "manifest.json").read_text())["counts"])

    backtest = cli("backtest", "-c", config, "--since", days[0], "--as-of", days[-1], "--json")
    [period] = backtest.json["periods"]
    assert period["threshold"] == training["threshold"]
    assert period["precision"]["whole"] == sum(count["flagged"] for count in counts)
    for key in ("alerts", "held_back", "over_capacity"):
        assert period[key] == sum(count[key] for count in counts) > 0


def test_all_rows_are_scored_when_training_rows_are_sampled(write_config, cli, monkeypatch):
    config = write_config(backtest=LAST_WEEKS)
    unsampled = cli("backtest", "-c", config, "--json").json
    monkeypatch.setattr(negative_sampling, "_MIN_NEGATIVE_COUNT", 100)
    monkeypatch.setattr(negative_sampling, "compute_row_capacity", lambda *_: 8_000)
    sampled = cli("backtest", "-c", config, "--json").json
    assert "reweighted sample" in sampled["warnings"][0]
    assert sampled["total"]["rows"] == unsampled["total"]["rows"]
    assert sampled["total"]["recall"]["value"] > 0.3


def test_periods_without_positives_or_alerts(write_config, synthetic, cli, tmp_path):
    transactions = synthetic.with_columns(
        pl.col("is_laundering") & (pl.col("timestamp") < date(2025, 4, 1))
    )
    config = write_config(
        transactions, alerts={"threshold": 1}, backtest={"steps": 3, "start": "2025-04-01"}
    )
    result = cli("backtest", "-c", config)
    assert result.exit_code == 0
    assert "reuses the previous model" in result.stderr
    assert "0 of 0" in read_report_text(tmp_path / "backtest.html")


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected_text"),
    [
        (["--since", "2025-01-01"], 3, "later backtest.start"),
        (["--since", "2025-06-29"], 2, "Lower backtest.steps"),
        (["--since", "2026-01-01"], 3, "No transaction from"),
        (["--champion", "model.amlscore"], 2, "both --champion and --challenger"),
    ],
)
def test_invalid_backtest_names_the_fix(write_config, cli, arguments, exit_code, expected_text):
    result = cli("backtest", "-c", write_config(), *arguments)
    assert result.exit_code == exit_code
    assert expected_text in result.stderr


def test_comparison_uses_an_unseen_period_and_one_alert_volume(
    write_config, case_labels, trained, cli, tmp_path
):
    config = write_config(
        labels=case_labels, features={"lookback": "1h"}, split={"valid": 0.2, "test": 0.3}
    )
    cli("train", "-c", config)
    models = ["--champion", trained.model, "--challenger", tmp_path / "model.amlscore"]
    summary = cli("backtest", "-c", config, *models, "--out", tmp_path / "out", "--json").json
    champion = summary["champion"]
    overlap = summary["caught_by"]["recall"]
    assert champion["metrics"] == trained.summary["test"]
    assert 0.9 * champion["alerts"] <= summary["challenger"]["alerts"] <= champion["alerts"]
    assert summary["gain"]["recall"]["high"] < 0
    cases = json.loads((tmp_path / "out" / "comparison.json").read_text())["cases"]
    for role in ("champion", "challenger"):
        assert sum(len(case[f"{role}_alone"]) for case in cases) == overlap[role]
        assert overlap["both"] + overlap[role] == summary[role]["recall"]["part"]
    assert HTML_INJECTION in read_report_text(tmp_path / "out" / "comparison.html")

    last_trained = trained.summary["split"]["valid"]["end"]
    for period in (["--since", last_trained], ["--as-of", last_trained], ["--since", "2024-01-01"]):
        result = cli("backtest", "-c", config, *models, *period)
        assert result.exit_code == 2
        assert "champion" in result.stderr
        assert "was trained on" in result.stderr


def test_outlier_future_timestamp_does_not_change_the_periods(write_config, synthetic, cli):
    outlier = synthetic.tail(1).with_columns(
        transaction_id=pl.lit("outlier"), timestamp=datetime(2030, 1, 1)
    )
    expected, actual = (
        cli("backtest", "-c", write_config(frame, backtest=LAST_WEEKS), "--json").json["periods"]
        for frame in (synthetic, pl.concat([synthetic, outlier]))
    )
    assert actual == expected
