"""After any interruption, the next run produces the same files as an uninterrupted run."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from polars.testing import assert_frame_equal

import amlscore
from amlscore.scoring.state.store import STATE_DIRECTORY, ScoringState
from tests.end_to_end.helpers import get_june_date, list_runs, read_all_runs, read_files

TABLES = ("scores", "alerts", "alert_transactions", "held_back", "review_sample")
STAGES = {
    "reading": ("open", r"transactions\.parquet$"),
    "recording keys": ("open", r"keys-2025-06-20-2"),
    "writing": ("open", r"alerts\.xlsx$"),
    "committing": ("os.rename", r"ledger-2\.json$"),
    "publishing": ("os.rename", r"run-000002[-\d]*$"),
    "cleanup": ("os.remove", r"-1\.parquet$"),
}


@pytest.fixture(scope="module")
def baseline_output(tmp_path_factory, trained, cli):
    """The output directory before and after the run that the tests interrupt."""
    directory = tmp_path_factory.mktemp("baseline_output")
    config = trained.write_config(directory)
    assert cli("score", "-c", config, "--as-of", get_june_date(12), "--json").json["alerts"]
    shutil.copytree(directory / "alerts", directory / "before")
    assert cli("score", "-c", config, "--json").json["alerts"]
    return directory / "before", directory / "alerts"


@pytest.fixture
def config(tmp_path, trained, baseline_output):
    shutil.copytree(baseline_output[0], tmp_path / "alerts")
    return trained.write_config(tmp_path)


@pytest.fixture
def assert_recovers(config, cli, baseline_output):
    def list_paths(output):
        return {path.relative_to(output) for path in output.rglob("*")}

    def assert_next_run_recovers():
        output, expected = config.with_name("alerts"), baseline_output[1]
        for directory in list_runs(output):  # a published run is complete
            assert list_paths(directory) == list_paths(expected / directory.name)
        assert cli("score", "-c", config).exit_code == 0
        assert list_paths(output) == list_paths(expected)
        for name in TABLES:
            assert_frame_equal(
                read_all_runs(output, name), read_all_runs(expected, name), check_exact=True
            )

    return assert_next_run_recovers


def start_interrupted_run(config, signal_name, stage):
    script = Path(__file__).with_name("interrupted.py")
    command = [
        sys.executable,
        script,
        signal_name,
        *STAGES[stage],
        "score",
        "-c",
        config,
        "--quiet",
    ]
    return subprocess.Popen(command)


@pytest.mark.parametrize("stage", [stage for stage in STAGES if stage != "publishing"])
def test_sigkill_at_every_stage(config, assert_recovers, stage):
    assert start_interrupted_run(config, "SIGKILL", stage).wait() == -signal.SIGKILL
    assert_recovers()


def test_sigkill_between_commit_and_rename_publishes_without_rescoring(
    config, cli, assert_recovers
):
    assert start_interrupted_run(config, "SIGKILL", "publishing").wait() == -signal.SIGKILL
    output = config.with_name("alerts")
    assert ScoringState.read(output).metadata.run_number == 2 and len(list_runs(output)) == 1
    summary = cli("score", "-c", config, "--json").json
    assert (summary["scored"], summary["folder"]) == (0, str(list_runs(output)[1]))
    assert_recovers()


def test_sigterm_leaves_the_output_unchanged(config, assert_recovers):
    before = read_files(config.with_name("alerts"))
    assert start_interrupted_run(config, "SIGTERM", "writing").wait() == 143
    assert read_files(config.with_name("alerts")) == before
    assert_recovers()


def test_concurrent_run_exits_75_and_the_first_completes(config, cli, assert_recovers):
    first = start_interrupted_run(config, "SIGSTOP", "committing")
    try:
        assert os.WIFSTOPPED(os.waitpid(first.pid, os.WUNTRACED)[1])
        assert cli("score", "-c", config).exit_code == 75
    finally:
        first.send_signal(signal.SIGCONT)
    assert first.wait() == 0
    assert_recovers()


@pytest.mark.parametrize("max_file_bytes", [200, 12_000, 40_000])
def test_full_disk_exits_1_and_leaves_the_output_unchanged(
    config, cli, assert_recovers, max_file_bytes
):
    """A limit on the size of files fails a write just as a full disk does."""
    before = read_files(config.with_name("alerts"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, limits[1]))
    try:
        result = cli("score", "-c", config, "--quiet", debug=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.exit_code == 1 and "File too large" in result.stderr
    assert read_files(config.with_name("alerts")) == before
    assert_recovers()


@pytest.fixture
def read_only_install(tmp_path):
    """Root can write anywhere, so the test also asserts that nothing was written."""
    install = tmp_path / "install"
    shutil.copytree(Path(amlscore.__file__).parent, install / "amlscore")
    directories = [install, *install.rglob("*/")]
    for directory in directories:
        directory.chmod(0o555)
    yield install
    for directory in directories:
        directory.chmod(0o755)


def test_score_runs_from_read_only_install_without_environment(
    tmp_path, trained, process, baseline_output, read_only_install
):
    installed = read_files(read_only_install)
    result = process(
        *("score", "-c", trained.write_config(tmp_path), "--as-of", get_june_date(12)),
        env={"PYTHONPROFILEIMPORTTIME": "1", "PYTHONDONTWRITEBYTECODE": "1"},
        cwd=read_only_install,  # where `python -m` looks first
        stdin=subprocess.DEVNULL,
        umask=0,
    )
    assert result.exit_code == 0, result.stderr
    assert "gbdt.model" in result.stderr and "gbdt.training" not in result.stderr
    assert read_files(read_only_install) == installed
    output = tmp_path / "alerts"
    assert_frame_equal(read_all_runs(output, "alerts"), read_all_runs(baseline_output[0], "alerts"))
    assert (output / STATE_DIRECTORY).is_dir()
    assert all(path.stat().st_mode & 0o077 == 0 for path in [output, *output.rglob("*")])
