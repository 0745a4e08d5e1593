import pickle
from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from amlscore.runtime import string_dictionary
from amlscore.runtime.column_file import ColumnFile
from amlscore.runtime.segmented_table import SegmentedTable
from amlscore.runtime.settings import RuntimeSettings
from amlscore.runtime.string_dictionary import NULL_CODE, StringDictionary
from amlscore.runtime.workspace import Workspace

STRINGS = ["", "a", "Müller", "line\nbreak", "longer than twelve bytes"]
COLUMNS = {
    "id": (pl.String, STRINGS),
    "account": (pl.String, [*STRINGS, "nul\0"]),
    "key": (pl.UInt64, [0, 2**64 - 1]),
    "amount": (pl.Float64, [0.0, -1.5, float("nan")]),
    "timestamp": (pl.Datetime("us"), [datetime(1970, 1, 1), datetime(2025, 3, 1, 1, 2, 3, 4)]),
    "day": (pl.Date, [date(2025, 3, 1)]),
    "label": (pl.Boolean, [False, True]),
}
ROWS = st.tuples(*(st.sampled_from([None, *values]) for _, values in COLUMNS.values()))


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    with Workspace(RuntimeSettings(scratch_dir=tmp_path_factory.mktemp("scratch"))) as workspace:
        yield workspace


@settings(max_examples=30)
@given(rows=st.lists(ROWS, min_size=1, max_size=12), data=st.data())
def test_table_of_column_files_reads_like_its_frame(workspace, rows, data):
    frame = pl.DataFrame(rows, {name: dtype for name, (dtype, _) in COLUMNS.items()}, orient="row")
    dictionaries = {"account": StringDictionary()}
    segments = [
        workspace.store_frame(part, on_disk=index != 1, dictionaries=dictionaries)
        for index, part in enumerate(frame.iter_slices(4))
    ]
    assert isinstance(segments[0].source, ColumnFile)
    table = SegmentedTable(segments, dictionaries)
    indices = np.sort(np.array(data.draw(st.lists(st.integers(0, len(rows) - 1))), np.int64))
    start = data.draw(st.integers(0, len(rows)))

    assert_frame_equal(table.read(None, start), frame[start:])
    assert_frame_equal(table.take(indices), frame[indices])
    assert_frame_equal(table.scan().filter("label").collect(), frame.filter("label"))
    assert_frame_equal(table.scan().head(start).collect(), frame.head(start))
    assert table.scan().select(pl.len()).collect().item() == len(rows)
    indexed = frame.with_columns(row=pl.int_range(pl.len()))[indices]
    for columns in (["row"], ["id", "row"], ["amount"]):
        actual = table.scan_rows(indices, "row").select(columns).collect()
        assert_frame_equal(actual, indexed[columns])
    codes = table.read_codes("account", start, len(rows))
    assert dictionaries["account"].decode_strings(codes).equals(frame["account"][start:])
    accounts = pl.Series(["", "Müller", "absent", None])
    expected_rows = frame["account"].is_in(accounts.implode()).arg_true()
    assert table.find_rows("account", accounts).tolist() == expected_rows.to_list()


def test_string_with_the_terminator_is_stored_in_another_format(workspace):
    frame = pl.DataFrame({"id": ["a\0b", "c"]})
    assert_frame_equal(workspace.store_frame(frame, on_disk=True, dictionaries={}).read(), frame)


def test_dictionary_keeps_its_codes_as_it_grows_and_when_pickled(monkeypatch):
    monkeypatch.setattr(string_dictionary, "_CHUNK_SIZE", 64)
    rng = np.random.default_rng(0)
    dictionary = StringDictionary()
    reference = {None: NULL_CODE}
    for value_count in (3, 500, 5_000, 5_000):
        strings = [f"account {n}" if n else None for n in rng.integers(0, value_count, 2_000)]
        expected = [reference.setdefault(string, len(reference) - 1) for string in strings]
        codes = dictionary.encode_strings(pl.Series(strings))
        assert codes.tolist() == expected
        assert dictionary.decode_strings(codes).to_list() == strings
        if value_count > 500:
            dictionary = pickle.loads(pickle.dumps(dictionary))
