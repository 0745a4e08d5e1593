"""Rows of one load that have one id at different times: versions of a payment, or two payments."""

from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.ingest.deduplication.precedence import Precedence, build_conflict_error
from amlscore.ingest.deduplication.row_pairs import (
    DROPPED,
    KEPT,
    NO_PAIRS,
    ROW_INDEX,
    read_hash_partitions,
)
from amlscore.ingest.deduplication.versions import (
    CONTENT_FIELDS,
    MAX_REDATING,
    OTHER_SUFFIX,
    compute_signatures,
    count_equal_fields,
    is_same_payment,
)
from amlscore.ingest.schema.fields import LABEL_FIELDS
from amlscore.ingest.sources.base import SOURCE_ROW_ID
from amlscore.runtime.segmented_table import SegmentedTable

_MIN_SYSTEMATIC_REUSE_RATIO = 0.25
_MAX_INCIDENTAL_REUSE_RATIO = 0.01


class ReusedIdResolution(NamedTuple):
    pairs: pl.DataFrame  # each superseded row (DROPPED), and the version that replaces it (KEPT)
    warnings: list[str]


def resolve_reused_ids(
    table: SegmentedTable,
    metadata: SegmentedTable,
    precedence: Precedence,
    memory: int,
) -> ReusedIdResolution:
    """Find the superseded rows of `table`, or raise InputError if `precedence` cannot rank them.

    Similar rows on nearby days are versions only where ids are otherwise unique. Where ids restart
    or wrap, they are a recurring payment that received the same number. `memory` is in bytes.
    """
    repeated = pl.Series(_find_repeated_keys(table)).implode()
    if not repeated.list.len().item():
        return ReusedIdResolution(NO_PAIRS, [])

    def encode_signatures(rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.filter(pl.col("key").is_in(repeated))
        return compute_signatures(rows).with_columns(rows[ROW_INDEX], partition_hash="key")

    similar_pairs = []
    reuse_count = 0
    example = None
    for signatures in read_hash_partitions(
        table, metadata, ["key", *CONTENT_FIELDS], encode_signatures, memory
    ):
        links = _link_consecutive_uses(signatures)
        reuses = links.filter(~pl.col("is_similar"))
        reuse_count += reuses.height
        example = example or next(reuses[ROW_INDEX + OTHER_SUFFIX, ROW_INDEX].iter_rows(), None)
        similar_pairs.append(links.filter("is_similar"))
    links = pl.concat(similar_pairs)
    redated_count = links.height - int(links["is_same_day"].sum())
    is_systematic = reuse_count + redated_count > max(_MIN_SYSTEMATIC_REUSE_RATIO * len(table), 2)
    if is_systematic or reuse_count >= redated_count:
        links = links.filter("is_same_day")
    warnings = []
    if example and reuse_count <= max(_MAX_INCIDENTAL_REUSE_RATIO * len(table), 1):
        row_ids = metadata.take(np.array(example))[SOURCE_ROW_ID]
        first, second = map(precedence.files.format_location, row_ids)
        warnings.append(
            f"{reuse_count:,} rows reuse the transaction id of a different payment, such as "
            f"{first} and {second}. They count as separate payments."
        )
    return ReusedIdResolution(_rank_versions(links, table, metadata, precedence), warnings)


def merge_versions(rows: pl.DataFrame, superseded: pl.DataFrame) -> pl.DataFrame:
    """Fill the blank labels of `rows` from the `superseded` versions."""
    return rows.with_columns(
        pl.coalesce(name, superseded[name]) for name in LABEL_FIELDS if name in rows.columns
    )


def _find_repeated_keys(table: SegmentedTable) -> np.ndarray:
    """Return the keys that occur more than once, using 8 bytes of memory per row."""
    keys = np.empty(len(table), np.uint64)
    for start, segment in table.iter_segments(["key"]):
        keys[start : start + segment.height] = segment["key"].to_numpy()
    keys.sort()
    return np.unique(keys[1:][keys[1:] == keys[:-1]])


def _link_consecutive_uses(signatures: pl.DataFrame) -> pl.DataFrame:
    """Pair each row with the previous row of its key, and compare the two."""
    previous = (
        pl.col(ROW_INDEX, "key", "timestamp", "field_hashes").shift().name.suffix(OTHER_SUFFIX)
    )
    is_same_day = pl.col("timestamp").dt.date() == pl.col("timestamp" + OTHER_SUFFIX).dt.date()
    is_near = pl.col("timestamp") - pl.col("timestamp" + OTHER_SUFFIX) <= MAX_REDATING
    is_similar = is_same_payment() | (is_near & (count_equal_fields() >= 2))
    return (
        signatures.sort("key", maintain_order=True)
        .with_columns(previous)
        .filter(pl.col("key") == pl.col("key" + OTHER_SUFFIX))
        .select(ROW_INDEX, ROW_INDEX + OTHER_SUFFIX, is_same_day=is_same_day, is_similar=is_similar)
    )


def _rank_versions(
    links: pl.DataFrame,
    table: SegmentedTable,
    metadata: SegmentedTable,
    precedence: Precedence,
) -> pl.DataFrame:
    """Follow the links, which are in order within each key, and keep the latest of each chain."""
    if links.is_empty():
        return NO_PAIRS
    is_start = pl.col(ROW_INDEX + OTHER_SUFFIX).ne_missing(pl.col(ROW_INDEX).shift())
    links = links.with_columns(payment=is_start.cum_sum())
    versions = pl.concat(
        [
            links.select(ROW_INDEX, "payment"),
            links.select(pl.col(ROW_INDEX + OTHER_SUFFIX).alias(ROW_INDEX), "payment"),
        ]
    )
    versions = versions.unique(ROW_INDEX).sort(ROW_INDEX)
    versions = versions.hstack(metadata.take(versions[ROW_INDEX].to_numpy()))
    is_latest = precedence.find_latest(versions, ["payment"])
    latest = versions.filter(is_latest)
    ties = latest.filter(pl.col("payment").is_duplicated())
    if ties.height:
        ties = ties.filter(pl.col("payment") == pl.col("payment").first()).head(2)
        rows = table.take(ties[ROW_INDEX].to_numpy(), CONTENT_FIELDS)
        differing = ", ".join(name for name in CONTENT_FIELDS if rows[name].n_unique() > 1)
        row_id, other_row_id = ties[SOURCE_ROW_ID]
        raise build_conflict_error(precedence.files, row_id, other_row_id, differing or "direction")
    superseded = versions.filter(~is_latest).select("payment", pl.col(ROW_INDEX).alias(DROPPED))
    pairs = superseded.join(latest.select("payment", pl.col(ROW_INDEX).alias(KEPT)), on="payment")
    return pairs.select(KEPT, DROPPED).sort(DROPPED)
