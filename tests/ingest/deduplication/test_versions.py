from datetime import datetime, timedelta

import polars as pl
import pytest

from amlscore.ingest.deduplication.versions import compute_signatures, match_versions

NOON = datetime(2025, 1, 6, 12)
ROW = {"key": 1, "timestamp": NOON, "sender": "a", "receiver": "b", "amount": 150.0}
ROW |= {"currency": "EUR", "type": "wire"}


def build_signatures(*changes):
    frame = pl.DataFrame([ROW | change for change in changes], schema_overrides={"key": pl.UInt64})
    return compute_signatures(frame)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, (0, False)),
        ({"amount": 150_000.0}, (0, True)),
        ({"type": "cash"}, (0, True)),
        ({"sender": "x", "receiver": "y", "amount": 1.0}, (0, True)),
        ({"timestamp": NOON + timedelta(hours=1), "amount": 1.0}, (0, True)),
        ({"timestamp": NOON - timedelta(days=7)}, (0, True)),
        ({"timestamp": NOON + timedelta(days=8)}, (None, False)),
        ({"timestamp": NOON + timedelta(days=1), "amount": 1.0}, (None, False)),
        ({"timestamp": NOON + timedelta(hours=1), "sender": "x", "amount": 1.0}, (None, False)),
        ({"key": 2}, (None, False)),
    ],
)
def test_row_is_a_repeat_a_correction_or_a_new_payment(change, expected):
    assert match_versions(build_signatures(change), build_signatures({})).rows() == [expected]


def test_known_row_that_is_still_present_has_no_correction():
    signatures = build_signatures({}, {"timestamp": NOON + timedelta(days=1)})
    assert match_versions(signatures, signatures[:1]).rows() == [(0, False), (None, False)]


def test_all_rows_are_new_without_known_rows():
    signatures = build_signatures({})
    assert match_versions(signatures, signatures.clear()).rows() == [(None, False)]
