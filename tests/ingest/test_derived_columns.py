from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from amlscore.core.errors import ConfigError
from tests.end_to_end.helpers import ScoringProject, get_june_date, select_until
from tests.ingest.helpers import (
    START,
    is_reconciled,
    make_csv,
    make_frame,
    make_workbook,
    to_sheet_rows,
)

ENCODERS = {
    "parquet": lambda frame: frame,
    "csv": pl.DataFrame.write_csv,
    "xlsx": lambda frame: make_workbook(one=to_sheet_rows(frame)),
}


@pytest.fixture(params=ENCODERS)
def encode(request):
    return ENCODERS[request.param]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("CAST(minor AS DOUBLE) / 100", [12.34, -0.05]),
        ("Minor / 100", [12.34, -0.05]),
        ("-amount", [-10.5, -10.5]),
        ("CASE WHEN currency = 'JPY' THEN minor ELSE minor / 100 END", [12.34, -5]),
        ("COALESCE(fee, 0) + ABS(minor)", [1235, 5]),
    ],
)
def test_expression_has_one_result_in_every_format(directory, encode, expression, expected):
    frame = make_frame(minor=[1234, -5], currency=["EUR", "JPY"], fee=[1, None])
    actual = directory.load_frame(encode(frame), derived_columns={"amount": expression})
    assert actual["amount"].to_list() == pytest.approx(expected, rel=1e-15)


def test_arithmetic_respects_the_decimal_mark(directory):
    content = make_csv(amount=["1.234,50", "1.000"])
    actual = directory.load_frame(content, derived_columns={"amount": "-CAST(amount AS DOUBLE)"})
    assert actual["amount"].to_list() == [-1234.5, -1000]


def test_expressions_read_file_columns_before_derived_ones(directory):
    derived = {"sender": "receiver", "receiver": "sender", "half": "amount / 2", "x": "half + 1"}
    actual = directory.load_frame(make_frame(1), derived_columns=derived, columns={"amount": "x"})
    assert actual["sender", "receiver", "amount"].rows() == [("B", "A", 6.25)]


def test_other_calendar_is_converted_before_the_period_is_applied(directory):
    year = "CAST(CAST(SUBSTR(timestamp, 7, 4) AS INT) - 543 AS TEXT)"
    derived = {"timestamp": f"SUBSTR(timestamp, 1, 6) || {year}"}
    frame = make_frame(timestamp=["13/01/2568", "20/01/2568"])
    actual = directory.load_frame(frame, derived_columns=derived, since=datetime(2025, 1, 15))
    assert actual["timestamp"].to_list() == [datetime(2025, 1, 20)]


def test_derived_extra_features_follow_the_filtered_rows(directory, encode):
    transactions = directory.load_files(
        encode(make_frame(risk=[1, 2, 3, 4])),
        derived_columns={"doubled": "2 * risk"},
        filter="doubled <> 4",
        extra_features=["risk", "doubled"],
    )
    actual = transactions.read_extras(["risk", "doubled"], np.arange(3))
    assert actual.rows() == [(1, 2), (3, 6), (4, 8)]


@pytest.mark.parametrize(
    "condition", ["status <> 'DECLINED'", "status NOT IN ('DECLINED')", '"row type" = 20']
)
def test_filtered_rows_are_totaled_and_blank_text_is_kept(directory, encode, condition):
    frame = make_frame(status=["OK", " DECLINED", None], amount=[1.0, 2.5, 4.0])
    frame = frame.with_columns(pl.Series("Row Type", [20, 86, 20]))
    transactions = directory.load_files(encode(frame), filter=condition)
    assert transactions.table.read()["amount"].to_list() == [1, 4]
    filtered = transactions.row_accounting.filtered
    assert (filtered.count, filtered.amounts) == (1, {"": Decimal("2.5")})
    assert transactions.files[0].row_count == 3
    assert is_reconciled(transactions)


def test_filtered_rows_need_not_be_valid(directory):
    content = make_csv(type=["pay", "balance"], amount=["5", "n/a?"], label=["0", "other"])
    options = {"filter": "type = 'pay'", "derived_columns": {"amount": "CAST(amount AS INT)"}}
    transactions = directory.load_files(content, **options)
    assert (len(transactions.table), transactions.rejects.height) == (1, 0)


def test_filtered_rows_outside_the_period_are_not_history(directory):
    frame = make_frame(type=["x", "pay", "pay"])
    since = START + timedelta(hours=2)
    accounting = directory.load_files(frame, filter="type = 'pay'", since=since).row_accounting
    assert (accounting.filtered.count, accounting.before.count + accounting.unread) == (1, 1)


def test_null_condition_logs_warning(directory):
    transactions = directory.load_files(make_frame(risk=[1, None]), filter="risk > 0")
    assert "data.filter is NULL for 1 rows" in transactions.warnings[0]


def test_errors_name_the_key_and_line_but_no_value(directory):
    content = make_csv(status=["1", "Secret"])
    message = directory.get_error(content, derived_columns={"type": "CAST(status AS INT)"})
    assert "0.csv, line 3, data.derived_columns.type" in message
    assert "Secret" not in message
    assert "(data.filter). Did you mean 'status'?" in directory.get_error(filter="statos = 'x'")
    assert "Check data.filter" in directory.get_error(filter="status = 'x'")


@pytest.mark.parametrize(
    "condition", ["amount >", "amount > AVG(amount)", "sender", "NOPE(sender)"]
)
def test_invalid_filter_raises_config_error(directory, condition):
    with pytest.raises(ConfigError, match=r"data\.filter"):
        directory.load_files(make_csv(), filter=condition)


def test_score_reconciles_filtered_rows(tmp_path, trained, cli, synthetic):
    project = ScoringProject(tmp_path, trained, cli, data={"filter": "type <> 'cash'"})
    frame = select_until(synthetic, 11)
    project.write_input_file("history", frame)
    reconciliation = project.score("--since", get_june_date(11))["reconciliation"]
    assert reconciliation["filtered"]["count"] == (frame["type"] == "cash").sum() > 0
