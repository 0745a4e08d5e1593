import numpy as np
import pytest

from amlscore.alerts.findings import Findings
from amlscore.alerts.review_sample import draw_review_sample
from amlscore.alerts.settings import AlertSettings
from tests.alerts.builders import build_history

HISTORY = build_history([(day, "A", "B", 5.0) for day in range(40)])
ROWS = np.arange(10, 40)
FLAGGED_ROWS = np.array([10, 11, 20, 39])


@pytest.mark.parametrize("scores", [None, ROWS / 40])
def test_full_random_stratum_is_exactly_the_unflagged_rows(scores):
    settings = AlertSettings(random_sample=100)
    sample = draw_review_sample(Findings(ROWS, scores, FLAGGED_ROWS), HISTORY, settings)
    assert sorted(sample["row"]) == np.setdiff1d(ROWS, FLAGGED_ROWS).tolist()
    assert set(sample.select("stratum", "weight").rows()) == {("random", 1)}


def test_strata_are_disjoint_and_weights_sum_to_the_unflagged_count():
    settings = AlertSettings(review_sample=5, random_sample=4)
    sample = draw_review_sample(Findings(ROWS, ROWS / 40, FLAGGED_ROWS), HISTORY, settings)
    assert sample["stratum"].to_list() == ["top"] * 5 + ["random"] * 4
    assert sample["weight"].sum() == 26
