"""Runs without a model, suppressions, and thresholds by an account attribute."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.end_to_end.helpers import (
    ScoringProject,
    get_june_date,
    list_ids,
    read_all_runs,
    read_manifest,
    read_table,
    select_days,
    select_until,
)

RULES = {"large": "amount > 20000"}
SCENARIOS = {
    "cash": {"where": "type = 'cash'", "window": "3d", "having": "SUM(amount) > 5000"},
}


@pytest.fixture
def rules_project(tmp_path, trained, cli):
    without_model = trained._replace(model=tmp_path / "absent.amlscore")
    alerts = {"rules": RULES, "scenarios": SCENARIOS, "case_pages": 1}
    return ScoringProject(tmp_path, without_model, cli, alerts=alerts)


def test_rules_only_keeps_state_and_feed_checks(rules_project, synthetic, trained, tmp_path):
    project = rules_project
    history = select_days(synthetic, -20, 10)
    project.write_input_file("history", history)
    summary = project.score("--rules-only")
    scores = read_table(summary, "scores")
    assert list_ids(scores) == list_ids(history)
    assert scores["score"].is_null().all() and read_manifest(summary)["model"] is None
    flagged = read_table(summary, "case_transactions").filter(relation="flagged")
    scenario_ids = read_table(summary, "scenario_hits")["transaction_ids"].explode()
    rule_ids = list_ids(history.filter(pl.col("amount") > 20000))
    assert rule_ids and len(scenario_ids)
    assert list_ids(flagged) == sorted({*rule_ids, *scenario_ids})
    assert project.score("--rules-only")["scored"] == 0

    project.write_input_file("next", select_days(synthetic, 12, 15))
    assert "No transactions on 2025-06-11" in project.run_score("--rules-only", "--quiet").stderr
    backfill = project.score("--rules-only", "--out", tmp_path / "backfill")
    daily_hits = read_all_runs(project.output, "scenario_hits")
    assert_frame_equal(daily_hits, read_table(backfill, "scenario_hits"), check_exact=True)

    project.write_input_file("last", select_days(synthetic, 16, 16))
    summary = project.score("--model", trained.model, "--allow-short-history")
    assert list_ids(read_table(summary, "scores")) == list_ids(select_days(synthetic, 16, 16))


def test_rules_only_accepts_a_table_without_timestamps(cli, tmp_path):
    pl.DataFrame({"size": [1, 9, 3]}).write_csv(tmp_path / "rows.csv")
    config = tmp_path / "config.yaml"
    config.write_text(
        "data: {transactions: rows.csv, extra_features: [size]}\nalerts: {rules: {big: size > 5}}"
    )
    command = ("score", "-c", config, "--rules-only", "--json")
    assert cli(*command, "--since", "2025-01-01").exit_code == 2
    assert [cli(*command).json["alerts"] for _ in range(2)] == [1, 0]


def test_rules_only_needs_a_condition_and_no_model(cli, trained, tmp_path):
    result = cli("score", "-c", trained.write_config(tmp_path), "--rules-only")
    assert result.exit_code == 2 and "alerts.scenarios" in result.stderr
    config = trained.write_config(tmp_path, alerts={"rules": RULES})
    result = cli("score", "-c", config, "--rules-only", "--model", trained.model)
    assert result.exit_code == 2 and "--model" in result.stderr


def test_suppressed_alert_is_held_back_until_its_expiry(tmp_path, trained, cli, synthetic):
    subject = select_days(synthetic, 1, 10)["sender"].drop_nulls().mode().min()
    alerts = {"rules": {"watch": f"sender = '{subject}'"}, "suppressions": "suppressions.csv"}
    project = ScoringProject(tmp_path, trained, cli, alerts=alerts)
    project.write_input_file("all", select_until(synthetic, 10))
    (tmp_path / "suppressions.csv").write_text(
        f"subject,until,reason\n{subject},2025-06-05,Payroll"
    )
    summary = project.score("--since", get_june_date(1), "--as-of", get_june_date(5))
    assert subject not in read_table(summary, "alerts")["subject"]
    reason = read_table(summary, "held_back").filter(subject=subject)["held_back"].item()
    assert reason == "Suppressed until 2025-06-05: Payroll"
    assert any("suppressions.csv" in file["path"] for file in read_manifest(summary)["inputs"])
    assert subject in read_table(project.score(), "alerts")["subject"]


def test_each_side_is_alerted_at_the_threshold_of_its_segment(tmp_path, trained, cli, synthetic):
    names = pl.concat(synthetic["sender", "receiver"]).drop_nulls().unique().sort()
    segments = ["Retail", "corporate", None]
    accounts = names.to_frame("account").with_columns(
        segment=pl.Series([segments[index % 3] for index in range(len(names))])
    )
    accounts.write_csv(tmp_path / "accounts.csv")
    thresholds = {"by": "segment", "values": {"retail": 0.02, "corporate": 1}}
    config = trained.write_config(
        tmp_path,
        data={"accounts": {"path": "accounts.csv", "attributes": ["segment"]}},
        alerts={"threshold": 0.5, "thresholds": thresholds, "case_pages": 0},
    )
    summary = cli("score", "-c", config, "--json").json
    scores = read_table(summary, "scores")
    threshold = pl.col("segment").replace_strict({"Retail": 0.02, "corporate": 1}, default=0.5)
    postings = (
        synthetic.cast({"transaction_id": pl.String})
        .unpivot(["sender", "receiver"], index="transaction_id", value_name="account")
        .join(accounts, on="account")
        .join(scores, on="transaction_id")
    )
    expected = postings.filter(pl.col("score") >= threshold)
    assert set(read_table(summary, "alerts")["subject"]) == set(expected["account"])
    assert set(list_ids(scores.filter("above_threshold"))) == set(list_ids(expected))
    assert expected["score"].min() < 0.5 < postings.filter(segment="corporate")["score"].max()

    retail = expected.filter(segment="Retail")
    assert read_manifest(summary)["segments"][0] == {
        "segment": "Retail",
        "threshold": 0.02,
        "scored": postings.filter(segment="Retail")["transaction_id"].n_unique(),
        "flagged": retail["transaction_id"].n_unique(),
        "alerts": retail["account"].n_unique(),
    }
    lowest_id = retail.sort("score")["transaction_id"][0]
    explanation = cli("explain", "-c", config, lowest_id, "--json").json
    assert (explanation["threshold"], explanation["above_threshold"]) == (0.02, True)


def test_threshold_by_an_unlisted_attribute_exits_2(cli, trained, tmp_path):
    config = trained.write_config(tmp_path, alerts={"thresholds": {"by": "segment"}})
    result = cli("score", "-c", config)
    assert result.exit_code == 2 and "data.accounts.attributes" in result.stderr
