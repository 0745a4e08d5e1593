import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from amlscore import gbdt
from tests.gbdt.helpers import CATEGORICAL_COLUMNS, build_dataset, make_mixed_dataset
from tests.reference import gbdt as reference


def bin_column(values, sample=None, categorical=(), **params):
    sample = values if sample is None else sample
    binner = gbdt.Binner.fit(np.asarray(sample)[:, None], params, categorical)
    return binner.bin_mapper.bin_values(0, np.asarray(values, float))


@pytest.mark.parametrize("width", [32, 64])
@given(data=st.data(), max_bin=st.sampled_from([2, 3, 17, 255]))
def test_bins_of_arbitrary_floats_match_reference(width, data, max_bin):
    floats = arrays(f"float{width}", st.integers(1, 300), elements=st.floats(width=width))
    sample = data.draw(floats)
    other_values = data.draw(floats)
    mapper = gbdt.Binner.fit(sample[:, None], {"max_bin": max_bin}).bin_mapper
    with np.errstate(over="ignore"):
        on_thresholds = mapper[0].astype(sample.dtype)
        values = np.concatenate(
            [sample, other_values, on_thresholds, np.nextafter(on_thresholds, np.inf)]
        )
    assert mapper.max_bin_indices[0] <= max_bin
    assert (
        mapper.bin_values(0, values) == reference.bin_matrix(values[:, None], mapper)[:, 0]
    ).all()


def test_bins_of_mixed_matrix_match_reference():
    X, _ = make_mixed_dataset(700)
    mapper = gbdt.Binner.fit(X, categorical=CATEGORICAL_COLUMNS).bin_mapper
    X[:6, 5] = [np.nan, -1, 99, 2.5, np.inf, -0.5]
    out = np.empty((6, 700), np.uint8)
    mapper.bin_matrix(X, range(700), np.arange(6), out)
    assert (reference.bin_matrix(X, mapper) == out.T).all()


def test_bins_have_equal_frequency():
    counts = np.bincount(bin_column(np.random.default_rng(0).lognormal(size=51_000)))
    assert len(counts) == 256
    assert set(counts[1:]) == {200}


def test_each_distinct_value_gets_a_bin_below_max_bin():
    values = np.repeat(np.arange(1, 256), np.arange(1, 256))
    assert (bin_column(values) == values).all()


def test_frequent_values_and_zero_get_separate_bins():
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.normal(size=10_000), np.full(20_000, 0.5), np.zeros(3)])
    bins = bin_column(values)
    for special in (0, 0.5):
        assert set(values[bins == bins[values == special][0]]) == {special}
    assert len(set(bins)) > 240


@given(st.integers(0, 1000), st.integers(2, 255))
def test_many_frequent_values_stay_within_max_bin(seed, max_bin):
    rng = np.random.default_rng(seed)
    values = np.repeat(np.arange(-100.0, 200), rng.choice([1, 40], 300))
    assert max_bin // 2 <= bin_column(values, max_bin=max_bin).max() <= max_bin


@pytest.mark.parametrize("constant", [0.0, np.nan])
def test_values_absent_from_constant_sample_get_separate_bins(constant):
    assert len(set(bin_column([np.nan, -5, 0, 5], sample=np.full(100, constant)))) == 4


def test_rare_and_unseen_categories_map_to_missing_bin():
    sample = np.concatenate([np.repeat([7, 900_000, 0], 50), np.arange(10, 1000)])
    assert bin_column([0, 7, 900_000, 11, 5, -1], sample, [0]).tolist() == [1, 2, 3, 0, 0, 0]


@pytest.mark.parametrize("category", [0.5, 2**24, np.inf])
def test_fractional_or_large_category_raises(category):
    with pytest.raises(ValueError, match="integers below"):
        gbdt.Binner.fit([[1.0], [category]], categorical=[0])


def test_blocks_of_sparse_columns_are_small_and_can_be_pickled():
    X = make_mixed_dataset(5000, one_hot_count=200)[0]
    block = gbdt.Binner.fit(X).transform(X)
    assert block.nbytes < X.size / 10
    copy = pickle.loads(pickle.dumps(block))
    np.testing.assert_equal(gbdt.Dataset([[copy]]).values(), build_dataset(X).values())
