"""Training time, which includes binning, and average precision on the test rows."""

import timeit

from amlscore import gbdt
from tests.benchmarks.engine.datasets import load_split
from tests.benchmarks.engine.learners import LEARNERS, run_with_wait_policy

HEADER = "learner | OpenMP wait policy | seconds | test AP"
_WARM_UP_ROWS = 20_000


def measure_training(options):
    """Yield `(HEADER, row)` for each learner and, for the baselines, each wait policy."""
    for learner in options.learners:
        uses_openmp = not learner.startswith("amlscore")
        for wait_policy in options.wait_policies if uses_openmp else ["passive"]:
            arguments = options.directory, learner, options.rounds, options.params, options.repeats
            seconds, precision = run_with_wait_policy(wait_policy, _time_learner, *arguments)
            yield (
                HEADER,
                (learner, wait_policy if uses_openmp else "", f"{seconds:.3g}", f"{precision:.3f}"),
            )


def _time_learner(directory, learner, round_count, params, repeat_count):
    split = load_split(directory)
    fit = LEARNERS[learner]
    # A short run first, so that no import or kernel loading is timed.
    X, y = split.fit
    rows = slice(None, None, max(len(y) // _WARM_UP_ROWS, 1))
    fit(split._replace(fit=(X[rows], y[rows]), valid=(X[rows], y[rows])), 2, params)
    predictors = []
    seconds = timeit.repeat(
        lambda: predictors.append(fit(split, round_count, params)), number=1, repeat=repeat_count
    )
    test_X, test_y = split.test
    return min(seconds), gbdt.metrics.average_precision(test_y, predictors[-1](test_X))
