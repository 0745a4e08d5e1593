import numpy as np
import pytest

from amlscore import gbdt
from tests.gbdt.helpers import (
    CATEGORICAL_COLUMNS,
    NO_SAMPLING,
    assert_same_model,
    make_mixed_dataset,
    train_forest,
)

X, Y = make_mixed_dataset(3000)


def test_seed_determines_model():
    assert_same_model(train_forest(X, Y, seed=1), train_forest(X, Y, seed=1))
    assert (train_forest(X, Y, seed=1).predict(X) != train_forest(X, Y, seed=2).predict(X)).any()


def test_integer_weight_equals_repeated_row():
    discrete_X = np.round(X)
    is_repeated = np.arange(len(Y)) < 1000
    params = NO_SAMPLING | {"num_boost_round": 3, "num_leaves": 6, "min_data_in_leaf": 1}
    weighted = gbdt.train(discrete_X, Y, params, weight=1 + is_repeated)
    repeated = gbdt.train(
        np.vstack([discrete_X, discrete_X[is_repeated]]), np.append(Y, Y[is_repeated]), params
    )
    np.testing.assert_allclose(
        weighted.predict(discrete_X), repeated.predict(discrete_X), atol=1e-6
    )


@pytest.mark.parametrize("weight", [1 / len(Y), 1e-30, 0.5])
def test_uniform_small_weights_equal_no_weights(weight):
    forest = gbdt.train(X, Y, {"num_boost_round": 10}, weight=np.full(len(Y), weight))
    assert_same_model(forest, train_forest(X, Y, categorical=()))


@pytest.mark.parametrize(
    "weights",
    [np.full(len(Y), 1e9), np.where(Y, 0.5 / Y.sum(), 0.5 / (~Y).sum()), np.r_[1e4, [1] * 2999]],
    ids=["large", "normalized by class", "moderate outlier"],
)
def test_training_learns_at_any_weight_scale(weights):
    forest = gbdt.train(X, Y, {"num_boost_round": 20}, weight=weights)
    test_X, test_y = make_mixed_dataset(3000, seed=1)
    unweighted_auc = gbdt.metrics.auc(test_y, train_forest(X, Y, 20, ()).predict(test_X))
    assert gbdt.metrics.auc(test_y, forest.predict(test_X)) > unweighted_auc - 0.03


@pytest.mark.parametrize("outlier_count", [1, 5])
def test_extreme_outlier_weights_raise(outlier_count):
    weights = np.ones(len(Y))
    weights[7 : 7 + outlier_count] = 1e9
    with pytest.raises(ValueError, match=r"weight\[7\] is 1e\+09.*Clip"):
        gbdt.train(X, Y, weight=weights)


def test_class_weights_shift_init_score():
    assert train_forest(X, Y, is_unbalance=True).init_score == 0
    assert train_forest(X, Y, scale_pos_weight=5).init_score == pytest.approx(
        train_forest(X, Y).init_score + np.log(5)
    )


def test_categorical_feature_param_equals_categorical_argument():
    params = {"num_boost_round": 10, "categorical_feature": "Column_4,5"}
    assert_same_model(gbdt.train(X, Y, params), train_forest(X, Y))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": X[:, 0]}, "matrix"),
        ({"X": X[:, :0]}, "at least one row and feature"),
        ({"X": X.astype(str)}, "expected a numeric dtype"),
        ({"y": Y[:-1]}, r"y has shape \(2999,\), expected \(3000,\)"),
        ({"y": Y * 2}, "expected 0 or 1"),
        ({"y": np.where(Y, np.nan, 0)}, "expected 0 or 1"),
        ({"y": Y * 0}, "both classes"),
        ({"weight": Y * 1.0}, "both classes"),
        ({"weight": -np.ones(3000)}, r"weight\[0\] is -1"),
        ({"valid": (X, Y * 0)}, "validation y must contain both classes"),
        ({"valid": (X[:, :3], Y)}, "3 features"),
        ({"valid": [(X, Y)]}, "pair"),
        ({"valid_weight": Y}, "requires valid"),
        ({"categorical": [6]}, r"in \[0, 5\]"),
        ({"feature_names": list("aabcde")}, "6 distinct names"),
        ({"params": {"monotone_constraints": [1]}}, "1 signs for 6"),
        ({"params": {"mc": [0, 0, 0, 0, 1, 0]}, "categorical": CATEGORICAL_COLUMNS}, "categorical"),
        ({"params": {"leaves": 3}}, "leaves"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        gbdt.train(**{"X": X, "y": Y} | arguments)
