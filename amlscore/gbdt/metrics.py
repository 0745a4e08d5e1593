"""AUC, average precision and log loss, as scikit-learn defines them.

In each function, `y` holds the labels 0 and 1, and `scores` and the optional row weights `weight`
are vectors of the same length.
"""

from typing import Any

import numpy as np

from amlscore.core.thread_pool import ThreadPool
from amlscore.gbdt.data.validation import as_labels, as_vector, as_weights
from amlscore.gbdt.evaluator import MetricEvaluator, RankStatistics, compute_weighted_mean


def auc(y: Any, scores: Any, weight: Any = None) -> float:
    """Return the probability that a positive scores above a negative. Ties count as half."""
    return _rank_scores(y, scores, weight).compute_auc()


def average_precision(y: Any, scores: Any, weight: Any = None) -> float:
    """Return the mean, over the positives, of the precision among rows that score as high."""
    return _rank_scores(y, scores, weight).compute_average_precision()


def log_loss(y: Any, scores: Any, weight: Any = None) -> float:
    """Return the mean log loss of the probabilities `scores`, clipped to [eps, 1 - eps]."""
    probabilities = as_vector(scores, np.size(y), "scores")
    labels = as_labels(y, len(probabilities), "y")
    weights = as_weights(weight, len(probabilities), "weight")
    if not len(probabilities) or not ((probabilities >= 0) & (probabilities <= 1)).all():
        raise ValueError("scores must be a non-empty vector of probabilities in [0, 1].")
    epsilon = np.finfo(probabilities.dtype).eps
    likelihoods = np.where(labels, probabilities, 1 - probabilities).clip(epsilon, 1 - epsilon)
    return compute_weighted_mean(-np.log(likelihoods, dtype=float), weights)


def _rank_scores(y: Any, scores: Any, weight: Any) -> RankStatistics:
    values = as_vector(scores, np.size(y), "scores").astype(float)
    if not np.isfinite(values).all():
        index = np.isfinite(values).argmin()
        raise ValueError(f"scores[{index}] is {values[index]}, expected a finite value.")
    labels = as_labels(y, len(values), "y")
    weights = as_weights(weight, len(values), "weight")
    return MetricEvaluator(labels, weights, ThreadPool(), "y").rank_scores(values)
