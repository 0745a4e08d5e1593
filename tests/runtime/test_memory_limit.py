"""What cannot be spilled to disk must fit in `runtime.memory_limit`, or the run is rejected."""

import gzip

import polars as pl
import pytest

from amlscore.config.schema import Config
from amlscore.core.errors import ConfigError
from amlscore.features import encoded_transactions
from amlscore.ingest.reference_tables import accounts
from amlscore.ingest.settings import DataSettings
from amlscore.runtime.memory_budget import MemoryBudget
from amlscore.runtime.settings import RuntimeSettings
from amlscore.runtime.workspace import Workspace
from amlscore.scoring import run
from tests.features.helpers import FeatureFixture, generate_payments


@pytest.mark.parametrize(
    "runtime", [{"memory_limit": "8MB"}, {"memory_limit": 0}, {"memory_limit": "1GB", "workers": 4}]
)
def test_limit_below_base_memory_is_rejected(runtime):
    with pytest.raises(ConfigError, match="memory_limit must be at least"):
        Config.from_dict({"data": {"transactions": "t.csv"}, "runtime": runtime})


def test_reservations_accumulate_and_reduce_the_budget():
    budget = MemoryBudget(RuntimeSettings(memory_limit="1GB"))
    assert budget.total_bytes == 800_000_000
    for _ in range(2):  # the second replaces the first
        budget.reserve_bytes("first", 350_000_000, "The first table")
        assert budget.total_bytes == 400_000_000
    with pytest.raises(ConfigError, match=r"The second table needs .* at least 1\.[34]GB"):
        budget.reserve_bytes("second", 350_000_000, "The second table")


@pytest.mark.parametrize("name", ["accounts.parquet", "accounts.csv", "accounts.csv.gz"])
def test_large_accounts_table_is_rejected_before_reading(tmp_path, monkeypatch, name):
    frame = pl.select(account=pl.int_range(5_000_000))
    path = tmp_path / name
    if path.suffix == ".parquet":
        frame.write_parquet(path)
    elif path.suffix == ".csv":
        frame.write_csv(path)
    else:
        path.write_bytes(gzip.compress(frame.write_csv().encode(), compresslevel=1))
    monkeypatch.delattr(accounts, "read_reference_table")
    settings = DataSettings.model_validate({"transactions": "t.csv", "accounts": {"path": path}})
    with pytest.raises(
        ConfigError, match=r"about \d,\d{3},\d{3} accounts .* runtime\.memory_limit"
    ):
        accounts.load_accounts(settings, Workspace(RuntimeSettings(memory_limit="1GB")))


def test_too_many_distinct_accounts_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(encoded_transactions, "_GRAPH_BYTES_PER_ACCOUNT", 100_000_000)
    workspace = Workspace(RuntimeSettings(memory_limit="1GB"))
    with pytest.raises(ConfigError, match=r"17 or more distinct accounts .* runtime\.memory_limit"):
        FeatureFixture(tmp_path, generate_payments(1), workspace=workspace)


@pytest.mark.parametrize(
    ("alerts", "is_scored"), [({"threshold": 0}, False), ({"rules": {"all": "amount > 0"}}, True)]
)
def test_too_many_flagged_rows_are_rejected(cli, trained, tmp_path, monkeypatch, alerts, is_scored):
    monkeypatch.setattr(run, "_BYTES_PER_FLAGGED_ROW", 200_000)
    config = trained.write_config(tmp_path, alerts=alerts, runtime={"memory_limit": "1GB"})
    result = cli("score", "-c", config)
    assert result.exit_code == 2
    assert "flagged rows needs a runtime.memory_limit" in result.stderr
    assert ("Scoring" in result.stderr) == is_scored
    assert not list(tmp_path.glob("alerts/run-*"))
