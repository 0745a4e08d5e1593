import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.calibration import _SigmoidCalibration

from amlscore.model.calibration import Calibration, fit_calibration


def generate_sample(row_count, seed=0):
    generator = np.random.default_rng(seed)
    log_odds = generator.normal(-5, 2.5, row_count)
    return log_odds, (generator.random(row_count) < 1 / (1 + np.exp(-log_odds))).astype(np.int8)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 6.2), (0.01, -7), (3, 0)])
def test_a_shift_or_a_shrinkage_of_the_log_odds_is_undone(scale, shift):
    log_odds, labels = generate_sample(200_000)
    raw = log_odds * scale + shift
    scores = fit_calibration(raw, labels).compute_probabilities(raw)
    assert np.abs(scores - 1 / (1 + np.exp(-log_odds))).max() < 0.01


def test_it_is_scikit_learns_platt_scaling():
    raw, labels = generate_sample(3_000)
    expected = _SigmoidCalibration().fit(raw, labels).predict(raw)
    assert fit_calibration(raw, labels).compute_probabilities(raw) == pytest.approx(
        expected, abs=1e-3
    )


@pytest.mark.parametrize("positives", [1, 5, 500])
@pytest.mark.parametrize("gap", [1e-3, 30])
def test_separated_classes_give_no_certainty_and_no_ties(positives, gap):
    raw = np.r_[np.linspace(-9, -8, 5_000), np.linspace(gap - 8, gap - 7, positives)]
    labels = np.r_[np.zeros(5_000), np.ones(positives)]
    extended_range = np.linspace(raw.min() - 2, raw.max() + 2, 2_000)
    scores = fit_calibration(raw, labels).compute_probabilities(extended_range)
    assert (np.diff(scores) > 0).all()
    assert scores[0] > 0 and scores[-1] < 1


@pytest.mark.parametrize("raw", [np.zeros(1_000), -np.linspace(0, 1, 1_000)])
def test_a_useless_model_gets_the_base_rate_and_keeps_its_order(raw):
    labels = (np.arange(1_000) >= 900).astype(np.int8)
    calibration = fit_calibration(raw, labels)
    assert calibration.slope > 0
    assert calibration.compute_probabilities(raw) == pytest.approx(0.1, abs=0.005)


@given(st.lists(st.floats(-40, 40), min_size=1, max_size=70), st.floats(0.01, 300))
def test_a_rows_score_does_not_depend_on_the_other_rows(raw, slope):
    calibration, raw = Calibration(slope=slope, intercept=-1.5), np.array(raw)
    individual_scores = [
        calibration.compute_probabilities(raw[[row]])[0] for row in range(len(raw))
    ]
    assert calibration.compute_probabilities(raw).tolist() == individual_scores
    assert all(0 < score < 1 for score in individual_scores)
