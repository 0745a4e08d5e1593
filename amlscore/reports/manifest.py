"""The record of a scoring run, from which manifest.json, the run report and the summary are made.

The keys in the `to_dict` methods are a published format (docs/operations.md).
"""

from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from amlscore.core.time_units import format_duration
from amlscore.evaluation.drift import Drift
from amlscore.ingest.amount_totals import AmountTotals
from amlscore.model.model import ModelKind


class RunPeriod(NamedTuple):
    """The requested period, and the timestamps of the first and the last scored row."""

    since: datetime | None
    as_of: datetime | None
    first: datetime | None
    last: datetime | None

    def to_dict(self) -> dict[str, Any]:
        return {"since": self.since, "as_of": self.as_of, "first": self.first, "last": self.last}


class ModelReference(NamedTuple):
    path: Path
    hash: str
    kind: ModelKind
    trained_until: datetime | None
    follow_up: timedelta

    def to_dict(self) -> dict[str, Any]:
        return {
            "path": str(self.path),
            "hash": self.hash,
            "kind": self.kind,
            "trained_until": self.trained_until,
            "follow_up": format_duration(self.follow_up),
        }


@dataclass
class RunCounts:
    """Numbers of transactions, of cases, and of alerts (`alerts`, `held_back`, `over_capacity`)."""

    scored: int
    corrected: int  # among the scored ones
    waiting: int  # for the end of their follow-up
    rejected: int
    not_read: int  # skipped, because they are outside the loaded period
    flagged: int = 0
    cases: int = 0  # new and updated
    new_cases: int = 0
    cases_over_capacity: int = 0
    alerts: int = 0
    held_back: int = 0
    over_capacity: int = 0
    truncated_searches: int = 0  # rows whose graph search reached its limit

    def to_dict(self) -> dict[str, int]:
        return {
            "scored": self.scored,
            "corrected": self.corrected,
            "flagged": self.flagged,
            "cases": self.cases,
            "new_cases": self.new_cases,
            "cases_over_capacity": self.cases_over_capacity,
            "alerts": self.alerts,
            "held_back": self.held_back,
            "over_capacity": self.over_capacity,
            "waiting": self.waiting,
            "rejected": self.rejected,
            "not_read": self.not_read,
            "graph_searches_cut_short": self.truncated_searches,
        }


class SegmentCounts(NamedTuple):
    """The results for one value of the attribute `alerts.thresholds.by`."""

    segment: str | None
    threshold: float
    scored: int
    flagged: int  # transactions at or above `threshold`
    alerts: int

    def to_dict(self) -> dict[str, Any]:
        return {
            "segment": self.segment,
            "threshold": self.threshold,
            "scored": self.scored,
            "flagged": self.flagged,
            "alerts": self.alerts,
        }


class HistoryCoverage(NamedTuple):
    """How much of the lookback of the first scored row is in the input."""

    lookback: timedelta
    required_from: datetime
    missing_day_count: int
    is_short: bool
    allow_short_history: bool
    is_from_start_of_data: bool  # the lookback reaches back before the training data

    def to_dict(self) -> dict[str, Any]:
        return {
            "lookback": format_duration(self.lookback),
            "needed_from": self.required_from,
            "missing_days": self.missing_day_count,
            "short": self.is_short,
            "allow_short_history": self.allow_short_history,
            "from_start_of_data": self.is_from_start_of_data,
        }


class DayVolume(NamedTuple):
    day: date
    row_count: int
    expected_count: float  # the median row count of its weekday

    def to_dict(self) -> dict[str, Any]:
        return {"date": self.day, "rows": self.row_count, "usual": self.expected_count}


class UnmatchedDay(NamedTuple):
    """A day without stored keys whose rows differ from those that were scored."""

    day: date
    current_count: int
    scored_count: int

    def to_dict(self) -> dict[str, Any]:
        return {"day": self.day, "rows_now": self.current_count, "rows_scored": self.scored_count}


class Reconciliation(NamedTuple):
    """Row counts and amounts. `read` is the sum of the other parts."""

    read: AmountTotals
    scored: AmountTotals
    history: AmountTotals
    waiting: AmountTotals
    rejected: AmountTotals
    duplicate: AmountTotals
    filtered: AmountTotals

    def to_dict(self) -> dict[str, Any]:
        return {
            "read": self.read.to_json(),
            "scored": self.scored.to_json(),
            "history": self.history.to_json(),
            "waiting": self.waiting.to_json(),
            "rejected": self.rejected.to_json(),
            "duplicate": self.duplicate.to_json(),
            "filtered": self.filtered.to_json(),
        }


@dataclass(kw_only=True)
class RunManifest:
    """The fields with defaults are set as the run proceeds, and only if it scores rows."""

    started_at: datetime  # in UTC
    period: RunPeriod
    model: ModelReference | None  # None in a run with only rules and scenarios
    counts: RunCounts
    warnings: list[str]
    history: HistoryCoverage | None
    days: list[DayVolume]
    unmatched_days: list[UnmatchedDay]
    reconciliation: Reconciliation
    run_name: str | None = None
    threshold: float | None = None
    segments: list[SegmentCounts] = field(default_factory=list)
    policy: dict[str, Any] = field(default_factory=dict)  # the `alerts` settings, as JSON
    provenance: dict[str, Any] = field(default_factory=dict)  # `config`, `inputs` and `versions`
    timings: dict[str, float] = field(default_factory=dict)  # seconds by step
    drift: Drift | None = None

    def to_dict(self) -> dict[str, Any]:
        return {
            "run": self.run_name,
            "started_at": self.started_at,
            "period": self.period.to_dict(),
            "model": self.model.to_dict() if self.model else None,
            "threshold": self.threshold,
            "counts": self.counts.to_dict(),
            "segments": [segment.to_dict() for segment in self.segments],
            "warnings": self.warnings,
            "history": self.history.to_dict() if self.history else {},
            "days": [volume.to_dict() for volume in self.days],
            "unmatched_days": [unmatched.to_dict() for unmatched in self.unmatched_days],
            "reconciliation": self.reconciliation.to_dict(),
            "policy": self.policy,
            **self.provenance,
            "timings": self.timings,
            "drift": self.drift.summarize() if self.drift else None,
        }
