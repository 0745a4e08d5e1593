"""Rows without ids that occur in several files: overlapping exports, or identical payments."""

from collections.abc import Sequence

import polars as pl

from amlscore.ingest.sources.base import SOURCE_ROW_ID, FileSet

FILE_INDEX = "file_index"
_MIN_SHARED_RATIO = 0.75  # the rest may be rows that were booked or cancelled between the exports


def mark_overlaps(
    rows: pl.DataFrame, candidates: pl.DataFrame, content: Sequence[str], files: FileSet
) -> pl.DataFrame:
    """Add FILE_INDEX, `is_shared` and `is_overlap` to `candidates`, the `rows` with repeated keys.

    A row is shared if another file has one with equal `content` columns. Two files overlap on a
    day if one's rows are mostly in the other, or if one ends with the rows that the other starts
    with. Other shared rows are separate payments that a split put in different files. `rows` is
    sorted by time, and holds whole days.
    """
    candidates = _add_file_and_day(candidates, files)
    # `file_set` identifies the day and the files that have a row. It never leaves the process.
    candidates = candidates.with_columns(
        is_shared=(pl.min(FILE_INDEX) != pl.max(FILE_INDEX)).over(content),
        file_set=pl.struct(FILE_INDEX, "day").hash().unique().bitwise_xor().over(content),
    )
    if not candidates["is_shared"].any():
        return candidates.with_columns(is_overlap=False)
    ranks = _add_file_and_day(rows[SOURCE_ROW_ID, "timestamp"], files).select(
        SOURCE_ROW_ID,
        prefix_count=pl.col("timestamp").rank("max").over(FILE_INDEX, "day"),
        suffix_count=pl.col("timestamp").rank("max", descending=True).over(FILE_INDEX, "day"),
        day_count=pl.len().over(FILE_INDEX, "day"),
    )
    extent = [pl.sum("shared_count"), pl.max("prefix_count", "suffix_count", "day_count")]
    shared = (
        candidates.filter("is_shared").join(ranks, on=SOURCE_ROW_ID).with_columns(shared_count=1)
    )
    members = shared.group_by("file_set", "day", FILE_INDEX).agg(extent)
    pairs = members.join(members.select("file_set", other=FILE_INDEX), on="file_set")
    pairs = pairs.filter(pl.col(FILE_INDEX) != pl.col("other"))
    sides = (
        pairs.group_by("day", FILE_INDEX, "other")
        .agg(extent)
        .select(
            "day",
            FILE_INDEX,
            "other",
            is_contained=pl.col("shared_count") > _MIN_SHARED_RATIO * pl.col("day_count"),
            is_prefix=pl.col("shared_count") > _MIN_SHARED_RATIO * pl.col("prefix_count"),
            is_suffix=pl.col("shared_count") > _MIN_SHARED_RATIO * pl.col("suffix_count"),
        )
    )
    overlaps = sides.join(
        sides,
        left_on=["day", FILE_INDEX, "other"],
        right_on=["day", "other", FILE_INDEX],
        suffix="_other",
    ).filter(pl.col("is_contained") | (pl.col("is_suffix") & pl.col("is_prefix_other")))
    file_sets = pairs.join(overlaps, on=["day", FILE_INDEX, "other"], how="semi")["file_set"]
    return candidates.with_columns(is_overlap=pl.col("file_set").is_in(file_sets.implode()))


def _add_file_and_day(rows: pl.DataFrame, files: FileSet) -> pl.DataFrame:
    file_indices = pl.Series(FILE_INDEX, files.locate_rows(rows[SOURCE_ROW_ID]).file_indices)
    return rows.with_columns(file_indices, day=pl.col("timestamp").dt.date())
