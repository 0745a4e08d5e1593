"""The division of cases and subjects between training, cross-validation folds and the test."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from amlscore.core.errors import InputError
from amlscore.core.warning_collector import RunLogger
from amlscore.labels.settings import SplitSettings
from amlscore.labels.splitting import count_eligible_rows
from amlscore.training.labeled_data import LabeledData
from amlscore.training.subjects.bags import CaseBags
from amlscore.training.subjects.postings import SubjectPostings

log = RunLogger(__name__)

TEST_FOLD = -1
_MAX_FOLD_COUNT = 4
_MIN_CASE_COUNT = 2  # one to fit on, and one to validate on
# A test that is given as a fraction is set aside only if it leaves this many cases on each side.
_MIN_TRAINING_CASE_COUNT = 15
_MIN_TEST_CASE_COUNT = 5


@dataclass(frozen=True)
class CaseSplit:
    bags: CaseBags  # the cases to train on, and with `test_fraction`, to test on
    excluded_bags: CaseBags  # cases that reach into `test_rows`; their rows are not negatives
    training_rows: range
    test_rows: range  # empty unless the test is a period
    test_fraction: float  # of the subjects and cases; 0 unless the test is a sample of subjects
    as_of: datetime | None  # the time at which the labels are taken
    seed: int


@dataclass(frozen=True)
class SubjectFolds:
    """A subject is validated by the model of its fold, which sees none of its cases."""

    subject_folds: np.ndarray  # (subject,): a fold index or TEST_FOLD
    held_out_bags: dict[int, pl.Series]  # by fold
    bags: CaseBags  # without the cases of test subjects

    @property
    def fold_count(self) -> int:
        return len(self.held_out_bags)


def split_cases(
    data: LabeledData, settings: SplitSettings, follow_up: timedelta, as_of: datetime | None = None
) -> CaseSplit:
    """Split the cases that were known at `as_of`. Raise InputError if they are too few.

    The test is the last period if enough cases lie on each side of its start, or else a sample of
    the subjects if there are enough cases, or else absent.
    """
    end_row = count_eligible_rows(data.transactions, follow_up)
    if as_of is not None:
        end_row = min(end_row, data.find_first_row(as_of - follow_up))
    bags = CaseBags.from_labels(data, as_of).truncate_rows(end_row)
    _check_case_count(bags.case_count)
    can_test_by_time = settings.test != 0 and data.has_timestamps
    if can_test_by_time and (split := _split_by_time(data, bags, end_row, settings)):
        return split
    test_fraction = settings.test if isinstance(settings.test, float) else 0.0
    test_count = round(test_fraction * bags.case_count)
    if test_count < _MIN_TEST_CASE_COUNT or bags.case_count - test_count < _MIN_TRAINING_CASE_COUNT:
        test_fraction = 0.0
        if settings.test != 0:
            log.warning(
                "The %s confirmed cases are too few for the test of split.test, so all of them "
                "are used for training and cross-validation.",
                f"{bags.case_count:,}",
            )
    return CaseSplit(
        bags=bags,
        excluded_bags=bags.truncate_rows(0),
        training_rows=range(end_row),
        test_rows=range(0),
        test_fraction=test_fraction,
        as_of=as_of,
        seed=settings.seed,
    )


def assign_folds(split: CaseSplit, postings: SubjectPostings) -> SubjectFolds:
    """Assign cases to folds at random, and each reported subject to the fold of its first case."""
    generator = np.random.default_rng(split.seed)
    bags = split.bags
    case_count = bags.case_count
    test_count = round(split.test_fraction * case_count)
    fold_count = min(_MAX_FOLD_COUNT, case_count - test_count)
    case_ranks = generator.permutation(case_count)
    case_folds = np.where(case_ranks < test_count, TEST_FOLD, case_ranks % fold_count)
    line_folds = case_folds[bags.lines["case"].rle_id().to_numpy()]
    fold = pl.when(pl.col("party").is_null()).then("fold").otherwise(pl.first("fold").over("party"))
    lines = bags.lines.with_columns(fold=line_folds).with_columns(fold)
    bags = CaseBags(lines, bags.pairs)
    bags = bags.drop_bags(bags.find_linked_bags(pl.col("fold") == TEST_FOLD))
    # Cases that share subjects can leave a fold nothing to fit on. Such a fold is not validated.
    held_out_bags = {}
    for index in range(fold_count):
        linked_bags = bags.find_linked_bags(pl.col("fold") == index)
        if 0 < len(linked_bags) < bags.lines["bag"].n_unique():
            held_out_bags[index] = linked_bags
    if not held_out_bags:
        _check_case_count(1)

    subject_count = len(postings.parties)
    subject_folds = generator.integers(fold_count, size=subject_count)
    subject_folds[generator.random(subject_count) < split.test_fraction] = TEST_FOLD
    reported = lines.drop_nulls("party")
    subject_folds[postings.find_subjects(reported["party"])] = reported["fold"].to_numpy()
    return SubjectFolds(subject_folds, held_out_bags, bags)


def _split_by_time(
    data: LabeledData, bags: CaseBags, end_row: int, settings: SplitSettings
) -> CaseSplit | None:
    """An undated case is trained on, and its subjects are left out of the test."""
    min_training_count = _MIN_CASE_COUNT
    min_test_count = 1
    if isinstance(settings.test, datetime):
        test_start = settings.test
    else:
        test_start = data.get_timestamp(int((1 - settings.test) * (end_row - 1)))
        min_training_count = _MIN_TRAINING_CASE_COUNT
        min_test_count = _MIN_TEST_CASE_COUNT
    test_rows = range(min(data.find_first_row(test_start), end_row), end_row)
    ends_in_test = (pl.col("end") >= test_start).fill_null(pl.col("start").is_not_null())
    training_bags = bags.drop_bags(bags.find_linked_bags(ends_in_test))
    late_bags = bags.drop_bags(training_bags.lines["bag"])
    training_bags = training_bags.truncate_rows(test_rows.start)
    test_count = late_bags.select_period_lines(test_rows).filter("is_in_period")["case"].n_unique()
    if training_bags.case_count < min_training_count or test_count < min_test_count:
        return None
    return CaseSplit(
        bags=training_bags,
        excluded_bags=late_bags,
        training_rows=range(test_rows.start),
        test_rows=test_rows,
        test_fraction=0.0,
        as_of=None,
        seed=settings.seed,
    )


def _check_case_count(case_count: int) -> None:
    if case_count < _MIN_CASE_COUNT:
        raise InputError(
            f"Training needs at least {_MIN_CASE_COUNT} confirmed cases that share no subject, and "
            f"labels.cases has {case_count}. Review more alerts, or check the statuses and periods."
        )
