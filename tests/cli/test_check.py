import pytest

TRANSACTIONS = """transaction_id,timestamp,sender,receiver,amount,currency,label
1,2025-01-01 09:00,A,B,1000.10,EUR,1
1,2025-01-01 09:00,A,B,1000.10,EUR,1
2,2025-01-02 09:00,B,,0.20,EUR,0
3,2025-01-06 09:00,B,C,500,JPY,0
4,2025-01-08 17:30,C,A,7,JPY,
5,2025-01-08 18:00,Secret,A,many,EUR,0
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "t.csv").write_text(TRANSACTIONS)
    (tmp_path / "a.csv").write_text("account\nA\nB\n")
    path = tmp_path / "config.yaml"
    path.write_text("data: {transactions: t.csv, accounts: a.csv, max_reject_share: 0.2}")
    return path


def test_check_prints_period_counts_gaps_rejects_and_label_rate(cli, config):
    result = cli("check", "-c", config)
    for expected in (
        "4 (6 read from 1 file, 1 rejected, 1 duplicate)",
        "2025-01-01 09:00:00 to 2025-01-08 17:30:00 (8 days)",
        "no rows from 2025-01-03 to 2025-01-05 (3 days)",
        "no rows on 2025-01-07",
        "t.csv, line 7",
        "1,000.3 EUR",
        "507 JPY",
        "1 laundering (label rate 33.333%), 2 not, 1 unknown",
    ):
        assert expected in result.stdout
    assert "Secret" not in result.stdout + result.stderr


def test_check_writes_no_file(cli, config):
    before = sorted(config.parent.rglob("*"))
    summary = cli("check", "-c", config, "--json").json
    assert summary["accounts"] == {"count": 3, "one_sided_rows": 1, "not_in_table": 1}
    assert sorted(config.parent.rglob("*")) == before


def test_table_without_times_accounts_or_labels_is_described(cli, config):
    config.with_name("t.csv").write_text("x,y\n1,2\n3,4\n")
    config.write_text("data: {transactions: t.csv, extra_features: '*'}")
    printed = cli("check", "-c", config).stdout
    assert all(
        expected in printed for expected in ("no timestamps", "2 extra", "set data.columns.label")
    )


def test_invalid_input_exits_with_3(cli, config):
    config.write_text("data: {transactions: t.csv}")
    result = cli("check", "-c", config)
    assert (result.exit_code, result.stdout) == (3, "")
    assert "t.csv, line 7: the amount is not a number" in result.stderr


def test_check_warns_of_unknown_currency_and_missing_accounts(cli, config):
    config.with_name("t.csv").write_text(TRANSACTIONS.replace("7,JPY", "7,JYP"))
    config.with_name("a.csv").write_text("account\nA\n")
    warnings = cli("check", "-c", config, "--json").json["warnings"]
    assert "unknown to ISO 4217: 'JYP'" in warnings[-2]
    assert "2 of the 3 accounts" in warnings[-1]


def test_check_counts_filtered_rows_and_summary_lines(cli, config):
    config.with_name("t.csv").write_text(f"{TRANSACTIONS}(6 rows)\n")
    config.write_text("data: {transactions: t.csv, filter: transaction_id < 5}")
    output = cli("check", "-c", config).stdout
    assert "1 excluded by data.filter, 1 summary lines skipped" in output
