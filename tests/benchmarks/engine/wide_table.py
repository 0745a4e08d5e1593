"""`amlscore train`, as a whole process, on a wide Parquet table of features and a label."""

import polars as pl

from tests.benchmarks.timing import time_command

HEADER = "amlscore train, 500 rounds | seconds | peak memory, GB | dense floats, GB"
CONFIG = """\
data:
  transactions: part-*.parquet
  columns: {label: label}
  extra_features: ["f_*"]
model:
  params: {num_boost_round: 500, early_stopping_rounds: 0}
"""
_ROWS_PER_FILE = 100_000


def write_table(directory, X, y):
    directory.mkdir(parents=True, exist_ok=True)
    names = [f"f_{column:04}" for column in range(X.shape[1])]
    for start in range(0, len(y), _ROWS_PER_FILE):
        rows = slice(start, start + _ROWS_PER_FILE)
        part = pl.DataFrame(dict(zip(names, X[rows].toarray(order="F").T, strict=True)))
        part = part.with_columns(label=pl.Series(y[rows]).cast(pl.Int8))
        part.write_parquet(directory / f"part-{start // _ROWS_PER_FILE:04}.parquet")
    (directory / "config.yaml").write_text(CONFIG)


def measure_training(directory):
    table = pl.scan_parquet(directory / "part-*.parquet")
    row_count = table.select(pl.len()).collect().item()
    column_count = len(table.collect_schema()) - 1
    seconds, peak_gigabytes, _ = time_command("train", "-c", directory / "config.yaml")
    float_gigabytes = row_count * column_count * 4 / 1e9
    figures = f"{seconds:.0f}", f"{peak_gigabytes:.1f}", f"{float_gigabytes:.0f}"
    yield HEADER, (f"{row_count:,} x {column_count:,}", *figures)
