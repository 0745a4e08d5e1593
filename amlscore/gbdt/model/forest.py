"""The trained model. A row's score depends only on that row."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from amlscore.core.array_file import encode_array_file, read_array_file
from amlscore.core.atomic_files import write_files_atomically
from amlscore.core.thread_pool import ThreadPool
from amlscore.gbdt.data.dataset import Dataset
from amlscore.gbdt.data.frames import is_frame, match_frame_to_features
from amlscore.gbdt.data.layout import allocate_columns, make_unbundled_layout
from amlscore.gbdt.data.matrices import Matrix, as_matrix
from amlscore.gbdt.loss import apply_sigmoid
from amlscore.gbdt.model.lightgbm_export import format_lightgbm_model
from amlscore.gbdt.model.predictor import (
    PredictionPlan,
    accumulate_predictions,
    compile_prediction_plan,
)
from amlscore.gbdt.model.serialization import ForestState, deserialize_forest, serialize_forest
from amlscore.gbdt.model.tree_shap import TreeExplainer
from amlscore.gbdt.model.trees import Trees

_FILE_KIND = "forest"
_FILE_FORMAT_VERSION = 1

_PREDICTION_BATCH_SIZE = 4096
_SHAP_BATCH_SIZE = 256
_COLUMNWISE_BATCH_SIZE = 65_536  # sparse matrices and frames take one call per column and batch


class Forest:
    """An additive ensemble of decision trees over binned features.

    Wherever a method takes `X`, it is an array or a sparse matrix of shape (rows, features), or a
    data frame. A frame's columns are matched to `feature_names`, and others are ignored.
    """

    def __init__(self, state: ForestState, num_threads: int = 0) -> None:
        self._state = state
        self.trees = state.trees
        self.init_score = state.init_score
        self.bin_mapper = state.bin_mapper
        self.feature_names = state.feature_names
        self.categories = state.categories  # by feature index, for a training frame's text columns
        self.history = state.history  # the validation metric after each round, kept or not
        self.num_threads = num_threads

    @classmethod
    def from_mean(cls, forests: Sequence[Forest], rounds: range, num_threads: int = 0) -> Forest:
        """Return the mean of the trees `rounds` of `forests`, which must share their bins.

        Round 0 includes the initial score.
        """
        trees = Trees.concatenate(
            [
                forest.trees.get_tree(index)
                for forest in forests
                for index in rounds
                if index < forest.n_trees
            ]
        )
        init_score = sum(forest.init_score for forest in forests) / len(forests)
        state = ForestState(
            trees=trees._replace(leaf_values=trees.leaf_values / len(forests)),
            init_score=init_score if rounds.start == 0 else 0.0,
            bin_mapper=forests[0].bin_mapper,
            feature_names=forests[0].feature_names,
            history=[],
            categories=forests[0].categories,
        )
        return cls(state, num_threads)

    @property
    def n_trees(self) -> int:
        return self.trees.tree_count

    @property
    def best_iteration(self) -> int:
        """The last round that was kept, counted from 1."""
        return self.n_trees

    @cached_property
    def used_features(self) -> np.ndarray:
        """The sorted indices of the features that any split reads."""
        return np.unique(self.trees.split_features).astype(np.int64)

    def predict(self, X: Any) -> np.ndarray:
        """Return the sigmoid of `predict_raw`: the probability of class 1, shape (rows,)."""
        scores = self.predict_raw(X)
        apply_sigmoid(scores)
        return scores

    def predict_raw(self, X: Any) -> np.ndarray:
        """Return raw scores, shape (rows,): log-odds, or anomaly scores of an isolation forest.

        `X` may also be a `Dataset` from the binners that were used in training.
        """
        if isinstance(X, Dataset):
            if X.bin_mapper != self.bin_mapper:
                raise ValueError("The dataset X must come from the binners used in training.")
            scores = np.full(X.n_rows, self.init_score)
            plan = compile_prediction_plan(self.trees, X.layout)
            pool = ThreadPool(self.num_threads)
            accumulate_predictions(pool, self.trees, plan, X.bundled_bins, scores)
            return scores
        matrix = self._convert_input(X)
        scores = np.full(matrix.shape[0], self.init_score)
        plan = self._prediction_plan
        serial_pool = ThreadPool(1)

        def predict_batch(bins: np.ndarray, rows: slice) -> None:
            accumulate_predictions(serial_pool, self.trees, plan, bins, scores[rows])

        self._process_batches(matrix, _PREDICTION_BATCH_SIZE, predict_batch)
        return scores

    def contributions(self, X: Any) -> np.ndarray:
        """Return exact TreeSHAP values in raw-score units, shape (rows, features + 1).

        The last column is the expected raw score, so each row sums to `predict_raw`.
        """
        matrix = self._convert_input(X)
        explainer = self._explainer
        shap_values = np.zeros((matrix.shape[0], len(self.bin_mapper) + 1))
        shap_values[:, -1] = self.init_score + explainer.expected_value

        def explain_batch(bins: np.ndarray, rows: slice) -> None:
            explainer.compute_shap_values(bins, shap_values[rows])

        self._process_batches(matrix, _SHAP_BATCH_SIZE, explain_batch)
        return shap_values

    def importance(self, kind: Literal["gain", "split"] = "gain") -> np.ndarray:
        """Return each feature's total gain (`kind="gain"`) or number of splits (`"split"`)."""
        if kind not in ("gain", "split"):
            raise ValueError(f"kind is {kind!r}, expected 'gain' or 'split'.")
        weights = self.trees.split_gains if kind == "gain" else None
        return np.bincount(self.trees.split_features, weights, len(self.bin_mapper))

    def select(self, indices: Sequence[int] | np.ndarray) -> Forest:
        """Return this forest over the features `indices`, which must include `used_features`."""
        features = [int(index) for index in indices]
        feature_count = len(self.bin_mapper)
        if not set(self.used_features) <= set(features) <= set(range(feature_count)):
            raise ValueError(
                f"indices must be in [0, {feature_count - 1}] and include every used feature."
            )
        new_indices = np.zeros(feature_count, np.int32)
        new_indices[features] = np.arange(len(features))
        state = self._state._replace(
            trees=self.trees._replace(split_features=new_indices[self.trees.split_features]),
            bin_mapper=self.bin_mapper.select(features),
            feature_names=[self.feature_names[feature] for feature in features],
            categories={
                index: self.categories[feature]
                for index, feature in enumerate(features)
                if feature in self.categories
            },
        )
        return Forest(state, self.num_threads)

    def to_lightgbm(self) -> str:
        """Return a text model for `lightgbm.Booster(model_str=...)`."""
        return format_lightgbm_model(self._state)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the whole forest as named numeric arrays."""
        return serialize_forest(self._state)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Forest:
        """Invert `to_arrays`. Raises ValueError if `arrays` do not describe a forest."""
        return cls(deserialize_forest(arrays))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Atomically write the forest to the file `path`, as checksummed arrays without pickle."""
        content = encode_array_file(_FILE_KIND, _FILE_FORMAT_VERSION, {}, self.to_arrays())
        write_files_atomically({Path(path): content})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Forest:
        """Read the file `path` that `save` wrote. Any other or corrupt file raises ValueError."""
        return cls.from_arrays(read_array_file(Path(path), _FILE_KIND, _FILE_FORMAT_VERSION).arrays)

    @cached_property
    def _prediction_plan(self) -> PredictionPlan:
        """The plan for batches that contain only the used features."""
        layout = make_unbundled_layout(self.bin_mapper)
        layout["column"][self.used_features] = np.arange(len(self.used_features))
        return compile_prediction_plan(self.trees, layout)

    @cached_property
    def _explainer(self) -> TreeExplainer:
        return TreeExplainer(self.trees, self.used_features)

    def _convert_input(self, X: Any) -> Matrix:
        if is_frame(X):
            features = self.used_features.tolist()
            return match_frame_to_features(X, self.feature_names, self.categories, features)
        return as_matrix(X, len(self.bin_mapper))

    def _process_batches(
        self, matrix: Matrix, batch_size: int, process: Callable[[np.ndarray, slice], None]
    ) -> None:
        """Bin the used features of each batch, and call `process(bins, rows)` while in cache."""
        pool = ThreadPool(self.num_threads)
        all_rows = range(matrix.shape[0])
        features = self.used_features
        if not isinstance(matrix, np.ndarray):
            rows_per_thread = -(-len(all_rows) // pool.thread_count)
            batch_size = max(min(_COLUMNWISE_BATCH_SIZE, rows_per_thread), batch_size)

        def process_batch(start: int) -> None:
            rows = all_rows[start : start + batch_size]
            bins = allocate_columns(len(features), len(rows))
            self.bin_mapper.bin_matrix(matrix, rows, features, bins)
            process(bins, slice(rows.start, rows.stop))

        pool.map(process_batch, all_rows[::batch_size])
