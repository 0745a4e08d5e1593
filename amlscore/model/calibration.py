"""Raw log-odds to probabilities: Platt scaling, kept strictly increasing.

Class weights and sampling shift the forest's log-odds, and early stopping shrinks them. A slope and
an intercept undo both, and two parameters can be fitted on very few positives. Isotonic regression
cannot, and its flat steps would tie the highest scores, which investigators need ranked.
"""

import math

import numpy as np
from pydantic import Field

from amlscore.core.settings import Settings
from amlscore.gbdt import apply_sigmoid

_BIN_COUNT = 4096
_MIN_SLOPE = 0.01  # per standard deviation of the raw scores
_MAX_NEWTON_STEPS = 100
# Outside these log-odds the scale is compressed, because float64 would round to exactly 0 or 1.
_MIN_LINEAR_LOG_ODDS = -600.0
_MAX_LINEAR_LOG_ODDS = 16.0
_COMPRESSED_RANGE = 4.0


class Calibration(Settings):
    """The field names are keys of the model file."""

    slope: float = Field(default=1.0, gt=0)
    intercept: float = 0.0

    def compute_probabilities(self, raw_scores: np.ndarray) -> np.ndarray:
        """Each result depends only on its own raw score, and is the same on any processor."""
        scores = np.multiply(raw_scores, self.slope, dtype=np.float64)
        scores += self.intercept
        outliers = np.flatnonzero((scores > _MAX_LINEAR_LOG_ODDS) | (scores < _MIN_LINEAR_LOG_ODDS))
        bounds = scores[outliers].clip(_MIN_LINEAR_LOG_ODDS, _MAX_LINEAR_LOG_ODDS)
        excess = scores[outliers] - bounds
        scores[outliers] = bounds + _COMPRESSED_RANGE * excess / (_COMPRESSED_RANGE + abs(excess))
        apply_sigmoid(scores)
        return scores


def fit_calibration(raw_scores: np.ndarray, labels: np.ndarray) -> Calibration:
    """Fit to `raw_scores` and `labels` (0 or 1), which must be neither weighted nor sampled."""
    bin_scores, positives, negatives = _build_histogram(raw_scores, labels == 1)
    counts = positives + negatives
    # Platt's targets, slightly inside 0 and 1, keep the slope finite if the classes are separable.
    targets = positives * (positives.sum() + 1) / (positives.sum() + 2)
    targets += negatives / (negatives.sum() + 2)
    mean = np.average(bin_scores, weights=counts)
    deviation = 1.0
    slope = _MIN_SLOPE
    intercept = math.log(targets.sum() / (counts - targets).sum())
    if len(bin_scores) > 1:
        deviation = math.sqrt(np.average((bin_scores - mean) ** 2, weights=counts))
        design = np.column_stack([(bin_scores - mean) / deviation, np.ones_like(bin_scores)])
        coefficients = _fit_logistic_regression(design, targets, counts, np.array([0.0, intercept]))
        if coefficients[0] > _MIN_SLOPE:
            slope, intercept = coefficients
    # Rounding removes the last bits of the fit, which depend on the processor's exp and log.
    slope = float(f"{slope / deviation:.6g}")
    return Calibration(slope=slope, intercept=round(float(intercept - slope * mean), 5))


def _build_histogram(
    raw_scores: np.ndarray, is_positive: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the center, the positive count and the negative count of each non-empty bin."""
    min_score = float(raw_scores.min())
    width = (float(raw_scores.max()) - min_score) / (_BIN_COUNT - 1) or 1.0
    bins = np.rint((raw_scores - min_score) / width).astype(np.intp)
    counts = np.bincount(2 * bins + is_positive, minlength=2 * _BIN_COUNT).reshape(_BIN_COUNT, 2)
    used_bins = np.flatnonzero(counts.sum(axis=1))
    negatives, positives = counts[used_bins].T.astype(np.float64)
    return min_score + used_bins * width, positives, negatives


def _fit_logistic_regression(
    design: np.ndarray, targets: np.ndarray, counts: np.ndarray, coefficients: np.ndarray
) -> np.ndarray:
    """Run Newton's method from `coefficients`, halving each step until it lowers the loss."""

    def compute_loss(candidate: np.ndarray) -> float:
        log_odds = design @ candidate
        return float(counts @ np.logaddexp(0, log_odds) - targets @ log_odds)

    for _ in range(_MAX_NEWTON_STEPS):
        probabilities = np.exp(-np.logaddexp(0, -(design @ coefficients)))
        gradient = design.T @ (counts * probabilities - targets)
        hessian = (design.T * (counts * probabilities * (1 - probabilities))) @ design
        step = np.linalg.solve(hessian + 1e-9 * np.eye(len(coefficients)), gradient)
        if np.abs(step).max() < 1e-10:
            break
        max_loss = compute_loss(coefficients) * (1 + 1e-12)  # rounding must not reject a step
        while compute_loss(coefficients - step) > max_loss:
            step /= 2
        coefficients = coefficients - step
    return coefficients
