import polars as pl
import pytest
from polars.testing import assert_frame_equal

from amlscore.synthetic.generator import SCHEMA, SyntheticDataGenerator, generate_transactions


@pytest.mark.parametrize("name", ["t[1].parquet", "t.CSV"])
def test_file_contains_the_generated_rows(cli, tmp_path, monkeypatch, name):
    monkeypatch.setattr("amlscore.synthetic.generator._BLOCK_ROWS", 700)
    output_path = tmp_path / name
    summary = cli("synth", "--rows", 3_000, "--seed", 4, "--out", output_path, "--json").json
    read_file = pl.read_csv if output_path.suffix == ".CSV" else pl.read_parquet
    actual = read_file(output_path, schema=SCHEMA, glob=False)
    assert_frame_equal(actual, generate_transactions(3_000, 4), check_exact=True)
    assert (summary["rows"], summary["laundering"]) == (3_000, actual["is_laundering"].sum())
    assert list(tmp_path.iterdir()) == [output_path]


@pytest.mark.parametrize(("row_count", "name"), [(0, "t.csv"), (10, "t.txt"), (10, "file/t.csv")])
def test_bad_usage_writes_nothing(cli, tmp_path, row_count, name):
    (tmp_path / "file").touch()
    assert cli("synth", "--rows", row_count, "--out", tmp_path / name).exit_code == 2
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_an_existing_file_is_replaced_only_with_force(cli, tmp_path):
    path = tmp_path / "transactions.csv"
    path.write_text("the user's export")
    result = cli("synth", "--rows", 10, "--out", path)
    assert (result.exit_code, path.read_text()) == (2, "the user's export")
    assert "--force" in result.stderr
    assert cli("synth", "--rows", 10, "--out", path, "--force").exit_code == 0
    assert pl.read_csv(path).height == 10


def test_accounts_and_case_export_match_the_transactions(cli, tmp_path):
    accounts_path = tmp_path / "accounts.parquet"
    cases_path = tmp_path / "cases.csv"
    options = ["--accounts", accounts_path, "--cases", cases_path]
    assert cli("synth", "--rows", 2_000, "--out", tmp_path / "t.csv", *options).exit_code == 0
    generator = SyntheticDataGenerator(2_000)
    assert_frame_equal(pl.read_parquet(accounts_path), generator.generate_accounts())
    cases = pl.read_csv(cases_path, try_parse_dates=True)
    assert_frame_equal(cases, generator.generate_case_export())


def test_one_path_for_two_tables_is_rejected(cli, tmp_path):
    path = tmp_path / "t.csv"
    result = cli("synth", "--out", path, "--accounts", path)
    assert (result.exit_code, path.exists()) == (2, False)
    assert "different files" in result.stderr
