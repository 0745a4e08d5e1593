import numpy as np
import polars as pl
import pytest

from amlscore.core.errors import InputError
from amlscore.ingest.transactions import Transactions
from amlscore.labels.leakage import find_leaks

LABEL = pl.col("label")
ROW = pl.int_range(pl.len())
NOISE = pl.lit(pl.Series(np.random.default_rng(0).normal(size=20_000)))
IN_QUEUE = LABEL | (ROW % 28 == 0)  # all laundering rows, and twice as many others


def convert_to_text(expression):
    return "v" + expression.cast(pl.String)


LEAKS = {
    "copy": LABEL,
    "inverse": 1 - LABEL.cast(pl.Int8),
    "copy_with_errors": LABEL & (ROW % 50 > 0),
    "words": pl.when(LABEL).then(pl.lit("suspicious")).otherwise(pl.lit("normal")),
    "Laundering_type": convert_to_text(pl.when(LABEL).then(11 + ROW % 17).otherwise(ROW % 11)),
    "interleaved_codes": ROW % 11 * 2 + LABEL,
    "alert_id": pl.when(LABEL).then(ROW // 100).otherwise(-1),
    "case_reference": pl.when(LABEL).then(convert_to_text(ROW)).otherwise(pl.lit("none")),
    "filled_if_laundering": pl.when(LABEL).then(NOISE),
    "filled_if_reported": pl.when(LABEL & (ROW % 10 < 7)).then(NOISE),
    "blank_if_laundering": pl.when(~LABEL).then(convert_to_text(ROW)),
    "score_after_review": NOISE + 20 * LABEL,
    "review_queue": pl.when(IN_QUEUE).then(convert_to_text(ROW % 3)),
    "review_minutes": pl.when(IN_QUEUE).then(NOISE),
    "large_review_queue": pl.when(LABEL | (ROW % 10 == 0)).then(convert_to_text(ROW)),
    "review_count": pl.when(IN_QUEUE).then(1 + ROW % 2).otherwise(0),
    "reviewer": pl.when(IN_QUEUE).then(convert_to_text(ROW % 9)).otherwise(pl.lit("none")),
}
LEGITIMATE = {
    "strong": NOISE + 3.5 * LABEL,
    "flag_with_many_false_alarms": LABEL | (ROW % 20 == 0),
    "sure_but_rare": LABEL & (ROW % 4 == 0),
    "often_blank": pl.when(LABEL | (ROW % 3 == 0)).then(NOISE),
    "row_id": convert_to_text(ROW),
    "device": convert_to_text(ROW % 2_000 * 2 + LABEL),
    "payer": pl.col("sender"),
    "row_number": ROW,
    "constant": pl.lit(1),
    "empty": pl.lit(None, pl.Float64),
}


@pytest.fixture(scope="module")
def frame(synthetic):
    return synthetic.drop("transaction_id").rename({"is_laundering": "label"})


def find_leaking_columns(project):
    return set(find_leaks(project.transactions, project.labels, project.accounts))


@pytest.mark.parametrize("order", ["by time", "by label"])
def test_leaks_are_distinguished_from_legitimate_columns(load_project, frame, order):
    frame = frame.with_columns(**LEAKS, **LEGITIMATE)
    if order == "by label":
        frame = frame.sort("label").select("label", *LEAKS, *LEGITIMATE)
    assert find_leaking_columns(
        load_project(frame, data={"extra_features": [*LEAKS, *LEGITIMATE]})
    ) == set(LEAKS)


def test_the_message_names_the_columns_and_the_allow_leaks_key(load_project, frame):
    frame, data = frame.with_columns(**LEAKS), {"extra_features": ["alert_id", "filled_*"]}
    with pytest.raises(InputError, match=r"(?s)alert_id.*labels\.allow_leaks") as error_info:
        load_project(frame, data=data, labels={"allow_leaks": "filled_*"}).check_leaks()
    assert "filled_if" not in str(error_info.value)
    load_project(frame, data=data, labels={"allow_leaks": ["filled_*", "Alert_ID"]}).check_leaks()


def test_a_leak_mapped_to_the_type_or_an_identifier(load_project, frame):
    frame = frame.with_columns(**LEAKS, device=LEGITIMATE["device"])
    data = {"columns": {"type": "Laundering_type"}, "identifiers": ["case_reference", "device"]}
    assert find_leaking_columns(load_project(frame, data=data)) == {
        "type",
        "identifier:case_reference",
    }


def test_a_field_of_one_transaction_type_is_not_a_review_queue(load_project, frame):
    frame = frame.with_columns(type=pl.when(LABEL).then(pl.lit("wire")).otherwise("type"))
    frame = frame.with_columns(
        wire_fee=pl.when(type="wire").then(NOISE), queue=LEAKS["review_queue"]
    )
    assert find_leaking_columns(
        load_project(frame, data={"extra_features": ["wire_fee", "queue"]})
    ) == {"queue"}


def build_accounts(frame, marked):
    names = pl.concat([frame["sender"], frame["receiver"]]).drop_nulls().unique().sort()
    is_marked = pl.col("account").is_in(marked.implode())
    return names.to_frame("account").with_columns(
        isFraud=is_marked.cast(pl.Int8),
        fraudStep=pl.when(is_marked).then(ROW % 90).otherwise(-1),
        closed_on=pl.when(is_marked).then(convert_to_text(ROW)),
        balance=ROW * 1.5,
        risky=is_marked | (ROW % 4 == 0),
        owner=convert_to_text(ROW),
    )


ACCOUNT_FLAGS = {"attribute:isFraud", "attribute:fraudStep", "attribute:closed_on"}


@pytest.mark.parametrize("side", ["either", "sender", "both"])
def test_account_attributes_that_the_labels_come_from(load_project, frame, side):
    marked = frame["sender"].drop_nulls().unique().sort().gather_every(7)
    project = load_project(
        frame.drop("label"),
        accounts=build_accounts(frame, marked),
        cases="\n".join(["account", *marked]),
        case_settings={"side": side},
    )
    assert find_leaking_columns(project) == ACCOUNT_FLAGS


def test_account_attributes_that_mark_the_launderers(load_project, frame):
    frame = frame.with_columns(label=LABEL & (ROW < 4_000))
    marked = frame.filter(LABEL)["sender"].drop_nulls()
    assert (
        find_leaking_columns(load_project(frame, accounts=build_accounts(frame, marked)))
        == ACCOUNT_FLAGS
    )


def test_only_candidates_are_read_beyond_the_screening_sample(load_project, frame, monkeypatch):
    wide = frame.with_columns(**{f"f_{n}": ROW % (n + 2) for n in range(100)}, f_leak=LABEL)
    project = load_project(wide, data={"extra_features": ["f_*"]})
    reads, read = [], Transactions.read_extras

    def count_reads(self, names, rows):
        reads.append((len(names), len(rows) < 5_000))
        return read(self, names, rows)

    monkeypatch.setattr(Transactions, "read_extras", count_reads)
    assert find_leaking_columns(project) == {"f_leak"}
    assert reads == [(101, True), (1, False)]
