"""Sample unflagged transactions for review, to show what the threshold misses."""

import numpy as np
import polars as pl

from amlscore.alerts.findings import Findings
from amlscore.alerts.history import TransactionHistory
from amlscore.alerts.settings import AlertSettings

_POOL_FACTOR = 10  # The top stratum is drawn from this many times its size.


def draw_review_sample(
    findings: Findings, history: TransactionHistory, settings: AlertSettings
) -> pl.DataFrame:
    """Return a seeded sample of the run's unflagged transactions, in two disjoint strata.

    The `stratum` `random` is uniform, and its `weight` is the number of unflagged transactions
    that each row stands for. The stratum `top` is drawn from the highest scores, and has none.
    """
    generator = np.random.default_rng(settings.review_seed)
    flagged = findings.add_scores(findings.list_flagged_rows().alias("row").to_frame())
    flagged_indices = findings.rows.searchsorted(flagged.filter("is_scored")["row"].to_numpy())
    unflagged_count = len(findings.rows) - len(flagged_indices)
    random_count = min(settings.random_sample, unflagged_count)
    ranks = generator.choice(unflagged_count, random_count, replace=False)
    # The unflagged row of a given rank is that many rows on, plus the flagged rows before it.
    unflagged_before = flagged_indices - np.arange(len(flagged_indices))
    random_indices = ranks + unflagged_before.searchsorted(ranks, "right")

    top_indices = np.empty(0, np.int64)
    if findings.scores is not None and settings.review_sample:
        pool_size = len(flagged_indices) + _POOL_FACTOR * settings.review_sample
        min_score = pl.Series(findings.scores).top_k(pool_size).min()
        pool = np.flatnonzero(findings.scores >= min_score)
        pool = pool[~np.isin(pool, np.concatenate([flagged_indices, random_indices]))]
        top_indices = generator.choice(pool, min(settings.review_sample, len(pool)), replace=False)

    rows = findings.rows[np.concatenate([top_indices, random_indices])]
    is_random = pl.col("row").is_in(findings.rows[random_indices].tolist())
    return (
        findings.read_rows(history, pl.Series(rows, dtype=pl.Int64))
        .with_columns(
            stratum=pl.when(is_random).then(pl.lit("random")).otherwise(pl.lit("top")),
            weight=pl.when(is_random).then(unflagged_count / max(random_count, 1)),
        )
        .sort("stratum", "score", descending=True, maintain_order=True)
    )
