from pathlib import Path

import polars as pl
import pytest
import yaml

from amlscore.alerts.rules import get_rule_fields
from amlscore.alerts.sql.conditions import parse_condition

CONFIG_DIRECTORY = Path(__file__).parents[2] / "configs"
FRAME = pl.DataFrame(
    {
        "amount": [20000.0, -20000.0, 50.0, -50.0],
        "type": ["cash", "CASH", "Wire", None],
        "memo": ["cash", "CASH", "", ""],
    }
)


@pytest.mark.parametrize(
    ("text", "expected_rows"),
    [
        ("type = 'cash' AND amount > 10000", [0, 1]),
        ("'Cash' = \"type\"", [0, 1]),
        ("type IN ('WIRE', 'cheque')", [2]),
        ("type NOT IN ('cash')", [2]),
        ("type <> 'wire'", [0, 1]),
        ("type LIKE 'w%'", [2]),
        ("CASE type WHEN 'WIRE' THEN true ELSE false END", [2]),
        ("UPPER(type) = 'WIRE'", [2]),
        ("type ~ '^C'", [1]),
        ("memo = 'cash'", [0]),
        ("amount < 100", [2, 3]),
        ("amount BETWEEN 10 AND 100", [2, 3]),
        ("amount <> 0 AND amount % 1000 = 0", [0, 1]),
        ("amount < 0", [1, 3]),
        ("amount > 0 AND amount > 10000", [0]),
        ("amount <= -100", [1]),
        ("-amount > 100", [1]),
        ("SIGN(amount) = 1", [0, 2]),
    ],
)
def test_condition_ignores_case_and_sign_unless_it_tests_them(text, expected_rows):
    assert parse_condition(text).evaluate(FRAME).arg_true().to_list() == expected_rows


def test_rule_fields_omit_rules_that_do_not_parse():
    assert get_rule_fields({"a": "type = 'x' AND size > 1", "b": "amount >"}, []) == {
        "type",
        "size",
    }


def score_rules(cli, config):
    """Return the ids of the transactions that a run flags, and the run's result."""
    result = cli("score", "-c", config, "--json", "--quiet", "--since", "2025-06-01")
    flagged = pl.read_parquet(Path(result.json["folder"]) / "alert_transactions.parquet")
    return set(flagged.filter(relation="flagged")["transaction_id"]), result


def select_june_ids(frame, condition):
    june = frame.sql(f"SELECT * FROM self WHERE timestamp >= '2025-06-01' AND ({condition})")
    assert june.height
    return set(june["transaction_id"].cast(pl.String))


def write_config(trained, directory, rules, transactions=None, **data):
    if transactions is not None:
        transactions.write_parquet(directory / "transactions.parquet")
        data["transactions"] = "transactions.parquet"
    return trained.write_config(directory, data=data, alerts={"threshold": 1, "rules": rules})


def test_decimals_lists_and_arithmetic_work_in_score(tmp_path, trained, cli, synthetic):
    rules = {
        "decimal": "amount > 9999.99",
        "list": "type IN ('cash','wire') AND amount * 2 / 3 > 900",
        "round": "type NOT IN ('card') AND ROUND(amount) % 500 = 0",
    }
    flagged_ids, _ = score_rules(cli, write_config(trained, tmp_path, rules))
    assert flagged_ids == select_june_ids(synthetic, " OR ".join(rules.values()))


@pytest.mark.parametrize("command", ["check", "train", "score"])
def test_every_invalid_rule_is_named_before_any_output(tmp_path, trained, cli, command):
    rules = {
        "underscore": "amount > 10_000",
        "suffix": "amount > 1M",
        "strings": "type = 'cash' 'wire'",
        "typo": "amuont > 5",
        "feature": "sender_out_count_999d > 5",
        "mixed": "type > 5",
    }
    config = trained.write_config(tmp_path, alerts={"rules": rules})
    options = ["--model", tmp_path / "new.amlscore"] if command == "train" else []
    result = cli(command, "-c", config, *options)
    assert result.exit_code == 2
    assert all(f"alerts.rules.{name}:" in result.stderr for name in rules)
    assert not list(tmp_path.glob("new*")) and not list(tmp_path.glob("alerts/run-*"))


def test_check_counts_matches_without_a_model(tmp_path, trained, cli, synthetic):
    rules = {"large": "amount > 5000", "typo": "type = 'csah'", "feature": "size > 100"}
    config = trained.write_config(tmp_path, alerts={"rules": rules}, model={"path": "absent"})
    summary = cli("check", "-c", config, "--json").json
    large_count = (synthetic["amount"] > 5000).sum()
    assert summary["rules"] == {"large": large_count, "typo": 0, "feature": None}
    assert any("alerts.rules.typo" in warning for warning in summary["warnings"])


def test_rules_see_account_values_that_training_never_saw(tmp_path, trained, cli, synthetic):
    names = pl.concat([synthetic["sender"], synthetic["receiver"]]).drop_nulls().unique().sort()
    accounts = pl.DataFrame({"account": names}).with_columns(
        country=pl.when(pl.row_index() % 2 == 0).then(pl.lit("US")).otherwise(pl.lit("DE")),
        **{"Tax id": pl.row_index().cast(pl.Int64) + 123456789},
    )
    accounts.write_csv(tmp_path / "accounts.csv")
    config = trained.write_config(
        tmp_path,
        data={"accounts": {"path": "accounts.csv", "attributes": ["Tax id"]}},
        model={"path": "new.amlscore", "params": {"num_boost_round": 5}},
        alerts={"threshold": 1},
    )
    assert cli("train", "-c", config).exit_code == 0

    sender, receiver = synthetic["sender", "receiver"].drop_nulls().row(-1)
    is_receiver = pl.col("account") == receiver
    accounts = accounts.with_columns(
        country=pl.when(is_receiver).then(pl.lit("IR")).otherwise("country")
    )
    accounts.write_csv(tmp_path / "accounts.csv")
    tax_id = accounts.filter(account=sender)["Tax id"].item()
    content = yaml.safe_load(config.read_text())
    content["alerts"]["rules"] = {"a": "receiver_country = 'IR'", "b": f"sender_tax_id = {tax_id}"}
    config.write_text(yaml.safe_dump(content))
    expected = select_june_ids(synthetic, f"receiver = '{receiver}' OR sender = '{sender}'")
    assert score_rules(cli, config)[0] == expected


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("first_value", [123456789, 4000123412341234567, 10**20, 1234567.25])
def test_extra_columns_are_exact(tmp_path, cli, suffix, first_value):
    values = pl.Series([first_value + offset for offset in range(8)])
    frame = pl.DataFrame({"Merchant": values, "other": range(8)})
    getattr(frame, f"write_{suffix}")(tmp_path / f"rows.{suffix}")
    rules = {"name": f"Merchant = {values[3]}", "slug": f"merchant > {values[5]}"}
    data = {"transactions": f"rows.{suffix}", "extra_features": ["Merchant"]}
    config = tmp_path / "config.yaml"
    config.write_text(yaml.safe_dump({"data": data, "alerts": {"rules": rules}}))
    assert cli("check", "-c", config, "--json").json["rules"] == {"name": 1, "slug": 2}


@pytest.mark.parametrize("command", ["check", "score"])
def test_failed_cast_names_the_rule_and_no_value(tmp_path, trained, cli, synthetic, command):
    config = write_config(trained, tmp_path, {"numeric id": "CAST(sender AS INT) > 5"})
    result = cli(command, "-c", config)
    assert result.exit_code == 2
    assert "alerts.rules.numeric id" in result.stderr and "TRY_CAST" in result.stderr
    assert not any(name in result.stderr for name in synthetic["sender"].drop_nulls().unique())


def test_blank_column_logs_an_error_with_quiet_flag(tmp_path, trained, cli, synthetic):
    is_history = pl.col("timestamp") < pl.datetime(2025, 6, 1)
    transactions = synthetic.with_columns(
        pl.when(is_history).then("type"), rare_flag=pl.when(pl.row_index() == 9000).then(1)
    )
    rules = {"cash": "type = 'cash'", "rare": "rare_flag = 1"}
    config = write_config(trained, tmp_path, rules, transactions, extra_features=["rare_flag"])
    stderr = score_rules(cli, config)[1].stderr
    assert "ERROR alerts.rules.cash matched nothing, and type is blank" in stderr
    assert "alerts.rules.rare" not in stderr


def test_us_cash_rule_matches_negative_amounts_and_capitals(tmp_path, trained, cli, synthetic):
    rules = yaml.safe_load((CONFIG_DIRECTORY / "us.yaml").read_text())["alerts"]["rules"]
    last_rows = synthetic.tail(3).with_columns(
        amount=pl.Series([-20000.0, 20000.0, 10000.0]),
        type=pl.Series(["cash", "CASH", "cash"]),
        currency=pl.lit("USD"),
    )
    transactions = pl.concat([synthetic.head(-3), last_rows], how="vertical_relaxed")
    flagged_ids, _ = score_rules(cli, write_config(trained, tmp_path, rules, transactions))
    ids = last_rows["transaction_id"].cast(pl.String)
    assert [transaction_id in flagged_ids for transaction_id in ids] == [True, True, False]
