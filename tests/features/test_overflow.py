from datetime import timedelta

import numpy as np
import polars as pl

from amlscore.features.aggregates import shard_task
from amlscore.features.catalog.builder import build_catalog
from amlscore.ingest.row_converter import MAX_AMOUNT
from tests.features.helpers import START, FeatureFixture, generate_payments

ROW_COUNT = 200_000


def test_sums_of_maximum_amounts_do_not_overflow(tmp_path):
    spec = FeatureFixture(tmp_path / "training", generate_payments(1)).spec
    index = pl.int_range(ROW_COUNT)
    payments = pl.select(
        transaction_id=index,
        timestamp=START + index * timedelta(milliseconds=1),
        sender=pl.lit("0001"),
        receiver=pl.lit("0002"),
        amount=MAX_AMOUNT,
        currency=pl.lit("USD"),
        type=pl.lit("wire"),
        device=pl.lit("d1"),
    )
    fixture = FeatureFixture(tmp_path / "scoring", payments, spec=spec)
    names = [feature.name for feature in build_catalog(spec)]
    values = dict(zip(names, fixture.compute_matrix(fixture.row_indices[-1:])[0], strict=True))
    sent = {name: value for name, value in values.items() if "sender" in name and "_out_" in name}
    sums = [value for name, value in sent.items() if "_sum_" in name]
    ratios = [value for name, value in sent.items() if "_to_mean_" in name]
    assert sums and ratios
    np.testing.assert_array_equal(sums, values["size"] * ROW_COUNT)
    np.testing.assert_array_equal(ratios, 1)


def test_wide_sums_equal_narrow_sums(tmp_path, monkeypatch):
    scale = pl.when(pl.int_range(pl.len()) % 7 == 0).then(1e8).otherwise(1)
    payments = generate_payments(2).with_columns(pl.col("amount") * scale)
    fixture = FeatureFixture(tmp_path, payments, follow_up="2d")
    expected = fixture.compute_matrix()
    monkeypatch.setattr(shard_task, "needs_wide_sums", lambda *arguments: True)
    np.testing.assert_array_equal(fixture.compute_matrix(), expected)
