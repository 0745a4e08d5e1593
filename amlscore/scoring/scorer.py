"""The single pass over a run's rows, which yields their scores, rule hits and drift sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.alerts.rules import BATCH_SIZE, RuleSet
from amlscore.core.progress import ProgressCallback
from amlscore.evaluation.reference_profile import sample_rows
from amlscore.features.encoded_transactions import EncodedTransactions
from amlscore.model.scorer import ScoredRows, Scorer, iter_predictions
from amlscore.runtime.segmented_table import SegmentedTable


class _ScoredBatch(NamedTuple):
    scores: np.ndarray
    above_threshold_features: np.ndarray
    rule_features: np.ndarray
    sample_features: np.ndarray


@dataclass(frozen=True)
class _BatchReducer:
    """Reduces a feature matrix to what the run keeps. Columns are indices into that matrix."""

    scorer: Scorer
    rule_columns: np.ndarray
    sampled_rows: np.ndarray
    sample_columns: np.ndarray

    def __call__(
        self, rows: np.ndarray, matrix: np.ndarray, raw_scores: np.ndarray
    ) -> _ScoredBatch:
        scores = self.scorer.calibration.compute_probabilities(raw_scores)
        start, stop = self.sampled_rows.searchsorted([rows[0], rows[-1] + 1])
        sample_indices = rows.searchsorted(self.sampled_rows[start:stop])
        return _ScoredBatch(
            scores=scores,
            above_threshold_features=matrix[scores >= self.scorer.threshold],
            rule_features=matrix[:, self.rule_columns],
            sample_features=matrix[np.ix_(sample_indices, self.sample_columns)],
        )


def score_rows(
    encoded: EncodedTransactions,
    rows: np.ndarray,
    scorer: Scorer,
    rules: RuleSet,
    monitored_columns: Sequence[int],
    advance: ProgressCallback,
) -> ScoredRows:
    """Score the sorted row indices `rows`, of which there is at least one, and apply `rules`.

    `monitored_columns` are the catalog indices to sample for drift.
    """
    sample_indices = sample_rows(len(rows))
    reducer = _BatchReducer(
        scorer=scorer,
        rule_columns=scorer.columns.searchsorted(rules.feature_indices),
        sampled_rows=rows[sample_indices],
        sample_columns=scorer.columns.searchsorted(monitored_columns),
    )
    scores = np.empty(len(rows))
    feature_segments = []
    hit_frames = []
    sample_matrices = []
    offset = 0
    batches = iter_predictions(scorer.forest, scorer.columns, encoded, rows, reducer)
    for batch in batches:
        span = slice(offset, offset + len(batch.scores))
        scores[span] = batch.scores
        features = pl.Series("features", batch.above_threshold_features).to_frame()
        feature_segments.append(encoded.workspace.store_frame(features))
        hit_frames.append(rules.find_hits(rows[span], batch.rule_features))
        sample_matrices.append(batch.sample_features)
        offset = span.stop
        advance(len(batch.scores))
    rule_hits = pl.concat(hit_frames)
    rules.report_blank_columns(rows, rule_hits)
    return ScoredRows(
        rows=rows,
        scores=scores,
        above_threshold_rows=rows[scores >= scorer.threshold],
        above_threshold_features=SegmentedTable(feature_segments),
        rule_hits=rule_hits,
        sample_scores=scores[sample_indices],
        sample_features=np.concatenate(sample_matrices),
        truncated_search_count=batches.truncated_search_count,
    )


def find_rule_hits(rules: RuleSet, rows: np.ndarray, advance: ProgressCallback) -> pl.DataFrame:
    """Apply `rules`, which use no features, to the sorted row indices `rows` (at least one)."""
    hit_frames = []
    for start in range(0, len(rows), BATCH_SIZE):
        batch = rows[start : start + BATCH_SIZE]
        hit_frames.append(rules.find_hits(batch, np.empty((len(batch), 0), np.float32)))
        advance(len(batch))
    rule_hits = pl.concat(hit_frames)
    rules.report_blank_columns(rows, rule_hits)
    return rule_hits
