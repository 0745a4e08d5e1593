"""Kernels are compiled without bounds checks, so an index error would otherwise go unnoticed."""

import os
import subprocess
import sys
from pathlib import Path

SCRIPT = """
import sys
from pathlib import Path

import numpy as np
import pytest

from amlscore.core.jit.decorators import kernel
from amlscore.features.partial_window_scaling import PartialWindowScaler
from tests.features.helpers import FeatureFixture, add_hub, generate_payments
from tests.features.test_bounds import read_element

with pytest.raises(IndexError):
    kernel(read_element)(np.zeros(4)[:2], 2)

for payments in (generate_payments(1), add_hub(generate_payments(2, 600, 120, day_count=19))):
    fixture = FeatureFixture(Path(sys.argv[1]), payments, follow_up="2d")
    all_rows = fixture.row_indices
    PartialWindowScaler(fixture.history).scale(all_rows, fixture.compute_matrix())
    for row_indices in (all_rows[:1], all_rows[-1:], all_rows[::7]):
        fixture.compute_matrix(row_indices)
"""


def read_element(array, index):
    return array[index]


def test_feature_kernels_index_within_bounds(tmp_path, pytestconfig):
    cache = getattr(pytestconfig, "cache", None)  # absent under `-p no:cacheprovider`
    cache_directory = cache.mkdir("boundscheck") if cache else tmp_path
    environment = os.environ | {
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_OPT": "0",  # compiles faster
        # Used by this test alone, so it holds no kernel that was compiled without the checks.
        "NUMBA_CACHE_DIR": str(cache_directory),
    }
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT, tmp_path],
        cwd=Path(__file__).parents[2],
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
