"""Gradient-boosted decision trees for the binary log loss.

The imports are lazy, so validating a config does not load NumPy and scoring does not load the
training kernels.
"""

lazy from amlscore.gbdt import metrics
lazy from amlscore.gbdt.classifier import GBDTClassifier
lazy from amlscore.gbdt.data.binner import Binner, Block
lazy from amlscore.gbdt.data.dataset import Dataset
lazy from amlscore.gbdt.loss import apply_sigmoid
lazy from amlscore.gbdt.model.forest import Forest
lazy from amlscore.gbdt.params import Params, categorical_columns
lazy from amlscore.gbdt.training.boosting import train
lazy from amlscore.gbdt.training.isolation_forest import train_isolation_forest

__all__ = [
    "Binner",
    "Block",
    "Dataset",
    "Forest",
    "GBDTClassifier",
    "Params",
    "apply_sigmoid",
    "categorical_columns",
    "metrics",
    "train",
    "train_isolation_forest",
]
