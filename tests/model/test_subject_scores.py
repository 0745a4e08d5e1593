import math
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amlscore.model.calibration import Calibration
from amlscore.model.subject_scores import (
    SubjectScorer,
    count_subject_rows,
    summarize_subject_days,
)

SCORER = SubjectScorer(
    window_days=4,
    log_odds_floor=-1.0,
    top_weights=(1.0, 1.0, 0.5),
    mean_weight=0.25,
    activity_weight=-2.0,
    max_log_row_count=1.5,
    calibration=Calibration(slope=0.5, intercept=-1.0),
)
POSTINGS = st.lists(
    st.tuples(
        st.sampled_from(["account", "customer"]),
        st.sampled_from("ab"),
        st.integers(0, 12),
        st.sampled_from([0.01, 0.2, 0.5, 0.9]) | st.floats(0.001, 0.999),
    ),
    max_size=80,
)


def build_parties(postings):
    schema = {"subject_type": pl.String, "subject": pl.String, "day": pl.Int64, "score": pl.Float64}
    frame = pl.DataFrame(postings, schema, orient="row")
    return frame.with_columns(timestamp=datetime(2025, 1, 1, 9) + pl.duration(days="day"))


def compute_reference_score(scored, unscored, subject_type, subject, day):
    def select_window(postings):
        return [p[3] for p in postings if p[:2] == (subject_type, subject) and 0 <= day - p[2] < 4]

    log_odds = sorted((math.log(p / (1 - p)) for p in select_window(scored)), reverse=True)
    top = np.maximum([*log_odds, -1, -1][:3], -1)
    activity = min(math.log(len(select_window(scored + unscored))), 1.5)
    pooled = top @ [1, 1, 0.5] + 0.25 * np.mean(log_odds) - 2 * activity
    return 1 / (1 + math.exp(1 - 0.5 * pooled))


@given(POSTINGS, POSTINGS)
def test_scores_equal_the_reference_implementation(scored, unscored):
    summaries = summarize_subject_days(build_parties(scored))
    actual = SCORER.score_days(summaries, count_subject_rows(build_parties(scored + unscored)))
    keys = sorted({posting[:3] for posting in scored})
    assert actual.drop("score").rows() == [
        (subject_type, subject, date(2025, 1, 1) + timedelta(day))
        for subject_type, subject, day in keys
    ]
    expected = [compute_reference_score(scored, unscored, *key) for key in keys]
    assert actual["score"].to_list() == pytest.approx(expected, abs=1e-5)


@given(POSTINGS, st.integers(0, 80), st.integers(0, 12))
def test_daily_runs_equal_a_backfill(postings, split_index, day):
    backfill = SCORER.score_days(summarize_subject_days(build_parties(postings)))
    window = [posting for posting in postings if 0 <= day - posting[2] < SCORER.window_days]
    runs = (window[split_index:], window[:split_index])
    daily = SCORER.score_days(pl.concat(summarize_subject_days(build_parties(run)) for run in runs))
    is_last_day = pl.col("date") == date(2025, 1, 1) + timedelta(day)
    assert daily.filter(is_last_day).equals(backfill.filter(is_last_day))


def test_the_default_scorer_gives_the_highest_score_of_the_day():
    scores = [0.0, 0.3, 0.7, 0.2, 1.0]
    days = [0, 1, 1, 2, 3]
    parties = build_parties([("account", "a", *pair) for pair in zip(days, scores, strict=True)])
    actual = SubjectScorer().score_days(summarize_subject_days(parties))["score"]
    assert actual.to_list() == pytest.approx([0, 0.7, 0.2, 1], abs=1e-6)
