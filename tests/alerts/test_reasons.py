from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from amlscore.alerts.reasoning.column_reasons import ReferenceData
from amlscore.alerts.reasoning.query import CasePosition, ReasonQuery, TopTransaction
from amlscore.alerts.reasoning.selection import compute_first_reasons, select_reasons
from amlscore.alerts.reasoning.topics import Topic, TopicKind
from tests.alerts.builders import build_history, generate_history, wrap_frame
from tests.reference.sentences import SentenceChecker

ACTIVITY_TOPICS = [
    Topic(kind, is_reversed)
    for kind in TopicKind
    if kind.name not in ("ATTRIBUTE", "CASE", "COLUMN", "CONFIRMED", "IDENTIFIER")
    for is_reversed in (False, True)[: 2 if kind.name in ("VOLUME", "COUNTERPARTIES") else 1]
]


def read_transactions(history):
    return history.directory.add_parties(history.frame.collect()).to_dicts()


def build_query(transaction, side, *topics, days=0, position=None):
    top = TopTransaction(*(transaction[name] for name in TopTransaction._fields))
    party = transaction[f"{side}_party"] or f"transaction:{top.transaction_id}"
    period = (top.timestamp - timedelta(days=days), top.timestamp + timedelta(days=days))
    return ReasonQuery(party, top, *period, topics, position)


def compute_sentence(history, side, topic, reference=None, index=-1, **options):
    query = build_query(read_transactions(history)[index], side, topic, **options)
    (reason,) = compute_first_reasons([query], history, reference or ReferenceData())
    return reason and reason.sentence


@pytest.mark.parametrize("seed", range(10))
def test_every_sentence_is_true_of_the_transactions(seed):
    history = generate_history(seed)
    transactions = read_transactions(history)
    history = type(history)(
        **vars(history) | {"start": transactions[0]["timestamp"].replace(hour=0, minute=0)}
    )
    generator = np.random.default_rng(seed)
    queries = [
        build_query(transactions[index], side, topic, days=int(days))
        for index, days in zip(
            generator.choice(len(transactions), 30), generator.geometric(0.2, 30) - 1, strict=True
        )
        for side in ("sender", "receiver")
        if transactions[index][side]
        and transactions[index]["sender_party"] != transactions[index]["receiver_party"]
        for topic in ACTIVITY_TOPICS
    ]
    parties = {query.party for query in queries}
    checkers = {
        party: SentenceChecker(transactions, party, history.base_currency) for party in parties
    }
    kinds = set()
    for query, reason in zip(
        queries, compute_first_reasons(queries, history, ReferenceData()), strict=True
    ):
        if reason:
            kind, counted_ids = checkers[query.party].check_sentence(reason.sentence)
            kinds.add(kind)
            if counted_ids:
                assert counted_ids == {transactions[row]["transaction_id"] for row in reason.rows}
    assert kinds == {"_check_flow", "_check_payment", "_check_window"}


def test_counterparty_reason_has_real_amounts_and_a_baseline():
    usual = [(day, f"P{day % 14}", "C", 1_550.0) for day in range(40, 96) if day % 7 < 2]
    burst = [(96 + index % 7, f"N{index}", "C", 6_000.0) for index in range(14)]
    sentence = compute_sentence(
        build_history(usual + burst), "receiver", Topic(TopicKind.COUNTERPARTIES)
    )
    assert sentence == (
        "Account C received USD 84,000.00 from 14 payers (14 new) in the 7 days to 13 Apr 2025; "
        "usually 2 payers and USD 3,100"
    )


def test_low_amount_is_called_low():
    history = build_history(
        [(day, "A", "B", 900.0) for day in range(70, 80)] + [(80, "A", "B", 5.0)]
    )
    assert ", which is low; the median" in compute_sentence(
        history, "sender", Topic(TopicKind.AMOUNT)
    )


def test_currencies_are_not_compared_without_rates():
    frame = build_history([(70, "A", "B", 1_000.0), (71, "B", "C", 950.0)]).frame.collect()
    history = wrap_frame(frame.with_columns(currency=pl.Series(["USD", "JPY"])))
    assert compute_sentence(history, "sender", Topic(TopicKind.FLOW)) == (
        "Account B received USD 1,000.00 from account A on 12 Mar 2025 and, 1 day later, "
        "sent JPY 950.00 to account C"
    )


def test_column_value_is_compared_with_the_sample():
    history = build_history([(1, None, None, 5.0)])
    reference = ReferenceData(
        top_rows=np.array([0]),
        extra_values=pl.DataFrame({"V14": [-5.25], "channel": ["web"]}),
        extra_sample=pl.DataFrame({"V14": np.arange(100.0), "channel": ["web"] * 4 + ["app"] * 96}),
    )
    number, text = (
        compute_sentence(history, "sender", Topic(TopicKind.COLUMN, name=name), reference)
        for name in ("V14", "channel")
    )
    assert number == (
        "Transaction t0 has V14 -5.25, which is low; the median of all transactions is about 49.5"
    )
    assert text == "Transaction t0 has channel web, like about 4% of all transactions"


def test_attribute_is_compared_with_the_accounts_table():
    accounts = pl.DataFrame(
        {"account": list("ABCD"), "attribute:Risk class": ["high", *["low"] * 3]}
    )
    topic = Topic(TopicKind.ATTRIBUTE, name="sender_risk_class")
    sentence = compute_sentence(build_history([(1, "A", "B", 5.0)], accounts), "sender", topic)
    assert sentence == "Account A has Risk class high, like about 25% of all accounts"


def test_shared_identifier_counts_the_accounts_of_30_days():
    frame = build_history(
        [(day, sender, None, 5.0) for day, sender in ((1, "A"), (40, "B"), (41, "B"), (50, "C"))]
    ).frame
    history = wrap_frame(frame.collect().with_columns(pl.lit("D1").alias("identifier:device")))
    sentence = compute_sentence(
        history, "sender", Topic(TopicKind.IDENTIFIER, name="device_accounts_30d")
    )
    assert (
        sentence
        == "Account C used device D1, one of 2 accounts that did in the 30 days to 20 Feb 2025"
    )


def test_confirmed_transactions_are_counted():
    history = build_history([(day, "A", "B", 5.0) for day in (1, 70, 71, 80)])
    reference = ReferenceData(confirmed_rows=np.array([0, 1]))
    sentence = compute_sentence(history, "sender", Topic(TopicKind.CONFIRMED), reference)
    assert (
        sentence
        == "Account A had 1 transaction confirmed as laundering in the 60 days before 22 Mar 2025"
    )


def test_case_position_names_role_and_pattern():
    position = CasePosition("CASE-1", "cycle", "intermediary", 4, 4)
    sentence = compute_sentence(
        build_history([(1, "A", "B", 5.0)]), "sender", Topic(TopicKind.CASE), position=position
    )
    assert (
        sentence
        == "Account A is an intermediary in a cycle of 4 transactions with 4 named parties (CASE-1)"
    )


def test_selection_skips_usual_and_redundant_topics():
    usual = [(day, "A", "B", 100.0) for day in range(30, 100)]
    history = build_history(usual + [(99, f"N{index}", "A", 700.0) for index in range(5)])
    topics = (
        Topic(TopicKind.VOLUME, is_reversed=True),
        Topic(TopicKind.TYPE),
        Topic(TopicKind.VOLUME),
    )
    query = build_query(read_transactions(history)[-1], "receiver", *topics)
    (reasons,) = select_reasons([query], history, ReferenceData())
    assert [topic.kind for topic, _ in reasons] == [TopicKind.AMOUNT, TopicKind.TYPE]


def test_alert_without_unusual_values_states_its_transaction():
    history = build_history([(day, "A", "B", 100.0) for day in range(100)])
    query = build_query(read_transactions(history)[-1], "sender")
    (((_, reason),),) = select_reasons([query], history, ReferenceData())
    assert reason.sentence.startswith(
        "Account A sent USD 100.00 to account B on 10 Apr 2025; the median"
    )
