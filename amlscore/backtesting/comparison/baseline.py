"""`backtest --baseline-alerts`: the alerts of another system, as a benchmark for the models."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from amlscore.alerts.parties import (
    PartyType,
    build_party_key,
    extract_party_id,
    extract_party_type,
)
from amlscore.backtesting.periods import ScoredPeriod
from amlscore.core.errors import InputError
from amlscore.core.warning_collector import RunLogger
from amlscore.evaluation.baseline_comparison import BaselineComparison, compare_with_baseline
from amlscore.ingest.reference_tables.reader import ReferenceColumn, read_reference_table
from amlscore.ingest.settings import DataSettings
from amlscore.training.labeled_data import LabeledData
from amlscore.training.subjects.bags import CaseBags

log = RunLogger(__name__)

_OPTION = "--baseline-alerts"
# A row's subject is in the first of these columns that has a value.
_SUBJECT_COLUMNS = ("subject", "customer", "account")


def read_baseline_alerts(path: Path, data: LabeledData, settings: DataSettings) -> pl.DataFrame:
    """Return the distinct `subject_type`, `subject` and `date` of the alerts in the file `path`.

    An account stands for its customer, if it has one. Raises InputError for a row without a
    subject or a date.
    """
    columns = {name: ReferenceColumn(name, "key", required=False) for name in _SUBJECT_COLUMNS}
    columns["date"] = ReferenceColumn("date", "time", required=False)
    frame = read_reference_table(path, columns, settings, _OPTION)
    subject_columns = [name for name in _SUBJECT_COLUMNS if name in frame.columns]
    if not subject_columns or "date" not in frame.columns:
        raise InputError(
            f"{path} ({_OPTION}) needs a column named date, and one named subject, customer or "
            "account. Rename its columns."
        )
    may_be_customer = pl.any_horizontal(
        False, *(pl.col(name).is_not_null() for name in subject_columns if name != "account")
    )
    frame = frame.select(
        "line",
        pl.col("date").dt.date(),
        account=pl.coalesce(subject_columns),
        may_be_customer=may_be_customer,
    ).filter(pl.any_horizontal(pl.col("account", "date").is_not_null()))
    if len(incomplete := frame.filter(pl.any_horizontal(pl.col("account", "date").is_null()))):
        raise InputError(
            f"{path}, line {incomplete['line'][0]}: the subject or the date is empty. "
            "Complete or remove the line."
        )
    party = pl.col("party")
    if data.accounts is not None and data.accounts.has_customers:
        customers = data.accounts.frame["customer"].implode()
        is_customer = pl.col("account").is_in(customers) & pl.col("may_be_customer")
        party = (
            pl.when(is_customer).then(f"{PartyType.CUSTOMER}:" + pl.col("account")).otherwise(party)
        )
    return (
        frame.join(data.party_directory.describe_accounts(frame["account"]), on="account")
        .select("date", subject_type=extract_party_type(party), subject=extract_party_id(party))
        .unique()
    )


def evaluate_baseline(
    alerts: pl.DataFrame,
    data: LabeledData,
    periods: Sequence[ScoredPeriod],
    subject_scores: pl.DataFrame,
) -> BaselineComparison:
    """Compare `alerts`, a result of `read_baseline_alerts`, with `subject_scores` in `periods`.

    In each period, a subject whose case was already known counts for neither system, unless it has
    a new case there. Otherwise a model would be credited for remembering its training data.
    """
    period_alerts = []
    period_scores = []
    positives = []
    for period in periods:
        if not period.rows:
            continue
        cases = period.evaluate_subjects(data).cases.select("subject_type", "subject", "case")
        known_parties = CaseBags.from_labels(data, period.start).lines["party"]
        is_known = build_party_key().is_in(known_parties.implode())
        is_positive = build_party_key().is_in(cases.select(build_party_key()).to_series().implode())
        is_compared = period.contains_date("date") & (is_positive | ~is_known)
        period_alerts.append(alerts.filter(is_compared))
        period_scores.append(subject_scores.filter(is_compared))
        positives.append(cases)
    comparison = compare_with_baseline(
        pl.concat(period_alerts), pl.concat(period_scores), pl.concat(positives).unique()
    )
    if comparison.unscored_count == comparison.alert_count:
        raise InputError(
            f"No alert in {_OPTION} from {periods[0].start.date()} to {periods[-1].end.date()} is "
            "on a subject with transactions in that period. Check its dates, and that its ids are "
            "those of the transactions or of the accounts table, leading zeros included."
        )
    if comparison.unscored_count:
        log.warning(
            "%s of the %s alerts in %s are on subjects with no transaction between the start of "
            "the backtest and the alert. They have no subject score, and are never dropped.",
            f"{comparison.unscored_count:,}",
            f"{comparison.alert_count:,}",
            _OPTION,
        )
    return comparison
