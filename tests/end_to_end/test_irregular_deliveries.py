"""Stray dates, corrections, reused ids, rejects and damaged state, through the command line."""

import os
import time
from datetime import datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.end_to_end.helpers import (
    ScoringProject,
    get_june_date,
    list_ids,
    read_all_runs,
    read_table,
    select_days,
    select_until,
)


@pytest.fixture
def project(tmp_path, trained, cli):
    return ScoringProject(tmp_path, trained, cli)


def build_stray_row(synthetic, timestamp):
    row = synthetic.tail(1).with_columns(timestamp=timestamp, sender=pl.lit("x"), receiver=None)
    return row.cast(synthetic.schema)


@pytest.mark.parametrize("timestamp", [datetime(2052, 1, 1), datetime(2025, 7, 12)])
def test_stray_row_is_scored_and_changes_nothing_else(tmp_path, trained, cli, synthetic, timestamp):
    stray = build_stray_row(synthetic, timestamp)
    outputs = []
    for name, extra_rows in (("clean", stray.clear()), ("stray", stray)):
        (tmp_path / name).mkdir()
        project = ScoringProject(tmp_path / name, trained, cli)
        project.write_input_file("history", pl.concat([select_until(synthetic, 10), extra_rows]))
        result = project.run_score("--quiet", "--since", get_june_date(1))
        assert ("dated ahead" in result.stderr) == (name == "stray")
        assert result.json["folder"].endswith("run-000001-2025-06-10")
        project.write_input_file("next", select_days(synthetic, 12, 14))
        stderr = project.run_score("--quiet").stderr
        assert "No transactions on 2025-06-11." in stderr and "dated ahead" not in stderr
        outputs.append(project.output)
    scores = read_all_runs(outputs[1])
    assert list_ids(scores.filter(timestamp=timestamp)) == list_ids(stray)
    assert_frame_equal(scores.filter(pl.col("timestamp") != timestamp), read_all_runs(outputs[0]))
    assert_frame_equal(
        read_all_runs(outputs[1], "held_back"), read_all_runs(outputs[0], "held_back")
    )

    yesterday = time.time() - 24 * 3600
    os.utime(project.output / ".amlscore/ledger.json", (yesterday, yesterday))
    assert "No transactions on 2025-06-15." in project.run_score("--quiet").stderr


def test_future_row_excluded_by_as_of_is_reported_on_every_run(project, synthetic):
    project.write_input_file("history", select_until(synthetic, 12))
    project.write_input_file("stray", build_stray_row(synthetic, datetime(2152, 1, 1)))
    for day in (10, 11):
        period = ("--since", get_june_date(day), "--as-of", get_june_date(day))
        assert "dated in the future, up to 2152" in project.run_score("--quiet", *period).stderr


def test_correction_is_marked_and_alerts_despite_cooldown(project, synthetic):
    rows = select_until(synthetic, 10)
    project.write_input_file("all", rows)
    alerts = read_table(project.score("--since", get_june_date(1)), "alerts")
    transaction_id = alerts["top_transaction_id"][0]
    is_target = pl.col("transaction_id").cast(pl.String) == transaction_id
    project.write_input_file("all", rows.with_columns(pl.col("amount") + is_target * 0.01))
    summary = project.score()
    assert (summary["scored"], summary["corrected"], summary["held_back"]) == (1, 1, 0)
    scores = read_table(summary, "scores")
    assert scores["transaction_id", "is_correction"].rows() == [(transaction_id, True)]
    assert alerts["subject"][0] in read_table(summary, "alerts")["subject"]
    listed = read_table(summary, "alert_transactions")
    assert listed["is_correction"].equals(listed["relation"] == "flagged")
    assert read_all_runs(project.output, "alerts")["alert_id"].is_unique().all()
    assert project.score()["scored"] == 0


def test_csv_cut_inside_an_amount_is_rescored_when_complete(project, synthetic):
    project.write_input_file("history", select_until(synthetic, 10))
    today = select_days(synthetic, 11, 11).select(pl.exclude("amount"), amount=950_000)
    content = today.write_csv()
    (project.feed / "today.csv").write_text(content.removesuffix("0000\n"))
    project.score("--since", get_june_date(11))
    (project.feed / "today.csv").write_text(content)
    scores = read_table(project.score(), "scores")
    assert list_ids(scores.filter("is_correction")) == list_ids(scores) == list_ids(today.tail(1))


def test_reused_ids_are_scored_with_unique_alert_ids(tmp_path, trained, cli, synthetic):
    project = ScoringProject(
        tmp_path, trained, cli, alerts={"rules": {"large": "amount > 9000000"}}
    )
    project.write_input_file("history", select_until(synthetic, 10))
    for day in (11, 12):
        today = select_days(synthetic, day, day).with_columns(
            transaction_id=-pl.int_range(pl.len()) - 1
        )
        is_first = pl.col("transaction_id") == -1
        today.with_columns(
            sender=pl.when(is_first).then(pl.lit("x")).otherwise("sender"),
            amount=pl.when(is_first).then(day * 1e6).otherwise("amount"),
        ).write_parquet(tmp_path / "today.parquet")
        summary = project.score("--input", tmp_path / "today.parquet")
        assert (summary["scored"], summary["corrected"]) == (today.height, 0)
    assert read_all_runs(project.output, "alerts").filter(subject="x")["alert_id"].n_unique() == 2


def test_reject_limit_applies_to_new_rows(project, synthetic):
    def invalidate_amounts(frame, count):
        is_valid = pl.int_range(pl.len()) >= count
        return frame.with_columns(amount=pl.when(is_valid).then("amount"))

    project.write_input_file("history", select_until(synthetic, 10))
    project.score("--since", get_june_date(10))
    project.write_input_file("today", invalidate_amounts(select_days(synthetic, 11, 11), 40))
    result = project.run_score("--quiet")
    assert result.exit_code == 3 and "max_reject_share" in result.stderr
    project.write_input_file("today", invalidate_amounts(select_days(synthetic, 11, 11), 1))
    result = project.run_score("--quiet")
    assert result.exit_code == 0 and "1 newly rejected rows are NOT scored" in result.stderr
    project.write_input_file("next", select_days(synthetic, 12, 12))
    assert project.run_score("--quiet").stderr == ""


def test_late_rows_before_the_start_are_scored_or_reported(project, synthetic):
    late = select_days(synthetic, 5, 5).slice(10, 2)
    very_late = synthetic.slice(50, 1)
    on_time = synthetic.join(pl.concat([late, very_late]), on="transaction_id", how="anti")
    project.write_input_file("history", select_until(on_time, 10))
    project.score("--since", get_june_date(10))
    project.write_input_file("late", pl.concat([very_late, late]))
    result = project.run_score("--quiet")
    assert list_ids(read_table(result.json, "scores")) == list_ids(late)
    assert "1 rows were added" in result.stderr and "NOT scored" in result.stderr
    assert project.run_score("--quiet").stderr == ""


def test_damage_to_any_state_file_exits_3(project, synthetic):
    project.write_input_file("history", select_until(synthetic, 10))
    assert project.score("--since", get_june_date(8))["alerts"]
    state = project.output / ".amlscore"
    for path in sorted(set(state.iterdir()) - {state / "lock"}):
        content = path.read_bytes()
        damaged = bytearray(content)
        damaged[len(content) // 2] ^= 1
        path.write_bytes(damaged)
        result = project.run_score("--quiet")
        assert result.exit_code == 3 and path.name in result.stderr
        path.write_bytes(content)
    assert project.score()["scored"] == 0


def test_explain_uses_the_stored_model_of_an_alert(tmp_path, trained, cli, synthetic):
    model_path = tmp_path / "model.amlscore"
    model_path.write_bytes(trained.model.read_bytes())
    project = ScoringProject(tmp_path, trained._replace(model=model_path), cli)
    project.write_input_file("history", select_until(synthetic, 10))
    alert = read_table(project.score("--since", get_june_date(8)), "alerts").row(0, named=True)
    model_path.unlink()
    answer = cli("explain", "-c", project.config, alert["alert_id"], "--json").json
    assert answer["model_hash"] == alert["model_hash"]
    assert answer["score"] == alert["transaction_score"]
    assert answer["alert"]["score"] == alert["score"]
