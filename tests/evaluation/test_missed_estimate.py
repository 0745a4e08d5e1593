import polars as pl
import pytest
from scipy.stats import binomtest

from amlscore.evaluation.missed_estimate import estimate_missed


def build_sample(run, weight, outcomes):
    return pl.DataFrame(
        {"run": run, "weight": weight, "is_positive": pl.Series(outcomes, dtype=pl.Boolean)}
    )


@pytest.mark.parametrize("confirmed_count", [0, 3, 50])
def test_equal_weights_give_the_wilson_interval(confirmed_count):
    outcomes = [index < confirmed_count for index in range(50)]
    estimate = estimate_missed(build_sample("a", 20.0, outcomes))
    low, high = binomtest(confirmed_count, 50).proportion_ci(method="wilson")
    expected = (20 * confirmed_count, 1000 * low, 1000 * high)
    assert (estimate.value, estimate.low, estimate.high) == pytest.approx(expected, abs=1e-9)


def test_reviewed_rows_represent_their_run_and_unreviewed_runs_are_excluded():
    unreviewed = build_sample("c", 1e6, [None, None])
    sample = pl.concat(
        [
            build_sample("a", 100.0, [True, False, None, None]),
            build_sample("b", 10.0, [False, False]),
            unreviewed,
        ]
    )
    estimate = estimate_missed(sample)
    assert (estimate.unflagged_count, estimate.reviewed_count) == (420, 4)
    assert estimate.value == pytest.approx(200)
    assert estimate_missed(unreviewed) is None
