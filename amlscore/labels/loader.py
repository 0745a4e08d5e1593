"""Transaction labels, subject cases, and the time at which each became known."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple, TypedDict

import numpy as np
import polars as pl

from amlscore.core.errors import ConfigError, MissingLabelsError
from amlscore.core.time_units import ONE_MICROSECOND
from amlscore.core.warning_collector import RunLogger
from amlscore.ingest.reference_tables.accounts import Accounts
from amlscore.ingest.settings import DataSettings
from amlscore.ingest.transactions import Transactions
from amlscore.labels.case_files import (
    LINE_SCHEMA,
    Status,
    extend_to_end_of_day,
    format_location,
    read_case_lines,
)
from amlscore.labels.case_matching import (
    match_account_lines,
    match_transaction_lines,
    select_first_confirmed,
)
from amlscore.labels.case_resolution import PublishedAlertsReader, resolve_case_lines
from amlscore.labels.settings import CaseSettings, LabelSettings, Side
from amlscore.runtime.segmented_table import SegmentedTable

log = RunLogger(__name__)

# Plain integers, because they are compared with int8 arrays.
POSITIVE = 1
NEGATIVE = 0
UNKNOWN = -1

_DETAIL_TYPES = {"known_at": pl.Datetime("us"), "case_id": pl.String(), "typology": pl.String()}
_MAX_LOGGED_LINES = 10
_MAX_SUMMARY_LINES = 1000


class Confirmations(NamedTuple):
    row_indices: np.ndarray
    known_at: np.ndarray  # datetime64, later than each row's own timestamp


class LabelSummary(TypedDict):
    """The keys are those of `--json` and of the report JSON. Counts are of rows unless noted."""

    positive: int
    negative: int
    unknown: int
    immature: int
    rate: float | None
    subjects: int  # with a confirmed case that does not say which transactions
    covered: int  # by those cases
    cases: int  # distinct ids
    unmatched_cases: int  # lines
    unmatched_lines: list[int]


@dataclass(frozen=True)
class Labels:
    """A confirmed case on a subject labels no transaction: it is in `subject_lines` alone."""

    values: np.ndarray  # int8 (row,): POSITIVE, NEGATIVE or UNKNOWN
    cases: pl.DataFrame  # row, case_id and typology of the positive rows
    # The lines on accounts and customers, as `ResolvedLines.by_account`. `needs_inference` marks
    # those that are confirmed, and cover transactions but no positive one.
    subject_lines: pl.DataFrame
    side: Side
    covered_rows: np.ndarray  # the rows of confirmed subject cases that are not positive
    cleared: pl.DataFrame  # row and known_at of the reviewed negatives
    # The input of the features on earlier cases, matured or not. None if no label has a date.
    confirmed: Confirmations | None
    unmatched_cases: pl.DataFrame  # path, sheet, line, case_id
    delay: timedelta
    immature_count: int  # the last rows, which are too recent for a label
    _table: SegmentedTable = field(repr=False)

    @property
    def needs_inference(self) -> bool:
        """Whether training must infer the laundering transactions of some subject cases."""
        return self.subject_lines["needs_inference"].any()

    @property
    def supports_case_features(self) -> bool:
        """Whether `confirmed` exists, and holds no row that is only covered by a subject's case."""
        if self.confirmed is None or self.needs_inference:
            return False
        return not np.isin(self.covered_rows, self.confirmed.row_indices).any()

    def get_labels_as_of(self, timestamp: datetime) -> np.ndarray:
        """Return `values` as the bank had them at `timestamp`.

        A row that was confirmed later is negative. Excluding it instead would clean the negatives
        with knowledge from the future.
        """
        values = self.values.copy()
        values[self._table.search_sorted("timestamp", timestamp - self.delay, after=True) :] = (
            UNKNOWN
        )
        if self.confirmed is not None:
            later = self.confirmed.row_indices[self.confirmed.known_at > np.datetime64(timestamp)]
            values[later] = np.minimum(values[later], NEGATIVE)
        if self._has_dated_negatives():
            is_later = (extend_to_end_of_day("known_at") > timestamp).fill_null(False)
            for start, segment in self._table.iter_segments(["known_at"]):
                mask = segment.select(is_later).to_series().to_numpy()
                values[start : start + segment.height][mask] = UNKNOWN
        return values

    def select_subject_lines(self, as_of: datetime | None = None) -> pl.DataFrame:
        """Return the `subject_lines` that were known at `as_of`. Undated lines always were."""
        if as_of is None:
            return self.subject_lines
        known_at = pl.coalesce("known_at", pl.coalesce("opened_at", "end", "start") + self.delay)
        return self.subject_lines.filter((known_at <= as_of).fill_null(True))

    def select_cleared_rows(self, as_of: datetime | None = None) -> np.ndarray:
        """Return the sorted indices of the rows that a review had cleared by `as_of`."""
        is_known = (pl.col("known_at") <= (as_of or datetime.max)).fill_null(True)
        return self.cleared.filter(is_known)["row"].to_numpy()

    def summarize(self) -> LabelSummary:
        lines = self.subject_lines.filter("needs_inference")
        covered_rows = self.covered_rows if lines.height else self.covered_rows[:0]
        covered_values = self.values[covered_rows]
        positive_count = int(np.count_nonzero(self.values == POSITIVE))
        negative_count = int(np.count_nonzero(self.values == NEGATIVE))
        unknown_count = len(self.values) - positive_count - negative_count - self.immature_count
        negative_count -= int(np.count_nonzero(covered_values == NEGATIVE))
        labeled_count = positive_count + negative_count
        return LabelSummary(
            positive=positive_count,
            negative=negative_count,
            unknown=unknown_count,
            immature=self.immature_count,
            rate=positive_count / labeled_count if labeled_count and not lines.height else None,
            subjects=lines.select("subject_type", "subject").n_unique(),
            covered=len(covered_rows),
            cases=pl.concat([self.cases["case_id"], lines["case_id"]]).drop_nulls().n_unique(),
            unmatched_cases=self.unmatched_cases.height,
            unmatched_lines=self.unmatched_cases["line"].head(_MAX_SUMMARY_LINES).to_list(),
        )

    def _has_dated_negatives(self) -> bool:
        """If every negative has a date, a row is unknown before its date, and not negative."""
        if "known_at" not in self._table.scan().collect_schema():
            return False
        for start, segment in self._table.iter_segments(["known_at"]):
            is_negative = self.values[start : start + segment.height] == NEGATIVE
            if (is_negative & segment["known_at"].is_null().to_numpy()).any():
                return False
        return True


def load_labels(
    transactions: Transactions,
    settings: LabelSettings,
    data: DataSettings,
    accounts: Accounts | None = None,
    read_published_alerts: PublishedAlertsReader | None = None,
) -> Labels:
    """Combine the label column and the case files.

    Lines that go by an alert_id or a case_id count only with `read_published_alerts`.
    """
    _check_sources(transactions, settings)
    return _combine_sources(transactions, settings, data, accounts, read_published_alerts)


def build_unknown_labels(transactions: Transactions, data: DataSettings) -> Labels:
    """Return labels in which every row is unknown. `transactions` must have no label column."""
    labels = _combine_sources(transactions, LabelSettings(), data, None, None)
    labels.values[:] = UNKNOWN
    return labels


def _combine_sources(
    transactions: Transactions,
    settings: LabelSettings,
    data: DataSettings,
    accounts: Accounts | None,
    read_published_alerts: PublishedAlertsReader | None,
) -> Labels:
    has_timestamps = "timestamp" in transactions.fields
    case_settings = settings.cases or CaseSettings.model_construct()
    lines = read_case_lines(settings.cases, data) if settings.cases else LINE_SCHEMA.to_frame()
    lines = lines.with_row_index("line_index")
    resolved = resolve_case_lines(
        lines, case_settings, accounts, read_published_alerts, has_timestamps
    )
    is_cleared = pl.col("status") == Status.CLEARED
    by_transaction = match_transaction_lines(
        transactions, resolved.by_transaction.filter(~is_cleared)
    )
    by_account = match_account_lines(
        transactions, resolved.by_account.filter(~is_cleared), case_settings.side
    )
    matches = select_first_confirmed(pl.concat([by_transaction, by_account.rows]))
    cleared = _match_cleared_lines(
        transactions,
        resolved.by_transaction.filter(is_cleared),
        resolved.by_account.filter(is_cleared),
        settings.delay,
    ).join(matches, on="row", how="anti", maintain_order="left")

    values = _read_label_values(transactions, by_transaction, matches, cleared["row"].to_numpy())
    positive_rows = np.flatnonzero(values == POSITIVE)
    confirmed_rows = matches.filter("is_confirmed")["row"].to_numpy()
    covered_rows = confirmed_rows[values[confirmed_rows] != POSITIVE]
    matched_indices = by_account.find_covering_lines(by_account.rows["row"].to_numpy())
    needs_inference = (
        (pl.col("status") == Status.CONFIRMED)
        & pl.col("line_index").is_in(by_account.find_covering_lines(covered_rows).implode())
        & ~pl.col("line_index").is_in(by_account.find_covering_lines(positive_rows).implode())
    )

    confirmed = None
    is_dated = "known_at" in transactions.fields or lines["has_known_at"].any()
    if has_timestamps and (is_dated or settings.delay):
        reported_rows = covered_rows
        if "label" in transactions.fields:
            reported_rows = covered_rows[values[covered_rows] == UNKNOWN]
        details = _read_details(np.union1d(positive_rows, reported_rows), transactions, matches)
        confirmed = _compute_confirmations(details, settings.delay)

    # Rows dated ahead of the data get no label, so that no period extends to their dates.
    current_count = len(transactions.table) - len(transactions.stray_rows)
    mature_count = min(_count_mature_rows(transactions, settings), current_count)
    # Immature positives are excluded too: without their negatives, they would inflate the rate.
    values[mature_count:] = UNKNOWN
    positives = _read_details(positive_rows[positive_rows < mature_count], transactions, matches)

    accounted = pl.concat([by_transaction["line_index"], matched_indices, resolved.ignored_indices])
    unmatched = lines.filter(~is_cleared, ~pl.col("line_index").is_in(accounted.implode()))
    _log_unmatched_lines(unmatched, transactions)
    return Labels(
        values=values,
        cases=positives.select("row", "case_id", "typology"),
        subject_lines=resolved.by_account.with_columns(needs_inference=needs_inference),
        side=case_settings.side,
        covered_rows=covered_rows,
        cleared=cleared.filter(pl.Series(values[cleared["row"].to_numpy()] != POSITIVE)),
        confirmed=confirmed,
        unmatched_cases=unmatched.select("path", "sheet", "line", "case_id"),
        delay=settings.delay,
        immature_count=current_count - mature_count,
        _table=transactions.table,
    )


def _check_sources(transactions: Transactions, settings: LabelSettings) -> None:
    if "label" not in transactions.fields and settings.cases is None:
        raise MissingLabelsError(
            "There are no labels to learn from. Name the column that marks laundering "
            "under data.columns.label, or a case file under labels.cases. Without any labels, "
            "run `amlscore train --unsupervised`."
        )
    if "timestamp" not in transactions.fields and (settings.delay or settings.extracted_at):
        raise ConfigError(
            "labels.delay and labels.extracted_at need the time of each transaction. "
            "Name its column under data.columns.timestamp."
        )


def _match_cleared_lines(
    transactions: Transactions,
    transaction_lines: pl.DataFrame,
    account_lines: pl.DataFrame,
    delay: timedelta,
) -> pl.DataFrame:
    """Return `row` and the earliest `known_at`, sorted by row."""
    known_at = pl.coalesce("known_at", pl.coalesce("opened_at", "end") + delay)
    matches = [
        match_transaction_lines(transactions, transaction_lines.with_columns(known_at)),
        match_account_lines(transactions, account_lines.with_columns(known_at), "either").rows,
    ]
    return pl.concat(matches).group_by("row").agg(pl.col("known_at").min()).sort("row")


def _read_label_values(
    transactions: Transactions,
    by_transaction: pl.DataFrame,
    matches: pl.DataFrame,
    cleared_rows: np.ndarray,
) -> np.ndarray:
    """A label column takes precedence. Lines fill its blanks, and an open case is not negative."""
    values = np.full(len(transactions.table), NEGATIVE, np.int8)
    confirmed_rows = by_transaction.filter("is_confirmed")["row"].unique().to_numpy()
    if "label" in transactions.fields:
        for start, segment in transactions.table.iter_segments(["label"]):
            labels = segment["label"].cast(pl.Int8).fill_null(UNKNOWN)
            values[start : start + segment.height] = labels.to_numpy()
        values[cleared_rows] = np.maximum(values[cleared_rows], NEGATIVE)
        is_overridden = values[confirmed_rows] == NEGATIVE
        confirmed_rows = confirmed_rows[~is_overridden]
        if is_overridden.any():
            log.warning(
                "%s transactions are in a confirmed case but labelled as not laundering. The "
                "label column decides: set data.columns.label to null to use the cases alone.",
                f"{is_overridden.sum():,}",
            )
    open_rows = matches.filter(~pl.col("is_confirmed"))["row"].to_numpy()
    values[open_rows[values[open_rows] == NEGATIVE]] = UNKNOWN
    values[confirmed_rows] = POSITIVE
    return values


def _count_mature_rows(transactions: Transactions, settings: LabelSettings) -> int:
    if not transactions.current_time or not (settings.delay or settings.extracted_at):
        return len(transactions.table)
    end = (settings.extracted_at or transactions.current_time) - settings.delay
    return transactions.table.search_sorted("timestamp", end, after=True)


def _read_details(
    row_indices: np.ndarray, transactions: Transactions, matches: pl.DataFrame
) -> pl.DataFrame:
    """Return each row's timestamp and details, from its own columns or else from its case."""
    present = [name for name in _DETAIL_TYPES if name in transactions.fields]
    absent = [
        pl.lit(None, dtype).alias(name)
        for name, dtype in _DETAIL_TYPES.items()
        if name not in present
    ]
    return (
        transactions.table.take(row_indices, ["timestamp", *present])
        .with_columns(pl.Series("row", row_indices), *absent)
        .with_columns(extend_to_end_of_day("known_at"))
        .join(matches.filter("is_confirmed"), on="row", how="left", maintain_order="left")
        .with_columns(pl.coalesce(name, f"{name}_right") for name in _DETAIL_TYPES)
    )


def _compute_confirmations(details: pl.DataFrame, delay: timedelta) -> Confirmations:
    timestamp = pl.col("timestamp")
    if delay:
        details = details.with_columns(pl.col("known_at").fill_null(timestamp + delay))
    # A case may predate a transaction that it covers, but no row's features may see its own label.
    details = details.drop_nulls("known_at").with_columns(
        pl.max_horizontal("known_at", timestamp + ONE_MICROSECOND)
    )
    return Confirmations(details["row"].to_numpy(), details["known_at"].to_numpy())


def _log_unmatched_lines(unmatched: pl.DataFrame, transactions: Transactions) -> None:
    accounting = transactions.row_accounting
    if accounting.outside.count or accounting.unread:
        return  # a run that reads only its own period cannot match the cases of other periods
    for (path, sheet), lines in unmatched.group_by("path", "sheet", maintain_order=True):
        hint = "Check their ids, leading zeros included, and their periods."
        if lines["is_disposition"].any():
            hint += " An alert_id or case_id must be one that `score` published in output.dir."
        log.warning(
            "%s: no transaction matches %s of its lines (%s%s). %s",
            format_location(path, sheet),
            f"{lines.height:,}",
            ", ".join(map(str, lines["line"].head(_MAX_LOGGED_LINES))),
            ", ..." if lines.height > _MAX_LOGGED_LINES else "",
            hint,
        )
