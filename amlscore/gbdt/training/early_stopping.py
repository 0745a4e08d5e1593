"""Early stopping: track the validation scores, and select the round to keep.

With few positives, the AUC follows the ranks of the one or two lowest, and its maximum can come
long before the top of the ranking has converged. Under `auc_tolerance`, the log loss therefore
selects among the rounds whose AUC is not significantly below the best.
"""

from typing import NamedTuple

import numpy as np

from amlscore.core.thread_pool import ThreadPool
from amlscore.gbdt.data.dataset import Dataset
from amlscore.gbdt.evaluator import MetricEvaluator
from amlscore.gbdt.model.predictor import accumulate_predictions, compile_prediction_plan
from amlscore.gbdt.model.trees import Trees
from amlscore.gbdt.params import Params


class RoundResult(NamedTuple):
    quality: float  # the metric, negated if lower is better
    tolerance: float = 0.0  # in the units of `quality`
    log_loss: float = 0.0


class RoundSelector:
    """Selects the earliest round with the lowest log loss among those that tie with the best.

    Two rounds tie if their qualities differ by at most the larger of their tolerances.
    """

    def __init__(self) -> None:
        self._results: list[RoundResult] = []
        self._best_index = 0
        self.selected_index = 0

    def add_result(self, result: RoundResult) -> None:
        results = self._results
        results.append(result)
        new_index = len(results) - 1
        candidates = [self.selected_index, new_index]
        if result.quality > results[self._best_index].quality:
            self._best_index = new_index
            candidates = list(range(len(results)))
        best = results[self._best_index]
        tied_indices = [
            index
            for index in candidates
            if best.quality - results[index].quality
            <= max(best.tolerance, results[index].tolerance)
        ]
        self.selected_index = min(tied_indices, key=lambda index: results[index].log_loss)


class EarlyStopping:
    """Evaluates each new tree on the validation `dataset`, whose labels `evaluator` holds."""

    def __init__(
        self,
        dataset: Dataset,
        evaluator: MetricEvaluator,
        init_score: float,
        params: Params,
        pool: ThreadPool,
    ) -> None:
        self._dataset = dataset
        self._evaluator = evaluator
        self._params = params
        self._pool = pool
        self._scores = np.full(dataset.n_rows, init_score)
        self._selector = RoundSelector()
        self.history: list[float] = []

    def evaluate_tree(self, tree: Trees) -> float:
        """Add the next round's `tree` to the validation scores, and return the metric."""
        plan = compile_prediction_plan(tree, self._dataset.layout)
        accumulate_predictions(self._pool, tree, plan, self._dataset.bundled_bins, self._scores)
        metric_value, result = self._evaluate_scores()
        self.history.append(metric_value)
        if self._params.early_stopping_rounds:
            self._selector.add_result(result)
        return metric_value

    @property
    def selected_round_count(self) -> int:
        if not self._params.early_stopping_rounds:
            return len(self.history)
        return self._selector.selected_index + 1

    @property
    def should_stop(self) -> bool:
        rounds_without_gain = len(self.history) - self.selected_round_count
        return 0 < self._params.early_stopping_rounds <= rounds_without_gain

    def _evaluate_scores(self) -> tuple[float, RoundResult]:
        params = self._params
        if params.metric == "binary_logloss":
            log_loss = self._evaluator.compute_log_loss(self._scores)
            return log_loss, RoundResult(-log_loss)
        ranking = self._evaluator.rank_scores(self._scores)
        if params.metric == "average_precision":
            average_precision = ranking.compute_average_precision()
            return average_precision, RoundResult(average_precision)
        auc = ranking.compute_auc()
        if not (params.auc_tolerance and params.early_stopping_rounds):
            return auc, RoundResult(auc)
        return auc, RoundResult(
            quality=auc,
            tolerance=params.auc_tolerance * ranking.compute_auc_standard_error(),
            log_loss=self._evaluator.approximate_log_loss(self._scores),
        )
