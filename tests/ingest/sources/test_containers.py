import base64
import io
import json
import re
import sys
import zipfile
from datetime import datetime, timedelta

import deltalake
import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from tests.ingest.helpers import (
    START,
    make_csv,
    make_frame,
    make_workbook,
    to_parquet_bytes,
    to_sheet_rows,
)


def make_zip(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def test_zip_members_are_read_and_named(directory):
    frame = make_frame(amount=[1.0, 2.0, 3.0, None])
    members = {
        "a.xlsx": make_workbook(one=to_sheet_rows(frame[:2])),
        "may/b.csv": frame[2:].write_csv(separator=";"),
        "__MACOSX/._a.xlsx": b"\0",
        "README.md": "Notes",
    }
    path = directory.write_file("in/export.zip", make_zip(members))
    transactions = directory.load_files(max_reject_share=0.5)
    assert_frame_equal(transactions.table.read(frame.columns), frame[:3])
    assert transactions.rejects["file", "line"].rows() == [(f"{path}/may/b.csv", 3)]
    assert {file.path for file in transactions.files} == {path}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (make_zip({"a.csv": make_csv()})[:-30], "truncated"),
        (make_zip({"notes.pdf": "x"}), "no data file"),
        (make_zip({"a.parquet": to_parquet_bytes(make_frame())}), "Extract it"),
        ("\n<html><table><tr><td>amount</td></tr></table></html>", "HTML or XML"),
    ],
    ids=["truncated", "empty", "parquet", "html"],
)
def test_unreadable_container_names_its_cause(directory, content, expected):
    assert expected in directory.get_error(content)


@pytest.fixture
def delta_table(directory):
    """A partitioned table whose first version has been overwritten."""
    frame = make_frame(transaction_id=None, amount=[1.0, 2.0], type=["a b", "wire"])
    for version in (frame.with_columns(amount=9.0), frame):
        deltalake.write_deltalake(
            directory.path / "in", version, mode="overwrite", partition_by="type"
        )
    return directory.path / "in"


@pytest.mark.parametrize("path", ["in", ".", "in/**/*.parquet"])
def test_delta_table_is_read_through_its_log(directory, delta_table, path):
    actual = directory.load_frame(transactions=path)
    assert actual["amount", "type"].rows() == [(1, "a b"), (2, "wire")]


def test_delta_table_without_the_extra_raises_error(directory, delta_table, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    assert "pip install 'amlscore[delta]'" in directory.get_error()


def test_delta_table_with_a_missing_file_raises_error(directory, delta_table):
    log_lines = max(delta_table.glob("_delta_log/*.json")).read_text().splitlines()
    paths = [entry["add"]["path"] for entry in map(json.loads, log_lines) if "add" in entry]
    (delta_table / max(paths)).unlink()
    assert "the Delta log lists" in directory.get_error()


def test_parquet_with_a_fixed_offset_keeps_its_local_time(directory):
    frame = make_frame().with_columns(pl.col("timestamp").dt.replace_time_zone("Etc/UTC"))
    content = to_parquet_bytes(frame)
    # Polars cannot write an offset, so the zone is replaced in the embedded Arrow schema.
    encoded = re.search(rb"/////[\w+/=]+", content)[0]
    schema = base64.b64decode(encoded).replace(b"\7\0\0\0Etc/UTC", b"\6\0\0\0+05:30\0")
    content = content.replace(encoded, base64.b64encode(schema))
    local_start = START + timedelta(hours=5, minutes=30)
    assert directory.load_files(content).start == local_start
    assert directory.load_frame(since=local_start + timedelta(hours=1)).height == 2
    assert directory.load_files(format={"time_zone": "UTC"}).start == START


def test_merged_cells_apply_to_all_their_rows_except_amounts(directory):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as workbook:
        workbook.add_worksheet("Notes").merge_range("D3:D9", "Read me")
        sheet = workbook.add_worksheet("Data")
        sheet.write_row("C2", make_frame().columns)
        sheet.write_column("C3", [1, 2, 3, 4])
        sheet.merge_range("D3:D6", "2025-01-13")
        sheet.merge_range("E3:E4", "A")
        sheet.write_column("F3", ["B"] * 4)
        sheet.write_column("G3", [1, 2])
        sheet.merge_range("G5:G6", 3)
    transactions = directory.load_files(content.getvalue(), max_reject_share=0.25)
    actual = transactions.table.read().sort("amount")
    assert actual["sender", "amount"].rows() == [("A", 1), ("A", 2), (None, 3)]
    assert set(actual["timestamp"]) == {datetime(2025, 1, 13)}
    assert transactions.rejects["line", "reason"].rows() == [(6, "the amount is blank")]


@pytest.mark.parametrize(
    "content",
    [
        make_frame().write_csv(include_header=False),
        "Export of 14 January\n" + make_frame().write_csv(include_header=False, separator=";"),
        make_csv(),
        make_workbook(one=make_frame().rows()),
    ],
    ids=["csv", "title", "header", "xlsx"],
)
def test_column_names_replace_a_missing_header(directory, content):
    columns = make_frame().columns
    actual = directory.load_frame(content, format={"column_names": columns})
    assert_frame_equal(actual[columns], make_frame())


def test_escape_character_is_configurable(directory):
    content = make_csv(type=["X", "Y", "Z"]).replace("X", r'"a \"b\", c\\"')
    content = content.replace("Y", r"\N").replace("Z", r"d\,e")
    assert "data.format.escape" in directory.get_error(content)
    actual = directory.load_frame(format={"escape": "\\"})
    assert actual["type"].to_list() == ['a "b", c\\', None, "d,e"]


@pytest.mark.parametrize("row_count", [1, 4])
@pytest.mark.parametrize("suffixes", [[","] * 4, [",,"] * 4, ["", ",", "", ","]])
def test_rows_may_end_in_separators(directory, row_count, suffixes):
    header, *lines = make_csv(row_count).splitlines()
    content = "\n".join([header, *map(str.__add__, lines, suffixes, strict=False)])
    assert directory.load_frame(content).height == row_count


def test_shifted_row_with_blank_last_column_is_rejected(directory):
    content = make_csv(receiver=["B", "X"], type=[None, None]).replace("X", "7,8")
    assert directory.load_files(content, max_reject_share=1).rejects["line"].to_list() == [3]


def test_empty_workbook_column_logs_nothing(directory, caplog):
    rows = to_sheet_rows(make_frame().with_columns(comment=None))
    assert directory.load_frame(make_workbook(one=rows)).height == 3
    assert not caplog.records
