import numpy as np
import pytest

from amlscore import gbdt
from amlscore.gbdt.metrics import auc, average_precision
from tests.gbdt.helpers import make_mixed_dataset, train_forest


def test_constant_and_all_missing_columns_are_never_used():
    X, y = make_mixed_dataset(2000)
    constant_columns = np.tile([0, 7, np.nan, np.inf, np.nan, 3], (2000, 1))
    assert train_forest(np.hstack([constant_columns, X]), y).used_features.min() >= 6


def test_forest_without_splits_predicts_base_rate():
    X = np.ones((100, 2))
    y = np.arange(100) < 20
    forest = gbdt.Forest.from_arrays(gbdt.train(X, y, valid=(X, y)).to_arrays())
    assert forest.n_trees == 0
    assert forest.predict(X) == pytest.approx(0.2)
    assert forest.contributions(X[:1]).tolist() == [[0, 0, forest.init_score]]
    assert forest.select([]).predict(X[:, :0]) == pytest.approx(0.2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_infinities_are_values_and_not_missing(dtype):
    X = np.tile(np.array([-np.inf, -1, 1, np.inf, np.nan], dtype), 100)[:, None]
    y = np.isinf(X[:, 0])
    assert auc(y, train_forest(X, y, 10, ()).predict(X)) == 1


def test_two_rows_are_separated():
    low, high = gbdt.train([[0], [1]], [0, 1]).predict([[0], [1]])
    assert 0 < low < 0.5 < high < 1


def test_five_positives_in_a_million_are_learned():
    X = np.random.default_rng(0).random((1_000_000, 3), np.float32)
    y = np.arange(1_000_000) % 200_000 == 7
    X[y, :2] = 0.9999
    scores = train_forest(X, y, 60, ()).predict_raw(X)
    assert auc(y, scores) > 0.9999
    assert np.abs(scores).max() < 25


def test_step_cap_bounds_leaf_values_with_rare_positives():
    X, y = make_mixed_dataset(60_000, intercept=-9)
    test_X, test_y = make_mixed_dataset(200_000, seed=1, intercept=-9)
    capped = train_forest(X, y, 100)
    uncapped = train_forest(X, y, 100, max_delta_step=0, lambda_l1=0, lambda_l2=0)
    assert y.sum() < 80
    assert np.abs(capped.trees.leaf_values).max() <= 0.5 < np.abs(uncapped.trees.leaf_values).max()
    assert auc(test_y, capped.predict(test_X)) > 0.75


def make_strong_signal_dataset(row_count, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, 6), np.float32)
    return X, 3 * X[:, 0] + 2 * X[:, 1] + rng.logistic(size=row_count) > 12.5


@pytest.mark.parametrize("seed", range(3))
def test_step_cap_prevents_divergence_with_rare_positives(seed):
    """The forests differ only in `max_delta_step`, and otherwise use LightGBM-like settings."""
    X, y = make_strong_signal_dataset(30_000, seed)
    test_X, test_y = make_strong_signal_dataset(100_000, seed=100)
    params = {"lambda_l2": 0, "min_data_in_leaf": 20, "data_sample_strategy": "bagging"}
    capped = train_forest(X, y, 40, (), **params)
    uncapped = train_forest(X, y, 40, (), **params, max_delta_step=0)
    assert y.sum() < 50
    assert auc(test_y, capped.predict_raw(test_X)) > 0.95
    assert auc(test_y, uncapped.predict_raw(test_X)) < 0.8


@pytest.mark.parametrize("categorical", [(), [0]])
@pytest.mark.parametrize("missing_fraction", [0.02, 0.5, 0.98])
def test_split_on_missingness_is_learned(categorical, missing_fraction):
    rng = np.random.default_rng(0)
    y = rng.random(10_000) < missing_fraction
    X = np.where(y, np.nan, rng.integers(20, size=10_000))[:, None]
    assert auc(y, train_forest(X, y, 3, categorical).predict(X)) == 1


def test_unseen_nan_goes_to_larger_child():
    X = np.arange(1000.0)[:, None]
    for y, majority_value in ((X[:, 0] < 100, 999), (X[:, 0] > 900, 0)):
        nan_score, majority_score = train_forest(X, y, 5, (), num_leaves=2).predict(
            [[np.nan], [majority_value]]
        )
        assert nan_score == majority_score


def test_unseen_categories_score_as_missing():
    X, y = make_mixed_dataset(3000)
    rows = np.tile(X[0], (4, 1))
    rows[:, 5] = [np.nan, 12, -3, 1e30]
    assert len(set(train_forest(X, y).predict(rows))) == 1


def test_high_cardinality_categorical_is_learned():
    rng = np.random.default_rng(0)
    positive_categories = rng.choice(100_000, 10)
    categories = np.concatenate(
        [np.tile(np.arange(100_000), 2), np.repeat(positive_categories, 300)]
    )
    y = np.isin(categories, positive_categories)
    assert (
        average_precision(
            y, train_forest(categories[:, None], y, 10, [0]).predict(categories[:, None])
        )
        > 0.99
    )


def test_max_bin_of_two_still_learns():
    X, y = make_mixed_dataset(3000, one_hot_count=10)
    forest = train_forest(X, y, 50, max_bin=2)
    assert forest.bin_mapper.max_bin_indices.max() == 2
    assert auc(y, forest.predict(X)) > 0.75


def test_empty_bag_adds_no_tree():
    assert gbdt.train([[0], [1]], [0, 1], {"bagging_fraction": 1e-9}).n_trees == 0


def test_empty_input_gives_empty_predictions():
    forest = train_forest(*make_mixed_dataset(500))
    assert forest.predict(np.empty((0, 6))).shape == (0,)
    assert forest.contributions(np.empty((0, 6))).shape == (0, 7)
