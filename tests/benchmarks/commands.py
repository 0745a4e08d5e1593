"""Time each command as a whole process, beside a peer pipeline if one is given.

    python -m tests.benchmarks.commands TRANSACTIONS [--peer "COMMAND"]

The peer prints one JSON object with `features_s`, `predict_s` (for the last fifth of the rows) and
`average_precision`. Each figure of ours is the median of three runs.
"""

import argparse
import os
import shlex
import sys
import tempfile
from datetime import timedelta
from itertools import count
from pathlib import Path

import polars as pl

from tests.benchmarks.timing import print_tables, time_command, time_process, write_config

COMMAND_HEADER = "command | seconds | peak memory, GB"
PEER_HEADER = "work | ours | peer | ratio"


def run_median(run):
    return sorted(run() for _ in range(3))[1]


def iter_results(transactions, peer, directory):
    config = write_config(directory, transactions)
    new_paths = (directory / str(index) for index in count())
    times = pl.scan_parquet(transactions).select("timestamp").collect().to_series()
    first_day = times.min().date()
    day = times.max().date() - timedelta(days=1)
    backfill_options = "--since", first_day, "--allow-short-history"

    def time_scoring(*period, env=None):
        return time_command("score", "-c", config, "--out", next(new_paths), *period, env=env)

    def create_empty_cache_env():
        return os.environ | {"NUMBA_CACHE_DIR": str(next(new_paths))}

    time_command("demo", next(new_paths))  # fills the default kernel cache
    (directory / "invalid.yaml").write_text("data: {transaction: x}")
    program = sys.executable, "-m", "amlscore"
    runs = {
        "`--help`": lambda: time_process(*program, "--help"),
        "`--version`": lambda: time_process(*program, "--version"),
        "A config error": lambda: time_process(*program, "train", "-c", directory / "invalid.yaml"),
        "`demo`": lambda: time_command("demo", next(new_paths)),
        "`check`": lambda: time_command("check", "-c", config),
        "`train`": lambda: time_command("train", "-c", config),
        "`score`, every row": lambda: time_scoring(*backfill_options),
        "`score`, one day": lambda: time_scoring("--since", day, "--as-of", day),
        "`backtest`, five steps": lambda: time_command("backtest", "-c", config),
    }
    usages = {}
    for name, run in runs.items():
        usages[name] = run_median(run)
        yield COMMAND_HEADER, (name, *usages[name].figures)
    if peer:
        peer_usage = time_process(*shlex.split(peer))
        yield from ((PEER_HEADER, row) for row in _iter_ratios(usages, peer_usage))
    cold = time_command("demo", next(new_paths), env=create_empty_cache_env())
    yield COMMAND_HEADER, ("The first `demo`, which compiles", *cold.figures)
    cold = time_scoring("--since", day, "--as-of", day, env=create_empty_cache_env())
    yield COMMAND_HEADER, ("The first `score`, which compiles", *cold.figures)


def _iter_ratios(usages, peer_usage):
    train = usages["`train`"]
    backfill = usages["`score`, every row"]
    stages = peer_usage.summary
    scoring = backfill.timings["Scoring"]
    for work, ours, peer_value in (
        ("From file to tested model, seconds", train.seconds, peer_usage.seconds),
        ("From file to tested model, GB", train.gigabytes, peer_usage.gigabytes),
        ("Features, seconds (ours with prediction)", scoring, stages["features_s"]),
        ("Backfill, seconds", backfill.seconds, stages["features_s"] + 5 * stages["predict_s"]),
    ):
        yield work, f"{ours:.2f}", f"{peer_value:.2f}", f"{peer_value / ours:.1f}x"
    precisions = train.summary["test"]["average_precision"], stages["average_precision"]
    yield "Test average precision", *(f"{precision:.3f}" for precision in precisions), ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("transactions", type=Path, help="Parquet, with the default column names")
    parser.add_argument("--peer", help="the command line of the pipeline to compare with")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        print_tables(iter_results(options.transactions.absolute(), options.peer, Path(directory)))


if __name__ == "__main__":
    main()
