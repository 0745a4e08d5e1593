"""The reference distributions that a model stores, against which `score` measures drift.

They describe the validation period. It has the latest rows that the model was trained on, and the
windows of its features are complete. The aliases are keys of the model file.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from pydantic import ConfigDict, Field, NonNegativeFloat, model_validator

from amlscore.core.settings import Settings
from amlscore.features.catalog.feature import Feature

DRIFT_SAMPLE_SIZE = 20_000

_MAX_MONITORED_FEATURES = 50
_DECILES = np.arange(1, 10) / 10
_SCORE_QUANTILES = np.append(_DECILES, [0.99, 0.999])  # alerts come from the upper tail
_MIN_CATEGORY_FRACTION = 0.02


def _declare_key(key: str, **options: Any) -> Any:
    """Return a pydantic field that the model file stores under `key`."""
    return Field(validation_alias=key, serialization_alias=key, **options)


class _StoredProfile(Settings):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class Distribution(_StoredProfile):
    """The fraction of rows in each bin of a histogram. The last bin is for missing values.

    A numeric feature has a bin up to each of `edges` (inclusive) and one above the last. For a
    categorical feature, `edges` are the frequent codes, with a bin for each and one for the rest.
    """

    edges: tuple[float, ...] = _declare_key("cuts")
    fractions: tuple[NonNegativeFloat, ...] = _declare_key("shares")
    is_categorical: bool = _declare_key("categorical", default=False)

    @model_validator(mode="after")
    def validate_bin_count(self) -> Self:
        expected_count = len(self.edges) + 2
        if len(self.fractions) != expected_count:
            raise ValueError(f"shares has {len(self.fractions)} values, expected {expected_count}")
        return self

    def compute_bin_fractions(self, values: np.ndarray) -> np.ndarray:
        """Return the fraction of `values` in each bin, with shape `(len(edges) + 2,)`."""
        return _compute_bin_fractions(np.sort(values), np.array(self.edges), self.is_categorical)


class FeatureProfile(_StoredProfile):
    feature_index: int = _declare_key("column")  # in the feature catalog
    name: str = _declare_key("name")
    importance: NonNegativeFloat = _declare_key("importance")  # fraction of the forest's gain
    distribution: Distribution = _declare_key("distribution")
    # 0 for a numeric feature. A code >= `category_count` is a category unknown to the model.
    category_count: int = _declare_key("levels", default=0)
    unseen_fraction: float = _declare_key("unseen", default=0.0)


class Profile(_StoredProfile):
    score: Distribution = _declare_key("score")
    features: tuple[FeatureProfile, ...] = _declare_key("features")
    # The median row count of each weekday, Monday first. None without timestamps.
    rows_by_weekday: tuple[float, ...] | None = _declare_key(
        "rows_by_weekday", min_length=7, max_length=7
    )

    @property
    def columns(self) -> list[int]:
        """The ascending catalog indices of the monitored features."""
        return sorted(feature.feature_index for feature in self.features)


def sample_rows(row_count: int, size: int = DRIFT_SAMPLE_SIZE) -> np.ndarray:
    """Return the sorted indices of a seeded sample of at most `size` of `row_count` rows."""
    generator = np.random.default_rng(0)
    return np.sort(generator.choice(row_count, min(row_count, size), replace=False))


def build_profile(
    features: Sequence[Feature],
    gain: np.ndarray,
    matrix: np.ndarray,
    scores: np.ndarray,
    rows_by_weekday: tuple[float, ...] | None,
) -> Profile:
    """Return the distributions of the score and of the most important `features`.

    `gain` is the importance of each feature. `matrix`, with shape `(rows, len(features))`, and
    `scores` are samples of the reference period. `rows_by_weekday` is stored unchanged.
    """
    # Calendar features are excluded: a single day always differs from a whole period in them.
    used_indices = [
        index
        for index in np.argsort(-gain, kind="stable").tolist()
        if gain[index] > 0 and not features[index].calendar
    ]
    monitored_indices = used_indices[:_MAX_MONITORED_FEATURES] + [
        index for index in used_indices[_MAX_MONITORED_FEATURES:] if features[index].categorical
    ]
    return Profile(
        score=_build_distribution(scores, _SCORE_QUANTILES),
        features=tuple(
            _profile_feature(index, features[index], gain[index] / gain.sum(), matrix[:, index])
            for index in monitored_indices
        ),
        rows_by_weekday=rows_by_weekday,
    )


def compute_median_by_weekday(days: np.ndarray, row_counts: np.ndarray) -> tuple[float, ...]:
    """Return the median of `row_counts` for each weekday of `days`, Monday first.

    A weekday that is absent from `days` gets the lowest median.
    """
    weekdays = (days.astype("datetime64[D]").astype(np.int64) + 3) % 7  # day 0 was a Thursday
    medians = {
        weekday: float(np.median(row_counts[weekdays == weekday]))
        for weekday in set(weekdays.tolist())
    }
    return tuple(medians.get(weekday, min(medians.values())) for weekday in range(7))


def compute_unseen_fraction(codes: np.ndarray, category_count: int) -> float:
    """Return the fraction of `codes` that are >= `category_count`, or 0 for a numeric feature."""
    return float(np.mean(codes >= category_count)) if category_count else 0.0


def _profile_feature(
    feature_index: int, feature: Feature, importance: float, values: np.ndarray
) -> FeatureProfile:
    if feature.categorical:
        category_count = len(feature.categories)
        distribution = _build_distribution(values, quantiles=None)
    else:
        category_count = 0
        distribution = _build_distribution(values, _DECILES)
    return FeatureProfile(
        feature_index=feature_index,
        name=feature.name,
        importance=round(float(importance), 6),
        distribution=distribution,
        category_count=category_count,
        unseen_fraction=compute_unseen_fraction(values, category_count),
    )


def _build_distribution(values: np.ndarray, quantiles: np.ndarray | None) -> Distribution:
    """Bin `values` at `quantiles`. If `quantiles` is None, the values are category codes."""
    sorted_values = np.sort(values)
    finite_values = sorted_values[np.isfinite(sorted_values)]
    if quantiles is None:
        codes, counts = np.unique(finite_values, return_counts=True)
        edges = codes[counts >= _MIN_CATEGORY_FRACTION * len(values)]
    elif len(finite_values):
        edges = np.unique(finite_values[(quantiles * len(finite_values)).astype(int)])
    else:
        edges = finite_values
    is_categorical = quantiles is None
    fractions = _compute_bin_fractions(sorted_values, edges, is_categorical).round(6)
    return Distribution(
        edges=edges.tolist(), fractions=fractions.tolist(), is_categorical=is_categorical
    )


def _compute_bin_fractions(
    sorted_values: np.ndarray, edges: np.ndarray, is_categorical: bool
) -> np.ndarray:
    present_count = sorted_values.searchsorted(np.inf, "right")  # NaN sorts last
    cumulative_counts = sorted_values.searchsorted(edges, "right")
    if is_categorical:
        counts = cumulative_counts - sorted_values.searchsorted(edges)
    else:
        counts = np.diff(cumulative_counts, prepend=0)
    other_count = present_count - counts.sum()
    missing_count = len(sorted_values) - present_count
    return np.append(counts, [other_count, missing_count]) / len(sorted_values)
