"""Checks on a run's input. A short history stops the run, and other findings are logged.

A finding that can mean unscored transactions is logged as an error, which --quiet still shows.
"""

import logging
import time
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl

from amlscore.core.errors import InputError
from amlscore.core.time_units import format_duration
from amlscore.core.warning_collector import RunLogger
from amlscore.reports.manifest import DayVolume, HistoryCoverage
from amlscore.scoring.checks.daily_volume import (
    DailyVolumes,
    LookbackCoverage,
    build_volume_warnings,
    format_days,
    list_days_between,
    measure_lookback_coverage,
)
from amlscore.scoring.selection.requirements import (
    InputRequirements,
    get_day_start,
    get_history_start,
)
from amlscore.scoring.selection.row_selection import (
    RowSelection,
    ScoreRequest,
)
from amlscore.scoring.state.store import METADATA_FILE, ScoringState

log = RunLogger(__name__)

_ONE_DAY = timedelta(days=1)
_MAX_CLOCK_LEAD = timedelta(days=7)  # covers time zones, and bookings for the next business day
_SCHEDULE_TOLERANCE = timedelta(hours=2)  # a daily run starts less than 24 h after the last ended


@dataclass
class InputChecker:
    """Checks `selection` against `state`, that of the previous run, and records the results."""

    selection: RowSelection
    request: ScoreRequest
    state: ScoringState
    requirements: InputRequirements
    volumes: list[DayVolume] = field(default_factory=list)
    history: HistoryCoverage | None = None

    def check_input(self, low_volume: float, allow_short_history: bool) -> None:
        """Run all checks. `low_volume` is the fraction of the expected rows that a day needs."""
        transactions = self.selection.transactions
        rows_by_weekday = self.requirements.rows_by_weekday
        if "timestamp" in transactions.fields and rows_by_weekday != ():
            daily_volumes = DailyVolumes(
                transactions.table, rows_by_weekday, self._get_loaded_days()
            )
            if len(self.selection.regular_rows) and self.requirements.model_lookback:
                self._check_history(daily_volumes, allow_short_history)
            self._check_volumes(daily_volumes, low_volume)
        self._report_stray_rows()
        self._report_future_rows()
        self._report_late_rows()
        self._report_absent_rows()

    def _get_loaded_days(self) -> list[date]:
        """Return the days from the first loaded row to the current time of the data."""
        transactions = self.selection.transactions
        if transactions.start is None or transactions.current_time is None:
            return []
        return list_days_between(transactions.start.date(), transactions.current_time.date())

    def _check_history(self, daily_volumes: DailyVolumes, allow_short_history: bool) -> None:
        """The history of a late row never stops a run, which would delay the day's alerts."""
        rows = self.selection.regular_rows
        on_time_rows = rows
        latest_scored_time = self._get_latest_scored_time()
        if latest_scored_time and not self.request.since:
            table = self.selection.transactions.table
            on_time_rows = rows[rows >= table.search_sorted("timestamp", latest_scored_time)]
        if len(on_time_rows) and not allow_short_history:
            coverage = self._measure_coverage(daily_volumes, on_time_rows[0])
            if coverage.is_short:
                raise InputError(
                    f"{self._format_short_history(coverage)} Add the older files to "
                    "data.transactions, score from a later day with --since, or accept less "
                    "accurate scores with --allow-short-history."
                )
        coverage = self._measure_coverage(daily_volumes, rows[0])
        history_start = get_history_start(
            coverage.first_timestamp, self.requirements.model_lookback
        )
        self.history = HistoryCoverage(
            lookback=self.requirements.model_lookback,
            required_from=coverage.required_from,
            missing_day_count=len(coverage.missing_days),
            is_short=coverage.is_short,
            allow_short_history=allow_short_history,
            is_from_start_of_data=coverage.required_from > history_start,
        )
        if coverage.is_short:
            log.warning(f"{self._format_short_history(coverage)} The scores are less accurate.")
        elif coverage.missing_days:
            log.warning(f"The history has no transactions on {format_days(coverage.missing_days)}.")

    def _measure_coverage(self, daily_volumes: DailyVolumes, row: int) -> LookbackCoverage:
        """History from before the training data is not required, because training had none."""
        timestamp = self.selection.get_timestamp(row)
        earliest_required = min(self.requirements.trained_from or timestamp, timestamp)
        required_from = max(
            get_history_start(timestamp, self.requirements.model_lookback), earliest_required
        )
        return measure_lookback_coverage(
            daily_volumes, required_from, timestamp, self.selection.data_start
        )

    def _format_short_history(self, coverage: LookbackCoverage) -> str:
        return (
            f"The history is too short by {len(coverage.missing_days):,} days. The lookback is "
            f"{format_duration(self.requirements.model_lookback)}, so the rows of "
            f"{coverage.first_timestamp.date()} need those from {coverage.required_from.date()}, "
            f"but there are none on {format_days(coverage.missing_days)}."
        )

    def _check_volumes(self, daily_volumes: DailyVolumes, min_fraction: float) -> None:
        as_of = self.request.as_of
        days = self._find_expected_days()
        if as_of and as_of.time() != datetime.max.time():
            days.discard(as_of.date())  # that day is incomplete
        self.volumes = daily_volumes.get_volumes(days)
        # A first extract often ends in the middle of a day, whereas a daily file must not.
        is_first_extract = not (self.state.metadata.run_number or as_of)
        level = logging.ERROR
        if is_first_extract and not build_volume_warnings(self.volumes[:-1], min_fraction):
            level = logging.WARNING
        for message in build_volume_warnings(self.volumes, min_fraction):
            log.log(level, message)

    def _find_expected_days(self) -> set[date]:
        """Return the days that have passed since the previous run, and the other scored days."""
        transactions = self.selection.transactions
        current_time = transactions.current_time
        previous_end = None if self.request.since else self._get_previous_data_end()
        if previous_end:
            start = self.state.metadata.start or previous_end
            first_day = max(previous_end.date() + _ONE_DAY, start.date())
        else:
            start_times = filter(None, (transactions.start, self.requirements.trained_from))
            data_start = min(start_times, default=datetime.max)
            first_day = max(self.selection.start, data_start).date()
        last_day = current_time.date() if current_time else first_day - _ONE_DAY
        if self.request.as_of:
            last_day = min(self.request.as_of.date(), max(last_day, date.today()))
        elif previous_end and last_day < first_day:
            last_day = previous_end.date() + self._count_days_since_last_run() * _ONE_DAY
        return {*list_days_between(first_day, last_day), *self.selection.days}

    def _get_previous_data_end(self) -> datetime | None:
        """Return the time that the input of earlier runs had reached."""
        latest_scored_time = self._get_latest_scored_time()
        data_end = self.state.metadata.data_end
        if data_end is None:
            return latest_scored_time
        if self.state.metadata.format_version == 1:  # its `data_end` can be that of a stray row
            current_time = self.selection.transactions.current_time
            if data_end > (current_time or latest_scored_time or datetime.max):
                return latest_scored_time
        return max(latest_scored_time or data_end, data_end)

    def _get_latest_scored_time(self) -> datetime | None:
        """Return the time of the last scored row that is not stray."""
        times = (self.selection.transactions.current_time, self.state.metadata.current_time)
        return self.state.scored.get_latest_time(max(filter(None, times), default=None))

    def _count_days_since_last_run(self) -> int:
        """Without new rows or --as-of, only the system clock tells a rerun from a stopped feed."""
        seconds = time.time() - (self.state.directory / METADATA_FILE).stat().st_mtime
        return (timedelta(seconds=seconds) + _SCHEDULE_TOLERANCE) // _ONE_DAY

    def _report_stray_rows(self) -> None:
        """Loading warns of stray rows on every run. The run that scores them logs an error."""
        selection = self.selection
        if len(selection.regular_rows) < len(selection.rows):
            log.error(f"{selection.transactions.describe_stray_rows()} They are scored now.")

    def _report_future_rows(self) -> None:
        """A scheduler that always passes --as-of would otherwise never reach such a row."""
        last_timestamp = self.selection.transactions.row_accounting.last_timestamp_after
        if last_timestamp and last_timestamp > datetime.now() + _MAX_CLOCK_LEAD:
            log.error(
                f"The input has rows dated in the future, up to {last_timestamp.date()}. --as-of "
                "excludes them, so they are NOT scored. Correct their dates, or run once without "
                "--as-of."
            )

    def _report_late_rows(self) -> None:
        if unmatched_days := self.selection.unmatched_days:
            current_count = sum(unmatched.current_count for unmatched in unmatched_days)
            scored_count = sum(unmatched.scored_count for unmatched in unmatched_days)
            log.error(
                f"The rows of {format_days([unmatched.day for unmatched in unmatched_days])} "
                f"differ from those that were scored: there are {current_count:,} now, and "
                f"{scored_count:,} were scored. These days are older than output.remember_days, "
                "so the late or corrected rows cannot be identified and are NOT scored. Run once "
                "with --rescore-unmatched to score all rows of these days again."
            )
        late = self.selection.late_history
        if late.unidentified_count:
            log.warning(
                f"{late.unidentified_count:,} rows were added on "
                f"{format_days(late.unidentified_days)}, before the first run's start. They cannot "
                "be identified, so all rows of those days are scored."
            )
        if late.older_count:
            log.error(
                f"{late.older_count:,} rows were added that are older than the first run's "
                "history. They count as history and are NOT scored. Unless they repeat earlier "
                "rows, give their file with --input to score them."
            )

    def _report_absent_rows(self) -> None:
        as_of = self.request.as_of or datetime.max
        absent = self.selection.absent_waiting_rows.filter(pl.col("timestamp") <= as_of)
        if absent.height:
            days = absent["timestamp"].dt.date().unique().sort().to_list()
            log.error(
                f"{absent.height:,} rows of {format_days(days)} were waiting for their follow-up "
                "and are no longer in the input. Add their file to data.transactions."
            )


def check_new_rejects(state: ScoringState, selection: RowSelection) -> pl.DataFrame:
    """Apply `data.max_reject_share` to the new rows of `selection`, and log the new rejects.

    Returns the state table `rejects` that follows that of `state`.
    """
    metadata = state.metadata
    transactions = selection.transactions
    reported_hashes = state.tables["rejects"]["hash"].to_numpy()
    known_hashes: np.ndarray | None = reported_hashes
    since = selection.start
    if not metadata.generation:
        known_hashes = None
    elif metadata.format_version == 1:  # it stored no rejects, so only those of new days count
        known_hashes = None
        since = datetime.max
        if len(selection.new_rows):
            since = get_day_start(selection.get_timestamp(selection.new_rows[0]))
    hashes = transactions.check_new_rejects(selection.new_rows, known_hashes, since)
    if len(hashes) > len(reported_hashes):
        file, line, reason = transactions.rejects.select("file", "line", "reason").row(-1)
        log.error(
            f"{len(hashes) - len(reported_hashes):,} newly rejected rows are NOT scored. The last "
            f"reject is at {file}, line {line}: {reason}. Correct the rows and deliver them again."
        )
    return pl.DataFrame({"hash": hashes})
