"""Transactions with their labels, and the queries on them that `train` and `backtest` share."""

from dataclasses import dataclass
from datetime import datetime, time, timedelta
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from amlscore.alerts.inputs import build_party_directory
from amlscore.alerts.parties import PartyDirectory
from amlscore.alerts.policy import SUBJECT_COLUMNS, list_subject_postings
from amlscore.config.schema import Config
from amlscore.core.errors import InputError
from amlscore.evaluation.case_grouping import assign_case_indices
from amlscore.evaluation.reference_profile import compute_median_by_weekday, sample_rows
from amlscore.evaluation.threshold_metrics import compute_alert_scores
from amlscore.features.encoded_transactions import EncodedTransactions
from amlscore.features.spec import FeatureSpec
from amlscore.ingest.loader import load_transactions
from amlscore.ingest.reference_tables.accounts import Accounts, load_accounts
from amlscore.ingest.transactions import Transactions
from amlscore.labels.case_files import Status
from amlscore.labels.loader import POSITIVE, UNKNOWN, Labels
from amlscore.runtime.workspace import Workspace
lazy from amlscore.scoring.inputs import load_labels_with_dispositions

_MIN_CASE_COUNT_FOR_ROW_SPLIT = 200
_AMOUNT_BATCH_SIZE = 2**20
_DAY = timedelta(days=1)


@dataclass(frozen=True)
class LabeledData:
    transactions: Transactions
    accounts: Accounts | None
    labels: Labels
    workspace: Workspace

    @classmethod
    def read(cls, config: Config, workspace: Workspace) -> Self:
        transactions = load_transactions(config.data, workspace, labels=True)
        accounts = load_accounts(config.data, workspace)
        labels = load_labels_with_dispositions(config, transactions, accounts)
        return cls(transactions, accounts, labels, workspace)

    @property
    def has_timestamps(self) -> bool:
        return "timestamp" in self.transactions.fields

    @property
    def has_parties(self) -> bool:
        return bool({"sender", "receiver"} & self.transactions.fields)

    @property
    def is_labeled_by_subject(self) -> bool:
        """Whether to train and evaluate on subjects and cases, rather than on split rows.

        That is needed for cases that name no transactions. It also suits a team's first reviews,
        which leave most laundering unlabeled and have too few cases for a validation period.
        """
        if self.labels.needs_inference:
            return True
        has_cleared_subjects = (self.labels.subject_lines["status"] == Status.CLEARED).any()
        if "label" in self.transactions.fields or not has_cleared_subjects:
            return False
        return 0 < self.cases["case"].n_unique() < _MIN_CASE_COUNT_FOR_ROW_SPLIT

    def get_label_values(self, as_of: datetime | None = None) -> np.ndarray:
        """Return each row's label, as it was known at `as_of`."""
        return self.labels.values if as_of is None else self.labels.get_labels_as_of(as_of)

    def get_report_units(self) -> dict[str, bool]:
        """Return which units a report can count besides transactions."""
        return {
            "has_parties": self.has_parties,
            "has_case_ids": self.labels.cases["case_id"].is_not_null().any()
            or self.labels.needs_inference,
        }

    def encode_transactions(self, spec: FeatureSpec) -> EncodedTransactions:
        confirmed = self.labels.confirmed if spec.uses_cases else None
        return EncodedTransactions.build(
            self.transactions, spec, self.workspace, accounts=self.accounts, confirmed=confirmed
        )

    def get_timestamp(self, row: int) -> datetime:
        return self.transactions.table.read(["timestamp"], int(row), int(row) + 1).item()

    def find_first_row(self, timestamp: datetime, *, after: bool = False) -> int:
        """Return the index of the first row at or past `timestamp`, or with `after`, past it."""
        return self.transactions.table.search_sorted("timestamp", timestamp, after=after)

    def expand_to_period(self, row_indices: np.ndarray) -> np.ndarray:
        """Add the unlabeled rows between `row_indices`, which raise alerts like any other."""
        if not self.has_timestamps or not len(row_indices):
            return row_indices
        if row_indices[-1] - row_indices[0] < len(row_indices):
            return row_indices
        return np.arange(row_indices[0], row_indices[-1] + 1)

    def select_matured_rows(
        self, since: datetime | None, as_of: datetime | None, follow_up: timedelta
    ) -> np.ndarray:
        """Return a period's rows, up to the last with a known label and an elapsed `follow_up`."""
        current_time = self.transactions.current_time or self.get_timestamp(0)
        end_time = min(as_of or datetime.max, current_time - follow_up)
        start = self.find_first_row(since) if since else 0
        end = self.find_first_row(end_time, after=True)
        is_labeled = self.labels.values[start:end] != UNKNOWN
        if not is_labeled.any():
            raise InputError(
                f"No transaction from {since or self.transactions.start:%Y-%m-%d %H:%M} to "
                f"{end_time:%Y-%m-%d %H:%M} has a settled label and a follow-up that has passed. "
                "Add later data, or choose another period."
            )
        last_labeled = end - 1 - int(is_labeled[::-1].argmax())
        return np.arange(start, self.find_first_row(self.get_timestamp(last_labeled), after=True))

    def count_days(self, row_indices: np.ndarray) -> float:
        """Return the length of the period. A partial day counts by the fraction of its rows."""
        if not self.has_timestamps:
            return 1.0
        first_row = self._skip_stray_rows(row_indices)
        first_day = datetime.combine(self.get_timestamp(first_row), time.min)
        last_day = datetime.combine(self.get_timestamp(row_indices[-1]), time.min)
        start, end = map(self.find_first_row, (first_day, first_day + _DAY))
        fraction_before = (first_row - start) / (end - start)
        start, end = map(self.find_first_row, (last_day, last_day + _DAY))
        fraction_after = (end - 1 - row_indices[-1]) / (end - start)
        return float((last_day - first_day).days + 1 - fraction_before - fraction_after)

    def count_rows_by_weekday(self, row_indices: np.ndarray) -> tuple[float, ...] | None:
        """Return the median row count of each weekday in the period of `row_indices`."""
        if not self.has_timestamps:
            return None
        first_day = np.datetime64(self.get_timestamp(self._skip_stray_rows(row_indices)), "D")
        last_day = np.datetime64(self.get_timestamp(row_indices[-1]), "D")
        midnights = np.arange(first_day, last_day + np.timedelta64(2, "D")).astype("datetime64[us]")
        offsets = sum(
            segment.to_series().to_numpy().searchsorted(midnights)
            for _, segment in self.transactions.table.iter_segments(["timestamp"])
        )
        return compute_median_by_weekday(midnights[:-1], np.diff(offsets))

    def _skip_stray_rows(self, row_indices: np.ndarray) -> int:
        """Return the first row of the period that is not dated long before the rest of the data."""
        return int(min(max(row_indices[0], self.transactions.first_regular_row), row_indices[-1]))

    @cached_property
    def cases(self) -> pl.DataFrame:
        """Each positive row, with its timestamp and the index, id and typology of its case."""
        columns = ["transaction_id", "timestamp", "sender", "receiver"]
        frame = self.transactions.table.take(self.labels.cases["row"].to_numpy(), columns)
        positives = self.labels.cases.hstack(frame)
        return positives.with_columns(assign_case_indices(positives)).drop("sender", "receiver")

    @cached_property
    def party_directory(self) -> PartyDirectory:
        return build_party_directory(self.transactions, self.accounts)

    def list_parties(self, row_indices: np.ndarray, scores: np.ndarray) -> pl.DataFrame:
        """Return the subjects that the alert policy would name for each of `row_indices`."""
        columns = ["transaction_id", "timestamp", "sender", "receiver"]
        frame = self.transactions.table.take(row_indices, columns)
        frame = self.party_directory.add_parties(frame.with_columns(row=row_indices, score=scores))
        parties = list_subject_postings(frame)
        parties = parties.with_columns(day=pl.col("timestamp").dt.date())
        return parties.sort("row", maintain_order=True)

    def build_alert_records(
        self, row_indices: np.ndarray, scores: np.ndarray, min_threshold: float
    ) -> pl.DataFrame:
        """Return the input of `evaluation.threshold_metrics` for thresholds >= `min_threshold`."""
        is_positive = self.labels.values[row_indices] == POSITIVE
        selected = np.flatnonzero((scores >= min_threshold) | is_positive)
        parties = self.list_parties(row_indices[selected], scores[selected]).with_row_index()
        return parties.select(
            "row",
            "score",
            "day",
            party=pl.col("index").min().over(SUBJECT_COLUMNS).cast(pl.Int64),
            known=self.labels.values[parties["row"].to_numpy()] != UNKNOWN,
        ).join(self.cases["row", "case", "typology"], on="row", how="left", maintain_order="left")

    def get_top_alert_scores(
        self, row_indices: np.ndarray, scores: np.ndarray, alert_count: int
    ) -> np.ndarray:
        """Return the highest alert scores: more than `alert_count` of them, or all if fewer."""
        row_count = alert_count + 1
        while True:
            index = max(len(scores) - row_count, 0)
            min_score = np.partition(scores, index)[index]
            records = self.build_alert_records(row_indices, scores, min_score)
            alert_scores = compute_alert_scores(records)
            alert_scores = alert_scores[alert_scores >= min_score]
            if len(alert_scores) > alert_count or index == 0:
                return alert_scores
            row_count *= 4

    def read_comparable_amounts(self, row_indices: np.ndarray) -> np.ndarray:
        """Return absolute amounts in the base currency, or else in each currency's medians."""
        table = self.transactions.table
        if "base_amount" in table.scan().collect_schema():
            columns = ["base_amount"]
            amount = pl.col("base_amount").abs()
        else:
            columns = ["amount", "currency"]
            amount = pl.col("amount").abs()
            sample = table.take(row_indices[sample_rows(len(row_indices))], columns)
            medians = (
                sample.filter(amount > 0).drop_nulls().group_by("currency").agg(amount.median())
            )
            if len(medians) > 1:
                amount /= pl.col("currency").replace_strict(
                    *medians, default=medians["amount"].median()
                )
        amounts = np.empty(len(row_indices), np.float32)
        for start in range(0, len(row_indices), _AMOUNT_BATCH_SIZE):
            batch = slice(start, start + _AMOUNT_BATCH_SIZE)
            frame = table.take(row_indices[batch], columns)
            amounts[batch] = frame.select(amount.fill_null(0)).to_series()
        return amounts
