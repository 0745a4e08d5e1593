"""The case page: one self-contained HTML file for each case."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from amlscore.alerts.alert_tables import PAGE_DIRECTORY
from amlscore.alerts.cases.details import (
    CaseDetails,
    CaseParty,
    CaseTransaction,
    MonthlyActivity,
)
from amlscore.alerts.cases.narrative import format_transaction_totals, write_narrative
from amlscore.alerts.parties import split_party_key
from amlscore.alerts.reasoning.query import format_party
from amlscore.alerts.reasoning.text import (
    format_count,
    format_date,
    format_mean_money,
    format_money,
    format_period,
    join_phrases,
    sum_by_currency,
)
from amlscore.core.atomic_files import check_replaceable
from amlscore.reports.html import case_diagram, case_timeline
from amlscore.reports.html.renderer import render_template

# A page stays quick to open and to print. The files of the run hold every row.
_MAX_TRANSACTIONS = 1_000
_MAX_PARTIES = 200
_MAX_ALERTS_PER_SUBJECT = 5
_MAX_LISTED_VALUES = 4
_PAGE_SIGNATURE = re.compile(rb"Content-Security-Policy.*?\.narrative \{", re.DOTALL)


class _PartyRow(NamedTuple):
    party: CaseParty
    name: str
    party_type: str
    received: str
    sent: str
    monthly_in: str
    monthly_out: str


def get_page_path(case_id: str) -> Path:
    """Return the path of a case's page, relative to its run's directory."""
    return Path(PAGE_DIRECTORY, f"{case_id}.html")


def check_page_destination(path: Path) -> None:
    """Raise ConfigError if `path` is unwritable, or exists and is no case page."""
    check_replaceable(path, _PAGE_SIGNATURE, "a case page")


def write_case_pages(run_directory: Path, cases: Iterable[CaseDetails]) -> None:
    (run_directory / PAGE_DIRECTORY).mkdir(mode=0o700)
    for case in cases:
        (run_directory / get_page_path(case.case_id)).write_bytes(render_case_page(case))


def render_case_page(case: CaseDetails, note: str = "") -> bytes:
    """Return the page of `case` in UTF-8. `note` is shown above the content, if given."""
    flagged = [item for item in case.transactions if item.flagged_run]
    transactions = case.transactions
    if len(transactions) > _MAX_TRANSACTIONS:
        transactions = flagged[-_MAX_TRANSACTIONS:]
    totals = sum_by_currency((item.currency, item.amount) for item in flagged)
    timeline = case_timeline.build_timeline(case)
    needs_chart = case.has_timestamps and timeline is None
    return render_template(
        "case.html",
        case=case,
        warnings=[note] if note else [],
        subject_name=format_party(case.primary_party, capitalize=True),
        flagged=flagged,
        period=format_period(flagged[0].timestamp, flagged[-1].timestamp),
        totals=totals,
        narrative=write_narrative(case),
        diagram=case_diagram.build_flow_diagram(case),
        timeline=timeline,
        activity_chart=case_timeline.build_activity_chart(case) if needs_chart else None,
        timeline_width=case_timeline.WIDTH,
        timeline_left=case_timeline.LEFT,
        parties=_build_party_rows(case),
        max_alerts=_MAX_ALERTS_PER_SUBJECT,
        transactions=transactions,
        format_count=format_count,
        format_date=format_date,
        format_money=format_money,
        format_owner=_format_owner,
        format_values=lambda values: join_phrases(values, _MAX_LISTED_VALUES),
    )


def _build_party_rows(case: CaseDetails) -> list[_PartyRow]:
    received = defaultdict(list)
    sent = defaultdict(list)
    for item in case.transactions:
        received[item.receiver_party].append(item)
        sent[item.sender_party].append(item)
    rows = []
    for party in case.parties[:_MAX_PARTIES]:
        party_type, name = split_party_key(party.party)
        rows.append(
            _PartyRow(
                party=party,
                name=name,
                party_type=party_type,
                received=_format_payments(received[party.party]),
                sent=_format_payments(sent[party.party]),
                monthly_in=_format_monthly(party.monthly_in),
                monthly_out=_format_monthly(party.monthly_out),
            )
        )
    return rows


def _format_payments(transactions: list[CaseTransaction]) -> str:
    if not transactions:
        return ""
    return f"{format_transaction_totals(transactions)} ({len(transactions):,})".lstrip()


def _format_monthly(activity: MonthlyActivity | None) -> str:
    if activity is None:
        return ""
    if not activity.totals:
        return "nothing"
    currency, amount = activity.totals[0]
    others = " and other currencies" if len(activity.totals) > 1 else ""
    count = activity.payment_count
    number = f"{count:,.0f}" if count >= 10 else f"{count:.2g}"
    return f"{format_mean_money(amount, currency)}{others} ({number})"


def _format_owner(account: str | None, party: str | None, country: str | None) -> str:
    """Return the customer and the country of `account`, as far as they are known."""
    party_id = party and split_party_key(party)[1]
    return ", ".join(filter(None, [party_id if party_id != account else None, country]))
