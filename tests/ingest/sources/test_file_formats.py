import gzip
import lzma
import struct
from datetime import date, datetime, time
from decimal import Decimal

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from amlscore.ingest.sources import csv_source
from amlscore.ingest.sources.base import MAX_COLUMNS, MAX_FIELD_LENGTH
from tests.ingest.helpers import (
    HEADER,
    START,
    make_csv,
    make_frame,
    make_workbook,
    to_parquet_bytes,
    to_sheet_rows,
)


def test_format_is_detected_from_content(directory):
    frame = make_frame(sender=["0012", "12", "800E10", None], amount=[19.99, -5.0, 0.0, 1e12])
    expected = directory.load_frame(frame)
    assert_frame_equal(expected[frame.columns], frame)
    csv = frame.write_csv().encode()
    for content in (
        csv,
        gzip.compress(csv),
        make_workbook(one=to_sheet_rows(frame)),
        to_parquet_bytes(frame),
    ):
        path = directory.write_file("export.dat", content)
        assert_frame_equal(directory.load_frame(transactions=path), expected, check_exact=True)


@pytest.mark.parametrize(
    "paths", ["a[1]", "a[1]/**/*.parquet", ["a[1]/x[1].parquet", "a[1]", "a[1]/sub/*"]]
)
def test_directories_globs_and_lists_match_each_file_once(directory, paths):
    frame = make_frame(2, transaction_id=None)
    directory.write_file("a[1]/x[1].parquet", frame[0])
    directory.write_file("a[1]/sub/y.parquet", frame[1])
    for stray in ("a1/x1.parquet", "a[1]/_temporary/z.parquet", "a[1]/.hidden.parquet"):
        directory.write_file(stray, frame)
    for marker in ("_SUCCESS", "y.parquet.crc", "README.md", "~$open.xlsx"):
        directory.write_file(f"a[1]/{marker}", "")
    assert directory.load_frame(transactions=paths)["timestamp"].equals(frame["timestamp"])


def test_path_without_files_raises_error(directory):
    assert "*.csv: no data file found there. Check data.transactions" in directory.get_error(
        transactions="none/*.csv"
    )


@pytest.mark.parametrize("file_type", ["parquet", "csv"])
def test_hive_partitions_are_string_columns(directory, file_type):
    for bank, row in zip(["0012", "12", "a%20b"], make_frame().iter_slices(1), strict=True):
        directory.write_file(f"in/bank={bank}/part.{file_type}", row)
    senders = directory.load_frame(columns={"sender": ["bank", "sender"]})["sender"]
    assert senders.to_list() == ["0012/A", "12/A", "a b/A"]


def test_schemas_may_drift_between_files(directory):
    frame = make_frame(transaction_id=[1, 2, 3, 4], sender=[7, 7, 7, 7], amount=[19.99] * 4)
    transactions = directory.load_files(
        frame[0],
        frame[1].cast({"transaction_id": pl.String, "sender": pl.Float64, "amount": pl.Float32}),
        frame[2].cast({"timestamp": pl.Datetime("ns"), "amount": pl.Decimal(25, 2)})[:, ::-1],
        frame[3]
        .cast({"sender": pl.UInt8, "receiver": pl.Binary})
        .with_columns(type=pl.lit("wire")),
    )
    actual = transactions.table.read()
    assert_frame_equal(actual[frame.columns], frame.cast({pl.Int64: pl.String}), check_exact=True)
    assert actual["type"].to_list() == [None, None, None, "wire"]
    assert "0.parquet: there is no column 'type'" in transactions.warnings[0]


def test_binary_parquet_columns_are_decoded(directory):
    frame = make_frame().cast(pl.String).cast(pl.Binary)
    assert_frame_equal(directory.load_frame(frame)[frame.columns], make_frame())
    assert "column 'amount': the column holds Binary" in directory.get_error(
        make_frame(amount=[b"\xff"])
    )


def test_nested_column_raises_error_only_if_mapped(directory):
    frame = make_frame(tags=[[1], [2]])
    assert directory.load_frame(frame).height == 2
    assert "column 'tags': the column holds List" in directory.get_error(columns={"amount": "tags"})


def test_workbook_keeps_text_after_many_numbers(directory):
    rows = [[n, START, 12, "B", 1.5] for n in range(1_100)] + [["x", START, "0012", "B", "2.5"]]
    actual = directory.load_frame(
        make_workbook(one=[["Payments"], [], make_frame().columns, *rows])
    )
    assert set(actual["transaction_id"]) == {*map(str, range(1_100)), "x"}
    assert set(actual["sender", "amount"].rows()) == {("12", 1.5), ("0012", 2.5)}


def test_numeric_cell_in_text_column_keeps_its_value(directory):
    def make_sheet(*rows):
        return make_workbook(
            one=[make_frame().columns, *([n, START, *row] for n, row in enumerate(rows))]
        )

    long = "1234567890123456789"
    actual = directory.load_frame(make_sheet([long, "B", 1.234], [7, "B", "5,5"]))
    assert set(actual["sender", "amount"].rows()) == {(long, 1.234), ("7", 5.5)}
    assert "has lost digits" in directory.get_error(make_sheet([int(long), "B", 1], ["A", "B", 1]))


def test_workbook_may_mix_date_cells_and_text_dates(directory):
    rows = [[1, START, "A", "B", 1], [2, "2025-02-01 10:00", "A", "B", 1]]
    actual = directory.load_frame(make_workbook(one=[make_frame().columns, *rows]))
    assert actual["timestamp"].to_list() == [START, datetime(2025, 2, 1, 10)]


def test_workbook_may_have_separate_date_and_time_columns(directory):
    frame = make_frame(1, timestamp=None).with_columns(
        day=date(2025, 1, 13), time_of_day=time(9, 30)
    )
    actual = directory.load_frame(
        make_workbook(one=to_sheet_rows(frame)), columns={"timestamp": ["day", "time_of_day"]}
    )
    assert actual["timestamp"].item() == START


def test_sheet_is_found_by_its_columns_or_named(directory):
    assert (
        directory.load_frame(
            make_workbook(notes=[["Read me"]], data=to_sheet_rows(make_frame(3)))
        ).height
        == 3
    )
    months = make_workbook(May=to_sheet_rows(make_frame(3)), June=to_sheet_rows(make_frame(2)))
    assert "data.format.sheet" in directory.get_error(months)
    assert directory.load_frame(format={"sheet": "june"}).height == 2
    assert "The sheets are: May, June" in directory.get_error(format={"sheet": "July"})


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"", "empty"),
        ("a.csv", b"\xef\xbb\xbf\r\n\r\n", "empty"),
        ("a.parquet", b"", "empty"),
        ("a.parquet", to_parquet_bytes(make_frame())[:-20], "truncated"),
        ("a.csv.gz", gzip.compress(make_csv().encode())[:-9], "truncated"),
        ("a.xlsx", make_workbook(one=to_sheet_rows(make_frame()))[:-200], "truncated"),
        ("a.csv", make_csv().encode()[:-10], "truncated"),
        ("a.csv.xz", lzma.compress(make_csv().encode()), "xz"),
        ("a.csv", make_csv(sender=["Müller"]).encode("cp1252"), "data.format.encoding"),
        ("a.csv", make_csv().encode("utf-16-le"), "data.format.encoding"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_names_the_invalid_file(directory, name, content, cause):
    directory.write_file(f"in/{name}", content)
    message = directory.get_error(make_frame())
    assert f"in/{name}" in message
    assert cause in message.partition(name)[2]


def test_header_only_file_is_valid_only_beside_other_files(directory):
    assert "there are no transactions" in directory.get_error(HEADER)
    assert directory.load_frame(HEADER, make_frame(3)).height == 3


def test_configured_encoding_preserves_non_ascii_names(directory):
    content = make_csv(sender=["Müller", "Möller"]).encode("cp1252")
    actual = directory.load_frame(content, format={"encoding": "windows-1252"})
    assert actual["sender"].to_list() == ["Müller", "Möller"]


@pytest.mark.parametrize("size", [37, 64, 150, 1 << 20])
def test_result_is_independent_of_block_size(directory, monkeypatch, size):
    monkeypatch.setattr(csv_source, "BLOCK_BYTES", size)
    frame = make_frame(receiver=["ü", 'a "b", c', "two\nlines", "x\n\ny,\nz", "B"] * 4)
    content = f"Title\n\n{frame.write_csv()}T20,2025-01-14,A\n".replace("\n", "\r\n")
    transactions = directory.load_files(content, max_reject_share=0.1)
    assert_frame_equal(transactions.table.read(frame.columns), frame)
    assert transactions.rejects["line"].to_list() == [content.count("\n")]


def test_column_limit_raises_error(directory):
    header = HEADER.strip() + "".join(f",c{i}" for i in range(MAX_COLUMNS))
    assert f"the limit is {MAX_COLUMNS:,}" in directory.get_error(header)


@pytest.mark.parametrize("make_content", [make_frame, make_csv])
@pytest.mark.parametrize("length", [MAX_FIELD_LENGTH + 1, 3 * MAX_FIELD_LENGTH])
def test_field_length_limit_raises_error(directory, make_content, length):
    assert directory.load_frame(make_content(sender=["A", "x" * MAX_FIELD_LENGTH])).height == 2
    message = directory.get_error(make_content(sender=["A", "x" * length]))
    assert f"longer than the limit of {MAX_FIELD_LENGTH:,}" in message


def test_line_length_limit_raises_error(directory):
    assert "a line is longer than the limit" in directory.get_error("x" * 5_000_000)


def test_decimals_keep_their_digits(directory):
    amounts = [Decimal("0.00000001"), Decimal("1234.567"), Decimal("999999999999.99")]
    transactions = directory.load_files(make_frame(amount=amounts))
    assert transactions.table.read()["amount"].to_list() == list(map(float, amounts))
    assert transactions.row_accounting.read.amounts == {"": sum(amounts)}


def make_int96_parquet(utc_time):
    """One row of one required INT96 column, `timestamp`. Polars cannot write this type."""
    julian_day = utc_time.toordinal() + 1_721_425
    nanoseconds = (utc_time.hour * 60 + utc_time.minute) * 60 * 10**9
    page = bytes.fromhex("1500 1518 1518 2c 1502 1500 1506 1506 00 00")
    page += struct.pack("<qi", nanoseconds, julian_day)
    schema = b"\x19\x2c\x48\x04root\x15\x02\x00\x15\x06\x25\x00\x18\x09timestamp\x00"
    column = b"\x26\x08\x1c\x15\x06\x19\x15\x00\x19\x18\x09timestamp"
    column += bytes.fromhex("1500 1602 163a 163a 2608 00 00")
    row_groups = b"\x19\x1c\x19\x1c" + column + bytes.fromhex("163a 1602 00")
    footer = b"\x15\x02" + schema + b"\x16\x02" + row_groups + b"\x00"
    return b"PAR1" + page + footer + struct.pack("<I", len(footer)) + b"PAR1"


def test_int96_is_utc_and_other_naive_times_are_local(directory):
    utc_time = datetime(2025, 1, 13, 23, 30)
    local_time = datetime(2025, 1, 14, 0, 30)
    partition = "in/sender=A/receiver=B"
    directory.write_file(f"{partition}/amount=1/int96.parquet", make_int96_parquet(utc_time))
    expected = pl.DataFrame({"timestamp": [utc_time]}, {"timestamp": pl.Datetime("ns")})
    directory.write_file(f"{partition}/amount=2/int64.parquet", expected)
    berlin = {"time_zone": "Europe/Berlin"}
    assert directory.load_frame()["timestamp"].to_list() == [utc_time, utc_time]
    assert directory.load_frame(format=berlin)["timestamp"].to_list() == [utc_time, local_time]
    assert directory.load_frame(format=berlin, since=local_time)["timestamp"].to_list() == [
        local_time
    ]


@pytest.mark.parametrize("block_bytes", [500, 1 << 20])
@pytest.mark.parametrize("closing_index", [11, 150])
def test_two_stray_quotes_do_not_join_rows(directory, monkeypatch, block_bytes, closing_index):
    monkeypatch.setattr(csv_source, "BLOCK_BYTES", block_bytes)
    memos = ["rent"] * 200
    memos[10] = '"urgent'
    memos[closing_index] = 'screen 27"'
    transactions = directory.load_files(make_frame(type=memos).write_csv(quote_style="never"))
    assert len(transactions.table) == 199
    assert transactions.rejects["line"].to_list() == [12]
    assert "data.format.quote" in transactions.rejects["reason"].item()
    assert directory.load_frame(format={"quote": None})["type"].to_list() == memos


@pytest.mark.parametrize("quote", ['"', "'"])
def test_quoted_field_may_hold_lines_with_many_separators(directory, quote):
    frame = make_frame(type=["1 High St, Flat 2\nLondon, N1, UK, c/o, A, B", "rent"])
    content = frame.write_csv(quote_char=quote)
    assert_frame_equal(directory.load_frame(content, format={"quote": quote})[frame.columns], frame)


@pytest.mark.parametrize("sheet", [None, "first"])
def test_continuation_sheet_without_header_raises_error(directory, sheet):
    rows = to_sheet_rows(make_frame(51))
    content = make_workbook(first=rows[:2], second=rows[2:])
    assert "the sheet 'second' has no header" in directory.get_error(
        content, format={"sheet": sheet}
    )
    content = make_workbook(first=rows, totals=[["Rows", 51], ["Sum", 535.5]], empty=[])
    assert directory.load_frame(content, format={"sheet": sheet}).height == 51


def test_headerless_workbook_error_omits_cell_values(directory):
    message = directory.get_error(make_workbook(one=make_frame(sender=["Secret"] * 3).rows()))
    assert "header line" in message
    assert "Secret" not in message
