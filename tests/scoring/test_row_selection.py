"""Row selection and the state that follows it, without a model's features or scores."""

from datetime import datetime, timedelta

import polars as pl
import pytest

from amlscore.ingest.settings import DataSettings
from amlscore.output.settings import OutputSettings
from amlscore.runtime.settings import RuntimeSettings
from amlscore.runtime.workspace import Workspace
from amlscore.scoring.publisher import open_publisher
from amlscore.scoring.selection.requirements import InputRequirements
from amlscore.scoring.selection.row_selection import ScoreRequest, select_unscored_rows
from amlscore.scoring.state.transition import build_next_state

ROWS_PER_DAY = 24


def build_days(first_day, last_day):
    """One row per hour of these days of January. The id of a row is `day * 100 + hour`."""
    records = [
        (day * 100 + hour, datetime(2025, 1, day, hour), f"s{day}", f"r{hour}", 100.0 + hour)
        for day in range(first_day, last_day + 1)
        for hour in range(ROWS_PER_DAY)
    ]
    columns = ["transaction_id", "timestamp", "sender", "receiver", "amount"]
    return pl.DataFrame(records, columns, orient="row")


def get_ids(frame):
    return frame["transaction_id"].to_list()


def replace_values(frame, transaction_id, **values):
    is_target = pl.col("transaction_id") == transaction_id
    return frame.with_columns(
        pl.when(is_target).then(pl.lit(value)).otherwise(name).alias(name)
        for name, value in values.items()
    )


def drop_ids(frame, *transaction_ids):
    return frame.filter(~pl.col("transaction_id").is_in(transaction_ids))


class SelectionProject:
    """The model is trained until January 10, and looks back three days."""

    def __init__(self, directory):
        self.directory = directory
        self.remember_days = 90
        self.columns = {}
        self.follow_up = timedelta(0)
        self.trained_until = datetime(2025, 1, 10, 23)
        (directory / "feed").mkdir()

    def write_file(self, name, frame, subdirectory="feed"):
        path = self.directory / subdirectory / f"{name}.parquet"
        frame.write_parquet(path)
        return path

    def commit_run(self, *inputs, **options):
        """Commit a run. Return the selected ids, and those of the corrections among them."""
        data = DataSettings(transactions=[self.directory / "feed"], columns=self.columns)
        request = ScoreRequest(inputs, **options)
        requirements = InputRequirements(
            loaded_history=timedelta(days=3),
            follow_up=self.follow_up,
            trained_until=self.trained_until,
        )
        with (
            open_publisher(OutputSettings(dir=self.directory / "out")) as publisher,
            Workspace(RuntimeSettings()) as workspace,
        ):
            self.selection = select_unscored_rows(
                data, workspace, requirements, publisher.state, request
            )
            table = self.selection.transactions.table
            publisher.publish_run(
                build_next_state(publisher.state, self.selection, request, self.remember_days)
            )
            return tuple(
                table.take(rows, ["transaction_id"]).to_series().cast(int).to_list()
                for rows in (self.selection.rows, self.selection.corrected_rows)
            )


@pytest.fixture
def project(tmp_path):
    return SelectionProject(tmp_path)


@pytest.mark.parametrize("remember_days", [1, 90])
def test_correction_is_selected_once(project, remember_days):
    project.remember_days = remember_days
    rows = build_days(1, 14)
    project.write_file("all", rows)
    assert project.commit_run() == (get_ids(build_days(11, 14)), [])
    for amount in (150_000.0, 7.0):
        project.write_file("all", replace_values(rows, 1205, amount=amount))
        assert project.commit_run() == ([1205], [1205])
    project.write_file("all", replace_values(rows, 1205, amount=7.0))
    assert project.commit_run() == ([], [])
    assert not project.selection.unmatched_days


def test_redated_row_is_a_correction_and_leaves_no_unmatched_day(project):
    project.remember_days = 4
    rows = build_days(1, 14)
    project.write_file("all", rows)
    project.commit_run()
    rows = replace_values(rows, 1205, timestamp=datetime(2025, 1, 13, 5, 30))
    project.write_file("all", rows)
    assert project.commit_run() == ([1205], [1205])
    project.write_file("next", build_days(15, 20))
    project.commit_run()
    project.write_file("all", rows)
    assert project.commit_run() == ([], [])
    assert not project.selection.unmatched_days


def test_ids_that_restart_daily_are_new_payments(project):
    project.write_file("history", build_days(1, 10))
    for day in (11, 12, 13):
        rows = build_days(day, day).with_columns(pl.col("transaction_id") % 100)
        path = project.write_file("today", rows, subdirectory="")
        assert project.commit_run(path) == (list(range(ROWS_PER_DAY)), [])
    assert project.commit_run(path) == ([], [])


def test_late_rows_before_the_start_are_selected_once(project):
    project.write_file("history", drop_ids(build_days(1, 12), 903, 904))
    project.commit_run()
    project.write_file("late", build_days(9, 9)[3:5])
    assert project.commit_run() == ([903, 904], [])
    project.write_file("next", build_days(13, 13))
    assert project.commit_run() == (get_ids(build_days(13, 13)), [])


def test_run_with_since_leaves_earlier_late_rows_for_the_next_run(project):
    project.write_file("history", drop_ids(build_days(1, 12), 903, 904))
    project.commit_run()
    project.write_file("late", build_days(9, 9)[3:5])
    assert project.commit_run(since=datetime(2025, 1, 10, 12)) == (
        get_ids(build_days(10, 10)[12:]),
        [],
    )
    assert project.commit_run() == ([903, 904], [])


def test_unidentifiable_late_rows_before_the_start_are_selected_with_their_day(project):
    project.write_file("all", drop_ids(build_days(1, 12), 203, 903, 904))
    project.commit_run()
    for expected_ids, expected_counts in [(get_ids(build_days(9, 9)), (2, 1)), ([], (0, 0))]:
        project.write_file("all", build_days(1, 12))
        assert project.commit_run() == (expected_ids, [])
        late = project.selection.late_history
        assert (late.unidentified_count, late.older_count) == expected_counts


def test_first_run_with_input_fixes_the_start(project):
    project.write_file("history", build_days(1, 13))
    project.commit_run(project.write_file("today", build_days(14, 14)))
    project.trained_until = datetime(2025, 1, 14, 23)
    assert project.commit_run() == (get_ids(build_days(11, 13)), [])


@pytest.mark.parametrize(
    ("since", "first_day"), [(datetime(2025, 1, 15), 13), (datetime(2052, 1, 1), 11)]
)
def test_since_past_the_data_does_not_exclude_later_days(project, since, first_day):
    project.write_file("history", build_days(1, 12))
    assert project.commit_run(since=since) == ([], [])
    project.write_file("next", build_days(13, 13))
    assert project.commit_run() == (get_ids(build_days(first_day, 13)), [])


def test_input_run_selects_rows_that_a_plain_run_left_waiting(project):
    project.follow_up = timedelta(days=1)
    project.write_file("history", build_days(1, 12))
    assert project.commit_run() == (get_ids(build_days(11, 11)), [])
    path = project.write_file("today", build_days(13, 13))
    assert project.commit_run(path) == (get_ids(build_days(12, 12)), [])


def test_stray_row_neither_ends_the_follow_up_nor_hides_a_late_row(project):
    project.follow_up = timedelta(days=1)
    project.remember_days = 1
    stray = replace_values(build_days(31, 31).head(1), 3100, timestamp=datetime(2052, 1, 1))
    project.write_file("all", pl.concat([drop_ids(build_days(1, 19), 1105), stray]))
    assert project.commit_run() == ([*get_ids(drop_ids(build_days(11, 18), 1105)), 3100], [])
    project.write_file("all", pl.concat([build_days(1, 20), stray]))
    assert project.commit_run() == ([1105, *get_ids(build_days(19, 19))], [])


@pytest.mark.parametrize("credit_time", [datetime(2025, 1, 12, 23, 50), datetime(2025, 1, 13, 1)])
@pytest.mark.parametrize("delivery_order", [("debit", "credit"), ("credit", "debit")])
def test_ledger_entries_of_different_runs_are_selected_once(project, credit_time, delivery_order):
    project.columns = {"account": "account", "counterparty": "counterparty"}
    history = build_days(1, 13).rename({"sender": "account", "receiver": "counterparty"})
    project.write_file("history", history)
    project.commit_run()
    entries = {
        "debit": (1, datetime(2025, 1, 12, 23, 40), "a", "b", -55.0),
        "credit": (2, credit_time, "b", "a", 55.0),
    }
    selected_ids = []
    for name in delivery_order:
        project.write_file(name, pl.DataFrame([entries[name]], history.schema, orient="row"))
        selected_ids += project.commit_run()[0]
    assert selected_ids + project.commit_run()[0] == [entries[delivery_order[0]][0]]
