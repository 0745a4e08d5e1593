"""Whether a row with a known id is a repeat, a correction or a new payment that reuses the id.

Two rows with one id are versions of one payment if
- they have the same timestamp, or
- they are of one day, and agree in two of sender, receiver and money (amount and currency), or
- they are at most `MAX_REDATING` apart, and agree in all three.
"""

from datetime import timedelta

import numpy as np
import polars as pl

from amlscore.ingest.deduplication.hashing import hash_rows, mix_bits

CONTENT_FIELDS = ("timestamp", "sender", "receiver", "amount", "currency", "type")
MAX_REDATING = timedelta(days=7)
SIGNATURE_SCHEMA = pl.Schema(
    {
        "key": pl.UInt64(),
        "timestamp": pl.Datetime("us"),
        "content_hash": pl.UInt64(),
        "field_hashes": pl.UInt64(),
    }
)
OTHER_SUFFIX = "_other"  # suffix of the second row's columns in a frame of pairs
_FIELD_BITS = 21


def compute_signatures(frame: pl.DataFrame) -> pl.DataFrame:
    """Return a `SIGNATURE_SCHEMA` row for each row of `frame`, which has `key` and the content.

    `content_hash` covers `CONTENT_FIELDS`. `field_hashes` packs 21-bit hashes of sender, receiver
    and money. Both are a stored format, and depend on neither the file format nor the batch.
    """
    row_count = frame.height
    field_hashes = np.zeros(row_count, np.uint64)
    content_hash = hash_rows(frame["timestamp", "type"], row_count)
    for names in (["sender"], ["receiver"], ["amount", "currency"]):
        hashes = hash_rows(frame[names], row_count)
        content_hash = mix_bits(content_hash ^ hashes)
        field_hashes <<= np.uint64(_FIELD_BITS)
        field_hashes |= hashes >> np.uint64(64 - _FIELD_BITS)
    return frame.select("key", "timestamp").with_columns(
        content_hash=pl.Series(content_hash), field_hashes=pl.Series(field_hashes)
    )


def count_equal_fields() -> pl.Expr:
    """Count the fields among sender, receiver and money in which two signatures agree."""
    differences = pl.col("field_hashes").xor(pl.col("field_hashes" + OTHER_SUFFIX))
    masks = [((1 << _FIELD_BITS) - 1) << (_FIELD_BITS * index) for index in range(3)]
    return pl.sum_horizontal((differences & pl.lit(mask, pl.UInt64)) == 0 for mask in masks)


def is_same_payment() -> pl.Expr:
    """Apply the module's rule to two signatures. The second's names end in `OTHER_SUFFIX`."""
    timestamp = pl.col("timestamp")
    other_timestamp = pl.col("timestamp" + OTHER_SUFFIX)
    equal_count = count_equal_fields()
    return (
        (timestamp == other_timestamp)
        | ((timestamp.dt.date() == other_timestamp.dt.date()) & (equal_count >= 2))
        | (((timestamp - other_timestamp).abs() <= MAX_REDATING) & (equal_count == 3))
    )


def _find_candidate_pairs(signatures: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    """Join the rows of two signature frames that are versions of one payment.

    The result has the columns of both, those of `others` with the suffix `OTHER_SUFFIX`. Joining by
    period as well as by key keeps the cost linear where an id is reused every day.
    """
    period = pl.col("timestamp").to_physical() // (MAX_REDATING // timedelta(microseconds=1))
    right = pl.concat([others.lazy().with_columns(period=period + shift) for shift in (-1, 0, 1)])
    right = right.rename({name: name + OTHER_SUFFIX for name in others.columns if name != "key"})
    pairs = signatures.lazy().with_columns(period=period).join(right, on=["key", "period"])
    return pairs.filter(is_same_payment()).drop("period").collect()


def match_versions(signatures: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
    """Classify each row of `signatures` against the `known` signatures of earlier runs.

    Returns a row for each: `known_index` (its row in `known`; null for a new payment) and
    `is_correction` (false for a repeat and for a new payment). A known row matches at most one
    row, and repeats match first, so pass the repeats among `signatures` too.
    """
    current = signatures.select(SIGNATURE_SCHEMA.names()).with_row_index("index")
    previous = known.select(SIGNATURE_SCHEMA.names()).with_row_index("known_index")
    repeats = current.join(previous, on=["key", "content_hash"]).select("index", "known_index")
    pairs = _find_candidate_pairs(
        current.join(repeats, on="index", how="anti"),
        previous.join(repeats, on="known_index", how="anti"),
    ).rename({"known_index" + OTHER_SUFFIX: "known_index"})
    distance = (pl.col("timestamp") - pl.col("timestamp" + OTHER_SUFFIX)).abs()
    corrections = (
        pairs.sort(distance, "index", "known_index")
        .unique("index", keep="first", maintain_order=True)
        .unique("known_index", keep="first")
        .select("index", "known_index", is_correction=True)
    )
    matches = pl.concat([repeats.unique("index").with_columns(is_correction=False), corrections])
    result = current.select("index").join(matches, on="index", how="left", maintain_order="left")
    return result.select("known_index", pl.col("is_correction").fill_null(False))
