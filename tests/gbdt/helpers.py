"""Small synthetic datasets and shortcuts for the engine's tests."""

import numpy as np

from amlscore import gbdt

CATEGORICAL_COLUMNS = [4, 5]
# With these parameters, each tree is the best one for all rows and features.
NO_SAMPLING = {"feature_fraction": 1.0, "data_sample_strategy": "bagging"}


def make_mixed_dataset(row_count, seed=0, one_hot_count=0, intercept=-1.0):
    """Return `(X, y)`. The columns are: normal, counts, 30% NaN, mostly zero, 3 categories,
    12 categories, and then `one_hot_count` mutually exclusive indicators."""
    rng = np.random.default_rng(seed)
    normal = rng.normal(size=row_count)
    counts = rng.poisson(3, row_count)
    with_nan = np.where(rng.random(row_count) < 0.3, np.nan, rng.normal(size=row_count))
    mostly_zero = np.where(rng.random(row_count) < 0.07, rng.integers(-3, 6, row_count), 0)
    few_categories = rng.integers(3, size=row_count)
    many_categories = rng.integers(12, size=row_count)
    one_hot_index = rng.integers(max(one_hot_count, 1), size=row_count)
    log_odds = intercept + normal * (counts > 2) + np.nan_to_num(with_nan, nan=1) + mostly_zero / 2
    log_odds += few_categories == 1
    log_odds += np.sin(many_categories * 2) + 1.5 * (one_hot_index % 5 == 1)
    indicators = one_hot_index == np.arange(one_hot_count)[:, None]
    columns = [normal, counts, with_nan, mostly_zero, few_categories, many_categories, *indicators]
    return np.column_stack(columns).astype(np.float32), log_odds + rng.logistic(size=row_count) > 0


def train_forest(X, y, round_count=10, categorical=CATEGORICAL_COLUMNS, **params):
    return gbdt.train(X, y, {"num_boost_round": round_count} | params, categorical=categorical)


def build_dataset(X, params=None, categorical=()):
    return gbdt.Dataset([[gbdt.Binner.fit(X, params, categorical).transform(X)]], params)


def assert_same_model(actual, expected):
    np.testing.assert_equal(actual.to_arrays(), expected.to_arrays())
