import errno
import logging
import os
import pty
import re
import resource
import signal
import subprocess
import sys
from datetime import datetime, time
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from amlscore.cli.commands.result import CommandResult
from amlscore.core.errors import BusyError, ConfigError, InputError

COMMANDS = ["demo", "init", "check", "train", "score", "explain", "backtest", "export", "synth"]
LOG_LINE = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[+-]\d{4} [A-Z]+ \S.*")
AMLSCORE = [sys.executable, "-m", "amlscore"]


@pytest.fixture
def run_score(cli, monkeypatch, tmp_path):
    """Return a function that runs `score` with a fake pipeline."""
    config = tmp_path / "config.yaml"
    config.write_text("data: {transactions: t.parquet}")

    def run_command(pipeline, *arguments, global_arguments=()):
        monkeypatch.setattr("amlscore.cli.commands.score.execute_score", pipeline)
        return cli(*global_arguments, "score", "-c", config, *arguments, debug=False)

    return run_command


def fake_pipeline(config, progress, **options):
    with progress.track_step("Scoring", 10) as report_progress:
        report_progress(10)
    logging.getLogger("amlscore.pipeline").warning("A warning")
    summary = {"count": np.int64(3), "rate": float("nan"), "path": Path("a"), "time": datetime.min}
    return CommandResult(summary, "Three rows")


def make_failing_pipeline(error):
    def raise_error(*_, **__):
        raise error

    return raise_error


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_the_common_flags(cli, command):
    result = cli(command, "--help")
    assert result.exit_code == 0
    assert "--json" in result.stdout
    assert "--quiet" in result.stdout
    assert re.search(rf"^  {command} +\S.*[^.]\.$", cli("--help").stdout, re.MULTILINE)


def test_results_go_to_stdout_and_timestamped_lines_to_stderr(run_score):
    result = run_score(fake_pipeline)
    assert result.stdout == "Three rows\n"
    assert [bool(LOG_LINE.fullmatch(line)) for line in result.stderr.splitlines()] == [True] * 3


def test_json_and_quiet_work_before_or_after_the_command(run_score):
    expected = {"count": 3, "rate": None, "path": "a", "time": "0001-01-01T00:00:00"}
    flags = ("--json", "--quiet")
    for result in (
        run_score(fake_pipeline, *flags),
        run_score(fake_pipeline, global_arguments=flags),
    ):
        assert (result.json, result.stderr) == (expected, "")


def test_quiet_run_prints_nothing(run_score):
    assert run_score(fake_pipeline, "--quiet") == (0, "", "")


def test_date_covers_whole_day_and_input_takes_several_paths(run_score):
    received_options = {}

    def record_options(config, progress, **options):
        received_options.update(options)
        return CommandResult({}, "")

    day = "2025-03-01"
    run_score(record_options, "--input", "a", "b", "--since", day, "--as-of", day, "--input", "c")
    assert received_options["since"] == datetime(2025, 3, 1)
    assert received_options["as_of"] == datetime.combine(received_options["since"], time.max)
    assert sorted(received_options["inputs"]) == [Path("a"), Path("b"), Path("c")]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["stray.parquet"], "follow --input"),
        (["--since", "01/02/2025"], "2025-03-31"),
        (["--since", "2025-03-02", "--as-of", "2025-03-01"], "later than"),
        (["--modle", "m"], "--model"),
    ],
)
def test_invalid_arguments_exit_with_2(run_score, arguments, expected):
    result = run_score(fake_pipeline, *arguments)
    assert result.exit_code == 2
    assert expected in result.stderr


@pytest.mark.parametrize(
    ("error", "exit_code", "expected"),
    [
        (ConfigError("Bad key"), 2, "Bad key"),
        (InputError("Bad file"), 3, "Bad file"),
        (BusyError("Busy"), 75, "Busy"),
        (OSError(errno.ENOSPC, "", "out.csv"), 1, "out.csv: No space left on device. Free some"),
        (pl.exceptions.ComputeError("parquet: (os error 28)"), 1, "No space left on device"),
        (RuntimeError(OSError(errno.EACCES, "", "a.xlsx")), 2, "a.xlsx: Permission denied"),
        (MemoryError(), 1, "runtime.memory_limit"),
    ],
)
def test_error_logs_one_line_and_sets_exit_code(run_score, error, exit_code, expected):
    result = run_score(make_failing_pipeline(error), "--quiet", "--json")
    assert (result.exit_code, result.stdout) == (exit_code, "")
    assert LOG_LINE.fullmatch(result.stderr.rstrip())
    assert expected in result.stderr


@pytest.mark.parametrize("error_type", [KeyError, pl.exceptions.PanicException])
def test_unexpected_error_logs_no_customer_data(run_score, error_type):
    result = run_score(make_failing_pipeline(error_type("DE44500105175407324931")))
    assert result.exit_code == 1
    assert error_type.__name__ in result.stderr
    assert "test_app.py" in result.stderr
    assert "DE44" not in result.stderr


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["train", "-c", "bad.yaml"]])
def test_help_and_config_errors_load_no_heavy_library(process, tmp_path, arguments):
    (tmp_path / "bad.yaml").write_text("dta: 1")
    result = process(*arguments, cwd=tmp_path, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "polars", "numba", "rich"}


def test_files_are_private_with_any_umask(process, tmp_path):
    out = tmp_path / "new" / "t.parquet"
    assert process("synth", "--rows", 10, "--out", out, umask=0).exit_code == 0
    assert [path.stat().st_mode & 0o077 for path in (out, out.parent)] == [0, 0]


def test_failed_write_keeps_previous_file(process, tmp_path):
    out = tmp_path / "t.parquet"
    out.write_text("earlier")
    result = process(
        *("synth", "--rows", 50_000, "--out", out, "--force", "--quiet"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)),
    )
    assert result.exit_code == 1
    assert "File too large" in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_signal_runs_cleanup_and_sets_exit_code(tmp_path, signal_number):
    command = [*AMLSCORE, "synth", "--rows", "20000000", "--out", tmp_path / "t.csv"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        while not any(path.stat().st_size for path in tmp_path.iterdir() if path.is_file()):
            assert child.poll() is None
        child.send_signal(signal_number)
        assert "Traceback" not in child.stderr.read()
    assert child.returncode == 128 + signal_number
    assert list(tmp_path.iterdir()) == []


def test_terminal_shows_progress_bar_without_timestamps(tmp_path):
    master_fd, slave_fd = pty.openpty()
    command = [*AMLSCORE, "synth", "--rows", "10", "--out", tmp_path / "t.csv"]
    terminal = {"TERM": "xterm", "LANG": "C.UTF-8"}
    subprocess.run(command, stderr=slave_fd, env=os.environ | terminal, check=True)
    output = os.read(master_fd, 65_536).decode()
    os.close(master_fd)
    os.close(slave_fd)
    assert "Writing transactions" in output
    assert "━" in output
    assert "INFO" not in output
