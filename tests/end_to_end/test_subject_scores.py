"""subject_scores.parquet, against a direct computation from the published transaction scores."""

import math
from collections import defaultdict
from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from amlscore.model.serialization import load_model, serialize_model
from amlscore.model.subject_scores import SubjectScorer
from amlscore.scoring import subject_scoring
from tests.end_to_end.helpers import (
    ScoringProject,
    get_june_date,
    read_all_runs,
    read_table,
    select_days,
    select_until,
)

SCORER = SubjectScorer(
    window_days=4,
    log_odds_floor=-8,
    top_weights=(0.3, 0.2, 0.1),
    mean_weight=0.1,
    activity_weight=-0.5,
    max_log_row_count=2,
)
SUBJECT_DAY = ["subject_type", "subject", "date"]


@pytest.fixture(scope="module")
def accounts(synthetic):
    """A tenth of the accounts is at other banks, and half of the rest have a shared customer."""
    names = pl.concat(synthetic["sender", "receiver"]).drop_nulls().unique().sort()
    index = pl.int_range(pl.len())
    customer = pl.when(index % 2 == 0).then(pl.format("C{}", index % 20))
    return names.to_frame("account").with_columns(customer=customer).filter(index % 10 != 9)


@pytest.fixture
def project(tmp_path, trained, cli, accounts):
    model_path = tmp_path / "model.amlscore"
    model = replace(load_model(trained.model), subject_scorer=SCORER)
    model_path.write_bytes(serialize_model(model))
    accounts.write_csv(tmp_path / "accounts.csv")
    data = {"accounts": "accounts.csv"}
    return ScoringProject(tmp_path, trained._replace(model=model_path), cli, data=data)


def compute_reference_scores(transactions, scores, accounts):
    subjects = {
        account: ("customer", customer) if customer else ("account", account)
        for account, customer in accounts.iter_rows()
    }
    score_by_id = dict(scores["transaction_id", "score"].iter_rows())
    postings = defaultdict(list)
    for row in transactions.iter_rows(named=True):
        score = score_by_id.get(str(row["transaction_id"]))
        log_odds = None if score is None else math.log(score / (1 - score))
        for subject in {subjects.get(row["sender"]), subjects.get(row["receiver"])} - {None}:
            postings[subject].append((row["timestamp"].date(), log_odds))
    records = []
    for subject, entries in postings.items():
        for day in {day for day, log_odds in entries if log_odds is not None}:
            first_day = day - timedelta(days=SCORER.window_days - 1)
            window = [log_odds for other_day, log_odds in entries if first_day <= other_day <= day]
            values = sorted((value for value in window if value is not None), reverse=True)
            top = np.maximum([*values, -math.inf, -math.inf][:3], SCORER.log_odds_floor)
            pooled = top @ SCORER.top_weights + SCORER.mean_weight * np.mean(values)
            pooled += SCORER.activity_weight * min(math.log(len(window)), SCORER.max_log_row_count)
            records.append((*subject, day, 1 / (1 + math.exp(-pooled))))
    return pl.DataFrame(records, [*SUBJECT_DAY, "score"], orient="row").sort(SUBJECT_DAY)


def read_latest_subject_scores(project):
    scores = read_all_runs(project.output, "subject_scores")
    return scores.unique(SUBJECT_DAY, keep="last").sort(SUBJECT_DAY)


def test_backfill_matches_the_reference_and_ranks_the_alerts(project, synthetic, accounts):
    project.write_input_file("all", synthetic)
    summary = project.score("--since", get_june_date(1))
    subject_scores = read_table(summary, "subject_scores")
    expected = compute_reference_scores(synthetic, read_table(summary, "scores"), accounts)
    assert_frame_equal(subject_scores, expected, rel_tol=1e-5)

    alerts = read_table(summary, "alerts").filter(pl.col("subject_type") != "transaction")
    highest = dict(subject_scores.group_by("subject").agg(pl.max("score")).iter_rows())
    assert alerts.height > 5
    assert alerts["score"].to_list() == [highest[subject] for subject in alerts["subject"]]


def test_daily_runs_equal_a_partitioned_backfill(project, synthetic, tmp_path, monkeypatch):
    project.write_input_file("all", select_until(synthetic, 6))
    project.score("--since", get_june_date(1), "--as-of", get_june_date(1))
    for as_of in ["2025-06-02T12:00", *map(get_june_date, range(2, 7))]:
        project.score("--as-of", as_of)
    monkeypatch.setattr(subject_scoring, "_MEMORY_FRACTION", 1e-5)
    backfill = project.score("--since", get_june_date(1), "--out", tmp_path / "backfill")
    expected = read_table(backfill, "subject_scores")
    assert_frame_equal(read_latest_subject_scores(project), expected, check_exact=True)


def test_corrected_and_late_rows_count_once_in_later_windows(project, synthetic, accounts):
    rows = select_until(synthetic, 4)
    late_rows = select_days(synthetic, 3, 3).gather_every(4)
    project.write_input_file("all", rows.join(late_rows, on="transaction_id", how="anti"))
    scores = read_table(project.score("--since", get_june_date(1)), "scores")
    top_ids = scores.top_k(10, by="score")["transaction_id"].implode()
    is_corrected = pl.col("transaction_id").cast(pl.String).is_in(top_ids)
    rows = select_until(synthetic, 5).with_columns(
        amount=pl.when(is_corrected).then(1.0).otherwise("amount")
    )
    project.write_input_file("all", rows)
    summary = project.score()
    assert summary["corrected"] == 10
    latest_scores = read_all_runs(project.output).unique("transaction_id", keep="last")
    expected = compute_reference_scores(rows, latest_scores, accounts)
    actual = read_table(summary, "subject_scores")
    assert_frame_equal(actual, expected.join(actual, SUBJECT_DAY, "semi", maintain_order="left"))


def test_anomaly_scores_are_not_pooled_with_probabilities(project, synthetic, tmp_path):
    model = replace(load_model(tmp_path / "model.amlscore"), kind="anomaly")
    (tmp_path / "anomaly.amlscore").write_bytes(serialize_model(model))
    project.write_input_file("all", select_until(synthetic, 3))
    period = ("--since", get_june_date(1), "--as-of", get_june_date(2))
    project.score("--model", tmp_path / "anomaly.amlscore", *period)
    actual = read_table(project.score(), "subject_scores")
    first_run = project.score("--since", get_june_date(3), "--out", tmp_path / "new")
    assert_frame_equal(actual, read_table(first_run, "subject_scores"), check_exact=True)
