"""No look-ahead, no dependence on row order, and daily equals backfill, for the whole catalog."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from amlscore.features.catalog.builder import build_catalog
from tests.features.helpers import START, FeatureFixture, add_hub, generate_payments

TIME = pl.col("timestamp")
DAYS = st.integers(19, 36).map(lambda day: START + timedelta(days=day))
limit_examples = settings(max_examples=8)
pytestmark = pytest.mark.parametrize("follow_up", ["0d", "3d"])


@st.composite
def draw_payments(draw):
    seed = draw(st.integers(0, 2**16))
    step_hours = draw(st.sampled_from([1, 7, 24]))
    if draw(st.booleans()):
        return add_hub(generate_payments(seed, 900, 200, step_hours=step_hours))
    return generate_payments(seed, 300, step_hours=step_hours)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("invariants")


@limit_examples
@given(payments=draw_payments(), end=DAYS)
def test_rows_after_follow_up_change_no_feature(directory, follow_up, payments, end):
    full = FeatureFixture(directory, payments, follow_up=follow_up)
    visible_payments = payments.filter(TIME.le(end + full.spec.follow_up))
    truncated = FeatureFixture(directory, visible_payments, spec=full.spec)
    assert truncated.compute_bytes_by_id(end=end) == full.compute_bytes_by_id(end=end)


@limit_examples
@given(payments=draw_payments(), seed=st.integers(0, 99), split_index=st.integers(1, 250))
def test_row_order_and_file_split_change_no_feature(
    directory, follow_up, payments, seed, split_index
):
    ordered = FeatureFixture(directory, payments.sort("timestamp"), follow_up=follow_up)
    shuffled = payments.sample(fraction=1, shuffle=True, seed=seed)
    split = FeatureFixture(
        directory, shuffled[:split_index], shuffled[split_index:], follow_up=follow_up
    )
    assert split.spec == ordered.spec
    assert split.compute_bytes_by_id() == ordered.compute_bytes_by_id()


@limit_examples
@given(payments=draw_payments(), start=DAYS)
def test_one_day_needs_only_the_lookback(directory, follow_up, payments, start):
    full = FeatureFixture(directory, payments, follow_up=follow_up)
    end = start + timedelta(hours=23)
    is_needed = TIME.is_between(start - full.spec.lookback, end + full.spec.follow_up, "right")
    daily = FeatureFixture(directory, payments.filter(is_needed), spec=full.spec)
    assert daily.compute_bytes_by_id(start, end) == full.compute_bytes_by_id(start, end)


def test_no_feature_exceeds_its_declared_lookback(tmp_path, follow_up):
    payments = generate_payments(3, 700, step_hours=24)
    day = START + timedelta(days=30)
    full = FeatureFixture(tmp_path, payments, follow_up=follow_up)
    lookbacks = np.array([feature.lookback for feature in build_catalog(full.spec)])
    assert lookbacks.max() == full.spec.window_lengths.lookback
    for lookback in np.unique(lookbacks):
        window_start = day - timedelta(microseconds=int(lookback) or 1)
        columns = np.flatnonzero(lookbacks == lookback)
        truncated = FeatureFixture(tmp_path, payments.filter(TIME.gt(window_start)), spec=full.spec)
        expected = full.compute_bytes_by_id(day, day, columns)
        assert expected
        assert truncated.compute_bytes_by_id(day, day, columns) == expected
