"""The split of labeled rows into fit, validation and test sets."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal, TypedDict

import numpy as np

from amlscore.core.errors import ConfigError, InputError
from amlscore.core.time_units import format_duration
from amlscore.core.warning_collector import RunLogger
from amlscore.ingest.transactions import Transactions
from amlscore.labels.loader import NEGATIVE, POSITIVE, UNKNOWN, Labels
from amlscore.labels.settings import SplitSettings
from amlscore.runtime.segmented_table import SegmentedTable

log = RunLogger(__name__)

# Of the fit and validation rows together. The default split validates on a quarter of those, so
# below this count the threshold depends on one row. The leak check needs as many.
MIN_POSITIVE_COUNT = 8


class PeriodSummary(TypedDict):
    """The keys are those of the report JSON and of the model file."""

    rows: int
    positives: int
    start: str | None  # ISO 8601; None without timestamps or rows
    end: str | None


class SplitSummary(TypedDict):
    """The keys are those of the report JSON."""

    method: Literal["time", "stratified", "subjects"]
    fit: PeriodSummary
    valid: PeriodSummary
    test: PeriodSummary
    waiting: int  # rows at the end whose follow-up has not passed


@dataclass(frozen=True)
class Split:
    """Sorted indices of rows with a known label. `fit` and `valid` each hold both classes."""

    fit: np.ndarray
    valid: np.ndarray
    test: np.ndarray  # empty, or with both classes
    summary: SplitSummary

    @property
    def by_time(self) -> bool:
        return self.summary["method"] == "time"

    def summarize(self) -> SplitSummary:
        return self.summary


def split_rows(
    transactions: Transactions,
    labels: Labels,
    settings: SplitSettings,
    follow_up: timedelta = timedelta(0),
) -> Split:
    """Split by time or, without timestamps, at random. Raise InputError if labels are too few.

    Rows within `follow_up` of the data's current time are excluded: their features are incomplete.
    """
    table = transactions.table if "timestamp" in transactions.fields else None
    eligible_count = count_eligible_rows(transactions, follow_up)
    pending_count = count_eligible_rows(transactions, timedelta(0)) - eligible_count
    values = labels.values[:eligible_count]
    _check_both_classes(values, labels, follow_up, pending_count)

    if table is not None:
        fit, valid, test = split_by_time(table, np.flatnonzero(values != UNKNOWN), settings)
    else:
        log.warning("The data has no timestamps, so the split is random (stratified, seeded).")
        fit, valid, test = _split_stratified(values, settings)
    summary = SplitSummary(
        method="stratified" if table is None else "time",
        fit=summarize_period(fit, values, table),
        valid=summarize_period(valid, values, table),
        test=summarize_period(test, values, table),
        waiting=pending_count,
    )

    errors = []
    if error := (
        _format_missing_class(summary["fit"], "to fit on")
        or _format_missing_class(summary["valid"], "for validation")
    ):
        errors.append(error)
    positive_count = summary["fit"]["positives"] + summary["valid"]["positives"]
    if positive_count < MIN_POSITIVE_COUNT:
        errors.append(
            f"Training needs at least {MIN_POSITIVE_COUNT} laundering rows in the fit and "
            f"validation periods together, and there are {positive_count}. Label more rows."
        )
    if errors:
        raise InputError(" ".join([*errors, _format_split_hint(values, table)]))
    if settings.test != 0 and (error := _format_missing_class(summary["test"], "for the test")):
        log.warning("%s The model will not be tested.", error)
        test = test[:0]
    return Split(fit=fit, valid=valid, test=test, summary=summary)


def count_eligible_rows(transactions: Transactions, follow_up: timedelta) -> int:
    """Return the number of leading rows whose `follow_up` has passed."""
    if "timestamp" in transactions.fields and follow_up and transactions.current_time:
        end = transactions.current_time - follow_up
        return transactions.table.search_sorted("timestamp", end, after=True)
    return len(transactions.table) - len(transactions.stray_rows)


def split_by_time(
    table: SegmentedTable, row_indices: np.ndarray, settings: SplitSettings
) -> list[np.ndarray]:
    """Return the fit, validation and test ranges of the sorted `row_indices`.

    Rows with equal timestamps stay together. All positions below are positions in `row_indices`.
    """

    def find_position(timestamp: datetime, *, after: bool = False) -> int:
        row = table.search_sorted("timestamp", timestamp, after=after)
        return int(row_indices.searchsorted(row))

    def find_tie_range(position: int) -> tuple[int, int]:
        timestamp = _get_timestamp(table, row_indices[min(max(position, 0), len(row_indices) - 1)])
        return find_position(timestamp), find_position(timestamp, after=True)

    def find_start(fraction_or_start: float | datetime, min_start: int, end: int) -> int:
        if isinstance(fraction_or_start, datetime):
            return min(find_position(fraction_or_start), end)
        if fraction_or_start == 0:
            return end
        target = end - max(round(fraction_or_start * len(row_indices)), 1)
        low, high = find_tie_range(target)
        nearest = high if high < end and high - target < target - low else low
        return min(max(nearest, min_start), end)

    # However uneven the timestamps are, fractions leave at least one timestamp to each period.
    min_valid_start = find_tie_range(0)[1]
    test_start = find_start(settings.test, find_tie_range(min_valid_start)[1], len(row_indices))
    valid_start = find_start(settings.valid, min_valid_start, test_start)
    return np.split(row_indices, [valid_start, test_start])


def summarize_period(
    row_indices: np.ndarray, label_values: np.ndarray, table: SegmentedTable | None
) -> PeriodSummary:
    """Describe the sorted `row_indices`. `table` is None if it has no timestamps."""
    start = end = None
    if table is not None and len(row_indices):
        start = _get_timestamp(table, row_indices[0]).isoformat()
        end = _get_timestamp(table, row_indices[-1]).isoformat()
    positive_count = int(np.count_nonzero(label_values[row_indices] == POSITIVE))
    return PeriodSummary(rows=len(row_indices), positives=positive_count, start=start, end=end)


def _split_stratified(values: np.ndarray, settings: SplitSettings) -> list[np.ndarray]:
    if isinstance(settings.valid, datetime) or isinstance(settings.test, datetime):
        raise ConfigError(
            "split.valid or split.test is a date, but the data has no timestamps. "
            "Use fractions, or name the time column under data.columns.timestamp."
        )
    generator = np.random.default_rng(settings.seed)
    set_indices = np.full(len(values), -1, np.int8)
    for label in (NEGATIVE, POSITIVE):
        is_member = values == label
        count = int(np.count_nonzero(is_member))
        valid_count = max(round(settings.valid * count), 1)
        test_count = min(round(settings.test * count), count - valid_count)
        sizes = [count - valid_count - test_count, valid_count, test_count]
        set_indices[is_member] = generator.permutation(np.arange(3, dtype=np.int8).repeat(sizes))
    return [np.flatnonzero(set_indices == index) for index in range(3)]


def _get_timestamp(table: SegmentedTable, row: int) -> datetime:
    return table.read(["timestamp"], int(row), int(row) + 1).item()


def _format_missing_class(period: PeriodSummary, purpose: str) -> str | None:
    if not period["rows"]:
        return f"The split leaves no labelled rows {purpose}."
    if 0 < period["positives"] < period["rows"]:
        return None
    dates = ""
    if period["start"] and period["end"]:
        dates = f" ({period['start'][:10]} to {period['end'][:10]})"
    quantifier = "All" if period["positives"] else "None"
    return f"{quantifier} of the {period['rows']:,} rows {purpose}{dates} are laundering."


def _format_split_hint(values: np.ndarray, table: SegmentedTable | None) -> str:
    positive_rows = np.flatnonzero(values == POSITIVE)
    if table is None:
        return (
            f"{len(positive_rows):,} of {len(values):,} rows are laundering. "
            "Add more rows of each class."
        )
    if _get_timestamp(table, 0) == _get_timestamp(table, len(values) - 1):
        return "All rows have one timestamp. Set data.columns.timestamp to null for a random split."
    first_date = _get_timestamp(table, positive_rows[0]).date()
    last_date = _get_timestamp(table, positive_rows[-1]).date()
    return (
        f"The {len(positive_rows):,} laundering rows lie between {first_date} and {last_date}. Set "
        "split.valid and split.test so that each period has some, or labels.delay if recent cases "
        "are still open."
    )


def _check_both_classes(
    values: np.ndarray, labels: Labels, follow_up: timedelta, pending_count: int
) -> None:
    has_positives = (values == POSITIVE).any()
    has_negatives = (values == NEGATIVE).any()
    if has_positives and has_negatives:
        return
    if has_positives:
        cause = "every labelled row is laundering"
    elif has_negatives:
        cause = "no row is laundering"
    else:
        cause = "no row has a known outcome"
    hints = ["Check data.columns.label and data.values, or labels.cases."]
    if labels.unmatched_cases.height:
        hints.append(f"{labels.unmatched_cases.height:,} lines of the case file match nothing.")
    if labels.immature_count:
        hints.append(
            f"labels.delay and extracted_at exclude the last {labels.immature_count:,} rows."
        )
    if pending_count:
        duration = format_duration(follow_up)
        hints.append(f"features.follow_up ({duration}) excludes the last {pending_count:,} rows.")
    raise InputError(f"Training needs labels of both classes, but {cause}. {' '.join(hints)}")
