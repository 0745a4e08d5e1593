import numpy as np
import pytest
from sklearn.ensemble import IsolationForest

from amlscore import gbdt
from tests.gbdt.helpers import CATEGORICAL_COLUMNS, assert_same_model, make_mixed_dataset
from tests.reference import gbdt as reference

X, _ = make_mixed_dataset(1000, one_hot_count=20)


def test_scores_are_normalized_path_lengths():
    forest = gbdt.train_isolation_forest(X[:300], tree_count=3, categorical=CATEGORICAL_COLUMNS)
    bins = reference.bin_matrix(X[:300], forest.bin_mapper)
    trees = reference.list_trees(forest)
    path_lengths = np.mean([reference.compute_path_lengths(tree, bins) for tree in trees], axis=0)
    expected = 1 - path_lengths / reference.compute_expected_depth(300)
    np.testing.assert_allclose(forest.predict_raw(X[:300]), expected, atol=1e-12)


def test_scores_match_sklearn_on_arcsinh_of_heavy_tailed_features():
    amounts = np.random.default_rng(0).lognormal([0, 3, 6], [1, 2, 1], (3000, 3))
    actual = gbdt.train_isolation_forest(amounts, tree_count=300, sample_size=256)
    baseline = IsolationForest(n_estimators=300, random_state=0).fit(np.arcsinh(amounts))
    expected = -baseline.score_samples(np.arcsinh(amounts))
    np.testing.assert_allclose(2 ** (actual.predict_raw(amounts) - 1), expected, atol=0.04)


def test_extreme_values_and_rare_categories_score_highest_and_are_explained():
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.uniform(1, 100, (10_000, 2)), rng.integers(3, size=10_000)])
    rows[:3, 0] = [1e9, 1e9, 1e4]
    rows[3:6] = [50, 50, 7]
    forest = gbdt.train_isolation_forest(rows, categorical=[2])
    scores = forest.predict_raw(rows)
    assert scores[0] > scores[2] > np.quantile(scores, 0.99)
    assert scores[3:6].min() > np.quantile(scores, 0.9)
    contributions = forest.contributions(rows[:6])
    assert contributions[:, :-1].argmax(axis=1).tolist() == [0, 0, 0, 2, 2, 2]
    np.testing.assert_allclose(contributions.sum(axis=1), scores[:6], atol=1e-10)


def test_model_depends_on_seed_but_not_on_threads_or_bundling():
    options = {"tree_count": 10, "sample_size": 200}
    forest = gbdt.train_isolation_forest(X, **options)
    block = gbdt.Binner.fit(X, resolve_tails=True).transform(X)
    unbundled = gbdt.Dataset([[block]], {"enable_bundle": False})
    assert_same_model(gbdt.train_isolation_forest(unbundled, num_threads=1, **options), forest)
    assert_same_model(gbdt.Forest.from_arrays(forest.to_arrays()), forest)
    other_forest = gbdt.train_isolation_forest(X, seed=1, **options)
    assert (other_forest.predict_raw(X) != forest.predict_raw(X)).all()


def test_constant_rows_score_zero():
    rows = np.tile([0, 7, np.nan, np.inf], (50, 1))
    assert (gbdt.train_isolation_forest(rows).predict_raw(rows) == 0).all()


@pytest.mark.parametrize("options", [{"X": X[:1]}, {"tree_count": 0}, {"sample_size": 1}])
def test_invalid_arguments_raise(options):
    with pytest.raises(ValueError, match="expected at least"):
        gbdt.train_isolation_forest(**{"X": X} | options)
