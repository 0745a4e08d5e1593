"""Resolve the id given to `explain` to an alert, a case, a subject and transactions."""

from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.alerts.history import TransactionHistory
from amlscore.alerts.parties import SIDES, PartyType, build_party_key
from amlscore.core.errors import InputError
from amlscore.core.warning_collector import RunLogger
from amlscore.scoring.state.store import ScoringState

log = RunLogger(__name__)

_MAX_SUBJECT_ROWS = 200  # The latest transactions of a subject without alerts that are scored.
_NO_ROWS = np.empty(0, np.int64)


class StoredAlert(NamedTuple):
    """Columns of the state's alerts. Format 1 lacks `top_timestamp`, `case_id` and `reasons`."""

    alert_id: str
    subject_type: str
    subject: str
    period_start: datetime
    period_end: datetime
    top_transaction_id: str
    top_timestamp: datetime | None
    keys: list[int]
    model_hash: str | None
    case_id: str | None
    reasons: list[str] | None


class Target(NamedTuple):
    """What to explain. `start` is the time of its earliest transaction, if that is known."""

    alert: StoredAlert | None = None
    case_id: str | None = None
    party: str | None = None
    start: datetime | None = None


class LocatedTarget(NamedTuple):
    target: Target
    candidate_rows: np.ndarray  # The highest-scoring of these is explained.
    flagged_rows: np.ndarray = _NO_ROWS


def find_stored_target(state: ScoringState, identifier: str) -> Target | None:
    """Return the target if `identifier` is the id of a retained alert or case."""
    alerts = state.alerts.filter(alert_id=identifier.upper())
    if alerts.height:
        return _build_alert_target(state, alerts)
    registry = state.registry
    case_id = pl.select(registry.resolve_merges(pl.lit(identifier.upper()))).item()
    cases = registry.cases.filter(case_id=case_id)
    if cases.is_empty():
        return None
    party = cases.select(build_party_key("primary_subject_type", "primary_subject")).item()
    alerts = state.alerts.filter(
        registry.resolve_merges(pl.col("case_id")) == case_id, build_party_key() == party
    )
    target = _build_alert_target(state, alerts) if alerts.height else Target(None, case_id, party)
    return target._replace(start=cases["period_start"].item())


def locate_rows(
    state: ScoringState,
    history: TransactionHistory,
    target: Target | None,
    identifier: str,
    output_directory: Path,
) -> LocatedTarget:
    """Find the rows of `target`, or else of `identifier` as a transaction id or as a subject."""
    if target:
        return _locate_stored(state, history, target)
    rows = _find_rows(history, pl.col("transaction_id") == identifier)
    if len(rows) > 1:
        log.warning("%d transactions have this id. The latest is explained.", len(rows))
    if len(rows):
        return LocatedTarget(Target(), rows[-1:])
    parties = _list_possible_parties(history, identifier)
    alerts = state.alerts.filter(build_party_key().is_in(parties))
    if alerts.height:
        return _locate_stored(state, history, _build_alert_target(state, alerts))
    for party in parties:
        accounts = history.directory.list_accounts(pl.Series([party]))["account"].implode()
        rows = _find_rows(history, pl.any_horizontal(pl.col(SIDES).is_in(accounts)))
        if len(rows):
            return LocatedTarget(Target(party=party), rows[-_MAX_SUBJECT_ROWS:])
    raise InputError(
        "ID is no transaction, customer or account in data.transactions, and no alert or case in "
        f"the state of {output_directory}. If the alert was written elsewhere, pass that "
        "directory as --out."
    )


def _build_alert_target(state: ScoringState, alerts: pl.DataFrame) -> Target:
    """Return the target of the latest of `alerts`."""
    alerts = alerts.with_columns(state.registry.resolve_merges(pl.col("case_id")))
    alert = StoredAlert(*alerts.select(StoredAlert._fields).row(-1))
    return Target(alert, alert.case_id, f"{alert.subject_type}:{alert.subject}", alert.period_start)


def _list_possible_parties(history: TransactionHistory, identifier: str) -> list[str]:
    """Return the party keys that `identifier` can mean, the most likely first."""
    party_type, _, name = identifier.partition(":")
    if party_type == PartyType.CUSTOMER:
        return [identifier]
    if party_type == PartyType.ACCOUNT:
        return history.directory.describe_accounts(pl.Series([name]))["party"].to_list()
    owners = history.directory.describe_accounts(pl.Series([identifier]))["party"]
    return [f"{PartyType.CUSTOMER}:{identifier}", *owners]


def _locate_stored(
    state: ScoringState, history: TransactionHistory, target: Target
) -> LocatedTarget:
    alert = target.alert
    if alert is None:
        members = state.registry.members.filter(case_id=target.case_id).drop_nulls("flagged_run")
        is_member = pl.col("key").is_in(members["key"].implode())
        is_member &= pl.col("timestamp").is_in(members["timestamp"].implode())
        located = LocatedTarget(target, _find_rows(history, is_member)[-_MAX_SUBJECT_ROWS:])
    else:
        is_in_period = pl.col("timestamp").is_between(alert.period_start, alert.period_end)
        keys = pl.Series(alert.keys, dtype=pl.UInt64).implode()
        flagged_rows = _find_rows(history, pl.col("key").is_in(keys) & is_in_period)
        located = LocatedTarget(target, _find_top_row(history, alert, is_in_period), flagged_rows)
    if not len(located.candidate_rows):
        name = f"alert {alert.alert_id}" if alert else target.case_id
        start = f", from {target.start.date()}," if target.start else ""
        raise InputError(
            f"The transactions of {name}{start} are not in data.transactions. Add their file to it."
        )
    return located


def _find_top_row(
    history: TransactionHistory, alert: StoredAlert, is_in_period: pl.Expr
) -> np.ndarray:
    """Return at most one row. Of transactions that share an id, it is the nearest in time."""
    matches = history.frame.filter(transaction_id=alert.top_transaction_id)
    if alert.top_timestamp is None:
        matches = matches.filter(is_in_period).sort("row", descending=True)
    else:
        matches = matches.filter(pl.col("timestamp").dt.date() == alert.top_timestamp.date())
        matches = matches.sort((pl.col("timestamp") - alert.top_timestamp).abs(), "row")
    return matches.select("row").head(1).collect().to_series().to_numpy()


def _find_rows(history: TransactionHistory, predicate: pl.Expr) -> np.ndarray:
    return history.frame.filter(predicate).select("row").collect().to_series().sort().to_numpy()
