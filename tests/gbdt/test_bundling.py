import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amlscore import gbdt
from amlscore.gbdt.data.binner import SparseBins
from amlscore.gbdt.data.bundling import find_bundles
from tests.gbdt.helpers import (
    CATEGORICAL_COLUMNS,
    assert_same_model,
    build_dataset,
    make_mixed_dataset,
    train_forest,
)
from tests.reference import gbdt as reference


def make_exclusive_columns(row_count, seed):
    """Mutually exclusive columns: indicators, signed numbers, and numbers among NaN."""
    rng = np.random.default_rng(seed)
    X = np.zeros((row_count, 30))
    active_column = rng.integers(30, size=row_count)
    X[:, 20:] = np.nan
    values = np.where(active_column < 10, 1, rng.choice([-2, -1, 1, 2, 3, np.nan], row_count))
    X[np.arange(row_count), active_column] = values
    return X, np.nan_to_num(values, nan=2) * np.sin(active_column) + rng.logistic(
        size=row_count
    ) > 0


@given(st.integers(0, 1000), st.sampled_from([0, 0.01, 0.05]))
def test_bundles_match_reference(seed, rate):
    rng = np.random.default_rng(seed)
    rows = [np.flatnonzero(rng.random(300) < rng.random() / 10) for _ in range(40)]
    bin_counts = rng.integers(1, 120, 40)
    sparse_bins = [
        [SparseBins(indices.astype(np.uint32), np.ones(len(indices), np.uint8))] for indices in rows
    ]
    bundles = find_bundles(sparse_bins, [np.zeros(1, int)] * 40, bin_counts, 300, rate)
    assert bundles == reference.find_bundles(rows, bin_counts, int(rate * 300))


@pytest.mark.parametrize("sampling", [{}, {"top_rate": 0.2, "bagging_fraction": 0.7}])
def test_bundled_equals_unbundled(sampling):
    X, y = make_exclusive_columns(6000, seed=0)
    X = np.column_stack([make_mixed_dataset(6000, one_hot_count=300)[0], X])
    assert len(build_dataset(X).bundled_bins) < 15
    bundled = train_forest(X, y, **sampling)
    unbundled = train_forest(X, y, enable_bundle=False, **sampling)
    assert (bundled.used_features >= 326).any()
    assert_same_model(bundled, unbundled)


def test_conflicts_are_found_on_all_rows_not_on_the_sample():
    X = np.zeros((200_000, 2))
    X[:5000, 0] = 1
    X[4995:10_000, 1] = 1
    y = X.all(axis=1)
    params = {"bin_construct_sample_cnt": 500, "min_data_in_leaf": 1, "feature_fraction": 1}
    assert len(build_dataset(X, params).bundled_bins) == 2
    assert train_forest(X, y, 200, (), **params).predict([[1, 1]]) > 0.5
    assert len(build_dataset(X, {"max_conflict_rate": 0.001}).bundled_bins) == 1


def test_validation_rows_are_bundled_losslessly():
    X, y = make_mixed_dataset(4000, one_hot_count=30)
    valid_X, valid_y = make_mixed_dataset(1000, seed=1, one_hot_count=30)
    valid_X[::2, 6:12] = 1
    params = {"num_boost_round": 20, "early_stopping_rounds": 0, "max_conflict_rate": 0.5}
    forest = gbdt.train(X, y, params, valid=(valid_X, valid_y), categorical=CATEGORICAL_COLUMNS)
    assert forest.history[-1] == gbdt.metrics.auc(valid_y, forest.predict_raw(valid_X))
