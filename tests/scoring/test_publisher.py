import errno
import json
import os
import shutil
import stat
from datetime import datetime

import polars as pl
import pytest

from amlscore.core.errors import BusyError, InputError
from amlscore.output.settings import OutputSettings
from amlscore.scoring.publisher import open_publisher
from amlscore.scoring.state.store import METADATA_FILE, STATE_DIRECTORY, ScoringState


def publish_test_run(settings):
    with open_publisher(settings) as publisher:
        state = publisher.state.with_metadata(generation=publisher.state.metadata.generation + 1)
        state, directory = publisher.stage_run(state, datetime(2025, 3, 31))
        (directory / "alerts.csv").write_text("alerts")
        return publisher.publish_run(state)


@pytest.fixture
def settings(tmp_path):
    return OutputSettings(dir=tmp_path / "out")


def test_runs_are_numbered_and_only_the_latest_generation_is_kept(settings):
    names = [publish_test_run(settings).name for _ in range(2)]
    assert names == ["run-000001-2025-03-31", "run-000002-2025-03-31"]
    state = settings.dir / STATE_DIRECTORY
    assert set(state.iterdir()) - {state / "lock"} == ScoringState.read(settings.dir).files


@pytest.mark.parametrize(
    ("group_readable", "modes"), [(False, (0o700, 0o600)), (True, (0o750, 0o640))]
)
def test_published_files_are_not_world_readable(tmp_path, group_readable, modes):
    run_directory = publish_test_run(
        OutputSettings(dir=tmp_path / "out", group_readable=group_readable)
    )
    assert (
        tuple(path.stat().st_mode & 0o777 for path in (run_directory, run_directory / "alerts.csv"))
        == modes
    )
    assert run_directory.parent.stat().st_mode & 0o777 == modes[0]
    state = run_directory.parent / STATE_DIRECTORY
    assert all(path.stat().st_mode & 0o077 == 0 for path in [state, *state.iterdir()])


def test_concurrent_run_raises_busy_error(settings):
    with open_publisher(settings) as publisher:
        state, _ = publisher.stage_run(publisher.state.with_metadata(generation=1), None)
        with pytest.raises(BusyError), open_publisher(settings):
            pass
        assert publisher.publish_run(state).is_dir()


@pytest.mark.parametrize("name", [METADATA_FILE, "days-2.parquet", "alerts-2.parquet"])
@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("[")])
def test_damaged_state_raises_and_is_not_modified(settings, name, damage):
    publish_test_run(settings)
    publish_test_run(settings)
    damage(settings.dir / STATE_DIRECTORY / name)
    before = sorted(settings.dir.rglob("*"))
    with pytest.raises(InputError, match=name):
        publish_test_run(settings)
    assert sorted(settings.dir.rglob("*")) == before


def test_every_flipped_bit_in_ledger_json_is_detected(settings):
    publish_test_run(settings)
    path = settings.dir / STATE_DIRECTORY / METADATA_FILE
    content = path.read_bytes()
    for index in range(len(content)):
        damaged = bytearray(content)
        damaged[index] ^= 1
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=METADATA_FILE):
            ScoringState.read(settings.dir)


def test_ledger_json_lost_after_first_run_raises_and_deletes_nothing(settings):
    publish_test_run(settings)
    (settings.dir / STATE_DIRECTORY / METADATA_FILE).unlink()
    before = sorted(settings.dir.rglob("*"))
    with pytest.raises(InputError, match=METADATA_FILE):
        publish_test_run(settings)
    assert sorted(settings.dir.rglob("*")) == before


def test_first_run_killed_before_its_commit_is_discarded(settings):
    shutil.rmtree(publish_test_run(settings))
    state = settings.dir / STATE_DIRECTORY
    (state / METADATA_FILE).rename(state / "ledger-1.json")
    assert publish_test_run(settings).name == "run-000001-2025-03-31"


def test_read_retries_when_a_concurrent_run_commits(settings, monkeypatch):
    publish_test_run(settings)
    read_parquet = pl.read_parquet

    def commit_and_read(source):
        monkeypatch.undo()
        publish_test_run(settings)
        return read_parquet(source)

    monkeypatch.setattr(pl, "read_parquet", commit_and_read)
    assert ScoringState.read(settings.dir).metadata.generation == 2


def test_group_readable_overrides_umask_on_new_directories(tmp_path):
    previous_umask = os.umask(0o077)
    try:
        run = publish_test_run(OutputSettings(dir=tmp_path / "new" / "out", group_readable=True))
    finally:
        os.umask(previous_umask)
    assert {path.stat().st_mode & 0o777 for path in (run, *run.parents[:2])} == {0o750}


def test_file_system_without_directory_fsync_is_supported(settings, monkeypatch):
    def sync_files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", sync_files_only)
    assert (publish_test_run(settings) / "alerts.csv").is_file()


def test_newer_state_format_is_rejected(settings):
    publish_test_run(settings)
    (settings.dir / STATE_DIRECTORY / METADATA_FILE).write_text(json.dumps({"format_version": 3}))
    with pytest.raises(InputError, match="Upgrade"):
        publish_test_run(settings)
