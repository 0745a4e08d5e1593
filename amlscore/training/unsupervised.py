"""`train --unsupervised`: an isolation forest, for a team that has no labels yet."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from amlscore import gbdt
from amlscore.alerts.settings import AlertSettings
from amlscore.alerts.sql.validation import validate_conditions
from amlscore.config.provenance import describe_provenance, get_versions
from amlscore.config.schema import Config
from amlscore.core.atomic_files import write_files_atomically
from amlscore.core.errors import ConfigError, InputError
from amlscore.core.progress import Progress
from amlscore.core.warning_collector import collect_warnings
from amlscore.evaluation.reference_profile import build_profile, sample_rows
from amlscore.evaluation.threshold_metrics import compute_alert_scores
from amlscore.features.catalog.builder import build_catalog
from amlscore.features.encoded_transactions import EncodedTransactions
from amlscore.features.execution.executor import compute_feature_matrix
from amlscore.features.spec_fitting import fit_spec
from amlscore.labels.settings import LabelSettings
from amlscore.model.calibration import Calibration
from amlscore.model.model import Model
from amlscore.model.scorer import predict_raw_scores
from amlscore.model.serialization import (
    check_model_destination,
    compute_model_hash,
    serialize_model,
)
from amlscore.model.subject_scores import TOP_COUNT, SubjectScorer
from amlscore.reports.data.anomaly import AlertVolume, AnomalyReport
from amlscore.reports.data.model import get_report_stem
from amlscore.reports.html.anomaly import render_anomaly_report
from amlscore.reports.html.renderer import check_report_destination
from amlscore.runtime.workspace import Workspace
from amlscore.training.labeled_data import LabeledData
from amlscore.training.model_evaluation import compute_importance, count_input_rows, describe_model
from amlscore.training.threshold_selection import Threshold, choose_threshold
from amlscore.training.unlabeled_data import read_unlabeled_data

_MIN_ROW_COUNT = 1_000
# The earliest rows have incomplete windows, which would make the later ones look anomalous.
_REFERENCE_FRACTION = 0.25
# The size of the feature matrix that the trees sample from. It does not depend on the memory
# limit, so neither does the model.
_MAX_MATRIX_VALUES = 2**24
_DEFAULT_ALERTS_PER_DAY = 10
_DEFAULT_FLAGGED_FRACTION = 0.001  # without timestamps
_VOLUME_MULTIPLES = (0.2, 0.5, 2, 5)
# The score is 0.1 at the first of these quantiles of the reference period, and 0.5 at the second.
_SCALE_QUANTILES = (0.99, 0.999)
# A subject's score is the mean log-odds of its most anomalous transactions in this window.
_MAX_SUBJECT_WINDOW_DAYS = 90
_SUBJECT_LOG_ODDS_FLOOR = -8.0


@dataclass(frozen=True)
class AnomalyTrainingResult:
    """The saved `model`, and the data of its `report`."""

    model: Model
    report: AnomalyReport


class _ReferenceScores(NamedTuple):
    rows: np.ndarray
    scores: np.ndarray
    day_count: float  # 1 without timestamps


def run_unsupervised_training(
    config: Config, progress: Progress, *, model_path: Path | None = None
) -> AnomalyTrainingResult:
    """Fit an anomaly model, and save it with its report. Labels are not read.

    `model_path` overrides `model.path` in `config`.
    """
    path = model_path or config.model.path
    config = config.model_copy(update={"labels": LabelSettings()})
    _check_threshold_options(config.alerts)
    check_model_destination(path)
    check_report_destination(get_report_stem(path))
    with Workspace(config.runtime) as workspace, collect_warnings() as warnings:
        with progress.track_step("Reading transactions"):
            data = read_unlabeled_data(config, workspace)
            provenance = describe_provenance(config, data.transactions)
        model, reference = _fit_anomaly_model(data, config, progress)
        with progress.track_step("Writing the model and its report"):
            content = serialize_model(model)
            model = replace(model, hash=compute_model_hash(content))
            first_row, last_row = reference.rows[[0, -1]]
            report = AnomalyReport(
                model=describe_model(model, path),
                input_counts=count_input_rows(data),
                reference_row_count=len(reference.rows),
                start=data.get_timestamp(first_row) if data.has_timestamps else None,
                end=data.get_timestamp(last_row) if data.has_timestamps else None,
                volumes=_compute_alert_volumes(data, reference, model.threshold),
                importance=compute_importance(model),
                provenance=provenance,
                warnings=warnings,
            )
            write_files_atomically({path: content, **render_anomaly_report(report)})
    return AnomalyTrainingResult(model=model, report=report)


def _check_threshold_options(settings: AlertSettings) -> None:
    for name in ("target_recall", "target_precision"):
        if getattr(settings, name) is not None:
            raise ConfigError(
                f"alerts.{name} needs labels, which --unsupervised does not use. "
                "Replace it with alerts.target_alerts_per_day."
            )


def _fit_anomaly_model(
    data: LabeledData, config: Config, progress: Progress
) -> tuple[Model, _ReferenceScores]:
    all_rows, reference_rows = _select_rows(data, config)
    spec = fit_spec(data.transactions, all_rows, config.features, accounts=data.accounts)
    # An invalid rule must fail now, and not in the first scoring run.
    validate_conditions(config.alerts, config.data, data.transactions, data.accounts, spec)
    encoded = data.encode_transactions(spec)
    features = build_catalog(spec)
    sample_indices = sample_rows(len(reference_rows), max(_MAX_MATRIX_VALUES // len(features), 2))
    with progress.track_step("Computing features"):
        matrix = compute_feature_matrix(encoded, reference_rows[sample_indices])
    with progress.track_step("Growing trees"):
        forest = _grow_forest(matrix, encoded, config.model.params)
    with progress.track_step("Selecting the threshold", len(reference_rows)) as advance:
        if len(sample_indices) == len(reference_rows):
            raw_scores = forest.predict_raw(matrix)
        else:
            raw_scores = predict_raw_scores(forest, encoded, reference_rows, advance)
        scale = _fit_score_scale(raw_scores)
        reference = _ReferenceScores(
            rows=reference_rows,
            scores=scale.compute_probabilities(raw_scores),
            day_count=data.count_days(reference_rows),
        )
        threshold = _select_threshold(data, reference, config.alerts)
        profile = build_profile(
            features,
            forest.importance("gain"),
            matrix[sample_rows(len(matrix))],
            reference.scores[sample_rows(len(reference_rows))],
            data.count_rows_by_weekday(reference_rows),
        )
    model = Model(
        forest=forest,
        spec=spec,
        calibration=scale,
        threshold=threshold.value,
        trained_from=data.transactions.start if data.has_timestamps else None,
        trained_until=data.get_timestamp(all_rows[-1]) if data.has_timestamps else None,
        profile=profile,
        training={
            "amlscore": get_versions()["amlscore"],
            "params": {"seed": config.model.params.seed},
            "sampled": None,
            "threshold_method": threshold.method,
        },
        subject_scorer=SubjectScorer(
            window_days=min(max(spec.lookback.days, 1), _MAX_SUBJECT_WINDOW_DAYS),
            log_odds_floor=_SUBJECT_LOG_ODDS_FLOOR,
            top_weights=(1 / TOP_COUNT,) * TOP_COUNT,
        ),
        kind="anomaly",
    )
    return model, reference


def _select_rows(data: LabeledData, config: Config) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows whose follow-up has elapsed, and the reference period at their end."""
    transactions = data.transactions
    row_count = len(transactions.table) - len(transactions.stray_rows)
    if transactions.current_time and config.features.follow_up:
        end_time = transactions.current_time - config.features.follow_up
        row_count = data.find_first_row(end_time, after=True)
    if row_count < _MIN_ROW_COUNT:
        raise InputError(
            f"An anomaly model needs at least {_MIN_ROW_COUNT:,} transactions, but "
            f"data.transactions has {row_count:,} that can be scored. Add more history."
        )
    rows = np.arange(row_count)
    if not data.has_timestamps:
        return rows, rows
    return rows, rows[-max(int(_REFERENCE_FRACTION * row_count), _MIN_ROW_COUNT) :]


def _grow_forest(
    matrix: np.ndarray, encoded: EncodedTransactions, params: gbdt.Params
) -> gbdt.Forest:
    features = build_catalog(encoded.spec)
    return gbdt.train_isolation_forest(
        matrix,
        seed=params.seed,
        categorical=[index for index, feature in enumerate(features) if feature.categorical],
        feature_names=[feature.name for feature in features],
        num_threads=params.num_threads,
    )


def _fit_score_scale(raw_scores: np.ndarray) -> Calibration:
    """Return an increasing map to (0, 1) that spreads out the upper tail of `raw_scores`."""
    low, high = np.quantile(raw_scores, _SCALE_QUANTILES).tolist()
    slope = round(math.log(9) / max(high - low, 0.01), 4)
    return Calibration(slope=slope, intercept=round(-slope * high, 5))


def _select_threshold(
    data: LabeledData, reference: _ReferenceScores, settings: AlertSettings
) -> Threshold:
    if settings.threshold is not None:
        return Threshold(settings.threshold, "set in the config")
    if data.has_timestamps:
        alerts_per_day = (
            settings.target_alerts_per_day or settings.capacity_per_day or _DEFAULT_ALERTS_PER_DAY
        )
        value = _find_volume_threshold(data, reference, alerts_per_day * reference.day_count)
        return Threshold(value, f"at most {alerts_per_day:g} alerts a day")
    if settings.target_alerts_per_day:
        raise ConfigError(
            "alerts.target_alerts_per_day needs the time of each transaction. "
            "Name its column under data.columns.timestamp, or set alerts.threshold."
        )
    value = _find_volume_threshold(data, reference, _DEFAULT_FLAGGED_FRACTION * len(reference.rows))
    return Threshold(value, f"at most {_DEFAULT_FLAGGED_FRACTION:.1%} of the transactions")


def _find_volume_threshold(
    data: LabeledData, reference: _ReferenceScores, alert_count: float
) -> float:
    """Return the lowest threshold that raises at most `alert_count` alerts in `reference`."""
    rows, scores, _ = reference
    alert_scores = data.get_top_alert_scores(rows, scores, math.ceil(alert_count))
    settings = AlertSettings.model_validate({"target_alerts_per_day": alert_count})
    labels = data.labels.values[rows]
    return choose_threshold(settings, scores, labels, days=1, alert_scores=alert_scores).value


def _compute_alert_volumes(
    data: LabeledData, reference: _ReferenceScores, threshold: float
) -> list[AlertVolume]:
    """Return the volume at `threshold` and at some multiples of it, in descending order."""
    rows, scores, day_count = reference
    alert_count = max(
        len(compute_alert_scores(data.build_alert_records(rows, scores, threshold))), 1
    )
    alert_scores = data.get_top_alert_scores(
        rows, scores, math.ceil(max(_VOLUME_MULTIPLES) * alert_count)
    )
    ranks = np.multiply(_VOLUME_MULTIPLES, alert_count).clip(1, len(alert_scores)).astype(int)
    candidates = [threshold, *alert_scores[-ranks].tolist()]
    thresholds_by_count: dict[int, float] = {}
    for candidate in candidates:
        thresholds_by_count.setdefault(int((alert_scores >= candidate).sum()), candidate)
    return [
        AlertVolume(
            threshold=candidate,
            flagged_count=int((scores >= candidate).sum()),
            alert_count=count,
            alerts_per_day=count / day_count if data.has_timestamps else None,
        )
        for count, candidate in sorted(thresholds_by_count.items())
    ]
