"""Ranks conflicting versions of one payment."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from amlscore.core.errors import InputError
from amlscore.ingest.schema.fields import IDENTIFIER
from amlscore.ingest.sources.base import SOURCE_ROW_ID, FileSet

UPDATED_AT = "updated_at"


@dataclass(frozen=True)
class Precedence:
    """Ranks the versions of a payment by `updated_at`, and then by `data.on_conflict`."""

    files: FileSet
    file_ranks: np.ndarray  # for each file; the higher wins, and equal ranks decide nothing

    def find_latest(self, frame: pl.DataFrame, group: Sequence[str]) -> pl.Series:
        """Mark the rows of `frame` that no row with the same `group` columns outranks."""
        file_ranks = self.file_ranks[self.files.locate_rows(frame[SOURCE_ROW_ID]).file_indices]
        is_latest = pl.lit(True)
        if UPDATED_AT in frame.columns:
            is_latest = pl.col(UPDATED_AT).eq_missing(pl.max(UPDATED_AT).over(group))
        ranks = frame.with_columns(rank=pl.when(is_latest).then(pl.Series(file_ranks)))
        is_highest = pl.col("rank") == pl.max("rank").over(group)
        return ranks.select(is_highest.fill_null(False)).to_series()


def build_conflict_error(files: FileSet, row_id: int, other_row_id: int, field: str) -> InputError:
    """Return the error for two rows of `files` that have one id and differ in `field`."""
    first, second = map(files.format_location, sorted((row_id, other_row_id)))
    return InputError(
        f"{first} and {second}: two different rows have one transaction id (they differ in "
        f"{field.removeprefix(IDENTIFIER)}). If one corrects the other, name the column that says "
        "which is later in data.columns.updated_at, or set data.on_conflict to last_file_name or "
        "last_modified_file, or remove the wrong one. If the id alone is not unique, list the "
        "columns that complete it in data.columns.transaction_id, or set that to null."
    )
