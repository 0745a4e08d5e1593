import numpy as np
import polars as pl
import pytest

from amlscore.core.errors import ConfigError, InputError
from amlscore.ingest.reference_tables.accounts import load_accounts
from amlscore.ingest.sources import csv_source
from tests.ingest.helpers import make_csv, make_frame, make_shuffled_frame


def read_all_extras(transactions):
    return transactions.read_extras(transactions.extra_names, np.arange(len(transactions.table)))


def test_extra_features_are_sorted_with_their_rows(low_memory):
    frame = make_shuffled_frame(3_000).with_columns(f_1="transaction_id", f_2="sender", unnamed=1)
    transactions = low_memory.load_files(
        frame[:1_700], frame[1_700:].write_csv(), extra_features="f_*"
    )
    assert transactions.extra_names == ["f_1", "f_2"]
    row_indices = np.arange(5, 3_000, 7)
    expected = transactions.table.take(row_indices).select(
        pl.col("transaction_id").cast(pl.Float32), "sender"
    )
    assert transactions.read_extras(transactions.extra_names, row_indices).rows() == expected.rows()


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1.5", "", "NULL"], [1.5, None, None]),
        (["1.234", "0,5"], [1234, 0.5]),
        (["-inf", " 2 ", "1e3"], [-np.inf, 2, 1000]),
        (["TRUE", "false"], [1, 0]),
        (["0012", "12"], ["0012", "12"]),
        (["web", "NA", "1"], ["web", "NA", "1"]),
    ],
)
def test_text_values_are_inferred_as_numeric_or_categorical(directory, texts, expected):
    transactions = directory.load_files(
        make_csv(x=texts, amount=[1] * len(texts)), extra_features="x"
    )
    assert read_all_extras(transactions)["x"].to_list() == expected


def test_non_numeric_value_in_numeric_column_logs_warning(directory):
    transactions = directory.load_files(make_csv(x=["5"] * 19 + ["five"]), extra_features="x")
    assert read_all_extras(transactions)["x"].to_list() == [5] * 19 + [None]
    assert "line 21, column 'x'" in transactions.warnings[0]
    assert directory.load_files(extra_features="x", format={"text_columns": "x"}).is_text_extra("x")


def test_label_columns_are_excluded_from_extra_features(directory):
    frame = make_frame(label=[True], case_id=["c"], x=[1])
    assert directory.load_files(frame, extra_features="*").extra_names == ["x"]
    with pytest.raises(ConfigError, match="is a label column"):
        directory.load_files(extra_features="Label")


def test_missing_extra_feature_error_suggests_column(directory):
    assert "Did you mean 'channel'?" in directory.get_error(
        make_frame(channel=[1]), extra_features="chanel"
    )


def test_accounts_table_keeps_codes_as_text(directory):
    directory.write_file("a.csv", "Country;Account;age\nNA;12;40\nNO;0012;\nNA;12;40\n")
    accounts = load_accounts(
        directory.build_settings(accounts={"path": "a.csv", "attributes": "age"})
    )
    assert accounts.frame.rows() == [("0012", "NO", None), ("12", "NA", 40)]


def test_conflicting_account_rows_raise_error(directory):
    directory.write_file("a.csv", "account,customer\n1,x\n2,y\n1,z\n")
    with pytest.raises(InputError, match="lines 2 and 4"):
        load_accounts(directory.build_settings(accounts="a.csv"))


def test_reference_table_concatenates_several_files(directory):
    directory.write_file("a/1.csv", "account,limit,branch\n1,1.234,12\n")
    directory.write_file("a/2.csv", "account,limit,branch\n2,0.5,012\n")
    settings = directory.build_settings(accounts={"path": "a", "attributes": ["limit", "branch"]})
    assert load_accounts(settings).frame.rows() == [
        ("1", pytest.approx(1.234), "12"),
        ("2", 0.5, "012"),
    ]


@pytest.mark.parametrize(
    ("first_value", "last_value", "expected"),
    [("1.50", "007", ["1.50", "007"]), ("1.234", "0,5", [1234, 0.5]), ("1.234", "NA", None)],
)
def test_later_batch_changes_the_meaning_of_plain_numbers(
    low_memory, first_value, last_value, expected
):
    frame = make_frame(x=[first_value] * 2_499 + [last_value], amount=[1] * 2_500)
    files = [part.write_csv() for part in frame.iter_slices(400)]
    if expected is None:
        assert "data.format.decimal_mark" in low_memory.get_error(*files, extra_features="x")
        return
    values = read_all_extras(low_memory.load_files(*files, extra_features="x"))["x"]
    assert values.to_list() == expected[:1] * 2_499 + expected[1:]


def test_numeric_column_read_as_text_keeps_its_strings(directory):
    content = make_csv(x=["1.50", "2", "+3", "4"], y=["1"] * 4)
    transactions = directory.load_files(content, extra_features=["x", "y"], filter="x <> 2")
    actual = transactions.read_extras(["x", "y"], np.arange(3), text=["x"])
    assert actual.rows() == [("1.50", 1), ("+3", 1), ("4", 1)]


def test_country_variants_are_unified(directory):
    directory.write_file("a.csv", "account,country\n1,DE\n2,de\n3,DE.\n4,DE\n5,fr\n")
    accounts = load_accounts(directory.build_settings(accounts="a.csv"))
    assert accounts.frame["country"].to_list() == ["DE"] * 4 + ["fr"]


@pytest.mark.parametrize(
    ("first_value", "last_value", "expected"),
    [
        ("1.5", "NA", [1.5, None]),
        ("1.5", "NaN", [1.5, None]),
        ("7", "2.5", [7, 2.5]),
        ("7", "007", ["7", "007"]),
        ("1.50", "007", ["1.50", "007"]),
        ("1.234", "0,5", [1234, 0.5]),
        ("7.0", str(2**60 + 1), [7, 2**60 + 1]),
    ],
)
def test_natively_parsed_blocks_equal_strings(
    directory, monkeypatch, first_value, last_value, expected
):
    monkeypatch.setattr(csv_source, "BLOCK_BYTES", 500)
    frame = make_frame(x=[first_value] * 199 + [last_value], amount=[1] * 200, sender=["01"] * 200)
    transactions = directory.load_files(frame.write_csv(separator=";"), extra_features="x")
    values = transactions.read_extras(["x"], np.arange(200), exact=True)["x"]
    assert values.to_list() == expected[:1] * 199 + expected[1:]
