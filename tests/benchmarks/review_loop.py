"""From no labels to a supervised model: review the top subjects, retrain, and repeat.

    python -m tests.benchmarks.review_loop DIRECTORY ... [--feedback transactions|period]

A directory has `transactions.parquet` with `is_laundering`, `cases.csv` with the `case_id` of each
laundering `transaction_id`, and optionally `accounts.csv`. Training and reviews use the first 80%
of the transactions. Each model is measured on the rest, which no review sees.
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import polars as pl
import yaml

from tests.benchmarks.case_labels import PERIOD_MARGIN, Simulation
from tests.benchmarks.timing import print_tables, time_command

REVIEWS_PER_ROUND = 25
NO_ALERTS = {"alerts": {"threshold": 1}}
HEADER = "data | feedback | reviews | confirmed | model | customer AP"


class RoundResult(NamedTuple):
    review_count: int
    confirmed_count: int
    kind: str  # of the model
    customer_ap: float


def write_configs(simulation, directory, params):
    """Write `history.yaml` for the first 80% of the rows, and `all.yaml`. Neither has labels."""
    directory.mkdir(parents=True, exist_ok=True)
    unlabeled = simulation.transactions.drop("is_laundering")
    frames = {
        "history": unlabeled.filter(pl.col("timestamp") < simulation.test_start),
        "all": unlabeled,
    }
    for name, frame in frames.items():
        frame.write_parquet(directory / f"{name}.parquet")
        config = {
            "data": {"transactions": f"{name}.parquet", **simulation.data_settings},
            "model": {"params": params},
        }
        # Reviews follow the subject scores, so scoring need not build alerts.
        (directory / f"{name}.yaml").write_text(yaml.safe_dump(config | NO_ALERTS))
        if name == "history":
            config["labels"] = {"cases": "reviews.csv"}
            config["split"] = {"test": 0}
            (directory / "train.yaml").write_text(yaml.safe_dump(config))


def review_subjects(simulation, subjects, feedback):
    """Return the case lines that an investigator writes after reviewing `subjects`.

    A subject without laundering is cleared. Any other is confirmed, with its laundering
    transactions (`transactions`) or only with a period that is 7 days too wide (`period`).
    """
    laundering = simulation.postings.join(subjects, on="subject").filter(
        "is_laundering", pl.col("timestamp") < simulation.test_start
    )
    keys = [
        pl.when(subject_type=name).then("subject").alias(name) for name in ("customer", "account")
    ]
    cleared = subjects.join(laundering, on="subject", how="anti")
    lines = laundering.join(simulation.cases, on="transaction_id")
    if feedback == "transactions":
        confirmed = lines.select("case_id", "transaction_id")
    else:
        confirmed = (
            lines.group_by("case_id", "subject_type", "subject")
            .agg(
                start=(pl.min("timestamp") - PERIOD_MARGIN).dt.date(),
                end=(pl.max("timestamp") + PERIOD_MARGIN).dt.date(),
            )
            .select("case_id", *keys, "start", "end")
        )
    lines = pl.concat(
        [
            confirmed.with_columns(status=pl.lit("confirmed")),
            cleared.select(*keys, status=pl.lit("cleared")),
        ],
        how="diagonal",
    )
    return lines.unique().sort(pl.all())


def select_subjects(peak_scores, reviewed, count):
    """Return the `count` subjects with the highest `peak_scores` that are not `reviewed`."""
    return (
        peak_scores.join(reviewed, on=["subject_type", "subject"], how="anti")
        .sort("score", "subject", descending=[True, False])
        .head(count)
        .drop("score")
    )


def run_review_loop(simulation, directory, run_command, feedback, params, round_count=4):
    """Yield a `RoundResult` for the anomaly model, and one after each round.

    `run_command` runs an amlscore command and returns its JSON summary. `params` are the
    config's `model.params`.
    """

    def score_subjects(config_name, since):
        output_directory = tempfile.mkdtemp(dir=directory)
        config = directory / f"{config_name}.yaml"
        run = run_command(
            "score", "-c", config, "--since", since.isoformat(), "--out", output_directory
        )
        scores = pl.read_parquet(Path(run["folder"], "subject_scores.parquet"))
        return scores.group_by("subject_type", "subject").agg(pl.max("score"))

    write_configs(simulation, directory, params)
    reviewed = pl.DataFrame(schema={"subject_type": pl.String, "subject": pl.String})
    kind = run_command("train", "-c", directory / "train.yaml", "--unsupervised")["kind"]
    customer_ap = simulation.compute_customer_ap(score_subjects("all", simulation.test_start))
    yield RoundResult(0, 0, kind, customer_ap)
    for _ in range(round_count):
        scores = score_subjects("history", simulation.transactions["timestamp"].min())
        reviewed = pl.concat([reviewed, select_subjects(scores, reviewed, REVIEWS_PER_ROUND)])
        lines = review_subjects(simulation, reviewed, feedback)
        lines.write_csv(directory / "reviews.csv")
        # Training needs two confirmed cases. Until then, reviews continue down the same ranking.
        if lines["case_id"].drop_nulls().n_unique() >= 2:
            kind = run_command("train", "-c", directory / "train.yaml")["kind"]
        confirmed_count = len(reviewed) - len(lines.filter(status="cleared"))
        customer_ap = simulation.compute_customer_ap(score_subjects("all", simulation.test_start))
        yield RoundResult(len(reviewed), confirmed_count, kind, customer_ap)


def measure_loops(arguments, directory):
    for source in arguments.directories:
        rounds = run_review_loop(
            Simulation(source.absolute()),
            directory / source.name,
            lambda *words: time_command(*words).summary,
            arguments.feedback,
            {"seed": arguments.seed},
            arguments.rounds,
        )
        for review_count, confirmed_count, kind, customer_ap in rounds:
            row = (source.name, arguments.feedback, review_count, confirmed_count, kind)
            yield HEADER, (*map(str, row), f"{customer_ap:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--feedback", choices=["transactions", "period"], default="transactions")
    parser.add_argument("--rounds", type=int, default=4, help="each has 25 reviews")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        print_tables(measure_loops(arguments, Path(directory)))


if __name__ == "__main__":
    main()
