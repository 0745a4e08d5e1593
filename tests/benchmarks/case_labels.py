"""Detection with the labels that a bank has: cases on customers, of which some were never found.

    python -m tests.benchmarks.case_labels DIRECTORY ... [--accounts-with-status DIRECTORY]

A directory has a simulation's `transactions.parquet` with `is_laundering`, a `cases.csv` with the
`case_id` of each laundering `transaction_id`, and optionally `accounts.csv`. The model is trained
on the first 80% of the rows, and the rest are scored and compared with the simulation's labels.
"""

import argparse
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import yaml
from sklearn.metrics import average_precision_score, roc_auc_score

from tests.benchmarks.timing import print_tables, time_command

LABEL_KINDS = ("period", "opened", "transaction")
REPORTED_FRACTION = 0.6
PERIOD_MARGIN = timedelta(days=7)
OPENING_DELAY = timedelta(days=15)
HEADER = "data | labels | customer AP | by export seed | transaction AP | train, s | train, GB"


class Simulation:
    """A case's principals are the subjects with at least half as many rows as its busiest one."""

    def __init__(self, directory):
        self.transactions = pl.read_parquet(directory / "transactions.parquet").cast(
            {"transaction_id": pl.String, "is_laundering": pl.Boolean}
        )
        self.test_start = self.transactions["timestamp"].sort()[int(0.8 * len(self.transactions))]
        self.cases = pl.read_csv(directory / "cases.csv", infer_schema=False)
        self.data_settings = {}
        postings = self.transactions.unpivot(
            ["sender", "receiver"],
            index=["transaction_id", "timestamp", "is_laundering"],
            value_name="account",
        ).drop_nulls("account")
        if (path := directory / "accounts.csv").exists():
            self.data_settings = {"accounts": {"path": str(path)}}
            owners = pl.read_csv(path, infer_schema=False).select("account", "customer")
            postings = postings.join(owners, on="account")
        else:
            postings = postings.with_columns(customer=pl.lit(None, pl.String))
        postings = postings.with_columns(subject=pl.coalesce("customer", "account"))
        self.postings = postings.unique(["transaction_id", "subject"])
        self.principals = (
            self.postings.join(self.cases, on="transaction_id")
            .group_by("case_id", "subject", "customer")
            .agg(pl.len(), start=pl.min("timestamp"), end=pl.max("timestamp"))
            .filter(2 * pl.col("len") >= pl.max("len").over("case_id"))
        )

    def write_project(self, directory, label_kind, seed):
        """Write `train.yaml` and `score.yaml`. No file holds a label of the test period."""
        directory.mkdir(parents=True)
        self.transactions.drop("is_laundering").write_parquet(directory / "all.parquet")
        training = self.transactions.filter(pl.col("timestamp") < self.test_start)
        data = {"transactions": "train.parquet", **self.data_settings}
        config = {"data": data, "split": {"valid": 0.25, "test": 0}}
        if label_kind == "transaction":
            data["columns"] = {"label": "is_laundering"}
        else:
            training = training.drop("is_laundering")
            self.build_export(label_kind, seed).write_csv(directory / "cases.csv")
            config["labels"] = {"cases": "cases.csv"}
        training.write_parquet(directory / "train.parquet")
        (directory / "train.yaml").write_text(yaml.safe_dump(config))
        config = {"data": {"transactions": "all.parquet", **self.data_settings}}
        (directory / "score.yaml").write_text(yaml.safe_dump(config))

    def build_export(self, label_kind, seed):
        case_ids = self.cases["case_id"].unique().sort()
        is_reported = np.random.default_rng(seed).random(len(case_ids)) < REPORTED_FRACTION
        opened_at = pl.col("end") + OPENING_DELAY
        dates = {"opened_at": opened_at}
        if label_kind == "period":
            dates = {"start": pl.col("start") - PERIOD_MARGIN, "end": pl.col("end") + PERIOD_MARGIN}
        return self.principals.filter(
            pl.col("case_id").is_in(case_ids.filter(is_reported).implode()),
            opened_at < self.test_start,
        ).select(
            "case_id",
            "customer",
            account=pl.when(pl.col("customer").is_null()).then("subject"),
            **{name: value.dt.date() for name, value in dates.items()},
        )

    def compute_customer_ap(self, peak_scores):
        """Rank the test period's principals, a weight of 1 per case, against the uninvolved."""
        postings = self.postings.filter(pl.col("timestamp") >= self.test_start)
        active_cases = postings.join(self.cases, on="transaction_id")
        weights = (
            self.principals.join(active_cases, on=["case_id", "subject"], how="semi")
            .with_columns(weight=1 / pl.len().over("case_id"))
            .group_by("subject")
            .agg(pl.max("weight"))
        )
        subjects = (
            postings.group_by("subject")
            .agg(pl.col("is_laundering").any())
            .join(weights, on="subject", how="left")
            .filter(pl.col("weight").is_not_null() | ~pl.col("is_laundering"))
            .join(peak_scores, on="subject", how="left")
        )
        return average_precision_score(
            subjects["weight"].is_not_null(),
            subjects["score"].fill_null(0),
            sample_weight=subjects["weight"].fill_null(1),
        )


def train_and_score(directory, test_start):
    """Return the usage of `train`, the run directory, and each subject's highest and last score."""
    usage = time_command("train", "-c", directory / "train.yaml")
    run = time_command("score", "-c", directory / "score.yaml", "--since", test_start.isoformat())
    run_directory = Path(run.summary["folder"])
    daily_scores = pl.read_parquet(run_directory / "subject_scores.parquet")
    return (
        usage,
        run_directory,
        daily_scores.group_by("subject").agg(
            pl.max("score"), last_score=pl.col("score").max_by("date")
        ),
    )


def measure_simulation(source, scratch_directory, label_kinds, seed_count):
    simulation = Simulation(source)
    for label_kind in label_kinds:
        results = []
        for seed in range(1 if label_kind == "transaction" else seed_count):
            directory = scratch_directory / f"{source.name}-{label_kind}-{seed}"
            simulation.write_project(directory, label_kind, seed)
            usage, run_directory, peak_scores = train_and_score(directory, simulation.test_start)
            scores = pl.read_parquet(run_directory / "scores.parquet")
            rows = scores.join(simulation.transactions, on="transaction_id")
            transaction_ap = average_precision_score(rows["is_laundering"], rows["score"])
            customer_ap = simulation.compute_customer_ap(peak_scores)
            results.append((customer_ap, transaction_ap, usage.seconds, usage.gigabytes))
        customer_ap, transaction_ap, seconds, gigabytes = np.mean(results, axis=0)
        by_seed = ", ".join(f"{result[0]:.3f}" for result in results)
        figures = (f"{transaction_ap:.3f}", f"{seconds:.1f}", f"{gigabytes:.2f}")
        yield HEADER, (source.name, label_kind, f"{customer_ap:.3f}", by_seed, *figures)


def measure_undated_accounts(source, directory, test_start):
    """Train on the accounts first seen before `test_start`, and rank those first seen after it."""
    directory.mkdir(parents=True)
    transactions = pl.read_parquet(source / "transactions.parquet")
    postings = transactions.unpivot(["sender", "receiver"], index="timestamp", value_name="account")
    is_new = postings.group_by("account").agg(is_new=pl.min("timestamp") >= test_start)
    accounts = pl.read_csv(source / "accounts.csv", infer_schema=False).join(is_new, on="account")
    accounts.filter(~pl.col("is_new")).drop("is_new").write_csv(directory / "cases.csv")
    transactions.filter(pl.col("timestamp") < test_start).write_parquet(directory / "train.parquet")
    config = {
        "data": {"transactions": "train.parquet"},
        "labels": {"cases": "cases.csv"},
        "split": {"test": 0},
    }
    (directory / "train.yaml").write_text(yaml.safe_dump(config))
    config = {"data": {"transactions": str(source / "transactions.parquet")}}
    (directory / "score.yaml").write_text(yaml.safe_dump(config))
    _, _, peak_scores = train_and_score(directory, test_start)
    new = accounts.filter("is_new").join(peak_scores, left_on="account", right_on="subject")
    is_confirmed = new["status"] == "confirmed"
    aucs = [f"{roc_auc_score(is_confirmed, new[name]):.3f}" for name in ("score", "last_score")]
    header = "data | new labelled accounts | AUC of the highest score | AUC of the last score"
    yield header, (source.name, f"{len(new):,}", *aucs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("directories", nargs="*", type=Path)
    parser.add_argument("--labels", nargs="+", choices=LABEL_KINDS, default=LABEL_KINDS)
    parser.add_argument("--seeds", type=int, default=3, help="the number of case exports")
    parser.add_argument(
        "--accounts-with-status",
        type=Path,
        help="a directory whose accounts.csv has an undated status, confirmed or cleared",
    )
    parser.add_argument("--test-start", type=datetime.fromisoformat, default=datetime(2018, 5, 1))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        rows = []
        for source in arguments.directories:
            rows += measure_simulation(
                source.absolute(), Path(name), arguments.labels, arguments.seeds
            )
        if source := arguments.accounts_with_status:
            directory = Path(name) / "undated"
            rows += measure_undated_accounts(source.absolute(), directory, arguments.test_start)
        print_tables(rows)


if __name__ == "__main__":
    main()
