"""Training of the model for each period of a backtest, on the labels known at its start."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from amlscore.config.schema import Config
from amlscore.core.errors import InputError
from amlscore.core.progress import Progress
from amlscore.core.warning_collector import RunLogger
from amlscore.features.encoded_transactions import EncodedTransactions
from amlscore.features.spec import FeatureSpec
from amlscore.gbdt import Forest
from amlscore.labels.loader import POSITIVE, UNKNOWN
from amlscore.labels.settings import SplitSettings
from amlscore.labels.splitting import Split, split_rows
from amlscore.model.calibration import Calibration
from amlscore.model.subject_scores import SubjectScorer
from amlscore.reports.data.backtest import PeriodModel
from amlscore.training.datasets import BinnedRows
from amlscore.training.fitting import (
    bin_within_memory,
    calibrate_and_select_threshold,
    choose_spec,
    compute_raw_scores,
    grow_forest,
)
from amlscore.training.labeled_data import LabeledData
from amlscore.training.negative_sampling import compute_row_capacity
from amlscore.training.subjects.fitting import fit_case_model
from amlscore.training.subjects.splitting import CaseSplit, split_cases

log = RunLogger(__name__)

# The default split validates on 20% of the rows and fits on 60%.
_DEFAULT_VALID_FRACTION = 0.25


class RowSnapshot(NamedTuple):
    """The split and the transaction labels that were available at `as_of`."""

    split: Split
    labels: np.ndarray
    as_of: datetime


type TrainingSnapshot = RowSnapshot | CaseSplit


class TrainedModel(NamedTuple):
    forest: Forest
    calibration: Calibration
    subject_scorer: SubjectScorer
    description: PeriodModel
    case_ids: pl.Series | None  # of the subject cases that it was trained on


def take_first_snapshot(
    data: LabeledData, start: datetime, config: Config
) -> tuple[TrainingSnapshot, FeatureSpec]:
    """Return the training data known at `start`, and the feature specification fitted on it."""
    try:
        snapshot = _take_snapshot(data, start, config)
    except InputError as error:
        raise InputError(
            f"Too few labels are known on {start.date()} to train the first model: set a later "
            f"backtest.start. {error}"
        ) from None
    split = snapshot if isinstance(snapshot, CaseSplit) else snapshot.split
    return snapshot, choose_spec(data, split, config)


@dataclass(frozen=True)
class PeriodTrainer:
    """Trains and applies the models of all periods, on features that are computed once."""

    data: LabeledData
    encoded: EncodedTransactions
    # All rows up to the end of the last period. If they exceed the memory limit, a sample of them
    # for transaction labels, and None for subject cases.
    binned: BinnedRows | None
    config: Config
    progress: Progress

    @classmethod
    def from_snapshot(
        cls,
        data: LabeledData,
        encoded: EncodedTransactions,
        snapshot: TrainingSnapshot,
        end_row: int,
        config: Config,
        progress: Progress,
    ) -> Self:
        """Bin the rows before `end_row`, with bin thresholds from the first `snapshot`."""
        if isinstance(snapshot, RowSnapshot):
            max_binning_row = snapshot.split.fit[-1]
        elif end_row <= compute_row_capacity(encoded, end_row):
            max_binning_row = snapshot.training_rows[-1]
        else:
            return cls(data, encoded, None, config, progress)
        row_sets: Sequence[np.ndarray] = [np.arange(end_row)]
        [binned] = bin_within_memory(data, encoded, row_sets, config, progress, max_binning_row)
        return cls(data, encoded, binned, config, progress)

    def train_model(self, snapshot: TrainingSnapshot, step_name: str) -> TrainedModel:
        """Fit a model as `train` would with no test rows. `step_name` labels the progress."""
        if isinstance(snapshot, CaseSplit):
            with self.progress.track_step(step_name):
                return self._train_on_cases(snapshot)
        return self._train_on_rows(snapshot, step_name)

    def retrain_model(
        self, previous: TrainedModel, start: datetime, step_name: str
    ) -> TrainedModel:
        """Train on the labels known at `start`, or return `previous` if they are too few."""
        try:
            snapshot = _take_snapshot(self.data, start, self.config)
        except InputError:
            log.warning(
                "Too few labels of one class are known on %s to fit and validate a model, so that "
                "period reuses the previous model.",
                start.date(),
            )
            return previous
        return self.train_model(snapshot, step_name)

    def compute_scores(self, model: TrainedModel, rows: np.ndarray) -> np.ndarray:
        """Return the calibrated scores of the sorted `rows`."""
        raw_scores = compute_raw_scores(model.forest, self.encoded, rows, self.binned)
        return model.calibration.compute_probabilities(raw_scores)

    def _train_on_rows(self, snapshot: RowSnapshot, step_name: str) -> TrainedModel:
        split, labels, as_of = snapshot
        binned = self.binned
        assert binned is not None
        data = _restrict_labels(self.data, labels, as_of)
        cleared_rows = data.labels.select_cleared_rows(as_of)
        round_count = self.config.model.params.num_boost_round
        with self.progress.track_step(step_name, round_count) as advance:
            forest = grow_forest(
                binned, binned, split, labels, self.encoded.spec, self.config, advance, cleared_rows
            )
            fitted = calibrate_and_select_threshold(
                forest, data, self.encoded, split, binned, labels, self.config
            )
        fit = split.summarize()["fit"]
        valid = split.summarize()["valid"]
        description = PeriodModel(
            trained_until=valid["end"],
            trained_row_count=fit["rows"] + valid["rows"],
            trained_positive_count=fit["positives"] + valid["positives"],
            tree_count=forest.n_trees,
            threshold=fitted.threshold.value,
        )
        return TrainedModel(forest, fitted.calibration, fitted.subject_scorer, description, None)

    def _train_on_cases(self, split: CaseSplit) -> TrainedModel:
        fitted = fit_case_model(
            self.data, self.encoded, split, self.config, Progress(), self.binned
        )
        description = PeriodModel(
            trained_until=self.data.get_timestamp(split.training_rows[-1]).isoformat(),
            trained_row_count=len(split.training_rows),
            trained_positive_count=split.bags.case_count,
            tree_count=fitted.forest.n_trees,
            threshold=fitted.threshold.value,
        )
        case_ids = split.bags.lines["case_id"]
        return TrainedModel(
            fitted.forest, fitted.calibration, fitted.subject_scorer, description, case_ids
        )


def _restrict_labels(data: LabeledData, values: np.ndarray, as_of: datetime) -> LabeledData:
    """Return `data` with the label `values`, and only the cases that were known at `as_of`."""
    cases = data.labels.cases
    labels = replace(
        data.labels,
        values=values,
        cases=cases.filter(values[cases["row"].to_numpy()] == POSITIVE),
        subject_lines=data.labels.select_subject_lines(as_of),
    )
    return replace(data, labels=labels)


def _take_snapshot(data: LabeledData, start: datetime, config: Config) -> TrainingSnapshot:
    """Raise InputError if the labels known at `start` are too few to split."""
    follow_up = config.features.follow_up
    if data.is_labeled_by_subject:
        settings = SplitSettings(test=0, seed=config.split.seed)
        return split_cases(data, settings, follow_up, as_of=start)
    labels = data.labels.get_labels_as_of(start)
    labels[data.find_first_row(start - follow_up) :] = UNKNOWN
    valid_fraction = _DEFAULT_VALID_FRACTION
    if isinstance(config.split.valid, float) and isinstance(config.split.test, float):
        valid_fraction = config.split.valid / (1 - config.split.test)
    split = split_rows(
        data.transactions,
        replace(data.labels, values=labels),
        SplitSettings(valid=valid_fraction, test=0),
    )
    return RowSnapshot(split=split, labels=labels, as_of=start)
