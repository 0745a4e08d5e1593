"""Time `load_transactions` against a typed Polars read and sort, and print a Markdown table.

    python -m tests.benchmarks.ingest FILE [--only WORD ...]
    python -m tests.benchmarks.ingest FILE --memory-limit 4GB

FILE is Parquet with the columns of `amlscore synth`. The other shapes are made from it. With
--memory-limit, it is loaded once, unchanged, and the peak of resident memory is printed too.
"""

import argparse
import resource
import tempfile
import time
from datetime import timedelta
from functools import partial
from pathlib import Path
from timeit import timeit

import numpy as np
import polars as pl

from amlscore.ingest.loader import load_transactions
from amlscore.ingest.settings import DataSettings
from amlscore.runtime.settings import RuntimeSettings
from amlscore.runtime.workspace import Workspace

FILE_COUNT = 2_000
EXTRA_COLUMN_COUNT = 500
WIDE_ROW_COUNT = 100_000
# For one row of the table.
MAX_ROUNDS = 15
MAX_SECONDS = 12
TIME_PATTERN = "%Y-%m-%d %H:%M:%S"


def keep_rows(source):
    return [source]


def shuffle_rows(source):
    return [source.sample(fraction=1, shuffle=True, seed=0)]


def drop_ids(source):
    return [source.drop("transaction_id")]


def split_into_files(source):
    return source.iter_slices(-(-source.height // FILE_COUNT))


def make_accounts_unique(source):
    number = pl.int_range(pl.len()).cast(pl.String)
    return [source.head(500_000).with_columns(sender="S" + number, receiver="R" + number)]


def add_extra_columns(source):
    source = source.head(WIDE_ROW_COUNT)
    values = np.random.default_rng(0).random((source.height, EXTRA_COLUMN_COUNT)).round(4)
    return [source.hstack(pl.DataFrame(values, [f"f_{i}" for i in range(EXTRA_COLUMN_COUNT)]))]


SHAPES = {
    "unchanged": keep_rows,
    "shuffled": shuffle_rows,
    "without ids": drop_ids,
    f"{FILE_COUNT:,} files": split_into_files,
    "a million accounts seen once": make_accounts_unique,
    f"{EXTRA_COLUMN_COUNT} extra columns": add_extra_columns,
}


def load_with_amlscore(path, extras=(), memory_limit=None, since=None):
    """Extra columns are read on demand, so they are all asked for."""
    columns = {"label": "is_laundering"}
    settings = DataSettings(transactions=path, columns=columns, extra_features=extras)
    with Workspace(RuntimeSettings(memory_limit=memory_limit)) as workspace:
        transactions = load_transactions(settings, workspace, labels=True, since=since)
        if extras:
            transactions.read_extras(transactions.extra_names, np.arange(len(transactions.table)))
        return len(transactions.table)


def load_with_polars(directory, extension, schema):
    """Polars is given the types of a CSV file, and the format of its timestamps."""
    if extension == "parquet":
        scan = pl.scan_parquet(directory / "*.parquet")
    else:
        scan = pl.scan_csv(directory / "*.csv", schema={**schema, "timestamp": pl.String})
        scan = scan.with_columns(pl.col("timestamp").str.to_datetime(TIME_PATTERN))
    return scan.collect().sort("timestamp").height


def measure_best_times(*functions):
    """Interleave the `functions`, so that background load affects all of them equally."""
    rounds = []
    while len(rounds) < MAX_ROUNDS and np.sum(rounds) < MAX_SECONDS:
        rounds.append([timeit(function, number=1) for function in functions])
    return np.min(rounds, axis=0)


def compare_loaders(name, extension, frames):
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        options = {"datetime_format": TIME_PATTERN} if extension == "csv" else {}
        for index, frame in enumerate(frames):
            getattr(frame, f"write_{extension}")(directory / f"{index:04}.{extension}", **options)
        extras = ["f_*"] if "f_0" in frame.columns else []
        load = partial(load_with_amlscore, directory, extras)
        seconds, polars_seconds, week_seconds = measure_best_times(
            load,
            partial(load_with_polars, directory, extension, frame.schema),
            partial(load, since=frame["timestamp"].max() - timedelta(days=7)),
        )
    values = (seconds, polars_seconds, seconds / polars_seconds, week_seconds)
    print(f"| {name} | {extension} | {' | '.join(f'{value:.2f}' for value in values)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--only", nargs="+", default=[], help="words that a row must have")
    parser.add_argument("--memory-limit")
    arguments = parser.parse_args()
    if arguments.memory_limit:
        start = time.perf_counter()
        count = load_with_amlscore(arguments.file, memory_limit=arguments.memory_limit)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"{count:,} rows in {time.perf_counter() - start:.1f} s, peak {peak:.2f} GB")
        return
    source = pl.read_parquet(arguments.file)
    print("| shape | format | amlscore, s | Polars, s | ratio | last week only, s |")
    print("| --- " * 6 + "|")
    for name, shape in SHAPES.items():
        for extension in ("parquet", "csv"):
            if all(word in f"{name} {extension}" for word in arguments.only):
                compare_loaders(name, extension, shape(source))


if __name__ == "__main__":
    main()
