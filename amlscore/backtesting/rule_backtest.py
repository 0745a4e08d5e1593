"""The backtest of rules and scenarios alone, which needs neither a model nor labels."""

from datetime import datetime

import numpy as np
import polars as pl

from amlscore.alerts.inputs import build_party_directory
from amlscore.alerts.rules import BATCH_SIZE, RULE_HITS_SCHEMA, RuleSet
from amlscore.alerts.scenarios.scenario import compile_scenarios
from amlscore.alerts.sql.data_columns import DataColumns
from amlscore.backtesting.rule_metrics import RuleBacktester, RuleLabels
from amlscore.config.schema import Config
from amlscore.core.errors import InputError
from amlscore.core.progress import Progress
from amlscore.ingest.reference_tables.lists import load_lists
from amlscore.ingest.transactions import Transactions
from amlscore.labels.loader import UNKNOWN
from amlscore.reports.data.rules import RuleBacktestReport
from amlscore.training.labeled_data import LabeledData
from amlscore.training.subjects.bags import CaseBags


def run_rule_backtest(
    data: LabeledData,
    since: datetime | None,
    as_of: datetime | None,
    config: Config,
    progress: Progress,
) -> RuleBacktestReport:
    """Measure the rules and scenarios from `since` to `as_of`, both inclusive or None."""
    transactions = data.transactions
    rows = _select_period(transactions, since, as_of)
    start, end = transactions.table.take(rows[[0, -1]], ["timestamp"]).to_series()
    backtester = create_rule_backtester(data, rows, config)
    rules = RuleSet(config.alerts.rules, transactions, data.accounts, None, backtester.lists)
    with progress.track_step("Measuring rules and scenarios"):
        batches = np.array_split(rows, len(rows) // BATCH_SIZE + 1)
        hits = (rules.find_hits(batch, np.empty((len(batch), 0))) for batch in batches)
        metrics, total = backtester.measure_rules(
            list(config.alerts.rules),
            pl.concat([RULE_HITS_SCHEMA.to_frame(), *hits]),
            backtester.find_scenario_hits(),
            model_rows=rows[:0],
        )
    return RuleBacktestReport(
        start=start,
        end=end,
        day_count=backtester.day_count,
        row_count=len(rows),
        case_count=backtester.labels.cases["case"].n_unique() if backtester.labels else None,
        total=total,
        rules=metrics,
    )


def create_rule_backtester(data: LabeledData, rows: np.ndarray, config: Config) -> RuleBacktester:
    """Compile the scenarios of `config` for a backtest on `rows`, which are consecutive."""
    transactions = data.transactions
    lists = load_lists(config.data)
    start, end = transactions.table.take(rows[[0, -1]], ["timestamp"]).to_series().dt.date()
    return RuleBacktester(
        data=DataColumns(transactions, data.accounts),
        directory=build_party_directory(transactions, data.accounts),
        scenarios=compile_scenarios(config.alerts.scenarios, lists),
        lists=lists,
        rows=rows,
        day_count=(end - start).days + 1,
        labels=_build_labels(data, rows),
        workspace=data.workspace,
    )


def _build_labels(data: LabeledData, rows: np.ndarray) -> RuleLabels | None:
    """Return the labels of the cases that reach into `rows`, or None if no row there has one."""
    is_labeled = data.labels.values != UNKNOWN
    is_labeled[data.labels.covered_rows] = True
    if not is_labeled[rows[0] : rows[-1] + 1].any():
        return None
    if data.labels.needs_inference:
        bags = CaseBags.from_labels(data)
        party = pl.when(~pl.col("is_exact")).then("party")
        cases = bags.pairs.join(bags.lines, on="bag").select("row", "case", "case_id", party)
    else:
        cases = data.cases.select("row", "case", "case_id", party=pl.lit(None, pl.String))
    is_in_period = pl.col("row").is_between(rows[0], rows[-1]).any().over("case")
    cases = cases.filter(is_in_period).unique().sort("row")
    ids = data.transactions.table.take(cases["row"].to_numpy(), ["transaction_id"]).to_series()
    return RuleLabels(is_labeled, cases.with_columns(pl.col("case_id").fill_null(ids)))


def _select_period(
    transactions: Transactions, since: datetime | None, as_of: datetime | None
) -> np.ndarray:
    table = transactions.table
    end_time = min(as_of or datetime.max, transactions.current_time or datetime.max)
    start = table.search_sorted("timestamp", since) if since else 0
    end = table.search_sorted("timestamp", end_time, after=True)
    if start >= end:
        raise InputError(
            "There is no transaction in the period of --since and --as-of. The data runs from "
            f"{transactions.start:%Y-%m-%d} to {transactions.end:%Y-%m-%d}."
        )
    return np.arange(start, end)
