from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, time, timedelta
from importlib import resources
from itertools import permutations
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from amlscore.ingest.reference_tables.reader import ReferenceColumn, read_reference_table
from tests.ingest.helpers import START, make_csv, make_frame

CANONICAL = make_frame(
    sender=["0012", "12", "800E10", None],
    amount=[1234567.5, -20.25, 0.0, 1234.0],
    currency=["EUR", "EUR", "USD", "JPY"],
    label=[True, False, None, False],
)
CSV = CANONICAL.write_csv()


def make_csv_with_amounts(*texts, separator=","):
    return CANONICAL.with_columns(amount=pl.Series(texts)).write_csv(separator=separator)


def replace_header(header):
    return header + CSV[CSV.index("\n") :]


CSV_VARIANTS = {
    "semicolons": CANONICAL.write_csv(separator=";"),
    "tabs": CANONICAL.write_csv(separator="\t"),
    "bars": CANONICAL.write_csv(separator="|"),
    "all quoted": CANONICAL.write_csv(quote_style="always"),
    "decimal commas": CANONICAL.write_csv(separator=";", decimal_comma=True),
    "English thousands": make_csv_with_amounts("1,234,567.50", "(20.25)", "0", "1,234"),
    "German thousands": make_csv_with_amounts(
        "1.234.567,50", "20,25-", "0,00", "1.234", separator=";"
    ),
    "spaced thousands": make_csv_with_amounts(
        "1\u202f234\u202f567,50", "\u221220,25", "0", "1 234"
    ),
    "Swiss and Indian thousands": make_csv_with_amounts("12,34,567.50", "-20.25", "+0", "1'234"),
    "symbols": make_csv_with_amounts("€1,234,567.50", "-€20.25", "0 $", "¥ 1.234e3"),
    "byte-order mark": "\ufeff" + CSV,
    "UTF-16": CSV.encode("utf-16"),
    "CRLF": CSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "no last line end": CSV.strip(),
    "title": f'Payments, January\n"amount in units"\n\n{CSV}',
    "separator hint": "sep=;\n" + CANONICAL.write_csv(separator=";"),
    "empty rows": CSV.replace("\n", "\n\n,,,,,,\n  \n"),
    "trailing separators": CSV.replace("\n", ",\n"),
    "padded quotes": CANONICAL.write_csv(quote_style="always").replace(",", "\t,\t "),
    "spaces": CSV.replace(",", " , "),
    "header spelling": replace_header(
        "Transaction ID, TIMESTAMP,Sender ,receiver,Amount,Currency,LABEL"
    ),
    "wrapped header": '"A\ntitle"\n' + CSV.replace("transaction_id", '"Transaction\nID"'),
    "column order": CANONICAL[:, ::-1].write_csv(),
    "row order": CANONICAL.reverse().write_csv(),
    "repeated name": CANONICAL.with_columns(x="amount").write_csv().replace(",x\n", ",amount\n"),
    "labels 1/0": CSV.replace("true", "1").replace("false", "0"),
    "labels 1.0/0.0": CSV.replace("true", "1.0").replace("false", "0.0"),
    "labels Yes/NO": CSV.replace("true", "Yes").replace("false", "NO"),
    "NULL for blank": CANONICAL.write_csv(null_value="NULL"),
    "full-width currency codes": CSV.replace("EUR", "ＥＵＲ"),
    "small currency codes": CSV.replace("EUR", "eur"),
}


@pytest.mark.parametrize("name", CSV_VARIANTS)
def test_csv_variant_equals_canonical_file(directory, name):
    actual = directory.load_frame(
        transactions=directory.write_file("resaved.csv", CSV_VARIANTS[name])
    )
    assert_frame_equal(actual[CANONICAL.columns], CANONICAL, check_exact=True)


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%dT%H:%M:%S%.3f",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S+02:00",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%-m/%-d/%Y %-I:%M %p",
        "%d.%m.%Y, %H:%M:%S",
        "%m/%d/%y %H:%M",
        "%d-%b-%y %I.%M.%S.000000 %p",
        "%d%b%Y:%H:%M:%S",
        "%Y-%m-%d-%H.%M.%S.000000",
        "%A, %B %-d, %Y %H:%M",
        "%a %b %d %H:%M:%S %Y",
        "%Y%m%d%H%M%S",
        "%Y%m%dT%H%M%S",
        "%Y年%m月%d日 %H:%M",
        "%s",
        "%s000",
    ],
)
def test_unambiguous_timestamp_formats_are_parsed(directory, pattern):
    times = pl.Series([datetime(2025, 1, 2, 0, 5), START, datetime(2025, 12, 31, 12, 59)])
    actual = directory.load_frame(make_csv(timestamp=times.dt.strftime(pattern)))
    assert actual["timestamp"].to_list() == times.to_list()


@pytest.mark.parametrize(
    ("day", "time_of_day"),
    [
        ("13.01.2025", "9:30"),
        (date(2025, 1, 13), time(9, 30)),
        (datetime(2025, 1, 13), timedelta(hours=9.5)),
        (20250113, 93000),
        ("20250113", "093000"),
        ("20250113", "93000"),
    ],
)
def test_date_and_time_in_two_columns(directory, day, time_of_day):
    frame = make_frame(timestamp=[day], time_of_day=[time_of_day])
    assert (
        directory.load_frame(frame, columns={"timestamp": ["timestamp", "time_of_day"]})[
            "timestamp"
        ][0]
        == START
    )


TWO_TIME_COLUMNS = {"timestamp": ["timestamp", "time_of_day"]}


def make_time_of_day_csv(*times):
    return make_csv(timestamp=["2025-01-13"] * len(times), time_of_day=times, transaction_id=None)


@pytest.mark.parametrize("row_count", [1, 1_500])
def test_four_digits_beside_six_need_the_time_of_day_format(low_memory, row_count):
    short_file = make_time_of_day_csv(*[1530] * row_count)
    assert low_memory.load_files(short_file, columns=TWO_TIME_COLUMNS).start.time() == time(15, 30)
    message = low_memory.get_error(
        short_file, make_time_of_day_csv(120000), columns=TWO_TIME_COLUMNS
    )
    assert "data.format.time_of_day" in message
    for time_of_day, expected in [("hhmmss", time(0, 15, 30)), ("hhmm", time(15, 30))]:
        frame = low_memory.load_frame(columns=TWO_TIME_COLUMNS, format={"time_of_day": time_of_day})
        assert set(frame["timestamp"].dt.time()) == {expected, time(12)}


def test_two_digits_are_minutes_only_in_a_column_of_hhmm(low_memory):
    short_file = make_time_of_day_csv(*[15] * 1_500)
    assert "data.format.time_of_day" in low_memory.get_error(short_file, columns=TWO_TIME_COLUMNS)
    frame = low_memory.load_frame(
        short_file, make_time_of_day_csv(930, 0), columns=TWO_TIME_COLUMNS
    )
    assert set(frame["timestamp"].dt.time()) == {time(0), time(0, 15), time(9, 30)}


@pytest.mark.parametrize("first_date", ["13/01/2025", "25/06/2025"])
def test_date_order_that_moves_a_file_by_months_is_not_inferred(directory, first_date):
    day_first = make_csv(timestamp=[first_date, "30/06/2025"], transaction_id=None)
    month_first = make_csv(timestamp=["07/01/2025", "07/02/2025"], transaction_id=None)
    message = directory.get_error(day_first, month_first)
    assert "1.csv, line 2" in message
    assert "data.format.date_order" in message
    assert directory.load_files(format={"date_order": "dmy"}).start == datetime(2025, 1, 7)


def test_daily_files_take_the_date_order_of_their_neighbors(directory):
    days = [datetime(2025, 6, 29) + timedelta(days=index) for index in range(14)]
    for day in days:
        content = make_csv(timestamp=[f"{day:%d/%m/%Y}"], transaction_id=None)
        directory.write_file(f"in/{day:%Y%m%d}.csv", content)
    assert directory.load_frame()["timestamp"].to_list() == days


@pytest.mark.parametrize("thread_count", [1, 2])
def test_known_at_resolves_date_order_on_any_thread_count(directory, monkeypatch, thread_count):
    monkeypatch.setattr("amlscore.ingest.row_converter.parallel_map", make_mapper(thread_count))
    content = make_csv(timestamp=["01/02/2024"], known_at=["13/02/2024"], label=[1])
    assert directory.load_files(content).start == datetime(2024, 2, 1)


def make_mapper(thread_count):
    def map_tasks(function, tasks):
        if thread_count == 1:
            return list(map(function, tasks))
        with ThreadPoolExecutor(thread_count) as pool:
            return list(pool.map(function, tasks))

    return map_tasks


def test_date_without_time_resolves_date_order(directory):
    content = make_csv(timestamp=["01/02/2024 10:00", "13/02/2024"])
    assert directory.load_files(content).start == datetime(2024, 2, 1, 10)


def test_later_reference_column_resolves_date_order(directory):
    path = directory.write_file("cases.csv", "start,end\n01/02/2024,13/02/2024\n")
    columns = {name: ReferenceColumn(name, "time") for name in ("start", "end")}
    cases = read_reference_table(path, columns, directory.build_settings(), "labels.cases.columns")
    assert cases["start"].item() == datetime(2024, 2, 1)


@pytest.mark.parametrize(
    "zone_name",
    ["America/Vancouver", "America/Winnipeg", "Africa/Casablanca", "Australia/Lord_Howe", "UTC"],
)
def test_zone_rules_are_those_of_tzdata(directory, zone_name):
    with resources.files("tzdata").joinpath("zoneinfo", zone_name).open("rb") as file:
        zone = ZoneInfo.from_file(file)
    half_hours = pl.datetime_range(datetime(2025, 9, 1), datetime(2027, 12, 1), "30m", eager=True)
    utc_times = pl.concat([half_hours, half_hours - timedelta(microseconds=1)])
    utc_times = utc_times.dt.replace_time_zone("UTC")
    expected = sorted(instant.astimezone(zone).replace(tzinfo=None) for instant in utc_times)
    converted = directory.load_frame(
        make_frame(timestamp=utc_times), format={"time_zone": zone_name}
    )
    assert converted["timestamp"].to_list() == expected
    zoned = directory.load_frame(make_frame(timestamp=utc_times.dt.convert_time_zone(zone_name)))
    assert zoned["timestamp"].to_list() == expected


def test_offsets_of_two_zones_need_the_time_zone(directory):
    content = make_csv(timestamp=["2025-01-13T10:30+01:00", "2025-01-13T09:45+00:00"])
    assert "data.format.time_zone" in directory.get_error(content)
    assert directory.load_frame(format={"time_zone": "UTC"})["transaction_id"].to_list() == [
        "T0",
        "T1",
    ]


def test_daylight_saving_offsets_keep_local_time(directory):
    content = make_csv(timestamp=["2025-03-30T01:59+01:00", "2025-03-30T03:00+02:00"])
    assert directory.load_frame(content)["timestamp"].dt.time().to_list() == [time(1, 59), time(3)]


@pytest.mark.parametrize("make_content", [make_frame, make_csv])
@pytest.mark.parametrize(
    ("count", "format_options"),
    [
        (1736760600, {}),
        (1736760600.0, {}),
        (1736760600 * 10**9, {}),
        (1736760600 * 10**3, {"time_unit": "ms"}),
        (1736757000, {"time_zone": "Europe/Berlin"}),
        (570, {"time_unit": "m", "time_start": "2025-01-13"}),
        (9.5, {"time_unit": "h", "time_start": "2025-01-13"}),
        (45670.3958333333, {"time_unit": "d", "time_start": "1899-12-30"}),
    ],
)
def test_numeric_timestamps_are_parsed(directory, make_content, count, format_options):
    assert (
        directory.load_frame(make_content(timestamp=[count]), format=format_options)[
            "timestamp"
        ].item()
        == START
    )


def test_small_counts_require_time_unit_and_large_counts_do_not_overflow(directory):
    assert "data.format.time_unit" in directory.get_error(make_frame(timestamp=[1, 2, 3]))
    frame = make_frame(
        timestamp=[1, 2**62, 213_503_983]
    )  # in microseconds, the last is just over 2**64
    transactions = directory.load_files(frame, format={"time_unit": "d"}, max_reject_share=1)
    assert transactions.rejects["line"].to_list() == [2, 3]


def test_zoned_times_are_converted_only_with_time_zone(directory):
    # The hour that Berlin has twice.
    utc = pl.Series([datetime(2025, 10, 26, hour, 30) for hour in (0, 1)])
    zoned = utc.dt.replace_time_zone("UTC")
    assert directory.load_frame(make_frame(timestamp=zoned))["timestamp"].to_list() == utc.to_list()
    texts = make_csv(transaction_id=["X"], timestamp=["2025-10-25T20:30:00-04:00"])
    assert "data.format.time_zone" in directory.get_error(make_frame(timestamp=zoned), texts)
    actual = directory.load_frame(format={"time_zone": "Europe/Berlin"})
    assert actual["timestamp"].to_list() == [datetime(2025, 10, 26, 2, 30)] * 3


def test_ambiguous_date_requires_date_order(directory):
    message = directory.get_error(make_csv(timestamp=["01/02/2024", "03/04/2024"]))
    assert "0.csv, line 2, column 'timestamp': this value is ambiguous" in message
    assert "01/02/2024" not in message
    assert "data.format.date_order" in message
    assert directory.load_files(format={"date_order": "dmy"}).start == datetime(2024, 2, 1)
    assert directory.load_files(format={"date_order": "mdy"}).start == datetime(2024, 1, 2)


@pytest.mark.parametrize(
    ("amount", "point", "comma"), [("1,234", 1234, 1.234), ("1.234", 1.234, 1234)]
)
def test_ambiguous_amount_requires_decimal_mark(directory, amount, point, comma):
    message = directory.get_error(make_csv(amount=["5", amount]))
    assert "line 3, column 'amount': this value is ambiguous" in message
    assert amount not in message
    assert "data.format.decimal_mark" in message
    assert directory.load_frame(format={"decimal_mark": "."})["amount"][1] == point
    assert directory.load_frame(format={"decimal_mark": ","})["amount"][1] == comma


def test_later_batch_resolves_earlier_batch(low_memory):
    frame = make_csv(timestamp=["01/02/2024"] * 1_500, amount=["1,234"] * 1_500)
    counterexample = make_csv(transaction_id=["X"], timestamp=["13/02/2024"], amount=["0,5"])
    actual = low_memory.load_frame(frame, counterexample)
    assert actual.height == 1_501
    assert actual["timestamp", "amount"].row(0) == (datetime(2024, 2, 1), 1.234)


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("timestamp", ["01/02/2024", "13/02/2024", "02/13/2024"]),
        ("amount", ["1,234", "1,5", "1.5"]),
    ],
)
def test_conflicting_counterexamples_raise_error(directory, column, values):
    message = directory.get_error(make_csv(**{column: values}))
    assert all(fragment in message for fragment in ("disagree", "line 3", "line 4"))
    assert not any(value in message for value in values)


@pytest.mark.parametrize("order", list(permutations(["1.234", "1.5", "1,5"])))
def test_conflicting_counterexamples_raise_error_in_any_batch_order(low_memory, order):
    files = [make_csv(transaction_id=None, amount=[amount] * 600) for amount in order]
    assert "disagree" in low_memory.get_error(*files)


def test_id_is_the_same_as_number_text_or_whole_float(directory):
    frame = make_frame(transaction_id=[12, 13], sender=[7, None])
    floats = frame.cast({pl.Int64: pl.Float64})
    transactions = directory.load_files(frame, frame.write_csv(), floats, floats.write_csv())
    assert transactions.table.read(["transaction_id", "sender"]).rows() == [
        ("12", "7"),
        ("13", None),
    ]
    assert transactions.row_accounting.duplicate.count == 6


def test_numerically_equal_ids_stay_distinct(directory):
    ids = ["12", "012", "+12", "-12", "0", "-0", "00", "1E2", "100", "9" * 20]
    assert directory.load_frame(make_csv(transaction_id=ids))["transaction_id"].to_list() == ids


@pytest.mark.parametrize("column", ["transaction_id", "sender"])
def test_12_and_12_point_0_in_one_column_are_not_merged(directory, column):
    message = directory.get_error(make_csv(**{column: ["12", "12.0"]}))
    assert f"line 3, column '{column}'" in message
    assert "data.format.text_columns" in message
    assert directory.load_frame(format={"text_columns": [column]})[column].to_list() == [
        "12",
        "12.0",
    ]


@pytest.mark.parametrize(
    "content", [make_csv(sender=["5", "1.23457E+17"]), make_frame(sender=[5.0, 1.2e17])]
)
def test_rounded_id_raises_error(directory, content):
    assert "has lost digits" in directory.get_error(content)


def test_separator_in_key_part_is_escaped(directory):
    frame = make_frame(bank=["1", "1/2", None, "1"], sender=["2/3", "3", "3", None])
    senders = directory.load_frame(frame, columns={"sender": ["bank", "sender"]})["sender"]
    assert (senders.n_unique(), senders[3]) == (4, None)


def test_duplicate_column_names_are_selected_by_number(directory):
    content = make_csv().replace("sender,receiver", "Account,Account")
    assert "'Account#2'" in directory.get_error(
        content, columns={"sender": "Account", "receiver": None}
    )
    actual = directory.load_frame(columns={"sender": "Account#1", "receiver": "Account#2"})
    assert actual["sender", "receiver"].row(0) == ("A", "B")


def test_missing_columns_are_reported_together_with_hints(directory):
    message = directory.get_error(
        make_frame().rename({"timestamp": "Booking Date", "amount": "Betrag"})
    )
    assert "(data.columns.timestamp). Did you mean 'Booking Date'?" in message
    assert "(data.columns.amount). Did you mean 'Betrag'?" in message


def test_headerless_csv_error_omits_cell_values(directory):
    message = directory.get_error(make_frame(sender=["Secret"] * 3).write_csv(include_header=False))
    assert "header line" in message
    assert "Secret" not in message


def test_unknown_label_requires_configured_value(directory):
    message = directory.get_error(make_csv(label=["no", "SAR", "pending"]))
    assert "line 3, column 'label'" in message
    assert "data.values.positive" in message
    assert directory.load_frame(values={"positive": "sar"})["label"].to_list() == [
        False,
        True,
        None,
    ]
