"""Checks the date order that a file with only ambiguous dates takes from other files."""

from datetime import date, timedelta

import numpy as np
import polars as pl

from amlscore.core.errors import InputError
from amlscore.ingest.parsing.dates import DATE_ORDERS
from amlscore.ingest.parsing.format_inference import FormatInference
from amlscore.ingest.parsing.timestamps import parse_timestamps
from amlscore.ingest.sources.base import SOURCE_ROW_ID, FileSet

_MAX_DISTANCE = timedelta(days=31)
_MAX_DAY_COUNT = 1 << 17  # more than the days from dates.FIRST_YEAR to dates.LAST_YEAR


class DateOrderCheck:
    """Compares a file's ambiguous dates with the adjacent files whose dates are unambiguous."""

    def __init__(self, inference: FormatInference, files: FileSet) -> None:
        self._inference = inference
        self._files = files
        self._parsed_dates: list[pl.DataFrame] = []

    def record_dates(self, raw_dates: pl.Series, times: pl.Series, row_ids: pl.Series) -> None:
        """Record each file's distinct `raw_dates`, which were parsed as `times`, in every order."""
        option = self._inference.date_order
        has_evidence = option.counterexamples or option.first_ambiguous_location
        if raw_dates.dtype.is_temporal() or not has_evidence:
            return
        row_counts = np.diff(self._files.find_file_offsets(row_ids), append=len(row_ids))
        file_indices = pl.Series(np.repeat(np.arange(len(row_counts)), row_counts))
        indices = (file_indices * _MAX_DAY_COUNT + times.dt.date().to_physical()).arg_unique()
        indices = indices.filter(times[indices].is_not_null())
        columns = {"file": file_indices[indices], SOURCE_ROW_ID: row_ids[indices]}
        for order in DATE_ORDERS:
            inference = FormatInference(
                self._inference.settings.model_copy(update={"date_order": order})
            )
            columns[order] = parse_timestamps([raw_dates[indices]], inference, str).dt.date()
        self._parsed_dates.append(pl.DataFrame(columns))

    def validate_order(self) -> None:
        """Raise InputError if the inferred order puts a file over a month from its neighbors.

        That is no error if every other order puts the file as far away.
        """
        option = self._inference.date_order
        if not (
            self._parsed_dates and option.first_ambiguous_location and len(option.candidates) == 1
        ):
            return
        parsed_dates = pl.concat(self._parsed_dates).sort(SOURCE_ROW_ID)
        for order in DATE_ORDERS:
            if order not in option.candidates:
                self._compare_orders(parsed_dates, option.candidates[0], order)

    def _compare_orders(self, parsed_dates: pl.DataFrame, inferred: str, alternative: str) -> None:
        is_resolved = pl.col(alternative).has_nulls()
        files = parsed_dates.group_by("file", maintain_order=True).agg(
            pl.col(SOURCE_ROW_ID).filter(pl.col(inferred) != pl.col(alternative)).first(),
            inferred_dates=inferred,
            alternative_dates=alternative,
            is_resolved=is_resolved,
            previous_end=pl.when(is_resolved).then(pl.max(inferred)),
            next_start=pl.when(is_resolved).then(pl.min(inferred)),
        )
        ambiguous_files = files.with_columns(
            pl.col("previous_end").forward_fill(), pl.col("next_start").backward_fill()
        ).filter(~pl.col("is_resolved"), pl.col(SOURCE_ROW_ID).is_not_null())
        for file in ambiguous_files.iter_rows(named=True):
            neighbor_dates = [day for day in (file["previous_end"], file["next_start"]) if day]
            if not neighbor_dates:
                continue
            distance = _measure_distance(file["inferred_dates"], neighbor_dates)
            alternative_distance = _measure_distance(file["alternative_dates"], neighbor_dates)
            if distance > max(_MAX_DISTANCE, alternative_distance):
                descriptions = self._inference.date_order.descriptions
                raise InputError(
                    f"{self._files.format_location(file[SOURCE_ROW_ID])}: the dates of this file "
                    f"are ambiguous. Parsed {descriptions[inferred]}, like the other files, they "
                    "are over a month from those of the adjacent files. Parsed "
                    f"{descriptions[alternative]}, they are closer. If this file is "
                    f'{descriptions[inferred]}, set data.format.date_order to "{inferred}". '
                    "Otherwise export it again with dates as YYYY-MM-DD."
                )


def _measure_distance(dates: list[date], neighbor_dates: list[date]) -> timedelta:
    """How far `dates` reach outside the range of `neighbor_dates`."""
    return max(min(neighbor_dates) - min(dates), max(dates) - max(neighbor_dates), timedelta())
