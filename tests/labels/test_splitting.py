from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amlscore.core.errors import ConfigError, InputError
from amlscore.labels.splitting import MIN_POSITIVE_COUNT


def build_table(daily_row_counts, labels=None):
    """Dates only, from January 1. Every other row is laundering, unless labels are given."""
    days = np.arange(len(daily_row_counts)).repeat(daily_row_counts)
    times = [datetime(2025, 1, 1) + timedelta(int(day)) for day in days]
    labels = np.arange(len(days)) % 2 if labels is None else labels
    return pl.DataFrame({"timestamp": times, "label": labels}).with_columns(
        sender=pl.lit("a"), receiver=pl.lit("b"), amount=1.0
    )


def get_sizes(split):
    return [len(split.fit), len(split.valid), len(split.test)]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [60, 20, 20]),
        ({"test": 0}, [80, 20, 0]),
        ({"valid": 0.17, "test": 0.12}, [70, 20, 10]),
        ({"valid": "2025-01-04", "test": "2025-01-10"}, [30, 60, 10]),
        ({"valid": "2025-01-04"}, [30, 50, 20]),
        ({"valid": "30%", "test": "2025-01-10"}, [60, 30, 10]),
    ],
)
def test_fractions_and_dates(load_project, caplog, settings, expected):
    split = load_project(build_table([10] * 10), split=settings).split_rows()
    assert get_sizes(split) == expected
    assert np.concatenate([split.fit, split.valid, split.test]).tolist() == list(range(100))
    assert split.summary["fit"]["positives"] == expected[0] / 2
    assert caplog.text == ""


@given(st.lists(st.integers(2, 8), min_size=15, max_size=30))
def test_equal_timestamps_stay_together(load_project, daily_row_counts):
    split = load_project(build_table(daily_row_counts)).split_rows()
    assert {split.valid[0], split.test[0]} <= set(np.cumsum(daily_row_counts))
    assert abs(len(split.test) - 0.2 * sum(daily_row_counts)) <= max(daily_row_counts) / 2 + 0.5


@pytest.mark.parametrize("daily_row_counts", [[180, 8, 12], [8, 180, 12], [8, 12, 180]])
def test_three_timestamps_are_enough_however_uneven(load_project, daily_row_counts):
    assert get_sizes(load_project(build_table(daily_row_counts)).split_rows()) == daily_row_counts


def test_unknown_and_pending_rows_are_excluded(load_project):
    project = load_project(
        build_table([4] * 12, [1, 0, None, 0] * 12), features={"follow_up": "2d"}
    )
    split = project.split_rows()
    assert (get_sizes(split), split.summary["waiting"]) == ([18, 6, 6], 8)
    assert project.labels.values[np.concatenate([split.fit, split.valid, split.test])].min() == 0


def test_without_timestamps_the_split_is_stratified_and_seeded(load_project, caplog):
    frame = pl.DataFrame({"f": range(1000), "label": [1] * 10 + [0] * 990})

    def build_split(**settings):
        return load_project(frame, data={"extra_features": ["f"]}, split=settings).split_rows()

    summary = build_split().summary
    assert [summary[name]["positives"] for name in ("fit", "valid", "test")] == [6, 2, 2]
    assert get_sizes(build_split()) == [600, 200, 200]
    assert (
        build_split().test.tolist()
        == build_split().test.tolist()
        != build_split(seed=1).test.tolist()
    )
    assert "no timestamps" in caplog.text
    with pytest.raises(ConfigError, match="no timestamps"):
        build_split(test="2025-01-01")


@pytest.mark.parametrize(
    ("frame", "sections", "expected"),
    [
        (build_table([2] * 5, [0] * 10), {}, "no row is laundering"),
        (build_table([2] * 5, [1] * 10), {}, "every labelled row is laundering"),
        (build_table([2] * 5), {"labels": {"delay": "9d"}}, "labels.delay"),
        (build_table([2] * 5), {"features": {"follow_up": "9d"}}, r"features.follow_up \(9d\)"),
        (build_table([2] * 5, [1, 1, 1] + [0] * 7), {}, "validation .* 2025-01-01 and 2025-01-02"),
        (build_table([2] * 5), {"split": {"valid": "2024-01-01"}}, "no labelled rows to fit on"),
        (build_table([10]), {}, "one timestamp"),
    ],
)
def test_a_split_that_cannot_train_says_why(load_project, frame, sections, expected):
    with pytest.raises(InputError, match=expected):
        load_project(frame, **sections).split_rows()


def test_the_labels_of_the_test_period_cannot_stop_training(load_project, caplog):
    split = load_project(build_table([4] * 5, [1, 0] * 8 + [0] * 4)).split_rows()
    assert get_sizes(split) == [12, 4, 0]
    assert "will not be tested" in caplog.text


@pytest.mark.parametrize("positive_count", [1, 3, MIN_POSITIVE_COUNT - 1, MIN_POSITIVE_COUNT])
def test_training_needs_a_minimum_of_positives(load_project, positive_count):
    labels = np.zeros(100, int)
    labels[np.linspace(0, 79, positive_count).astype(int)] = 1
    project = load_project(build_table([10] * 10, labels))
    if positive_count == MIN_POSITIVE_COUNT:
        assert get_sizes(project.split_rows())[:2] == [60, 20]
    else:
        expected = f"at least {MIN_POSITIVE_COUNT} laundering rows .* there are {positive_count}"
        with pytest.raises(InputError, match=expected):
            project.split_rows()


@pytest.mark.parametrize("stray_time", [datetime(2025, 3, 2), datetime(2052, 1, 30)])
@pytest.mark.parametrize(
    "sections",
    [
        {},
        {"labels": {"delay": "7d"}},
        {"labels": {"extracted_at": "2060-01-01"}},
        {"features": {"follow_up": "2d"}, "split": {"test": 0}},
    ],
)
def test_a_stray_future_row_moves_no_period(load_project, stray_time, sections):
    frame = build_table([10] * 30)
    expected = load_project(frame, **sections)
    actual = load_project(
        pl.concat([frame, frame[1].with_columns(timestamp=stray_time)]), **sections
    )
    assert actual.get_labels_by_id() == [*expected.get_labels_by_id(), -1]
    assert actual.labels.immature_count == expected.labels.immature_count
    assert actual.split_rows().summary == expected.split_rows().summary
