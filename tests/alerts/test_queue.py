from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from amlscore.alerts.cases.registry import CaseRegistry
from amlscore.alerts.dispositions import (
    DISPOSITION_SCHEMA,
    apply_dispositions,
    list_published_transactions,
    summarize_reviews,
)
from amlscore.alerts.findings import SCENARIO_HITS_SCHEMA, Findings
from amlscore.alerts.policy import SUPPRESSION_SCHEMA
from amlscore.alerts.queue import QueueContext, build_queue
from amlscore.alerts.rules import RULE_HITS_SCHEMA
from amlscore.alerts.settings import AlertSettings
from tests.alerts.builders import START, build_history


def run_queue(
    payments, scores, earlier=None, accounts=None, suppressions=(), findings=None, **settings
):
    """Score the last `len(scores)` of `payments`, and flag those from 0.5. `earlier` is a queue."""
    rows = np.arange(len(payments) - len(scores), len(payments))
    scores = np.array(scores, float)
    context = QueueContext(
        earlier_alerts=earlier and earlier.alerts,
        registry=earlier.registry if earlier else CaseRegistry(),
        suppressions=pl.DataFrame(list(suppressions), SUPPRESSION_SCHEMA, orient="row"),
    )
    return build_queue(
        Findings(
            **{"rows": rows, "scores": scores, "model_rows": rows[scores >= 0.5]} | (findings or {})
        ),
        build_history(payments, accounts),
        context,
        AlertSettings(**settings),
        run=f"run-{len(payments):03}",
    )


def build_rule_hits(row, *names):
    return {"rule_hits": pl.DataFrame([(row, list(names))], RULE_HITS_SCHEMA, orient="row")}


def test_both_subjects_are_alerted_once_and_external_parties_never():
    accounts = pl.DataFrame({"account": ["a", "b"]})
    payments = [(1, "a", "b", 5.0), (1, "a", "z", 70.0), (1, "y", None, 900.0)]
    alerts = run_queue(payments, [0.6, 0.95, 0.55], accounts=accounts).alerts
    assert alerts.select("rank", "subject_type", "subject", "risk_band", "rows").rows() == [
        (1, "account", "a", "high", [0, 1]),
        (2, "account", "b", "medium", [0]),
        (3, "transaction", "t2", "medium", [2]),
    ]


def test_customer_is_distinct_from_the_account_of_the_same_name():
    accounts = pl.DataFrame({"account": ["7", "a", "b"], "customer": [None, "7", "7"]})
    alerts = run_queue(
        [(1, "a", "b", 5.0), (1, "7", None, 5.0)], [0.9, 0.5], accounts=accounts
    ).alerts
    assert alerts.select("subject_type", "accounts").rows() == [
        ("customer", ["a", "b"]),
        ("account", ["7"]),
    ]
    assert alerts["alert_id"].n_unique() == 2


def test_capacity_counts_cases_and_drops_nothing():
    fan = [(1, f"P{index}", "X", 5.0) for index in range(4)]
    queue = run_queue(
        [*fan, (1, "A", None, 5.0), (1, "B", None, 5.0)], [0.9] * 4 + [0.7, 0.6], capacity_per_day=2
    )
    assert queue.cases.select("rank", "primary_subject", "over_capacity").rows() == [
        (1, "X", False),
        (2, "A", False),
        (3, "B", True),
    ]
    assert queue.alerts.filter("over_capacity")["subject"].to_list() == ["B"]
    assert queue.alerts.height == 7


def test_subject_scores_rank_the_queue():
    scores = pl.DataFrame(
        {"subject_type": "account", "subject": ["A", "B", "B"], "score": [0.3, 0.2, 0.8]}
    )
    queue = run_queue(
        [(1, "A", None, 5.0), (1, "B", None, 5.0)], [0.9, 0.6], findings={"subject_scores": scores}
    )
    assert queue.cases.select("primary_subject", "score").rows() == [("B", 0.8), ("A", 0.3)]
    assert queue.alerts["transaction_score"].to_list() == [0.6, 0.9]


@pytest.mark.parametrize(
    ("payment", "score", "options", "is_held_back"),
    [
        ((5, "a", None, 5.0), 0.65, {}, True),
        ((5, "a", None, 5.0), 0.75, {}, False),
        ((5, None, "a", 5.0), 0.65, {"findings": build_rule_hits(1, "cash")}, False),
        ((5, "a", None, 5.0), 0.65, {"findings": {"corrected_rows": np.array([1])}}, False),
        ((1, None, "a", 5.0), 0.65, {}, False),  # The case gains the pattern pass-through.
        ((15, "a", None, 5.0), 0.65, {}, False),
        ((1, "a", None, 5.0), 0.65, {"cooldown": "0"}, False),
    ],
)
def test_cooldown_holds_back_only_repeats(payment, score, options, is_held_back):
    payments = [(1, "a", None, 5.0), payment]
    first = run_queue(payments[:1], [0.6])
    second = run_queue(payments, [score], first, **options)
    (alert,) = second.alerts.to_dicts()
    assert alert["earlier_alert_id"] == first.alerts["alert_id"][0]
    assert (alert["held_back"] is not None) == is_held_back == (alert["rank"] is None)
    assert not is_held_back or first.alerts["alert_id"][0] in alert["held_back"]
    assert second.cases["held_back"].to_list() == [alert["held_back"]]


def test_held_back_alert_does_not_extend_the_cooldown():
    payments = [(day, "a", None, 5.0) for day in (1, 10, 16)]
    first = run_queue(payments[:1], [0.6])
    second = run_queue(payments[:2], [0.6], first)
    alerts = pl.concat([first.alerts, second.alerts])
    third = run_queue(payments, [0.6], type(second)(**vars(second) | {"alerts": alerts}))
    assert [*alerts["rank"], *third.alerts["rank"]] == [1, None, 1]
    assert [queue.cases["is_new"].item() for queue in (first, second, third)] == [
        True,
        False,
        False,
    ]


def test_empty_run_has_the_same_columns():
    flagged, empty = (run_queue([(1, "a", None, 5.0)], [score]) for score in (0.6, 0.1))
    assert (empty.alerts.schema, empty.cases.schema) == (
        flagged.alerts.schema,
        flagged.cases.schema,
    )
    assert empty.cases.is_empty()


@pytest.mark.parametrize(
    ("until_day", "rule", "score", "expected"),
    [
        (5, None, 0.9, "Suppressed until 2025-01-06: casino"),
        (4, None, 0.9, None),
        (5, "cash", 0.1, "Suppressed until 2025-01-06: casino"),
        (5, "cash", 0.9, None),
        (5, "other", 0.1, None),
    ],
)
def test_suppressed_alert_is_kept_with_its_reason(until_day, rule, score, expected):
    suppression = ("a", START + timedelta(days=until_day), "casino", rule)
    queue = run_queue(
        [(5, "a", None, 5.0)],
        [score],
        suppressions=[suppression],
        findings=build_rule_hits(0, "cash"),
    )
    assert queue.alerts["held_back"].to_list() == queue.cases["held_back"].to_list() == [expected]


def test_scenario_hit_alerts_its_subject_without_a_model():
    hit = ("account", "a", "cash", 1, [0, 1], [], "Account a did this", 0.7, False)
    findings = {
        "scores": None,
        "scenario_hits": pl.DataFrame([hit], SCENARIO_HITS_SCHEMA, orient="row"),
    }
    queue = run_queue([(1, "b", "a", 5.0), (90, "c", "a", 900.0)], [0], findings=findings)
    assert queue.alerts.select("subject", "score", "rules", "rows").rows() == [
        ("a", 0.7, ["cash"], [0, 1])
    ]
    assert queue.cases.select("primary_subject", "flagged_transactions").rows() == [("a", 2)]


@pytest.fixture(scope="module")
def published():
    """The alerts and the registry of a fan-in to X from P0, P1 and P2."""
    queue = run_queue([(1, f"P{index}", "X", 5.0) for index in range(3)], [0.9] * 3)
    return queue.alerts.with_columns(status=pl.lit(None, pl.String)), queue.registry


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        ({}, None),
        ({"case": "cleared"}, "cleared"),
        ({"P0": "cleared"}, None),
        ({"X": "cleared"}, "cleared"),
        ({"X": "cleared", "P0": "confirmed"}, "confirmed"),
        ({"P0": "confirmed", "case": "open"}, None),
    ],
)
def test_dispositions_close_the_case(published, statuses, expected):
    alerts, registry = published
    alert_ids = dict(alerts.select("subject", "alert_id").iter_rows())
    case_id = registry.cases["case_id"].item()
    lines = [(alert_ids.get(name), case_id.lower(), status) for name, status in statuses.items()]
    _, closed = apply_dispositions(
        pl.DataFrame(lines, DISPOSITION_SCHEMA, orient="row"), alerts, registry
    )
    assert closed.cases["status"].to_list() == [expected]
    assert summarize_reviews(alerts, closed).cases.precision == {"confirmed": 1, "cleared": 0}.get(
        expected
    )


def test_ids_resolve_to_subjects_and_transactions(published):
    alerts, registry = published
    resolved = list_published_transactions(alerts, registry)
    by_case = resolved.filter(identifier=registry.cases["case_id"].item())
    assert by_case.select("subject", "transaction_id").rows() == [
        ("X", "t0"),
        ("X", "t1"),
        ("X", "t2"),
    ]
    by_alert = resolved.filter(identifier=alerts.filter(subject="P1")["alert_id"].item())
    assert by_alert.select("subject", "transaction_id").rows() == [("P1", "t1")]
