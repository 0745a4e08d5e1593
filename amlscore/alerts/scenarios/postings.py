"""Split transactions into postings, in partitions by subject that each fit in memory.

A posting is one side of a transaction, as its subject sees it. A transfer between two subjects
has two postings. A partition holds every posting of its subjects, sorted by subject and time.
"""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import batched, pairwise

import numpy as np
import polars as pl

from amlscore.alerts.scenarios.kernels import sort_by_code
from amlscore.alerts.scenarios.scenario import DAYS_SINCE_PREVIOUS, SUBJECT_PREFIX
from amlscore.alerts.sql.conditions import LOWERCASE_PREFIX
from amlscore.alerts.sql.data_columns import ColumnSource, DataColumns, get_account_columns
from amlscore.core.resources import get_thread_count
from amlscore.core.thread_pool import parallel_map
from amlscore.core.time_units import DAY
from amlscore.runtime.stored_frame import StoredFrame
from amlscore.runtime.workspace import Workspace

# Internal columns. The colon keeps them apart from users' columns.
SUBJECT = ":subject"  # Int32 code
TIME = ":time"  # microseconds
POSTING_ID = ":id"  # twice the row index in the transaction table, plus 1 for the receiver
IS_NEW = ":is_new"  # whether this run scores the row
ACCOUNT_INDEX = ":account"  # in `PostingReader.accounts`
_COUNTERPARTY_INDEX = ":counterparty"  # the same, or -1

_COUNTERPARTY_PREFIX = "counterparty_"
_DIRECTIONS = ("out", "in")
_BUCKET_COUNT = 2048
_BUDGET_BYTES_PER_POSTING = 4_000  # several partitions and their working arrays are held at once
_MIN_PARTITION_SIZE = 1 << 14
_MAX_PARTITION_SIZE = 1 << 19


@dataclass(frozen=True)
class Partition:
    """The `(frame, start, end)` slices, in time order, with the postings of some subjects."""

    slices: list[tuple[StoredFrame, int, int]]

    @property
    def posting_count(self) -> int:
        return sum(end - start for _, start, end in self.slices)


class PostingReader:
    """Reads the columns that scenarios use, for each posting.

    `accounts` lists the accounts that belong to subjects: `account` and, from the accounts table,
    `customer`, `country` and attributes. All accounts of one customer are one subject.
    """

    def __init__(self, data: DataColumns, accounts: pl.DataFrame) -> None:
        self.accounts = accounts
        self._data = data
        self._table = data.transactions.table
        # Building this expression takes time linear in the accounts, so batches share it.
        account_codes = pl.all().cast(pl.Enum(accounts["account"]), strict=False).to_physical()
        self._account_indices = account_codes.cast(pl.Int32).fill_null(-1)
        self._subject_codes = _assign_subject_codes(accounts)
        sources = data.secondary_sources | data.primary_sources
        self._account_columns = {"account": (ACCOUNT_INDEX, "account")}
        for suffix, column in get_account_columns(data.accounts).items():
            if suffix not in sources:
                self._account_columns[suffix] = (ACCOUNT_INDEX, column)
            self._account_columns[SUBJECT_PREFIX + suffix] = (ACCOUNT_INDEX, column)
            self._account_columns[_COUNTERPARTY_PREFIX + suffix] = (_COUNTERPARTY_INDEX, column)
        self._lookups: dict[str, pl.Series] = {}
        derived_names = {"direction", "counterparty", "own_transfer", DAYS_SINCE_PREVIOUS}
        derived_names.update(self._account_columns)
        if "amount" in sources:
            sources.setdefault("base_amount", sources["amount"])
        self._sources = {name: sources[name] for name in sources.keys() - derived_names}
        self.column_names = frozenset(derived_names | self._sources.keys())

    def get_sources(self, names: Collection[str]) -> dict[str, ColumnSource]:
        """Return the sources of those `names` that do not depend on the posting's side."""
        return {name: source for name, source in self._sources.items() if name in names}

    def read_empty_partition(self, names: Collection[str]) -> pl.DataFrame:
        """Return a frame with the schema of a partition of the columns `names`, and no rows."""
        no_rows = np.empty(0, np.int64)
        postings, _ = self._read_batch(names, no_rows, no_rows, self._subject_codes)
        return self._add_derived_columns(postings, names)

    def build_partitions(
        self, names: Collection[str], new_rows: np.ndarray, row_range: range, workspace: Workspace
    ) -> list[Partition]:
        """Store the postings in `row_range` of the subjects that have one of the sorted `new_rows`.

        Call `read_partition` with the same `names`, and `release_partitions` at the end.
        """
        size = workspace.budget.total_bytes // _BUDGET_BYTES_PER_POSTING
        size = min(max(size, _MIN_PARTITION_SIZE), _MAX_PARTITION_SIZE)
        subject_codes = self._subject_codes
        if 2 * len(new_rows) < len(row_range):  # otherwise nearly every subject is active
            subject_codes = self._mask_inactive_subjects(new_rows, size)

        def read_batch(start: int) -> tuple[pl.DataFrame, np.ndarray]:
            rows = np.arange(start, min(start + size // 2, row_range.stop))
            return self._read_batch(names, rows, new_rows, subject_codes)

        batches = [
            (workspace.store_frame(postings, is_temporary=True), offsets)
            for starts in batched(row_range[:: size // 2], get_thread_count(), strict=False)
            for postings, offsets in parallel_map(read_batch, starts)
        ]
        total_offsets = np.sum([offsets for _, offsets in batches], axis=0)
        boundaries = total_offsets.searchsorted(np.arange(0, total_offsets[-1], size))
        return [
            Partition(
                [(frame, int(offsets[start]), int(offsets[end])) for frame, offsets in batches]
            )
            for start, end in pairwise(np.unique([0, *boundaries, _BUCKET_COUNT]))
        ]

    def read_partition(self, partition: Partition, names: Collection[str]) -> pl.DataFrame:
        """Return the internal columns and `names`, sorted by subject, time and row."""
        slices = [frame.read(None, start, end) for frame, start, end in partition.slices]
        postings = pl.concat(slices, rechunk=True)
        if postings.height:
            codes = postings[SUBJECT].to_numpy()
            codes = codes - codes.min()
            postings = postings[sort_by_code(codes, int(codes.max()) + 1)[0]]
        return self._add_derived_columns(postings, names)

    def _read_account_indices(self, rows: np.ndarray) -> tuple[pl.DataFrame, np.ndarray]:
        """Return both sides' accounts, and their indices (or -1) with shape `(len(rows), 2)`."""
        sides = self._table.take(rows, ["sender", "receiver"])
        return sides, sides.lazy().select(self._account_indices).collect().to_numpy(order="c")

    def _mask_inactive_subjects(self, new_rows: np.ndarray, batch_size: int) -> np.ndarray:
        is_active = np.zeros(len(self._subject_codes), bool)
        for start in range(0, len(new_rows), batch_size):
            _, account_indices = self._read_account_indices(new_rows[start : start + batch_size])
            is_active[self._subject_codes[account_indices]] = True
        return np.where(is_active[self._subject_codes], self._subject_codes, np.int32(-1))

    def _read_batch(
        self,
        names: Collection[str],
        rows: np.ndarray,
        new_rows: np.ndarray,
        subject_codes: np.ndarray,
    ) -> tuple[pl.DataFrame, np.ndarray]:
        """Return the postings of the consecutive `rows` by bucket, and each bucket's offset."""
        sides, account_indices = self._read_account_indices(rows)
        account_indices = account_indices.ravel()
        subjects = subject_codes[account_indices]
        bucket_shift = (len(subject_codes) // _BUCKET_COUNT).bit_length()
        order, offsets = sort_by_code(subjects >> bucket_shift, _BUCKET_COUNT)
        row_offsets = order >> 1
        is_new = np.zeros(len(rows), bool)
        if len(rows):
            low, high = new_rows.searchsorted([rows[0], rows[-1] + 1])
            is_new[new_rows[low:high] - rows[0]] = True
        base_names = {name.removeprefix(LOWERCASE_PREFIX) for name in names}
        sources = self.get_sources(base_names)
        values = self._data.read_columns(sources, rows)
        columns = {
            name: _get_column(values, name)
            for name in names
            if name.removeprefix(LOWERCASE_PREFIX) in sources
        }
        columns[TIME] = self._table.take(rows, ["timestamp"]).to_series().to_physical()
        columns[IS_NEW] = pl.Series(is_new)
        postings = (
            pl.DataFrame(columns)
            .rechunk()[row_offsets]
            .with_columns(
                pl.Series(SUBJECT, subjects[order]),
                pl.Series(ACCOUNT_INDEX, account_indices[order]),
                pl.Series(_COUNTERPARTY_INDEX, account_indices[order ^ 1]),
                pl.Series(POSTING_ID, 2 * rows[row_offsets] + (order & 1)),
            )
        )
        if "counterparty" in base_names:
            counterparties = pl.concat([sides["receiver"], sides["sender"]], rechunk=True)
            indices = row_offsets + (order & 1) * np.uint32(len(rows))
            postings = postings.with_columns(counterparty=counterparties.gather(indices))
        return postings, offsets

    def _add_derived_columns(self, postings: pl.DataFrame, names: Collection[str]) -> pl.DataFrame:
        columns = {}
        for name in set(names).difference(postings.columns):
            base_name = name.removeprefix(LOWERCASE_PREFIX)
            if base_name == "direction":
                columns[name] = pl.Series(_DIRECTIONS).gather(postings[POSTING_ID] & 1)
            elif base_name in self._account_columns:
                index_column, _ = self._account_columns[base_name]
                columns[name] = self._get_account_lookup(name).gather(postings[index_column])
            else:
                columns[name] = _get_column(
                    self._compute_column(postings, base_name).to_frame(base_name), name
                )
        return postings.with_columns(**columns)

    def _compute_column(self, postings: pl.DataFrame, name: str) -> pl.Series:
        if name == "own_transfer":
            counterparties = self._subject_codes[postings[_COUNTERPARTY_INDEX].to_numpy()]
            return postings[SUBJECT] == pl.Series(counterparties)
        if name == DAYS_SINCE_PREVIOUS:
            return _compute_days_since_previous(postings)
        return postings[name]

    def _get_account_lookup(self, name: str) -> pl.Series:
        """Return the column for each account, and a final null for the index -1."""
        if name not in self._lookups:
            base_name = name.removeprefix(LOWERCASE_PREFIX)
            _, column = self._account_columns[base_name]
            values = _get_column(self.accounts[column].to_frame(base_name), name)
            self._lookups[name] = values.extend_constant(None, 1).rechunk()
        return self._lookups[name]


def release_partitions(partitions: list[Partition], workspace: Workspace) -> None:
    """Free the memory or scratch files of `partitions`, which share the same frames."""
    for frame, _, _ in partitions[0].slices:
        workspace.release_frame(frame)


def _get_column(frame: pl.DataFrame, name: str) -> pl.Series:
    """Return the column `name` of `frame`; for `lower:NAME`, that column as lower-case text."""
    if name.startswith(LOWERCASE_PREFIX):
        return frame[name.removeprefix(LOWERCASE_PREFIX)].cast(pl.String).str.to_lowercase()
    return frame[name]


def _assign_subject_codes(accounts: pl.DataFrame) -> np.ndarray:
    """Return the index of the first account of each account's subject, and a final -1."""
    code = pl.col("index")
    if "customer" in accounts.columns:
        first_index = code.min().over("customer")
        code = pl.when(pl.col("customer").is_not_null()).then(first_index).otherwise(code)
    codes = accounts.with_row_index().select(code.cast(pl.Int32)).to_series()
    return codes.extend_constant(-1, 1).to_numpy()


def _compute_days_since_previous(postings: pl.DataFrame) -> pl.Series:
    """Postings with one timestamp get one value, so their order does not matter."""
    is_first = pl.col(SUBJECT).diff().ne_missing(0)
    gap = pl.col(TIME).diff()
    gap = pl.when(is_first).then(-1).when(gap > 0).then(gap).forward_fill()
    gaps = postings.select(gap).to_series().to_numpy()
    return pl.Series(np.where(gaps < 0, np.nan, gaps / DAY), nan_to_null=True)
