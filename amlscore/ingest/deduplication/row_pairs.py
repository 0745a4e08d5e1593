"""Pairs of rows of the stored table that are one payment, of which one row is kept."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl

from amlscore.ingest.schema.fields import LABEL_FIELDS
from amlscore.runtime.segmented_table import SegmentedTable

ROW_INDEX = "row"
KEPT = "kept"
DROPPED = "dropped"
NO_PAIRS = pl.DataFrame(schema={KEPT: pl.Int64, DROPPED: pl.Int64})
_BYTES_PER_PARTITION_ROW = 600  # of the memory limit
_MIN_PARTITION_ROWS = 2_000


def read_hash_partitions(
    table: SegmentedTable,
    metadata: SegmentedTable,
    columns: Sequence[str],
    encode: Callable[[pl.DataFrame], pl.DataFrame],
    memory: int,
) -> Iterator[pl.DataFrame]:
    """Yield the encoded rows in partitions that fit in `memory` bytes, each in table order.

    `encode` receives `columns`, ROW_INDEX and the columns of `metadata`. Its result has a UInt64
    `partition_hash`, and rows that agree in it share a partition.
    """
    partition_rows = max(memory // _BYTES_PER_PARTITION_ROW, _MIN_PARTITION_ROWS)
    partition_count = len(table) // partition_rows + 1
    for partition in range(partition_count):
        frames = [
            encode(rows).filter(pl.col("partition_hash") % partition_count == partition)
            for rows in _read_segments(table, metadata, columns)
        ]
        yield pl.concat(frames, rechunk=True)


def split_segments(
    table: SegmentedTable,
    metadata: SegmentedTable,
    pairs: pl.DataFrame,
    merge: Callable[[pl.DataFrame, pl.DataFrame], pl.DataFrame],
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Yield each segment's remaining and DROPPED rows, with the columns of `metadata`.

    `merge(rows, paired_rows)` returns the updated `rows`. `paired_rows` has, for each KEPT row of
    `pairs`, the key, timestamp and labels of its last DROPPED row, and nulls for all other rows.
    """
    is_dropped = np.zeros(len(table), bool)
    is_dropped[pairs[DROPPED].to_numpy()] = True
    for start, rows in zip(table.starts, _read_segments(table, metadata, None), strict=False):
        local_pairs = pairs.filter(pl.col(KEPT).is_between(start, start + rows.height, "left"))
        local_pairs = local_pairs.sort(DROPPED)
        columns = ["key", "timestamp", *(name for name in LABEL_FIELDS if name in rows.columns)]
        paired_indices = np.full(rows.height, -1)
        np.maximum.at(
            paired_indices, local_pairs[KEPT].to_numpy() - start, np.arange(local_pairs.height)
        )
        paired_rows = table.take(local_pairs[DROPPED].to_numpy(), columns)
        paired_rows = paired_rows.select(
            pl.all().gather(pl.Series(paired_indices).replace(-1, None))
        )
        rows = merge(rows.drop(ROW_INDEX), paired_rows)
        mask = is_dropped[start : start + rows.height]
        yield rows.filter(~mask), rows.filter(mask)


def _read_segments(
    table: SegmentedTable, metadata: SegmentedTable, columns: Sequence[str] | None
) -> Iterator[pl.DataFrame]:
    for start, segment, metadata_segment in zip(
        table.starts, table.segments, metadata.segments, strict=False
    ):
        row_indices = pl.Series(ROW_INDEX, np.arange(start, start + segment.row_count))
        yield segment.read(columns).hstack([*metadata_segment.read(), row_indices])
