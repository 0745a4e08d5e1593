"""The input and the result of computing a reason."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from amlscore.alerts.parties import PartyType, split_party_key
from amlscore.alerts.reasoning.text import format_date, format_money
from amlscore.alerts.reasoning.topics import Topic

NO_ROWS = np.empty(0, np.int64)


class TopTransaction(NamedTuple):
    """The transaction that the reasons explain. Its fields are columns of `read_rows`."""

    row: int
    transaction_id: str
    timestamp: datetime
    sender: str | None
    receiver: str | None
    amount: float | None
    currency: str | None
    sender_party: str | None
    receiver_party: str | None


class CasePosition(NamedTuple):
    """A subject's role in its case, and the size of that case."""

    case_id: str
    pattern: str | None
    role: str
    transaction_count: int
    party_count: int


class ReasonQuery(NamedTuple):
    party: str  # The subject's party key.
    transaction: TopTransaction
    period_start: datetime  # Of the subject's flagged transactions.
    period_end: datetime
    topics: Sequence[Topic]  # The topics that raise the score, strongest first.
    position: CasePosition | None = None

    @property
    def is_outgoing(self) -> bool:
        return self.transaction.sender_party == self.party

    @property
    def subject_name(self) -> str:
        return format_party(self.party, capitalize=True)


class Reason(NamedTuple):
    sentence: str
    is_unusual: bool  # Whether the value differs clearly from its baseline.
    rows: np.ndarray = NO_ROWS  # The transactions that the sentence counts, ascending.
    is_low: bool = False


def format_party(party: str | None, capitalize: bool = False) -> str:
    """Return `customer C123` or `account 4711` for the party key `party`."""
    if party is None:
        return "an unnamed party"
    party_type, party_id = split_party_key(party)
    noun = PartyType.ACCOUNT if party_type == PartyType.COUNTERPARTY else party_type
    if party_id.casefold().startswith(noun):
        return party_id
    return f"{noun.capitalize() if capitalize else noun} {party_id}"


def format_payment(
    is_outgoing: bool, amount: float | None, currency: str | None, counterparty: str | None
) -> str:
    """Return `sent USD 100.00 to customer C123`, or the same for a receipt."""
    money = "a payment" if amount is None else format_money(abs(amount), currency)
    if is_outgoing:
        return f"sent {money} to {format_party(counterparty)}"
    return f"received {money} from {format_party(counterparty)}"


def describe_transaction(query: ReasonQuery, has_timestamps: bool) -> str:
    """Return a sentence that states the top transaction of `query` from its subject's side."""
    transaction = query.transaction
    when = f" on {format_date(transaction.timestamp)}" if has_timestamps else ""
    money = "an unknown amount"
    if transaction.amount is not None:
        money = format_money(abs(transaction.amount), transaction.currency)
    if query.party not in (transaction.sender_party, transaction.receiver_party):
        if transaction.amount is None:
            return f"{query.subject_name} was booked{when}"
        return f"{query.subject_name} moved {money}{when}"
    if transaction.sender_party == transaction.receiver_party:
        return f"{query.subject_name} moved {money} between its own accounts{when}"
    other = transaction.receiver_party if query.is_outgoing else transaction.sender_party
    payment = format_payment(query.is_outgoing, transaction.amount, transaction.currency, other)
    return f"{query.subject_name} {payment}{when}"
