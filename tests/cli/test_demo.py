import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

import polars as pl
import pytest
from sklearn.metrics import average_precision_score

from amlscore.synthetic.generator import generate_transactions


class Demo(NamedTuple):
    directory: Path
    summary: dict


@pytest.fixture(scope="module")
def demo(cli, tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo") / "a [new] directory"
    return Demo(directory, cli("demo", directory, "--json").json)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_model_learns_the_laundering_transactions_from_customer_cases(demo):
    assert "is_laundering" not in pl.read_parquet(
        demo.directory / "transactions.parquet", glob=False
    )
    assert demo.summary["train"]["unit"] == "subject"
    assert demo.summary["score"]["alerts"] > 0
    assert demo.summary["alerts"] == demo.summary["score"]["folder"]
    scores = pl.read_parquet(Path(demo.summary["alerts"], "scores.parquet"), glob=False)
    scores = scores.join(generate_transactions(100_000), on="transaction_id")
    assert 0.6 < average_precision_score(scores["is_laundering"], scores["score"]) < 0.98


def test_second_run_changes_no_result_and_prints_valid_next_steps(cli, demo):
    expected_runs = read_files(demo.directory / "alerts")
    expected_model = (demo.directory / "model.amlscore").read_bytes()
    result = cli("demo", demo.directory)
    assert read_files(demo.directory / "alerts") == expected_runs
    assert (demo.directory / "model.amlscore").read_bytes() == expected_model

    paths, commands = result.stdout.split("Where to look:\n")[1].split("What to try next:\n")
    assert [Path(line.split("  ")[1]).is_file() for line in paths.splitlines()] == [True] * 4
    assert cli(*shlex.split(commands.splitlines()[0])[1:]).exit_code == 0


@pytest.mark.parametrize(
    "name", ["config.yaml", "transactions.parquet", "model.amlscore", "alerts"]
)
def test_foreign_file_is_not_overwritten(cli, tmp_path, name):
    (tmp_path / name).write_text("mine")
    result = cli("demo", tmp_path)
    assert result.exit_code == 2
    assert name in result.stderr
    assert read_files(tmp_path) == {tmp_path / name: b"mine"}


def test_edited_demo_config_is_not_overwritten(cli, demo, tmp_path):
    directory = shutil.copytree(demo.directory, tmp_path / "copy")
    with (directory / "config.yaml").open("a") as file:
        file.write("split: {test: 0}\n")
    expected_files = read_files(directory)
    assert cli("demo", directory).exit_code == 2
    assert read_files(directory) == expected_files
