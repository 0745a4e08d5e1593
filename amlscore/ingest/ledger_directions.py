"""Decides whether each ledger row is a debit or a credit, from its label, mark and sign.

A row's *label* is its direction column, or the one of two amount columns that it uses. Its *mark*
is an affix of the amount, such as CR. What a negative amount means is `negative_amounts`:

- debit: the sign decides, so a positive amount labeled as a debit is a reversal, and a credit;
- credit: the same with opposite signs, as on a card statement;
- reversal: amounts are normally positive, and the label decides.
"""

from enum import IntEnum

import numpy as np
import polars as pl

from amlscore.ingest.parsing.format_inference import AmbiguousFormatError, FormatError
from amlscore.ingest.sources.base import SOURCE_ROW_ID, FileSet

IS_CREDIT_COLUMN = "is_credit_column"
IS_MARKED_CREDIT = "is_marked_credit"
_CONFIG_KEY = "data.format.negative_amounts"
_MIN_EVIDENCE_ROWS = 100  # of each direction, to decide before all rows have been seen
_MAX_DEFERRED_ROWS = 1_000_000
_MIN_FILE_ROWS = 10


class _RowKind(IntEnum):
    LABELED_DEBIT = 0
    LABELED_CREDIT = 1
    MARKED_DEBIT = 2
    MARKED_CREDIT = 3
    UNLABELED = 4


class DirectionResolver:
    """Applies `configured_value` of `negative_amounts`, or infers it from the rows of `files`."""

    def __init__(self, configured_value: str | None, files: FileSet) -> None:
        self._is_configured = configured_value is not None
        self._negative_amounts = configured_value
        self._files = files
        # By file, _RowKind, and whether the amount is negative. Zero amounts are not counted.
        self._counts = np.zeros((len(files.paths), len(_RowKind), 2), np.int64)
        self._recorded_batches: set[int] = set()
        self._may_defer = True

    def stop_deferring(self) -> None:
        """Declare that every batch has been seen once, so that few rows must suffice."""
        self._may_defer = False

    def resolve_directions(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Add `is_credit` to `frame`, and remove from `amount` a sign that gave the direction.

        Raises AmbiguousFormatError while there is too little evidence.
        """
        label = _get_flag(frame, "direction" if "direction" in frame.columns else IS_CREDIT_COLUMN)
        mark = _get_flag(frame, IS_MARKED_CREDIT)
        if not self._is_configured:
            self._record_rows(frame, label, mark)
        if self._negative_amounts is None:
            self._negative_amounts = self._infer_from_counts()
        amount = pl.col("amount")
        is_positive_credit = self._negative_amounts != "credit"
        by_sign = pl.when(amount != 0).then((amount > 0) == is_positive_credit)
        # Zero has no sign, so the order of the accounts makes its two rows a debit and a credit.
        for_zero = pl.coalesce(label, pl.col("account") >= _get_counterparty(frame), True)
        if self._negative_amounts != "reversal":
            return frame.with_columns(amount.abs(), is_credit=pl.coalesce(mark, by_sign, for_zero))
        if "direction" in frame.columns:
            signed_amount = pl.when(mark.is_null()).then(amount).otherwise(amount.abs())
            return frame.with_columns(signed_amount, is_credit=pl.coalesce(mark, label))
        is_credit = pl.coalesce(mark, label != (amount < 0), by_sign, for_zero)
        return frame.with_columns(amount.abs(), is_credit=is_credit)

    def validate_signs(self) -> None:
        """After the last batch, raise FormatError if many rows contradict the inferred meaning."""
        if self._is_configured or self._negative_amounts is None:
            return
        totals = self._counts.sum(axis=0)
        reversal_counts, row_counts = self._count_reversals()
        is_contrary_file = (row_counts >= _MIN_FILE_ROWS) & (2 * reversal_counts > row_counts)
        total_reversals = reversal_counts.sum(axis=0)
        has_many_reversals = (total_reversals > 1) & (3 * total_reversals > row_counts.sum(axis=0))
        is_changed = _infer_negative_amounts(totals) != self._negative_amounts
        if is_changed or has_many_reversals.any() or is_contrary_file.any():
            raise FormatError(
                f"{self._files.paths[reversal_counts.sum(axis=1).argmax()]}: the signs of the "
                f"amounts are inconsistent with their directions. Set {_CONFIG_KEY} to what a "
                "negative amount is: debit, credit or reversal. If only some files have signs, "
                "remove them with `amount: ABS(amount)` in data.derived_columns.",
                _CONFIG_KEY,
            )

    def _record_rows(self, frame: pl.DataFrame, label: pl.Expr, mark: pl.Expr) -> None:
        row_ids = frame[SOURCE_ROW_ID]
        if row_ids[0] in self._recorded_batches:
            return
        self._recorded_batches.add(row_ids[0])
        kind = pl.coalesce(
            mark.cast(pl.Int8) + _RowKind.MARKED_DEBIT.value,
            label.cast(pl.Int8),
            _RowKind.UNLABELED.value,
        )
        cell_count = self._counts[0].size
        amount = pl.col("amount")
        cell = pl.when(amount != 0).then(2 * kind + (amount < 0)).otherwise(cell_count)
        cells = frame.select(cell).to_series().to_numpy()
        file_cells = np.split(cells, self._files.find_file_offsets(row_ids)[1:])
        for counts, values in zip(self._counts, file_cells, strict=True):
            if len(values):
                counts += np.bincount(values, minlength=cell_count)[:cell_count].reshape(-1, 2)

    def _infer_from_counts(self) -> str:
        totals = self._counts.sum(axis=0)
        debit_count, credit_count = totals[:2].sum(axis=1) + totals[2:4].sum(axis=1)
        has_little_evidence = min(debit_count, credit_count) < _MIN_EVIDENCE_ROWS
        needs_evidence = debit_count + credit_count > 0 and totals.sum() < _MAX_DEFERRED_ROWS
        if self._may_defer and needs_evidence and has_little_evidence:
            raise AmbiguousFormatError(f"Set {_CONFIG_KEY}.", _CONFIG_KEY)
        return _infer_negative_amounts(totals)

    def _count_reversals(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the labeled rows with an unusual sign, and all of them, by file and direction."""
        counts = self._counts[:, : _RowKind.MARKED_DEBIT]
        is_negative_usual = np.array(["debit", "credit"]) == self._negative_amounts
        return np.where(is_negative_usual, counts[..., 0], counts[..., 1]), counts.sum(axis=2)


def _infer_negative_amounts(totals: np.ndarray) -> str:
    """`totals` counts the positive and the negative amounts of each `_RowKind`."""
    labeled_counts = totals[: _RowKind.MARKED_DEBIT]
    if labeled_counts.any():
        debit_excess, credit_excess = labeled_counts[:, 1] - labeled_counts[:, 0]
        if max(debit_excess, credit_excess) <= 0:
            return "reversal"
        return "debit" if debit_excess >= credit_excess else "credit"
    # Where only credits are marked and no amount has a sign, the unmarked rows are the debits.
    has_debit_evidence = totals[_RowKind.MARKED_DEBIT].any() or totals[_RowKind.UNLABELED, 1]
    return "credit" if totals[_RowKind.MARKED_CREDIT].any() and not has_debit_evidence else "debit"


def convert_to_transfers(frame: pl.DataFrame) -> pl.DataFrame:
    """Add `sender` and `receiver` to `frame`, from its account, counterparty and `is_credit`."""
    counterparty = _get_counterparty(frame)
    return frame.with_columns(
        sender=pl.when("is_credit").then(counterparty).otherwise("account"),
        receiver=pl.when("is_credit").then("account").otherwise(counterparty),
    )


def _get_counterparty(frame: pl.DataFrame) -> pl.Expr:
    return pl.col("counterparty") if "counterparty" in frame.columns else pl.lit(None, pl.String)


def _get_flag(frame: pl.DataFrame, name: str) -> pl.Expr:
    return pl.col(name) if name in frame.columns else pl.lit(None, pl.Boolean)
