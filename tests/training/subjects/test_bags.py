from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amlscore.config.schema import Config
from amlscore.core.errors import InputError
from amlscore.labels.settings import SplitSettings
from amlscore.runtime.workspace import Workspace
from amlscore.training.labeled_data import LabeledData
from amlscore.training.subjects.bags import CaseBags
from amlscore.training.subjects.postings import SubjectPostings
from amlscore.training.subjects.splitting import assign_folds, split_cases

ACCOUNTS = "abcdefgh"
DAY_COUNT = 12
# Each day, each account pays the next one.
ROWS = [
    (day, sender, ACCOUNTS[(index + 1) % len(ACCOUNTS)])
    for day in range(DAY_COUNT)
    for index, sender in enumerate(ACCOUNTS)
]
PERIODS = st.tuples(st.integers(0, 11), st.integers(0, 11)).map(sorted) | st.just((None, None))
LINES = st.lists(st.tuples(st.sampled_from("KLMN"), st.sampled_from("aceg"), PERIODS), min_size=1)


def format_date(day):
    return "" if day is None else date(2025, 1, 1) + timedelta(day)


@pytest.fixture(scope="module")
def load_data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bags")
    pl.DataFrame(ROWS, ["day", "sender", "receiver"], orient="row").with_columns(
        timestamp=datetime(2025, 1, 1) + pl.duration(days="day", minutes=pl.int_range(pl.len())),
        amount=1.0,
    ).write_parquet(directory / "t.parquet")
    config = {"data": {"transactions": "t.parquet"}, "labels": {"cases": "cases.csv"}}

    def load_lines(lines):
        text = "".join(
            f"{case},{account},{format_date(start)},{format_date(end)}\n"
            for case, account, (start, end) in lines
        )
        (directory / "cases.csv").write_text("case_id,account,start,end\n" + text)
        return LabeledData.read(Config.from_dict(config, directory), workspace)

    with Workspace() as workspace:
        yield load_lines


def list_covered_rows(account, start, end):
    return {
        index
        for index, (day, *parties) in enumerate(ROWS)
        if account in parties and (start is None or start <= day <= end)
    }


@given(LINES)
def test_the_bags_of_an_account_partition_its_covered_rows(load_data, lines):
    bags = CaseBags.from_labels(load_data(lines))
    pairs = bags.pairs.join(bags.lines.select("bag", "party").unique(), on="bag")
    expected = {
        (f"account:{account}", row)
        for _, account, period in lines
        for row in list_covered_rows(account, *period)
    }
    assert sorted(pairs["party", "row"].rows()) == sorted(expected)


@given(LINES)
def test_no_fold_trains_on_a_case_of_its_subjects(load_data, lines):
    data = load_data(lines)
    try:
        split = split_cases(data, SplitSettings(test=0), timedelta(0))
        postings = SubjectPostings.from_rows(data, range(len(ROWS)), split.bags.lines["party"], 999)
        folds = assign_folds(split, postings)
    except InputError as error:
        assert "at least 2 confirmed cases" in str(error)
        return
    for fold, held_out_bags in folds.held_out_bags.items():
        parties = set(postings.parties.filter(folds.subject_folds == fold))
        case_ids = {case for case, account, _ in lines if f"account:{account}" in parties}
        trained = folds.bags.drop_bags(held_out_bags).lines
        assert trained.height
        assert parties.isdisjoint(trained["party"])
        assert case_ids.isdisjoint(trained["case_id"])


def test_a_case_that_reaches_the_test_period_is_not_trained_on(load_data):
    lines = [("K", "a", (0, 2)), ("L", "c", (None, None)), ("M", "e", (1, 3)), ("M", "g", (7, 11))]
    split = split_cases(load_data(lines), SplitSettings(test="2025-01-09"), timedelta(0))
    assert set(split.bags.lines["case_id"]) == {"K", "L"}
    assert set(split.excluded_bags.lines["party"]) == {"account:e", "account:g"}
    assert split.bags.pairs["row"].max() < split.test_rows.start == 8 * len(ACCOUNTS)


def test_a_sampled_subject_keeps_all_its_rows(load_data):
    data = load_data([("K", "a", (0, 2))])
    postings = SubjectPostings.from_rows(data, range(len(ROWS)), pl.Series(["account:a"]), 80)
    assert len(postings.row_indices) <= 80
    row_counts = np.bincount(postings.posting_subjects, minlength=len(ACCOUNTS))
    assert row_counts.tolist() == (2 * DAY_COUNT * (postings.subject_weights > 0)).tolist()
    assert postings.subject_weights[0] == 1 < postings.subject_weights.max()
