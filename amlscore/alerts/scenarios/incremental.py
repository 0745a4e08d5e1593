"""Evaluate scenarios in a scoring run, which must know what earlier runs reported."""

from datetime import datetime, time, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.alerts.scenarios.evaluation import ScenarioEvaluator
from amlscore.core.warning_collector import RunLogger
from amlscore.ingest.transactions import Transactions
from amlscore.runtime.workspace import Workspace

log = RunLogger(__name__)


class ScenarioResult(NamedTuple):
    """`hits` has the schema `SCENARIO_HITS`, and `reported` is the state for the next run."""

    hits: pl.DataFrame
    reported: pl.DataFrame


def run_scenarios(
    evaluator: ScenarioEvaluator,
    workspace: Workspace,
    *,
    new_rows: np.ndarray,
    pending_rows: np.ndarray,
    reported: pl.DataFrame,
    data_start: datetime,
    scoring_start: datetime | None,
    retention: timedelta,
) -> ScenarioResult:
    """Find the hits of one scoring run, and log what could hide a hit.

    Args:
        evaluator: The scenarios and the loaded transactions.
        workspace: Holds the postings.
        new_rows: Sorted indices of the rows that this run scores; at least one.
        pending_rows: Sorted indices of the rows that wait for their follow-up.
        reported: The previous result's `reported`, in the schema `REPORTED_POSTINGS`.
        data_start: The first timestamp of the whole input, loaded or not.
        scoring_start: From when earlier runs scored rows, or None in the first run.
        retention: For how long, beyond its window, a posting is remembered for late rows.
    """
    transactions = evaluator.transactions
    if evaluator.scenarios:
        _report_short_history(evaluator, int(new_rows[0]), data_start, scoring_start)
        evaluator.report_blank_columns(new_rows)
    hits = evaluator.find_hits(
        new_rows,
        workspace,
        data_start=data_start,
        reported_ids=_find_reported_ids(reported, transactions),
        end_row=int(pending_rows[0]) if len(pending_rows) else None,
    )
    reported = pl.concat([reported, _build_reported_postings(hits, transactions)])
    if transactions.current_time is not None:
        lengths = (scenario.window_length for scenario in evaluator.scenarios)
        oldest_time = transactions.current_time - max(lengths, default=timedelta(0)) - retention
        reported = reported.filter(pl.col("timestamp") >= oldest_time)
    return ScenarioResult(hits, reported)


def build_hit_table(hits: pl.DataFrame, transactions: Transactions) -> pl.DataFrame:
    """Return `hits` for the run's output, with transaction ids in place of row indices."""
    rows = hits["rows"].explode().drop_nulls().unique().sort()
    ids = transactions.table.take(rows.to_numpy(), ["transaction_id"]).to_series()
    transaction_ids = pl.element().replace_strict(rows, ids, return_dtype=pl.String)
    return hits.select(
        "scenario",
        "subject_type",
        "subject",
        "priority",
        "period_start",
        "period_end",
        reason="sentence",
        values="values",
        transaction_ids=pl.col("rows").list.eval(transaction_ids),
    )


def _find_reported_ids(reported: pl.DataFrame, transactions: Transactions) -> dict[str, np.ndarray]:
    """Return each scenario's reported postings as `POSTING_ID`s of the loaded table."""
    if reported.is_empty():
        return {}
    table = transactions.table
    start_row = table.search_sorted("timestamp", reported["timestamp"].min())
    keys = ["key", "timestamp"]
    matches = [
        rows.with_columns(row=pl.int_range(first_row, first_row + rows.height))
        .join(reported, on=keys)
        .select("scenario", id=2 * pl.col("row") + pl.col("is_receiver"))
        for first_row, rows in table.iter_segments(keys, start_row)
    ]
    if not matches:
        return {}
    groups = pl.concat(matches).group_by("scenario")
    return {name: frame["id"].to_numpy() for (name,), frame in groups}


def _build_reported_postings(hits: pl.DataFrame, transactions: Transactions) -> pl.DataFrame:
    postings = hits.select("scenario", id="posting_ids").explode("id").drop_nulls().sort("id")
    rows = transactions.table.take(postings["id"].to_numpy() // 2, ["key", "timestamp"])
    return rows.select(
        postings["scenario"], "key", "timestamp", is_receiver=postings["id"] % 2 == 1
    )


def _report_short_history(
    evaluator: ScenarioEvaluator,
    first_row: int,
    data_start: datetime,
    scoring_start: datetime | None,
) -> None:
    """A new feed has no history yet, which is a warning. Losing scored days is an error."""
    first_time = evaluator.transactions.table.read(["timestamp"], first_row, first_row + 1).item()
    first_day = datetime.combine(data_start, time.min)
    names = [s.name for s in evaluator.scenarios if s.get_first_time(first_time) < first_day]
    if not names:
        return
    message = (
        f"The input starts on {first_day.date()}, so rows from {first_time.date()} have an "
        f"incomplete window, baseline or gap in alerts.scenarios: {', '.join(names)}."
    )
    if scoring_start is not None and scoring_start.date() < first_day.date():
        log.error("%s Keep the earlier files in data.transactions.", message)
    else:
        log.warning("%s", message)
