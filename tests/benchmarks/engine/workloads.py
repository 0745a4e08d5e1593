"""Synthetic matrices for timing the engine without real features."""

import numpy as np
from scipy import sparse

_FACTOR_COUNT = 10
_CATEGORY_COUNT = 98


def dense(row_count, column_count=96, seed=0):
    """Return noisy functions of a few latent factors, and labels with 0.3% positives."""
    rng = np.random.default_rng(seed)
    features, risk = _generate_features_and_risk(row_count, column_count, rng)
    return np.ascontiguousarray(features), _draw_labels(risk, rng)


def wide(row_count, column_count=2000, seed=0):
    """Return 40 dense columns and one-hot groups, in which a few categories raise the risk."""
    rng = np.random.default_rng(seed)
    features, risk = _generate_features_and_risk(row_count, 40, rng)
    groups = [sparse.csc_matrix(features)]
    for _ in range((column_count - 40) // _CATEGORY_COUNT):
        category = (_CATEGORY_COUNT * rng.random(row_count) ** 1.8).astype(int)
        risk += np.isin(category, rng.choice(_CATEGORY_COUNT, 5))
        indicators = np.ones(row_count, np.float32), category, np.arange(row_count + 1)
        groups.append(sparse.csr_matrix(indicators, (row_count, _CATEGORY_COUNT)).tocsc())
    return sparse.hstack(groups, "csc"), _draw_labels(risk, rng)


def _generate_features_and_risk(row_count, column_count, rng):
    factors = rng.standard_normal((_FACTOR_COUNT, row_count), np.float32)
    features = np.empty((column_count, row_count), np.float32)
    for column, feature in enumerate(features):
        feature[:] = factors[column % _FACTOR_COUNT] + 0.7 * rng.standard_normal(
            row_count, np.float32
        )
        match rng.integers(4):
            case 0:  # a count
                feature[:] = np.floor(2**feature)
            case 1:  # a sum of money
                feature[:] = 300 * 5**feature
            case 2:  # a count that is mostly zero
                feature[:] = np.ceil(3 * feature - 4.5).clip(0)
            case 3:  # a ratio with missing values
                feature[feature < -0.6] = np.nan
    a, b, c, d, e, f = factors[:6]
    return features.T, 2 * a.clip(0) * b.clip(0) + 1.5 * c + 2 * (d > 1) * np.abs(e) - 2 * (
        f < -1
    ) * a


def _draw_labels(risk, rng):
    noisy_risk = risk + rng.gumbel(size=len(risk))
    return (noisy_risk >= np.quantile(noisy_risk, 0.997)).astype(np.float32)
