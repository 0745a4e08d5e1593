"""Each row is scored exactly once, and as a single run over the whole period would score it."""

import os
import shutil
import time
from datetime import date, datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from amlscore.scoring.state.store import METADATA_FILE, STATE_DIRECTORY
from tests.end_to_end.helpers import (
    DAY,
    ScoringProject,
    get_june_date,
    list_ids,
    list_runs,
    read_all_runs,
    read_files,
    read_manifest,
    read_table,
    select_days,
    select_until,
)


@pytest.fixture
def project(tmp_path, trained, cli):
    return ScoringProject(tmp_path, trained, cli)


@pytest.fixture(scope="module")
def follow_up_model(tmp_path_factory, trained, cli):
    """The trained project, with a model whose follow-up is three days."""
    directory = tmp_path_factory.mktemp("follow_up")
    project = trained._replace(model=directory / "model.amlscore")
    config = project.write_config(directory, features={"follow_up": "3d"})
    assert cli("train", "-c", config).exit_code == 0
    return project


def test_thirty_daily_runs_give_the_scores_of_one_backfill(project, synthetic, tmp_path):
    project.write_input_file("history", select_until(synthetic, 0))
    for day in range(1, 31):
        project.write_input_file(day, select_days(synthetic, day, day))
        project.score(*(["--since", get_june_date(1)] if day == 1 else []))
    backfill = project.score("--since", get_june_date(1), "--out", tmp_path / "backfill")
    assert len(list_runs(project.output)) == 30
    assert list_ids(read_all_runs(project.output)) == list_ids(select_days(synthetic, 1, 30))
    assert_frame_equal(
        read_all_runs(project.output), read_table(backfill, "scores"), check_exact=True
    )

    # The cooldown holds some alerts back, but every customer of the backfill is raised once.
    alerts = read_all_runs(project.output, "alerts")
    held_back = read_all_runs(project.output, "held_back")
    assert set(alerts["subject"]) == set(read_table(backfill, "alerts")["subject"])
    assert held_back.height and set(held_back["earlier_alert_id"]) <= set(alerts["alert_id"])
    assert pl.concat([alerts["alert_id"], held_back["alert_id"]]).is_unique().all()


def test_rerun_changes_nothing_after_run_directories_are_deleted(project, synthetic):
    project.write_input_file("all", synthetic)
    shutil.rmtree(project.score()["folder"])
    before = read_files(project.output)
    for options in [(), ("--since", get_june_date(5), "--as-of", get_june_date(9))]:
        summary = project.score(*options)
        assert (summary["scored"], summary["folder"]) == (0, None)
    assert read_files(project.output) == before


def test_skipped_days_overlaps_and_late_rows_are_scored_once(project, synthetic):
    late = select_days(synthetic, 2, 8).gather_every(50)
    on_time = synthetic.join(late, on="transaction_id", how="anti")
    project.write_input_file("history", select_until(on_time, 10))
    project.score("--since", get_june_date(1), "--as-of", "2025-06-04T12:00")
    project.score("--since", get_june_date(8))  # skips some days, which the next run scores
    project.write_input_file("overlap", select_days(on_time, 9, 15))
    assert (
        project.score()["reconciliation"]["duplicate"]["count"]
        == select_days(on_time, 9, 10).height
    )
    project.write_input_file("late", late)
    assert list_ids(read_table(project.score(), "scores")) == list_ids(late)
    project.score("--since", get_june_date(-9))
    assert list_ids(read_all_runs(project.output)) == list_ids(select_days(synthetic, -9, 15))


def test_new_model_resumes_from_the_existing_state(project, synthetic, tmp_path, trained, cli):
    project.write_input_file("all", synthetic)
    project.score("--since", get_june_date(1), "--as-of", get_june_date(10))
    retrained = tmp_path / "retrained"
    retrained.mkdir()
    config = trained.write_config(retrained, split={"test": 0})
    assert cli("train", "-c", config, "--model", retrained / "model").exit_code == 0
    project.score("--model", retrained / "model")
    assert list_ids(read_all_runs(project.output)) == list_ids(select_days(synthetic, 1, 99))

    first_run = cli("score", "-c", config, "--model", retrained / "model")
    assert first_run.exit_code == 0 and "give --since" in first_run.stdout


def test_rows_of_input_files_are_scored_once(project, synthetic, tmp_path):
    project.write_input_file("history", select_until(synthetic, 11))
    select_days(synthetic, 11, 12).write_csv(tmp_path / "today.csv")
    input_scores = read_table(project.score("--input", tmp_path / "today.csv"), "scores")
    assert project.score("--input", tmp_path / "today.csv")["scored"] == 0
    project.write_input_file("today", select_days(synthetic, 12, 12))
    default_run = project.score("--since", get_june_date(11), "--out", tmp_path / "default_run")
    assert_frame_equal(input_scores, read_table(default_run, "scores"), check_exact=True)

    old = synthetic.filter(DAY.eq(date(2025, 1, 20)))
    old.write_parquet(tmp_path / "old.parquet")
    assert list_ids(
        read_table(project.score("--input", tmp_path / "old.parquet"), "scores")
    ) == list_ids(old)


def test_late_file_beyond_remember_days_is_scored(tmp_path, trained, cli, synthetic):
    project = ScoringProject(tmp_path, trained, cli, output={"remember_days": 5})
    late_rows = synthetic.filter(DAY.eq(date(2025, 1, 10))).slice(20, 2)
    late = pl.concat([late_rows, synthetic.filter(DAY.eq(date(2025, 1, 15)))])
    project.write_input_file(
        "history", select_until(synthetic.join(late, on="transaction_id", how="anti"), 20)
    )
    project.score("--since", "2025-01-01")
    project.write_input_file("late", late)
    project.write_input_file("next", select_days(synthetic, 21, 21))
    assert project.run_score("--quiet").stderr == ""
    assert list_ids(read_all_runs(project.output)) == list_ids(select_until(synthetic, 21))


def test_unidentifiable_late_rows_are_reported_until_rescored(tmp_path, trained, cli, synthetic):
    project = ScoringProject(tmp_path, trained, cli, output={"remember_days": 2})
    late = select_days(synthetic, 2, 2).slice(20, 2)
    project.write_input_file(
        "all", select_until(synthetic.join(late, on="transaction_id", how="anti"), 10)
    )
    project.score("--since", get_june_date(1))
    for day in (11, 12):
        project.write_input_file("all", select_until(synthetic, day))
        result = project.run_score("--quiet")
        assert "2025-06-02" in result.stderr and "NOT scored" in result.stderr
        (unmatched,) = read_manifest(result.json)["unmatched_days"]
        assert unmatched["rows_now"] - unmatched["rows_scored"] == 2
        assert list_ids(read_table(result.json, "scores")) == list_ids(
            select_days(synthetic, day, day)
        )
    assert "--rescore-unmatched" in project.run_score("--quiet").stderr
    assert list_ids(read_table(project.score("--rescore-unmatched"), "scores")) == list_ids(
        select_days(synthetic, 2, 2)
    )
    assert project.run_score("--quiet").stderr == ""


@pytest.mark.parametrize("rewritten", [False, True])
def test_daily_run_neither_reads_nor_retains_old_rows(tmp_path, trained, cli, synthetic, rewritten):
    project = ScoringProject(tmp_path, trained, cli, output={"remember_days": 5})
    select_until(synthetic, 20).write_parquet(project.feed / "all.parquet", row_group_size=500)
    project.score("--since", "2025-01-01")
    if rewritten:
        select_until(synthetic, 21).write_parquet(project.feed / "all.parquet", row_group_size=500)
    else:
        project.write_input_file("next", select_days(synthetic, 21, 21))
    summary = project.score()
    assert summary["scored"] == select_days(synthetic, 21, 21).height
    assert summary["not_read"] > synthetic.filter(DAY.lt(date(2025, 3, 1))).height
    assert len(list((project.output / STATE_DIRECTORY).glob("keys-*"))) == 5


def test_waiting_rows_are_scored_after_their_follow_up(tmp_path, follow_up_model, cli, synthetic):
    project = ScoringProject(tmp_path, follow_up_model, cli)
    project.write_input_file("history", select_until(synthetic, 0))
    for day in range(1, 8):
        project.write_input_file(day, select_days(synthetic, day, day))
        summary = project.score(*(["--since", get_june_date(1)] if day == 1 else []))
    arrived = select_days(synthetic, 1, 7)
    is_due = pl.col("timestamp") <= arrived["timestamp"].max() - timedelta(days=3)
    assert summary["reconciliation"]["waiting"]["count"] == arrived.filter(~is_due).height
    assert list_ids(read_all_runs(project.output)) == list_ids(arrived.filter(is_due))

    project.write_input_file("rest", select_days(synthetic, 8, 99))
    backfill = read_table(
        project.score("--since", get_june_date(1), "--out", tmp_path / "backfill"), "scores"
    )
    daily = read_all_runs(project.output)
    assert_frame_equal(daily, backfill.head(daily.height), check_exact=True)


def test_absent_waiting_rows_are_reported_and_scored_later(
    tmp_path, follow_up_model, cli, synthetic
):
    project = ScoringProject(tmp_path, follow_up_model, cli)
    project.write_input_file("history", select_until(synthetic, 0))
    select_days(synthetic, 1, 1).write_parquet(tmp_path / "first.parquet")
    select_days(synthetic, 2, 6).write_parquet(tmp_path / "second.parquet")
    assert project.score("--input", tmp_path / "first.parquet")["scored"] == 0
    assert (
        "no longer in the input" in project.run_score("--input", tmp_path / "second.parquet").stderr
    )
    project.write_input_file("first", select_days(synthetic, 1, 1))
    summary = project.score("--input", tmp_path / "second.parquet")
    assert list_ids(read_table(summary, "scores")) == list_ids(select_days(synthetic, 1, 1))


def test_short_history_exits_3_unless_allowed(project, synthetic):
    project.write_input_file("recent", select_days(synthetic, 1, 20))
    result = project.run_score("--since", get_june_date(15))
    assert result.exit_code == 3
    assert "too short by" in result.stderr and "--allow-short-history" in result.stderr
    assert not list_runs(project.output)
    history = read_manifest(project.score("--since", get_june_date(15), "--allow-short-history"))[
        "history"
    ]
    assert history["short"] and history["allow_short_history"] and history["missing_days"] > 0

    project.write_input_file("oldest", synthetic.head(100))  # older rows do not cover the lookback
    assert project.run_score("--since", get_june_date(14)).exit_code == 3


def test_backfill_from_the_first_day_is_recorded_in_the_manifest(project, synthetic):
    project.write_input_file("all", synthetic)
    summary = project.score("--since", "2024-01-01")
    assert summary["scored"] == synthetic.height
    history = read_manifest(summary)["history"]
    assert history["from_start_of_data"] and not history["short"]


def test_low_volume_logs_error_with_quiet_flag(project, synthetic):
    partial_day = select_days(synthetic, 12, 12).head(5)
    project.write_input_file(
        "history",
        pl.concat([select_until(synthetic, 10), partial_day, select_days(synthetic, 13, 13)]),
    )
    result = project.run_score("--quiet")
    for message in (
        "No transactions on 2025-06-11",
        "Fewer transactions than expected on 2025-06-12",
    ):
        assert message in result.stderr
        assert any(message in warning for warning in read_manifest(result.json)["warnings"])

    assert project.run_score("--quiet").stderr == ""
    assert (
        "2025-06-14 to 2025-06-15"
        in project.run_score("--quiet", "--as-of", get_june_date(15)).stderr
    )
    yesterday = time.time() - 23.5 * 3600
    os.utime(project.output / STATE_DIRECTORY / METADATA_FILE, (yesterday, yesterday))
    result = project.run_score("--quiet")
    assert result.exit_code == 0 and "No transactions on 2025-06-14." in result.stderr


def test_stray_row_does_not_exclude_later_days(project, synthetic):
    stray = synthetic.tail(1).with_columns(timestamp=datetime(2031, 1, 1)).cast(synthetic.schema)
    project.write_input_file("history", pl.concat([select_until(synthetic, 10), stray]))
    project.score("--since", get_june_date(10))
    project.write_input_file("next", select_days(synthetic, 11, 11))
    assert list_ids(read_table(project.score(), "scores")) == list_ids(
        select_days(synthetic, 11, 11)
    )
