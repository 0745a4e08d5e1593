"""Detects input files that changed since the state recorded them, without reading them."""

import hashlib
import os
from collections.abc import Sequence
from datetime import datetime

import numpy as np
import polars as pl

from amlscore.ingest.sources.discovery import InputFile
from amlscore.ingest.transactions import Transactions
from amlscore.scoring.state.store import SCHEMAS, ScoringState


def describe_files(files: Sequence[InputFile]) -> pl.DataFrame:
    """Return the state table `sources` for `files`."""
    records = [
        (
            _hash_bytes(os.fsencode(file.path.absolute())),
            _hash_bytes(b"%d %d %d" % (file.row_count, file.size_bytes, file.modified_ns)),
            file.row_count,
        )
        for file in files
    ]
    return pl.DataFrame(records, SCHEMAS["sources"], orient="row")


def find_changed_files(files: Sequence[InputFile], state: ScoringState) -> np.ndarray:
    """Return a mask of the `files` that are new or modified since `state` recorded its sources."""
    recorded = set(state.tables["sources"].iter_rows())
    return np.array([source not in recorded for source in describe_files(files).iter_rows()], bool)


def find_earliest_change(transactions: Transactions, state: ScoringState) -> datetime:
    """Return a lower bound of the times in new and modified files."""
    if state.metadata.format_version == 1:  # it stored no row versions, so all rows are compared
        return datetime.min
    is_changed = find_changed_files(transactions.files, state)
    files = (transactions.files[index] for index in np.flatnonzero(is_changed))
    return min(map(get_earliest_time, files), default=datetime.max)


def find_earliest_addition(transactions: Transactions, state: ScoringState) -> datetime:
    """Return a lower bound of the times of rows that were added since `state` saw the files.

    If the files gained exactly as many rows as were added after the old end of the data, they were
    appended to. So a history that is exported anew each night is not read again in full.
    """
    metadata = state.metadata
    if metadata.data_end and metadata.format_version > 1:
        recorded_counts = dict(state.tables["sources"].select("identity", "rows").iter_rows())
        added_count = sum(
            row_count - recorded_counts.get(identity, 0)
            for identity, _, row_count in describe_files(transactions.files).iter_rows()
        )
        appended_count = count_rows_after(transactions, metadata.data_end) - metadata.rows_after_end
        if added_count and added_count == appended_count:
            return metadata.data_end
    return find_earliest_change(transactions, state)


def count_rows_after(transactions: Transactions, timestamp: datetime) -> int:
    """Return the number of rows after `timestamp`, loaded or not."""
    table = transactions.table
    loaded_count = len(table) - table.search_sorted("timestamp", timestamp, after=True)
    accounting = transactions.row_accounting
    return loaded_count + accounting.after.count + accounting.unread_after


def get_earliest_time(file: InputFile) -> datetime:
    """Return a lower bound of the times in `file`. Rows that were not loaded can be of any age."""
    if file.rows_before:
        return datetime.min
    return file.first_timestamp or datetime.max


def _hash_bytes(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])
