"""The statistics of the input that `amlscore check` reports. Field names are its JSON keys."""

from datetime import timedelta
from itertools import pairwise
from typing import TypedDict

import polars as pl

from amlscore.ingest.amount_totals import AmountTotalsJson, compute_totals
from amlscore.ingest.current_time import DayCount
from amlscore.ingest.parsing.currencies import list_currency_codes
from amlscore.ingest.reference_tables.accounts import Accounts
from amlscore.ingest.row_accounting import RowAccountingJson
from amlscore.ingest.transactions import Transactions
from amlscore.runtime.segmented_table import SegmentedTable

_MAX_LISTED_CODES = 10
_ONE_DAY = timedelta(days=1)


class InputPeriod(TypedDict):
    start: str
    end: str
    days: int


class DateGap(TypedDict):
    first: str
    last: str
    days: int


class RejectSummary(TypedDict):
    reason: str
    file: str  # of the first row with this reason
    line: int
    rows: int


class AccountSummary(TypedDict):
    count: int
    one_sided_rows: int
    not_in_table: int | None  # None without an accounts table


class InputReconciliation(RowAccountingJson):
    kept: AmountTotalsJson


class InputSummary(TypedDict):
    files: int
    rows: int
    period: InputPeriod | None
    gaps: list[DateGap]
    reconciliation: InputReconciliation
    rejects: list[RejectSummary]
    accounts: AccountSummary
    columns: list[str]
    extra_features: int


def summarize_input(transactions: Transactions, accounts: Accounts | None) -> InputSummary:
    """Return the statistics of the non-empty `transactions`. They contain no customer data."""
    table = transactions.table
    has_timestamps = "timestamp" in transactions.fields
    return InputSummary(
        files=len(transactions.files),
        rows=len(table),
        period=_summarize_period(table) if has_timestamps else None,
        gaps=_find_date_gaps(transactions.day_counts) if has_timestamps else [],
        reconciliation=InputReconciliation(
            **transactions.row_accounting.to_json(), kept=compute_totals(table.scan()).to_json()
        ),
        rejects=_summarize_rejects(transactions.rejects),
        accounts=_summarize_accounts(table, accounts),
        columns=sorted(transactions.fields),
        extra_features=len(transactions.extra_names),
    )


def describe_suspicious_values(
    transactions: Transactions, accounts: Accounts | None, summary: InputSummary
) -> list[str]:
    """Return warnings on unknown currency codes, and on a table of `accounts` that lacks most."""
    warnings = []
    if unknown_codes := _find_unknown_currencies(transactions.table):
        codes = ", ".join(repr(code[:20]) for code in unknown_codes[:_MAX_LISTED_CODES])
        warnings.append(
            f"{len(unknown_codes):,} currency codes are unknown to ISO 4217: {codes}. Each is "
            "treated as a separate currency. Correct misspelled ones in data.derived_columns."
        )
    if accounts is None:
        return warnings
    account_count = summary["accounts"]["count"]
    missing_count = summary["accounts"]["not_in_table"] or 0
    ledger_accounts = transactions.list_ledger_accounts()
    if ledger_accounts is not None:  # the counterparties may be at other banks
        account_count = len(ledger_accounts)
        missing_count = ledger_accounts.to_frame().join(accounts.frame, "account", "anti").height
    if 2 * missing_count > account_count:
        warnings.append(
            f"{missing_count:,} of the {account_count:,} accounts in the transactions are not in "
            "the accounts table. Unless they are at other banks, check data.accounts.columns."
            "account, and that both files write accounts in the same format, with leading zeros."
        )
    return warnings


def _find_unknown_currencies(table: SegmentedTable) -> list[str]:
    """Return none if the files identify most currencies by name or by number."""
    counts = table.scan().group_by("currency").len().drop_nulls().collect()
    code_count = counts.filter(pl.col("currency").str.contains(r"^[A-Z]{3}$"))["len"].sum()
    if 2 * code_count <= counts["len"].sum():
        return []
    return sorted(set(counts["currency"]) - set(list_currency_codes()))


def _summarize_period(table: SegmentedTable) -> InputPeriod:
    start = table.read(["timestamp"], 0, 1).item()
    end = table.read(["timestamp"], len(table) - 1).item()
    day_count = (end.date() - start.date()).days + 1
    return InputPeriod(start=start.isoformat(), end=end.isoformat(), days=day_count)


def _find_date_gaps(day_counts: list[DayCount]) -> list[DateGap]:
    """Return the ranges of days without a row, the longest first."""
    days = [entry.day for entry in day_counts]
    gaps = [
        DateGap(first=str(day + _ONE_DAY), last=str(next_day - _ONE_DAY), days=day_count)
        for day, next_day in pairwise(days)
        if (day_count := (next_day - day).days - 1)
    ]
    return sorted(gaps, key=lambda gap: -gap["days"])


def _summarize_rejects(rejects: pl.DataFrame) -> list[RejectSummary]:
    groups = rejects.group_by("reason", maintain_order=True).agg(pl.first("file", "line"), pl.len())
    groups = groups.sort("len", descending=True, maintain_order=True)
    return [
        RejectSummary(reason=reason, file=file, line=line, rows=row_count)
        for reason, file, line, row_count in groups.rows()
    ]


def _summarize_accounts(table: SegmentedTable, accounts: Accounts | None) -> AccountSummary:
    sides = [table.scan().select(account=side).unique() for side in ("sender", "receiver")]
    parties = pl.concat(sides).unique().drop_nulls().collect()
    is_one_sided = pl.col("sender").is_null() | pl.col("receiver").is_null()
    return AccountSummary(
        count=parties.height,
        one_sided_rows=table.scan().filter(is_one_sided).select(pl.len()).collect().item(),
        not_in_table=parties.join(accounts.frame, "account", "anti").height if accounts else None,
    )
