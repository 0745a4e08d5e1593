import json

import polars as pl
import pytest
import yaml

# The case K1 is two cash deposits, which only the scenario detects. K2 is one large wire.
TRANSACTIONS = """transaction_id,timestamp,sender,receiver,amount,type,label,case_id
1,2025-01-01 09:00,,A,6000,cash,1,K1
2,2025-01-02 09:00,,A,6000,cash,1,K1
3,2025-01-03 09:00,,B,7000,cash,0,
4,2025-01-03 10:00,,B,7000,cash,0,
5,2025-01-04 09:00,,C,3000,cash,0,
6,2025-01-04 10:00,,C,3000,cash,0,
7,2025-01-05 09:00,D,E,90000,wire,1,K2
"""
ALERTS = {
    "rules": {"large": "amount > 50000", "watched": "receiver IN watched_accounts"},
    "scenarios": {
        "<cash>": {
            "where": "type = 'cash' AND direction = 'in'",
            "window": "3d",
            "having": "SUM(amount) > :limit",
            "parameters": {"limit": 10000},
        }
    },
}


@pytest.fixture
def config(tmp_path):
    (tmp_path / "transactions.csv").write_text(TRANSACTIONS)
    (tmp_path / "watched.csv").write_text("account;note\r\n E ;first\r\n\r\nZ;second\r\n")
    data = {"transactions": "transactions.csv", "lists": {"watched_accounts": "watched.csv"}}
    path = tmp_path / "config.yaml"
    path.write_text(yaml.safe_dump({"data": data, "alerts": ALERTS}))
    return path


def select_keys(record, *keys):
    return tuple(record[key] for key in keys)


def test_check_counts_matches_and_hits(cli, config):
    summary = cli("check", "-c", config, "--json").json
    assert summary["rules"] == {"large": 1, "watched": 1}
    assert summary["scenarios"] == {"<cash>": 2}


def test_backtest_measures_each_rule_and_sweeps_parameters(cli, config):
    summary = cli("backtest", "-c", config, "--rules-only", "--json").json
    keys = ("name", "alerts", "precision", "cases", "unique_case_ids")
    assert [select_keys(rule, *keys) for rule in summary["rules"]] == [
        ("large", 2, 1.0, 1, []),
        ("watched", 2, 1.0, 1, []),
        ("<cash>", 2, 0.5, 1, ["K1"]),
    ]
    assert select_keys(summary["total"], "alerts", "precision", "cases") == (4, 0.75, 2)
    [sweep] = summary["rules"][2]["sweeps"]
    assert [select_keys(point, "value", "alerts", "cases") for point in sweep["points"]] == [
        ("5000", 4, 1),
        ("8000", 2, 1),
        ("10000", 2, 1),
        ("12500", 1, 0),
        ("20000", 0, 0),
    ]
    html = config.with_name("backtest.html").read_text()
    assert "&lt;cash&gt;" in html and "Unique cases" in html and "<b>10000</b>" in html


def test_backtest_without_labels_reports_volumes(cli, config):
    path = config.with_name("transactions.csv")
    pl.read_csv(path).drop("label", "case_id").write_csv(path)
    result = cli("backtest", "-c", config, "--since", "2025-01-03")
    assert result.exit_code == 0 and "Precision" not in result.stdout
    report = json.loads(config.with_name("backtest.json").read_text())
    assert select_keys(report["rules"][2], "alerts", "precision", "cases") == (1, None, None)
    assert len(report["rules"][2]["sweeps"][0]["points"]) == 5


@pytest.mark.parametrize(
    ("content", "message"), [(b"\n\n", "has no values"), (b"PAR1\xff\xfe\x00", "expected text")]
)
def test_unusable_list_is_rejected(cli, config, content, message):
    config.with_name("watched.csv").write_bytes(content)
    result = cli("check", "-c", config)
    assert result.exit_code == 3
    assert message in result.stderr and "data.lists.watched_accounts" in result.stderr


def test_list_column_is_read_from_a_table(cli, config):
    pl.DataFrame({"name": ["A", "B"], "Account": ["C", None]}).write_parquet(
        config.with_name("watched.parquet")
    )
    settings = "{path: watched.parquet, column: account}"
    config.write_text(config.read_text().replace("watched.csv", settings))
    assert cli("check", "-c", config, "--json").json["rules"]["watched"] == 2


def test_walk_forward_counts_scenario_alerts_beside_the_model(tmp_path, trained, cli):
    scenario = {"where": "type = 'cash'", "window": "7d", "having": "COUNT(*) >= 6"}
    config = trained.write_config(
        tmp_path,
        alerts={"threshold": 1, "scenarios": {"cash": scenario}},
        model={"params": {"num_boost_round": 2}},
        backtest={"steps": 1, "start": "2025-06-20"},
    )
    summary = cli("backtest", "-c", config, "--out", tmp_path, "--json").json
    [metrics] = summary["rules"]
    assert summary["total"]["alerts"] == metrics["alerts"] > 0
    assert metrics["unique_cases"] == metrics["cases"]


def test_case_on_a_subject_confirms_only_its_own_alerts(cli, config):
    path = config.with_name("transactions.csv")
    pl.read_csv(path).drop("label", "case_id").write_csv(path)
    cases = "case_id,account,start,end,status\nK2,E,2025-01-04,2025-01-05,confirmed\n"
    config.with_name("cases.csv").write_text(cases)
    config.write_text(config.read_text() + "labels: {cases: cases.csv}\n")
    summary = cli("backtest", "-c", config, "--rules-only", "--json").json
    assert select_keys(summary["rules"][0], "alerts", "true_alerts", "cases") == (2, 1, 1)


def test_listed_iban_matches_with_or_without_spaces(cli, config):
    path = config.with_name("transactions.csv")
    path.write_text(TRANSACTIONS.replace(",E,", ",DE89370400440532013000,"))
    config.with_name("watched.csv").write_text("DE89 3704 0044 0532 0130 00\n")
    assert cli("check", "-c", config, "--json").json["rules"]["watched"] == 1
