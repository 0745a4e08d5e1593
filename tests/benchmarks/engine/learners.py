"""Each learner as `fit(split, round_count, params)`, which returns a function that scores rows.

All evaluate the validation AUC in every round. `params` has LightGBM's names.
"""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from unittest import mock

import lightgbm
lazy import xgboost

from amlscore import gbdt
from amlscore.core.resources import get_thread_count
from amlscore.gbdt.training.sampling_policy import compute_sample_fraction

WAIT_POLICIES = ["passive", "active"]
CLASSIC_GOSS = {"data_sample_strategy": "goss", "top_rate": 0.2, "other_rate": 0.1}
FASTEST_GOSS = {"data_sample_strategy": "goss", "top_rate": 0.02, "other_rate": 0.03}
_TREE_PARAMS = {
    "num_leaves",
    "max_depth",
    "learning_rate",
    "lambda_l1",
    "lambda_l2",
    "min_gain_to_split",
    "max_delta_step",
}
BASELINE_PARAMS = gbdt.Params().model_dump(include=_TREE_PARAMS) | {
    "objective": "binary",
    "metric": "auc",
    "min_data_in_leaf": 200,
    "verbose": -1,
    "num_threads": get_thread_count(),
}


def run_with_wait_policy(wait_policy, function, *arguments):
    """Call `function` in a new process, because OpenMP reads its wait policy only once."""
    with (
        mock.patch.dict(os.environ, OMP_WAIT_POLICY=wait_policy),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor,
    ):
        return executor.submit(function, *arguments).result()


def build_baseline_params(split, params):
    """Return the engine's tree settings, including its default feature fraction for `split`."""
    X, y = split.fit
    sample_size = int(len(y) * compute_sample_fraction(gbdt.Params(), len(y), int(y.sum())))
    feature_fraction = gbdt.Params().get_feature_fraction(X.shape[1], sample_size)
    return BASELINE_PARAMS | {"feature_fraction": feature_fraction} | params


def train_forest(split, round_count, params):
    params = {"num_boost_round": round_count, "early_stopping_rounds": 0} | params
    return gbdt.train(*split.fit, params, valid=split.valid, categorical=split.categorical)


def fit_amlscore(split, round_count, params, **overrides):
    return train_forest(split, round_count, params | overrides).predict


def fit_lightgbm(split, round_count, params, **overrides):
    dataset = lightgbm.Dataset(*split.fit, categorical_feature=split.categorical)
    valid_dataset = lightgbm.Dataset(*split.valid, reference=dataset)
    params = build_baseline_params(split, params | overrides)
    callbacks = [lightgbm.record_evaluation({})]
    return lightgbm.train(
        params, dataset, round_count, [valid_dataset], callbacks=callbacks
    ).predict


def fit_xgboost(split, round_count, params):
    params = build_baseline_params(split, params)
    columns = range(split.fit[0].shape[1])
    classifier = xgboost.XGBClassifier(
        n_estimators=round_count,
        tree_method="hist",
        grow_policy="lossguide",
        max_leaves=params["num_leaves"],
        max_depth=params["max_depth"],
        learning_rate=params["learning_rate"],
        colsample_bytree=params["feature_fraction"],
        reg_alpha=params["lambda_l1"],
        reg_lambda=params["lambda_l2"],
        gamma=params["min_gain_to_split"],
        max_delta_step=params["max_delta_step"],
        eval_metric="auc",
        enable_categorical=True,
        feature_types=["c" if column in split.categorical else "q" for column in columns],
        n_jobs=params["num_threads"],
    )
    classifier.fit(*split.fit, eval_set=[split.valid], verbose=False)
    return classifier.get_booster().inplace_predict


LEARNERS = {
    "amlscore": fit_amlscore,
    "lightgbm-fastest": partial(fit_lightgbm, **FASTEST_GOSS),
    "xgboost": fit_xgboost,
    "lightgbm": fit_lightgbm,
    "lightgbm-classic-goss": partial(fit_lightgbm, **CLASSIC_GOSS),
    "amlscore-classic-goss": partial(fit_amlscore, **CLASSIC_GOSS),
    "amlscore-no-goss": partial(fit_amlscore, data_sample_strategy="bagging"),
    "amlscore-no-efb": partial(fit_amlscore, enable_bundle=False),
    "amlscore-no-subtraction": partial(fit_amlscore, histogram_subtraction=False),
    "amlscore-level-wise": partial(fit_amlscore, grow_policy="level_wise"),
}
