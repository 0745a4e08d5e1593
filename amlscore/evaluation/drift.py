"""Drift of a run's scores and features from the model's reference profile."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from amlscore.evaluation.record import Record
from amlscore.evaluation.reference_profile import FeatureProfile, Profile, compute_unseen_fraction
from amlscore.evaluation.settings import MonitoringSettings

type DriftLimit = Literal["psi", "missing", "unseen"]

# With fewer rows, sampling noise alone exceeds the limits, so they are not applied.
_MIN_ROW_COUNT = 200
# Replaces the fraction of an empty bin, whose logarithm is infinite.
_MIN_BIN_FRACTION = 1e-4
_MAX_NAMES_IN_WARNING = 3


class FeatureDrift(Record):
    name: str
    importance: float
    psi: float
    missing_fraction: float = Field(serialization_alias="missing")
    reference_missing_fraction: float = Field(serialization_alias="missing_before")
    unseen_fraction: float | None = Field(serialization_alias="unseen")  # None if numeric
    reference_unseen_fraction: float = Field(serialization_alias="unseen_before")
    exceeded_limits: list[DriftLimit] = Field(serialization_alias="past")


class ScoreBins(Record):
    """The fraction of scores in each bin, in the reference period and in this run."""

    edges: list[float] = Field(serialization_alias="cuts")
    reference_fractions: list[float] = Field(serialization_alias="before")
    current_fractions: list[float] = Field(serialization_alias="now")


class Drift(Record):
    row_count: int = Field(serialization_alias="rows")
    has_enough_rows: bool = Field(serialization_alias="judged")
    score_psi: float
    feature_psi: float  # the mean over the features, weighted by importance
    limits: dict[str, float]
    score_bins: ScoreBins
    features: list[FeatureDrift]  # in descending order of their contribution to `feature_psi`
    warnings: list[str]

    def summarize(self) -> dict[str, Any]:
        """Return the `drift` object of the manifest."""
        return self.to_dict()


def measure_drift(
    profile: Profile,
    columns: Sequence[int] | np.ndarray,
    matrix: np.ndarray,
    scores: np.ndarray,
    settings: MonitoringSettings,
) -> Drift:
    """Compare a non-empty sample of rows with `profile`, under the limits in `settings`.

    `matrix` has shape `(len(scores), len(columns))`, and `columns` are its catalog indices.
    """
    matrix_indices = {int(feature_index): index for index, feature_index in enumerate(columns)}
    features = [
        _measure_feature(reference, matrix[:, matrix_indices[reference.feature_index]], settings)
        for reference in profile.features
    ]
    features.sort(key=lambda feature: -feature.importance * feature.psi)
    total_importance = sum(feature.importance for feature in features)
    weighted_psi = sum(feature.importance * feature.psi for feature in features)
    feature_psi = weighted_psi / total_importance if total_importance else 0.0
    reference_fractions = np.array(profile.score.fractions)
    current_fractions = profile.score.compute_bin_fractions(scores)
    score_psi = _compute_psi(reference_fractions, current_fractions)
    has_enough_rows = len(scores) >= _MIN_ROW_COUNT
    warnings = _build_warnings(score_psi, feature_psi, features, settings)
    return Drift(
        row_count=len(scores),
        has_enough_rows=has_enough_rows,
        score_psi=score_psi,
        feature_psi=round(feature_psi, 6),
        limits=settings.model_dump(exclude={"low_volume"}),
        # A score is never missing, so the last bin is omitted.
        score_bins=ScoreBins(
            edges=list(profile.score.edges),
            reference_fractions=reference_fractions[:-1].tolist(),
            current_fractions=current_fractions[:-1].round(6).tolist(),
        ),
        features=features,
        warnings=warnings if has_enough_rows else [],
    )


def _compute_psi(reference_fractions: np.ndarray, current_fractions: np.ndarray) -> float:
    """Return the population stability index of two histograms with the same bins."""
    reference = np.maximum(reference_fractions, _MIN_BIN_FRACTION)
    current = np.maximum(current_fractions, _MIN_BIN_FRACTION)
    return round(float(np.sum((current - reference) * np.log(current / reference))), 6)


def _measure_feature(
    reference: FeatureProfile, values: np.ndarray, settings: MonitoringSettings
) -> FeatureDrift:
    reference_fractions = np.array(reference.distribution.fractions)
    current_fractions = reference.distribution.compute_bin_fractions(values)
    psi = _compute_psi(reference_fractions, current_fractions)
    unseen_fraction = compute_unseen_fraction(values, reference.category_count)
    exceeded_limits: list[DriftLimit] = []
    if len(values) >= _MIN_ROW_COUNT:
        if psi > settings.feature_psi:
            exceeded_limits.append("psi")
        if current_fractions[-1] - reference_fractions[-1] > settings.missing_rise:
            exceeded_limits.append("missing")
        if unseen_fraction - reference.unseen_fraction > settings.unseen_rise:
            exceeded_limits.append("unseen")
    return FeatureDrift(
        name=reference.name,
        importance=reference.importance,
        psi=psi,
        missing_fraction=round(float(current_fractions[-1]), 6),
        reference_missing_fraction=float(reference_fractions[-1]),
        unseen_fraction=round(unseen_fraction, 6) if reference.category_count else None,
        reference_unseen_fraction=reference.unseen_fraction,
        exceeded_limits=exceeded_limits,
    )


def _build_warnings(
    score_psi: float, feature_psi: float, features: list[FeatureDrift], settings: MonitoringSettings
) -> list[str]:
    warnings = []
    if score_psi > settings.score_psi:
        warnings.append(
            f"Drift: the score distribution differs from training (PSI {score_psi:.2f}; "
            f"monitoring.score_psi is {settings.score_psi:g})."
        )
    if feature_psi > settings.feature_psi:
        names = ", ".join(feature.name for feature in features[:_MAX_NAMES_IN_WARNING])
        warnings.append(
            "Drift: the feature distributions differ from training (weighted PSI "
            f"{feature_psi:.2f}; monitoring.feature_psi is {settings.feature_psi:g}). "
            f"The largest contributions are from {names}."
        )
    missing = [
        f"{feature.name} ({feature.missing_fraction:.0%} of rows, up from "
        f"{feature.reference_missing_fraction:.0%})"
        for feature in features
        if "missing" in feature.exceeded_limits
    ]
    if missing:
        warnings.append(f"Drift: values are missing more often in {_format_names(missing)}.")
    unseen = [
        f"{feature.name} ({feature.unseen_fraction:.0%} of rows)"
        for feature in features
        if "unseen" in feature.exceeded_limits
    ]
    if unseen:
        warnings.append(
            f"Drift: there are categories unseen in training in {_format_names(unseen)}."
        )
    return warnings


def _format_names(names: list[str]) -> str:
    text = ", ".join(names[:_MAX_NAMES_IN_WARNING])
    omitted_count = len(names) - _MAX_NAMES_IN_WARNING
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text
