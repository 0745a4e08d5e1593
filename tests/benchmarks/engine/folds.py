"""AUC over five folds on two real data sets, with the defaults and with a regularized LightGBM.

Give Me Some Credit is from Kaggle; Bank Marketing is by Moro, Cortez and Rita.
"""

import lightgbm
import numpy as np
import polars as pl
from sklearn.model_selection import StratifiedKFold, train_test_split

from amlscore import gbdt
from tests.benchmarks.engine.learners import BASELINE_PARAMS, CLASSIC_GOSS

# For each file: its label column, and a column that must not be used.
DATASETS = {
    "give_me_some_credit": ("SeriousDlqin2yrs", "row_id"),
    "bank_marketing": ("y", "duration"),
}
ENGINE_PARAMS = {"defaults": {}, "GOSS 0.2/0.1": CLASSIC_GOSS}
LIGHTGBM_PARAMS = BASELINE_PARAMS | {
    "learning_rate": 0.05,
    "feature_fraction": 0.8,
    "bagging_fraction": 0.7,
    "bagging_freq": 5,
    "early_stopping_rounds": 50,
}
HEADER = " | ".join(["AUC over 5 folds", *ENGINE_PARAMS, "LightGBM"])


def measure_folds(options):
    """Yield `(HEADER, row)` for each Parquet file of `DATASETS` in `options.directory`."""
    for name, (label_column, excluded_column) in DATASETS.items():
        frame = pl.read_parquet(options.directory / f"{name}.parquet").drop(excluded_column)
        X, y, categorical = _encode_frame(frame, label_column)
        folds = StratifiedKFold(5, shuffle=True, random_state=0).split(X, y)
        aucs = np.mean([list(_evaluate_fold(X, y, categorical, *fold)) for fold in folds], axis=0)
        yield HEADER, (name, *(f"{auc:.4f}" for auc in aucs))


def _encode_frame(frame, label_column):
    y = frame[label_column].rank("dense").to_numpy() - 1
    features = frame.drop(label_column)
    categorical = [index for index, dtype in enumerate(features.dtypes) if not dtype.is_numeric()]
    codes = pl.nth(categorical).cast(pl.String).rank("dense") - 1
    return features.with_columns(codes).cast(pl.Float32).to_numpy(), y, categorical


def _evaluate_fold(X, y, categorical, train_rows, test_rows):
    fit_rows, valid_rows = train_test_split(
        train_rows, test_size=0.2, stratify=y[train_rows], random_state=0
    )
    fit = X[fit_rows], y[fit_rows]
    valid = X[valid_rows], y[valid_rows]
    for params in ENGINE_PARAMS.values():
        forest = gbdt.train(*fit, params, valid=valid, categorical=categorical)
        yield gbdt.metrics.auc(y[test_rows], forest.predict(X[test_rows]))
    dataset = lightgbm.Dataset(*fit, categorical_feature=categorical)
    booster = lightgbm.train(LIGHTGBM_PARAMS, dataset, 500, [lightgbm.Dataset(*valid)])
    yield gbdt.metrics.auc(y[test_rows], booster.predict(X[test_rows]))
