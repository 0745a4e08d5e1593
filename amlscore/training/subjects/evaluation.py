"""Subjects as the unit of evaluation: each has one label and its highest scores of a period."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Literal, Self

import numpy as np
import polars as pl

from amlscore.alerts.parties import build_party_key, extract_party_id, extract_party_type
from amlscore.evaluation.ranking_metrics import Ranking, RankingMetrics
from amlscore.labels.case_files import Status
from amlscore.labels.loader import NEGATIVE, POSITIVE, UNKNOWN
from amlscore.model.calibration import Calibration
from amlscore.model.subject_scores import FIXED_POINT_SCALE, SubjectScorer, convert_to_log_odds
from amlscore.training.labeled_data import LabeledData
from amlscore.training.subjects.bags import CaseBags
from amlscore.training.subjects.pooling import (
    SubjectLabels,
    compute_log_odds_floor,
    compute_peak_scores,
    fit_subject_scorer,
    get_window_days,
)
from amlscore.training.subjects.postings import SubjectDays, SubjectPostings

_POSTINGS_MEMORY_FRACTION = 0.2
_BYTES_PER_ROW = 260  # two postings, with their window statistics
_REVIEWED_PARITY_COUNT = 100  # this many reviewed negatives weigh as much as all unreviewed ones


@dataclass(frozen=True)
class SubjectResults:
    """The labeled subjects of one period.

    Attributes:
        subjects: `subject_type`, `subject`, `label` (1 if reported, else 0), `is_reviewed`,
            `weight` (the integer inverse sampling rate), `score` (its highest daily subject score)
            and `top_score` (its highest transaction score). A subject is alerted if `top_score`
            reaches the model's threshold.
        cases: `case` (an index), `case_id`, `typology`, `subject_type`, `subject`, `score` and
            `top_score`, for each reported subject of each case.
        alert_scores: The highest transaction score of each of those subjects on each day, repeated
            by weight.
        rows: The row indices of the period.
        day_count: Its length, times the fraction of all subjects that were eligible for it.
    """

    subjects: pl.DataFrame
    cases: pl.DataFrame
    alert_scores: np.ndarray
    rows: range
    day_count: float

    def rank_subjects(self, column: Literal["score", "top_score"] = "score") -> Ranking:
        weights = self.subjects["weight"].to_numpy()
        return Ranking(
            *(self.subjects[name].to_numpy().repeat(weights) for name in (column, "label"))
        )

    def compute_metrics(self, threshold: float) -> RankingMetrics:
        """AUC and average precision are of subject scores, and the rest of alerted subjects."""
        ranking = self.rank_subjects()
        update = {
            "auc": ranking.compute_auc(),
            "average_precision": ranking.compute_average_precision(),
        }
        return self.rank_subjects("top_score").compute_metrics(threshold).model_copy(update=update)


@dataclass(frozen=True)
class LabeledPeriod:
    """The subjects of `rows` with their labels, which no score affects."""

    postings: SubjectPostings
    rows: range
    labels: SubjectLabels
    is_reviewed: np.ndarray  # (subject,)
    positive_lines: pl.DataFrame  # of `CaseBags.lines`
    day_count: float

    @classmethod
    def from_bags(
        cls,
        data: LabeledData,
        postings: SubjectPostings,
        rows: range,
        bags: CaseBags,
        excluded_bags: CaseBags | None = None,
        as_of: datetime | None = None,
    ) -> Self:
        """A subject is positive if one of `bags` lies mostly in `rows`, or spans most of them.

        Otherwise it is unknown if an open case, one of `bags` or one of `excluded_bags` overlaps
        `rows`, or if none of its rows is mature.
        """
        lines = bags.select_period_lines(rows).drop_nulls("party")
        positive_lines = lines.filter("is_in_period")
        unknown_parties = [lines["party"], _list_parties_by_status(data, rows, Status.OPEN, as_of)]
        if excluded_bags is not None:
            unknown_parties.append(excluded_bags.select_period_lines(rows)["party"])
        is_reviewed = postings.mark_parties(
            _list_parties_by_status(data, rows, Status.CLEARED, as_of)
        )

        positions = postings.find_positions(rows)
        is_negative_row = np.zeros(len(postings.row_indices), bool)
        period = slice(positions.start, positions.stop)
        is_negative_row[period] = (
            data.get_label_values(as_of)[postings.row_indices[period]] == NEGATIVE
        )
        is_negative = is_reviewed.copy()
        is_negative[postings.posting_subjects[is_negative_row[postings.posting_positions]]] = True
        is_negative &= ~postings.mark_parties(pl.concat(unknown_parties))
        values = np.where(is_negative, NEGATIVE, UNKNOWN).astype(np.int8)
        positive_subjects = postings.find_subjects(positive_lines["party"])
        values[positive_subjects] = POSITIVE

        weights = postings.subject_weights * is_negative.astype(float)
        unreviewed_weight = weights[~is_reviewed].sum()
        weights[is_reviewed & is_negative] *= max(unreviewed_weight / _REVIEWED_PARITY_COUNT, 1)
        # Transaction labels also name counterparties, which have few of a case's rows.
        involvement = (
            pl.when("is_exact").then(pl.col("row_count").cast(pl.Float64) ** 2).otherwise(1)
        )
        fractions = positive_lines.select(involvement / involvement.sum().over("case")).to_series()
        np.maximum.at(weights, positive_subjects, fractions.to_numpy())
        labels = SubjectLabels(values, postings.subject_weights, weights)
        return cls(
            postings=postings,
            rows=rows,
            labels=labels,
            is_reviewed=is_reviewed | (values == POSITIVE),
            positive_lines=positive_lines,
            day_count=data.count_days(np.array([rows[0], rows[-1]])),
        )

    def select_subjects(self, is_selected: np.ndarray) -> Self:
        """Return the period in which the other subjects are unknown."""
        values = np.where(is_selected, self.labels.values, np.int8(UNKNOWN))
        labels = self.labels._replace(values=values)
        return replace(self, labels=labels, day_count=self.day_count * float(is_selected.mean()))

    def compute_subject_days(self, posting_log_odds: np.ndarray, window_days: int) -> SubjectDays:
        positions = self.postings.find_positions(self.rows)
        return self.postings.compute_subject_days(posting_log_odds, positions, window_days)

    def collect_results(
        self, scorer: SubjectScorer, subject_days: SubjectDays, single_days: SubjectDays
    ) -> SubjectResults:
        """Both hold calibrated log-odds: over the scorer's window, and over one day."""
        subject_count = len(self.postings.parties)
        peaks = compute_peak_scores(scorer, subject_days, subject_count)
        is_labeled = (self.labels.values != UNKNOWN) & ~np.isnan(peaks)
        day_scores = Calibration().compute_probabilities(single_days.statistics.top_log_odds[:, 0])
        party = pl.col("party")
        subjects = (
            pl.DataFrame(
                {
                    "party": self.postings.parties,
                    "label": self.labels.values,
                    "is_reviewed": self.is_reviewed,
                    "weight": self.labels.sampling_weights,
                    "top_score": single_days.compute_peaks(day_scores, subject_count),
                }
            )
            .filter(is_labeled)
            .with_columns(
                score=scorer.calibration.compute_probabilities(peaks[is_labeled]),
                subject_type=extract_party_type(party),
                subject=extract_party_id(party),
            )
        )
        cases = self.positive_lines.select("case", "case_id", "typology", "party")
        cases = cases.unique(["case", "party"], keep="first", maintain_order=True)
        scores = subjects.select("party", "subject_type", "subject", "score", "top_score")
        day_weights = (self.labels.sampling_weights * is_labeled)[single_days.subject_indices]
        return SubjectResults(
            subjects=subjects.drop("party"),
            cases=cases.join(scores, on="party", maintain_order="left").drop("party"),
            alert_scores=day_scores.repeat(day_weights),
            rows=self.rows,
            day_count=self.day_count,
        )


def evaluate_subjects(
    data: LabeledData,
    scorer: SubjectScorer,
    rows: range,
    scores: np.ndarray,
    trained_case_ids: pl.Series | None = None,
) -> SubjectResults:
    """Evaluate the calibrated transaction `scores` of `rows`, as if scoring had started there.

    The subjects of the cases `trained_case_ids` are left out where those cases overlap `rows`.
    """
    bags = CaseBags.from_labels(data)
    trained_bags = None
    if trained_case_ids is not None:
        is_trained = pl.col("case_id").is_in(trained_case_ids.drop_nulls().implode())
        new_bags = bags.drop_bags(bags.find_linked_bags(is_trained))
        trained_bags = bags.drop_bags(new_bags.lines["bag"])
        bags = new_bags
    postings = _build_period_postings(data, rows, bags, scorer.window_days)
    period = LabeledPeriod.from_bags(data, postings, rows, bags, trained_bags)
    log_odds = _gather_log_odds(postings, rows, scores)
    return period.collect_results(
        scorer,
        period.compute_subject_days(log_odds, scorer.window_days),
        period.compute_subject_days(log_odds, 1),
    )


def fit_scorer_on_period(
    data: LabeledData,
    rows: range,
    scores: np.ndarray,
    label_values: np.ndarray,
    calibration: Calibration,
    lookback: timedelta,
) -> SubjectScorer:
    """Fit a subject scorer to transaction labels, on the validation `rows` and their `scores`.

    `label_values` has a label for each row of the table, and `calibration` produced `scores`.
    """
    window_days = get_window_days(lookback)
    bags = CaseBags.from_positive_rows(data, label_values, rows)
    postings = _build_period_postings(data, rows, bags, window_days)
    if postings.parties.is_empty():
        return SubjectScorer()
    period = LabeledPeriod.from_bags(data, postings, rows, bags)
    log_odds = _gather_log_odds(postings, rows, scores)
    subject_days = period.compute_subject_days(log_odds, window_days)
    floor = compute_log_odds_floor(log_odds)
    return fit_subject_scorer(subject_days, period.labels, window_days, floor, calibration)


def _build_period_postings(
    data: LabeledData, rows: range, bags: CaseBags, window_days: int
) -> SubjectPostings:
    """Include the window before `rows`, whose transactions count as activity."""
    start = rows.start
    if data.has_timestamps:
        start = data.find_first_row(data.get_timestamp(start) - timedelta(days=window_days))
    max_row_count = int(
        _POSTINGS_MEMORY_FRACTION * data.workspace.budget.total_bytes / _BYTES_PER_ROW
    )
    parties = bags.select_period_lines(rows)["party"]
    return SubjectPostings.from_rows(data, range(start, rows.stop), parties, max_row_count)


def _gather_log_odds(postings: SubjectPostings, rows: range, scores: np.ndarray) -> np.ndarray:
    """Return the log-odds of each posting, or NaN if its row precedes `rows`."""
    positions = postings.find_positions(rows)
    log_odds = np.full(len(postings.row_indices), np.nan)
    row_indices = postings.row_indices[positions.start :]
    log_odds[positions.start :] = convert_to_log_odds(scores[row_indices - rows.start])
    return log_odds[postings.posting_positions] / FIXED_POINT_SCALE


def _list_parties_by_status(
    data: LabeledData, rows: range, status: Status, as_of: datetime | None
) -> pl.Series:
    """Return the party keys of the lines with `status` that overlap `rows`."""
    lines = data.labels.select_subject_lines(as_of).filter(pl.col("status") == status)
    if data.has_timestamps:
        is_before = pl.col("end") < data.get_timestamp(rows[0])
        is_after = pl.col("start") > data.get_timestamp(rows[-1])
        lines = lines.filter(~(is_before | is_after).fill_null(False))
    return lines.select(build_party_key()).to_series()
