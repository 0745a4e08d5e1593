from datetime import datetime, timedelta

import numpy as np
import pytest

from amlscore.core.errors import InputError
from tests.ingest.helpers import START, is_reconciled, make_csv, make_frame

VALID_CSV = make_csv(200)


def insert_line(line):
    lines = VALID_CSV.splitlines()
    return "\n".join([*lines[:5], line, *lines[5:], ""])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("X,,A,B,1", "the timestamp is blank"),
        ("X,2025-02-30,A,B,1", "not a date or time"),
        ("X,2025-02-03 25:00,A,B,1", "not a date or time"),
        ("X,9999-12-31 00:00:00,A,B,1", "not a date or time"),
        ("X,2025-02-03,A,B,", "the amount is blank"),
        ("X,2025-02-03,A,B,ten", "not a number"),
        ("X,2025-02-03,A,B,inf", "not a number"),
        ("X,2025-02-03,A,B,1.2.3", "not a number"),
        ("X,2025-02-03,A,B,12€50", "not a number"),
        ("X,2025-02-03,A,B,1e300", "beyond the limit"),
        (",2025-02-03,A,B,1", "the transaction_id is blank"),
        ("X,2025-02-03,A,1", "too few fields: 4 where the header has 5"),
        ("X,2025-02-03,A,B,1,5", "too many fields: 6 where the header has 5"),
        ('X,2025-02-03,"A,B,1', "a quote that is not closed"),
    ],
)
def test_invalid_row_is_rejected_and_others_are_kept(directory, line, reason):
    transactions = directory.load_files(insert_line(line))
    ((file, line_number, actual),) = transactions.rejects["file", "line", "reason"].rows()
    assert (file, line_number) == (str(directory.path / "in/0.csv"), 6)
    assert reason in actual
    assert len(transactions.table) == 200
    assert is_reconciled(transactions)


def test_short_and_a_long_row_do_not_cancel_out(directory):
    transactions = directory.load_files(insert_line("X,2025-02-03,A,1\nY,2025-02-03,A,B,1,5"))
    assert transactions.rejects["line"].to_list() == [6, 7]


def test_rejects_keep_raw_values_and_log_omits_them(directory, caplog):
    transactions = directory.load_files(insert_line("X,2025-02-03,Secret,B,ten"))
    assert transactions.rejects["transaction_id", "sender", "amount"].rows() == [
        ("X", "Secret", "ten")
    ]
    assert "line 6" in transactions.warnings[0]
    assert "Secret" not in caplog.text + transactions.warnings[0]


def test_rows_of_parquet_files_are_numbered_within_their_file(directory):
    frame = make_frame(amount=[1.0] * 199 + [float("nan")])
    rejects = directory.load_files(frame[:150], frame[150:]).rejects
    assert rejects["file", "line"].rows() == [(str(directory.path / "in/1.parquet"), 50)]


def test_clamped_timestamp_is_rejected(directory):
    frame = make_frame(
        timestamp=[datetime(2025, 1, 1), datetime(2262, 4, 11), datetime(1677, 9, 22)]
    )
    assert directory.load_files(frame, max_reject_share=1).rejects["line"].to_list() == [2, 3]


def test_exceeding_max_reject_share_raises_error(directory):
    message = directory.get_error(make_csv(amount=["1"] * 97 + ["1..", "1..", ""]))
    assert "3 of the 100 rows" in message
    assert "data.max_reject_share" in message
    assert "line 99: the amount is not a number; see data.format.decimal_mark (2 in all)" in message
    assert len(directory.load_files(max_reject_share=0.03).table) == 97


def test_reject_limit_applies_to_mostly_invalid_file(directory):
    broken = make_csv(transaction_id=["X", "Y"], amount=["x", "x"])
    assert "2 of the 2 rows of this file" in directory.get_error(make_csv(1_000), broken)


def test_reject_limit_applies_to_input_files(directory):
    new = directory.write_file(
        "new.csv", make_csv(transaction_id=["X", "Y", "Z"], amount=["1", "2", "x"])
    )
    assert "of the --input files" in directory.get_error(make_csv(1_000), inputs=[new])


def build_delivery(day, row_count, bad_count):
    return make_csv(
        transaction_id=[f"{day}-{index}" for index in range(row_count)],
        timestamp=[START + timedelta(days=day)] * row_count,
        amount=["1"] * (row_count - bad_count) + ["x"] * bad_count,
    )


@pytest.mark.parametrize("known_hashes", [None, np.empty(0, np.uint64)])
def test_reject_limit_applies_to_each_new_file(directory, known_hashes):
    transactions = directory.load_files(build_delivery(0, 9_000, 0), build_delivery(1, 161, 65))
    with pytest.raises(InputError, match=r"65 of the 161 new rows of .*1\.csv"):
        transactions.check_new_rejects(np.arange(len(transactions.table)), known_hashes)


def test_rejects_of_earlier_runs_do_not_count_again(directory):
    history = directory.load_files(build_delivery(0, 1_000, 5))
    hashes = history.check_new_rejects(np.arange(995), None)
    transactions = directory.load_files(build_delivery(1, 50, 1), build_delivery(0, 1_000, 5))
    new_rows = np.arange(995, 1_044)
    assert len(transactions.check_new_rejects(new_rows, hashes)) == 6
    assert len(transactions.check_new_rejects(new_rows, None, START + timedelta(days=1))) == 6
