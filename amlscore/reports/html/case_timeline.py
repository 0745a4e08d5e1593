"""The geometry of a case's timeline: one lane for each party, and one arrow for each payment."""

import math
from collections import Counter
from datetime import datetime, time, timedelta
from typing import NamedTuple

from amlscore.alerts.cases.details import CaseDetails, CaseTransaction
from amlscore.alerts.parties import split_party_key
from amlscore.alerts.reasoning.text import format_date
from amlscore.reports.html.case_diagram import shorten_name
from amlscore.reports.html.charts import (
    Chart,
    ColorRole,
    Series,
    build_category_axis,
    build_chart,
    build_count_axis,
)

WIDTH = 1120
LEFT = 130
_RIGHT = WIDTH - 40
_LANE_HEIGHT = 20
_MAX_LANES = 14
_MAX_ARROW_COUNT = 150
_MAX_TICKS = 9
_DAY = timedelta(days=1)
_HOUR = timedelta(hours=1)
_MAX_HOURLY_PERIOD = timedelta(days=2)


class Timeline(NamedTuple):
    height: int
    lanes: list[tuple[float, str]]  # The y coordinate and the label.
    ticks: list[tuple[float, str]]  # The x coordinate and the label.
    flagged_path: str
    related_path: str


def build_timeline(case: CaseDetails) -> Timeline | None:
    """Return the timeline of `case`, or None without timestamps or with too many arrows."""
    if not case.has_timestamps or len(case.transactions) > _MAX_ARROW_COUNT:
        return None
    lanes, labels = _assign_lanes(case)
    counts = Counter(item.timestamp for item in case.transactions)
    is_date_only = all(timestamp.time() == time.min for timestamp in counts)
    first = case.transactions[0].timestamp
    last = case.transactions[-1].timestamp
    unit = _DAY if is_date_only or last - first > _MAX_HOURLY_PERIOD else _HOUR
    start = first - (first - datetime.combine(first, time.min)) % unit
    unit_count = (last - start) // unit + 1
    unit_width = (_RIGHT - LEFT) / unit_count
    segments: dict[bool, list[str]] = {True: [], False: []}
    offsets = dict.fromkeys(counts, 0)
    for item in case.transactions:
        x = LEFT + (item.timestamp - start) / unit * unit_width
        if is_date_only:  # Spread the payments of one date over its width.
            offsets[item.timestamp] += 1
            x += unit_width * offsets[item.timestamp] / (counts[item.timestamp] + 1)
        segment = _draw_payment(round(x), lanes[item.sender_party], lanes[item.receiver_party])
        segments[bool(item.flagged_run)].append(segment)
    ticks = [
        (round(LEFT + index * unit_width, 1), _format_tick(start + index * unit, unit))
        for index in range(0, unit_count, math.ceil(unit_count / _MAX_TICKS))
    ]
    return Timeline(
        height=len(labels) * _LANE_HEIGHT + 26,
        lanes=[(_get_lane_y(index), label) for index, label in enumerate(labels)],
        ticks=ticks,
        flagged_path="".join(segments[True]),
        related_path="".join(segments[False]),
    )


def build_activity_chart(case: CaseDetails) -> Chart:
    """Return the transactions per day as bars, for a case with too many for `build_timeline`."""
    start = case.transactions[0].timestamp.date()
    days = range((case.transactions[-1].timestamp.date() - start).days + 1)
    flagged = [item for item in case.transactions if item.flagged_run]
    groups: list[tuple[str, list[CaseTransaction], ColorRole]] = [
        ("All", case.transactions, "muted"),
        ("Flagged", flagged, "accent"),
    ]
    series = []
    for label, transactions, color in groups:
        counts = Counter((item.timestamp.date() - start).days for item in transactions)
        series.append(Series(label, list(counts), list(counts.values()), "bars", color))
    return build_chart(
        "Transactions by day",
        build_category_axis(
            "", [format_date(start + day * _DAY) for day in days], max_tick_count=8
        ),
        build_count_axis("Transactions", max(count or 0 for count in series[0].y)),
        series,
        wide=True,
    )


def _assign_lanes(case: CaseDetails) -> tuple[dict[str | None, int], list[str]]:
    """Give the most involved parties a lane each, in order of appearance. The rest share one."""
    parties = dict.fromkeys(
        party for item in case.transactions for party in (item.sender_party, item.receiver_party)
    )
    lane_count = _MAX_LANES if len(case.parties) <= _MAX_LANES else _MAX_LANES - 1
    selected = {None, *(party.party for party in case.parties[:lane_count])}
    lanes = {party: i for i, party in enumerate(party for party in parties if party in selected)}
    labels = [shorten_name(split_party_key(party)[1]) if party else "unnamed" for party in lanes]
    others = [party for party in parties if party not in selected]
    if others:
        lanes |= dict.fromkeys(others, len(labels))
        labels.append(f"{len(others):,} more parties")
    return lanes, labels


def _format_tick(timestamp: datetime, unit: timedelta) -> str:
    return format_date(timestamp) if unit == _DAY else f"{timestamp.day} {timestamp:%b %H:%M}"


def _get_lane_y(lane: int) -> float:
    return (lane + 0.5) * _LANE_HEIGHT


def _draw_payment(x: int, sender_lane: int, receiver_lane: int) -> str:
    end = _get_lane_y(receiver_lane)
    if sender_lane == receiver_lane:
        return f"M{x - 3} {end}l3-3l3 3l-3 3z"
    offset = -5 if receiver_lane > sender_lane else 5
    return f"M{x} {_get_lane_y(sender_lane)}V{end}m-3 {offset}l3 {-offset}l3 {offset}"
