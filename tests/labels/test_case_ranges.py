from datetime import datetime, timedelta

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from amlscore.labels import loader
from amlscore.labels.case_ranges import CaseRanges

BOUNDS = st.tuples(st.integers(0, 40), st.integers(0, 40)).map(sorted)


@given(st.lists(BOUNDS, max_size=12))
def test_the_first_case_of_each_row_equals_a_linear_search(bounds):
    starts, ends = np.array(bounds, np.int64).reshape(-1, 2).T
    expected = {}
    for case_index, (start, end) in enumerate(bounds):
        for row in range(start, end):
            expected.setdefault(row, case_index)
    rows, case_indices = CaseRanges(np.arange(40), starts, ends).find_first_cases()
    assert dict(zip(rows, case_indices, strict=True)) == expected
    pairs = [(index, row) for index, (start, end) in enumerate(bounds) for row in range(start, end)]
    assert list(zip(*CaseRanges(np.arange(40), starts, ends).list_pairs(), strict=True)) == pairs


def test_many_cases_on_a_hub_give_one_match_for_each_row(load_project, monkeypatch):
    match_counts = []
    select_first = loader.select_first_confirmed

    def count_matches(matches):
        match_counts.append(matches.height)
        return select_first(matches)

    monkeypatch.setattr(loader, "select_first_confirmed", count_matches)
    frame = pl.select(
        timestamp=datetime(2025, 1, 1) + pl.int_range(500) * timedelta(hours=1),
        sender=pl.lit("payer"),
        receiver=pl.lit("hub"),
        amount=1.0,
    )
    cases = "account,case_id\n" + "".join(f"hub,K{index:03}\n" for index in range(900))
    labels = load_project(frame, cases=cases).labels
    assert match_counts == [500]
    assert len(labels.covered_rows) == 500
    assert labels.unmatched_cases.is_empty()


def test_with_both_sides_a_line_matches_only_together_with_another(load_project):
    frame = pl.DataFrame({"sender": ["a", "c"], "receiver": ["b", "d"]}).with_columns(
        timestamp=datetime(2025, 1, 1), amount=1.0
    )
    project = load_project(frame, cases="account\na\na\nb\nc\n", case_settings={"side": "both"})
    assert project.get_coverage_by_id() == [1, 0]
    assert project.labels.unmatched_cases["line"].to_list() == [5]
