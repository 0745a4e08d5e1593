"""The result of a scoring run."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path

import polars as pl

from amlscore.reports.manifest import RunCounts, RunManifest


@dataclass(frozen=True)
class ScoreResult:
    """What a run published. Each table is read from `run_directory` when it is first used.

    If the run published nothing, `run_directory` is None and every table is an empty frame.
    """

    run_directory: Path | None
    manifest: RunManifest
    start: datetime  # rows from this time on were considered
    current_time: datetime | None  # the time that the input has reached

    @property
    def counts(self) -> RunCounts:
        return self.manifest.counts

    @property
    def warnings(self) -> list[str]:
        """Every message that the run logged as a warning or an error."""
        return self.manifest.warnings

    @cached_property
    def scores(self) -> pl.DataFrame:
        return self.read_table("scores")

    @cached_property
    def subject_scores(self) -> pl.DataFrame:
        return self.read_table("subject_scores")

    @cached_property
    def alerts(self) -> pl.DataFrame:
        return self.read_table("alerts")

    @cached_property
    def cases(self) -> pl.DataFrame:
        return self.read_table("cases")

    def read_table(self, name: str) -> pl.DataFrame:
        """Return the run's Parquet file with the stem `name`, such as `review_sample`."""
        if self.run_directory is None:
            return pl.DataFrame()
        return pl.read_parquet(self.run_directory / f"{name}.parquet", glob=False)
