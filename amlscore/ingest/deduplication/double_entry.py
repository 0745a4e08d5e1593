"""One-sided ledgers, in which a transfer within the bank has two rows: a debit and a credit."""

from collections import deque

import numpy as np
import polars as pl

from amlscore.ingest.deduplication.row_pairs import DROPPED, KEPT, ROW_INDEX, read_hash_partitions
from amlscore.ingest.schema.fields import LABEL_FIELDS
from amlscore.runtime.segmented_table import SegmentedTable

CONTRA_KEY = "contra_key"
CONTRA_TIMESTAMP = "contra_timestamp"
MAX_SHARED_ID_DELAY_DAYS = 31
MAX_ENTRY_DELAY_DAYS = 4  # without a shared id; covers a weekend and a holiday


def pair_entries(
    table: SegmentedTable, metadata: SegmentedTable, memory: int, *, has_ids: bool
) -> pl.DataFrame:
    """Return the row indices of each internal transfer's first (KEPT) and second (DROPPED) entry.

    Two rows are one transfer if they are a debit and a credit between the same accounts, and have
    either one id, or one amount and currency and are at most MAX_ENTRY_DELAY_DAYS apart. Of two
    entries at one time the debit is first. `metadata` has `is_credit`; `memory` is in bytes.
    """
    columns = ["key", "timestamp", "sender", "receiver", "amount", "currency"]
    entries = read_hash_partitions(table, metadata, columns, _encode_entries, memory)
    return pl.concat(_pair_partition(partition, has_ids) for partition in entries)


def merge_entries(rows: pl.DataFrame, contra_entries: pl.DataFrame) -> pl.DataFrame:
    """Give `rows` the positive labels, keys and timestamps of their `contra_entries`."""
    labels = [
        pl.max_horizontal(name, contra_entries[name])
        for name in LABEL_FIELDS
        if name in rows.columns
    ]
    return rows.with_columns(
        *labels,
        contra_entries["key"].alias(CONTRA_KEY),
        contra_entries["timestamp"].alias(CONTRA_TIMESTAMP),
    )


def _encode_entries(rows: pl.DataFrame) -> pl.DataFrame:
    """The hashes are Polars' own, and never leave the process."""
    rows = rows.drop_nulls(["sender", "receiver"])
    return rows.select(
        ROW_INDEX,
        "key",
        "is_credit",
        "amount",
        pl.col("currency").hash(),
        order=pl.col("timestamp").to_physical() * 2 + pl.col("is_credit"),
        day=pl.col("timestamp").dt.date().to_physical(),
        partition_hash=rows["sender", "receiver"].hash_rows(),
    )


def _pair_partition(entries: pl.DataFrame, has_ids: bool) -> pl.DataFrame:
    stages = [(["amount", "currency"], MAX_ENTRY_DELAY_DAYS)]
    if has_ids:
        stages[:0] = [
            (["key", "amount", "currency"], MAX_SHARED_ID_DELAY_DAYS),
            (["key"], MAX_ENTRY_DELAY_DAYS),
        ]
    entries = entries.sort("order", maintain_order=True)
    pairs = []
    for columns, max_delay_days in stages:
        groups = entries[["partition_hash", *columns]].hash_rows()
        first, second = _match_entries(groups, entries["is_credit"], entries["day"], max_delay_days)
        if "amount" not in columns:
            currencies = entries["currency"].to_numpy()
            is_exchange = currencies[first] != currencies[second]
            first = first[is_exchange]
            second = second[is_exchange]
        pairs.append(
            pl.DataFrame({KEPT: entries[ROW_INDEX][first], DROPPED: entries[ROW_INDEX][second]})
        )
        is_unpaired = np.ones(entries.height, bool)
        is_unpaired[first] = False
        is_unpaired[second] = False
        entries = entries.filter(is_unpaired)
    return pl.concat(pairs)


def _match_entries(
    groups: pl.Series, is_credit: pl.Series, days: pl.Series, max_delay_days: int
) -> tuple[np.ndarray, np.ndarray]:
    """Pair each entry with the earliest open entry of its group that has the other direction.

    The entries are in time order. Returns the indices of each pair's first and second entry.
    """
    frame = pl.DataFrame({"group": groups, "is_credit": is_credit, "day": days})
    frame = frame.with_row_index("index").sort("group", maintain_order=True)
    indices, hashes, credits, day_numbers = (column.to_numpy() for column in frame)
    starts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
    sizes = np.diff(starts, append=len(hashes))

    # Most groups have one or two entries, and need no queue.
    pair_starts = starts[sizes == 2]
    is_in_time = day_numbers[pair_starts + 1] - day_numbers[pair_starts] <= max_delay_days
    pair_starts = pair_starts[is_in_time & (credits[pair_starts] != credits[pair_starts + 1])]
    first = []
    second = []
    queue: deque[tuple[int, int]] = deque()  # index and day of the open entries
    queue_group = None
    queue_is_credit = None
    for index, group, entry_is_credit, day in frame.filter(np.repeat(sizes > 2, sizes)).iter_rows():
        if group != queue_group:
            queue.clear()
            queue_group = group
        while queue and day - queue[0][1] > max_delay_days:
            queue.popleft()
        if queue and entry_is_credit != queue_is_credit:
            first.append(queue.popleft()[0])
            second.append(index)
        else:
            queue.append((index, day))
            queue_is_credit = entry_is_credit
    return (
        np.concatenate([indices[pair_starts], np.array(first, indices.dtype)]),
        np.concatenate([indices[pair_starts + 1], np.array(second, indices.dtype)]),
    )
