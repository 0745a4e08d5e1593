"""The training pipeline: from labels to a model file and its report."""

import io
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from amlscore import gbdt
from amlscore.alerts.sql.validation import validate_conditions
from amlscore.config.provenance import describe_provenance, get_versions
from amlscore.config.schema import Config
from amlscore.core.atomic_files import check_replaceable, write_files_atomically
from amlscore.core.errors import InputError
from amlscore.core.progress import Progress
from amlscore.core.warning_collector import collect_warnings
from amlscore.features.encoded_transactions import EncodedTransactions
from amlscore.labels.leakage import check_label_leakage
from amlscore.labels.loader import POSITIVE, UNKNOWN
from amlscore.labels.splitting import Split, split_rows
from amlscore.model.model import Model
from amlscore.model.serialization import (
    check_model_destination,
    compute_model_hash,
    serialize_model,
)
from amlscore.output.writers import write_csv
from amlscore.reports.data.case_model import CaseModelReport, get_evidence_path
from amlscore.reports.data.model import ModelReport, get_report_stem
from amlscore.reports.html.case_model import render_case_model_report
from amlscore.reports.html.model import render_model_report
from amlscore.reports.html.renderer import check_report_destination
from amlscore.runtime.workspace import Workspace
from amlscore.training.fitting import (
    bin_within_memory,
    calibrate_and_select_threshold,
    choose_spec,
    compute_raw_scores,
    grow_forest,
)
from amlscore.training.labeled_data import LabeledData
from amlscore.training.model_evaluation import build_model_report_data
from amlscore.training.negative_sampling import can_hold_bins
from amlscore.training.profiling import build_reference_profile
from amlscore.training.subjects.evaluation import SubjectResults, evaluate_subjects
from amlscore.training.subjects.fitting import FittedCaseModel, fit_case_model
from amlscore.training.subjects.report import build_case_model_report
from amlscore.training.subjects.splitting import CaseSplit, split_cases

_UNSTORED_PARAMS = {"num_threads", "verbose"}  # they do not affect the model
_PROFILE_FRACTION = 0.25  # of the training rows: the latest, whose windows are complete
_EVIDENCE_SIGNATURE = re.compile(rb"\A(\xef\xbb\xbf)?case_id,subject_type,subject,transaction_id,")
_EVIDENCE_SIGNATURE_BYTES = 100


@dataclass(frozen=True)
class TrainingResult:
    """The saved `model`, and the data of its `report`.

    For a model that was trained on cases, `evidence` has the rows of its evidence file.
    """

    model: Model
    report: ModelReport | CaseModelReport
    evidence: pl.DataFrame | None = None


def run_training(
    config: Config, progress: Progress, *, model_path: Path | None = None
) -> TrainingResult:
    """Fit, evaluate and save a model. `model_path` overrides `model.path` in `config`."""
    path = model_path or config.model.path
    check_model_destination(path)
    check_report_destination(get_report_stem(path))
    with Workspace(config.runtime) as workspace, collect_warnings() as warnings:
        with progress.track_step("Reading transactions"):
            data = LabeledData.read(config, workspace)
            provenance = describe_provenance(config, data.transactions)
            split = _split_labels(data, config)
            check_label_leakage(data.transactions, data.labels, config.labels, data.accounts)
        if isinstance(split, CaseSplit):
            check_replaceable(get_evidence_path(path), _EVIDENCE_SIGNATURE, "an evidence file")
        spec = choose_spec(data, split, config)
        # An invalid rule must fail now, and not in the first scoring run.
        validate_conditions(config.alerts, config.data, data.transactions, data.accounts, spec)
        encoded = data.encode_transactions(spec)

        if isinstance(split, CaseSplit):
            model, fitted, test = _train_on_cases(data, encoded, split, config, progress)
            with progress.track_step("Writing the model and its report"):
                content = serialize_model(model)
                model = replace(model, hash=compute_model_hash(content))
                case_report = build_case_model_report(
                    model,
                    data,
                    split,
                    fitted,
                    test,
                    config=config,
                    model_path=path,
                    provenance=provenance,
                    warnings=warnings,
                )
                evidence = io.BytesIO()
                write_csv(evidence, fitted.evidence)
                files = {path: content, get_evidence_path(path): evidence.getvalue()}
                write_files_atomically(files | render_case_model_report(case_report))
            return TrainingResult(model=model, report=case_report, evidence=fitted.evidence)

        model, valid_scores, test_scores = _train_on_rows(data, encoded, split, config, progress)
        with progress.track_step("Writing the model and its report"):
            content = serialize_model(model)
            model = replace(model, hash=compute_model_hash(content))
            report = build_model_report_data(
                model,
                data,
                split,
                valid_scores,
                test_scores,
                config=config,
                model_path=path,
                provenance=provenance,
                warnings=warnings,
            )
            write_files_atomically({path: content, **render_model_report(report)})
            _delete_stale_evidence(get_evidence_path(path))
        return TrainingResult(model=model, report=report)


def _split_labels(data: LabeledData, config: Config) -> Split | CaseSplit:
    follow_up = config.features.follow_up
    if data.is_labeled_by_subject:
        return split_cases(data, config.split, follow_up)
    try:
        return split_rows(data.transactions, data.labels, config.split, follow_up)
    except InputError:
        # A few recent dispositions cannot be split by time, but they can be cross-validated.
        has_dispositions = "label" not in data.transactions.fields and data.has_parties
        if not has_dispositions or not (data.labels.values == POSITIVE).any():
            raise
    return split_cases(data, config.split, follow_up)


def _delete_stale_evidence(path: Path) -> None:
    """Delete the evidence file of the model that was replaced, but no other file."""
    if path.is_file():
        with path.open("rb") as file:
            is_evidence = _EVIDENCE_SIGNATURE.match(file.read(_EVIDENCE_SIGNATURE_BYTES))
        if is_evidence:
            path.unlink()


def _train_on_rows(
    data: LabeledData,
    encoded: EncodedTransactions,
    split: Split,
    config: Config,
    progress: Progress,
) -> tuple[Model, np.ndarray, np.ndarray | None]:
    """Return the model, and its scores for the validation period and for the test period."""
    values = data.labels.values
    params = config.model.params
    test_rows = data.expand_to_period(split.test)
    # Features are computed in one pass. Test rows that do not fit in memory are streamed later.
    row_sets = [split.fit, data.expand_to_period(split.valid)]
    row_count = sum(map(len, row_sets)) + len(test_rows)
    if len(test_rows) and can_hold_bins(encoded, row_count):
        row_sets.append(test_rows)
    fit, valid, *binned_test = bin_within_memory(data, encoded, row_sets, config, progress)
    with progress.track_step("Growing trees", params.num_boost_round) as advance:
        cleared_rows = data.labels.select_cleared_rows()
        forest = grow_forest(fit, valid, split, values, encoded.spec, config, advance, cleared_rows)
    sample_sizes = None
    if fit.weight is not None:
        valid_count = int(np.count_nonzero(values[valid.rows] != UNKNOWN))
        sample_sizes = {"fit": len(fit.rows), "valid": valid_count}
    del fit
    with progress.track_step("Calibrating and testing", len(test_rows) or None) as advance:
        fitted = calibrate_and_select_threshold(forest, data, encoded, split, valid, values, config)
        test_scores = None
        if len(test_rows):
            binned = binned_test[0] if binned_test else None
            raw_scores = compute_raw_scores(forest, encoded, test_rows, binned, advance)
            test_scores = fitted.calibration.compute_probabilities(raw_scores)
        profile = build_reference_profile(
            data, encoded, forest, fitted.calibration, valid, split.valid, fitted.valid_scores
        )
    summary = split.summary
    split_record = {"method": summary["method"], "fit": summary["fit"], "valid": summary["valid"]}
    model = Model(
        forest=forest,
        spec=encoded.spec,
        calibration=fitted.calibration,
        threshold=fitted.threshold.value,
        trained_from=data.transactions.start if split.by_time else None,
        trained_until=data.get_timestamp(split.valid[-1]) if split.by_time else None,
        profile=profile,
        training=_describe_training(params, split_record, sample_sizes, fitted.threshold.method),
        subject_scorer=fitted.subject_scorer,
    )
    return model, fitted.valid_scores, test_scores


def _train_on_cases(
    data: LabeledData,
    encoded: EncodedTransactions,
    split: CaseSplit,
    config: Config,
    progress: Progress,
) -> tuple[Model, FittedCaseModel, SubjectResults | None]:
    """Return the model, the details of its fit, and its results on the test subjects."""
    fitted = fit_case_model(data, encoded, split, config, progress)
    binned = fitted.binned
    test = fitted.test
    with progress.track_step("Calibrating and testing", len(split.test_rows) or None) as advance:
        if rows := split.test_rows:
            row_indices = np.arange(rows.start, rows.stop)
            raw_scores = compute_raw_scores(fitted.forest, encoded, row_indices, advance=advance)
            scores = fitted.calibration.compute_probabilities(raw_scores)
            case_ids = split.bags.lines["case_id"]
            test = evaluate_subjects(data, fitted.subject_scorer, rows, scores, case_ids)
        recent_rows = binned.rows[int((1 - _PROFILE_FRACTION) * len(binned.rows)) :]
        profile = build_reference_profile(
            data, encoded, fitted.forest, fitted.calibration, binned, recent_rows
        )
    split_record = {"method": "subjects", "folds": fitted.fold_count, "rounds": fitted.round_count}
    sample_sizes = None if binned.weight is None else {"fit": len(binned.rows)}
    model = Model(
        forest=fitted.forest,
        spec=encoded.spec,
        calibration=fitted.calibration,
        threshold=fitted.threshold.value,
        trained_from=data.transactions.start if data.has_timestamps else None,
        trained_until=data.get_timestamp(split.training_rows[-1]) if data.has_timestamps else None,
        profile=profile,
        training=_describe_training(
            fitted.params, split_record, sample_sizes, fitted.threshold.method
        ),
        subject_scorer=fitted.subject_scorer,
    )
    return model, fitted, test


def _describe_training(
    params: gbdt.Params,
    split_record: dict[str, Any],
    sample_sizes: dict[str, int] | None,
    threshold_method: str,
) -> dict[str, Any]:
    """Return `Model.training`. The keys are stored in the model file."""
    return {
        "amlscore": get_versions()["amlscore"],
        "params": params.model_dump(mode="json", exclude=_UNSTORED_PARAMS),
        "split": split_record,
        "sampled": sample_sizes,
        "threshold_method": threshold_method,
    }
