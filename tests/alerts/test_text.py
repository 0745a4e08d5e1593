import pytest

from amlscore.alerts.reasoning.text import format_money, format_ratio


@pytest.mark.parametrize(
    ("ratio", "expected"),
    [(0.953, "95%"), (2298.35 / 2309.89, "99.5%"), (1.0002, "100.02%"), (1, "100%")],
)
def test_only_equal_amounts_are_100_percent(ratio, expected):
    assert format_ratio(ratio) == expected


def test_small_amount_keeps_its_digits():
    assert format_money(0.000125, "ETH") == "ETH 0.000125"
    assert format_money(1234.5, None) == "1,234.50"
