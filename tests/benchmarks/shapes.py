"""Time `train` and a backfill on synthetic data of unusual shapes, or of growing size.

python -m tests.benchmarks.shapes [--only SHAPE ...]
python -m tests.benchmarks.shapes --rows 3000000 30000000 --memory-limit 4GB
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from amlscore.synthetic.generator import generate_transactions
from tests.benchmarks.timing import print_tables, time_command, write_config

ROW_COUNT = 1_000_000
HEADER = "data | train, s | train, GB | score every row, s | score, GB | test average precision"
DAILY_HEADER = "data | first daily run, s | GB | next daily run, s | GB"
DAILY_RUN_DAYS = ("2025-06-25", "2025-06-26")
ROW_INDEX = pl.int_range(pl.len())


def add_extra_columns(rows):
    rng = np.random.default_rng(0)
    return rows.with_columns(
        pl.Series(f"f_{column}", rng.random(len(rows), np.float32)) for column in range(500)
    )


def add_hub(rows):
    hub = pl.when(ROW_INDEX % 5 == 0).then(pl.lit("hub"))
    return rows.with_columns(
        sender=pl.when(ROW_INDEX % 2 == 0).then(hub).fill_null(pl.col("sender")),
        receiver=pl.when(ROW_INDEX % 2 == 1).then(hub).fill_null(pl.col("receiver")),
    )


def add_positives(rows):
    """Every payment to a few accounts is labelled, which the features can learn only in part."""
    is_labeled = (pl.col("receiver").rank("dense") % 23 == 0).fill_null(False)
    return rows.with_columns(is_laundering=pl.col("is_laundering").cast(pl.Boolean) | is_labeled)


SHAPES = {
    "plain": lambda rows: rows,
    "1,000 rows": lambda rows: generate_transactions(1_000, seed=3),
    "senders seen once": lambda rows: rows.with_columns(sender=ROW_INDEX.cast(pl.String)),
    "a hub on 20% of the rows": add_hub,
    "dates only": lambda rows: rows.with_columns(pl.col("timestamp").dt.date()),
    "2,000 files": lambda rows: rows.iter_slices(len(rows) // 2_000),
    "500 extra columns": add_extra_columns,
    "5% positives": add_positives,
}


def time_training_and_scoring(name, directory, **sections):
    config = write_config(directory, "*.parquet", **sections)
    train = time_command("train", "-c", config)
    score = time_command("score", "-c", config, "--since", "2000-01-01", "--allow-short-history")
    precision = train.summary["test"]["average_precision"]
    return HEADER, (name, *train.figures, *score.figures, f"{precision:.3f}")


def time_daily_runs(name, directory):
    """Score two consecutive weekdays. The first run fills the history cache for the second."""
    command = ("score", "-c", directory / "config.yaml", "--out", directory / "daily")
    first = time_command(*command, "--since", DAILY_RUN_DAYS[0], "--as-of", DAILY_RUN_DAYS[0])
    second = time_command(*command, "--as-of", DAILY_RUN_DAYS[1])
    return DAILY_HEADER, (name, *first.figures, *second.figures)


def measure_shape(name, directory):
    data_set = SHAPES[name](generate_transactions(ROW_COUNT, seed=3))
    for index, part in enumerate([data_set] if isinstance(data_set, pl.DataFrame) else data_set):
        part.write_parquet(directory / f"{index:04}.parquet")
    extras = {"extra_features": ["f_*"]} if "f_0" in part else {}
    return time_training_and_scoring(name, directory, data=extras)


def measure_size(row_count, directory, limit):
    time_command("synth", "--rows", row_count, "--seed", 3, "--out", directory / "rows.parquet")
    return time_training_and_scoring(
        f"{row_count:,} rows, limit {limit}", directory, runtime={"memory_limit": limit}
    )


def iter_results(options):
    for case in options.rows or options.only:
        with tempfile.TemporaryDirectory() as directory:
            if options.rows:
                yield measure_size(case, Path(directory), options.memory_limit)
                yield time_daily_runs(f"{case:,} rows", Path(directory))
            else:
                yield measure_shape(case, Path(directory))


def main():
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--only", nargs="+", choices=SHAPES, default=SHAPES, metavar="SHAPE")
    parser.add_argument("--rows", nargs="+", type=int, help="sizes of plain data, not shapes")
    parser.add_argument("--memory-limit", default="4GB", help="with --rows")
    print_tables(iter_results(parser.parse_args()))


if __name__ == "__main__":
    main()
