"""How well published cases match the true schemes of a simulated data set.

    python -m tests.benchmarks.cases DIRECTORY ...

A directory has `transactions.parquet` with `is_laundering`, `cases.csv` with the `case_id` and
`typology` of each laundering `transaction_id`, and optionally `accounts.csv`. A model is trained on
the first 80% of the transactions. The rest is scored in one run, and its first days in daily runs.
"""

import argparse
import statistics
import tempfile
from datetime import timedelta
from pathlib import Path

import polars as pl
import yaml

from tests.benchmarks.timing import print_tables, time_command

DAILY_RUN_COUNT = 20
TRAINING_FRACTION = 0.8
# Typology names of simulators that differ from our pattern names.
PATTERN_BY_TYPOLOGY = {"stack": "layering"}
HEADER = (
    "data | true cases found | alerts per true case | cases per true case | purity | "
    "in daily runs | pattern agrees | pattern differs | no pattern | daily run, s"
)


def write_project(source, directory):
    """Write the two configs. Return the transactions and the start of the test period."""
    transactions = pl.read_parquet(source / "transactions.parquet")
    transactions = transactions.cast({"transaction_id": pl.String})
    start = transactions["timestamp"].sort()[int(TRAINING_FRACTION * transactions.height)]
    directory.mkdir(exist_ok=True)
    transactions.filter(pl.col("timestamp") < start).write_parquet(directory / "train.parquet")
    transactions.drop("is_laundering").write_parquet(directory / "all.parquet")
    accounts_path = source / "accounts.csv"
    accounts = {"accounts": {"path": str(accounts_path)}} if accounts_path.exists() else {}
    training_data = {"transactions": "train.parquet", "columns": {"label": "is_laundering"}}
    configs = {
        "train": {"data": training_data | accounts, "split": {"valid": 0.25, "test": 0}},
        "score": {"data": {"transactions": "all.parquet"} | accounts},
    }
    for name, config in configs.items():
        (directory / f"{name}.yaml").write_text(yaml.safe_dump(config))
    return transactions, start


def read_runs(output_directory, name):
    return pl.concat(map(pl.read_parquet, sorted(output_directory.glob(f"run-*/{name}.parquet"))))


def count_overlaps(output_directory, truth, name="case_transactions", key="case_id"):
    """Return the number of flagged transactions that each published and true case share."""
    flagged = read_runs(output_directory, name).filter(relation="flagged")
    return flagged.join(truth, on="transaction_id").group_by(key, "true_case").len()


def compute_fragmentation(overlaps):
    return overlaps.height / overlaps["true_case"].n_unique()


def count_pattern_outcomes(overlaps, cases, truth, transactions, start):
    """Judge each true case that lies wholly in the period by the case that holds most of it."""
    typology = pl.col("typology").str.replace("_", "-").replace(PATTERN_BY_TYPOLOGY)
    whole = (
        truth.join(transactions, on="transaction_id")
        .group_by("true_case", typology)
        .agg(pl.min("timestamp"))
        .filter(pl.col("timestamp") >= start)
    )
    main_cases = overlaps.sort("len", "case_id").unique("true_case", keep="last")
    judged = main_cases.join(whole, on="true_case").join(cases, on="case_id")
    agrees = judged["pattern"] == judged["typology"]
    if not agrees.any():  # The simulator's typologies are not graph shapes.
        return "", "", ""
    return f"{agrees.sum()} of {len(agrees)}", str((~agrees).sum()), str(agrees.null_count())


def measure_cases(source, directory):
    transactions, start = write_project(source, directory)
    truth = pl.read_csv(source / "cases.csv", infer_schema=False).rename({"case_id": "true_case"})
    truth = truth.unique("transaction_id", keep="first")
    time_command("train", "-c", directory / "train.yaml")
    score = ("score", "-c", directory / "score.yaml", "--since", start.isoformat(), "--out")
    time_command(*score, directory / "backfill")
    days = [start.date() + timedelta(days=day) for day in range(DAILY_RUN_COUNT)]
    daily_runs = [time_command(*score, directory / "daily", "--as-of", day) for day in days]

    overlaps = count_overlaps(directory / "backfill", truth)
    alerts = count_overlaps(directory / "backfill", truth, "alert_transactions", "alert_id")
    purity = overlaps.group_by("case_id").agg(pl.max("len"))["len"].sum() / overlaps["len"].sum()
    cases = read_runs(directory / "backfill", "cases")
    return HEADER, (
        source.name,
        str(overlaps["true_case"].n_unique()),
        f"{compute_fragmentation(alerts):.1f}",
        f"{compute_fragmentation(overlaps):.2f}",
        f"{purity:.2f}",
        f"{compute_fragmentation(count_overlaps(directory / 'daily', truth)):.2f}",
        *count_pattern_outcomes(overlaps, cases, truth, transactions, start),
        f"{statistics.median(run.seconds for run in daily_runs):.2f}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directories", nargs="+", type=Path)
    sources = [source.absolute() for source in parser.parse_args().directories]
    with tempfile.TemporaryDirectory() as directory:
        print_tables(measure_cases(source, Path(directory, source.name)) for source in sources)


if __name__ == "__main__":
    main()
