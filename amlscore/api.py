"""The Python interface. Each function runs the same pipeline as the command of its name.

`config` is the path of a YAML file, or a mapping with the same content whose relative paths are
resolved against the working directory. `since` and `as_of` are inclusive, on the bank's clock, and
a date covers its whole day. The functions raise subclasses of `AmlscoreError`, and OSError or
MemoryError where the system fails. They neither print nor exit.
"""

import importlib
import os
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal, overload

lazy import polars as pl

from amlscore.config.loader import load_config
from amlscore.config.schema import Config
from amlscore.core.errors import ConfigError
from amlscore.core.progress import Progress
from amlscore.core.time_units import check_period, parse_time
lazy from amlscore.backtesting.pipeline import run_backtest
lazy from amlscore.backtesting.result import BacktestResult
lazy from amlscore.scoring.feature_export import compute_feature_frame
lazy from amlscore.scoring.pipeline import run_scoring
lazy from amlscore.scoring.result import ScoreResult
lazy from amlscore.training.pipeline import TrainingResult, run_training
lazy from amlscore.training.unsupervised import AnomalyTrainingResult, run_unsupervised_training

type PathArgument = str | os.PathLike[str]
type ConfigArgument = PathArgument | Mapping[str, Any]
type TimeArgument = str | date | datetime

_ALLOCATOR_VARIABLE = "_RJEM_MALLOC_CONF"


def _import_polars() -> None:
    """Polars sets an environment variable for its allocator, which is read during the import."""
    previous_value = os.environ.get(_ALLOCATOR_VARIABLE)
    importlib.import_module("polars")
    os.environ.pop(_ALLOCATOR_VARIABLE, None)
    if previous_value is not None:
        os.environ[_ALLOCATOR_VARIABLE] = previous_value


_import_polars()


@overload
def train(
    config: ConfigArgument, *, model: PathArgument | None = None, unsupervised: Literal[False] = ...
) -> TrainingResult: ...
@overload
def train(
    config: ConfigArgument, *, model: PathArgument | None = None, unsupervised: Literal[True]
) -> AnomalyTrainingResult: ...
def train(
    config: ConfigArgument, *, model: PathArgument | None = None, unsupervised: bool = False
) -> TrainingResult | AnomalyTrainingResult:
    """Fit, test and save a model, with its report.

    `model` replaces `model.path`. `unsupervised` fits an anomaly model, which needs no labels.
    """
    if unsupervised:
        return run_unsupervised_training(
            _resolve_config(config), Progress(), model_path=_to_path(model)
        )
    return run_training(_resolve_config(config), Progress(), model_path=_to_path(model))


def score(
    config: ConfigArgument,
    *,
    model: PathArgument | None = None,
    inputs: PathArgument | Iterable[PathArgument] = (),
    out: PathArgument | None = None,
    since: TimeArgument | None = None,
    as_of: TimeArgument | None = None,
    rules_only: bool = False,
    allow_short_history: bool = False,
    rescore_unmatched: bool = False,
) -> ScoreResult:
    """Score the rows that no earlier run has scored, and publish one run directory.

    Args:
        config: A config file or mapping.
        model: The model file, instead of `model.path`.
        inputs: Files to score, with `data.transactions` as their history.
        out: The output directory, instead of `output.dir`.
        since: The start of the period.
        as_of: The end of the period.
        rules_only: Apply the rules and scenarios without a model.
        allow_short_history: Accept an input that starts after the model's lookback does.
        rescore_unmatched: Score again the old days whose late rows cannot be identified.
    """
    start, end = _parse_period(since, as_of)
    if isinstance(inputs, str | os.PathLike):
        inputs = [inputs]
    return run_scoring(
        _resolve_config(config),
        Progress(),
        model_path=_to_path(model),
        inputs=[Path(path) for path in inputs],
        out=_to_path(out),
        since=start,
        as_of=end,
        rules_only=rules_only,
        allow_short_history=allow_short_history,
        rescore_unmatched=rescore_unmatched,
    )


def backtest(
    config: ConfigArgument,
    *,
    champion: PathArgument | None = None,
    challenger: PathArgument | None = None,
    baseline_alerts: PathArgument | None = None,
    since: TimeArgument | None = None,
    as_of: TimeArgument | None = None,
    out: PathArgument | None = None,
    rules_only: bool = False,
) -> BacktestResult:
    """Run a walk-forward backtest, or compare the model files `champion` and `challenger`.

    `rules_only` measures only the rules and scenarios, and needs no labels.
    `since` and `as_of` bound the period, and `out` is the directory for the report.
    `baseline_alerts` is a file of another system's alerts, to compare the backtest with.
    """
    start, end = _parse_period(since, as_of)
    return run_backtest(
        _resolve_config(config),
        Progress(),
        champion=_to_path(champion),
        challenger=_to_path(challenger),
        baseline_alerts=_to_path(baseline_alerts),
        since=start,
        as_of=end,
        out=_to_path(out),
        rules_only=rules_only,
    )


def compute_features(
    config: ConfigArgument,
    *,
    model: PathArgument | None = None,
    since: TimeArgument | None = None,
    as_of: TimeArgument | None = None,
) -> pl.DataFrame:
    """Return `transaction_id`, `label` if there are labels, and the model's float32 inputs.

    The frame has one row for each transaction from `since` to `as_of`, in time order. `model`
    replaces `model.path`.
    """
    start, end = _parse_period(since, as_of)
    return compute_feature_frame(
        _resolve_config(config), Progress(), model_path=_to_path(model), since=start, as_of=end
    )


def _resolve_config(config: ConfigArgument) -> Config:
    if isinstance(config, Mapping):
        return Config.from_dict(config)
    return load_config(Path(config))


def _to_path(path: PathArgument | None) -> Path | None:
    return None if path is None else Path(path)


def _parse_period(
    since: TimeArgument | None, as_of: TimeArgument | None
) -> tuple[datetime | None, datetime | None]:
    start = _parse_time_argument("since", since, end_of_day=False)
    end = _parse_time_argument("as_of", as_of, end_of_day=True)
    check_period(start, end)
    return start, end


def _parse_time_argument(
    name: str, value: TimeArgument | None, *, end_of_day: bool
) -> datetime | None:
    if value is None:
        return None
    try:
        return parse_time(value, end_of_day=end_of_day)
    except ValueError as error:
        raise ConfigError(f"{name} is {value!r}: {error}.") from None
