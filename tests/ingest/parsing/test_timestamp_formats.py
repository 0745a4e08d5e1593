from datetime import datetime, time, timedelta

import pytest

from amlscore.core.errors import ConfigError
from tests.ingest.helpers import START, make_csv, make_frame

EVERY_MONTH = [datetime(2025, month, day, 15, 4, 6) for month in range(1, 13) for day in (3, 23)]
TWO_COLUMNS = {"timestamp": ["timestamp", "time"]}


@pytest.mark.parametrize("convert_case", [str.upper, str])
@pytest.mark.parametrize(
    "pattern",
    [
        "%d%b%y:%H:%M:%S",
        "%d%b%Y:%H:%M:%S.000",
        "%d%b%Y %H:%M:%S",
        "%d%B%Y %H:%M:%S",
        "%d-%b-%Y %H:%M:%S",
        "%d-%b-%y %I.%M.%S.000000000 %p +01:00",
        "%b %e %Y %l:%M:%S:000%p",
        "%d %b %Y %H:%M:%S:000",
        "%Y-%m-%d %H:%M:%S.0000000 +01:00",
        "%Y-%m-%d %H:%M:%S+01",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y-%m-%d %H:%M:%S +0100 CET",
        "%Y-%m-%dT%H:%M:%S+01:00[Africa/Lagos]",
        "%a %b %d %Y %H:%M:%S GMT+0100 (West Africa Time)",
        "%a, %d %b %Y %H:%M:%S +0100",
        "%a %b %d %H:%M:%S +0100 %Y",
        "%d/%b/%Y:%H:%M:%S +0100",
    ],
)
def test_database_formats_are_parsed_in_every_month(directory, pattern, convert_case):
    texts = [convert_case(timestamp.strftime(pattern)) for timestamp in EVERY_MONTH]
    assert directory.load_frame(make_csv(timestamp=texts))["timestamp"].to_list() == EVERY_MONTH


@pytest.mark.parametrize(
    "names",
    [
        "Jan Feb Mrz Apr Mai Jun Jul Aug Sep Okt Nov Dez",
        "janv. févr. mars avr. mai juin juil. août sept. oct. nov. déc.",
        "ene feb mar abr may jun jul ago sep oct nov dic",
        "gen feb mar apr mag giu lug ago set ott nov dic",
    ],
)
def test_european_month_names_are_parsed(directory, names):
    content = make_csv(timestamp=[f"3 {name} 2025" for name in names.split()])
    assert directory.load_frame(content)["timestamp"].dt.month().to_list() == list(range(1, 13))


def test_zone_names_must_match_the_time_zone(directory):
    texts = [
        "2025-01-13 09:30 AEDT",
        "Sun Jul 13 09:30:00 AEST 2025",
        "2025-08-13 9:30 AM Australia/Sydney",
    ]
    content = make_csv(timestamp=texts)
    for options in ({}, {"time_zone": "Europe/Berlin"}):
        message = directory.get_error(content, format=options)
        assert "data.format.time_zone (3 in all)" in message
    actual = directory.load_frame(format={"time_zone": "Australia/Sydney"})
    assert set(actual["timestamp"].dt.time()) == {time(9, 30)}


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        ("%Y%j %H%M", "2025013 0930"),
        ("%H:%M:%S.%f %m|%d|%Y", "09:30:00.000 01|13|2025"),
        ("%y%m%d%H%M", 2501130930),
    ],
)
def test_timestamp_format_parses_any_pattern(directory, pattern, text):
    frame = make_frame(timestamp=[text])
    assert directory.load_files(frame, format={"timestamp_format": pattern}).start == START


def test_timestamp_format_gives_the_order_of_other_dates(directory):
    content = make_csv(timestamp=["01/02/2024 10:00", "01/03/2024", "2024-04-05"])
    actual = directory.load_frame(content, format={"timestamp_format": "%m/%d/%Y %H:%M"})
    assert actual["timestamp"].dt.day().to_list() == [2, 3, 5]


@pytest.mark.parametrize("pattern", ["dd.MM.yyyy", "%Y %Z", "%Y-%m-%d %H:%M%z", "%Y-%m-%d %M"])
def test_invalid_timestamp_format_raises_config_error(directory, pattern):
    with pytest.raises(ConfigError, match="timestamp_format"):
        directory.load_files(make_csv(), format={"timestamp_format": pattern})


@pytest.mark.parametrize("times", [["09:30", ""], ["093000", "-"], [time(9, 30), None]])
def test_blank_time_of_day_is_midnight(directory, times):
    frame = make_frame(timestamp=["2025-01-13"] * 2, time=times)
    actual = directory.load_frame(frame, columns=TWO_COLUMNS)
    assert actual["timestamp"].dt.time().to_list() == [time(0), time(9, 30)]


@pytest.mark.parametrize("make_content", [make_frame, make_csv])
def test_integer_column_of_mostly_six_digits_is_hhmmss(directory, make_content):
    content = make_content(timestamp=[20250113] * 5, time=[7, 1530, 93000, 120000, 235959])
    actual = directory.load_frame(content, columns=TWO_COLUMNS)["timestamp"].dt.time()
    assert actual.to_list()[:3] == [time(0, 0, 7), time(0, 15, 30), time(9, 30)]


@pytest.mark.parametrize("times", [["1530", "093000", "120000"], ["1530", "1600", "120000"]])
def test_mixed_time_of_day_column_requires_the_key(directory, times):
    content = make_csv(timestamp=[20250113] * 3, time=times)
    assert "data.format.time_of_day" in directory.get_error(content, columns=TWO_COLUMNS)


def test_data_in_the_future_logs_warning(directory):
    frame = make_frame(timestamp=[datetime.now() + timedelta(days=30)])
    assert "in the future" in directory.load_files(frame).warnings[0]
