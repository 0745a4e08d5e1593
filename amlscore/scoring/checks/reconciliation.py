"""Verifies that every row that was read is accounted for, by count and by amount."""

import numpy as np
import polars as pl

from amlscore.core.thread_pool import parallel_map
from amlscore.ingest.amount_totals import AmountTotals, compute_totals
from amlscore.reports.manifest import Reconciliation
from amlscore.scoring.selection.row_selection import RowSelection


def reconcile_rows(selection: RowSelection) -> Reconciliation:
    """Return the totals of each part of the input, and raise RuntimeError unless they add up.

    No part is computed as a remainder, because the check could then never fail.
    """
    accounting = selection.transactions.row_accounting
    table = selection.transactions.table

    def sum_segment(index: int) -> list[AmountTotals]:
        segment = table.segments[index].read(["amount", "currency"])
        is_scored = _mask_rows(selection.rows, table.starts[index], segment.height)
        is_waiting = _mask_rows(selection.waiting_rows, table.starts[index], segment.height)
        masks = (is_scored, is_waiting, ~(is_scored | is_waiting))
        return [_sum_rows(segment, mask) for mask in masks]

    scored = AmountTotals()
    history = accounting.before
    waiting = accounting.after
    for scored_part, waiting_part, history_part in parallel_map(
        sum_segment, range(len(table.segments))
    ):
        scored += scored_part
        waiting += waiting_part
        history += history_part
    total = scored + history + waiting + accounting.rejected + accounting.duplicate
    total += accounting.filtered
    if total != accounting.read:
        raise RuntimeError(
            f"Reconciliation failed: {accounting.read.count} rows were read, and the parts have "
            f"{total.count} rows or other amounts."
        )
    return Reconciliation(
        read=accounting.read,
        scored=scored,
        history=history,
        waiting=waiting,
        rejected=accounting.rejected,
        duplicate=accounting.duplicate,
        filtered=accounting.filtered,
    )


def _mask_rows(rows: np.ndarray, offset: int, row_count: int) -> np.ndarray:
    """Return a mask of the sorted `rows` over the `row_count` row indices from `offset` on."""
    start, stop = rows.searchsorted([offset, offset + row_count])
    mask = np.zeros(row_count, bool)
    mask[rows[start:stop] - offset] = True
    return mask


def _sum_rows(segment: pl.DataFrame, mask: np.ndarray) -> AmountTotals:
    if not mask.any():
        return AmountTotals()
    return compute_totals(segment.filter(mask))
