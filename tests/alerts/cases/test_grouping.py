from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from amlscore.alerts.cases.clustering import label_components
from amlscore.alerts.cases.links import TransactionGraph, build_links
from amlscore.alerts.cases.registry import CaseRegistry
from amlscore.alerts.cases.summary import summarize_cases
from tests.alerts.builders import MAX_GAP, START, build_history, generate_history, run_grouping


def list_groups(assignment):
    groups = assignment.members.group_by("case_id").agg("transaction_id")["transaction_id"]
    return sorted(sorted(int(name[1:]) for name in group) for group in groups)


def test_schemes_that_share_an_intermediary_stay_apart():
    first = [(70, "A", "X", 9_000.0), (70.5, "X", "B", 8_800.0), (71, "B", "C", 8_700.0)]
    second = [(74, "D", "X", 400.0), (74.5, "X", "E", 390.0), (75, "E", "F", 385.0)]
    assignment, _ = run_grouping(build_history(first + second), range(6))
    assert list_groups(assignment) == [[0, 1, 2], [3, 4, 5]]


def test_same_party_after_a_long_pause_starts_a_new_case():
    payments = [(day, f"P{day}", "X", 500.0) for day in (1, 2, 3, 60, 61, 62)]
    assignment, _ = run_grouping(build_history(payments), range(6))
    assert list_groups(assignment) == [[0, 1, 2], [3, 4, 5]]


def test_large_fan_is_one_case_with_linear_link_count():
    count = 5_000
    history = build_history(
        [(index / 500, f"P{index}", "X", 100.0 + index) for index in range(count)]
    )
    assignment, _ = run_grouping(history, range(count))
    summary = summarize_cases(assignment.members).cases
    assert summary.select("pattern", "primary_subject").rows() == [("fan-in", "X")]
    timestamps = assignment.members["timestamp"].to_numpy()
    graph = TransactionGraph(
        timestamps, np.ones(count), np.arange(1, count + 1), np.zeros(count, int)
    )
    assert len(build_links(graph, MAX_GAP).sources) <= 4 * count


def test_payments_and_receipts_of_one_party_alone_are_one_case():
    payments = [(1, "A", None, 5.0), (1, "A", None, 5.0), (6, None, "A", 900.0)]
    assignment, _ = run_grouping(build_history(payments), range(3))
    assert list_groups(assignment) == [[0, 1, 2]]


def test_dense_mesh_is_one_case():
    days = np.random.default_rng(0).uniform(0, 5, (30, 25))
    mesh = [(day, f"L{left}", f"R{right}", 1e3) for (left, right), day in np.ndenumerate(days)]
    assignment, _ = run_grouping(build_history(mesh), range(len(mesh)))
    assert summarize_cases(assignment.members).cases["pattern"].to_list() == ["bipartite"]


def test_busy_party_with_few_flags_links_nothing():
    history = build_history([(index / 500, f"P{index}", "SHOP", 20.0) for index in range(6_000)])
    assignment, _ = run_grouping(history, [100, 101, 102])
    assert list_groups(assignment) == [[100], [101], [102]]


def test_unflagged_step_bridges_a_chain():
    chain = [(70 + step, f"A{step}", f"A{step + 1}", 9_000.0 - 100 * step) for step in range(5)]
    assignment, _ = run_grouping(build_history(chain), [0, 1, 3, 4])
    assert list_groups(assignment) == [[0, 1, 2, 3, 4]]
    assert assignment.members["is_trigger"].to_list() == [True, True, False, True, True]


def test_frequent_amount_is_no_bridge():
    salaries = [(day, "EMPLOYER", "A", 3_000.0) for day in (20, 45, 70)]
    assignment, _ = run_grouping(build_history([*salaries, (71, "A", "B", 2_900.0)]), [3])
    assert list_groups(assignment) == [[3]]


def test_unflagged_first_payment_closes_a_cycle():
    cycle = [
        (70, "A", "B", 50.0),
        (71, "B", "C", 700.0),
        (72, "C", "D", 300.0),
        (73, "D", "A", 90.0),
    ]
    assignment, _ = run_grouping(build_history(cycle), [1, 2, 3])
    assert summarize_cases(assignment.members).cases["pattern"].to_list() == ["cycle"]


def test_row_group_stays_in_one_case():
    history = build_history([(1, None, "A", 5.0), (80, None, "A", 5.0)])
    assignment, _ = run_grouping(history, [0, 1], row_groups=pl.Series([[0, 1]]))
    assert list_groups(assignment) == [[0, 1]]


def test_later_run_updates_the_open_case():
    history = build_history([(day, f"P{day}", "X", 500.0) for day in range(4)])
    first, registry = run_grouping(history, [0, 1])
    second, registry = run_grouping(history, [2, 3], registry, "run-2")
    assert set(second.members["case_id"]) == set(first.members["case_id"])
    assert second.members["flagged_run"].to_list() == ["run-1", "run-1", "run-2", "run-2"]
    assert registry.cases.height == 1 and registry.members.height == 4


def test_closed_case_is_not_updated():
    history = build_history([(day, f"P{day}", "X", 500.0) for day in range(4)])
    first, registry = run_grouping(history, [0, 1])
    closed = CaseRegistry(registry.cases.with_columns(status=pl.lit("cleared")), registry.members)
    second, _ = run_grouping(history, [2, 3], closed, "run-2")
    assert list_groups(second) == [[2, 3]]
    assert not set(second.members["case_id"]) & set(first.members["case_id"])


def test_merge_keeps_the_older_id_and_is_recorded():
    payments = [
        (1, "A", "X", 500.0),
        (2, "Y", "B", 70.0),
        (3, "X", "Y", 490.0),
        (3, "Y", "B", 480.0),
    ]
    first, registry = run_grouping(build_history(payments[:1]), [0])
    second, registry = run_grouping(build_history(payments[:2]), [1], registry, "run-2")
    third, registry = run_grouping(build_history(payments), [2, 3], registry, "run-3")
    older, newer = first.members["case_id"][0], second.members["case_id"][0]
    assert third.merges.rows() == [(newer, older)]
    assert set(registry.members["case_id"]) == {older}
    assert pl.select(registry.resolve_merges(pl.lit(newer))).item() == older
    assert registry.drop_expired(START + timedelta(days=12), timedelta(days=10)).cases.height == 2
    assert registry.drop_expired(START + timedelta(days=14), timedelta(days=10)).cases.is_empty()


def test_counterparty_is_never_the_primary_subject():
    accounts = pl.DataFrame({"account": ["P0"], "customer": ["C0"]})
    payments = [(day, f"P{day}", "X", 500.0) for day in range(4)] + [
        (50, "U", "V", 1.0),
        (50, None, None, 1.0),
    ]
    assignment, _ = run_grouping(build_history(payments, accounts), range(6))
    primary = summarize_cases(assignment.members).cases["primary_party"]
    assert sorted(primary) == ["customer:C0", "transaction:t4", "transaction:t5"]


@pytest.mark.parametrize("seed", range(4))
def test_each_flagged_transaction_is_in_exactly_one_case_across_runs(seed):
    history = generate_history(seed, row_count=200)
    ids = history.frame.collect()["transaction_id"].str.slice(1).cast(int).to_numpy()[::3]
    registry = None
    for index, batch in enumerate(np.array_split(ids, 4)):
        assignment, registry = run_grouping(history, batch, registry, f"run-{index}")
        triggers = assignment.members.filter("is_trigger")["transaction_id"]
        assert sorted(triggers) == sorted(f"t{number}" for number in batch)
    stored = registry.members.drop_nulls("flagged_run")
    assert sorted(stored["transaction_id"]) == sorted(f"t{number}" for number in ids)
    assert set(stored["case_id"]) == set(
        registry.cases.filter(pl.col("merged_into").is_null())["case_id"]
    )


@pytest.mark.parametrize("seed", range(5))
def test_components_match_a_reference(seed):
    sources, targets = np.random.default_rng(seed).integers(60, size=(2, 45))
    expected = list(range(60))
    for source, target in zip(sources, targets, strict=True):
        low, high = sorted((expected[source], expected[target]))
        expected = [low if label == high else label for label in expected]
    assert label_components(60, sources, targets).tolist() == expected
