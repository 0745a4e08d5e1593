"""The features that `train` would compute for a file, as floats that any learner can take."""

import tempfile
from pathlib import Path

from amlscore.config.loader import load_config
from amlscore.features.catalog.builder import build_catalog
from amlscore.features.execution.executor import compute_feature_matrix
from amlscore.features.partial_window_scaling import PartialWindowScaler
from amlscore.labels.splitting import split_rows
from amlscore.runtime.workspace import Workspace
from amlscore.training.fitting import choose_spec
from amlscore.training.labeled_data import LabeledData
from tests.benchmarks.timing import write_config


def compute_split_matrices(transactions):
    """Return the catalog, and a pair (X, y) for each of the fitting, validation and test rows."""
    with tempfile.TemporaryDirectory() as directory:
        config = load_config(write_config(Path(directory), transactions.absolute()))
    with Workspace(config.runtime) as workspace:
        data = LabeledData.read(config, workspace)
        split = split_rows(data.transactions, data.labels, config.split, config.features.follow_up)
        history = data.encode_transactions(choose_spec(data, split, config))
        parts = [
            (compute_feature_matrix(history, rows), data.labels.values[rows])
            for rows in (split.fit, split.valid, split.test)
        ]
        PartialWindowScaler(history).scale(split.fit, parts[0][0])
    return build_catalog(history.spec), parts
