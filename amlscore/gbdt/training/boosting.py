"""Gradient boosting: validate the arguments, bin the rows, and add trees until stopped."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from amlscore.core.thread_pool import ThreadPool
from amlscore.gbdt.data.dataset import Dataset
from amlscore.gbdt.data.inputs import TrainingInput
from amlscore.gbdt.data.validation import (
    as_labels,
    as_training_weights,
    as_weights,
    sum_class_weights,
)
from amlscore.gbdt.evaluator import MetricEvaluator
from amlscore.gbdt.model.forest import Forest
from amlscore.gbdt.model.predictor import accumulate_predictions, compile_prediction_plan
from amlscore.gbdt.model.serialization import ForestState
from amlscore.gbdt.model.trees import Trees
from amlscore.gbdt.params import Params, ParamsLike, as_params, get_monotone_signs
from amlscore.gbdt.training.early_stopping import EarlyStopping
from amlscore.gbdt.training.feature_sampling import FeatureSampler
from amlscore.gbdt.training.grower import TreeGrower
from amlscore.gbdt.training.row_sampling import RowSampler
from amlscore.gbdt.training.sampling_policy import Targets, compute_sample_fraction

log = logging.getLogger(__name__)

# A single round may find no split only because of the rows or features that it sampled.
_MAX_ROUNDS_WITHOUT_SPLIT = 20


def train(
    X: Any,
    y: Any,
    params: ParamsLike = None,
    *,
    valid: tuple[Any, Any] | None = None,
    weight: Any = None,
    valid_weight: Any = None,
    categorical: Iterable[int] = (),
    feature_names: Sequence[str] | None = None,
    on_round: Callable[[int, float | None], object] | None = None,
) -> Forest:
    """Fit a forest to binary labels. Invalid arguments raise ValueError.

    Args:
        X: An array, sparse matrix, data frame or `Dataset` of shape (rows, features).
        y: The labels 0 and 1, shape (rows,).
        params: `Params`, or a mapping of LightGBM's parameter names.
        valid: Validation rows `(X, y)` for early stopping. Without them, all rounds run.
        weight: Row weights, shape (rows,). If all are below 1, they are divided by their maximum.
        valid_weight: Row weights for `valid`.
        categorical: Indices of the columns that contain category codes.
        feature_names: One name for each column. The default is the column names of a frame.
        on_round: Called with each round's number, from 1, and its validation metric.
    """
    params = as_params(params)
    if valid is None and valid_weight is not None:
        raise ValueError("valid_weight requires valid.")
    if valid is not None and not (isinstance(valid, tuple | list) and len(valid) == 2):
        raise ValueError("valid must be a pair (X, y).")
    valid_X, valid_y = valid or (None, None)
    inputs = TrainingInput.from_arguments(X, feature_names, params)
    targets, init_score = _build_targets(y, weight, inputs.row_count, params)
    monotone_signs = get_monotone_signs(params, inputs.feature_names)
    dataset, valid_dataset = inputs.build_datasets(params, categorical, valid_X)
    for feature in np.flatnonzero(monotone_signs):
        if dataset.bin_mapper.is_categorical[feature]:
            name = inputs.feature_names[feature]
            raise ValueError(f"monotone_constraints cannot apply to the categorical {name!r}.")

    pool = ThreadPool(params.num_threads)
    early_stopping = None
    if valid_dataset is not None:
        labels = as_labels(valid_y, valid_dataset.n_rows, "The validation y")
        weights = as_weights(valid_weight, valid_dataset.n_rows, "valid_weight")
        evaluator = MetricEvaluator(labels, weights, pool, "The validation y")
        early_stopping = EarlyStopping(valid_dataset, evaluator, init_score, params, pool)

    trees = []
    for tree in _iter_trees(dataset, targets, init_score, monotone_signs, params, pool):
        trees.append(tree)
        metric_value = early_stopping.evaluate_tree(tree) if early_stopping else None
        if params.verbose > 0:
            suffix = f": {params.metric} {metric_value}" if early_stopping else ""
            log.info("Round %d%s", len(trees), suffix)
        if on_round:
            on_round(len(trees), metric_value)
        if early_stopping and early_stopping.should_stop:
            break
    if early_stopping:
        trees = trees[: early_stopping.selected_round_count]
    state = ForestState(
        trees=Trees.concatenate(trees),
        init_score=init_score,
        bin_mapper=dataset.bin_mapper,
        feature_names=inputs.feature_names,
        history=early_stopping.history if early_stopping else [],
        categories=inputs.categories,
    )
    return Forest(state, params.num_threads)


def _build_targets(y: Any, weight: Any, row_count: int, params: Params) -> tuple[Targets, float]:
    """Return the targets and the initial score, which is the log-odds of the weighted classes."""
    labels = as_labels(y, row_count, "y")
    weights = as_training_weights(weight, row_count, "weight")
    negative_sum, positive_sum = sum_class_weights(labels, weights, "y")
    positive_weight = params.scale_pos_weight
    if params.is_unbalance:
        positive_weight = negative_sum / positive_sum
    targets = Targets(labels, weights.astype(np.float32), np.float32(positive_weight))
    # The last bit of a logarithm depends on the platform's math library.
    return targets, round(math.log(positive_weight * positive_sum / negative_sum), 10)


def _iter_trees(
    dataset: Dataset,
    targets: Targets,
    init_score: float,
    monotone_signs: list[int],
    params: Params,
    pool: ThreadPool,
) -> Iterator[Trees]:
    sample_fraction = compute_sample_fraction(params, dataset.n_rows, int(targets.labels.sum()))
    sample_size = int(sample_fraction * dataset.n_rows)
    feature_fraction = params.get_feature_fraction(dataset.n_features, sample_size)
    feature_sampler = FeatureSampler(
        dataset, params.seed, feature_fraction, monotone_signs, pool.thread_count
    )
    block_count = feature_sampler.max_block_count
    row_sampler = RowSampler(dataset, targets, params, sample_fraction, block_count, pool)
    min_data_in_leaf = params.get_min_data_in_leaf(dataset.n_rows, sample_size)
    grower = TreeGrower(params, min_data_in_leaf, dataset.n_rows, block_count, pool)
    scores = np.full(dataset.n_rows, init_score, np.float32)
    rounds_without_split = 0
    for round_index in range(params.num_boost_round):
        feature_sample = feature_sampler.draw_sample(round_index)
        sample = row_sampler.draw_sample(scores, feature_sample, round_index)
        tree = grower.grow_tree(feature_sample, sample)
        if len(tree.split_leaves) == 0:
            rounds_without_split += 1
            if rounds_without_split == _MAX_ROUNDS_WITHOUT_SPLIT:
                return
            continue
        rounds_without_split = 0
        plan = compile_prediction_plan(tree, dataset.layout)
        accumulate_predictions(pool, tree, plan, dataset.bundled_bins, scores, count_rows=True)
        yield tree
