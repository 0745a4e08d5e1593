"""The cache of converted rows changes no output of a daily run."""

from polars.testing import assert_frame_equal

from amlscore.ingest.prepared import preparation
from tests.end_to_end.helpers import read_table

TABLES = ("scores", "subject_scores", "alerts", "alert_transactions", "cases")


def test_daily_runs_with_cache_equal_runs_without(cli, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(preparation, "MIN_FILE_ROWS", 100)
    monkeypatch.setattr(preparation, "MAX_CHUNK_ROWS", 2_048)
    results = []
    for use_cache in (True, False):
        directory = tmp_path / str(use_cache)
        directory.mkdir()
        config = trained.write_config(directory, output={"cache_history": use_cache})
        cli("score", "-c", config, "--since", "2025-06-10", "--as-of", "2025-06-14")
        assert any(directory.rglob("*.chunk")) == use_cache
        summary = cli("score", "-c", config, "--as-of", "2025-06-24", "--json").json
        assert summary["alerts"] > 0
        results.append([read_table(summary, name) for name in TABLES])
    for cached, expected in zip(*results, strict=True):
        assert_frame_equal(cached, expected, check_exact=True)
