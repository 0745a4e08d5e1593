"""Measure what the twelve example scenarios add to a backfill, or their memory on many rows.

    python -m tests.benchmarks.scenarios backfill DIRECTORY [--types OLD=NEW ...]
    python -m tests.benchmarks.scenarios scale --rows 30000000 --memory-limit 4GB

DIRECTORY has transactions.parquet and accounts.csv, with the default column names. The examples
need inputs that public data lacks, so `prepare_config` derives them from the data.
"""

import argparse
import tempfile
from itertools import count
from pathlib import Path

import polars as pl
import yaml

from amlscore.synthetic.generator import SyntheticDataGenerator
from tests.benchmarks.timing import print_tables, time_command

ROOT = Path(__file__).parents[2]
EXAMPLE = yaml.safe_load((ROOT / "configs" / "scenarios.yaml").read_text())
HEADER = "run | seconds | peak memory, GB | flagged rows"
# A customer with more receipts than this in a month is taken for a business.
MAX_PERSONAL_RECEIPTS = 80


def prepare_config(directory, accounts, rates):
    """Return the example config for the transactions.parquet in `directory`.

    A customer's stated income is its mean monthly receipts. The listed country is the rarest.
    """
    transactions = pl.scan_parquet(directory / "transactions.parquet")
    first, last = transactions.select(a=pl.min("timestamp"), b=pl.max("timestamp")).collect().row(0)
    month_count = (last - first).days / 30
    amount = pl.col("amount") * pl.col("currency").replace_strict(rates, default=1.0)
    receipts = transactions.group_by(account="receiver").agg(pl.len(), amount.sum()).collect()
    subject = pl.coalesce("customer", "account")
    is_business = pl.sum("len").over(subject) > MAX_PERSONAL_RECEIPTS * month_count
    if "segment" in accounts.columns:
        is_business |= pl.col("segment") == "business"
    accounts.join(receipts, on="account", how="left").select(
        "account",
        "customer",
        "country",
        segment=pl.when(is_business).then(pl.lit("business")).otherwise(pl.lit("personal")),
        monthly_income=(pl.sum("amount").over(subject) / month_count).round(),
    ).write_parquet(directory / "accounts.parquet")
    countries = accounts["country"].value_counts().filter(pl.col("count") > 1)
    (directory / "countries.csv").write_text(countries.sort("count", "country")["country"][0])
    pl.DataFrame({"currency": list(rates), "rate": list(rates.values())}).with_columns(
        date=first.date()
    ).write_csv(directory / "rates.csv")
    data = EXAMPLE["data"] | {
        "transactions": "transactions.parquet",
        "accounts": EXAMPLE["data"]["accounts"] | {"path": "accounts.parquet"},
        "rates": {"path": "rates.csv", "base_currency": "USD", "max_age": "9999d"},
        "lists": {"high_risk_countries": "countries.csv"},
    }
    return {"data": data, "alerts": EXAMPLE["alerts"]}, first.date()


def write_configs(directory, config):
    """Write `config` without and with its scenarios, and return both paths."""
    paths = directory / "without.yaml", directory / "with.yaml"
    paths[0].write_text(yaml.safe_dump(config | {"alerts": {}}))
    paths[1].write_text(yaml.safe_dump(config))
    return paths


def measure_backfill(options, directory):
    transactions = pl.read_parquet(options.directory / "transactions.parquet")
    types = dict(pair.split("=") for pair in options.types)
    transactions = transactions.with_columns(pl.col("type").replace(types))
    transactions.write_parquet(directory / "transactions.parquet")
    rates = dict.fromkeys(set(transactions["currency"].unique()) - {"USD"}, 1.0)
    accounts = pl.read_csv(options.directory / "accounts.csv", infer_schema=False)
    config, first_day = prepare_config(directory, accounts, rates)
    paths = write_configs(directory, config)
    time_command("train", "-c", paths[0])
    output_directories = (directory / f"run-{index}" for index in count())

    def run_backfill(path):
        period = "--since", first_day, "--allow-short-history"
        return time_command("score", "-c", path, "--out", next(output_directories), *period)

    run_backfill(paths[1])  # compiles the kernels
    runs = [[run_backfill(path) for path in paths] for _ in range(3)]
    for path, usages in zip(paths, zip(*runs, strict=True), strict=True):
        usage = sorted(usages)[1]
        yield HEADER, (f"{path.stem} scenarios", *usage.figures, f"{usage.summary['flagged']:,}")
        for step, seconds in usage.timings.items():
            yield "run | step | seconds", (path.stem, step, f"{seconds:.2f}")


def measure_scale(options, directory):
    time_command("synth", "--rows", options.rows, "--out", directory / "transactions.parquet")
    rates = dict(pl.read_csv(ROOT / "sample_data" / "rates.csv")["currency", "rate"].iter_rows())
    accounts = SyntheticDataGenerator(options.rows).generate_accounts()
    config, _ = prepare_config(directory, accounts, rates)
    config["runtime"] = {"memory_limit": options.memory_limit}
    for path in write_configs(directory, config):
        usage = time_command("check", "-c", path)
        hit_count = sum(usage.summary["scenarios"].values())
        yield (
            "run | seconds | peak memory, GB | hits",
            (f"`check` {path.stem} scenarios", *usage.figures, f"{hit_count:,}"),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    commands = parser.add_subparsers(required=True)
    backfill = commands.add_parser("backfill")
    backfill.add_argument("directory", type=Path)
    backfill.add_argument("--types", nargs="*", default=[], help="renames, such as DEPOSIT=cash")
    backfill.set_defaults(measure=measure_backfill)
    scale = commands.add_parser("scale")
    scale.add_argument("--rows", type=int, default=30_000_000)
    scale.add_argument("--memory-limit", default="4GB")
    scale.set_defaults(measure=measure_scale)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        print_tables(options.measure(options, Path(directory)))


if __name__ == "__main__":
    main()
