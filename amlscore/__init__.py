"""Batch anti-money-laundering scoring. docs/python.md describes these functions."""

import logging

from amlscore.core.errors import AmlscoreError, BusyError, ConfigError, InputError
lazy from amlscore.api import backtest, compute_features, score, train
lazy from amlscore.backtesting.result import BacktestResult
lazy from amlscore.scoring.result import ScoreResult
lazy from amlscore.training.pipeline import TrainingResult
lazy from amlscore.training.unsupervised import AnomalyTrainingResult

__all__ = [
    "AmlscoreError",
    "AnomalyTrainingResult",
    "BacktestResult",
    "BusyError",
    "ConfigError",
    "InputError",
    "ScoreResult",
    "TrainingResult",
    "backtest",
    "compute_features",
    "score",
    "train",
]

# Without a handler, the logging module would print warnings to stderr.
logging.getLogger(__name__).addHandler(logging.NullHandler())
