"""Match the reviews in `labels.cases` with the random samples that earlier runs published."""

import polars as pl

from amlscore.config.schema import Config
from amlscore.core.errors import InputError
from amlscore.evaluation.missed_estimate import MissedEstimate, estimate_missed
lazy from amlscore.labels.case_files import Status, read_case_lines

_MAX_RUN_COUNT = 90


def estimate_missed_laundering(config: Config) -> MissedEstimate | None:
    """Return the estimate from the latest runs in `output.dir`, or None without such reviews.

    An unreadable case file also gives None; `apply_reviews` reports its error.
    """
    paths = sorted(config.output.dir.glob("run-*/review_sample.parquet"))[-_MAX_RUN_COUNT:]
    if config.labels.cases is None or not paths:
        return None
    try:
        lines = read_case_lines(config.labels.cases, config.data)
    except InputError:
        return None
    reviews = (
        lines.filter(pl.col("transaction_id").is_not_null(), pl.col("status") != Status.OPEN)
        .group_by("transaction_id")
        .agg(is_positive=(pl.col("status") == Status.CONFIRMED).any())
    )
    if reviews.is_empty():
        return None
    samples = []
    for run_index, path in enumerate(paths):
        sample = pl.read_parquet(path, glob=False)
        if "stratum" in sample.columns:  # runs before version 0.2.0 have none
            sample = sample.filter(stratum="random")
            samples.append(sample.select("transaction_id", "weight", run=run_index))
    if not samples:
        return None
    sample = pl.concat(samples).join(
        reviews, on="transaction_id", how="left", maintain_order="left"
    )
    # A case export lists only laundering, so a sample without a cleared row was not reviewed.
    return estimate_missed(sample.filter((~pl.col("is_positive")).any().over("run")))
