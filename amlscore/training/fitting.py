"""From transaction labels to trees, a calibration and a threshold, for `train` and `backtest`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from amlscore import gbdt
from amlscore.config.schema import Config
from amlscore.core.errors import ConfigError
from amlscore.core.progress import Progress, ProgressCallback
from amlscore.core.warning_collector import RunLogger
from amlscore.features.catalog.builder import build_catalog
from amlscore.features.encoded_transactions import EncodedTransactions
from amlscore.features.spec import FeatureSpec
from amlscore.features.spec_fitting import fit_spec
from amlscore.gbdt.params import get_monotone_signs
from amlscore.labels.loader import UNKNOWN
from amlscore.labels.splitting import Split
from amlscore.model.calibration import Calibration, fit_calibration
from amlscore.model.scorer import predict_raw_scores
from amlscore.model.subject_scores import SubjectScorer
from amlscore.training.datasets import REVIEWED_WEIGHT, BinnedRows, bin_rows
from amlscore.training.labeled_data import LabeledData
from amlscore.training.negative_sampling import sample_rows_within_memory
from amlscore.training.subjects.evaluation import fit_scorer_on_period
from amlscore.training.subjects.splitting import CaseSplit
from amlscore.training.threshold_selection import Threshold, choose_threshold

log = RunLogger(__name__)


@dataclass(frozen=True)
class FittedModel:
    forest: gbdt.Forest
    calibration: Calibration
    threshold: Threshold
    subject_scorer: SubjectScorer
    valid_scores: np.ndarray  # calibrated, for every row of the validation period


def choose_spec(data: LabeledData, split: Split | CaseSplit, config: Config) -> FeatureSpec:
    """Fit the feature specification on the fit rows of `split`, and check the config against it.

    Features on earlier cases would repeat a subject's label, so they need transaction labels.
    """
    if config.alerts.target_alerts_per_day and not data.has_timestamps:
        raise ConfigError(
            "alerts.target_alerts_per_day needs the time of each transaction. "
            "Name its column under data.columns.timestamp, or choose another target."
        )
    if isinstance(split, CaseSplit):
        fit_rows = np.arange(len(split.training_rows))
        uses_cases = False
    else:
        fit_rows = split.fit
        uses_cases = data.labels.supports_case_features
    spec = fit_spec(
        data.transactions,
        fit_rows,
        config.features,
        accounts=data.accounts,
        uses_cases=uses_cases,
    )
    _check_constraints(config.model.params, spec)
    return spec


def bin_within_memory(
    data: LabeledData,
    encoded: EncodedTransactions,
    row_sets: Sequence[np.ndarray],
    config: Config,
    progress: Progress,
    max_binning_row: int | None = None,
) -> list[BinnedRows]:
    """Bin each array in `row_sets`, or a sample of each if they exceed the memory limit.

    Bin thresholds are fitted on `row_sets[0]`, limited to row indices <= `max_binning_row`.
    """
    params = config.model.params
    samples = sample_rows_within_memory(encoded, data.labels.values, row_sets, params.seed)
    requested_count = sum(map(len, row_sets))
    sampled_count = sum(len(sample.rows) for sample in samples)
    if sampled_count < requested_count:
        log.warning(
            "The features of %s rows do not fit in runtime.memory_limit, so the trees learn from "
            "%s: every laundering row and a seeded, reweighted sample of the others.",
            f"{requested_count:,}",
            f"{sampled_count:,}",
        )
    binning_row_count = None
    if max_binning_row is not None:
        binning_row_count = int(samples[0].rows.searchsorted(max_binning_row, "right"))
    with progress.track_step("Computing features", sampled_count) as advance:
        datasets = bin_rows(
            encoded,
            params,
            [sample.rows for sample in samples],
            advance=advance,
            binning_row_count=binning_row_count,
        )
    return [
        BinnedRows(sample.rows, dataset, sample.weight)
        for sample, dataset in zip(samples, datasets, strict=True)
    ]


def grow_forest(
    fit: BinnedRows,
    valid: BinnedRows,
    split: Split,
    label_values: np.ndarray,
    spec: FeatureSpec,
    config: Config,
    advance: ProgressCallback,
    cleared_rows: np.ndarray | None = None,
) -> gbdt.Forest:
    """Boost on the rows of `fit` in `split.fit`, stopping early on those of `valid`.

    `label_values` has one label for each row of the table. `advance` is called once per round.
    `cleared_rows` are the reviewed negatives, which get a higher weight.
    """
    fit = fit.select_rows(split.fit)
    valid = valid.select_rows(split.valid)
    weight = fit.weight
    if cleared_rows is not None and len(cleared_rows):
        review_weight = np.where(np.isin(fit.rows, cleared_rows), REVIEWED_WEIGHT, 1)
        weight = review_weight if weight is None else weight * review_weight
    return gbdt.train(
        fit.dataset,
        label_values[fit.rows],
        config.model.params,
        valid=(valid.dataset, label_values[valid.rows]),
        weight=weight,
        valid_weight=valid.weight,
        feature_names=[feature.name for feature in build_catalog(spec)],
        on_round=lambda *_: advance(1),
    )


def calibrate_and_select_threshold(
    forest: gbdt.Forest,
    data: LabeledData,
    encoded: EncodedTransactions,
    split: Split,
    binned: BinnedRows,
    label_values: np.ndarray,
    config: Config,
) -> FittedModel:
    """Use every row of the validation period, also where `binned` holds only a sample."""
    row_indices = data.expand_to_period(split.valid)
    raw_scores = compute_raw_scores(forest, encoded, row_indices, binned)
    is_labeled = label_values[row_indices] != UNKNOWN
    valid_labels = label_values[split.valid]
    calibration = fit_calibration(raw_scores[is_labeled], valid_labels)
    scores = calibration.compute_probabilities(raw_scores)
    day_count = data.count_days(row_indices)
    alert_scores = None
    if alerts_per_day := config.alerts.target_alerts_per_day:
        alert_count = math.ceil(alerts_per_day * day_count)
        alert_scores = data.get_top_alert_scores(row_indices, scores, alert_count)
    threshold = choose_threshold(
        config.alerts, scores[is_labeled], valid_labels, days=day_count, alert_scores=alert_scores
    )
    subject_scorer = SubjectScorer()
    if split.by_time and data.has_parties:
        rows = range(row_indices[0], row_indices[-1] + 1)
        subject_scorer = fit_scorer_on_period(
            data, rows, scores, label_values, calibration, encoded.spec.lookback
        )
    return FittedModel(forest, calibration, threshold, subject_scorer, scores)


def compute_raw_scores(
    forest: gbdt.Forest,
    encoded: EncodedTransactions,
    row_indices: np.ndarray,
    binned: BinnedRows | None = None,
    advance: ProgressCallback = lambda row_count: None,
) -> np.ndarray:
    """Predict from `binned` if it holds all `row_indices`, or else from streamed features."""
    if not len(row_indices):
        return np.empty(0)
    if binned is not None:
        binned = binned.select_rows(row_indices)
        if len(binned.rows) == len(row_indices):
            advance(len(row_indices))
            return forest.predict_raw(binned.dataset)
    return predict_raw_scores(forest, encoded, row_indices, advance)


def _check_constraints(params: gbdt.Params, spec: FeatureSpec) -> None:
    """The engine would reject these too, but only after the features are computed."""
    features = build_catalog(spec)
    names = [feature.name for feature in features]
    try:
        signs = get_monotone_signs(params, names)
        declared_categorical = gbdt.categorical_columns(params, names)
    except ValueError as error:
        raise ConfigError(f"model.params: {error}.") from None
    for column in np.flatnonzero(signs):
        if features[column].categorical or column in declared_categorical:
            raise ConfigError(
                f"model.params: {names[column]} is categorical, so it has no order. "
                "Remove it from monotone_constraints."
            )
