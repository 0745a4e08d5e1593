import json
import shutil
from pathlib import Path

import polars as pl

from amlscore.synthetic.generator import SyntheticDataGenerator
from tests.benchmarks.case_labels import Simulation
from tests.benchmarks.review_loop import run_review_loop
from tests.end_to_end.test_docs import ROOT, find_blocks, find_commands
from tests.reports.html_helpers import read_report_text

FAST_MODEL = "model: {params: {num_boost_round: 20}}"


def test_one_round_of_reviews_trains_a_better_model_than_the_anomaly_model(
    synthetic, cli, tmp_path
):
    generator = SyntheticDataGenerator(20_000, seed=1)
    synthetic.write_parquet(tmp_path / "transactions.parquet")
    generator.generate_cases().write_csv(tmp_path / "cases.csv")
    generator.generate_accounts().write_csv(tmp_path / "accounts.csv")
    initial, retrained = run_review_loop(
        Simulation(tmp_path),
        tmp_path / "project",
        lambda *arguments: cli(*arguments, "--json").json,
        feedback="transactions",
        params={"num_boost_round": 40},
        round_count=1,
    )
    assert (initial.kind, retrained.kind) == ("anomaly", "supervised")
    assert retrained.review_count == 25
    assert retrained.customer_ap > initial.customer_ap


def fill_statuses(frame, key, confirmed_ids):
    is_confirmed = pl.col(key).is_in(confirmed_ids.implode())
    return frame.select(
        key, status=pl.when(is_confirmed).then(pl.lit("confirmed")).otherwise(pl.lit("cleared"))
    )


def test_getting_started_page_leads_from_no_labels_to_a_supervised_model(
    cli, tmp_path, monkeypatch
):
    shutil.copytree(ROOT / "sample_data", tmp_path / "sample_data")
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs/getting-started.md"
    initial_config, label_config = find_blocks(page, "yaml")
    *unlabeled_commands, train_command = find_commands(page)
    Path("config.yaml").write_text(initial_config)
    for arguments in unlabeled_commands:
        summary = cli(
            *arguments, "--as-of=2025-06-29" if arguments[0] == "score" else "--quiet", "--json"
        ).json

    run_directory = Path(summary["folder"])
    laundering = pl.read_parquet("sample_data/transactions.parquet").filter(
        pl.col("is_laundering").cast(pl.Boolean)
    )
    laundering_ids = laundering["transaction_id"].cast(pl.String)
    true_case_ids = pl.read_parquet(run_directory / "case_transactions.parquet").filter(
        pl.col("transaction_id").is_in(laundering_ids.implode())
    )["case_id"]
    cases = fill_statuses(
        pl.read_parquet(run_directory / "cases.parquet").head(50), "case_id", true_case_ids
    )
    sample = pl.read_parquet(run_directory / "review_sample.parquet").filter(stratum="random")
    Path("reviews").mkdir()
    cases.write_csv("reviews/cases.csv")
    fill_statuses(sample, "transaction_id", laundering_ids).write_csv("reviews/sample.csv")
    Path("config.yaml").write_text(f"{initial_config}{label_config}{FAST_MODEL}")
    assert cli(*train_command, "--json").json["kind"] == "supervised"

    reviews = json.loads(Path("model.report.json").read_text())["reviews"]
    assert reviews["outcomes"]["cases"]["precision"] == (cases["status"] == "confirmed").mean()
    assert reviews["missed"]["reviewed"] == len(sample) == 25
    assert reviews["missed"]["unflagged"] == round(sample["weight"].sum())
    assert "are missed laundering" in read_report_text(Path("model.report.html"))
    run_directory = Path(cli("score", "-c", "config.yaml", "--json").json["folder"])
    assert json.loads((run_directory / "report.json").read_text())["missed"] == reviews["missed"]
