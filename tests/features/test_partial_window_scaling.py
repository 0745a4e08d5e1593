from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from amlscore.features.catalog.builder import build_catalog
from amlscore.features.partial_window_scaling import PartialWindowScaler
from tests.features.helpers import FeatureFixture, generate_payments


def test_only_totals_with_partial_windows_are_scaled(tmp_path):
    fixture = FeatureFixture(tmp_path, generate_payments(4), follow_up="2d")
    unscaled = fixture.compute_matrix()
    scaled = unscaled.copy()
    PartialWindowScaler(fixture.history).scale(fixture.row_indices, scaled)
    names = [feature.name for feature in build_catalog(fixture.spec)]
    times = fixture.table["timestamp"].to_list()

    for name, window_days, own_count in (
        ("sender_out_count_18d", 18, 1),
        ("sender_in_count_7d", 7, 0),
        ("receiver_in_sum_18d", 18, 0),
        ("sender_out_pair_count_18d", 18, 1),
    ):
        column = names.index(name)
        for time, before, after in zip(times, unscaled[:, column], scaled[:, column], strict=True):
            factor = max(timedelta(window_days) / (time - times[0] + timedelta(seconds=1)), 1)
            expected = (before - own_count) * factor + own_count
            assert after == pytest.approx(expected, 1e-6, nan_ok=True)

    for name in ("size", "sender_out_counterparties_18d", "sender_out_count_next_2d", "triangles"):
        column = names.index(name)
        np.testing.assert_array_equal(scaled[:, column], unscaled[:, column])
    has_full_window = np.array([time >= times[0] + fixture.spec.lookback for time in times])
    assert has_full_window.any()
    np.testing.assert_array_equal(scaled[has_full_window], unscaled[has_full_window])


def test_stray_early_row_changes_neither_lookback_nor_scaling(tmp_path):
    payments = generate_payments(4, row_count=2_000)
    stray = payments.head(1).with_columns(
        transaction_id=pl.lit("stray"), timestamp=datetime(1970, 1, 2)
    )
    matrices = []
    for frames in ([payments], [payments, stray]):
        fixture = FeatureFixture(tmp_path, *frames, lookback="90d")
        assert fixture.spec.lookback == timedelta(days=39)
        matrix = fixture.compute_matrix()
        PartialWindowScaler(fixture.history).scale(fixture.row_indices, matrix)
        matrices.append(matrix[-payments.height :])
    np.testing.assert_array_equal(*matrices)
