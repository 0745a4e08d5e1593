"""The result of `explain`. The field names are the keys of `--json`."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class AlertSummary:
    """An alert as the state retains it. `case_id` is None for one from before cases existed."""

    alert_id: str
    subject_type: str
    subject: str
    score: float
    pattern: str | None
    period_start: datetime
    period_end: datetime
    held_back: str | None
    rules: list[str]
    top_transaction_id: str
    run: str
    model_hash: str | None
    case_id: str | None
    status: str | None


@dataclass(frozen=True)
class CaseOverview:
    """A published case. `page` is the path of its page, if its run's directory still has one."""

    case_id: str
    score: float
    pattern: str | None
    primary_subject_type: str
    primary_subject: str
    first_run: str
    last_run: str
    status: str | None
    merged_case_ids: list[str]
    narrative: list[str]
    transaction_ids: list[str]
    page: str | None


@dataclass(frozen=True)
class FamilySummary:
    family: str
    log_odds: float
    feature: str
    fact: str


@dataclass(frozen=True)
class ListedTransaction:
    transaction_id: str
    timestamp: datetime | None
    sender: str | None
    receiver: str | None
    amount: float | None
    currency: str | None
    type: str | None
    related_by: str | None


@dataclass(frozen=True)
class Explanation:
    """Why one transaction scored as it did. Without a model, the model's fields are None."""

    transaction_id: str
    score: float | None
    threshold: float | None
    above_threshold: bool
    rules: list[str]
    waiting: bool  # Whether its follow-up period has not passed.
    model_hash: str | None
    alert: AlertSummary | None
    case: CaseOverview | None
    pattern: str | None
    reasons: list[str]
    base_log_odds: float | None
    families: list[FamilySummary]
    transactions: list[ListedTransaction]
    more_related: bool
    page: str | None  # The page that this call wrote.
