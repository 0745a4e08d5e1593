"""Features do not depend on partitions, shards, threads or workers."""

import os
import signal
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from amlscore.core.errors import ConfigError
from amlscore.features.calculator import check_column_writers
from amlscore.features.catalog.builder import build_catalog
from amlscore.features.catalog.definitions import FeatureDefinition
from amlscore.features.execution.executor import FeatureBatchIterator
from amlscore.features.execution.matrix_builder import FeatureMatrixBuilder
from amlscore.features.execution.partitioning import plan_time_partitions
from amlscore.runtime.settings import RuntimeSettings
from amlscore.runtime.workspace import Workspace
from tests.features.helpers import FeatureFixture, add_hub, generate_payments

PAYMENTS = add_hub(generate_payments(11, 3_000, 150, day_count=90))


@pytest.fixture(scope="module")
def fixture(tmp_path_factory):
    return FeatureFixture(tmp_path_factory.mktemp("execution"), PAYMENTS, follow_up="2d")


@pytest.fixture(scope="module")
def expected(fixture):
    return fixture.compute_matrix()


def count_rows(row_indices, matrix):
    return len(row_indices)


@pytest.mark.parametrize("seed", range(6))
def test_subset_of_rows_and_columns_equals_full_matrix(fixture, expected, seed):
    rng = np.random.default_rng(seed)
    rows, columns = (np.flatnonzero(rng.random(size) < 0.02 + seed / 9) for size in expected.shape)
    actual = fixture.compute_matrix(rows, columns)
    np.testing.assert_array_equal(actual, expected[np.ix_(rows, columns)])


def test_each_column_can_be_computed_alone(fixture, expected):
    rows = fixture.row_indices[1500:1520]
    for column, feature in enumerate(build_catalog(fixture.spec)):
        actual = fixture.compute_matrix(rows, [column])[:, 0]
        np.testing.assert_array_equal(actual, expected[rows, column], feature.name)


def test_one_thread_equals_all_threads(fixture, expected, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    np.testing.assert_array_equal(fixture.compute_matrix(), expected)


def test_partitions_shards_and_spilling_change_no_feature(tmp_path, fixture, expected):
    with Workspace(RuntimeSettings(memory_limit=400_000, scratch_dir=tmp_path)) as workspace:
        low_memory = FeatureFixture(tmp_path, PAYMENTS, spec=fixture.spec, workspace=workspace)
        partitions = list(plan_time_partitions(low_memory.history, low_memory.row_indices, 1_500))
        assert len(partitions) > 5
        assert any(item.spill_directory and item.shard_bits > 1 for item in partitions)
        np.testing.assert_array_equal(low_memory.compute_matrix(), expected)
        assert not list(workspace.scratch_directory.glob("*/*.features"))


def test_graph_above_memory_limit_raises_before_first_batch(tmp_path, fixture):
    with Workspace(RuntimeSettings(memory_limit=30_000, scratch_dir=tmp_path)) as workspace:
        low_memory = FeatureFixture(tmp_path, PAYMENTS, spec=fixture.spec, workspace=workspace)
        with pytest.raises(ConfigError, match=r"needs a runtime\.memory_limit"):
            next(iter(FeatureBatchIterator(low_memory.history, low_memory.row_indices, count_rows)))


def test_hub_rows_are_counted_as_truncated(fixture, tmp_path):
    def count_truncated_searches(fixture):
        batches = FeatureBatchIterator(fixture.history, fixture.row_indices, count_rows)
        assert sum(batches) == len(fixture.row_indices)
        return batches.truncated_search_count

    assert count_truncated_searches(FeatureFixture(tmp_path, generate_payments(1, 100, 60))) == 0
    assert 0 < count_truncated_searches(fixture) < len(fixture.row_indices)


def test_killed_dask_worker_changes_no_feature(tmp_path, fixture, expected):
    def kill_worker_once(marker, row_indices, matrix):
        if row_indices[0] > len(expected) // 2 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return matrix.copy()

    settings = RuntimeSettings(memory_limit=4_000_000, workers=2, scratch_dir=tmp_path)
    with Workspace(settings) as workspace:
        distributed = FeatureFixture(tmp_path, PAYMENTS, spec=fixture.spec, workspace=workspace)
        consume_batch = partial(kill_worker_once, tmp_path / "killed")
        batches = FeatureBatchIterator(distributed.history, distributed.row_indices, consume_batch)
        np.testing.assert_array_equal(np.vstack(list(batches)), expected)
    assert (tmp_path / "killed").exists()


@pytest.mark.parametrize(
    ("written_columns", "message"),
    [
        ([0, 2], "column 1 has 0 writers"),
        ([0, 1, 1, 2], "column 1 has 2 writers"),
        ([0, 1, 2, 3], r"column 3 is written, expected \[0, 3\)"),
    ],
)
def test_column_without_exactly_one_writer_is_rejected(written_columns, message):
    with pytest.raises(ValueError, match=message):
        check_column_writers(written_columns, 3)


def test_invalid_column_layout_is_rejected_before_any_kernel_runs(fixture):
    catalog = {feature.name: feature for feature in build_catalog(fixture.spec)}
    size = catalog["size"]
    for features in (
        [catalog["sender_out_count_1d"], size, catalog["sender_out_sum_1d"]],  # a gap in one side
        [size, size],
        [replace(size, definition=FeatureDefinition())],  # no calculator
    ):
        with pytest.raises(ValueError, match="Feature column"):
            FeatureMatrixBuilder(fixture.history, features)
