"""From cases on subjects to a model, with every choice made on out-of-fold subjects."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore import gbdt
from amlscore.alerts.parties import extract_party_id, extract_party_type
from amlscore.config.schema import Config
from amlscore.core.errors import InputError
from amlscore.core.progress import Progress
from amlscore.evaluation.ranking_metrics import Ranking
from amlscore.features.catalog.builder import build_catalog
from amlscore.features.encoded_transactions import EncodedTransactions
from amlscore.labels.loader import NEGATIVE
from amlscore.model.calibration import Calibration, fit_calibration
from amlscore.model.subject_scores import SubjectScorer
from amlscore.training.datasets import BinnedRows
from amlscore.training.labeled_data import LabeledData
from amlscore.training.subjects.bags import CaseBags
from amlscore.training.subjects.binning import bin_subjects
from amlscore.training.subjects.ensemble import (
    fit_fold_forests,
    resolve_case_params,
)
from amlscore.training.subjects.evaluation import LabeledPeriod, SubjectResults
from amlscore.training.subjects.inference import ITERATION_COUNT, BagArrays, infer_evidence
from amlscore.training.subjects.pooling import (
    build_candidate_scorers,
    compute_log_odds_floor,
    compute_peak_scores,
    fit_subject_scorer,
    get_window_days,
    select_candidate,
)
from amlscore.training.subjects.postings import SubjectPostings
from amlscore.training.subjects.splitting import TEST_FOLD, CaseSplit, SubjectFolds, assign_folds
from amlscore.training.threshold_selection import Threshold, choose_threshold

_CHECKPOINT_COUNT = 4  # the numbers of rounds that early stopping compares


class Checkpoint(NamedTuple):
    round_count: int
    average_precision: float | None  # of the out-of-fold subjects


@dataclass(frozen=True)
class FittedCaseModel:
    forest: gbdt.Forest
    calibration: (
        Calibration  # of a transaction: how likely a subject with this top score is reported
    )
    threshold: Threshold
    subject_scorer: SubjectScorer
    params: gbdt.Params  # with the defaults for cases
    case_count: int
    fold_count: int
    round_count: int
    checkpoints: list[Checkpoint]
    valid: SubjectResults  # out of fold
    test: SubjectResults | None  # if the test is a sample of subjects
    # case_id, subject_type, subject, transaction_id, timestamp, amount, weight and source
    evidence: pl.DataFrame
    binned: BinnedRows


class _EarlyStopping(NamedTuple):
    round_count: int
    posting_scores: np.ndarray  # (posting,): raw, out of fold
    checkpoints: list[Checkpoint]


def fit_case_model(
    data: LabeledData,
    encoded: EncodedTransactions,
    split: CaseSplit,
    config: Config,
    progress: Progress,
    binned: BinnedRows | None = None,
) -> FittedCaseModel:
    """Infer the evidence of `split.bags`, and fit the trees, calibrations and threshold.

    `binned`, if given, must hold every row of `split.training_rows`. Otherwise they are binned
    here, by a sample of subjects if they exceed the memory limit.
    """
    split, postings, binned = bin_subjects(data, encoded, split, config, progress, binned)
    folds = assign_folds(split, postings)
    bags = BagArrays.from_bags(folds.bags, postings.row_indices)
    feature_names = [feature.name for feature in build_catalog(encoded.spec)]
    params = resolve_case_params(config.model.params, bags, binned.dataset)
    is_negative, is_cleared = _mark_negatives(data, split, postings, folds)

    with progress.track_step("Inferring evidence", ITERATION_COUNT) as advance:
        is_reported = postings.mark_rows(postings.mark_parties(folds.bags.lines["party"]))
        inference = infer_evidence(
            binned.dataset,
            bags,
            _read_pair_amounts(data, folds.bags),
            is_negative,
            is_reported | is_cleared,
            params,
            advance,
        )
    with progress.track_step("Growing trees", folds.fold_count + 1) as advance:
        forests = fit_fold_forests(
            binned.dataset,
            postings,
            folds,
            bags,
            inference,
            is_negative,
            is_cleared,
            params,
            feature_names,
            advance,
        )
    with progress.track_step("Calibrating and testing"):
        valid_folds = [fold for fold in forests if fold != TEST_FOLD]
        case_rows = split.bags.pairs["row"].to_numpy()
        rows = range(int(case_rows.min()), int(case_rows.max()) + 1)
        period = LabeledPeriod.from_bags(
            data, postings, rows, split.bags, split.excluded_bags, split.as_of
        )
        valid_period = period.select_subjects(np.isin(folds.subject_folds, valid_folds))
        _check_both_classes(valid_period)
        window_days = get_window_days(encoded.spec.lookback)
        stopping = _stop_early(binned.dataset, forests, folds, valid_period, params, window_days)

        single_days = period.compute_subject_days(stopping.posting_scores, 1)
        top_scores = single_days.statistics.top_log_odds[:, 0]
        peaks = single_days.compute_peaks(top_scores, len(postings.parties))
        calibration = fit_calibration(*valid_period.labels.expand_sample(peaks))
        top_scores *= calibration.slope
        top_scores += calibration.intercept
        log_odds = stopping.posting_scores * np.float64(calibration.slope) + calibration.intercept
        subject_days = period.compute_subject_days(log_odds, window_days)
        floor = compute_log_odds_floor(log_odds)
        scorer = fit_subject_scorer(
            subject_days, valid_period.labels, window_days, floor, calibration
        )
        valid = valid_period.collect_results(scorer, subject_days, single_days)
        test = None
        if split.test_fraction:
            test_period = period.select_subjects(folds.subject_folds == TEST_FOLD)
            test = test_period.collect_results(scorer, subject_days, single_days)
        weights = valid.subjects["weight"].to_numpy()
        threshold = choose_threshold(
            config.alerts,
            valid.subjects["top_score"].to_numpy().repeat(weights),
            valid.subjects["label"].to_numpy().repeat(weights),
            days=valid.day_count,
            alert_scores=valid.alert_scores,
        )
    return FittedCaseModel(
        forest=gbdt.Forest.from_mean(
            [forests[TEST_FOLD]], range(stopping.round_count), params.num_threads
        ),
        calibration=calibration,
        threshold=threshold,
        subject_scorer=scorer,
        params=params,
        case_count=folds.bags.case_count,
        fold_count=len(valid_folds),
        round_count=stopping.round_count,
        checkpoints=stopping.checkpoints,
        valid=valid,
        test=test,
        evidence=_list_evidence(data, folds.bags, inference.weights),
        binned=binned,
    )


def _mark_negatives(
    data: LabeledData, split: CaseSplit, postings: SubjectPostings, folds: SubjectFolds
) -> tuple[np.ndarray, np.ndarray]:
    """Return for each position whether its row is a negative, and whether a review cleared it."""
    is_cleared = np.isin(postings.row_indices, data.labels.select_cleared_rows(split.as_of))
    is_negative = is_cleared | (
        data.get_label_values(split.as_of)[postings.row_indices] == NEGATIVE
    )
    case_rows = pl.concat([split.bags.pairs["row"], split.excluded_bags.pairs["row"]]).to_numpy()
    is_negative &= ~np.isin(postings.row_indices, case_rows)
    is_negative &= ~postings.mark_rows(folds.subject_folds == TEST_FOLD)
    if not is_negative.any():
        raise InputError(
            "Training needs transactions outside the confirmed and open cases, and there are "
            "none. Add other subjects' transactions, or check labels.delay and the cases' periods."
        )
    return is_negative, is_cleared


def _check_both_classes(period: LabeledPeriod) -> None:
    if len(set(period.labels.values) & {0, 1}) < 2:
        raise InputError(
            "Cross-validation needs reported and unreported subjects, in cases that share no "
            "transactions. Check that labels.cases does not confirm every subject."
        )


def _read_pair_amounts(data: LabeledData, bags: CaseBags) -> np.ndarray:
    row_indices, inverse = np.unique(bags.pairs["row"].to_numpy(), return_inverse=True)
    return data.read_comparable_amounts(row_indices)[inverse]


def _stop_early(
    dataset: gbdt.Dataset,
    forests: dict[int, gbdt.Forest],
    folds: SubjectFolds,
    period: LabeledPeriod,
    params: gbdt.Params,
    window_days: int,
) -> _EarlyStopping:
    """Keep every round, unless fewer rank the out-of-fold subjects significantly better."""
    postings = period.postings
    posting_folds = folds.subject_folds.astype(np.int8)[postings.posting_subjects]
    posting_folds[~np.isin(posting_folds, list(forests))] = TEST_FOLD
    fold_postings = {fold: np.flatnonzero(posting_folds == fold) for fold in forests}
    round_counts = np.unique(
        np.linspace(0, params.num_boost_round, _CHECKPOINT_COUNT + 1, dtype=int)
    )
    scores = np.zeros(len(posting_folds), np.float32)
    checkpoint_scores = []
    checkpoint_peaks = []
    checkpoints = []
    for start, end in pairwise(round_counts.tolist()):
        scores = scores.copy()
        for fold, held_out in fold_postings.items():
            if len(held_out):
                stage = gbdt.Forest.from_mean(
                    [forests[fold]], range(start, end), params.num_threads
                )
                scores[held_out] += stage.predict_raw(dataset)[postings.posting_positions[held_out]]
        subject_days = period.compute_subject_days(scores, window_days)
        scorer = build_candidate_scorers(subject_days, window_days, compute_log_odds_floor(scores))[
            0
        ]
        peaks = compute_peak_scores(scorer, subject_days, len(postings.parties))
        ranking = Ranking(*period.labels.expand_sample(peaks))
        checkpoint_scores.append(scores)
        checkpoint_peaks.append(peaks)
        checkpoints.append(Checkpoint(end, ranking.compute_average_precision()))
    index = len(checkpoints) - 1
    if params.early_stopping_rounds:
        index -= select_candidate(checkpoint_peaks[::-1], period.labels)
    return _EarlyStopping(checkpoints[index].round_count, checkpoint_scores[index], checkpoints)


def _list_evidence(data: LabeledData, bags: CaseBags, weights: np.ndarray) -> pl.DataFrame:
    pairs = bags.pairs.with_columns(weight=weights).filter(pl.col("weight") > 0).sort("row")
    columns = ["transaction_id", "timestamp", "sender", "receiver", "amount", "currency"]
    pairs = pairs.hstack(data.transactions.table.take(pairs["row"].to_numpy(), columns))
    timestamp = pl.col("timestamp")
    is_outside = (timestamp < pl.col("start")) | (timestamp > pl.col("end"))
    return (
        pairs.join(bags.lines, on="bag")
        .filter(~is_outside.fill_null(False))
        .sort("case", "party", "weight", "row", descending=[False, False, True, False])
        .unique(["case", "party", "row"], keep="first", maintain_order=True)
        .select(
            "case_id",
            extract_party_type(pl.col("party")).alias("subject_type"),
            extract_party_id(pl.col("party")).alias("subject"),
            *columns,
            weight=pl.col("weight").cast(pl.Float64).round(4),
            source=pl.when("is_exact").then(pl.lit("labelled")).otherwise(pl.lit("inferred")),
        )
    )
