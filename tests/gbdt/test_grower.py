from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from amlscore import gbdt
from amlscore.core import resources
from tests.gbdt.helpers import (
    CATEGORICAL_COLUMNS,
    NO_SAMPLING,
    assert_same_model,
    make_mixed_dataset,
    train_forest,
)
from tests.reference import gbdt as reference


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"grow_policy": "level_wise"},
        {"max_depth": 2},
        {"lambda_l1": 3, "lambda_l2": 20},
        {"max_delta_step": 0.4},
        {"min_gain_to_split": 12},
        {"min_data_in_leaf": 150},
        {"min_sum_hessian_in_leaf": 30},
        {"monotone_constraints": [1, -1, 1, 1, *[0] * 17]},
        {"max_cat_to_onehot": 12},
        {"max_cat_threshold": 2, "cat_smooth": 40, "cat_l2": 1},
        {"scale_pos_weight": 4},
    ],
    ids=str,
)
def test_trees_match_exhaustive_search(overrides):
    X, y = make_mixed_dataset(1200, one_hot_count=15)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    base_params = {"num_leaves": 8, "max_bin": 12, "min_data_in_leaf": 15, "min_data_per_group": 30}
    params = gbdt.Params(
        num_boost_round=2, learning_rate=0.5, **NO_SAMPLING | base_params | overrides
    )
    forest = gbdt.train(X, y, params, weight=weights, categorical=CATEGORICAL_COLUMNS)

    weights *= np.where(y, params.scale_pos_weight, 1)
    bins = reference.bin_matrix(X, forest.bin_mapper)
    scores = np.full(len(y), np.log(weights[y].sum() / weights[~y].sum()))
    for _ in range(2):
        gradients = reference.compute_gradients_and_hessians(scores, y, weights)
        scores += reference.ExhaustiveGrower(
            bins, forest.bin_mapper, *gradients, params
        ).compute_score_updates()
    np.testing.assert_allclose(forest.predict_raw(X), scores, atol=1e-5)


def test_subtraction_equals_rebuilding():
    X, y = make_mixed_dataset(5000, one_hot_count=30)
    assert_same_model(train_forest(X, y), train_forest(X, y, histogram_subtraction=False))


@pytest.mark.parametrize("thread_count", [2, 5])
def test_thread_count_does_not_change_model(thread_count, monkeypatch):
    monkeypatch.setattr(resources, "get_thread_count", lambda requested=0: requested or 1)
    X, y = make_mixed_dataset(130_000, one_hot_count=50, intercept=-9)
    weights = np.random.default_rng(0).random(len(y))

    def train(thread_count):
        params = {"num_boost_round": 8, "num_threads": thread_count, "enable_bundle": False}
        return gbdt.train(X, y, params, valid=(X, y), weight=weights, valid_weight=weights)

    assert_same_model(train(1), train(thread_count))


def test_concurrent_training_gives_same_model():
    X, y = make_mixed_dataset(5000, one_hot_count=40)
    with ThreadPoolExecutor(3) as pool:
        forests = list(pool.map(lambda _: train_forest(X, y, enable_bundle=False), range(3)))
    assert_same_model(forests[0], forests[1])
    assert_same_model(forests[0], forests[2])


def test_leaf_counts_include_unsampled_rows():
    X, y = make_mixed_dataset(4000, intercept=-4)
    forest = train_forest(X, y, 4, min_data_in_leaf=50, top_rate=0.2)
    bins = reference.bin_matrix(X, forest.bin_mapper)
    for tree in reference.list_trees(forest):
        assert (
            np.bincount([reference.find_leaf(tree, row) for row in bins]) == tree.leaf_counts
        ).all()
        assert tree.leaf_counts.min() >= 50


@pytest.mark.parametrize("sign", [1, -1])
def test_a_monotone_constraint_holds_for_every_row(sign):
    X, y = make_mixed_dataset(5000)
    forest = train_forest(X, y, 60, monotone_constraints={"Column_0": sign}, learning_rate=0.3)
    grid = np.repeat(X[:200], 50, axis=0)
    grid[:, 0] = np.tile(np.linspace(-3, 3, 50), 200)
    differences = sign * np.diff(forest.predict_raw(grid).reshape(200, 50))
    assert differences.min() >= 0
    assert differences.max() > 0


def test_more_than_256_leaves_match_reference():
    X, y = make_mixed_dataset(6000)
    forest = train_forest(X, y, 2, num_leaves=400, max_depth=-1, min_data_in_leaf=2)
    assert np.diff(forest.trees.split_offsets).max() == 399
    assert (forest.predict_raw(X[:200]) == reference.predict_raw(forest, X[:200])).all()


def test_features_are_sampled_per_tree():
    X, y = make_mixed_dataset(3000)
    forest = train_forest(X, y, 20, feature_fraction=0.34)
    assert {len(set(tree.split_features)) for tree in reference.list_trees(forest)} <= {1, 2}
    assert len(forest.used_features) == 6
