import pytest

from amlscore.reports.formatters import (
    format_compact_number,
    format_money,
    format_percent,
    format_probability,
)


@pytest.mark.parametrize(
    ("formatter", "value", "expected"),
    [
        (format_percent, 0.99996, "99.996%"),
        (format_percent, 0.00002, "0.002%"),
        (format_percent, 1, "100.0%"),
        (format_probability, 0.99987, "0.99987"),
        (format_probability, 0.0042, "0.0042"),
        (format_money, "1234567890123456789012.12345678", "1,234,567,890,123,456,789,012.12345678"),
        (format_money, "1E+3", "1,000.00"),
        (format_compact_number, 999_800, "1M"),
    ],
)
def test_formatting_keeps_significant_digits(formatter, value, expected):
    assert formatter(value) == expected
