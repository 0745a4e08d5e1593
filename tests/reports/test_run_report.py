import json
from datetime import date
from pathlib import Path

import polars as pl
import pytest

from tests.reports.html_helpers import HTML_INJECTION, read_report_text


@pytest.fixture
def score(trained, cli, tmp_path):
    """A function that scores a frame, and returns the run's directory, report and log."""

    def score_frame(frame, *flags, **sections):
        frame.write_parquet(tmp_path / "own.parquet")
        config = trained.write_config(tmp_path, data={"transactions": "own.parquet"}, **sections)
        result = cli("score", "-c", config, "--json", *flags)
        directory = Path(result.json["folder"])
        return directory, json.loads((directory / "report.json").read_text()), result.stderr

    return score_frame


def test_report_matches_the_tables_and_escapes_user_text(score, synthetic):
    directory, report, _ = score(
        synthetic.with_columns(pl.col("sender", "receiver") + HTML_INJECTION)
    )
    alerts, text = (
        pl.read_parquet(directory / "alerts.parquet"),
        read_report_text(directory / "report.html"),
    )
    assert [alert["alert_id"] for alert in report["top_alerts"]] == alerts["alert_id"][
        :10
    ].to_list()
    assert alerts["subject"][0] in text and alerts["reason_1"][0] in text and HTML_INJECTION in text
    scores = pl.read_parquet(directory / "scores.parquet")["score"]
    counts = report["score_distribution"]["rows"]
    assert (sum(counts), sum(counts[10:])) == (len(scores), (scores >= 0.5).sum())
    assert f"Rows {report['reconciliation']['read']['count']:,} {len(scores):,}" in text
    assert report["drift"]["judged"] and not report["warnings"]


def test_drift_is_reported_and_suppresses_no_alert(score, synthetic):
    changed = pl.col("timestamp") > date(2025, 5, 20)
    directory, report, log = score(
        synthetic.with_columns(
            amount=pl.when(changed).then(pl.col("amount") * 100).otherwise("amount"),
            type=pl.when(changed).then(pl.lit("crypto")).otherwise(pl.col("type").cast(pl.String)),
        )
    )
    manifest = json.loads((directory / "manifest.json").read_text())
    warnings, text = report["drift"]["warnings"], read_report_text(directory / "report.html")
    assert "feature distributions differ" in str(warnings) and "unseen in training in type" in str(
        warnings
    )
    assert all(w in log and w in manifest["warnings"] and w in text for w in warnings)
    assert manifest["counts"]["alerts"] > 0


def test_one_day_without_alerts_has_a_report(score, synthetic):
    day = ("--since", "2025-06-10", "--as-of", "2025-06-10")
    directory, report, _ = score(synthetic, *day, alerts={"threshold": 1})
    text = read_report_text(directory / "report.html")
    assert "This run raised none" in text and "too few to judge" in text
    assert len(report["days"]) == 1
