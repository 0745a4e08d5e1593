"""The forests of training on cases: one for each fold of subjects, and one on all of them."""

import numpy as np
import polars as pl

from amlscore import gbdt
from amlscore.core.progress import ProgressCallback
from amlscore.core.thread_pool import ThreadPool
from amlscore.training.datasets import REVIEWED_WEIGHT
from amlscore.training.subjects.inference import (
    BagArrays,
    Inference,
    fit_weighted_rows,
    sample_rows,
)
from amlscore.training.subjects.postings import SubjectPostings
from amlscore.training.subjects.splitting import TEST_FOLD, SubjectFolds

_UNREVIEWED_WEIGHT = 0.1  # of a negative row, relative to a positive one
_MIN_RANDOM_NEGATIVE_COUNT = 10_000
_MIN_HARD_NEGATIVE_COUNT = 2_000  # the row at rank r is drawn with probability this / r
_MAX_HARD_NEGATIVE_RANK = 20  # in multiples of that count
_POSITIVES_PER_SAMPLE_UNIT = 2_000  # more positive rows enlarge both samples in proportion
# The highest-scoring unreviewed rows are often unreported laundering, so they are not negatives.
_DROPPED_ROWS_PER_BAG = 0.7
_MAX_DROPPED_FRACTION = 0.005
_MAX_HELD_OUT_ROW_FRACTION = 0.02  # a subject with more is a hub, whose rows every fold needs
_MIN_FEATURES_PER_TREE = 16
_MIN_ROUND_COUNT = 120
_MAX_ROUND_COUNT = 360
_ROWS_PER_ROUND = 2_000
_TOTAL_SHRINKAGE = 45.0  # the number of rounds times the learning rate
_BAGS_PER_LEAF = 250
_EXACT_ROWS_PER_LEAF = 100


def resolve_case_params(params: gbdt.Params, bags: BagArrays, dataset: gbdt.Dataset) -> gbdt.Params:
    """Return `params` with defaults for few, noisy positives. Configured values are kept."""
    exact_count = len(np.unique(bags.positions[bags.is_exact]))
    leaf_count = bags.inferred_bag_count / _BAGS_PER_LEAF + exact_count / _EXACT_ROWS_PER_LEAF
    # A small table takes fewer and larger steps, so the trees do not dominate its training time.
    round_count = min(max(dataset.n_rows // _ROWS_PER_ROUND, _MIN_ROUND_COUNT), _MAX_ROUND_COUNT)
    feature_count = dataset.n_features
    defaults = {
        "num_boost_round": round_count,
        "learning_rate": round(_TOTAL_SHRINKAGE / round_count, 3),
        "num_leaves": min(max(round(leaf_count), 4), params.num_leaves),
        "lambda_l2": 5.0,
        "min_data_in_leaf": min(20, max(len(bags.positions) // 50, 1)),
        "feature_fraction": round(min(max(0.1, _MIN_FEATURES_PER_TREE / feature_count), 0.8), 3),
    }
    update = {
        name: value for name, value in defaults.items() if name not in params.model_fields_set
    }
    return params.model_copy(update=update)


def fit_fold_forests(
    dataset: gbdt.Dataset,
    postings: SubjectPostings,
    folds: SubjectFolds,
    bags: BagArrays,
    inference: Inference,
    is_negative: np.ndarray,
    is_cleared: np.ndarray,
    params: gbdt.Params,
    feature_names: list[str],
    advance: ProgressCallback,
) -> dict[int, gbdt.Forest]:
    """Fit a forest for each fold, without the fold's cases and without its subjects' other rows.

    The forest of `TEST_FOLD` is the model itself: it sees every case but those of the test.
    `is_negative` and `is_cleared` have an element for each row of `dataset`.
    """
    probabilities = _compute_sampling_probabilities(
        dataset, bags, inference, is_negative, is_cleared
    )
    weights = np.where(is_cleared, np.float32(REVIEWED_WEIGHT), np.float32(1)) * _UNREVIEWED_WEIGHT
    row_counts = np.bincount(postings.posting_subjects, minlength=len(postings.parties))
    is_hub = row_counts > _MAX_HELD_OUT_ROW_FRACTION * dataset.n_rows
    generator = np.random.default_rng([params.seed % 2**64, 1])
    tasks = []
    no_bags = pl.Series(dtype=pl.Int64)
    for fold, held_out_bags in {TEST_FOLD: no_bags, **folds.held_out_bags}.items():
        positives = bags.combine_weights(inference.weights, np.isin(bags.bags, held_out_bags))
        is_held_out = postings.mark_rows((folds.subject_folds == fold) & ~is_hub)
        negatives = sample_rows(probabilities * ~is_held_out, weights, generator)
        if len(positives.positions) and len(negatives.positions):
            update = {"seed": int(generator.integers(2**31)), "num_threads": 1}
            tasks.append((fold, positives, negatives, params.model_copy(update=update)))

    def fit_fold(index: int) -> tuple[int, gbdt.Forest]:
        fold, positives, negatives, fold_params = tasks[index]
        return fold, fit_weighted_rows(dataset, positives, negatives, fold_params, feature_names)

    forests = dict(ThreadPool(params.num_threads).map(fit_fold, range(len(tasks))))
    advance(folds.fold_count + 1)
    return forests


def _compute_sampling_probabilities(
    dataset: gbdt.Dataset,
    bags: BagArrays,
    inference: Inference,
    is_negative: np.ndarray,
    is_cleared: np.ndarray,
) -> np.ndarray:
    """Return each row's probability of being drawn as a negative. Hard negatives are likelier."""
    scale = max(int(np.count_nonzero(inference.weights)) / _POSITIVES_PER_SAMPLE_UNIT, 1)
    probabilities = np.zeros(dataset.n_rows, np.float32)
    for mask in (is_negative & is_cleared, is_negative & ~is_cleared):
        probabilities[mask] = (
            scale * _MIN_RANDOM_NEGATIVE_COUNT / max(int(np.count_nonzero(mask)), 1)
        )
    if not inference.forests:
        return probabilities
    all_rounds = range(max(forest.n_trees for forest in inference.forests))
    scores = gbdt.Forest.from_mean(inference.forests, all_rounds).predict_raw(dataset)
    hard_count = scale * _MIN_HARD_NEGATIVE_COUNT
    ranked_count = min(
        int(hard_count * _MAX_HARD_NEGATIVE_RANK), int(np.count_nonzero(is_negative))
    )
    min_score = np.partition(scores[is_negative], -ranked_count)[-ranked_count]
    ranked = np.flatnonzero(is_negative & (scores >= min_score))
    ranked = ranked[np.argsort(-scores[ranked], kind="stable")[:ranked_count]]
    by_rank = hard_count / np.arange(1, ranked_count + 1)
    probabilities[ranked] = np.maximum(probabilities[ranked], by_rank)
    dropped_count = min(
        _DROPPED_ROWS_PER_BAG * bags.inferred_bag_count,
        _MAX_DROPPED_FRACTION * int(np.count_nonzero(is_negative & ~is_cleared)),
    )
    probabilities[ranked[~is_cleared[ranked]][: int(dropped_count)]] = 0
    return probabilities
