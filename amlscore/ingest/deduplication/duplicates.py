"""Derives missing ids, and removes duplicates among the rows that share a timestamp and a key."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.ingest.deduplication.hashing import hash_rows
from amlscore.ingest.deduplication.overlaps import FILE_INDEX, mark_overlaps
from amlscore.ingest.deduplication.precedence import UPDATED_AT, Precedence, build_conflict_error
from amlscore.ingest.deduplication.versions import CONTENT_FIELDS
from amlscore.ingest.schema.fields import IDENTIFIER, LABEL_FIELDS
from amlscore.ingest.sources.base import SOURCE_ROW_ID, FileSet

FILE_ROLE = "file_role"
EXTRAS_HASH = "extras_hash"
_DERIVED_ID_PREFIX = "tx"
_ROW_INDEX = "row_index"
_ID_GROUP = ("timestamp", "transaction_id", "is_credit")
_CONTENT_GROUP = ("timestamp", "key", "is_credit")

type _KeptAndDropped = tuple[pl.DataFrame, pl.DataFrame]


class FileRole(IntEnum):
    """Where the file of a row was named."""

    HISTORY = 0  # in data.transactions only
    BOTH = 1
    INPUT = 2  # in --input only


class _SharedRows(NamedTuple):
    row_count: int
    example_row_ids: tuple[int, ...]


def add_content_keys(frame: pl.DataFrame, *, has_accounts: bool) -> pl.DataFrame:
    """Add a `key` to rows without ids: the hash of their content, which identical rows share."""
    columns = list(CONTENT_FIELDS)
    if EXTRAS_HASH in frame.columns and not has_accounts:
        # Without accounts, mainly the extra features distinguish one row from another.
        columns.append(EXTRAS_HASH)
    return frame.with_columns(key=hash_rows(frame[columns], frame.height))


def add_string_ids(frame: pl.DataFrame) -> pl.DataFrame:
    """Cast the `transaction_id` of `frame` to String, or derive it from `key` if there is none."""
    if "transaction_id" in frame.columns:
        return frame.with_columns(frame["transaction_id"].cast(pl.String))
    return frame.with_columns(transaction_id=_DERIVED_ID_PREFIX + frame["key"].cast(pl.String))


class IncreasingIdCheck:
    """Whether all ids so far are increasing integers, which proves them unique without a sort."""

    def __init__(self) -> None:
        self.is_increasing = True
        self._last_id: int | None = None

    def record_ids(self, ids: pl.Series) -> None:
        """Update `is_increasing` with the `ids` of the next batch."""
        self.is_increasing &= ids.dtype == pl.Int64
        if not self.is_increasing or ids.is_empty():
            return
        numbers = ids.to_numpy()
        follows_last_id = self._last_id is None or self._last_id < ids[0]
        self.is_increasing = follows_last_id and bool((numbers[:-1] < numbers[1:]).all())
        self._last_id = ids[-1]


class Deduplicator:
    """Removes repeated rows from frames that are sorted by timestamp and key."""

    def __init__(self, files: FileSet, precedence: Precedence) -> None:
        self._files = files
        self._precedence = precedence
        # Rows without ids that are in several files, by whether those files overlap.
        self._shared_rows: dict[bool, _SharedRows] = {}
        # The source row ids of kept rows and of their duplicates, for comparing extra features.
        self.row_id_pairs: list[tuple[np.ndarray, np.ndarray]] = []

    def split_duplicates(self, frame: pl.DataFrame) -> _KeptAndDropped:
        """Return the distinct rows of the sorted `frame`, still sorted, and the duplicates."""
        keys = frame["key"].to_numpy()
        repeat_indices = np.flatnonzero(keys[1:] == keys[:-1])
        if not len(repeat_indices):
            return frame, frame.clear()
        is_candidate = np.zeros(frame.height, bool)
        is_candidate[repeat_indices] = True
        is_candidate[repeat_indices + 1] = True
        candidates = frame.with_row_index(_ROW_INDEX).filter(is_candidate)
        if "transaction_id" in frame.columns:
            candidates, replaced = self._split_superseded(candidates)
            kept, duplicates = self._split_by_id(candidates)
        else:
            candidates, replaced = self._split_overlaps(frame, candidates)
            kept, duplicates = _split_by_content(candidates)
        duplicates = pl.concat([duplicates[frame.columns], replaced[frame.columns]])
        # Keys may have changed, so the kept rows are sorted again into the indices that they had.
        kept_indices = kept[_ROW_INDEX].sort().to_numpy()
        kept = kept.sort("timestamp", "key", maintain_order=True)
        gather_indices = np.where(is_candidate, -1, np.arange(frame.height))
        gather_indices[kept_indices] = frame.height + np.arange(kept.height)
        combined = pl.concat([frame, kept[frame.columns]], rechunk=True)
        return combined[gather_indices[gather_indices >= 0]], duplicates

    def describe_shared_rows(self) -> list[str]:
        """Return the warnings on rows without ids that are in several files."""
        conclusions = {
            True: "The files overlap, so each counts once.",
            False: "The files do not overlap, so they count as separate payments.",
        }
        return [
            f"{row_count:,} rows without an id repeat a row of another file, such as "
            f"{' and '.join(map(self._files.format_location, row_ids))}. {conclusions[is_overlap]}"
            for is_overlap, (row_count, row_ids) in self._shared_rows.items()
        ]

    def _split_superseded(self, candidates: pl.DataFrame) -> _KeptAndDropped:
        """Keep the latest versions, which inherit the labels that they leave blank."""
        if UPDATED_AT not in candidates.columns and not self._precedence.file_ranks.any():
            return candidates, candidates.clear()
        group = _select_names(candidates, _ID_GROUP)
        is_latest = self._precedence.find_latest(candidates, group)
        labels = [
            pl.coalesce(
                name, pl.when("is_latest").then(name).max().over(group), pl.max(name).over(group)
            )
            for name in _select_names(candidates, LABEL_FIELDS)
        ]
        role = pl.selectors.by_name(FILE_ROLE, require_all=False).max().over(group)
        merged = candidates.with_columns(is_latest=is_latest).with_columns(role, *labels)
        return merged.filter(is_latest), candidates.filter(~is_latest)

    def _split_overlaps(self, frame: pl.DataFrame, candidates: pl.DataFrame) -> _KeptAndDropped:
        """Where files overlap, keep identical rows as often as the file that has most of them."""
        if len(self._files.paths) == 1:
            return candidates, candidates.clear()
        content = [*_select_names(candidates, _CONTENT_GROUP), *_list_detail_columns(candidates)]
        candidates = mark_overlaps(frame, candidates, content, self._files)
        if not candidates["is_shared"].any():
            return candidates, candidates.clear()
        labels = _select_names(candidates, LABEL_FIELDS)
        candidates = candidates.sort(FILE_INDEX, *labels, nulls_last=True, maintain_order=True)
        candidates = candidates.with_columns(
            occurrence=pl.when("is_overlap")
            .then(pl.int_range(pl.len()).over(*content, FILE_INDEX))
            .otherwise(pl.int_range(pl.len()).over(content))
        )
        self._record_shared_rows(candidates.filter("is_shared"), content)
        group = [*content, "occurrence"]
        merged = candidates.with_columns(pl.col(labels).max().over(group))
        if FILE_ROLE in candidates.columns:
            has_several_roles = (pl.min(FILE_ROLE) != pl.max(FILE_ROLE)).over(group)
            merged = merged.with_columns(_assign_both_roles(has_several_roles))
        is_first = candidates.select(pl.int_range(pl.len()).over(group) == 0).to_series()
        return merged.filter(is_first), candidates.filter(~is_first)

    def _record_shared_rows(self, shared: pl.DataFrame, content: Sequence[str]) -> None:
        """`shared` is sorted by file. A row of --input is expected to repeat the history."""
        if FILE_ROLE in shared.columns:
            shared = shared.filter(pl.col(FILE_ROLE) != FileRole.INPUT)
        repeats = shared.with_columns(first_row_id=pl.first(SOURCE_ROW_ID).over(content)).filter(
            pl.col(FILE_INDEX) != pl.first(FILE_INDEX).over(content)
        )
        for (is_overlap,), frame in repeats.group_by("is_overlap", maintain_order=True):
            example = frame["first_row_id", SOURCE_ROW_ID].row(0)
            previous = self._shared_rows.get(is_overlap, _SharedRows(0, example))
            row_count = previous.row_count + frame.height
            self._shared_rows[is_overlap] = previous._replace(row_count=row_count)

    def _split_by_id(self, candidates: pl.DataFrame) -> _KeptAndDropped:
        """Duplicates must be equal, except that one may have a label that another leaves blank."""
        group = _select_names(candidates, _ID_GROUP)
        labels = _select_names(candidates, LABEL_FIELDS)
        identifiers = [name for name in candidates.columns if name.startswith(IDENTIFIER)]
        merged = candidates.with_columns(
            pl.col(SOURCE_ROW_ID, *CONTENT_FIELDS, *identifiers).first().over(group),
            pl.col(_select_names(candidates, [*labels, FILE_ROLE])).max().over(group),
            first_index=pl.first(_ROW_INDEX).over(group),
        )
        row_ids = candidates[SOURCE_ROW_ID]
        for name in (*CONTENT_FIELDS, *identifiers, *labels):
            if name in labels:
                differs = candidates[name] != merged[name]
            else:
                differs = candidates[name].ne_missing(merged[name])
            if differs.any():
                index = differs.arg_true()[0]
                is_same_group = merged["first_index"] == merged["first_index"][index]
                other_row_id = row_ids.filter(is_same_group & (row_ids != row_ids[index]))[0]
                raise build_conflict_error(self._files, other_row_id, row_ids[index], name)
        is_first = merged[_ROW_INDEX] == merged["first_index"]
        kept_row_ids = merged[SOURCE_ROW_ID].filter(~is_first)
        self.row_id_pairs.append((kept_row_ids.to_numpy(), row_ids.filter(~is_first).to_numpy()))
        return merged.filter(is_first), candidates.filter(~is_first)


def _split_by_content(candidates: pl.DataFrame) -> _KeptAndDropped:
    """Give identical rows consecutive keys, except where --input repeats the history."""
    group = _select_names(candidates, _CONTENT_GROUP)
    details = _list_detail_columns(candidates)
    labels = _select_names(candidates, LABEL_FIELDS)
    duplicates = candidates.clear()
    if FILE_ROLE in candidates.columns:
        content = [*group, *details]
        is_input = pl.col(FILE_ROLE) == FileRole.INPUT
        candidates = candidates.sort(FILE_ROLE, *labels, descending=True, maintain_order=True)
        candidates = candidates.with_columns(
            occurrence=pl.int_range(pl.len()).over(*content, is_input),
            input_count=is_input.sum().over(content),
            history_count=(~is_input).sum().over(content),
        )
        is_duplicate = is_input & (pl.col("occurrence") < pl.col("history_count"))
        has_duplicate = ~is_input & (pl.col("occurrence") < pl.col("input_count"))
        duplicates = candidates.filter(is_duplicate)
        candidates = candidates.filter(~is_duplicate)
        candidates = candidates.with_columns(_assign_both_roles(has_duplicate))
    # New rows take the last keys, so the rows that were scored before keep theirs.
    order = _select_names(candidates, [FILE_ROLE, *details, *labels, _ROW_INDEX])
    occurrence = pl.int_range(pl.len(), dtype=pl.UInt64).over(group)
    return candidates.sort(order).with_columns(pl.col("key") + occurrence), duplicates


def _assign_both_roles(condition: pl.Expr) -> pl.Expr:
    role = pl.when(condition).then(FileRole.BOTH.value).otherwise(FILE_ROLE)
    return role.cast(pl.UInt8).alias(FILE_ROLE)


def _select_names(frame: pl.DataFrame, names: Iterable[str]) -> list[str]:
    return [name for name in names if name in frame.columns]


def _list_detail_columns(frame: pl.DataFrame) -> list[str]:
    """Return the columns that distinguish rows but are not part of a derived key."""
    return [name for name in frame.columns if name == EXTRAS_HASH or name.startswith(IDENTIFIER)]
