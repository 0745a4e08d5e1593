import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn_metrics

from amlscore.core.thread_pool import ThreadPool
from amlscore.gbdt import metrics
from amlscore.gbdt.evaluator import MetricEvaluator

SCORE_TRANSFORMS = {
    "smooth": lambda z: z,
    "tied": np.round,
    "constant": np.zeros_like,
    "skewed": lambda z: np.exp(40 * z),
    "huge": lambda z: z / abs(z).max() * 1.7e308,
    "tiny": lambda z: z * 1e-320,
    "far from zero": lambda z: 1e15 + np.round(z),
    "identical large scores": lambda z: np.where(z > -9, 1e300, z),
}


def make_inputs(seed, row_count, weighted):
    rng = np.random.default_rng(seed)
    y = np.append([0, 1], rng.random(row_count) < rng.random())
    weights = np.append([1, 1], rng.choice([0, 0.3, 5], row_count)) if weighted else None
    return y, rng.normal(y), weights


@pytest.mark.filterwarnings("ignore::RuntimeWarning:(sklearn|numpy)")
@pytest.mark.parametrize("transform", SCORE_TRANSFORMS)
@given(st.integers(0, 1000), st.sampled_from([0, 5, 300, 3000]), st.booleans())
def test_ranking_metrics_match_sklearn(transform, seed, row_count, weighted):
    y, raw_scores, weights = make_inputs(seed, row_count, weighted)
    scores = SCORE_TRANSFORMS[transform](raw_scores)
    expected = sklearn_metrics.roc_auc_score(y, scores, sample_weight=weights)
    assert metrics.auc(y, scores, weights) == pytest.approx(expected, abs=1e-12)
    expected = sklearn_metrics.average_precision_score(y, scores, sample_weight=weights)
    assert metrics.average_precision(y, scores, weights) == pytest.approx(expected, abs=1e-12)


@given(st.integers(0, 1000), st.booleans())
def test_log_loss_matches_sklearn(seed, weighted):
    y, raw_scores, weights = make_inputs(seed, 100, weighted)
    probabilities = raw_scores.clip(0, 1)
    expected = sklearn_metrics.log_loss(y, probabilities, sample_weight=weights)
    assert metrics.log_loss(y, probabilities, weights) == pytest.approx(expected, rel=1e-12)


def make_evaluator(y, weights):
    weights = np.empty(0) if weights is None else weights.astype(float)
    return MetricEvaluator(y.astype(np.uint8), weights, ThreadPool(), "y")


@given(st.integers(0, 1000), st.sampled_from([0, 50_000]), st.booleans(), st.sampled_from([1, 8]))
def test_approximate_log_loss_matches_exact_log_loss(seed, row_count, weighted, scale):
    y, raw_scores, weights = make_inputs(seed, row_count, weighted)
    evaluator = make_evaluator(y, weights)
    expected = evaluator.compute_log_loss(scale * raw_scores)
    assert evaluator.approximate_log_loss(scale * raw_scores) == pytest.approx(expected, rel=1e-5)


def test_auc_standard_error_matches_spread_over_samples():
    rng = np.random.default_rng(0)
    y = np.arange(2000) < 40
    rankings = [make_evaluator(y, None).rank_scores(rng.normal(1.0 * y)) for _ in range(300)]
    estimate = np.mean([ranking.compute_auc_standard_error() for ranking in rankings])
    assert estimate == pytest.approx(
        np.std([ranking.compute_auc() for ranking in rankings]), rel=0.15
    )


@pytest.mark.parametrize(
    ("metric", "y", "scores", "message"),
    [
        (metrics.auc, [1, 1], [0.1, 0.2], "both classes"),
        (metrics.auc, [0, 1], [0.1, np.nan], "finite"),
        (metrics.average_precision, [0, 1], [0.1], r"expected \(2,\)"),
        (metrics.log_loss, [0, 1], [0.1, 2], "probabilities"),
    ],
)
def test_invalid_metric_input_raises(metric, y, scores, message):
    with pytest.raises(ValueError, match=message):
        metric(y, scores)
