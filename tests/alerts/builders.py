"""Small transaction frames for the tests of cases and reasons."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

from amlscore.alerts.cases.grouping import assign_cases
from amlscore.alerts.cases.registry import CaseRegistry
from amlscore.alerts.cases.summary import summarize_cases
from amlscore.alerts.history import TRANSACTION_SCHEMA, TransactionHistory
from amlscore.alerts.parties import PartyDirectory
from amlscore.ingest.dictionaries import create_dictionaries
from amlscore.runtime.segmented_table import SegmentedTable
from amlscore.runtime.stored_frame import StoredFrame

START = datetime(2025, 1, 1)
MAX_GAP = timedelta(days=30)
RATES = {"USD": 1.0, "EUR": 1.25, "GBP": 1.5, "JPY": 0.01}


def build_history(payments, accounts=None, **options):
    """Return the history of (day, sender, receiver, amount) tuples; ids are `t0`, `t1`, ..."""
    rows = [
        (
            f"t{index}",
            index,
            START + timedelta(days=day),
            sender,
            receiver,
            amount,
            "USD",
            "wire",
            None,
            False,
        )
        for index, (day, sender, receiver, amount) in enumerate(payments)
    ]
    return wrap_frame(pl.DataFrame(rows, TRANSACTION_SCHEMA, orient="row"), accounts, **options)


def wrap_frame(frame, accounts=None, **options):
    frame = frame.sort("timestamp", maintain_order=True)
    frame = frame.drop("row", strict=False)
    table = SegmentedTable([StoredFrame(frame, frame.height)], create_dictionaries(frame.columns))
    end = frame["timestamp"].max()
    return TransactionHistory(table, PartyDirectory(accounts), START, end, **options)


def generate_history(seed, row_count=500):
    """Return a random history of 120 days. `seed` also selects which optional inputs it has."""
    generator = np.random.default_rng(seed)
    has_rates, has_accounts, is_date_only, has_one_currency = generator.random(4) < 0.5
    names = [f"A{index}" for index in range(14)]
    weights = 1 / np.arange(1, len(names) + 2) ** 1.5
    sides = generator.choice(np.array([None, *names]), (2, row_count), p=weights / weights.sum())
    minutes = generator.integers(120 * 1440, size=row_count)
    if is_date_only:
        minutes -= minutes % 1440
    amounts = np.where(
        generator.random(row_count) < 0.3,
        generator.choice([-500, 500, 9_000, 9_500, 9_900], row_count),
        generator.lognormal(5, 2, row_count).round(2),
    )
    frame = pl.DataFrame(
        {
            "transaction_id": [f"t{index}" for index in range(row_count)],
            "key": np.arange(row_count, dtype=np.uint64),
            "timestamp": [START + timedelta(minutes=int(offset)) for offset in minutes],
            "sender": sides[0].tolist(),
            "receiver": sides[1].tolist(),
            "amount": amounts,
            "currency": generator.choice(list(RATES)[: 1 if has_one_currency else 4], row_count),
            "type": generator.choice(["cash", "wire"], row_count),
        }
    ).with_columns(
        base_amount=pl.when(bool(has_rates)).then(
            pl.col("amount") * pl.col("currency").replace_strict(RATES)
        ),
        is_near_threshold=pl.col("amount").is_between(8_000, 10_000),
    )
    accounts = pl.DataFrame(
        {
            "account": names[:10],
            "customer": ["C0", "C0", "C1", "C2", "C2", "C3", "C4", None, None, "C5"],
            "country": ["US", "US", "US", "DE", "FR", None, "KY", "US", "JP", "BS"],
        }
    ).sort("account")
    return wrap_frame(
        frame,
        accounts if has_accounts else None,
        base_currency="USD" if has_rates else None,
        batch_size=300,
    )


def run_grouping(history, ids, registry=None, run="run-1", **options):
    """Flag the transactions numbered `ids`. Return the assignment and the next registry."""
    registry = registry or CaseRegistry()
    selected = history.frame.filter(pl.col("transaction_id").is_in([f"t{index}" for index in ids]))
    flagged = history.read_rows(selected.collect()["row"]).with_columns(score=0.9, is_scored=True)
    assignment = assign_cases(flagged, history, registry, run=run, max_gap=MAX_GAP, **options)
    cases = summarize_cases(assignment.members).cases.with_columns(
        score=0.9,
        first_run=pl.lit(run),
        last_run=pl.lit(run),
        merged_into=pl.lit(None, pl.String),
        status=pl.lit(None, pl.String),
    )
    return assignment, registry.record_run(cases, assignment.members, assignment.merges)
