"""Prediction time. Every library evaluates the same 200 trees, through the LightGBM export."""

import json
import subprocess
import timeit
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import polars as pl

from amlscore import gbdt
from amlscore.core.resources import get_thread_count
from tests.benchmarks.engine.datasets import load_split
from tests.benchmarks.engine.learners import run_with_wait_policy, train_forest

PREDICTION_HEADER = "work | library | seconds | times amlscore's"
FRAME_HEADER = "input | training, s | prediction, s"
_ROUND_COUNT = 200
_SHAP_ROWS = 2000


def measure_prediction(options):
    """Yield `(PREDICTION_HEADER, row)`. The models are kept in the directory for later runs."""
    directory = options.directory
    if not (directory / "model.forest").exists():
        split = load_split(directory)
        forest = train_forest(split, _ROUND_COUNT, {})
        (directory / "model.txt").write_text(forest.to_lightgbm())
        np.savez(directory / "test.npz", X=split.test[0], expected=forest.predict(split.test[0]))
        forest.save(directory / "model.forest")
    forest = gbdt.Forest.load(directory / "model.forest")
    X = np.load(directory / "test.npz")["X"]
    timings = [
        run_with_wait_policy(policy, _time_lightgbm, directory) for policy in options.wait_policies
    ]
    lightgbm_seconds, lightgbm_shap_seconds = np.min(timings, axis=0)
    script = Path(__file__).with_name("external_predictors.py")
    command = ["uv", "run", "--quiet", "--script", script, directory, str(get_thread_count())]
    seconds_by_work = {
        f"Predict {len(X):,} rows": {
            "amlscore": _time_call(lambda: forest.predict(X), 5),
            "LightGBM": lightgbm_seconds,
            **json.loads(subprocess.check_output(command)),
        },
        f"TreeSHAP, {_SHAP_ROWS:,} rows": {
            "amlscore": _time_call(lambda: forest.contributions(X[:_SHAP_ROWS]), 3),
            "LightGBM": lightgbm_shap_seconds,
        },
    }
    for work, seconds_by_library in seconds_by_work.items():
        for library, seconds in seconds_by_library.items():
            ratio = seconds / seconds_by_library["amlscore"]
            yield PREDICTION_HEADER, (work, library, f"{seconds:.3g}", f"{ratio:.1f}")


def measure_frames(options):
    """Yield `(FRAME_HEADER, row)` for the fitting rows as an array and as frames."""
    X, y = load_split(options.directory).fit
    columns = {f"f{index}": column.copy() for index, column in enumerate(X.T)}
    inputs = {"NumPy": X, "Polars": pl.DataFrame(columns), "pandas": pd.DataFrame(columns)}
    params = {"num_boost_round": 100}
    forest = gbdt.train(X, y, params, feature_names=list(columns))
    for name, rows in inputs.items():
        training_seconds = _time_call(lambda rows=rows: gbdt.train(rows, y, params), 2)
        prediction_seconds = _time_call(lambda rows=rows: forest.predict(rows), 5)
        yield FRAME_HEADER, (name, f"{training_seconds:.3g}", f"{prediction_seconds:.3g}")


def _time_call(function, repeat_count):
    return min(timeit.repeat(function, number=1, repeat=repeat_count))


def _time_lightgbm(directory):
    booster = lightgbm.Booster(model_file=directory / "model.txt")
    X = np.load(directory / "test.npz")["X"]
    options = {"num_threads": get_thread_count()}
    booster.predict(X[:100], **options)
    return (
        _time_call(lambda: booster.predict(X, **options), 1),
        _time_call(lambda: booster.predict(X[:_SHAP_ROWS], pred_contrib=True, **options), 1),
    )
