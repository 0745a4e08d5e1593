import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from amlscore.evaluation.case_grouping import assign_case_indices

ACCOUNTS = st.none() | st.sampled_from("abcdefghijkl")


@given(st.lists(st.tuples(st.none() | st.sampled_from("ab"), ACCOUNTS, ACCOUNTS), max_size=25))
def test_rows_without_case_id_are_grouped_by_shared_accounts_within_30_days(rows):
    keys = [{("case", case)} if case else set(parties) - {None} for case, *parties in rows]
    roots = list(range(len(rows)))
    for index, row_keys in enumerate(keys):
        for other_index, other_keys in enumerate(keys):
            if row_keys & other_keys and (rows[index][0] or abs(index - other_index) <= 3):
                low, high = sorted((roots[index], roots[other_index]))
                roots = [low if root == high else root for root in roots]
    schema = dict.fromkeys(("case_id", "sender", "receiver"), pl.String)
    every_ten_days = pl.datetime(2025, 1, 1) + pl.duration(days=10 * pl.int_range(pl.len()))
    frame = pl.DataFrame(rows, schema, orient="row").with_columns(timestamp=every_ten_days)
    expected = [sorted(set(roots)).index(root) for root in roots]
    assert assign_case_indices(frame).to_list() == expected
