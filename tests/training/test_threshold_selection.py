import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amlscore.alerts.settings import AlertSettings
from amlscore.training.threshold_selection import choose_threshold


def generate_sample(seed):
    generator = np.random.default_rng(seed)
    scores = generator.integers(1, 30, 200) / 30
    return scores, (generator.random(200) < scores**3).astype(np.int8)


def compute_metrics(threshold, scores, labels):
    true_count = labels[scores >= threshold].sum()
    precision = true_count / (scores >= threshold).sum()
    recall = true_count / labels.sum()
    return precision, recall, 2 * precision * recall / (precision + recall or 1)


@given(st.integers(0, 1000))
def test_each_target_equals_a_search_of_all_thresholds(seed):
    data = generate_sample(seed)
    candidates = [compute_metrics(threshold, *data) for threshold in np.unique(data[0])]

    def evaluate_target(**target):
        return compute_metrics(
            choose_threshold(AlertSettings(**target), *data, days=1).value, *data
        )

    assert evaluate_target()[2] == pytest.approx(max(f1 for *_, f1 in candidates))
    assert evaluate_target(target_recall=0.8)[1] == min(r for _, r, _ in candidates if r >= 0.8)
    assert evaluate_target(target_precision=0.5)[1] == max(r for p, r, _ in candidates if p >= 0.5)


def test_a_daily_volume_counts_alerts_and_not_rows():
    scores, labels = generate_sample(0)
    alert_scores = np.linspace(0.01, 0.99, 100)
    settings = AlertSettings(target_alerts_per_day=2)
    threshold = choose_threshold(settings, scores, labels, days=10, alert_scores=alert_scores)
    assert (alert_scores >= threshold.value).sum() == 20


def test_a_precision_out_of_reach_is_reported(caplog):
    scores, labels = np.array([0.9, 0.8, 0.1]), np.array([0, 1, 0])
    threshold = choose_threshold(AlertSettings(target_precision=0.9), scores, labels, days=1)
    assert 0.1 < threshold.value <= 0.8
    assert "target_precision" in caplog.text


def test_the_config_wins_and_takes_one_target_only():
    assert choose_threshold(AlertSettings(threshold=0.3), *generate_sample(0), days=1).value == 0.3
    with pytest.raises(ValueError, match="only one of threshold and target_recall"):
        AlertSettings(threshold=0.3, target_recall=0.5)
