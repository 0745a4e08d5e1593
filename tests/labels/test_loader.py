from datetime import datetime, timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amlscore.core.errors import ConfigError, InputError


def get_timestamp(number, hour=12):
    return datetime(2025, 1, number, hour)


def build_table(*pairs, **columns):
    """One payment a day from January 1, at noon. "ab" goes from a to b, and "-" is outside."""
    parties = [[None if party == "-" else party for party in pair] for pair in pairs]
    frame = pl.DataFrame(parties, dict.fromkeys(["sender", "receiver"], pl.String), orient="row")
    times = pl.Series([get_timestamp(number + 1) for number in range(len(pairs))])
    extras = (pl.Series(name, values) for name, values in columns.items())
    return frame.with_columns(*extras, timestamp=times, amount=10.0)


FIVE_PAYMENTS = ("ab", "bc", "ca", "-a", "bc")


def get_confirmations(project):
    rows, times = project.labels.confirmed
    return dict(zip(rows.tolist(), times.tolist(), strict=True))


def test_a_blank_label_is_not_a_negative(load_project):
    project = load_project(build_table(*FIVE_PAYMENTS, label=["yes", "no", None, "", "pending"]))
    assert project.get_labels_by_id() == [1, 0, -1, -1, -1]
    assert project.labels.summarize()["unknown"] == 3
    assert project.labels.confirmed is None


def test_no_source_of_labels(load_project):
    with pytest.raises(InputError, match=r"data\.columns\.label.*labels\.cases"):
        load_project(build_table(*FIVE_PAYMENTS))


def test_statuses_of_cases_by_transaction(load_project):
    cases = "transaction_id,status\n0,SAR\n1,False_Positive\n2,Under review\n3,\n0,cleared\n"
    assert load_project(build_table(*FIVE_PAYMENTS), cases=cases).get_labels_by_id() == [
        1,
        0,
        -1,
        -1,
        0,
    ]


def test_configured_statuses_override_the_defaults(load_project):
    settings = {"columns": {"transaction_id": "Ref", "status": "Result"}}
    cases = "Ref,Result\n0,escalated\n1,new\n"
    with pytest.raises(InputError, match=r"line 2: the status 'escalated'.*cases\.statuses"):
        load_project(build_table(*FIVE_PAYMENTS), cases=cases, case_settings=settings)
    settings["statuses"] = {"confirmed": ["Escalated", "new"]}
    assert load_project(
        build_table(*FIVE_PAYMENTS), cases=cases, case_settings=settings
    ).get_labels_by_id() == [1, 1, 0, 0, 0]


def test_cases_on_customers_cover_all_their_accounts(load_project):
    accounts = pl.DataFrame({"account": ["a", "b", "c"], "customer": ["x", "y", "x"]})
    cases, settings = "customer,end\nx,2025-01-03\n", {"side": "sender"}
    project = load_project(
        build_table(*FIVE_PAYMENTS), cases=cases, case_settings=settings, accounts=accounts
    )
    assert project.get_coverage_by_id() == [1, 0, 1, 0, 0]
    assert project.get_labels_by_id() == [0] * 5
    summary = project.labels.summarize()
    assert [summary[key] for key in ("cases", "subjects", "covered", "negative")] == [1, 1, 2, 3]
    with pytest.raises(ConfigError, match=r"data\.accounts"):
        load_project(build_table(*FIVE_PAYMENTS), cases=cases)


def test_each_line_goes_by_its_most_exact_key(load_project):
    cases = "transaction_id,account,start\n0,b,\n,c,2025-01-04\n"
    assert load_project(build_table(*FIVE_PAYMENTS), cases=cases).get_coverage_by_id() == [
        1,
        0,
        0,
        0,
        1,
    ]


DAYS = st.none() | st.integers(1, 9)
CASES = st.tuples(st.sampled_from("abcd"), DAYS, DAYS, st.sampled_from(["sar", "open", "cleared"]))


@given(
    st.lists(st.sampled_from(["ab", "ba", "bc", "ca", "-a", "c-", "aa"]), min_size=1, max_size=9),
    st.lists(CASES.filter(lambda case: (case[1] or 0) <= (case[2] or 9)), min_size=1, max_size=5),
    st.sampled_from(["either", "sender", "receiver", "both"]),
)
def test_cases_on_accounts_equal_a_search_of_every_line(load_project, pairs, cases, side):
    def get_status_rank(party, number):
        statuses = [
            s for a, start, end, s in cases if a == party and (start or 1) <= number <= (end or 9)
        ]
        return max(map(["cleared", "open", "sar"].index, statuses), default=0)

    expected = []
    for number, (sender, receiver) in enumerate(pairs, start=1):
        one, other = get_status_rank(sender, number), get_status_rank(receiver, number)
        sides = {
            "sender": one,
            "receiver": other,
            "either": max(one, other),
            "both": min(one, other),
        }
        expected.append([0, -1, 1][sides[side]])

    def format_date(number):
        return get_timestamp(number).date() if number else ""

    text = "account,start,end,status\n" + "".join(
        f"{party},{format_date(start)},{format_date(end)},{status}\n"
        for party, start, end, status in cases
    )
    assert (
        load_project(
            build_table(*pairs), cases=text, case_settings={"side": side}
        ).get_coverage_by_id()
        == expected
    )


def test_unmatched_cases_are_reported_by_line_and_not_by_account(load_project, caplog):
    cases = "account,start,case_id\na,,K1\nsecret,,K2\nb,2025-02-01,K3\n,,K4\n"
    project = load_project(build_table(*FIVE_PAYMENTS), cases=cases)
    assert project.labels.unmatched_cases["line", "case_id"].rows() == [
        (3, "K2"),
        (4, "K3"),
        (5, "K4"),
    ]
    assert "3 of its lines (3, 4, 5)" in caplog.text
    assert "secret" not in caplog.text


@pytest.mark.parametrize(
    ("cases", "settings", "expected"),
    [
        ("who,case_id\na,K1\n", {}, "labels.cases.columns"),
        ("account,state\na,open\n", {"columns": {"status": "stat"}}, "'stat'"),
        ("account,start,end\na,2025-01-23,2025-01-21\n", {}, "line 2: the case ends before"),
    ],
)
def test_a_bad_case_file_is_named(load_project, cases, settings, expected):
    with pytest.raises(InputError, match=r"cases\.csv") as error_info:
        load_project(build_table(*FIVE_PAYMENTS), cases=cases, case_settings=settings)
    assert expected in str(error_info.value)


def test_beside_a_label_column_cases_give_details_and_fill_blanks(load_project, caplog):
    cases = (
        "transaction_id,case_id,typology,status\n"
        "0,K1,cycle,sar\n1,K1,cycle,sar\n2,K2,fan-in,sar\n3,K3,,open\n"
    )
    project = load_project(build_table(*FIVE_PAYMENTS, label=[1, 0, None, 0, 1]), cases=cases)
    assert project.get_labels_by_id() == [1, 0, 1, -1, 1]
    assert project.labels.cases.rows() == [(0, "K1", "cycle"), (2, "K2", "fan-in"), (4, None, None)]
    assert "The label column decides" in caplog.text


def test_a_row_in_two_cases_belongs_to_the_one_confirmed_first(load_project):
    lines = ["0,K1,2025-01-20\n", "0,K2,2025-01-15\n"]
    for order in (lines, lines[::-1]):
        project = load_project(
            build_table(*FIVE_PAYMENTS), cases="transaction_id,case_id,known_at\n" + "".join(order)
        )
        assert project.labels.cases["case_id"].to_list() == ["K2"]


def test_rows_too_recent_to_have_matured_are_left_out(load_project):
    frame = build_table(*FIVE_PAYMENTS, label=[1, 0, 0, 1, 0])
    project = load_project(frame, labels={"delay": "2d"})
    assert project.get_labels_by_id() == [1, 0, 0, -1, -1]
    assert (project.labels.summarize()["immature"], project.labels.cases.height) == (2, 1)
    # Features must not depend on where the table ends, so an immature case still counts for them.
    assert get_confirmations(project) == {0: get_timestamp(3), 3: get_timestamp(6)}
    later = load_project(frame, labels={"delay": "2d", "extracted_at": "2025-01-06"})
    assert later.get_labels_by_id() == [1, 0, 0, 1, -1]


def test_a_case_is_known_after_its_date_and_after_its_row(load_project):
    known_at = [get_timestamp(3, hour=0), get_timestamp(4, hour=9), get_timestamp(1), None, None]
    project = load_project(build_table(*FIVE_PAYMENTS, label=[1, 1, 1, 1, 0], known_at=known_at))
    tick = timedelta(microseconds=1)
    assert get_confirmations(project) == {
        0: get_timestamp(4, hour=0) - tick,
        1: get_timestamp(4, hour=9),
        2: get_timestamp(3) + tick,
    }


def test_a_case_confirmed_later_is_negative_as_of_an_earlier_time(load_project):
    def get_labels_on_day_four(label, known_at):
        dated = build_table(
            *FIVE_PAYMENTS,
            label=[1, label, 0, 0, 0],
            known_at=[get_timestamp(2), known_at, *[None] * 3],
        )
        project = load_project(dated, labels={"delay": "1d"})
        return project.get_labels_by_id(project.labels.get_labels_as_of(get_timestamp(4)))

    assert (
        get_labels_on_day_four(1, get_timestamp(9))
        == get_labels_on_day_four(0, None)
        == [1, 0, 0, -1, -1]
    )
    assert get_labels_on_day_four(1, get_timestamp(4)) == [1, 1, 0, -1, -1]


def test_where_every_label_is_dated_none_is_known_before_its_date(load_project):
    known_at = [
        get_timestamp(2),
        get_timestamp(9),
        get_timestamp(9),
        get_timestamp(5),
        get_timestamp(9),
    ]
    project = load_project(build_table(*FIVE_PAYMENTS, label=[1, 1, 0, 0, 0], known_at=known_at))
    assert project.get_labels_by_id(project.labels.get_labels_as_of(get_timestamp(5))) == [
        1,
        -1,
        -1,
        0,
        -1,
    ]


def test_a_case_on_a_reused_id_needs_a_period(load_project, caplog):
    frame = build_table("ab", "cd", "ef", reference=["x", "y", "x"])
    data = {"columns": {"transaction_id": "reference"}}
    settings = {"columns": {"transaction_id": "id"}}
    dated = load_project(frame, data=data, cases="id,start\nx,2025-01-03\n", case_settings=settings)
    assert dated.labels.values.tolist() == [0, 0, 1]
    assert "shared by several payments" not in caplog.text
    undated = load_project(frame, data=data, cases="id\nx\ny\n", case_settings=settings)
    assert undated.labels.values.tolist() == [-1, 1, -1]
    assert "line 2, are shared by several payments" in caplog.text


@pytest.mark.parametrize(
    ("cases", "expected"),
    [
        ("account,opened_at\nb,2025-01-04\n", [0, 1, 0, 0, 0]),
        ("account,known_at\nb,2025-01-03\n", [1, 1, 0, 0, 0]),
        ("account,opened_at,known_at\nb,2025-01-01,2025-01-05\n", [1, 0, 0, 0, 0]),
        ("account,start,opened_at\nb,2025-01-05,2025-01-01\n", [0, 0, 0, 0, 1]),
        ("account,opened_at\nb,\n", [1, 1, 0, 0, 1]),
    ],
)
def test_a_line_without_a_period_covers_the_default_period(load_project, cases, expected):
    settings = {"default_period": "2d"}
    project = load_project(build_table(*FIVE_PAYMENTS), cases=cases, case_settings=settings)
    assert project.get_coverage_by_id() == expected
    assert project.labels.needs_inference
    assert not project.labels.supports_case_features


def test_a_subject_case_with_a_positive_row_needs_no_inference(load_project):
    frame = build_table(*FIVE_PAYMENTS, label=[1, 0, 0, 0, 0])
    assert not load_project(frame, cases="account\nb\n").labels.needs_inference
    assert load_project(frame, cases="account\nb\nc\n").labels.needs_inference


def test_cleared_lines_are_reviewed_negatives_from_their_date(load_project):
    cases = "transaction_id,account,status,known_at\n,c,cleared,2025-01-09\n3,,no,\n1,,sar,\n"
    frame = build_table(*FIVE_PAYMENTS, label=[None] * 4 + [0])
    project = load_project(frame, cases=cases)
    assert project.get_labels_by_id() == [-1, 1, 0, 0, 0]
    assert project.labels.select_cleared_rows().tolist() == [2, 3, 4]
    assert project.labels.select_cleared_rows(get_timestamp(8)).tolist() == [3]


def test_subject_lines_are_known_from_their_dates(load_project):
    cases = "account,end,known_at\na,2025-01-02,2025-01-09\nb,2025-01-03,\nc,,\n"
    labels = load_project(build_table(*FIVE_PAYMENTS), cases=cases, labels={"delay": "1d"}).labels
    for number, expected in [(4, "c"), (5, "bc"), (10, "abc")]:
        assert (
            "".join(labels.select_subject_lines(get_timestamp(number))["account"].sort())
            == expected
        )
