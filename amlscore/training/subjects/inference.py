"""Which transactions of a confirmed case are laundering: multiple-instance learning by EM.

Each bag has a fixed total weight. The E-step divides it among the bag's rows by the softmax of
their raw scores, from trees that did not see the bag's case. The M-step fits small trees to those
weights against a sample of the other rows.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from amlscore import gbdt
from amlscore.core.progress import ProgressCallback
from amlscore.core.thread_pool import ThreadPool
from amlscore.training.subjects.bags import CaseBags

ITERATION_COUNT = 4
_FOLD_COUNT = 3
_ITERATION_PARAMS = {
    "num_boost_round": 40,
    "learning_rate": 0.3,
    "num_leaves": 6,
    "num_threads": 1,
    "verbose": -1,
}
_ITERATION_BAG_WEIGHT = 2.0
# The result is spread over more rows, or the model would learn only each case's easiest ones.
_FINAL_BAG_WEIGHT = 4.0
_FINAL_TEMPERATURE = 2.0
_PRIOR_LOG_ODDS = 3.0  # of a row between two confirmed subjects, or one that an alert flagged
_MIN_ROW_WEIGHT = 0.1
_UNREVIEWED_WEIGHT = 0.02  # of a negative row
_CONTROL_WEIGHT = 0.2
_MIN_NEGATIVE_SAMPLE_SIZE = 10_000
_NEGATIVES_PER_BAG = 10


class WeightedRows(NamedTuple):
    positions: np.ndarray  # in the dataset
    weights: np.ndarray

    def select_rows(self, mask: np.ndarray) -> WeightedRows:
        return WeightedRows(self.positions[mask], self.weights[mask])


@dataclass(frozen=True)
class BagArrays:
    """Arrays of shape (pair,), for the pairs of a bag and a row, sorted by bag."""

    bags: np.ndarray
    cases: np.ndarray  # the first case of the bag
    positions: np.ndarray  # of the row in the dataset
    is_exact: np.ndarray
    prior_log_odds: np.ndarray
    bag_weights: np.ndarray  # lower in a case with many subjects; about 1 on average

    @classmethod
    def from_bags(cls, bags: CaseBags, row_indices: np.ndarray) -> Self:
        """`row_indices` are the sorted rows of the dataset, and include those of `bags`."""
        lines = bags.lines.unique("bag", keep="first", maintain_order=True)
        weight = 1 / pl.len().over("case", "is_exact").sqrt()
        lines = lines.with_columns(weight=weight)
        mean_weight = pl.col("weight").sum().over("is_exact") / pl.len().over("is_exact")
        lines = lines.select("bag", "case", "party", "is_exact", pl.col("weight") / mean_weight)
        pairs = bags.pairs.join(lines, on="bag", maintain_order="left")
        is_shared = pl.col("party").n_unique().over("row") > 1
        has_prior = pairs.select(is_shared | pl.col("is_flagged")).to_series()
        return cls(
            bags=pairs["bag"].to_numpy(),
            cases=pairs["case"].to_numpy(),
            positions=row_indices.searchsorted(pairs["row"].to_numpy()),
            is_exact=pairs["is_exact"].to_numpy(),
            prior_log_odds=_PRIOR_LOG_ODDS * has_prior.to_numpy(),
            bag_weights=pairs["weight"].to_numpy(),
        )

    @property
    def inferred_bag_count(self) -> int:
        return len(np.unique(self.bags[~self.is_exact]))

    def compute_row_weights(
        self, log_odds: np.ndarray, total_weight: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each pair's part of `total_weight`, at most 1, and the highest part in its bag."""
        log_odds = log_odds + self.prior_log_odds
        starts = np.flatnonzero(np.diff(self.bags, prepend=-1))
        sizes = np.diff(starts, append=len(self.bags))
        odds = np.exp(log_odds - np.maximum.reduceat(log_odds, starts).repeat(sizes))
        max_weights = total_weight / np.add.reduceat(odds, starts).repeat(sizes)
        # float32 drops the last bits of exp, which depend on the processor.
        weights = np.minimum(odds * max_weights, 1).astype(np.float32)
        weights[self.is_exact] = 1
        return weights, np.minimum(max_weights, 1)

    def combine_weights(self, weights: np.ndarray, is_held_out: np.ndarray) -> WeightedRows:
        """Return each row's highest weighted part, without the rows of `is_held_out` pairs."""
        weights = weights * np.where(self.is_exact, 1, self.bag_weights)
        is_kept = (weights > 0) & ~np.isin(self.positions, self.positions[is_held_out])
        positions, inverse = np.unique(self.positions[is_kept], return_inverse=True)
        combined = np.zeros(len(positions))
        np.maximum.at(combined, inverse, weights[is_kept])
        return WeightedRows(positions, combined)


class Inference(NamedTuple):
    weights: np.ndarray  # (pair,): in [0, 1], and 0 for a row that is not evidence
    forests: list[gbdt.Forest]  # of the last iteration


def infer_evidence(
    dataset: gbdt.Dataset,
    bags: BagArrays,
    amounts: np.ndarray,
    is_negative: np.ndarray,
    is_control: np.ndarray,
    params: gbdt.Params,
    advance: ProgressCallback,
) -> Inference:
    """Weight the rows of `bags`, starting from weights proportional to `amounts` (pair,).

    `is_negative` and `is_control` have an element for each row of `dataset`. Controls are cleared
    rows, and rows of reported subjects outside their cases. They count for more, so that the trees
    learn what a subject did and not who it is. `advance` is called once per iteration.
    """
    generator = np.random.default_rng(params.seed % 2**64)
    sample_size = max(_MIN_NEGATIVE_SAMPLE_SIZE, _NEGATIVES_PER_BAG * bags.inferred_bag_count)
    strata = (
        (is_negative & ~is_control, _UNREVIEWED_WEIGHT),
        (is_negative & is_control, _CONTROL_WEIGHT),
    )
    samples = [
        sample_rows(mask * (sample_size / max(int(np.count_nonzero(mask)), 1)), weight, generator)
        for mask, weight in strata
    ]
    negatives = WeightedRows(*map(np.concatenate, zip(*samples, strict=True)))
    bag_positions, pair_indices = np.unique(bags.positions, return_inverse=True)
    bag_dataset = dataset.take(bag_positions)
    min_amount = max(float(np.median(amounts)) / 1000, 1e-9)
    log_odds = np.log(amounts.astype(np.float64) + min_amount)
    cases, case_indices = np.unique(bags.cases, return_inverse=True)
    forests: list[gbdt.Forest] = []
    for _ in range(ITERATION_COUNT):
        weights, _ = bags.compute_row_weights(log_odds, _ITERATION_BAG_WEIGHT)
        # Stochastic rounding keeps the expected weights, and few rows.
        is_drawn = weights > _MIN_ROW_WEIGHT * generator.random(len(weights))
        weights = np.maximum(weights, _MIN_ROW_WEIGHT) * is_drawn
        pair_folds = (generator.permutation(len(cases)) % _FOLD_COUNT)[case_indices]
        fold_positives = {}
        for fold in np.unique(pair_folds):
            positives = bags.combine_weights(weights, pair_folds == fold)
            if len(positives.positions):
                fold_positives[fold] = positives
        fold_params = [
            params.model_copy(update=_ITERATION_PARAMS | {"seed": int(generator.integers(2**31))})
            for _fold in fold_positives
        ]
        forests = ThreadPool(params.num_threads).map(
            lambda task: fit_weighted_rows(dataset, task[0], negatives, task[1]),
            zip(fold_positives.values(), fold_params, strict=True),
        )
        for fold, forest in zip(fold_positives, forests, strict=True):
            is_held_out = pair_folds == fold
            log_odds[is_held_out] = forest.predict_raw(bag_dataset)[pair_indices[is_held_out]]
        advance(1)
    weights, max_weights = bags.compute_row_weights(
        log_odds / _FINAL_TEMPERATURE, _FINAL_BAG_WEIGHT
    )
    weights[weights < np.minimum(_MIN_ROW_WEIGHT, max_weights / 2)] = 0
    return Inference(weights, forests)


def sample_rows(
    probabilities: np.ndarray, weights: float | np.ndarray, generator: np.random.Generator
) -> WeightedRows:
    """Draw each row with its probability, and divide its weight by that."""
    positions = np.flatnonzero(generator.random(len(probabilities), np.float32) < probabilities)
    weights = np.broadcast_to(weights, probabilities.shape)[positions]
    return WeightedRows(positions, weights / np.minimum(probabilities[positions], 1))


def fit_weighted_rows(
    dataset: gbdt.Dataset,
    positives: WeightedRows,
    negatives: WeightedRows,
    params: gbdt.Params,
    feature_names: list[str] | None = None,
) -> gbdt.Forest:
    labels = np.repeat(
        np.array([1, 0], np.int8), [len(positives.positions), len(negatives.positions)]
    )
    return gbdt.train(
        dataset.take(np.concatenate([positives.positions, negatives.positions])),
        labels,
        params,
        weight=np.concatenate([positives.weights, negatives.weights]),
        feature_names=feature_names,
    )
