from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from amlscore.runtime.segmented_table import SegmentedTable
from amlscore.runtime.settings import RuntimeSettings
from amlscore.runtime.workspace import Workspace

ROW_COUNT = 40
FRAME = pl.DataFrame(
    {"time": np.arange(ROW_COUNT) // 3 * 2, "name": [f"{row:03}" for row in range(ROW_COUNT)]}
)
OFFSETS = st.integers(0, ROW_COUNT)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    with Workspace(RuntimeSettings(scratch_dir=tmp_path_factory.mktemp("scratch"))) as workspace:
        yield workspace


@given(
    boundaries=st.lists(OFFSETS, max_size=5).map(sorted),
    row_range=st.tuples(OFFSETS, OFFSETS).map(sorted),
    row_indices=st.lists(st.integers(0, ROW_COUNT - 1)).map(sorted),
    time=OFFSETS,
)
def test_segmented_table_reads_like_one_frame(workspace, boundaries, row_range, row_indices, time):
    segments = [
        workspace.store_frame(FRAME[start:stop], on_disk=index % 2 == 1)
        for index, (start, stop) in enumerate(pairwise([0, *boundaries, ROW_COUNT]))
    ]
    table = SegmentedTable(segments)
    assert_frame_equal(table.read(None, *row_range), FRAME[slice(*row_range)])
    names = table.take(np.array(row_indices, int))["name"]
    assert names.to_list() == [f"{row:03}" for row in row_indices]
    assert table.search_sorted("time", time) == (FRAME["time"] < time).sum()
    assert table.search_sorted("time", time, after=True) == (FRAME["time"] <= time).sum()
