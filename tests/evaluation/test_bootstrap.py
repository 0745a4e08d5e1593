import numpy as np
import pytest

from amlscore.evaluation.bootstrap import BootstrapUnits, estimate_difference, estimate_proportions


def estimate_recall(case_ids, is_detected):
    units = BootstrapUnits(case_ids, is_detected.astype(float), np.ones(len(case_ids)))
    return estimate_proportions(units, np.ones(1))[0]


def test_repeating_the_rows_of_each_case_does_not_narrow_the_interval():
    case_ids = np.arange(40)
    is_detected = case_ids % 4 > 0
    original = estimate_recall(case_ids, is_detected)
    repeated = estimate_recall(case_ids.repeat(50), is_detected.repeat(50))
    assert (original.low, original.high) == (repeated.low, repeated.high)
    assert original.high - original.low > 0.2


@pytest.mark.parametrize("case_count", [60, 1_000])
def test_interval_coverage_is_about_95_percent(case_count):
    generator = np.random.default_rng(0)
    covered_count = 0
    for _ in range(200):
        sizes = generator.integers(1, 8, case_count)
        is_detected = generator.random(case_count) < 0.7
        estimate = estimate_recall(np.arange(case_count).repeat(sizes), is_detected.repeat(sizes))
        covered_count += estimate.low <= 0.7 <= estimate.high
    assert 180 <= covered_count <= 198


def test_perfect_recall_has_the_exact_binomial_lower_bound():
    estimate = estimate_recall(np.arange(10), np.ones(10))
    assert (estimate.low, estimate.high) == (pytest.approx(0.6915, abs=1e-4), 1)


def test_difference_uses_paired_resamples():
    case_ids = np.arange(200)
    difference = estimate_difference(case_ids, case_ids < 100, case_ids < 110)
    assert difference.value == 0.05
    assert 0 < difference.low < 0.05 < difference.high < 0.1
