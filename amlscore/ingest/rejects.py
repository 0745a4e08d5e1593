"""Collects invalid rows with their raw values, and enforces `data.max_reject_share`."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np
import polars as pl

from amlscore.core.errors import InputError
from amlscore.ingest.deduplication.hashing import hash_rows
from amlscore.ingest.parsing.base import cast_to_string
from amlscore.ingest.schema.fields import get_field_parts
from amlscore.ingest.sources.base import SOURCE_ROW_ID, FileSet, MalformedLine

_VALUE_FIELDS = ("transaction_id", "timestamp", "sender", "receiver", "amount", "currency")
_LEDGER_EQUIVALENTS = {"sender": "account", "receiver": "counterparty"}
_REJECT_SCHEMA = {"file": pl.String, "line": pl.Int64, "reason": pl.String}
_REJECT_SCHEMA |= dict.fromkeys((*_VALUE_FIELDS, "text"), pl.String)
_MAX_TEXT_LENGTH = 1_000
_MAX_LISTED_REASONS = 5
_FILE_INDEX = "file_index"
_PARSED_TIMESTAMP = "parsed_timestamp"


class RejectCollector:
    """The rejects of `files`, of whose rows at most the fraction `max_fraction` may be invalid."""

    def __init__(self, files: FileSet, max_fraction: float) -> None:
        self._files = files
        self._max_fraction = max_fraction
        self._frames: list[pl.DataFrame] = []
        self.counts_by_file = np.zeros(len(files.paths), np.int64)

    def add_malformed_lines(self, lines: Sequence[MalformedLine], first_row_id: int) -> None:
        """Add `lines` of the source whose position 0 has the source row id `first_row_id`."""
        rows = [
            (first_row_id + line.position, line.reason, line.text[:_MAX_TEXT_LENGTH])
            for line in lines
        ]
        schema = {SOURCE_ROW_ID: pl.Int64, "reason": pl.String, "text": pl.String}
        self._append_frame(pl.DataFrame(rows, schema, orient="row"))

    def add_rows(self, raw_frame: pl.DataFrame, reason: str, timestamps: pl.Series) -> None:
        """Add the rows of `raw_frame`. `timestamps` are their parsed times, null if invalid."""
        values = {}
        for field in _VALUE_FIELDS:
            parts = get_field_parts(raw_frame, field)
            if not parts and field in _LEDGER_EQUIVALENTS:
                parts = get_field_parts(raw_frame, _LEDGER_EQUIVALENTS[field])
            if parts:
                texts = map(_format_raw_values, parts)
                values[field] = pl.concat_str(texts, separator=" ", ignore_nulls=True)
        self._append_frame(
            raw_frame.select(
                SOURCE_ROW_ID, timestamps.alias(_PARSED_TIMESTAMP), reason=pl.lit(reason), **values
            )
        )

    def to_frame(self) -> pl.DataFrame:
        """Return the file, line, reason and raw values of each reject, in file order."""
        return self._concat_frames().select(list(_REJECT_SCHEMA))

    def check_limit(self, row_counts: np.ndarray, is_input: np.ndarray) -> None:
        """Raise InputError if too many rows are invalid. Both arrays have an entry for each file.

        So that valid history cannot hide a broken export, the limit also holds for the files that
        `is_input` marks, and for any file of which most rows are invalid.
        """
        scopes = [("the files", np.ones_like(is_input)), ("the --input files", is_input)]
        is_mostly_invalid = (self.counts_by_file > 1) & (2 * self.counts_by_file > row_counts)
        if is_mostly_invalid.any():
            file_mask = np.arange(len(row_counts)) == is_mostly_invalid.argmax()
            scopes.insert(0, ("this file", file_mask))
        for description, file_mask in scopes:
            row_count = int(row_counts[file_mask].sum())
            if self.counts_by_file[file_mask].sum() > self._max_fraction * row_count:
                rejects = self._concat_frames()
                rejects = rejects.filter(file_mask[rejects[_FILE_INDEX].to_numpy()])
                raise self._build_limit_error(rejects, f"{row_count:,} rows of {description}")

    def check_new_rejects(
        self, new_row_ids: np.ndarray, known_hashes: np.ndarray | None, since: datetime
    ) -> np.ndarray:
        """See `Transactions.check_new_rejects`. `new_row_ids` are those of the new valid rows."""
        rejects = self._concat_frames()
        hashes = _hash_rejects(rejects)
        file_count = len(self._files.paths)
        file_indices = self._files.locate_rows(new_row_ids).file_indices
        is_recent = rejects[_PARSED_TIMESTAMP] >= since
        if known_hashes is None:
            # An undated reject is assumed to be as old as the rows around it in its file.
            first_new_ids = np.full(file_count, np.iinfo(np.int64).max)
            np.minimum.at(first_new_ids, file_indices, new_row_ids)
            first_new_ids = first_new_ids[rejects[_FILE_INDEX].to_numpy()]
            is_new = is_recent.fill_null(rejects[SOURCE_ROW_ID] > pl.Series(first_new_ids))
        else:
            is_new = is_recent.fill_null(True) & pl.Series(~np.isin(hashes, known_hashes))
        rejects = rejects.filter(is_new)
        reject_counts = np.bincount(rejects[_FILE_INDEX].to_numpy(), minlength=file_count)
        row_counts = reject_counts + np.bincount(file_indices, minlength=file_count)
        # A single invalid row is logged, but does not block the rest of a small delivery.
        is_exceeded = reject_counts > np.maximum(self._max_fraction * row_counts, 1)
        if is_exceeded.any():
            index = int(is_exceeded.argmax())
            scope = f"{row_counts[index]:,} new rows of {self._files.paths[index]}"
            raise self._build_limit_error(rejects.filter(pl.col(_FILE_INDEX) == index), scope)
        if rejects.height > max(self._max_fraction * row_counts.sum(), 1):
            raise self._build_limit_error(rejects, f"{row_counts.sum():,} new rows")
        return np.unique(hashes) if known_hashes is None else np.union1d(hashes, known_hashes)

    def _concat_frames(self) -> pl.DataFrame:
        schema = {SOURCE_ROW_ID: pl.Int64, _FILE_INDEX: pl.Int64, **_REJECT_SCHEMA}
        timestamps = pl.Series(_PARSED_TIMESTAMP, [], pl.Datetime("us"))
        empty = pl.DataFrame(schema=schema).with_columns(timestamps)
        return pl.concat([empty, *self._frames], how="diagonal").sort(SOURCE_ROW_ID)

    def _append_frame(self, rejects: pl.DataFrame) -> None:
        file_indices, line_numbers = self._files.locate_rows(rejects[SOURCE_ROW_ID])
        np.add.at(self.counts_by_file, file_indices, 1)
        distinct, inverse = np.unique(file_indices, return_inverse=True)
        paths = pl.Series([str(self._files.paths[index]) for index in distinct], dtype=pl.String)
        self._frames.append(
            rejects.with_columns(
                pl.Series(_FILE_INDEX, file_indices), file=paths[inverse], line=line_numbers
            )
        )

    def _build_limit_error(self, rejects: pl.DataFrame, scope: str) -> InputError:
        reasons = rejects.group_by("reason").agg(pl.len(), pl.min(SOURCE_ROW_ID))
        reasons = reasons.sort("len", "reason", descending=[True, False]).head(_MAX_LISTED_REASONS)
        causes = [
            f"{self._files.format_location(row_id)}: {reason} ({count:,} in all)."
            for reason, count, row_id in reasons.rows()
        ]
        summary = (
            f"{rejects.height:,} of the {scope} cannot be used, which is more than "
            f"data.max_reject_share ({self._max_fraction:g}) allows."
        )
        return InputError("\n".join([summary, *causes]))


def _hash_rejects(rejects: pl.DataFrame) -> np.ndarray:
    """Hash the values and not the location, which changes when a file is exported again."""
    hashes = hash_rows(rejects[[*_VALUE_FIELDS, "text"]], rejects.height)
    occurrence = pl.int_range(pl.len(), dtype=pl.UInt64).over("hash")
    return hashes + pl.DataFrame({"hash": hashes}).select(occurrence).to_series().to_numpy()


def _format_raw_values(values: pl.Series) -> pl.Series:
    return cast_to_string(values, str).str.head(_MAX_TEXT_LENGTH)
