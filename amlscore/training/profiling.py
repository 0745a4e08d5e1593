"""The reference profile of a trained model, which scoring runs compare their rows with."""

import numpy as np

from amlscore import gbdt
from amlscore.evaluation.reference_profile import Profile, build_profile, sample_rows
from amlscore.features.catalog.builder import build_catalog
from amlscore.features.encoded_transactions import EncodedTransactions
from amlscore.features.execution.executor import compute_feature_matrix
from amlscore.model.calibration import Calibration
from amlscore.training.datasets import BinnedRows
from amlscore.training.labeled_data import LabeledData


def build_reference_profile(
    data: LabeledData,
    encoded: EncodedTransactions,
    forest: gbdt.Forest,
    calibration: Calibration,
    binned: BinnedRows,
    period_rows: np.ndarray,
    scores: np.ndarray | None = None,
) -> Profile:
    """Profile the rows of `binned` from the first of the sorted `period_rows` on.

    `scores` are the calibrated scores of the period. By default they are predicted for a sample.
    """
    start = int(binned.rows.searchsorted(period_rows[0])) if scores is None else 0
    positions = start + sample_rows(len(binned.rows) - start)
    if binned.weight is not None:  # undo the overrepresentation of the rows that were all kept
        probabilities = binned.weight[positions] / binned.weight.max()
        positions = positions[np.random.default_rng(0).random(len(positions)) < probabilities]
    sample = binned.dataset.take(positions)
    if scores is None:
        scores = calibration.compute_probabilities(forest.predict_raw(sample))
    matrix = sample.values()
    # One bin holds both missing and unseen categories, which the profile must distinguish.
    categorical = forest.used_features[forest.bin_mapper.is_categorical[forest.used_features]]
    if len(categorical):
        matrix[:, categorical] = compute_feature_matrix(
            encoded, binned.rows[positions], categorical
        )
    return build_profile(
        build_catalog(encoded.spec),
        forest.importance("gain"),
        matrix,
        scores[sample_rows(len(scores))],
        data.count_rows_by_weekday(period_rows),
    )
