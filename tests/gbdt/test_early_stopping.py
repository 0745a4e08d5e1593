import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amlscore import gbdt
from amlscore.gbdt import metrics
from amlscore.gbdt.training.early_stopping import RoundResult, RoundSelector
from tests.gbdt.helpers import make_mixed_dataset, train_forest

X, Y = make_mixed_dataset(3000)
VALID_X, VALID_Y = make_mixed_dataset(1500, seed=1)


@pytest.mark.parametrize(
    ("metric", "compute_metric", "find_best"),
    [
        ("auc", metrics.auc, np.argmax),
        ("average_precision", metrics.average_precision, np.argmax),
        ("binary_logloss", metrics.log_loss, np.argmin),
    ],
)
def test_explicit_metric_keeps_earliest_best_round(metric, compute_metric, find_best):
    weights = np.random.default_rng(0).random(1500)
    callback_calls = []
    forest = gbdt.train(
        X,
        Y,
        {"metric": metric, "learning_rate": 0.3, "early_stopping_rounds": 10},
        valid=(VALID_X, VALID_Y),
        valid_weight=weights,
        on_round=lambda *args: callback_calls.append(args),
    )
    assert forest.n_trees == forest.best_iteration == find_best(forest.history) + 1
    assert len(forest.history) == forest.n_trees + 10
    assert callback_calls == list(enumerate(forest.history, 1))
    actual = compute_metric(VALID_Y, forest.predict(VALID_X), weights)
    assert actual == pytest.approx(forest.history[forest.n_trees - 1], abs=1e-12)


def test_all_rounds_are_kept_without_early_stopping():
    assert train_forest(X, Y, 30).n_trees == 30
    params = {"num_boost_round": 60, "early_stopping_rounds": 0, "learning_rate": 1}
    assert gbdt.train(X, Y, params, valid=(VALID_X, VALID_Y)).n_trees == 60


@given(st.lists(st.builds(RoundResult, *[st.integers(0, 4)] * 3), min_size=1, max_size=30))
def test_selector_matches_definition(results):
    selector = RoundSelector()
    for result in results:
        selector.add_result(result)
    quality, tolerance, log_loss = np.array(results).T
    best = quality.argmax()
    is_tied = quality[best] - quality <= np.maximum(tolerance, tolerance[best])
    assert selector.selected_index == np.where(is_tied, log_loss, np.inf).argmin()


def make_rare_positive_dataset(row_count, seed):
    """One row in 2,000 is positive: most in one of two regions, and one in six anywhere."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, 8), np.float32)
    risk = np.maximum(X[:, 0] + X[:, 1], X[:, 2] - X[:, 3]) + 0.1 * rng.logistic(size=row_count)
    return X, (risk > 5) | (rng.random(row_count) < 8e-5)


def test_default_stopping_is_close_to_average_precision_with_few_positives():
    test_X, test_y = make_rare_positive_dataset(400_000, seed=100)
    precisions = []
    for seed in range(4):
        X, y = make_rare_positive_dataset(120_000, seed)
        assert 20 <= y.sum() <= 100
        valid = X[90_000:], y[90_000:]
        forests = [
            gbdt.train(X[:90_000], y[:90_000], params, valid=valid)
            for params in ({}, {"metric": "average_precision"})
        ]
        precisions.append(
            [metrics.average_precision(test_y, forest.predict_raw(test_X)) for forest in forests]
        )
    default, by_average_precision = np.transpose(precisions)
    assert (default > 0.8 * by_average_precision).all()
    assert default.mean() > by_average_precision.mean() - 0.02
