"""The entry point on platforms that lack parts of POSIX."""

import subprocess
import sys


def run_version_without(attribute):
    code = f"import os, signal; from amlscore.cli import main; del {attribute}; main()"
    command = [sys.executable, "-c", code, "--version"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_cli_runs_without_sighup():
    result = run_version_without("signal.SIGHUP")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("amlscore ")


def test_an_unsupported_platform_is_reported_in_one_line():
    result = run_version_without("os.getuid")
    assert result.returncode == 2
    assert len(result.stderr.splitlines()) == 1
    assert "does not support the platform" in result.stderr
