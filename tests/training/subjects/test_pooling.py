import numpy as np
import pytest

from amlscore.model.calibration import Calibration
from amlscore.model.subject_scores import WindowStatistics
from amlscore.training.subjects.pooling import SubjectLabels, fit_subject_scorer, select_candidate
from amlscore.training.subjects.postings import SubjectDays

SUBJECT_COUNT = 2_000
LABELS = SubjectLabels(
    values=(np.arange(SUBJECT_COUNT) < 100).astype(np.int8),
    sampling_weights=np.ones(SUBJECT_COUNT, np.int64),
    selection_weights=np.ones(SUBJECT_COUNT),
)


def generate_days(shifted_row_count, shift):
    """One day of 20 transactions per subject, of which a positive's first few score higher."""
    log_odds = np.random.default_rng(0).normal(size=(SUBJECT_COUNT, 20))
    log_odds[:100, :shifted_row_count] += shift
    indices = np.arange(SUBJECT_COUNT)
    statistics = WindowStatistics(
        entry_indices=indices,
        top_log_odds=-np.sort(-log_odds)[:, :3],
        mean_log_odds=log_odds.mean(axis=1),
        log_row_counts=np.full(SUBJECT_COUNT, np.log(20)),
    )
    return SubjectDays(indices, np.zeros(SUBJECT_COUNT), statistics)


@pytest.mark.parametrize(
    ("shifted_row_count", "shift", "top_weights", "mean_weight"),
    [(3, 2.5, (1, 1, 0.5), 0), (1, 4, (1,), 0), (20, 0.6, (0,), 1)],
)
def test_the_pooling_follows_the_data_and_is_calibrated(
    shifted_row_count, shift, top_weights, mean_weight
):
    days = generate_days(shifted_row_count, shift)
    scorer = fit_subject_scorer(days, LABELS, 90, 0.0, Calibration())
    assert (scorer.top_weights, scorer.mean_weight) == (top_weights, mean_weight)
    scores = scorer.calibration.compute_probabilities(scorer.pool_log_odds(days.statistics))
    assert scores.sum() == pytest.approx(100, rel=0.02)


def test_an_equally_good_candidate_rarely_replaces_the_default():
    generator = np.random.default_rng(0)
    choices = [
        select_candidate(generator.normal(size=(2, SUBJECT_COUNT)) + LABELS.values, LABELS)
        for _ in range(100)
    ]
    assert sum(choices) <= 8
