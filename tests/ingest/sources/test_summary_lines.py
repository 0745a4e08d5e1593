import pytest
from polars.testing import assert_frame_equal

from amlscore.ingest.reference_tables.accounts import load_accounts
from amlscore.ingest.reference_tables.reader import ReferenceColumn, read_reference_table
from amlscore.ingest.sources import csv_source
from tests.ingest.helpers import make_csv, make_frame, make_workbook, to_sheet_rows


@pytest.mark.parametrize("row_count", [1, 120])
@pytest.mark.parametrize(
    "trailer",
    [
        "Total,,,,31.50\n",
        "Grand total:,2025-01-31,,,31.50\n",
        ",,,,31.50\n",
        "合计,,,,31.50",
        "TRAILER,3",
        "Z,3,31.50",
        "\n(3 rows affected)\n\nCompletion time: 2025-01-14T08:00:00\n",
        "-----,-----\n=====\nSumme,,,,31.50\n*** End of report ***",
        "Exported by the core system,,,,\n",
        "\x1a",
    ],
)
def test_trailer_is_skipped(directory, row_count, trailer):
    transactions = directory.load_files(make_csv(row_count) + trailer)
    assert (len(transactions.table), transactions.rejects.height) == (row_count, 0)


@pytest.mark.parametrize("block_bytes", [150, 1 << 20])
def test_skipped_lines_are_counted_and_keep_line_numbers(directory, monkeypatch, block_bytes):
    monkeypatch.setattr(csv_source, "BLOCK_BYTES", block_bytes)
    header, rows = make_csv(amount=["1"] * 9 + [""]).split("\n", 1)
    content = f"{header}\n---,---,---,---,---\nOpening balance,,,,9.00\n{rows}Total,,,,9.00\n"
    transactions = directory.load_files(content, max_reject_share=0.1)
    assert transactions.rejects["line"].to_list() == [13]
    assert transactions.row_accounting.summary_line_count == 2


@pytest.mark.parametrize(
    "line", ["T9,,,,5.50", "T9,,A,B,5.50", "X,soon,A,B,5.50", "T9,2025-01-14", "x"]
)
def test_damaged_last_row_is_rejected(directory, line):
    assert directory.load_files(f"{make_csv()}{line}\n", max_reject_share=1).rejects.height == 1


def test_row_that_starts_with_a_keyword_is_kept(directory):
    frame = make_frame(sender=["Acme", "Total Ltd"], receiver=["B", None])
    assert (
        directory.load_frame(
            frame.select("sender", *frame.drop("sender").columns).write_csv()
        ).height
        == 2
    )


def test_workbook_totals_are_skipped(directory):
    rows = [*to_sheet_rows(make_frame()), [], [None, "Total", None, None, 31.5], ["Printed by AML"]]
    actual = directory.load_frame(make_workbook(one=rows))
    assert_frame_equal(actual[make_frame().columns], make_frame())


def test_reference_table_skips_row_count_and_keeps_sparse_rows(directory):
    directory.write_file("a.csv", "account,customer\nA1,C1\nBob,\n(2 rows)\n")
    accounts = load_accounts(directory.build_settings(accounts="a.csv"))
    assert accounts.frame["account"].to_list() == ["A1", "Bob"]
    path = directory.write_file("c.csv", "account,start,end\nA1,2025-01-01,2025-02-01\nBob,,\n")
    columns = {"account": ReferenceColumn("account", "key")}
    assert read_reference_table(path, columns, directory.build_settings(), "").height == 2
