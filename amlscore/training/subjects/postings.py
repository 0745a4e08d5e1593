"""The transactions of a range of rows, indexed by subject.

If they exceed the memory limit, subjects are sampled with all their rows, because a subject score
needs every transaction of the subject.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from amlscore.alerts.parties import SIDES, is_subject
from amlscore.model.subject_scores import (
    DaySummaries,
    WindowStatistics,
    compute_window_statistics,
    convert_to_fixed_point,
)
from amlscore.training.labeled_data import LabeledData

NO_SUBJECT = -1


class SubjectDays(NamedTuple):
    """The days on which subjects have a scored row, sorted by subject and day."""

    subject_indices: np.ndarray
    days: np.ndarray
    statistics: WindowStatistics

    def compute_peaks(self, values: np.ndarray, subject_count: int) -> np.ndarray:
        """Return each subject's maximum of `values`, or NaN if it has no day."""
        peaks = np.full(subject_count, np.nan)
        starts = np.flatnonzero(np.diff(self.subject_indices, prepend=NO_SUBJECT))
        if len(starts):
            peaks[self.subject_indices[starts]] = np.maximum.reduceat(values, starts)
        return peaks


@dataclass(frozen=True)
class SubjectPostings:
    """A posting is a pair of a row and one of its subjects. A position indexes `row_indices`."""

    parties: pl.Series  # (subject,): sorted party keys
    subject_weights: np.ndarray  # (subject,): the integer inverse sampling rate; 0 if not sampled
    row_indices: np.ndarray  # (position,): sorted
    row_subjects: np.ndarray  # (2, position): the sampled subjects of each row, or NO_SUBJECT
    row_days: np.ndarray  # (position,): days since the start of the data
    posting_subjects: np.ndarray  # (posting,): sorted
    posting_positions: np.ndarray  # (posting,): sorted within a subject

    @classmethod
    def from_rows(
        cls,
        data: LabeledData,
        rows: range,
        required_parties: pl.Series,
        max_row_count: int,
        required_rows: np.ndarray | None = None,
        required_weight: int = 1,
    ) -> Self:
        """Index `rows`, sampling subjects until at most `max_row_count` rows remain.

        The subjects `required_parties` and the `required_rows` are kept even past that count.
        `required_weight` is the inverse sampling rate of those subjects, if they are a sample.
        """
        required_parties = required_parties.drop_nulls()
        accounts = _list_subject_accounts(data, rows, required_parties)
        parties = accounts["party"].unique().sort()
        weights = np.ones(len(parties), np.int64)
        is_sampled = len(rows) > max_row_count
        if is_sampled:
            row_counts = _count_subject_rows(data, rows, accounts, parties)
            is_required = parties.is_in(required_parties.implode()).to_numpy()
            weights = _sample_subjects(row_counts, is_required, max_row_count)
            weights[is_required] = required_weight
        is_kept_subject = np.r_[weights > 0, False]  # NO_SUBJECT indexes the last element
        segments = []
        for start, subjects, days in _iter_row_subjects(data, rows, accounts, parties):
            subjects[~is_kept_subject[subjects]] = NO_SUBJECT
            row_indices = np.arange(start, start + len(days))
            if is_sampled:
                is_kept = (subjects >= 0).any(axis=0)
                if required_rows is not None:
                    is_kept |= np.isin(row_indices, required_rows)
                segments.append((row_indices[is_kept], subjects[:, is_kept], days[is_kept]))
            else:
                segments.append((row_indices, subjects, days))
        row_indices, row_subjects, row_days = (
            np.concatenate(arrays, axis=-1) for arrays in zip(*segments, strict=True)
        )
        keys = np.concatenate(
            [
                subjects[subjects >= 0].astype(np.int64) << 32 | np.flatnonzero(subjects >= 0)
                for subjects in row_subjects
            ]
        )
        keys.sort()
        return cls(
            parties=parties,
            subject_weights=weights,
            row_indices=row_indices,
            row_subjects=row_subjects,
            row_days=row_days,
            posting_subjects=(keys >> 32).astype(np.int32),
            posting_positions=keys.astype(np.int32),  # the low 32 bits
        )

    def find_subjects(self, parties: pl.Series) -> np.ndarray:
        """Return the subject index of each of `parties`, which must be among `self.parties`."""
        return self.parties.search_sorted(parties).to_numpy()

    def find_positions(self, rows: range) -> range:
        return range(*self.row_indices.searchsorted([rows.start, rows.stop]))

    def mark_parties(self, parties: pl.Series) -> np.ndarray:
        """Return for each subject whether its party key is in `parties`."""
        return self.parties.is_in(parties.drop_nulls().implode()).to_numpy(writable=True)

    def mark_rows(self, is_selected_subject: np.ndarray) -> np.ndarray:
        """Return for each position whether one of the row's subjects is selected."""
        lookup = np.r_[is_selected_subject, False]
        return lookup[self.row_subjects[0]] | lookup[self.row_subjects[1]]

    def compute_subject_days(
        self, posting_log_odds: np.ndarray, scored_positions: range, window_days: int
    ) -> SubjectDays:
        """Pool `posting_log_odds` (posting,) over the rows at `scored_positions`.

        Other rows count only as activity, as unscored history does in a scoring run.
        """
        subjects = self.posting_subjects
        positions = self.posting_positions
        days = self.row_days[positions]
        is_scored = (positions >= scored_positions.start) & (positions < scored_positions.stop)
        values = np.full(len(positions), np.iinfo(np.int32).min, np.int32)
        values[is_scored] = convert_to_fixed_point(posting_log_odds[is_scored].astype(np.float64))
        summaries = DaySummaries(
            subject_indices=subjects,
            days=days,
            row_counts=np.ones(len(positions), np.int64),
            scored_counts=is_scored.astype(np.int64),
            log_odds_sums=np.where(is_scored, values, 0).astype(np.int64),
            top_log_odds=values.reshape(-1, 1),
        )
        statistics = compute_window_statistics(summaries, window_days)
        days = days[statistics.entry_indices]
        # At the start of the data a window is partial, so its count is scaled to the whole window.
        scales = np.log(window_days / np.arange(1, window_days + 1)).round(6)
        statistics.log_row_counts[:] += scales[days.clip(0, window_days - 1)]
        return SubjectDays(subjects[statistics.entry_indices], days, statistics)


def count_party_rows(data: LabeledData, rows: range, parties: pl.Series) -> pl.DataFrame:
    """Return `party` and `row_count` in `rows` for each of the party keys `parties`."""
    parties = parties.drop_nulls().unique().sort()
    accounts = _list_subject_accounts(data, rows, parties)
    accounts = accounts.filter(pl.col("party").is_in(parties.implode()))
    row_counts = _count_subject_rows(data, rows, accounts, parties)
    return pl.DataFrame({"party": parties, "row_count": row_counts})


def _count_subject_rows(
    data: LabeledData, rows: range, accounts: pl.DataFrame, parties: pl.Series
) -> np.ndarray:
    row_counts = np.zeros(len(parties), np.int64)
    for _, subjects, _ in _iter_row_subjects(data, rows, accounts, parties):
        row_counts += np.bincount(subjects[subjects >= 0], minlength=len(parties))
    return row_counts


def _list_subject_accounts(
    data: LabeledData, rows: range, required_parties: pl.Series
) -> pl.DataFrame:
    """Return `account` and `party`. A case can name an account that the accounts table lacks."""
    names = pl.Series("account", [], pl.String)
    for _, segment in data.transactions.table.iter_segments(SIDES, rows.start, rows.stop):
        names = pl.concat([names, *(segment[side].unique() for side in SIDES)]).unique()
    accounts = data.party_directory.describe_accounts(names)
    party = pl.when(is_subject(pl.col("party"))).then("party")
    account_key = "account:" + pl.col("account")
    required_key = pl.when(account_key.is_in(required_parties.implode())).then(account_key)
    return accounts.select("account", party=pl.coalesce(party, required_key)).drop_nulls()


def _iter_row_subjects(
    data: LabeledData, rows: range, accounts: pl.DataFrame, parties: pl.Series
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield each segment's first row index, its subjects (2, row) and its days (row,)."""
    account_subjects = parties.search_sorted(accounts["party"]).to_numpy().astype(np.int32)
    lookup = np.append(account_subjects, np.int32(NO_SUBJECT))
    codes = (
        pl.col(SIDES).cast(pl.Enum(accounts["account"]), strict=False).to_physical().cast(pl.Int32)
    )
    day = pl.col("timestamp").dt.date().to_physical().fill_null(0)
    table = data.transactions.table
    first_row = data.transactions.first_regular_row
    first_day = table.read(["timestamp"], first_row, first_row + 1).select(day).item()
    for start, segment in table.iter_segments([*SIDES, "timestamp"], rows.start, rows.stop):
        frame = segment.select(codes.fill_null(-1), day - first_day)
        subjects = np.stack([lookup[frame[side].to_numpy()] for side in SIDES])
        subjects[1, subjects[0] == subjects[1]] = NO_SUBJECT
        yield start, subjects, frame["timestamp"].to_numpy().astype(np.int32)


def _sample_subjects(
    row_counts: np.ndarray, is_required: np.ndarray, max_row_count: int
) -> np.ndarray:
    """Return the subject weights of the densest systematic sample within `max_row_count`."""
    ranks = 1 + np.random.default_rng(0).permutation(len(row_counts))
    # Required subjects may fill the limit. The others then still get a tenth of it.
    budget = max(max_row_count - int(row_counts[is_required].sum()), max_row_count // 10, 1)
    stride = max(-(-int(row_counts[~is_required].sum()) // budget), 1)
    while row_counts[~is_required & (ranks % stride == 0)].sum() > budget:
        stride += stride // 8 + 1
    return np.where(is_required, 1, stride * (ranks % stride == 0))
