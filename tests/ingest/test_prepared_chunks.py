"""Prepared chunks, cached or not, give exactly the result of the ordinary path."""

import os
import stat
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from amlscore.ingest.loader import load_transactions
from amlscore.ingest.prepared import preparation
from amlscore.ingest.prepared.cache import ChunkCache
from amlscore.ingest.settings import DataSettings
from amlscore.runtime.settings import RuntimeSettings
from amlscore.runtime.workspace import Workspace

START = datetime(2025, 3, 1)
DAY = timedelta(days=1)


@pytest.fixture(autouse=True, scope="module")
def small_chunks():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(preparation, "MIN_FILE_ROWS", 20)
        monkeypatch.setattr(preparation, "MAX_CHUNK_ROWS", 64)
        yield


def generate_rows(seed=0, row_count=400):
    """Twenty days of rows in time order, many with equal timestamps."""
    rng = np.random.default_rng(seed)
    hours = np.sort(rng.integers(0, 20 * 8, row_count)) * 3
    return pl.DataFrame(
        {
            "transaction_id": [f"t{index}" for index in range(row_count)],
            "timestamp": [START + timedelta(hours=int(hour)) for hour in hours],
            "sender": [f"a{n}" if n else None for n in rng.integers(0, 200, row_count)],
            "receiver": [f"a{n}" for n in rng.integers(0, 200, row_count)],
            "amount": rng.integers(1, 10**6, row_count) / 100,
            "currency": rng.choice(["USD", "eur"], row_count),
            "device": [f"d{n}" if n else None for n in rng.integers(0, 3, row_count)],
            "label": [[True, False, None][n] for n in rng.integers(0, 3, row_count)],
            "velocity": rng.random(row_count),
        }
    )


def load_directory(directory, *, use_cache, overrides=None, workspace=None, **options):
    """Return everything observable of a load, and the ranges that it converted to chunks."""
    data = DataSettings.model_validate(
        {
            "transactions": str(directory / "feed"),
            "columns": {"label": "label"},
            "identifiers": ["device"],
            "extra_features": ["velocity"],
            "max_reject_share": 0.5,
            **(overrides or {}),
        }
    )
    converted = []
    convert_rows = preparation._ChunkPreparer._convert_rows

    def record_conversion(preparer, row_range):
        converted.append(row_range)
        return convert_rows(preparer, row_range)

    with (
        pytest.MonkeyPatch.context() as monkeypatch,
        ChunkCache(directory / ("cache" if use_cache else "unused"), 12 * DAY) as cache,
        workspace or Workspace() as workspace,
    ):
        monkeypatch.setattr(preparation._ChunkPreparer, "_convert_rows", record_conversion)
        options = {"since": START, "labels": True} | options
        result = load_transactions(data, workspace, cache=cache if use_cache else None, **options)
        row_indices = np.arange(len(result.table))
        frame = result.table.read().with_columns(
            *result.read_extras(["velocity"], row_indices),
            file_index=result.get_file_indices(row_indices),
        )
        summary = (result.files, result.row_accounting, result.warnings, result.rejects.rows())
        return frame, summary, converted


def assert_cache_changes_nothing(directory, **options):
    expected_frame, expected_summary, converted = load_directory(
        directory, use_cache=False, **options
    )
    assert not converted
    frame, summary, converted = load_directory(directory, use_cache=True, **options)
    assert_frame_equal(frame, expected_frame, check_exact=True)
    assert summary == expected_summary
    return converted


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "feed").mkdir()
    generate_rows().write_parquet(tmp_path / "feed/0.parquet")
    return tmp_path


ANOMALIES = {
    "duplicates": lambda rows: rows[100:130],
    "late rows": lambda rows: rows[::17].with_columns(pl.col("transaction_id") + "late"),
    "reused ids": lambda rows: rows[:25].with_columns(
        pl.col("timestamp") + 19 * DAY, pl.col("amount") + 1, receiver=pl.lit("other")
    ),
    "corrections": lambda rows: rows[200:225].with_columns(pl.col("amount") + 1),
    "rejects": lambda rows: rows[300:325].with_columns(
        pl.col("transaction_id") + "new", pl.when(pl.int_range(25) != 3).then("amount")
    ),
}


@settings(max_examples=12, phases=[Phase.generate])
@given(
    seed=st.integers(0, 99),
    anomalies=st.sets(st.sampled_from(list(ANOMALIES)), max_size=2).map(sorted),
    is_shuffled=st.sampled_from([False, False, True]),
    is_input=st.booleans(),
    first_day=st.integers(0, 8),
)
def test_daily_loads_with_cache_equal_loads_without(
    seed, anomalies, is_shuffled, is_input, first_day
):
    rows = generate_rows(seed)
    history = rows[:330].sample(fraction=1, shuffle=is_shuffled, seed=seed)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "feed").mkdir()
        history.write_parquet(directory / "feed/1.parquet")
        overrides = {"on_conflict": "last_file_name"}
        since = START + first_day * DAY
        assert_cache_changes_nothing(directory, overrides=overrides, since=since)
        rows[330:].write_parquet(directory / "feed/0.parquet")  # It shifts the other's positions.
        for index, anomaly in enumerate(anomalies, start=2):
            ANOMALIES[anomaly](rows).write_parquet(directory / f"feed/{index}.parquet")
        inputs = [directory / "feed/0.parquet"] if is_input else []
        assert_cache_changes_nothing(
            directory, overrides=overrides, since=since + DAY, until=START + 19 * DAY, inputs=inputs
        )


def test_cache_is_reused_private_and_bounded_by_retention(directory):
    assert len(assert_cache_changes_nothing(directory)) == 7
    assert stat.S_IMODE((directory / "cache").stat().st_mode) == 0o700
    assert len(list((directory / "cache").iterdir())) == 5  # The others ended over 12 days ago.
    assert not assert_cache_changes_nothing(directory, since=START + 8 * DAY)
    assert not assert_cache_changes_nothing(directory, since=START + 30 * DAY)
    assert not (directory / "cache").exists()


def test_rewrite_with_same_size_and_modification_time_invalidates_cache(directory):
    path = directory / "feed/0.parquet"
    rows = generate_rows()
    rows.write_parquet(path, compression="uncompressed")
    assert_cache_changes_nothing(directory)
    status = path.stat()
    path.write_bytes(path.read_bytes().replace(b"t399", b"x399"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert len(assert_cache_changes_nothing(directory)) == 7


def test_config_and_rates_invalidate_cache(directory):
    since = START + 8 * DAY
    chunk_count = len(assert_cache_changes_nothing(directory, since=since))
    rates_path = directory / "rates.csv"
    overrides = {"rates": {"path": rates_path, "base_currency": "USD", "max_age": "30d"}}
    for rate in (1.1, 1.2):
        rates_path.write_text(f"date,currency,rate\n2025-03-01,EUR,{rate}\n")
        converted = assert_cache_changes_nothing(directory, since=since, overrides=overrides)
        assert len(converted) == chunk_count > 0


def test_damaged_or_deleted_cache_files_are_rebuilt(directory):
    since = START + 8 * DAY
    assert_cache_changes_nothing(directory, since=since)
    flipped, truncated, emptied, deleted = sorted((directory / "cache").iterdir())
    content = bytearray(flipped.read_bytes())
    content[200] ^= 1
    flipped.write_bytes(content)
    truncated.write_bytes(truncated.read_bytes()[:-100])
    emptied.write_bytes(b"")
    deleted.unlink()
    assert len(assert_cache_changes_nothing(directory, since=since)) == 4


@pytest.mark.parametrize(
    "column",
    [
        pl.col("timestamp").dt.to_string("%d/%m/%Y %H:%M"),
        pl.col("timestamp").dt.replace_time_zone("UTC"),
        pl.col("amount").cast(pl.String),
    ],
)
def test_columns_that_need_format_inference_are_not_prepared(directory, column):
    generate_rows().with_columns(column).write_parquet(directory / "feed/0.parquet")
    assert not assert_cache_changes_nothing(directory)


def test_table_above_memory_budget_is_loaded_from_chunks(directory):
    expected_frame, expected_summary, _ = load_directory(directory, use_cache=False)
    workspace = Workspace(RuntimeSettings(memory_limit=100_000))
    frame, summary, converted = load_directory(directory, use_cache=False, workspace=workspace)
    assert converted
    assert_frame_equal(frame, expected_frame, check_exact=True)
    assert summary == expected_summary
