"""A draft narrative of a case: who, when, how much, through where, and why it is unusual."""

import re
from collections import Counter
from collections.abc import Sequence

from amlscore.alerts.cases.details import CaseDetails, CaseParty, CaseTransaction
from amlscore.alerts.cases.grouping import CASE_ID_PREFIX
from amlscore.alerts.cases.shape import Pattern
from amlscore.alerts.parties import PartyType
from amlscore.alerts.reasoning.query import format_party
from amlscore.alerts.reasoning.text import (
    format_count,
    format_period,
    format_totals,
    join_phrases,
    sum_by_currency,
)

_CASE_REFERENCE = re.compile(rf"\({CASE_ID_PREFIX}\w+\)$")
_SUBJECT_PREFIX = re.compile(r"^(?:Customer|Account) \S+ (?=sent |received )")
_MAX_NAMES = 3
_MAX_COUNTRIES = 8
_MAX_OTHER_SUBJECTS = 2
_PATTERN_SENTENCES: dict[str, str] = {
    Pattern.FAN_IN: "The pattern is a fan-in: several payers pay one party.",
    Pattern.FAN_OUT: "The pattern is a fan-out: one party pays several payees.",
    Pattern.CYCLE: "The pattern is a cycle: a path of payments leads back to its first party.",
    Pattern.SCATTER_GATHER: (
        "The pattern is scatter-gather: payments spread over intermediaries and converge again."
    ),
    Pattern.GATHER_SCATTER: (
        "The pattern is gather-scatter: payments converge on few parties, which pay several others."
    ),
    Pattern.BIPARTITE: "The pattern is bipartite: a group of payers pays one group of payees.",
    Pattern.LAYERING: "The pattern is layering: payments pass through layers of intermediaries.",
    Pattern.PASS_THROUGH: "The pattern is pass-through: receipts are paid on almost in full.",
    Pattern.STRUCTURING: (
        "The pattern is structuring: one party has repeated amounts just under a reporting "
        "threshold."
    ),
}


def write_narrative(case: CaseDetails) -> list[str]:
    """Return the paragraphs of the narrative. Every figure is computed from `case`."""
    paragraphs = [
        [*_describe_extent(case), *_describe_primary_subject(case)],
        [*_describe_parties(case), *_describe_channels(case)],
        _describe_reasons(case),
        _describe_other_alerts(case),
    ]
    return [" ".join(sentences) for sentences in paragraphs if sentences]


def format_transaction_totals(transactions: Sequence[CaseTransaction]) -> str:
    """Return the total of `transactions` in each currency, or an empty string without amounts."""
    return format_totals(sum_by_currency((item.currency, item.amount) for item in transactions))


def _describe_extent(case: CaseDetails) -> list[str]:
    flagged = [item for item in case.transactions if item.flagged_run]
    related_count = len(case.transactions) - len(flagged)
    sentence = f"The case has {format_count(len(flagged), f'{case.flag_label} transaction')}"
    if case.has_timestamps:
        sentence += f", booked {format_period(flagged[0].timestamp, flagged[-1].timestamp)}"
    if totals := format_transaction_totals(flagged):
        sentence += f", for {totals}" if len(flagged) == 1 else f", for a total of {totals}"
    sentences = [f"{sentence}."]
    if related_count:
        sentences.append(f"It also lists {format_count(related_count, 'related transaction')}.")
    if case.pattern:
        sentences.append(_PATTERN_SENTENCES[case.pattern])
    return sentences


def _describe_primary_subject(case: CaseDetails) -> list[str]:
    primary = case.parties[0]
    if not primary.accounts:
        return []
    sentence = f"The primary subject is {format_party(primary.party)}"
    if primary.party != f"{PartyType.ACCOUNT}:{primary.accounts[0]}":
        noun = "account" if len(primary.accounts) == 1 else "accounts"
        sentence += f", through {noun} {join_phrases(primary.accounts, _MAX_NAMES)}"
    if primary.countries:
        sentence += f" ({join_phrases(primary.countries, _MAX_COUNTRIES)})"
    external = [item for item in case.transactions if item.sender_party != item.receiver_party]
    received = [item for item in external if item.receiver_party == primary.party]
    sent = [item for item in external if item.sender_party == primary.party]
    clauses = [
        f"{verb} {format_transaction_totals(items) or 'money'} in "
        f"{format_count(len(items), 'payment')}"
        for verb, items in (("received", received), ("sent", sent))
        if items
    ]
    if not clauses:
        return [f"{sentence}."]
    return [f"{sentence}.", f"Within the case, it {', and '.join(clauses)}."]


def _describe_parties(case: CaseDetails) -> list[str]:
    external = [item for item in case.transactions if item.sender_party != item.receiver_party]
    senders = {item.sender_party for item in external}
    receivers = {item.receiver_party for item in external}
    clauses = []
    for phrase, members, has_unnamed in (
        ("started from", senders - receivers, None in senders),
        ("went through", senders & receivers, False),
        ("ended with", receivers - senders, None in receivers),
    ):
        names = ["unnamed parties outside the bank"] if has_unnamed else []
        names += [format_party(party.party) for party in case.parties if party.party in members]
        if names:
            clauses.append(f"{phrase} {join_phrases(names, _MAX_NAMES)}")
    return [f"The payments {'; they '.join(clauses)}."] if clauses else []


def _describe_channels(case: CaseDetails) -> list[str]:
    sentences = []
    countries = sorted({country for party in case.parties for country in party.countries})
    if countries:
        sentence = (
            f"The accounts with a known country are in {join_phrases(countries, _MAX_COUNTRIES)}"
        )
        if count := sum(map(_is_cross_border, case.transactions)):
            sentence += f"; {format_count(count, 'payment')} crossed a border"
        sentences.append(f"{sentence}.")
    types = Counter(item.type for item in case.transactions if item.type)
    if len(types) > 1:
        phrases = [f"{count:,} of type {name}" for name, count in types.most_common()]
        sentences.append(f"The transactions include {join_phrases(phrases[: _MAX_NAMES + 1])}.")
    return sentences


def _is_cross_border(transaction: CaseTransaction) -> bool:
    countries = (transaction.sender_country, transaction.receiver_country)
    return None not in countries and countries[0] != countries[1]


def _describe_reasons(case: CaseDetails) -> list[str]:
    """Return the reasons of the most involved alerted subject, and the first of some others'."""
    reasons = [found for party in case.parties if (found := _get_latest_reasons(case, party))]
    first, *further = reasons[0] if reasons else case.unpublished_reasons or [""]
    sentences = [first] if first else []
    for reason in further:  # The subject is named once.
        prefix = _SUBJECT_PREFIX.match(reason)
        is_repeated = prefix is not None and first.startswith(prefix[0])
        sentences.append(_SUBJECT_PREFIX.sub("It ", reason) if is_repeated else reason)
    sentences += [own[0] for own in reasons[1 : 1 + _MAX_OTHER_SUBJECTS]]
    return [f"{sentence}." for sentence in sentences]


def _get_latest_reasons(case: CaseDetails, party: CaseParty) -> list[str]:
    """Omit the reason that only restates the case, whose size may since have changed."""
    alerts = (alert for alert in party.alerts if alert.case_id == case.case_id)
    reasons = next((alert.reasons for alert in alerts), None) or []
    return [reason for reason in reasons if not _CASE_REFERENCE.search(reason)]


def _describe_other_alerts(case: CaseDetails) -> list[str]:
    primary = case.parties[0]
    alerts = [alert for alert in primary.alerts if alert.case_id != case.case_id]
    if not alerts:
        return []
    statuses = Counter(alert.status or "without an outcome" for alert in alerts)
    outcomes = join_phrases([f"{count:,} {status}" for status, count in sorted(statuses.items())])
    name = format_party(primary.party, capitalize=True)
    return [f"{name} has {format_count(len(alerts), 'alert')} outside this case: {outcomes}."]
