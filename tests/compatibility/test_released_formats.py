"""What users stored with a released version must open in this one. Never rewrite these files.

Each directory has synthetic transactions, a config, a model, and the state after a run up to
2025-06-15. `expected/` has the Parquet tables that the same version wrote for the rest of the data,
among them scores, alerts and held_back. Every directory named `format_*` is tested.
"""

import json
import shutil
from datetime import date, datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from amlscore.scoring.state.store import FORMAT_VERSION, ScoringState

FORMATS = sorted(Path(__file__).parent.glob("format_*"))
CHANGED_SINCE_FORMAT_1 = ["rank", "pattern", "reason_1", "reason_2", "reason_3", "more_related"]


def resume_scoring(cli, tmp_path, released):
    """Score the rest of a copy of `released`, and return the run's directory."""
    project = shutil.copytree(released, tmp_path / "project")
    run_number = json.loads((project / "alerts/.amlscore/ledger.json").read_bytes())["run_number"]
    run = Path(cli("score", "-c", project / "config.yaml", "--json").json["folder"])
    assert run.name.startswith(f"run-{run_number + 1:06}")
    return run


def assert_table_unchanged(run, expected_path):
    expected = pl.read_parquet(expected_path)
    assert expected.height
    actual = pl.read_parquet(run / expected_path.name, columns=expected.columns)
    assert_frame_equal(actual, expected, check_exact=True)


def read_alerts(directory):
    """Return the raised and the held-back alerts together."""
    frames = [
        pl.read_parquet(directory / f"{name}.parquet").with_columns(is_held_back=name != "alerts")
        for name in ("alerts", "held_back")
    ]
    alerts = pl.concat(frames, how="diagonal").drop("held_back", strict=False).sort("alert_id")
    return alerts.with_columns(pl.col("^over_capacity$").fill_null(False))


@pytest.mark.parametrize("released", FORMATS, ids=lambda directory: directory.name)
def test_scoring_resumes_from_a_released_state(cli, tmp_path, released):
    run = resume_scoring(cli, tmp_path, released)
    if not released.name.startswith("format_1"):
        for expected_path in (released / "expected").iterdir():
            assert_table_unchanged(run, expected_path)
        return
    assert_table_unchanged(run, released / "expected/scores.parquet")
    expected = read_alerts(released / "expected").drop(CHANGED_SINCE_FORMAT_1, strict=False)
    actual = read_alerts(run)
    columns = expected.drop("is_held_back").columns
    assert_frame_equal(actual[columns], expected[columns], check_exact=True)
    # Patterns now come from cases, and a new pattern ends a cooldown. Nothing else may differ.
    changed = actual.filter(actual["is_held_back"] != expected["is_held_back"])
    assert not changed["is_held_back"].any() and changed["pattern"].is_not_null().all()


@pytest.mark.parametrize("released", FORMATS, ids=lambda directory: directory.name)
def test_alert_in_a_released_state_can_be_explained(cli, tmp_path, released):
    project = shutil.copytree(released, tmp_path / "project")
    alert_id = pl.read_parquet(project / "expected/held_back.parquet")["earlier_alert_id"][0]
    summary = cli("explain", "-c", project / "config.yaml", alert_id, "--json").json
    assert summary["alert"]["alert_id"] == alert_id
    stored = ScoringState.read(project / "alerts").alerts.filter(alert_id=alert_id)
    assert summary["transaction_id"] == stored["top_transaction_id"].item()
    if released.name.startswith("format_1"):  # a later alert has the score of its subject
        assert summary["score"] == summary["alert"]["score"]


@pytest.mark.parametrize("released", FORMATS, ids=lambda directory: directory.name)
def test_migrated_state_detects_corrections_of_rows_scored_before(cli, tmp_path, released):
    project = shutil.copytree(released, tmp_path / "project")
    command = ("score", "-c", project / "config.yaml", "--json")
    assert cli(*command).json["corrected"] == 0
    metadata = json.loads((project / "alerts/.amlscore/ledger.json").read_bytes())
    assert metadata["format_version"] == FORMAT_VERSION

    rows = pl.read_parquet(project / "transactions.parquet")
    is_target = (
        pl.int_range(pl.len()) == (pl.col("timestamp") > datetime(2025, 6, 10, 12)).arg_max()
    )
    rows.with_columns(pl.col("amount") + is_target).write_parquet(project / "transactions.parquet")
    summary = cli(*command).json
    assert (summary["scored"], summary["corrected"]) == (1, 1)


def test_format_1_state_recovers_from_a_stray_row(cli, tmp_path):
    """The edits are those that format 1 made when it scored a flagged row dated 2052."""
    project = shutil.copytree(FORMATS[0], tmp_path / "project")
    state = project / "alerts/.amlscore"
    stray_time = datetime(2052, 1, 1)
    metadata = json.loads((state / "ledger.json").read_bytes())
    (state / "ledger.json").write_text(json.dumps(metadata | {"data_end": stray_time.isoformat()}))
    days = pl.read_parquet(state / "days-1.parquet")
    stray_day = [(stray_time.date(), stray_time, stray_time, 1, 5, 1)]
    days.vstack(pl.DataFrame(stray_day, days.schema, orient="row")).write_parquet(
        state / "days-1.parquet"
    )
    np.save(state / "keys-2052-01-01-1.npy", np.array([5], np.uint64))
    alerts = pl.read_parquet(state / "alerts-1.parquet")
    stray_alerts = alerts.with_columns(
        pl.col("alert_id") + "0", period_start=stray_time, period_end=stray_time
    )
    alerts.vstack(stray_alerts).write_parquet(state / "alerts-1.parquet")
    rows = pl.read_parquet(project / "transactions.parquet")
    rows = rows.filter(pl.col("timestamp").dt.date() != date(2025, 6, 29))
    rows.write_parquet(project / "transactions.parquet")

    result = cli("score", "-c", project / "config.yaml", "--json", "--quiet")
    assert "No transactions on 2025-06-29" in result.stderr
    held_back = pl.read_parquet(Path(result.json["folder"]) / "held_back.parquet")
    assert held_back.height
    assert not set(held_back["earlier_alert_id"]) & set(stray_alerts["alert_id"])
