"""An index of the scored rows, by day, whose size is nearly independent of the history's length.

A row is stored as its signature (see `ingest.deduplication.versions`), whose key is the hash of
its id. Every scored day has a digest: its first and last time, and sums over its rows. The latest
days also have a key file, in which any row can be looked up. For an older day the digest still
shows whether a set of rows is the one that was scored.
"""

from collections.abc import Collection, Iterator, Mapping
from datetime import date, datetime, time
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from amlscore.ingest.deduplication.versions import SIGNATURE_SCHEMA
from amlscore.scoring.state.files import ChecksumError, guard_state_read, write_array

UNKNOWN_CONTENT = 0  # the content hash of a row of format 1, which stored keys alone
_SUPERSEDED_BIT = np.uint64(1 << 63)  # of a stored `field_hashes`, which uses 63 bits
# The stored columns: the day, and then the fields of `DayDigest` in their order.
DAYS_SCHEMA = pl.Schema(
    {
        "day": pl.Date(),
        "first": pl.Datetime("us"),
        "last": pl.Datetime("us"),
        "rows": pl.Int64(),
        "key_sum": pl.UInt64(),
        "content_sum": pl.UInt64(),
        "product_sum": pl.UInt64(),
        "generation": pl.Int64(),
    }
)


class DayDigest(NamedTuple):
    """The digest of a day's scored rows, without superseded ones. Sums are modulo 2**64."""

    first: datetime
    last: datetime
    row_count: int
    key_sum: int
    content_sum: int | None  # None if a content hash is unknown
    product_sum: int | None  # of key * content hash, which locates a single changed row
    generation: int | None  # of its key file; None once the keys have expired


class DayUpdate(NamedTuple):
    """The changes of one run to one day."""

    added: pl.DataFrame  # the signatures to record
    replaced: np.ndarray  # the `compute_version_ids` of the stored rows that are superseded


class ScoredIndex:
    """The digests `days`, and the key files in `directory` that they refer to."""

    def __init__(self, directory: Path, days: dict[date, DayDigest] | None = None) -> None:
        self._directory = directory
        self.days = days or {}

    @classmethod
    def from_frame(cls, directory: Path, frame: pl.DataFrame) -> Self:
        records = frame.select(DAYS_SCHEMA.names()).iter_rows()
        return cls(directory, {day: DayDigest(*fields) for day, *fields in records})

    def to_frame(self) -> pl.DataFrame:
        records = [(day, *digest) for day, digest in sorted(self.days.items())]
        return pl.DataFrame(records, DAYS_SCHEMA, orient="row")

    @property
    def key_files(self) -> dict[date, Path]:
        return {
            day: self._get_key_path(day, digest.generation)
            for day, digest in self.days.items()
            if digest.generation is not None
        }

    @property
    def retained_from(self) -> datetime | None:
        """The start of the earliest day that has a key file, or None if no day has expired."""
        retained_days = self.key_files
        if len(retained_days) in (0, len(self.days)):
            return None
        return datetime.combine(min(retained_days), time.min)

    def get_earliest_time(self) -> datetime | None:
        """Return the time of the first scored row, if any."""
        return min((digest.first for digest in self.days.values()), default=None)

    def get_latest_time(self, current_time: datetime | None) -> datetime | None:
        """Return the time of the last scored row, ignoring days after `current_time`, if given."""
        last_day = current_time.date() if current_time else date.max
        last_times = (digest.last for day, digest in self.days.items() if day <= last_day)
        return max(last_times, default=None)

    def read_rows(self, day: date) -> pl.DataFrame:
        """Return the signatures in the key file of `day`, with a column `is_superseded`."""
        digest = self.days[day]
        path = self._get_key_path(day, digest.generation)
        with guard_state_read(path):
            stored = np.load(path, allow_pickle=False)
            if stored.ndim == 1:  # format 1
                if (len(stored), int(stored.sum())) != (digest.row_count, digest.key_sum):
                    raise ChecksumError(path)
                times = np.full(len(stored), digest.first, "M8[us]").view(np.uint64)
                stored = np.stack([stored, times, np.zeros_like(stored), np.zeros_like(stored)])
        keys, times, content_hashes, field_hashes = stored
        return pl.DataFrame(
            {
                "key": keys,
                "timestamp": times.view("M8[us]"),
                "content_hash": content_hashes,
                "field_hashes": field_hashes & ~_SUPERSEDED_BIT,
                "is_superseded": field_hashes >= _SUPERSEDED_BIT,
            }
        )

    def apply_updates(
        self,
        updates: Mapping[date, DayUpdate],
        *,
        reset_days: Collection[date] = (),
        generation: int,
        remember_days: int,
        current_day: date,
    ) -> Self:
        """Return the index after `updates`. New key files of `generation` are written at once.

        `reset_days` are expired days whose update replaces their digest. The last `remember_days`
        days up to `current_day` keep their key files, and so does every later day.
        """
        all_days = sorted({*self.days, *updates})
        past_days = [day for day in all_days if day <= current_day]
        expired_days = set(past_days[:-remember_days])
        days = dict(self.days)
        for day, update in updates.items():
            previous = self.days.get(day)
            if previous and previous.generation is None:
                days[day] = _extend_digest(None if day in reset_days else previous, update.added)
                continue
            rows = update.added.with_columns(is_superseded=False)
            if previous:
                rows = pl.concat([self._supersede_rows(day, update), rows])
            bounds = _create_empty_digest(previous.first, previous.last) if previous else None
            digest = _extend_digest(bounds, rows.filter(~rows["is_superseded"]))
            days[day] = digest._replace(generation=generation)
            if day not in expired_days:
                _write_key_file(self._get_key_path(day, generation), rows)
        for day in expired_days:
            days[day] = days[day]._replace(generation=None)
        return type(self)(self._directory, days)

    def _supersede_rows(self, day: date, update: DayUpdate) -> pl.DataFrame:
        """Return the stored rows of `day`, without those that `update` stores anew."""
        rows = self.read_rows(day)
        version_ids = compute_version_ids(rows)
        is_replaced = pl.Series(mask_members(version_ids, update.replaced))
        is_dropped = is_replaced & (rows["content_hash"] == UNKNOWN_CONTENT)
        is_dropped |= pl.Series(mask_members(version_ids, compute_version_ids(update.added)))
        return rows.with_columns(pl.col("is_superseded") | is_replaced).filter(~is_dropped)

    def _get_key_path(self, day: date, generation: int | None) -> Path:
        return self._directory / f"keys-{day}-{generation}.npy"


def _write_key_file(path: Path, rows: pl.DataFrame) -> None:
    """Write a uint64 array of shape (4, row count), in the order of `SIGNATURE_SCHEMA`."""
    stored = np.stack([rows[name].to_numpy().view(np.uint64) for name in SIGNATURE_SCHEMA])
    stored[-1, rows["is_superseded"].to_numpy()] |= _SUPERSEDED_BIT
    write_array(path, stored)


def _create_empty_digest(first: datetime, last: datetime) -> DayDigest:
    return DayDigest(
        first=first,
        last=last,
        row_count=0,
        key_sum=0,
        content_sum=0,
        product_sum=0,
        generation=None,
    )


def _extend_digest(previous: DayDigest | None, signatures: pl.DataFrame) -> DayDigest:
    """Return the digest of the rows of `previous` and `signatures`, without a generation."""
    if previous and signatures.is_empty():
        return previous
    times = signatures["timestamp"].to_numpy()
    keys = signatures["key"].to_numpy()
    content_hashes = signatures["content_hash"].to_numpy()
    first = times.min().item()
    last = times.max().item()
    base = previous or _create_empty_digest(first, last)
    content_sum = None
    product_sum = None
    if base.content_sum is not None and base.product_sum is not None and content_hashes.all():
        content_sum = (base.content_sum + int(content_hashes.sum())) % 2**64
        product_sum = (base.product_sum + int(keys @ content_hashes)) % 2**64
    return DayDigest(
        first=min(base.first, first),
        last=max(base.last, last),
        row_count=base.row_count + len(keys),
        key_sum=(base.key_sum + int(keys.sum())) % 2**64,
        content_sum=content_sum,
        product_sum=product_sum,
        generation=None,
    )


def compute_version_ids(signatures: pl.DataFrame) -> np.ndarray:
    """Return a uint64 for each row of `signatures` that only an exact repeat shares."""
    return signatures["key"].to_numpy() ^ signatures["content_hash"].to_numpy()


def mask_members(values: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Return a mask of the `values` that are in `members`. Faster than `np.isin` on hashes."""
    return pl.Series(values).is_in(pl.Series(members).implode()).to_numpy(writable=True)


def split_by_day(times: np.ndarray) -> Iterator[tuple[date, slice]]:
    """Yield each day that occurs in the sorted `times`, with the slice of its rows."""
    start = 0
    while start < len(times):
        day = times[start].astype("M8[D]")
        stop = int(times.searchsorted((day + np.timedelta64(1, "D")).astype(times.dtype)))
        yield day.item(), slice(start, stop)
        start = stop
