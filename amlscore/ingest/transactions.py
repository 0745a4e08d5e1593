"""The canonical table of transactions, with the provenance of its rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np
import polars as pl

from amlscore.core.errors import InputError
from amlscore.ingest.current_time import (
    DayCount,
    count_early_stray_rows,
    count_rows_by_day,
    find_current_time,
    is_in_future,
)
from amlscore.ingest.deduplication.double_entry import CONTRA_KEY, CONTRA_TIMESTAMP
from amlscore.ingest.deduplication.versions import (
    CONTENT_FIELDS,
    SIGNATURE_SCHEMA,
    compute_signatures,
)
from amlscore.ingest.extra_features.sorted_view import SortedExtraFeatures
from amlscore.ingest.rejects import RejectCollector
from amlscore.ingest.row_accounting import RowAccounting
from amlscore.ingest.schema.column_mapping import SchemaMapping
from amlscore.ingest.sources.base import POSITION_BITS, SOURCE_ROW_ID, FileSet
from amlscore.ingest.sources.discovery import FileSnapshot, InputFile
from amlscore.runtime.segmented_table import SegmentedTable

_SIGNATURE_BATCH_SIZE = 1 << 20


@dataclass(frozen=True)
class Transactions:
    """`table` is sorted by `timestamp` and `key`, or is in file order if there are no times.

    It always has `transaction_id`, `key` (the hash of the id), `timestamp`, `sender`,
    `receiver`, `amount`, `currency` and `type`; `fields` says which of them the files have. A null
    sender or receiver is outside the bank. Where they apply, it also has `base_amount`, `label`,
    `known_at`, `case_id`, `typology`, `is_input` and `identifier:NAME`. An id may be reused by
    later payments, so neither `transaction_id` nor `key` is unique; `key` with `timestamp` is.
    """

    table: SegmentedTable
    fields: frozenset[str]
    end: datetime | None  # of the last row, which may be stray: see `current_time`
    base_currency: str | None
    rejects: pl.DataFrame
    files: list[InputFile]
    row_accounting: RowAccounting
    warnings: list[str]
    snapshot: FileSnapshot
    _file_set: FileSet
    _mapping: SchemaMapping
    _extra_features: SortedExtraFeatures
    _metadata: SegmentedTable  # SOURCE_ROW_ID of each row of `table`
    _reject_collector: RejectCollector
    _history_until: datetime | None  # the start of the loaded period, if there are earlier rows

    @cached_property
    def day_counts(self) -> list[DayCount]:
        """The row count of each day that has rows, in order."""
        return count_rows_by_day(self.table)

    @cached_property
    def first_regular_row(self) -> int:
        """The index of the first row after those that are dated long before the rest."""
        return count_early_stray_rows(self.day_counts)

    @cached_property
    def start(self) -> datetime | None:
        """The timestamp of `first_regular_row`. None if the table is empty."""
        if not len(self.table):
            return None
        return self.table.take(np.array([self.first_regular_row]), ["timestamp"]).item()

    @cached_property
    def current_time(self) -> datetime | None:
        """The time that the feed has reached. None if no row was loaded, or only stray ones."""
        return find_current_time(self.table, self.day_counts, self._history_until)

    @property
    def stray_rows(self) -> np.ndarray:
        """The indices of the rows dated after `current_time`: the last rows of `table`."""
        if self.current_time is None:
            return np.arange(len(self.table))
        start = self.table.search_sorted("timestamp", self.current_time, after=True)
        return np.arange(start, len(self.table))

    @cached_property
    def contra_entries(self) -> pl.DataFrame:
        """`key` and `timestamp` of a ledger's second entries, by the `row` of the first entry."""
        metadata = self._metadata.scan()
        if CONTRA_KEY not in metadata.collect_schema():
            return self.table.read(["key", "timestamp"], stop=0).insert_column(
                0, pl.Series("row", [], pl.Int64)
            )
        row = pl.int_range(pl.len(), dtype=pl.Int64)
        entries = metadata.select(row=row, key=CONTRA_KEY, timestamp=CONTRA_TIMESTAMP)
        return entries.drop_nulls().collect()

    def list_ledger_accounts(self) -> pl.Series | None:
        """Return the sorted accounts that have an entry in a ledger, or None if this is none."""
        if "account" not in self._mapping.fields:
            return None
        accounts = [pl.Series("account", [], pl.String)]
        for start, parties in self.table.iter_segments(["sender", "receiver"]):
            entries = self._metadata.read(None, start, start + parties.height)
            has_both_entries = entries[CONTRA_KEY].is_not_null()
            accounts.append(parties["sender"].filter(has_both_entries | ~entries["is_credit"]))
            accounts.append(parties["receiver"].filter(has_both_entries | entries["is_credit"]))
            accounts = [pl.concat(accounts).unique()]
        return accounts[0].sort()

    def check_columns(self, names: Collection[str], row_indices: np.ndarray) -> None:
        """Raise InputError if a file of these sorted rows lacks a column that other files have.

        `names` are the fields, identifiers and extra features that the rules and the model use.
        """
        messages = {
            source_index: message
            for source_index in range(len(self._file_set.sources))
            if (message := self._mapping.find_missing_column(source_index, names))
        }
        if not messages:
            return
        source_indices = self._get_source_row_ids(row_indices) >> POSITION_BITS
        affected_indices = source_indices[np.isin(source_indices, list(messages))]
        if len(affected_indices):
            raise InputError(
                f"{messages[affected_indices[0]]} The other files have it, and a rule or the model "
                "uses it. Rename the column in this file, or export the file again."
            )

    def describe_date_anomalies(self) -> list[str]:
        """Return warnings on rows dated long before or after the rest, or in the future."""
        warnings = []
        if message := self.describe_stray_rows():
            warnings.append(message)
        if self.first_regular_row and self.start:
            warnings.append(
                f"{self.first_regular_row:,} rows are dated long before the rest of the data, "
                f"which starts on {self.start.date()}. The earliest is at "
                f"{self.format_location(0)}. Correct their dates if these are wrong."
            )
        if self.current_time and is_in_future(self.current_time):
            warnings.append(
                f"The data ends on {self.current_time.date()}, which is in the future. For numbers "
                "that do not count from 1970, set data.format.time_unit and data.format.time_start "
                "(SAS and Stata: 1960-01-01). Convert another calendar in data.derived_columns."
            )
        return warnings

    def describe_stray_rows(self) -> str | None:
        """Return a message that locates the stray rows, or None if there are none."""
        row_indices = self.stray_rows
        if not len(row_indices):
            return None
        reached = f", which ends on {self.current_time.date()}" if self.current_time else ""
        return (
            f"{len(row_indices):,} rows are dated ahead of the rest of the data{reached}. The "
            f"latest is at {self.format_location(row_indices[-1])}. They do not move the current "
            "time. Correct their dates if these are wrong."
        )

    def format_location(self, row_index: int) -> str:
        """Return the file and line of a row of `table`."""
        return self._file_set.format_location(self._get_source_row_ids(np.array([row_index]))[0])

    def get_file_indices(self, row_indices: np.ndarray) -> np.ndarray:
        """Return the index in `files` of each row at these sorted indices."""
        return self._file_set.locate_rows(self._get_source_row_ids(row_indices)).file_indices

    def compute_signatures(self, row_indices: np.ndarray) -> pl.DataFrame:
        """Return the signatures (see `versions`) of the rows at the sorted `row_indices`."""
        frames = [SIGNATURE_SCHEMA.to_frame()]
        for start in range(0, len(row_indices), _SIGNATURE_BATCH_SIZE):
            batch = row_indices[start : start + _SIGNATURE_BATCH_SIZE]
            frames.append(compute_signatures(self.table.take(batch, ["key", *CONTENT_FIELDS])))
        return pl.concat(frames)

    def check_new_rejects(
        self, new_rows: np.ndarray, known_hashes: np.ndarray | None, since: datetime = datetime.min
    ) -> np.ndarray:
        """Apply `data.max_reject_share` to what is new in a run, in total and for each file.

        `new_rows` are the sorted indices of the rows that no earlier run has seen. `known_hashes`
        is the result of the previous run's call, or None if there is none. Rejects dated before
        `since` are not new. Returns the sorted uint64 hashes of all rejects seen so far.
        """
        row_ids = np.empty(0, np.int64)
        if self.rejects.height:
            row_ids = self._get_source_row_ids(new_rows)
        return self._reject_collector.check_new_rejects(row_ids, known_hashes, since)

    @property
    def extra_names(self) -> list[str]:
        return self._extra_features.names

    def is_text_extra(self, name: str) -> bool:
        """Whether the extra feature `name` holds categories in these files."""
        return self._extra_features.is_categorical(name)

    def read_extras(
        self,
        names: Sequence[str],
        rows: np.ndarray,
        text: Collection[str] | None = None,
        *,
        exact: bool = False,
    ) -> pl.DataFrame:
        """Return the extra features `names`, as Float32 or String, at the sorted indices `rows`.

        `text` names the columns to read as String, which overrides the inferred types: a model
        passes those that were categories when it was trained. With `exact`, numbers are integers
        or Float64, so that no value is rounded.
        """
        return self._extra_features.read_columns(names, rows, text, exact=exact)

    def _get_source_row_ids(self, row_indices: np.ndarray) -> np.ndarray:
        return self._metadata.take(row_indices, [SOURCE_ROW_ID]).to_series().to_numpy()
