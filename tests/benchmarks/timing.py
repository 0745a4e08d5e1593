"""Timing of a call or of a whole process, and Markdown tables of the results."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import yaml

# A process inherits its parent's peak memory, so a small intermediate process starts the command.
_LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:])
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


class ProcessUsage(NamedTuple):
    seconds: float
    gigabytes: float  # peak resident memory
    output: str

    @property
    def summary(self):
        return json.loads(self.output)

    @property
    def timings(self):
        """The seconds of each step of a `score` run."""
        return json.loads(Path(self.summary["folder"], "manifest.json").read_bytes())["timings"]

    @property
    def figures(self):
        return f"{self.seconds:.2f}", f"{self.gigabytes:.2f}"


def time_call(function, repeats=1):
    """Return the result of `function()`, and the shortest time of `repeats` calls in seconds."""
    durations = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start)
    return result, min(durations)


def time_process(*command, env=None):
    arguments = [sys.executable, "-c", _LAUNCHER_SCRIPT, *map(str, command)]
    result = subprocess.run(arguments, stdout=subprocess.PIPE, text=True, env=env, check=True)
    output, _, usage_line = result.stdout.rstrip().rpartition("\n")
    seconds, peak_bytes = map(float, usage_line.split())
    return ProcessUsage(seconds, peak_bytes / 1e9, output)


def time_command(*arguments, env=None):
    """Run an amlscore command with --json, and exit if it fails."""
    usage = time_process(sys.executable, "-m", "amlscore", *arguments, "--json", "--quiet", env=env)
    if not usage.output:
        raise SystemExit(f"amlscore {arguments[0]} failed")
    return usage


def write_config(directory, transactions, data=None, **sections):
    """Write a config with only the file and the label column, plus `data` and `sections`."""
    defaults = {"transactions": str(transactions), "columns": {"label": "is_laundering"}}
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / "config.yaml"
    path.write_text(yaml.safe_dump({"data": defaults | (data or {})} | sections))
    return path


def print_tables(rows):
    """Print `rows`, pairs of a table's header and a row's cells. Progress goes to stderr."""
    tables = {}
    for header, cells in rows:
        tables.setdefault(header, []).append(" | ".join(cells))
        print(*cells, sep=", ", file=sys.stderr, flush=True)
    for header, lines in tables.items():
        separator = " | ".join("---" for _ in header.split("|"))
        print(*(f"| {line} |" for line in (header, separator, *lines)), sep="\n", end="\n\n")
