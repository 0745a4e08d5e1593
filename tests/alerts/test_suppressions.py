from datetime import datetime

import polars as pl
import pytest

from amlscore.alerts.suppressions import load_suppressions
from amlscore.core.errors import InputError
from amlscore.core.warning_collector import collect_warnings
from amlscore.ingest.reference_tables.accounts import Accounts
from amlscore.ingest.settings import DataSettings

END_OF_JUNE = datetime(2025, 6, 30, 23, 59, 59, 999_999)


def load_text(tmp_path, text, accounts=None):
    path = tmp_path / "suppressions.csv"
    path.write_text(text)
    return load_suppressions(path, DataSettings(transactions=[path]), accounts, ["cash"])


@pytest.mark.parametrize(
    "text",
    [
        "subject,until,reason,rule\n0012,2025-06-30,Payroll,cash\n",
        "Approved\n\nSubject;Until;Reason;Scenario\n0012;30.06.2025;Payroll;cash\n;;;\n",
    ],
)
def test_date_includes_its_whole_day_in_any_file_layout(tmp_path, text):
    assert load_text(tmp_path, text).rows() == [("0012", END_OF_JUNE, "Payroll", "cash")]


def test_time_of_day_is_kept_and_rule_is_optional(tmp_path):
    frame = load_text(tmp_path, "subject,until,reason\nC1,2025-06-30 12:00,Payroll\n")
    assert frame.rows() == [("C1", datetime(2025, 6, 30, 12), "Payroll", None)]


def test_file_with_only_a_header_suppresses_nothing(tmp_path):
    assert load_text(tmp_path, "subject,until,reason\n").is_empty()


@pytest.mark.parametrize(
    "row", [",2025-06-30,Payroll", "C2,,Payroll", "C2,2025-06-30,", "C2,soon,x"]
)
def test_incomplete_row_raises_with_its_line(tmp_path, row):
    with pytest.raises(InputError, match="line 3"):
        load_text(tmp_path, f"subject,until,reason\nC1,2025-06-30,Payroll\n{row}\n")


def test_rows_that_match_no_alert_are_reported(tmp_path):
    accounts = Accounts(pl.DataFrame({"account": ["A1", "A2"], "customer": ["C1", None]}))
    rows = ["C1,2025-06-30,x,", "A2,2025-06-30,x,csah", "A1,2025-06-30,x,cash"]
    with collect_warnings() as warnings:
        load_text(tmp_path, "\n".join(["subject,until,reason,rule", *rows]), accounts)
    assert len(warnings) == 2
    assert "line 3" in warnings[0] and "rule" in warnings[0]
    assert "line 4" in warnings[1] and "subject" in warnings[1]
