import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from amlscore import gbdt
from amlscore.gbdt import GBDTClassifier
from tests.gbdt.helpers import assert_same_model, make_mixed_dataset

X, Y = make_mixed_dataset(1500)
LABELS = np.where(Y, "suspicious", "normal")


@parametrize_with_checks([GBDTClassifier()])
def test_sklearn_estimator_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("wrap", [tuple, lambda pair: [pair]])
def test_fit_with_eval_set_equals_train(wrap):
    params = {"num_leaves": 7, "reg_lambda": 3, "early_stopping_rounds": 5}
    classifier = clone(GBDTClassifier(**params))
    classifier.fit(X[:1000], LABELS[:1000], eval_set=wrap((X[1000:], LABELS[1000:])))
    forest = gbdt.train(X[:1000], Y[:1000], params, valid=(X[1000:], Y[1000:]))
    assert_same_model(classifier.forest_, forest)
    assert ((classifier.predict(X) == "suspicious") == (forest.predict(X) > 0.5)).all()


def test_grid_search_tunes_any_parameter_on_a_frame_with_text():
    frame = pl.DataFrame(X, list("abcdef")).with_columns(pl.col("f").cast(pl.String))
    grid = {"min_gain_to_split": [1e9, 0]}
    search = GridSearchCV(GBDTClassifier(num_boost_round=9), grid, scoring="roc_auc", cv=2)
    classifier = search.fit(frame, LABELS).best_estimator_
    assert search.best_params_ == {"min_gain_to_split": 0}
    assert classifier.forest_.n_trees == 9
    assert classifier.feature_names_in_.tolist() == frame.columns
    assert classifier.feature_importances_.sum() == pytest.approx(1)


def test_unknown_parameter_raises_in_fit():
    with pytest.raises(ValueError, match="num_leafs"):
        GBDTClassifier(num_leafs=3).fit(X, Y)


def test_classifier_works_without_sklearn():
    code = """
import sys
sys.modules["sklearn"] = None
from amlscore.gbdt import GBDTClassifier
X, y = [[0], [1]] * 50, ["a", "b"] * 50
assert GBDTClassifier().set_params(n_estimators=3).fit(X, y).score(X, y) == 1
"""
    subprocess.run([sys.executable, "-c", code], check=True)
