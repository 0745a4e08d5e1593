from datetime import datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
import yaml

from tests.end_to_end.helpers import read_all_runs, read_manifest, read_table

ROOT = Path(__file__).parents[2]
START = datetime(2025, 1, 1, 9)  # a Wednesday
CASH = {"where": "type = 'cash'", "window": "3d", "having": "SUM(amount) > 10000", "priority": 0.7}


class ScenarioProject:
    """Daily files, and a config that scores them without a model."""

    def __init__(self, directory, cli, scenarios, **data):
        self.directory = directory
        self.config = directory / "config.yaml"
        self._cli = cli
        content = {
            "data": {"transactions": "day-*.parquet"} | data,
            "features": {"lookback": "7d"},
            "output": {"remember_days": 7},
            "alerts": {"scenarios": scenarios},
        }
        self.config.write_text(yaml.safe_dump(content))

    def write_file(self, name, *deposits, **columns):
        """Each deposit is (id, days since START, receiver, amount)."""
        frame = pl.DataFrame(
            deposits, ["transaction_id", "day", "receiver", "amount"], orient="row"
        )
        frame = frame.with_columns(
            timestamp=START + pl.col("day") * timedelta(days=1),
            sender=pl.lit(None, pl.String),
            type=pl.lit("cash"),
            currency=pl.lit("USD"),
        )
        frame.with_columns(**columns).write_parquet(self.directory / f"day-{name}.parquet")

    def run_score(self, *options):
        return self._cli("score", "-c", self.config, "--rules-only", "--json", "--quiet", *options)

    def list_flagged_ids(self, *options):
        return read_table(self.run_score(*options).json, "scenario_hits")[
            "transaction_ids"
        ].to_list()


def test_hit_raises_one_alert_in_a_case_and_does_not_fire_again(tmp_path, cli):
    project = ScenarioProject(tmp_path, cli, {"cash": CASH})
    project.write_file(0, ("1", 0, "A", 6000))
    assert project.list_flagged_ids() == []
    project.write_file(1, ("2", 1, "A", 6000))
    summary = project.run_score().json
    alert = read_table(summary, "alerts").row(0, named=True)
    assert (alert["subject"], alert["rules"], alert["score"]) == ("A", "cash", 0.7)
    assert "USD 12,000.00" in alert["reason_1"]
    flagged = read_table(summary, "case_transactions").filter(relation="flagged")
    assert flagged["case_id", "transaction_id"].rows() == [(alert["case_id"], i) for i in "12"]
    project.write_file(2, ("3", 2, "A", 50))
    summary = project.run_score().json
    assert (summary["alerts"], summary["held_back"]) == (0, 0)

    daily_hits = read_all_runs(tmp_path / "alerts", "scenario_hits")
    backfill = project.run_score("--out", tmp_path / "backfill").json
    assert daily_hits.equals(read_table(backfill, "scenario_hits"))


def test_late_row_completes_a_window_of_scored_days(tmp_path, cli):
    project = ScenarioProject(tmp_path, cli, {"cash": CASH})
    project.write_file(0, ("1", 0, "B", 1), ("3", 2, "A", 6000), ("4", 3, "B", 1))
    assert project.list_flagged_ids() == []
    project.write_file("late", ("2", 1, "A", 6000))
    assert project.list_flagged_ids() == [["2", "3"]]


def test_dormancy_is_found_beyond_the_lookback(tmp_path, cli):
    dormant = {"window": "1d", "having": "MAX(days_since_previous) >= 365"}
    project = ScenarioProject(tmp_path, cli, {"dormant": dormant})
    project.write_file("old", ("first", 0, "A", 10))
    project.write_file("busy", *((f"b{day}", day, "B", 10) for day in range(400)))
    assert project.list_flagged_ids() == []
    project.write_file("new", ("woken", 400, "A", 10), ("opened", 400, "C", 10))
    assert project.list_flagged_ids() == [["woken"]]

    (tmp_path / "day-old.parquet").unlink()
    project.write_file("busy", *((f"b{day}", day, "B", 10) for day in range(100, 402)))
    assert "gap in alerts.scenarios: dormant" in project.run_score().stderr


def test_incomplete_window_is_a_warning_until_scored_days_are_lost(tmp_path, cli):
    project = ScenarioProject(tmp_path, cli, {"cash": CASH})
    project.write_file(0, ("1", 0, "A", 6000))
    result = project.run_score()
    assert result.stderr == ""
    assert any("incomplete window" in text for text in read_manifest(result.json)["warnings"])
    (tmp_path / "day-0.parquet").unlink()
    project.write_file(1, ("2", 1, "A", 6000))
    assert (
        "incomplete window, baseline or gap in alerts.scenarios: cash" in project.run_score().stderr
    )


def test_scenario_that_cannot_fire_logs_an_error_with_quiet_flag(tmp_path, cli):
    (tmp_path / "accounts.csv").write_text("account\nother\n")
    project = ScenarioProject(tmp_path, cli, {"cash": CASH}, accounts="accounts.csv")
    project.write_file(0, ("1", 0, "A", 20000), type=pl.lit(None, pl.String))
    stderr = project.run_score().stderr
    assert "alerts.scenarios.cash uses type, which is blank" in stderr
    assert "none of the 1 scored rows has an account of the bank" in stderr


def test_misspelled_scenario_key_gets_a_suggestion(tmp_path, cli):
    project = ScenarioProject(tmp_path, cli, {"cash": {"windw": "3d", "having": "COUNT(*) > 1"}})
    result = project.run_score()
    assert result.exit_code == 2
    assert "alerts.scenarios.cash.windw: unknown key. Did you mean window?" in result.stderr


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        # More than $10,000 in a business day. The weekend belongs to Monday.
        ("us", [["eur", "usd"], ["monday", "saturday"]]),
        # At least RMB 50,000, or $10,000 in foreign currency, in a calendar day.
        ("china", [["eur", "usd"], ["exact"], ["yuan_1", "yuan_2"]]),
    ],
)
def test_national_examples_add_up_a_customers_daily_cash(tmp_path, cli, name, expected):
    example = yaml.safe_load((ROOT / "configs" / f"{name}.yaml").read_text(encoding="utf-8"))
    (tmp_path / "rates.csv").write_text("date,currency,rate\n2025-01-01,EUR,2\n2025-01-01,CNY,0.1")
    accounts = {
        "account": list("ABCDE"),
        "customer": list("XXCDE"),
        "country": "US",
        "segment": "p",
    }
    pl.DataFrame(accounts).write_csv(tmp_path / "accounts.csv")
    project = ScenarioProject(
        tmp_path,
        cli,
        example["alerts"]["scenarios"],
        accounts={"path": "accounts.csv", "attributes": ["segment"]},
        rates={"path": "rates.csv", "base_currency": "USD"},
    )
    weekend = ("saturday", 3, "D", 7000), ("monday", 5, "D", 7000)
    project.write_file("usd", ("usd", 0, "A", 6000), ("exact", 0, "C", 10000), *weekend)
    project.write_file("eur", ("eur", 0, "B", 3000), currency=pl.lit("EUR"))
    yuan = ("yuan_1", 0, "E", 30000), ("yuan_2", 0, "E", 20000)
    project.write_file("cny", *yuan, currency=pl.lit("CNY"))
    assert sorted(map(sorted, project.list_flagged_ids())) == expected
