import json
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from amlscore.alerts.parties import PartyDirectory
from amlscore.alerts.scenarios import postings as postings_module
from amlscore.alerts.scenarios.evaluation import ScenarioEvaluator
from amlscore.alerts.scenarios.scenario import compile_scenario
from amlscore.alerts.scenarios.settings import ScenarioSettings
from amlscore.alerts.sql.data_columns import DataColumns
from amlscore.config.schema import Config
from amlscore.core.errors import ConfigError
from amlscore.ingest.loader import load_transactions
from amlscore.ingest.reference_tables.accounts import load_accounts
from amlscore.runtime.workspace import Workspace
from tests.reference.scenarios import (
    ReferenceHit,
    ReferenceScenario,
    build_postings,
    find_reference_hits,
    sum_exactly,
)

EXAMPLE_CONFIG = Path(__file__).parents[3] / "configs" / "scenarios.yaml"
EXAMPLES = yaml.safe_load(EXAMPLE_CONFIG.read_text())["alerts"]["scenarios"]
LISTS = {"high_risk_countries": ["ir", "KP"]}
START = datetime(2025, 1, 1)
ACCOUNTS = pl.DataFrame(
    {
        "account": ["A1", "A2", "B", "C"],
        "customer": ["CA", "CA", "CB", None],
        "country": ["US", "US", "IR", "DE"],
        "segment": ["personal", "personal", "business", None],
        "monthly_income": [3000, 3000, 9000, None],
    }
)

AMOUNT = pl.col("base_amount")
IS_CASH = pl.col("type") == "cash"
IS_IN = pl.col("direction") == "in"
IS_EXTERNAL = ~pl.col("own_transfer")
HAS_COUNTERPARTY = IS_EXTERNAL & pl.col("counterparty").is_not_null()
IS_BASELINE = pl.col("is_baseline")
IS_BUSINESS = pl.col("subject_segment").last() == "business"
TOTAL = sum_exactly(AMOUNT)
TOTAL_IN = sum_exactly(AMOUNT.filter(IS_IN))
TOTAL_OUT = sum_exactly(AMOUNT.filter(~IS_IN))
OUT_FOLLOWS_IN = pl.col("timestamp").filter(~IS_IN).max() >= pl.col("timestamp").filter(IS_IN).min()
COUNTERPARTY_COUNT = pl.col("counterparty").drop_nulls().n_unique()
WEEK = timedelta(days=7)
REFERENCES = {
    "daily_cash": ReferenceScenario(
        "calendar_day",
        pl.when(IS_BUSINESS).then(50000).otherwise(10000) < TOTAL,
        IS_CASH,
        ("direction",),
    ),
    "structuring": ReferenceScenario(
        WEEK, pl.len() >= 3, IS_CASH & AMOUNT.is_between(8000, 10000), ("direction",)
    ),
    "cash_in_3_days": ReferenceScenario(
        timedelta(days=3),
        (pl.when(IS_BUSINESS).then(50000).otherwise(20000) < TOTAL) & (pl.len() >= 2),
        IS_CASH & IS_IN & (AMOUNT <= 10000),
    ),
    "rapid_movement": ReferenceScenario(
        timedelta(days=2),
        (TOTAL_IN >= 25000) & (TOTAL_OUT / TOTAL_IN).is_between(0.95, 1) & OUT_FOLLOWS_IN,
        IS_EXTERNAL & (AMOUNT >= 1000),
    ),
    "cash_then_wire": ReferenceScenario(
        WEEK,
        (TOTAL_IN >= 15000) & (TOTAL_OUT >= 0.8 * TOTAL_IN) & OUT_FOLLOWS_IN,
        (IS_CASH & IS_IN) | ((pl.col("type") == "wire") & ~IS_IN),
    ),
    "fan_in": ReferenceScenario(
        WEEK,
        pl.when(IS_BUSINESS).then(20).otherwise(5) <= COUNTERPARTY_COUNT,
        IS_IN & HAS_COUNTERPARTY & (AMOUNT >= 2000),
    ),
    "fan_out": ReferenceScenario(
        WEEK,
        pl.when(IS_BUSINESS).then(40).otherwise(5) <= COUNTERPARTY_COUNT,
        ~IS_IN & HAS_COUNTERPARTY & (AMOUNT >= 2000),
    ),
    "dormant_then_active": ReferenceScenario(
        WEEK, (pl.col("days_since_previous").max() >= 90) & (TOTAL >= 10000)
    ),
    "high_risk_countries": ReferenceScenario(
        timedelta(days=30),
        TOTAL > 50000,
        pl.col("type").is_in(["wire", "transfer"]) & (pl.col("counterparty_country") == "IR"),
    ),
    "round_amounts": ReferenceScenario(
        timedelta(days=14),
        pl.len() >= 4,
        ~IS_CASH & (AMOUNT >= 5000) & (pl.col("amount") % 1000 == 0),
    ),
    "above_own_history": ReferenceScenario(
        WEEK,
        (sum_exactly(AMOUNT.filter(~IS_BASELINE)) >= 25000)
        & (IS_BASELINE.sum() >= 3)
        & (
            sum_exactly(AMOUNT.filter(~IS_BASELINE))
            > 20 * sum_exactly(AMOUNT.filter(IS_BASELINE)) / 13
        ),
        IS_IN & IS_EXTERNAL,
        baseline=timedelta(days=91),
    ),
    "above_stated_income": ReferenceScenario(
        timedelta(days=30),
        (TOTAL >= 25000) & (10 * pl.col("subject_monthly_income").last() < TOTAL),
        IS_IN & IS_EXTERNAL,
    ),
    "business_day": ReferenceScenario("business_day", TOTAL > 30000),
    "extremes": ReferenceScenario(
        timedelta(hours=36),
        (AMOUNT.min() > 50) & (TOTAL / pl.len() < 20000) & (pl.col("counterparty").count() >= 2),
        group_by=("currency",),
    ),
}
SCENARIOS = EXAMPLES | {
    "business_day": {"window": "business_day", "having": "SUM(base_amount) > 30000"},
    "extremes": {
        "window": "36h",
        "group_by": "currency",
        "having": "min(base_amount) > 50 AND AVG(base_amount) < 20000 AND COUNT(counterparty) >= 2",
    },
}


def generate_transactions(seed, row_count=90):
    """Bursts of activity with long gaps, tied timestamps, and amounts on the thresholds."""
    random = np.random.default_rng(seed)
    days = random.choice([0, 95, 100, 200], row_count, p=[0.1, 0.4, 0.3, 0.2])
    hours = 24 * days + 12 * random.integers(0, 12, row_count)
    parties = ["A1", "A1", "A2", "A2", "B", "B", "C", *"VWXYZ", None]
    amounts = [0.1, 50, 2000, 8000, 9000, 9999.99, 10000, 10000, -9500, 30000, 29000]
    return pl.DataFrame(
        {
            "transaction_id": [f"T{index:03}" for index in range(row_count)],
            "timestamp": [START + timedelta(hours=int(hour)) for hour in hours],
            "sender": [parties[index] for index in random.integers(0, len(parties), row_count)],
            "receiver": [parties[index] for index in random.integers(0, len(parties), row_count)],
            "amount": random.choice(amounts, row_count),
            "currency": random.choice(["USD", "USD", "USD", "EUR"], row_count),
            "type": random.choice(["cash", "CASH", "wire", "transfer"], row_count),
        }
    )


def build_transactions(*rows):
    """Each row is (hours since START, sender, receiver, amount[, currency])."""
    return pl.DataFrame(
        {
            "transaction_id": f"T{index}",
            "timestamp": START + timedelta(hours=hours),
            "sender": sender,
            "receiver": receiver,
            "amount": float(amount),
            "currency": currency[0] if currency else "USD",
            "type": "cash",
        }
        for index, (hours, sender, receiver, amount, *currency) in enumerate(rows)
    )


class ScenarioRunner:
    """Loads `frame`, and evaluates `scenarios` on it in runs that share what was reported."""

    def __init__(self, directory, frame, scenarios, *, has_rates=True, has_accounts=True):
        frame.write_parquet(directory / "transactions.parquet")
        ACCOUNTS.write_parquet(directory / "accounts.parquet")
        (directory / "rates.csv").write_text("date,currency,rate\n2025-01-01,EUR,2\n")
        data = {"transactions": "transactions.parquet"}
        if has_accounts:
            attributes = ["segment", "monthly_income"]
            data["accounts"] = {"path": "accounts.parquet", "attributes": attributes}
        if has_rates:
            data["rates"] = {"path": "rates.csv", "base_currency": "USD", "max_age": "999d"}
        config = Config.from_dict({"data": data}, directory)
        self.workspace = Workspace(config.runtime)
        self.transactions = load_transactions(config.data, self.workspace)
        self.table = self.transactions.table.read()
        accounts = load_accounts(config.data)
        self.evaluator = ScenarioEvaluator(
            [compile_scenario(name, ScenarioSettings(**s), LISTS) for name, s in scenarios.items()],
            DataColumns(self.transactions, accounts),
            PartyDirectory(accounts and accounts.frame),
        )
        self.reported_ids = {}

    def find_hits(self, condition=True, end_row=None):
        rows = self.table.with_row_index().filter(condition)["index"].cast(pl.Int64).to_numpy()
        hits = self.evaluator.find_hits(
            rows,
            self.workspace,
            data_start=self.transactions.start,
            reported_ids=self.reported_ids,
            end_row=end_row or int(rows[-1]) + 1,
        )
        for name, ids in hits["scenario", "posting_ids"].iter_rows():
            self.reported_ids[name] = np.union1d(self.reported_ids.get(name, ids), ids)
        return hits

    def summarize_hits(self, hits):
        ids = self.table["transaction_id"]
        return sorted(
            ReferenceHit(subject, end, tuple(ids.gather(rows).sort()))
            for subject, end, rows in hits["subject", "period_end", "rows"].iter_rows()
        )

    def get_flagged_ids(self, hits):
        return [hit.transaction_ids for hit in self.summarize_hits(hits)]


def test_every_scenario_equals_the_reference(tmp_path, monkeypatch):
    monkeypatch.setattr(postings_module, "_MAX_PARTITION_SIZE", 64)
    assert SCENARIOS.keys() == REFERENCES.keys()
    names_with_hits = set()
    for seed in range(4):
        runner = ScenarioRunner(tmp_path, generate_transactions(seed), SCENARIOS)
        hits = runner.find_hits()
        postings = build_postings(runner.table, ACCOUNTS)
        for name, reference in REFERENCES.items():
            expected = find_reference_hits(postings, reference, runner.transactions.start)
            assert runner.summarize_hits(hits.filter(scenario=name)) == expected, (seed, name)
        names_with_hits.update(hits["scenario"])
    assert names_with_hits == SCENARIOS.keys()


@settings(max_examples=3, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 10**6))
def test_daily_runs_equal_a_backfill(tmp_path, seed):
    runner = ScenarioRunner(tmp_path, generate_transactions(seed), SCENARIOS)
    day = pl.col("timestamp").dt.date()
    days = runner.table.select(day.unique().sort()).to_series()[-12:]
    backfill = runner.find_hits(day >= days[0])
    runner.reported_ids.clear()
    daily = pl.concat(runner.find_hits(day == value) for value in days)
    assert backfill.height and daily.equals(backfill)


CASH_IN = {"where": "direction = 'in'", "window": "3d", "having": "SUM(amount) > 10000"}


def test_hit_states_its_values_over_all_accounts_of_the_customer(tmp_path):
    frame = build_transactions((1, "X", "A1", 6000.1), (30, "X", "A2", 4000.2))
    scenario = CASH_IN | {"having": "SUM(amount) > :limit AND COUNT(*) >= 2"}
    hit = ScenarioRunner(
        tmp_path, frame, {"cash": scenario | {"parameters": {"limit": 10000}}}
    ).find_hits()
    assert hit["subject_type", "subject", "rows"].row(0) == ("customer", "CA", [0, 1])
    assert json.loads(hit["values"].item()) == {"SUM(amount)": 10000.3, "COUNT(*)": 2}
    assert hit["sentence"].item() == (
        "From 1 Jan 2025 to 2 Jan 2025, CA had a total amount of USD 10,000.30 and a transaction "
        "count of 2, counting transactions where direction = 'in'"
    )


def test_reported_transactions_do_not_fire_again(tmp_path):
    amounts = {0: 6000, 24: 6000, 48: 50, 60: 20000, 200: 6000, 210: 6000}
    frame = build_transactions(*((hours, "X", "B", amount) for hours, amount in amounts.items()))
    runner = ScenarioRunner(tmp_path, frame, {"cash": CASH_IN})
    flagged = [runner.get_flagged_ids(runner.find_hits(pl.col("index") == row)) for row in range(6)]
    assert flagged == [[], [("T0", "T1")], [], [("T3",)], [], [("T4", "T5")]]


def test_late_row_completes_a_window_that_was_already_scored(tmp_path):
    frame = build_transactions((0, "X", "B", 6000), (24, "X", "B", 6000))
    runner = ScenarioRunner(tmp_path, frame, {"cash": CASH_IN})
    hits = runner.find_hits(pl.col("transaction_id") == "T0", end_row=2)
    assert runner.get_flagged_ids(hits) == [("T0", "T1")]
    assert hits["row"].item() == 0


def test_later_run_adds_to_a_reported_calendar_day(tmp_path):
    frame = build_transactions((1, "X", "B", 11000), (2, "X", "B", 500))
    runner = ScenarioRunner(tmp_path, frame, {"cash": CASH_IN | {"window": "calendar_day"}})
    assert not runner.find_hits(pl.col("index") == 0)["is_repeat"].item()
    hit = runner.find_hits(pl.col("index") == 1)
    assert hit["rows", "earlier_rows", "is_repeat"].row(0) == ([1], [0], True)
    assert "USD 11,500.00" in hit["sentence"].item()


def test_sum_on_the_threshold_is_exact_after_huge_amounts(tmp_path):
    cents = [(100 + hours, "X", "B", 0.1) for hours in range(3)]
    frame = build_transactions((0, "X", "B", 1e14), *cents)
    runner = ScenarioRunner(tmp_path, frame, {"equal": CASH_IN | {"having": "SUM(amount) = 0.3"}})
    assert runner.get_flagged_ids(runner.find_hits()) == [("T1", "T2", "T3")]


def test_currencies_are_converted_separated_or_declared_mixed(tmp_path):
    frame = build_transactions((0, "X", "B", 6000), (1, "X", "B", 6000, "EUR"))
    scenarios = {"base": CASH_IN | {"having": "SUM(base_amount) > 10000"}, "plain": CASH_IN}
    sentences = dict(
        ScenarioRunner(tmp_path, frame, scenarios).find_hits()["scenario", "sentence"].iter_rows()
    )
    assert "USD 18,000.00" in sentences["base"]
    assert "12,000.00 (several currencies, not converted)" in sentences["plain"]
    hits = ScenarioRunner(tmp_path, frame, scenarios, has_rates=False).find_hits()
    assert hits["scenario"].to_list() == ["plain"]


@pytest.mark.parametrize("by", ["segment", "subject_segment"])
def test_parameter_differs_by_segment(tmp_path, by):
    frame = build_transactions(*((0, "X", account, 500) for account in ("A1", "B", "C")))
    limit = {"by": by, "values": {"Business": 1000}, "default": 100}
    scenario = CASH_IN | {"having": "SUM(amount) > :limit", "parameters": {"limit": limit}}
    assert sorted(ScenarioRunner(tmp_path, frame, {"cash": scenario}).find_hits()["subject"]) == [
        "C",
        "CA",
    ]


def test_only_listed_accounts_are_subjects(tmp_path):
    frame = build_transactions((0, "B", "X", 20000), (1, "B", "C", 20000))
    assert ScenarioRunner(tmp_path, frame, {"cash": CASH_IN}).find_hits()["subject"].to_list() == [
        "C"
    ]
    hits = ScenarioRunner(tmp_path, frame, {"cash": CASH_IN}, has_accounts=False).find_hits()
    assert hits["subject"].to_list() == ["X", "C"]


@pytest.mark.parametrize(
    ("settings_update", "message"),
    [
        ({"where": "amount > 10_000"}, r"cash\.where: invalid SQL"),
        ({"where": "SUM(amount) > 1"}, r"cash\.where: .*one row"),
        ({"where": "amount"}, r"cash\.where: .*expected a condition"),
        ({"where": "directon = 'in'"}, "Did you mean direction"),
        ({"having": "amount > 5"}, r"cash\.having: amount must be inside an aggregate"),
        ({"having": "subject_monthly_income > 5"}, "expected a condition on an aggregate"),
        ({"having": "MEDIAN(amount) > 5"}, "the aggregates are SUM"),
        ({"having": "SUM(MAX(amount)) > 5"}, "cannot be nested"),
        ({"having": "SUM(type) > 5"}, "needs numbers"),
        ({"having": "SUM(amount"}, "not closed"),
        ({"having": "SUM() > 1"}, "empty"),
        ({"having": "SUM(amount) FILTER (amount > 1) > 5"}, r"FILTER \(WHERE"),
        ({"having": "SUM(amount) > :limit"}, ":limit is not defined"),
        ({"having": "SUM(amount) > :a", "parameters": {"a": "10,000"}}, "without separators"),
        ({"parameters": {"limit": 5}}, "does not use :limit"),
        ({"having": "BASELINE(SUM(amount)) > 5"}, r"cash\.baseline: .*needs the length"),
        ({"baseline": "9d"}, "no aggregate uses it"),
        ({"reason": "had {SUM(amuont)}"}, "Did you mean amount"),
        ({"group_by": "branch"}, "no column branch"),
    ],
)
def test_invalid_scenario_is_named_with_its_key(tmp_path, settings_update, message):
    frame = build_transactions((0, "X", "B", 1))
    with pytest.raises(ConfigError, match=message):
        ScenarioRunner(tmp_path, frame, {"cash": CASH_IN | settings_update})
