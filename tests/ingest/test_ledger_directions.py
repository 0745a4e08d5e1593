import pytest

from amlscore.core.errors import ConfigError
from tests.ingest.helpers import make_csv, make_frame

LEDGER = {"account": "sender", "counterparty": "receiver"}
LABELED = LEDGER | {"direction": "side"}
TWO_COLUMNS = LEDGER | {"amount": ["debit", "credit"]}


def list_flows(frame):
    """Return each amount, negated if account A pays it."""
    return [
        -amount if sender == "A" else amount for sender, amount in frame["sender", "amount"].rows()
    ]


@pytest.mark.parametrize("filler", [None, "", "0", "0.00", "-", "--", "N/A", "nil"])
@pytest.mark.parametrize("debit", ["1,200.50", "-1200.50", "(1,200.50)"])
def test_debit_and_credit_columns_ignore_the_unused_one(directory, filler, debit):
    content = make_csv(debit=[debit, filler], credit=[filler, "7.25"])
    assert list_flows(directory.load_frame(content, columns=TWO_COLUMNS)) == [-1200.5, 7.25]


def test_negative_value_in_unsigned_amount_column_reverses_the_flow(directory):
    frame = make_frame(debit=[5.0, 6.0, -6.0, 0.0], credit=[None, None, None, 0.0])
    assert list_flows(directory.load_frame(frame, columns=TWO_COLUMNS)) == [-5, -6, 6, 0]


def test_rows_with_two_amounts_or_none_are_rejected(directory):
    content = make_csv(debit=["5", None, "1.2.3", "ten", "4"], credit=["6", None, "6", "0", None])
    rejects = directory.load_files(content, columns=TWO_COLUMNS, max_reject_share=1).rejects
    expected = ["both the debit and the credit", "is blank", "decimal_mark", "not a number"]
    for reason, fragment in zip(rejects["reason"], expected, strict=True):
        assert fragment in reason


def test_two_amount_columns_require_a_ledger(directory):
    with pytest.raises(ConfigError, match="belongs to a ledger"):
        directory.build_settings(columns={"amount": ["debit", "credit"]})


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("repeat_count", [1, 400])
def test_sign_decides_beside_a_direction_including_reversals(low_memory, sign, repeat_count):
    flows = [-5.0, -6.0, -7.0, 7.0, 8.0, 9.0, 3.0, -3.0] * repeat_count
    frame = make_frame(
        amount=[sign * flow for flow in flows],
        side=list("DDDDCCCC") * repeat_count,
        receiver=[None] * len(flows),
    )
    assert list_flows(low_memory.load_frame(frame, columns=LABELED)) == flows


def test_signs_are_inferred_when_all_credits_come_first(low_memory):
    flows = [1.0] * 1_500 + [-2.0] * 1_500
    frame = make_frame(amount=flows, side=["C"] * 1_500 + ["D"] * 1_500)
    assert list_flows(low_memory.load_frame(frame, columns=LABELED)) == flows


def test_negative_amount_keeps_its_direction_among_unsigned_ones(directory):
    actual = directory.load_frame(make_frame(amount=[5, 6, -6], side=list("DDD")), columns=LABELED)
    assert actual["sender", "amount"].rows() == [("A", 5), ("A", 6), ("A", -6)]


def test_files_with_and_without_signs_require_the_key(directory):
    frame = make_frame(amount=[-5.0] * 90 + [5.0] * 10, side=["D"] * 100)
    message = directory.get_error(frame[:90], frame[90:], columns=LABELED)
    assert "1.parquet" in message
    assert "data.format.negative_amounts" in message
    actual = directory.load_frame(columns=LABELED, derived_columns={"amount": "ABS(amount)"})
    assert list_flows(actual) == [-5] * 100


def test_negative_amounts_key_reverses_a_card_statement(directory):
    options = {"columns": LEDGER, "format": {"negative_amounts": "credit"}}
    assert list_flows(directory.load_frame(make_frame(amount=[5, -7]), **options)) == [-5, 7]


@pytest.mark.parametrize(
    "amounts",
    [
        ["1,200.50 DR", "7.25 CR"],
        ["1200.50Dr", "7.25Cr."],
        ["DR 1,200.50", "CR7.25"],
        ["1.200,50 D", "7,25 C"],
        ["-1,200.50 DR", "+7.25 CR"],
        ["$1,200.50 DR", "$7.25 CR"],
        ["EUR 1,200.50 DR", "7.25 EUR CR"],
        ["1,200.50", "7.25 CR"],
        ["1,200.50 DR", "7.25"],
        ["-EUR 1,200.50", "EUR 7.25"],
        ["(1,200.50 EUR)", "7.25EUR"],
        ["－１，２００．５０", "７．２５"],
    ],
)
def test_amount_affixes_give_the_direction(directory, amounts):
    actual = directory.load_frame(make_csv(amount=amounts), columns=LEDGER)
    assert list_flows(actual) == [-1200.5, 7.25]


def test_attached_code_is_the_currency(directory):
    transactions = directory.load_files(make_csv(amount=["USD 5.50", "1 200 jpy"]))
    assert "currency" in transactions.fields
    assert transactions.table.read(["amount", "currency"]).rows() == [(5.5, "USD"), (1200, "JPY")]


@pytest.mark.parametrize(
    ("amount", "expected"),
    [
        ("5 USD", "differs from data.columns.currency"),
        ("5 DR", "needs data.columns.account"),
        ("5 million", "data.derived_columns"),
        ("5 EUR 50", "data.derived_columns"),
    ],
)
def test_unusable_affix_names_its_cause(directory, amount, expected):
    assert expected in directory.get_error(make_csv(amount=[amount], currency=["EUR"]))
