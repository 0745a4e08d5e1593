"""Everything that is reported about one case, as typed records."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

import polars as pl

from amlscore.alerts.cases.registry import CaseRegistry
from amlscore.alerts.cases.summary import CaseSummary
from amlscore.alerts.history import IDENTITY_COLUMNS, TransactionHistory
from amlscore.alerts.parties import build_party_key, is_subject
from amlscore.alerts.reasoning.text import CurrencyTotal, format_number

_MONTH = timedelta(days=30)
_MAX_ACTIVITY_PERIOD = timedelta(days=365)
_ATTRIBUTE_PREFIX = "attribute:"


class CaseTransaction(NamedTuple):
    transaction_id: str
    timestamp: datetime
    sender: str | None
    receiver: str | None
    sender_party: str | None
    receiver_party: str | None
    sender_country: str | None
    receiver_country: str | None
    amount: float | None
    currency: str | None
    type: str | None
    score: float | None
    flagged_run: str | None  # None for a related transaction.
    related_by: str | None


class SubjectAlert(NamedTuple):
    alert_id: str
    case_id: str | None
    run: str
    period_end: datetime
    score: float
    held_back: str | None
    status: str | None  # The disposition of the alert, or else of its case.
    reasons: list[str] | None  # None for an alert from before reasons were stored.


class MonthlyActivity(NamedTuple):
    """The mean over 30 days, in one direction."""

    payment_count: float
    totals: list[CurrencyTotal]


class CaseParty(NamedTuple):
    party: str
    role: str
    accounts: list[str]
    countries: list[str]
    is_subject: bool
    attributes: dict[str, list[str]]  # The distinct values over `accounts`, by attribute.
    monthly_in: MonthlyActivity | None
    monthly_out: MonthlyActivity | None
    alerts: list[SubjectAlert]  # Of this case and of others, the latest first.


@dataclass(frozen=True)
class CaseDetails:
    """One case. `parties` are ordered by involvement, and `transactions` by time.

    `activity_period` is the period behind the monthly activity, or None if the loaded history is
    shorter than 30 days. `merged_case_ids` are the cases that were merged into this one.
    A case that `explain` groups around an unflagged transaction has an empty `first_run`, and
    `unpublished_reasons` in place of alerts.
    """

    case_id: str
    score: float | None
    pattern: str | None
    primary_party: str
    first_run: str
    last_run: str
    status: str | None
    merged_case_ids: list[str]
    has_timestamps: bool
    activity_period: tuple[datetime, datetime] | None
    parties: list[CaseParty]
    transactions: list[CaseTransaction]
    unpublished_reasons: list[str] = field(default_factory=list)

    @property
    def flag_label(self) -> str:
        """The word for the transactions from which the case was grouped."""
        return "flagged" if self.first_run else "selected"


def iterate_case_details(
    cases: pl.DataFrame,
    members: pl.DataFrame,
    summary: CaseSummary,
    alerts: pl.DataFrame,
    registry: CaseRegistry,
    history: TransactionHistory,
) -> Iterator[CaseDetails]:
    """Yield the details of each of `cases`, in their order.

    Args:
        cases: The cases to describe, with the columns of `CASE_SCHEMA`.
        members: The transactions of at least those cases, with their parties, in time order.
        summary: The summary of `members`.
        alerts: All retained alerts: `subject_type`, `subject` and the fields of `SubjectAlert`.
        registry: All retained cases.
        history: The loaded transactions.
    """
    parties = summary.parties.join(cases, on="case_id", how="semi", maintain_order="left")
    subjects = parties.filter(is_subject(pl.col("party")))["party"].unique()
    activity_period, activities = _compute_monthly_activity(subjects, registry, history)
    attributes = _read_attributes(parties["accounts"].explode(), history)
    primary_parties = cases.select(build_party_key("primary_subject_type", "primary_subject"))
    subject_alerts = _group_alerts(alerts, pl.concat([subjects, primary_parties.to_series()]))
    no_activity = MonthlyActivity(0.0, []) if activity_period else None

    case_parties = defaultdict(list)
    columns = (
        "case_id",
        "party",
        "role",
        "accounts",
        "countries",
        is_subject(pl.col("party")).alias("is_subject"),
    )
    for case_id, party, role, accounts, countries, is_alertable in parties.select(
        columns
    ).iter_rows():
        default = no_activity if is_alertable else None
        case_parties[case_id].append(
            CaseParty(
                party=party,
                role=role,
                accounts=accounts,
                countries=countries,
                is_subject=is_alertable,
                attributes=_merge_attributes([attributes.get(name, {}) for name in accounts]),
                monthly_in=activities.get((party, False), default),
                monthly_out=activities.get((party, True), default),
                alerts=subject_alerts.get(party, []),
            )
        )
    merged = (
        registry.cases.drop_nulls("merged_into")
        .group_by("merged_into")
        .agg(pl.col("case_id").sort())
    )
    merged_ids = dict(merged.iter_rows())
    selected = members.join(cases, on="case_id", how="semi", maintain_order="left")
    transactions = selected.select("case_id", *CaseTransaction._fields).partition_by(
        "case_id", as_dict=True, include_key=False
    )
    for case, primary_party in zip(
        cases.iter_rows(named=True), primary_parties.to_series(), strict=True
    ):
        case_id = case["case_id"]
        listed = case_parties[case_id]
        if all(party.party != primary_party for party in listed):  # A transaction is the subject.
            own_alerts = subject_alerts.get(primary_party, [])
            listed.append(CaseParty(primary_party, "", [], [], True, {}, None, None, own_alerts))
        yield CaseDetails(
            case_id=case_id,
            score=case["score"],
            pattern=case["pattern"],
            primary_party=primary_party,
            first_run=case["first_run"],
            last_run=case["last_run"],
            status=case["status"],
            merged_case_ids=merged_ids.get(case_id, []),
            has_timestamps=history.has_timestamps,
            activity_period=activity_period,
            parties=sorted(listed, key=lambda party: party.party != primary_party),
            transactions=list(map(CaseTransaction._make, transactions[case_id,].iter_rows())),
        )


def _group_alerts(alerts: pl.DataFrame, parties: pl.Series) -> dict[str, list[SubjectAlert]]:
    selected = (
        alerts.with_columns(party=build_party_key())
        .filter(pl.col("party").is_in(parties.implode()))
        .sort("run", "period_end", "alert_id", descending=True)
    )
    grouped = defaultdict(list)
    for party, *values in selected.select("party", *SubjectAlert._fields).iter_rows():
        grouped[party].append(SubjectAlert(*values))
    return grouped


def _read_attributes(accounts: pl.Series, history: TransactionHistory) -> dict[str, dict[str, str]]:
    """Return the attributes that each of `accounts` has, as text."""
    table = history.directory.accounts
    columns = [] if table is None else [c for c in table.columns if c.startswith(_ATTRIBUTE_PREFIX)]
    if table is None or not columns:
        return {}
    rows = table.filter(pl.col("account").is_in(accounts.implode())).select("account", *columns)
    return {
        account: {
            column.removeprefix(_ATTRIBUTE_PREFIX): (
                format_number(value, 7) if isinstance(value, float) else str(value)
            )
            for column, value in zip(columns, values, strict=True)
            if value is not None
        }
        for account, *values in rows.iter_rows()
    }


def _merge_attributes(accounts: list[dict[str, str]]) -> dict[str, list[str]]:
    merged = defaultdict(set)
    for attributes in accounts:
        for name, value in attributes.items():
            merged[name].add(value)
    return {name: sorted(values) for name, values in merged.items()}


def _compute_monthly_activity(
    subjects: pl.Series, registry: CaseRegistry, history: TransactionHistory
) -> tuple[tuple[datetime, datetime] | None, dict[tuple[str, bool], MonthlyActivity]]:
    """Return the period, and each subject's activity in it by (party, is_outgoing).

    The flagged transactions in `registry` are excluded, so that a scheme is not its own baseline.
    """
    end = history.end
    if history.start is None or end is None or end - history.start < _MONTH:
        return None, {}
    start = end - min(end - history.start, _MAX_ACTIVITY_PERIOD)
    month_count = (end - start) / _MONTH
    accounts = history.directory.list_accounts(subjects)
    flagged = registry.members.drop_nulls("flagged_run").select(IDENTITY_COLUMNS)
    amount = pl.col("base_amount" if history.base_currency else "amount").abs()
    currency = pl.lit(history.base_currency) if history.base_currency else pl.col("currency")
    totals = (
        history.scan_postings(accounts["account"])
        .filter(pl.col("timestamp").is_between(start, end))
        .join(flagged.lazy(), on=IDENTITY_COLUMNS, how="anti")
        .join(accounts.lazy(), on="account")
        .group_by("party", "is_outgoing", currency.alias("currency"))
        .agg(count=pl.len(), total=amount.sum())
        .sort("count", "currency", descending=[True, False])
        .group_by("party", "is_outgoing")
        .agg(pl.sum("count") / month_count, "currency", pl.col("total") / month_count)
        .collect()
    )
    activities = {
        (party, is_outgoing): MonthlyActivity(count, list(zip(currencies, amounts, strict=True)))
        for party, is_outgoing, count, currencies, amounts in totals.iter_rows()
    }
    return (start, end), activities
