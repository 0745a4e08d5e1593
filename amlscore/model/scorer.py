"""Applies a forest to streamed features. Training, backtesting and scoring all use this path."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from amlscore.core.progress import ProgressCallback
from amlscore.features.catalog.builder import build_catalog
from amlscore.features.catalog.feature import Feature
from amlscore.features.encoded_transactions import EncodedTransactions
from amlscore.features.execution.executor import FeatureBatchIterator
from amlscore.gbdt import Forest
from amlscore.model.calibration import Calibration
from amlscore.model.model import Model
from amlscore.runtime.segmented_table import SegmentedTable

# Takes a batch's row indices, its feature matrix (valid only during the call) and its raw scores.
type PredictionConsumer[Result] = Callable[[np.ndarray, np.ndarray, np.ndarray], Result]


@dataclass(frozen=True)
class Scorer:
    """A model reduced to the features that its trees, its drift profile or the rules use."""

    columns: np.ndarray  # sorted catalog indices
    features: list[Feature]  # aligned with `columns`
    forest: Forest  # takes a matrix of `columns`
    calibration: Calibration
    threshold: float

    @classmethod
    def from_model(
        cls, model: Model, threshold: float | None, extra_columns: Sequence[int] = ()
    ) -> Self:
        """Reduce `model`, keeping also the catalog indices `extra_columns`.

        A `threshold` other than None replaces that of the model.
        """
        columns = _select_columns(model.forest, [*model.profile.columns, *extra_columns])
        catalog = build_catalog(model.spec)
        return cls(
            columns=columns,
            features=[catalog[column] for column in columns],
            forest=model.forest.select(columns),
            calibration=model.calibration,
            threshold=model.threshold if threshold is None else threshold,
        )

    def compute_scores(self, matrix: np.ndarray) -> np.ndarray:
        """Return the score, from 0 to 1, of each row of `matrix`, shape `(rows, len(columns))`."""
        return self.calibration.compute_probabilities(self.forest.predict_raw(matrix))


@dataclass(frozen=True)
class ScoredRows:
    """The scores of one run, and those of the features that are needed after scoring."""

    rows: np.ndarray  # sorted row indices
    scores: np.ndarray  # aligned with `rows`
    above_threshold_rows: np.ndarray  # the `rows` whose score is at or above the threshold
    above_threshold_features: SegmentedTable  # their features, as one array column
    rule_hits: pl.DataFrame
    sample_scores: np.ndarray  # of the drift sample
    sample_features: np.ndarray  # of the drift sample, in the columns of the model's profile
    truncated_search_count: int  # rows whose graph search reached its limit

    def get_scores(self, rows: np.ndarray) -> np.ndarray:
        """Return the score of each of the row indices `rows`; NaN if this run did not score it."""
        indices = self.rows.searchsorted(rows).clip(max=len(self.rows) - 1)
        return np.where(self.rows[indices] == rows, self.scores[indices], np.nan)

    def get_features(self, rows: np.ndarray) -> np.ndarray:
        """Return the feature matrix of `rows`, a sorted subset of `above_threshold_rows`."""
        frame = self.above_threshold_features.take(self.above_threshold_rows.searchsorted(rows))
        return frame.to_series().to_numpy(writable=True)


def iter_predictions[Result](
    forest: Forest,
    columns: np.ndarray,
    encoded: EncodedTransactions,
    rows: np.ndarray,
    consume: PredictionConsumer[Result],
) -> FeatureBatchIterator[Result]:
    """Return an iterator over the results of `consume` for batches of the sorted `rows`.

    `forest` takes the catalog indices `columns`. `consume` may run on a Dask worker.
    """
    return FeatureBatchIterator(encoded, rows, _BatchPredictor(forest, consume), columns=columns)


def predict_raw_scores(
    forest: Forest,
    encoded: EncodedTransactions,
    rows: np.ndarray,
    advance: ProgressCallback = lambda row_count: None,
) -> np.ndarray:
    """Return the raw score of each of the sorted `rows`. `forest` takes the whole catalog."""
    raw_scores = np.empty(len(rows))
    if not len(rows):
        return raw_scores
    columns = _select_columns(forest)
    offset = 0
    for batch in iter_predictions(forest.select(columns), columns, encoded, rows, _get_raw_scores):
        raw_scores[offset : offset + len(batch)] = batch
        offset += len(batch)
        advance(len(batch))
    return raw_scores


def _select_columns(forest: Forest, extra_columns: Sequence[int] = ()) -> np.ndarray:
    columns = {*forest.used_features.tolist(), *extra_columns}
    # A forest without a split still needs one column, which carries the row count.
    return np.array(sorted(columns or {0}), np.int64)


@dataclass(frozen=True)
class _BatchPredictor[Result]:
    forest: Forest
    consume: PredictionConsumer[Result]

    def __call__(self, rows: np.ndarray, matrix: np.ndarray) -> Result:
        return self.consume(rows, matrix, self.forest.predict_raw(matrix))


def _get_raw_scores(rows: np.ndarray, matrix: np.ndarray, raw_scores: np.ndarray) -> np.ndarray:
    return raw_scores
