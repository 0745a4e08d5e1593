# /// script
# requires-python = "==3.12.*"
# dependencies = ["lightgbm", "lleaves", "llvmlite<0.44", "packaging", "scikit-learn-intelex"]
# ///
"""Print as JSON the seconds that lleaves and daal4py take to predict an exported model.

The arguments are a directory with model.txt and test.npz, and a thread count. lleaves needs an
llvmlite release for older Python versions, so `uv run --script` gives this its own environment.
"""

import json
import sys
import timeit
from pathlib import Path

import daal4py
import lightgbm
import lleaves
import numpy as np


def time_predictor(predict, X, expected):
    np.testing.assert_allclose(predict(X), expected, atol=1e-4)
    return min(timeit.repeat(lambda: predict(X), number=1, repeat=2))


def main(directory, thread_count):
    arrays = np.load(directory / "test.npz")
    X = arrays["X"]
    expected = arrays["expected"]
    compiled = lleaves.Model(str(directory / "model.txt"))
    compiled.compile(cache=str(directory / "lleaves.o"))
    # lleaves computes in float64. The conversion is not timed.
    seconds = {
        "lleaves": time_predictor(
            lambda rows: compiled.predict(rows, n_jobs=thread_count), X.astype(float), expected
        )
    }
    daal4py.daalinit(thread_count)
    booster = lightgbm.Booster(model_file=directory / "model.txt")
    if all(tree["num_cat"] == 0 for tree in booster.dump_model()["tree_info"]):
        converted = daal4py.mb.convert_model(booster)  # It supports no categorical splits.
        seconds["daal4py"] = time_predictor(
            lambda rows: converted.predict_proba(rows)[:, 1], X, expected
        )
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
