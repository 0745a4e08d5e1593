import json
from types import SimpleNamespace

import numpy as np
import pytest

from amlscore.evaluation.drift import measure_drift
from amlscore.evaluation.reference_profile import Profile, build_profile, compute_median_by_weekday
from amlscore.evaluation.settings import MonitoringSettings

COLUMNS = AMOUNT, MINOR, TYPE, WEEKDAY, UNUSED = range(5)
FEATURES = [
    SimpleNamespace(
        name=name, categorical=name == "type", categories="abc", calendar=name == "weekday"
    )
    for name in ("amount", "minor", "type", "weekday", "unused")
]


def generate_sample(row_count=5_000, seed=1):
    generator = np.random.default_rng(seed)
    matrix = generator.normal(size=(row_count, len(FEATURES))).astype(np.float32)
    matrix[:, TYPE] = generator.integers(3, size=row_count)
    return matrix, generator.beta(0.2, 20, row_count)


@pytest.fixture(scope="module")
def measure_sample():
    original = build_profile(
        FEATURES, np.array([70.0, 1, 9, 20, 0]), *generate_sample(seed=0), None
    )
    profile = Profile.model_validate_json(original.model_dump_json())
    return lambda matrix, scores: measure_drift(
        profile, COLUMNS, matrix, scores, MonitoringSettings()
    )


def test_same_population_does_not_drift(measure_sample):
    drift = measure_sample(*generate_sample())
    assert max(drift.score_psi, drift.feature_psi) < 0.02
    assert json.loads(json.dumps(drift.summarize()))["warnings"] == []


def test_psi_matches_reference_over_deciles(measure_sample):
    reference_values = generate_sample(seed=0)[0][:, AMOUNT]
    matrix, scores = generate_sample()
    matrix[:, AMOUNT] += 1
    edges = np.r_[-np.inf, np.quantile(reference_values, np.arange(1, 10) / 10), np.inf]
    fractions = np.histogram(matrix[:, AMOUNT], edges)[0] / len(matrix)
    expected = ((fractions - 0.1) * np.log(fractions / 0.1)).sum()
    drift = measure_sample(matrix, scores)
    assert drift.features[0].psi == pytest.approx(expected, rel=0.01)
    assert "largest contributions are from amount" in drift.warnings[0]


@pytest.mark.parametrize("column", [MINOR, WEEKDAY, UNUSED])
def test_unimportant_and_calendar_features_cause_no_warning(measure_sample, column):
    matrix, scores = generate_sample()
    matrix[:, column] += 2
    assert measure_sample(matrix, scores).warnings == []


@pytest.mark.parametrize(
    ("column", "value", "expected_text"),
    [
        (MINOR, np.nan, "missing more often in minor (30%"),
        (TYPE, 3, "unseen in training in type (30%"),
    ],
)
def test_warning_names_missing_values_and_unseen_categories(
    measure_sample, column, value, expected_text
):
    matrix, scores = generate_sample()
    matrix[:1_500, column] = value
    assert expected_text in measure_sample(matrix, scores).warnings[-1]


def test_score_drift_is_reported_only_with_enough_rows(measure_sample):
    matrix, scores = generate_sample()
    assert "score distribution differs" in measure_sample(matrix, scores**0.3).warnings[0]
    assert measure_sample(matrix[:1], scores[:1]).warnings == []


def test_median_row_count_by_weekday():
    days = np.arange("2025-01-06", "2025-01-27", dtype="datetime64[D]")  # from a Monday
    row_counts = np.tile([10, 11, 12, 13, 14, 2, 0], 3)
    row_counts[0] = 900
    assert compute_median_by_weekday(days, row_counts) == (10, 11, 12, 13, 14, 2, 0)
    assert compute_median_by_weekday(days[1:3], row_counts[1:3]) == (11, 11, 12, 11, 11, 11, 11)
