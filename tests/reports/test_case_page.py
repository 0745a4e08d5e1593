import re
from collections import defaultdict
from itertools import combinations

import polars as pl
import pytest

from amlscore.alerts.cases.details import iterate_case_details
from amlscore.alerts.cases.narrative import write_narrative
from amlscore.alerts.cases.summary import summarize_cases
from amlscore.reports.html.case import render_case_page
from amlscore.reports.html.case_diagram import BOX_HEIGHT, BOX_WIDTH, build_flow_diagram
from tests.alerts.builders import START, build_history, generate_history, run_grouping
from tests.reference.sentences import check_names, check_totals
from tests.reports.html_helpers import HTML_INJECTION, read_report_text

ALERT_SCHEMA = {
    "subject_type": pl.String,
    "subject": pl.String,
    "alert_id": pl.String,
    "case_id": pl.String,
    "run": pl.String,
    "period_end": pl.Datetime("us"),
    "score": pl.Float64,
    "held_back": pl.String,
    "status": pl.String,
    "reasons": pl.List(pl.String),
}


def build_details(history, ids, alerts=()):
    assignment, registry = run_grouping(history, ids)
    members = assignment.members
    alerts = pl.DataFrame(list(alerts), ALERT_SCHEMA, orient="row")
    summary = summarize_cases(members)
    return list(iterate_case_details(registry.cases, members, summary, alerts, registry, history))


def read_page(case, directory):
    (directory / "case.html").write_bytes(render_case_page(case))
    return read_report_text(directory / "case.html")


def sum_amounts(transactions):
    totals = defaultdict(float)
    for item in transactions:
        totals[item.currency] += abs(item.amount)
    return totals


@pytest.mark.parametrize("seed", range(5))
def test_narrative_is_true_of_the_case(seed):
    cases = build_details(generate_history(seed, row_count=200), range(0, 200, 3))
    assert len(cases) > 3
    for case in cases:
        text = " ".join(write_narrative(case))
        flagged = [item for item in case.transactions if item.flagged_run]
        extent = re.match(
            r"The case has (\d+) flagged \w+, booked (.*?), for (?:a total of )?(.*?)\.( |$)", text
        )
        assert int(extent[1]) == len(flagged)
        days = [f"{item.timestamp.day} {item.timestamp:%b %Y}" for item in flagged]
        assert extent[2] in (f"from {days[0]} to {days[-1]}", f"on {' and '.join(set(days))}")
        check_totals(extent[3], sum_amounts(flagged))
        external = [item for item in case.transactions if item.sender_party != item.receiver_party]
        for verb, field in (("received", "receiver_party"), ("sent", "sender_party")):
            own = [item for item in external if getattr(item, field) == case.primary_party]
            clause = re.search(rf"(?:it|, and) {verb} (.*?) in (\d+) payment", text)
            assert (int(clause[2]) if clause else 0) == len(own)
            if clause:
                check_totals(clause[1], sum_amounts(own))
        countries = [(item.sender_country, item.receiver_country) for item in case.transactions]
        if stated := re.search(r"known country are in (.*?)(?:; (\d+) payment|\.)", text):
            check_names(stated[1], {country for pair in countries for country in pair if country})
            assert int(stated[2] or 0) == sum(
                all(pair) and pair[0] != pair[1] for pair in countries
            )


def test_page_shows_attributes_monthly_activity_and_earlier_alerts(tmp_path):
    accounts = pl.DataFrame(
        {"account": ["X"], "customer": ["C1"], "country": ["KY"], "attribute:segment": ["retail"]}
    )
    fan = [(90, f"P{index}", "X", 700.0) for index in range(4)]
    salaries = [(day, "EMPLOYER", "X", 3_000.0) for day in (0, 30, 60)]
    earlier = ("customer", "C1", "A-1", "CASE-0", "run-0", START, 0.7, None, "cleared", [])
    (case,) = build_details(build_history(fan + salaries, accounts), range(4), [earlier])
    text = read_page(case, tmp_path)
    assert "Customer C1: fan-in" in text and "segment: retail" in text
    assert "collector USD 2,800.00 (4) USD 3,000 (1) nothing" in text
    assert "P0 counterparty originator" in text
    assert "Alert A-1 of 1 Jan 2025, score 0.700, in CASE-0: cleared" in text
    assert "Customer C1 has 1 alert outside this case: 1 cleared." in text


def test_user_text_stays_text(tmp_path):
    (case,) = build_details(
        build_history([(1, HTML_INJECTION, "B", 5.0), (1, "B", HTML_INJECTION, 5.0)]), [0, 1]
    )
    assert HTML_INJECTION in read_page(case, tmp_path)


def test_transaction_without_parties_has_a_page(tmp_path):
    (case,) = build_details(build_history([(1, None, None, 5.0)]), [0])
    assert "Transaction t0" in read_page(case, tmp_path)


def test_large_case_has_a_bounded_page(tmp_path):
    history = build_history([(index / 500, f"P{index}", "X", 100.0) for index in range(3_000)])
    (case,) = build_details(history, range(3_000))
    text = read_page(case, tmp_path)
    assert (
        "2,985 more" in text
        and "Transactions by day" in text
        and "latest 1,000 flagged ones of 3,000" in text
    )
    assert (tmp_path / "case.html").stat().st_size < 600_000


@pytest.mark.parametrize("seed", range(3))
def test_diagram_boxes_are_inside_and_apart(seed):
    for case in build_details(generate_history(seed, row_count=200), range(200)):
        if diagram := build_flow_diagram(case):
            for box in diagram.boxes:
                assert 0 <= box.x <= diagram.width - BOX_WIDTH
                assert 0 <= box.y <= diagram.height - BOX_HEIGHT
            for first, second in combinations(diagram.boxes, 2):
                assert abs(first.x - second.x) > BOX_WIDTH or abs(first.y - second.y) > BOX_HEIGHT
            drawn = sum(int(arrow.tooltip.split()[0]) for arrow in diagram.arrows)
            expected = sum(item.sender_party != item.receiver_party for item in case.transactions)
            assert drawn == expected or any(box.style == "group" for box in diagram.boxes)


def test_long_cycle_collapses_its_middle():
    cycle = [(step / 4, f"A{step}", f"A{(step + 1) % 40}", 100.0) for step in range(40)]
    (case,) = build_details(build_history(cycle), range(40))
    diagram = build_flow_diagram(case)
    names = [box.name for box in sorted(diagram.boxes)]
    assert names == ["A0", "A1", "A2", "A3", "A4", "A5", "32 more", "A38", "A39"]
    assert len(diagram.arrows) == 9
