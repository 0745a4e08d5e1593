"""Runs the kernels with bounds checks, which also cover the vector and atomic intrinsics."""

import os
import subprocess
import sys
from pathlib import Path

SCRIPT = """
import numpy as np
from amlscore import gbdt
from tests.gbdt.helpers import CATEGORICAL_COLUMNS, make_mixed_dataset

# One row more than a chunk or tile, bundles, and more than one column block.
X, y = make_mixed_dataset(8193, one_hot_count=20)
for params in (
    {},
    {"enable_bundle": False, "top_rate": 0.2, "bagging_fraction": 0.5},
    {"num_leaves": 256, "max_depth": -1, "min_data_in_leaf": 1, "min_data_per_group": 1},
):
    params["num_boost_round"] = 3
    forest = gbdt.train(X, y, params, valid=(X, y), weight=y + 1, categorical=CATEGORICAL_COLUMNS)
    unusual = np.repeat(np.float32([[np.nan], [np.inf], [-np.inf], [1e30]]), X.shape[1], axis=1)
    for rows in (X[:65], unusual):
        assert np.allclose(forest.contributions(rows).sum(axis=1), forest.predict_raw(rows))
gbdt.train_isolation_forest(X, tree_count=3, categorical=CATEGORICAL_COLUMNS)
"""


def test_kernels_stay_within_bounds():
    # With one thread, an IndexError cannot leave another thread waiting.
    environment = os.environ | {
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_NUM_THREADS": "1",
        "NUMBA_OPT": "0",
    }
    project_root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", SCRIPT], env=environment, cwd=project_root, check=True)
