import subprocess
import sys

import pytest
import yaml

from amlscore import gbdt
from amlscore.gbdt.params import Params, categorical_columns, get_monotone_signs
from tests.gbdt.helpers import make_mixed_dataset

COMMON_LIGHTGBM_PARAMS = """
{boosting_type: gbdt, objective: binary, metric: auc, num_leaves: 63, max_depth: 10,
 min_data_in_leaf: 200, learning_rate: 0.05, feature_fraction: 0.8, bagging_fraction: 0.7,
 bagging_freq: 5, lambda_l1: 0.1, lambda_l2: 0.2, min_gain_to_split: 0.01, max_bin: 255,
 num_threads: 16, verbose: -1, num_boost_round: 500, early_stopping_rounds: 50}
"""


def test_common_lightgbm_params_train_when_given_as_strings():
    params = Params.model_validate(yaml.load(COMMON_LIGHTGBM_PARAMS, yaml.BaseLoader))
    assert params == Params.model_validate(yaml.safe_load(COMMON_LIGHTGBM_PARAMS))
    forest = gbdt.train(*make_mixed_dataset(5000), params, valid=make_mixed_dataset(2000, seed=1))
    assert max(forest.history) > 0.8


def test_aliases_and_comma_separated_lists_are_parsed():
    raw_params = {"n_estimators": "7", "reg_lambda": "1e-3", "mc": "1,0,-1", "metric": ["binary"]}
    assert Params.model_validate(raw_params) == Params(
        num_boost_round=7, lambda_l2=0.001, monotone_constraints=(1, 0, -1), metric="binary_logloss"
    )


def test_params_round_trip_through_json():
    params = Params(monotone_constraints={"a": 1}, top_rate=0.3, categorical_feature=("a", 2))
    assert Params.model_validate_json(params.model_dump_json()) == params


@pytest.mark.parametrize(
    ("raw_params", "message"),
    [
        ({"num_leafs": 3}, "num_leafs"),
        ({"linear_tree": True}, "linear_tree"),
        ({"boosting_type": "dart"}, "boosting_type"),
        ({"objective": "regression"}, "objective"),
        ({"max_bin": 256}, "max_bin"),
        ({"learning_rate": "nan"}, "learning_rate"),
        ({"metric": "auc,binary_logloss"}, "one metric"),
        ({"eta": 0.1, "learning_rate": 0.1}, "one parameter"),
        ({"top_rate": 0.7, "other_rate": 0.5}, "at most 1"),
        ({"top_rate": 0.2, "data_sample_strategy": "bagging"}, "require data_sample_strategy"),
        ({"is_unbalance": True, "scale_pos_weight": 3}, "not both"),
    ],
)
def test_unsupported_params_raise(raw_params, message):
    with pytest.raises(ValueError, match=message):
        Params.model_validate(raw_params)


def test_features_are_found_by_name_or_index():
    params = Params(categorical_feature=("c", "0"), monotone_constraints={"b": -1})
    assert categorical_columns(params, ["a", "b", "c"]) == [0, 2]
    assert get_monotone_signs(params, ["a", "b", "c"]) == [0, -1, 0]
    with pytest.raises(ValueError, match="'b'"):
        get_monotone_signs(params, ["x", "y"])


def test_auc_tolerance_is_zero_by_default_only_if_metric_is_given():
    assert Params().auc_tolerance > 0
    assert Params(metric="auc").auc_tolerance == 0
    assert Params(metrics="auc", auc_tolerance=1).auc_tolerance == 1


@pytest.mark.parametrize(
    ("name", "absent_module"), [("Params", "numpy"), ("Forest", "amlscore.gbdt.training")]
)
def test_import_loads_only_required_modules_and_keeps_environment(name, absent_module):
    code = f"""
import importlib, os, sys
os.environ.pop("OMP_WAIT_POLICY", None)
environment = dict(os.environ)
from amlscore.gbdt import {name}
assert callable({name}) and {absent_module!r} not in sys.modules
assert dict(os.environ) == environment
importlib.import_module({absent_module!r})
"""
    subprocess.run([sys.executable, "-c", code], check=True)
