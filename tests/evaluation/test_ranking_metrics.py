import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from amlscore.evaluation.ranking_metrics import Ranking


@st.composite
def draw_samples(draw):
    """Draw scores with many ties or none, and labels of both classes and unknown ones."""
    generator = np.random.default_rng(draw(st.integers(0, 2**32)))
    labels = np.r_[0, 1, generator.choice([0, 0, 0, 1, -1], draw(st.integers(0, 600)))]
    scores = (generator.random(len(labels)) + 0.3 * labels).clip(0, 1)
    return scores.round(draw(st.sampled_from([0, 1, 9]))), labels


def drop_unknown(scores, labels):
    return scores[labels >= 0], labels[labels >= 0]


@given(draw_samples(), st.sampled_from([0, 0.3, 0.5, 1, 2]))
def test_metrics_match_scikit_learn(sample, threshold):
    scores, labels = drop_unknown(*sample)
    expected = {
        "rows": len(labels),
        "positives": labels.sum(),
        "flagged": (scores >= threshold).sum(),
        "auc": metrics.roc_auc_score(labels, scores),
        "average_precision": metrics.average_precision_score(labels, scores),
        "precision": metrics.precision_score(labels, scores >= threshold, zero_division=0),
        "recall": metrics.recall_score(labels, scores >= threshold),
    }
    actual = Ranking(*sample).compute_metrics(threshold)
    assert actual.to_dict() == pytest.approx(expected, abs=1e-12)


@given(draw_samples())
def test_curves_match_scikit_learn(sample):
    scores, labels = drop_unknown(*sample)
    ranking = Ranking(*sample)
    curves = ranking.compute_curves()
    precision, recall, thresholds = metrics.precision_recall_curve(labels, scores)
    for actual in (curves, ranking.compute_precision_recall()):
        indices = thresholds.searchsorted(actual.thresholds)
        assert actual.precision == pytest.approx(precision[indices])
        assert actual.recall == pytest.approx(recall[indices])
    false_positive_rate, _, thresholds = metrics.roc_curve(labels, scores, drop_intermediate=False)
    indices = (-thresholds).searchsorted(np.negative(curves.thresholds))
    assert curves.false_positive_rate == pytest.approx(false_positive_rate[indices])
    assert curves.recall[-1] == curves.false_positive_rate[-1] == 1


@given(draw_samples())
def test_reliability_bins_count_each_labeled_sample_once(sample):
    scores, labels = drop_unknown(*sample)
    bins = Ranking(*sample).compute_reliability()
    assert sum(item.sample_count for item in bins) == len(labels)
    for item in bins:
        is_in_bin = (scores >= item.low) & ((scores < item.high) | (item.high == 1))
        assert item.observed_count == labels[is_in_bin].sum()
        assert item.expected_count == pytest.approx(scores[is_in_bin].sum())


def test_metrics_are_none_without_positives():
    actual = Ranking(np.array([0.1, 0.7]), np.zeros(2)).compute_metrics(0.5)
    assert (actual.auc, actual.average_precision, actual.recall) == (None, None, None)
