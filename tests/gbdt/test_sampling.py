import numpy as np
import pytest

from amlscore.core.thread_pool import ThreadPool
from amlscore.gbdt.params import Params
from amlscore.gbdt.training.feature_sampling import FeatureSampler
from amlscore.gbdt.training.gradient_stats import Lane
from amlscore.gbdt.training.row_sampling import RowSampler
from amlscore.gbdt.training.sampling_policy import Targets, compute_sample_fraction
from tests.gbdt.helpers import build_dataset
from tests.reference import gbdt as reference

ROW_COUNT = 199_003
RNG = np.random.default_rng(0)
SCORES = RNG.normal(-7, 2, ROW_COUNT).astype(np.float32)
LABELS = (RNG.random(ROW_COUNT) < 0.002).astype(np.uint8)
WEIGHTS = RNG.uniform(0.5, 2, ROW_COUNT).astype(np.float32)
TARGETS = Targets(LABELS, WEIGHTS, positive_weight=np.float32(3))
GRADIENTS, HESSIANS = reference.compute_gradients_and_hessians(
    SCORES.astype(float), LABELS, WEIGHTS * (1 + 2 * LABELS)
)


@pytest.fixture(scope="module")
def dataset():
    """Each row holds its index in base 100, repeated to fill more than one column block."""
    digits = np.arange(ROW_COUNT)[:, None] // [1, 100, 10_000] % 100 + 1
    return build_dataset(np.tile(digits, 6))


def iter_samples(dataset, round_count=1, scores=SCORES, targets=TARGETS, **raw_params):
    """Yield each round's sampled row indices, gradients and hessians."""
    params = Params(**{"feature_fraction": 1} | raw_params)
    feature_sampler = FeatureSampler(
        dataset, 0, params.feature_fraction, [0] * dataset.n_features, 1
    )
    fraction = compute_sample_fraction(params, ROW_COUNT, int(LABELS.sum()))
    sampler = RowSampler(
        dataset, targets, params, fraction, feature_sampler.max_block_count, ThreadPool()
    )
    for round_index in range(round_count):
        feature_sample = feature_sampler.draw_sample(round_index)
        sample = sampler.draw_sample(scores, feature_sample, round_index)
        is_used = feature_sample.bin_counts.ravel() > 0
        columns = feature_sample.source_columns.ravel()[is_used]
        bins = np.hstack(sample.bundled_bins[:, : sample.row_count])[:, is_used]
        digit_columns = [np.argmax(columns % 3 == digit) for digit in range(3)]
        rows = (bins[:, digit_columns] - 1) @ np.array([1, 100, 10_000])
        assert len(set(columns)) == round(params.feature_fraction * dataset.n_features)
        assert (bins == dataset.bundled_bins[:, rows][columns].T).all()
        stats = sample.row_stats[0, : sample.row_count]
        gradients = stats[:, Lane.GRADIENT] * sample.gradient_unit
        yield rows, gradients, stats[:, Lane.HESSIAN] * sample.hessian_unit


def test_feature_sampling_does_not_change_sampled_rows(dataset):
    [expected] = iter_samples(dataset)
    [actual] = iter_samples(dataset, feature_fraction=0.75)
    np.testing.assert_equal(actual, expected)


def test_unsampled_gradients_match_reference(dataset):
    [(rows, gradients, hessians)] = iter_samples(dataset, data_sample_strategy="bagging")
    assert (rows == np.arange(ROW_COUNT)).all()
    np.testing.assert_allclose(gradients, GRADIENTS, rtol=1e-5, atol=abs(GRADIENTS).sum() / 2**30)
    np.testing.assert_allclose(hessians, HESSIANS, rtol=1e-5, atol=HESSIANS.sum() / 2**30)


def test_classic_goss_keeps_top_rows_and_reweights_the_others(dataset):
    [(rows, gradients, _)] = iter_samples(dataset, top_rate=0.2, other_rate=0.1)
    assert len(rows) / ROW_COUNT == pytest.approx(0.3, abs=0.01)
    assert np.isin(np.argsort(-abs(GRADIENTS))[: int(0.19 * ROW_COUNT)], rows).all()
    weights = gradients / GRADIENTS[rows]
    assert np.median(weights[weights > 2]) == pytest.approx((1 - 0.2) / 0.1, rel=0.01)


def test_tied_gradients_do_not_increase_sample_size(dataset):
    targets = Targets(LABELS, WEIGHTS[:0], positive_weight=np.float32(1))
    scores = np.full_like(SCORES, -6)
    [(rows, *_)] = iter_samples(dataset, scores=scores, targets=targets, top_rate=0.2)
    assert len(rows) / ROW_COUNT == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize("params", [{}, {"top_rate": 0.05, "other_rate": 0.05}])
def test_goss_keeps_every_positive_and_is_unbiased(dataset, params):
    quartile = np.argsort(np.argsort(SCORES)) * 4 // ROW_COUNT
    sums = []
    for rows, _, hessians in iter_samples(dataset, 30, **params):
        assert LABELS[rows].sum() == LABELS.sum()
        assert len(rows) < ROW_COUNT / 3
        sums.append(np.bincount(quartile[rows], hessians))
    np.testing.assert_allclose(np.mean(sums, axis=0), np.bincount(quartile, HESSIANS), rtol=0.02)


def test_bag_lasts_bagging_freq_rounds_and_goss_samples_within_it(dataset):
    bagging = {"bagging_fraction": 0.6, "bagging_freq": 2}
    samples = iter_samples(dataset, 3, data_sample_strategy="bagging", **bagging)
    bags = [set(rows) for rows, *_ in samples]
    assert bags[0] == bags[1] != bags[2]
    assert len(bags[0]) / ROW_COUNT == pytest.approx(0.6, abs=0.01)
    [(rows, *_)] = iter_samples(dataset, top_rate=0.2, **bagging)
    assert set(rows) < bags[0]


def test_extreme_scores_give_finite_gradients(dataset):
    scores = np.where(SCORES > -7, np.float32(3e38), np.float32(-3e38))
    [(_, gradients, hessians)] = iter_samples(dataset, scores=scores)
    assert np.isfinite(gradients).all()
    assert (hessians >= 0).all()


def test_small_or_balanced_data_is_not_sampled():
    assert compute_sample_fraction(Params(), 4000, 60) == 1
    assert compute_sample_fraction(Params(), 30_000, 60) == pytest.approx(1 / 3)
    assert compute_sample_fraction(Params(), 10**7, 3 * 10**6) == 1
    assert compute_sample_fraction(Params(), 10**7, 20_000) < 0.1
