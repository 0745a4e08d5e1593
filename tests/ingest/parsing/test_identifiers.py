import uuid

import polars as pl
import pytest

from tests.ingest.helpers import make_csv, make_frame

IBAN = "DE02120300000000202051"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("DE02 1203 0000 0000 2020 51", IBAN),
        ("de02120300000000202051", IBAN),
        ("IBAN: DE02-1203-0000-0000-2020-51", IBAN),
        ("DE02\u00a012030000\u00a00000202051", IBAN),
        ("GB33bukb20201555555555", "GB33BUKB20201555555555"),
        ('="007"', "007"),
        ("'007", "007"),
        ("`007\t", "007"),
        ("００７", "007"),
    ],
)
def test_account_formats_are_normalized(directory, text, expected):
    assert directory.load_frame(make_csv(sender=[text]))["sender"].item() == expected
    actual = directory.load_frame(format={"text_columns": "sender"})
    assert actual["sender"].item() == text.strip()


def test_other_ids_are_unchanged(directory):
    ids = ["de02cdef-1234-4abc-8def-0123456789ab", "ab12", "12-34 56", "O'Neil", "000000", "Nancy"]
    assert directory.load_frame(make_csv(sender=ids))["sender"].to_list() == ids


def test_placeholders_are_no_counterparty(directory):
    placeholders = [
        "--",
        "/",
        "***",
        "\u2014",
        "n.a.",
        "NONE",
        "NOTPROVIDED",
        "(blank)",
        "00000000",
    ]
    columns = {"account": "sender", "counterparty": "receiver"}
    actual = directory.load_frame(make_csv(receiver=placeholders), columns=columns)
    assert actual["sender"].null_count() == len(placeholders)


@pytest.mark.parametrize("make_content", [make_frame, make_csv])
def test_null_values_apply_to_accounts_and_text_but_keep_numbers(directory, make_content):
    content = make_content(receiver=[0, 5], type=["Void", "wire"], label=[0, 1], amount=[0, 1])
    actual = directory.load_frame(content, format={"null_values": ["0", "VOID"]})
    expected = [(None, None, False, 0), ("5", "wire", True, 1)]
    assert actual["receiver", "type", "label", "amount"].rows() == expected


def test_binary_uuids_equal_their_text(directory):
    ids = [uuid.UUID(int=1), uuid.UUID(int=2**127 + 5)]
    frame = make_frame(sender=pl.Series([value.bytes for value in ids]))
    frame = frame.with_columns(transaction_id="sender", receiver=pl.lit(b"ACCOUNT-12345678"))
    actual = directory.load_frame(frame)
    assert actual["transaction_id", "sender"].rows() == [(str(value),) * 2 for value in ids]
    assert set(actual["receiver"]) == {"ACCOUNT-12345678"}
