"""Totals of the rows that were read, by the reason for which they are not in the table."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import TypedDict

from amlscore.ingest.amount_totals import AmountTotals, AmountTotalsJson


class RowAccountingJson(TypedDict):
    read: AmountTotalsJson
    rejected: AmountTotalsJson
    duplicate: AmountTotalsJson
    filtered: AmountTotalsJson
    outside: AmountTotalsJson
    unread: int
    summary_lines: int


@dataclass
class RowAccounting:
    """read = the table + rejected + duplicate + filtered + outside, by count and by amount."""

    read: AmountTotals = field(default_factory=AmountTotals)
    rejected: AmountTotals = field(default_factory=AmountTotals)
    duplicate: AmountTotals = field(default_factory=AmountTotals)
    filtered: AmountTotals = field(default_factory=AmountTotals)  # excluded by data.filter
    before: AmountTotals = field(default_factory=AmountTotals)  # earlier than the loaded period
    after: AmountTotals = field(default_factory=AmountTotals)
    # Parquet rows outside the period that were skipped. They are not included in `read`.
    unread_before: int = 0
    unread_after: int = 0
    # The latest of the rows after the period, read or not. For skipped rows with a zone, in UTC.
    last_timestamp_after: datetime | None = None
    summary_line_count: int = 0  # totals and trailers around the tables; not included in `read`

    def record_later_timestamp(self, timestamp: datetime | None) -> None:
        """Raise `last_timestamp_after` to `timestamp`."""
        timestamps = filter(None, (self.last_timestamp_after, timestamp))
        self.last_timestamp_after = max(timestamps, default=None)

    @property
    def outside(self) -> AmountTotals:
        return self.before + self.after

    @property
    def unread(self) -> int:
        return self.unread_before + self.unread_after

    def to_json(self) -> RowAccountingJson:
        return RowAccountingJson(
            read=self.read.to_json(),
            rejected=self.rejected.to_json(),
            duplicate=self.duplicate.to_json(),
            filtered=self.filtered.to_json(),
            outside=self.outside.to_json(),
            unread=self.unread,
            summary_lines=self.summary_line_count,
        )
