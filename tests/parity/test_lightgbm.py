"""Parity with LightGBM: the same trees from the same bins, and the same scores from the export."""

import lightgbm
import numpy as np
import pandas as pd
import pytest

from amlscore import gbdt
from tests.gbdt.helpers import CATEGORICAL_COLUMNS, NO_SAMPLING, make_mixed_dataset, train_forest

# LightGBM estimates counts from hessians, so no limit on counts may bind, except in the first tree.
# It also stops searching a feature below a leaf in which it had no split, so penalties stay mild.
COMMON_PARAMS = NO_SAMPLING | {
    "objective": "binary",
    "verbose": -1,
    "num_threads": 1,
    "num_leaves": 15,
    "max_depth": 10,
    "learning_rate": 0.2,
    "min_data_in_leaf": 1,
    "min_sum_hessian_in_leaf": 10,
    "min_gain_to_split": 0.01,
    "lambda_l1": 0,
    "lambda_l2": 0,
    "max_delta_step": 0,
}


def load_booster(forest):
    return lightgbm.Booster(model_str=forest.to_lightgbm())


@pytest.mark.parametrize(
    ("overrides", "round_count", "categorical"),
    [
        ({}, 10, []),
        ({"lambda_l1": 0.1, "lambda_l2": 0.2}, 10, []),
        ({"max_delta_step": 0.7, "max_depth": 3}, 5, []),
        ({"monotone_constraints": [1, *[0] * 25]}, 3, []),
        ({"min_data_in_leaf": 700}, 1, []),
        ({"min_data_in_leaf": 50}, 1, CATEGORICAL_COLUMNS),
    ],
    ids=str,
)
def test_trees_match_lightgbm_on_discrete_features(overrides, round_count, categorical):
    X, y = make_mixed_dataset(20_000, one_hot_count=20)
    X[:, [0, 2]] = np.round(4 * X[:, [0, 2]])
    dataset = lightgbm.Dataset(X, y, categorical_feature=categorical, params={"min_data_in_bin": 1})
    booster = lightgbm.train(COMMON_PARAMS | overrides, dataset, round_count)
    forest = train_forest(X, y, round_count, categorical, **COMMON_PARAMS | overrides)
    np.testing.assert_allclose(forest.predict_raw(X), booster.predict(X, raw_score=True), atol=1e-5)
    assert (forest.importance("split") == booster.feature_importance("split")).all()
    if "monotone_constraints" not in overrides:  # LightGBM's gain ignores the parent's bounds
        np.testing.assert_allclose(
            forest.importance(), booster.feature_importance("gain"), rtol=1e-3
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "params",
    [{}, {"top_rate": 0.2}, {"max_bin": 2}, {"num_leaves": 300, "max_depth": -1, "min_data": 2}],
    ids=str,
)
def test_exported_model_reproduces_scores_and_contributions(params, dtype):
    X, y = make_mixed_dataset(8000, one_hot_count=20)
    X[::50, 0] = np.inf
    X[1::50, 0] = -np.inf
    X[::9, 5] = np.nan
    X[:, 5] *= 7001
    y[::9] = True
    forest = train_forest(X, y, 20, **params)

    rng = np.random.default_rng(0)
    rows = make_mixed_dataset(2000, seed=1, one_hot_count=20)[0].astype(float)
    rows[:, 5] *= 7001
    for feature, column in enumerate(rows.T):
        thresholds = forest.bin_mapper[feature]
        thresholds = thresholds[np.abs(thresholds) > 1e-30]  # LightGBM treats smaller values as 0
        special_values = [np.nan, np.inf, -np.inf, -1, -0.5, 0, 1.5, 1e30]
        column[::3] = rng.choice(
            [*special_values * 9, *thresholds, *np.nextafter(thresholds, np.inf)], len(column[::3])
        )
    with np.errstate(over="ignore"):
        rows = rows.astype(dtype)

    booster = load_booster(forest)
    np.testing.assert_allclose(booster.predict(rows), forest.predict(rows), atol=1e-12)
    shap_values = booster.predict(rows[:100], pred_contrib=True)
    np.testing.assert_allclose(shap_values, forest.contributions(rows[:100]), atol=1e-9)
    assert (booster.feature_importance("split") == forest.importance("split")).all()


def test_isolation_forest_is_exported():
    X, _ = make_mixed_dataset(2000, one_hot_count=20)
    forest = gbdt.train_isolation_forest(X[:1000], tree_count=10, categorical=CATEGORICAL_COLUMNS)
    raw_scores = load_booster(forest).predict(X, raw_score=True)
    np.testing.assert_allclose(raw_scores, forest.predict_raw(X), atol=1e-12)


def test_split_on_missingness_is_exported():
    X = np.tile([np.nan, 1, 2, np.inf, -np.inf], 100)[:, None]
    forest = train_forest(X, np.isnan(X[:, 0]), 3, ())
    np.testing.assert_allclose(load_booster(forest).predict(X), forest.predict(X), atol=1e-12)
    assert load_booster(forest).dump_model()["tree_info"][0]["num_leaves"] == 2


def test_forest_without_trees_is_exported():
    forest = gbdt.train(np.ones((10, 1)), np.arange(10) < 3)
    assert load_booster(forest).predict([[1]]) == pytest.approx(0.3)


def test_feature_names_are_sanitized_for_export():
    names = ["sum 7d", "sum_7d", "a=b\nTree=9", "", 'x["y"]', "größe"]
    forest = gbdt.train(*make_mixed_dataset(500), {"num_boost_round": 2}, feature_names=names)
    expected = ["sum_7d", "sum_7d_", "a_b_Tree_9", "_", "x__y__", "größe"]
    assert load_booster(forest).feature_name() == expected


def test_exported_model_encodes_pandas_categories_as_training_did():
    X, y = make_mixed_dataset(3000)
    frame = pd.DataFrame(X, columns=list("abcdef")).astype({"e": int, "f": str})
    frame = frame.astype({"e": "category", "f": "category"})
    forest = train_forest(frame, y, categorical=())
    rows = frame[X[:, 5] > 3].assign(f=lambda rows: rows["f"].cat.remove_unused_categories())
    np.testing.assert_allclose(load_booster(forest).predict(rows), forest.predict(rows), atol=1e-12)
