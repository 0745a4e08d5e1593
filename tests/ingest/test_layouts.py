import shutil
from pathlib import Path

import polars as pl
import pytest

from amlscore.synthetic.generator import generate_transactions
from tests.ingest import layout_writers

CONFIGS = sorted(Path(__file__).parents[2].glob("configs/layouts/*.yaml"))


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_each_layout_checks_trains_and_scores(cli, tmp_path, config):
    layout_writers.write_layout(config.stem, tmp_path)
    config = shutil.copy(config, tmp_path)
    source = generate_transactions(layout_writers.ROW_COUNT, seed=1)

    checked = cli("check", "-c", config, "--json").json
    assert (checked["rows"], checked["rejects"], checked["warnings"]) == (source.height, [], [])
    days = source["timestamp"].dt.date()
    assert checked["period"]["days"] == (days.max() - days.min()).days + 1
    if "sample" in config:  # labels on accounts cover their legitimate transfers too
        assert checked["labels"]["covered"] > source["is_laundering"].sum()
    else:
        assert checked["labels"]["positive"] == source["is_laundering"].sum()

    trained = cli("train", "-c", config, "--json").json
    period = []
    expected_count = trained["split"]["test"]["rows"]
    if "sample" in config:  # undated labels are tested on other subjects, not on a later period
        period = ["--since", checked["period"]["start"]]
        expected_count = source.height
    directory = cli("score", "-c", config, *period, "--json").json["folder"]
    scores = pl.read_parquet(Path(directory, "scores.parquet"))["score"]
    assert len(scores) == expected_count
    assert scores.n_unique() > 1
