"""Calculators of a row's own fields, and of lookups by its accounts."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from amlscore.core.jit.decorators import kernel
from amlscore.core.time_units import DAY, HOUR
from amlscore.features.aggregates.shard_task import ShardResult
from amlscore.features.arrays import as_readonly
from amlscore.features.calculator import FeatureCalculator, RowChunk
from amlscore.features.catalog.definitions import (
    AccountAttribute,
    DayTotal,
    ExtraColumn,
    PriorCaseCount,
    Side,
    TransactionField,
)
from amlscore.features.catalog.feature import SIDES
from amlscore.features.encoded_transactions import (
    MISSING_CODE,
    EncodedTransactions,
    encode_user_column,
)
from amlscore.features.execution.partitioning import TimePartition
from amlscore.features.spec import UserColumn
from amlscore.features.transaction.reporting_thresholds import (
    DAY_TOTAL_COLUMNS,
    compute_day_totals,
)
from amlscore.runtime.memory_budget import EXTRA_COLUMNS_FRACTION

_EPOCH_WEEKDAY = 3  # Thursday, counting from Monday as 0
_MAX_ROUNDNESS = 6
_MAX_BATCHES_PER_READ = 8
_TRANSPOSE_BLOCK_SIZE = 128  # rows; a transpose is fast only while it fits in the CPU cache


class TransactionFieldCalculator(FeatureCalculator[TransactionField]):
    definition_type = TransactionField

    def fill_chunk(self, chunk: RowChunk) -> None:
        for definition, column in self.columns.items():
            chunk.matrix[:, column] = self._compute_field(definition.name, chunk)

    def _compute_field(self, name: str, chunk: RowChunk) -> np.ndarray:
        frame = chunk.frame
        match name:
            case "size":
                return frame["amount"].to_numpy()
            case "roundness":
                amounts = self.history.transactions.table.take(chunk.row_indices, ["amount"])
                return _count_trailing_zeros(amounts.to_series())
            case "type_code" | "currency_code":
                return _mask_missing_codes(frame[name.removesuffix("_code")].to_numpy())
            case "weekday":
                return (frame["time"].to_numpy() // DAY + _EPOCH_WEEKDAY) % 7
            case "hour":
                return frame["time"].to_numpy() // HOUR % 24
            case "threshold_share":
                return (frame["fixed_amount"] / frame["min_reportable"]).to_numpy()
            case "same_customer":
                senders = frame["sender"].to_numpy()
                receivers = frame["receiver"].to_numpy()
                is_same = self.history.customers[senders] == self.history.customers[receivers]
                return np.where((senders < 0) | (receivers < 0), np.nan, is_same)
            case "sender_country" | "receiver_country":
                accounts = frame[name.removesuffix("_country")].to_numpy()
                return _mask_missing_codes(self.history.countries[accounts])
            case "cross_border":
                sender_countries = self._compute_field("sender_country", chunk)
                receiver_countries = self._compute_field("receiver_country", chunk)
                return np.sign(np.abs(sender_countries - receiver_countries))
        raise ValueError(f"Unknown transaction field {name!r}.")


class AccountAttributeCalculator(FeatureCalculator[AccountAttribute]):
    definition_type = AccountAttribute

    def fill_chunk(self, chunk: RowChunk) -> None:
        for definition, column in self.columns.items():
            accounts = chunk.frame[SIDES[definition.side]].to_numpy()
            chunk.matrix[:, column] = self.history.attributes[definition.index][accounts]


class PriorCaseCalculator(FeatureCalculator[PriorCaseCount]):
    definition_type = PriorCaseCount

    def fill_chunk(self, chunk: RowChunk) -> None:
        assert self.history.cases is not None
        times = chunk.frame["time"].to_numpy()
        for definition, column in self.columns.items():
            accounts = chunk.frame[SIDES[definition.side]].to_numpy()
            chunk.matrix[:, column] = self.history.cases.count_cases(accounts, times)


class DayTotalCalculator(FeatureCalculator[DayTotal]):
    """Computes the totals of whole days, and reuses them for later batches within those days."""

    definition_type = DayTotal

    def __init__(self, history: EncodedTransactions, columns: Mapping[DayTotal, int]) -> None:
        super().__init__(history, columns)
        self._start_row = 0
        self._stop_row = 0
        self._totals: dict[Side, np.ndarray] = {}

    def start_batch(self, target_offset: int, row_indices: np.ndarray) -> None:
        if row_indices[-1] < self._stop_row:
            return
        table = self.history.table
        first_day, last_day = table.take(row_indices[[0, -1]], ["time"])["time"] // DAY
        self._start_row = table.search_sorted("time", first_day * DAY)
        self._stop_row = table.search_sorted("time", (last_day + 1) * DAY)
        frame = table.read(DAY_TOTAL_COLUMNS, self._start_row, self._stop_row)
        follow_up = self.history.spec.window_lengths.follow_up
        sides = {definition.side for definition in self.columns}
        self._totals = {side: compute_day_totals(frame, SIDES[side], follow_up) for side in sides}

    def fill_chunk(self, chunk: RowChunk) -> None:
        for definition, column in self.columns.items():
            fractions, crossing_flags = self._totals[definition.side].T
            values = crossing_flags if definition.is_crossing_flag else fractions
            chunk.matrix[:, column] = values[chunk.row_indices - self._start_row]


class ExtraColumnCalculator(FeatureCalculator[ExtraColumn]):
    """Reads several batches at once: part of a Parquet row group costs nearly as much as all."""

    definition_type = ExtraColumn

    def __init__(self, history: EncodedTransactions, columns: Mapping[ExtraColumn, int]) -> None:
        super().__init__(history, columns)
        self._user_columns = [history.spec.extras[definition.index] for definition in columns]
        self._first_column = min(columns.values())
        self._values = np.empty((0, len(columns)), np.float32)
        self._values_offset = 0  # the index of their first row in the partition's `target_rows`

    def list_written_columns(self) -> Sequence[int]:
        return range(self._first_column, self._first_column + len(self.columns))

    def start_partition(
        self, partition: TimePartition, shard_results: Sequence[ShardResult]
    ) -> None:
        self._target_rows = partition.target_rows

    def start_batch(self, target_offset: int, row_indices: np.ndarray) -> None:
        if target_offset + len(row_indices) <= self._values_offset + len(self._values):
            return
        budget_bytes = int(EXTRA_COLUMNS_FRACTION * self.history.workspace.budget.task_bytes)
        batch_bytes = len(row_indices) * len(self.columns) * self._values.itemsize
        batch_count = min(max(budget_bytes // batch_bytes, 1), _MAX_BATCHES_PER_READ)
        rows = self._target_rows[target_offset : target_offset + batch_count * len(row_indices)]
        self._values = read_extra_matrix(self.history, rows, self._user_columns)
        self._values_offset = target_offset

    def fill_chunk(self, chunk: RowChunk) -> None:
        offset = chunk.target_offset - self._values_offset
        values = self._values[offset : offset + len(chunk.row_indices)]
        output = chunk.matrix[:, self._first_column : self._first_column + len(self.columns)]
        for start in range(0, len(values), _TRANSPOSE_BLOCK_SIZE):
            block = slice(start, start + _TRANSPOSE_BLOCK_SIZE)
            output[block] = values[block]


def read_extra_matrix(
    history: EncodedTransactions, row_indices: np.ndarray, columns: Sequence[UserColumn]
) -> np.ndarray:
    """Return the extra `columns` at the sorted `row_indices`, as a column-major float32 matrix."""
    text_columns = [column for column in columns if column.categories is not None]
    frame = history.transactions.read_extras(
        [column.name for column in columns], row_indices, [column.name for column in text_columns]
    )
    codes = [encode_user_column(column.name, column) for column in text_columns]
    return frame.with_columns(codes).to_numpy(order="fortran")


def _count_trailing_zeros(amounts: pl.Series) -> np.ndarray:
    """Count the trailing zeros of each amount in cents, up to _MAX_ROUNDNESS. A null has none."""
    cents = (amounts.abs() * 100).round().cast(pl.Int64).fill_null(1).to_numpy()
    counts = np.zeros(len(cents), np.uint8)
    _count_zero_digits(as_readonly(cents), counts)
    return counts


@kernel
def _count_zero_digits(values: np.ndarray, counts: np.ndarray) -> None:
    for index in range(len(values)):
        value = np.uint64(values[index])
        while counts[index] < _MAX_ROUNDNESS and value % np.uint64(10) == 0:
            value //= np.uint64(10)
            counts[index] += 1


def _mask_missing_codes(codes: np.ndarray) -> np.ndarray:
    return np.where(codes == MISSING_CODE, np.float32("nan"), codes)
