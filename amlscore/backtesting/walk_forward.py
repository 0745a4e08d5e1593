"""Walk-forward backtest: train on the labels known at a period's start, then score the period."""

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise

import numpy as np
import polars as pl

from amlscore.alerts.parties import build_party_key
from amlscore.alerts.rules import RuleSet
from amlscore.alerts.segment_thresholds import SegmentThresholds
from amlscore.backtesting.alert_simulation import FlaggedRows, find_rule_hits, simulate_alerts
from amlscore.backtesting.comparison.baseline import evaluate_baseline
from amlscore.backtesting.period_models import PeriodTrainer, TrainedModel, take_first_snapshot
from amlscore.backtesting.periods import ScoredPeriod, compute_period_boundaries
from amlscore.backtesting.row_metrics import measure_rows
from amlscore.backtesting.rule_backtest import create_rule_backtester
from amlscore.backtesting.subject_metrics import measure_subjects
from amlscore.backtesting.subject_scores import compute_subject_scores
from amlscore.config.schema import Config
from amlscore.core.progress import Progress
from amlscore.core.time_units import ONE_MICROSECOND
from amlscore.reports.data.backtest import BacktestReport
from amlscore.training.labeled_data import LabeledData
from amlscore.training.segment_evaluation import flag_rows


def run_walk_forward(
    data: LabeledData,
    since: datetime | None,
    as_of: datetime | None,
    config: Config,
    progress: Progress,
    baseline_alerts: pl.DataFrame | None = None,
) -> BacktestReport:
    """Backtest `config` on `data` from `since` to `as_of`. None selects a limit's default.

    `baseline_alerts` are those of another system, from `read_baseline_alerts`.
    """
    settings = config.alerts
    boundaries = compute_period_boundaries(data, since, as_of, config)
    rows = np.arange(data.find_first_row(boundaries[0]), data.find_first_row(boundaries[-1]))
    snapshot, spec = take_first_snapshot(data, boundaries[0], config)
    rule_backtester = create_rule_backtester(data, rows, config)
    rules = RuleSet(settings.rules, data.transactions, data.accounts, spec, rule_backtester.lists)
    scenario_hits = rule_backtester.find_scenario_hits()
    encoded = data.encode_transactions(spec)
    trainer = PeriodTrainer.from_snapshot(data, encoded, snapshot, rows[-1] + 1, config, progress)
    rule_hits = find_rule_hits(rules, encoded, rows)

    periods: list[ScoredPeriod] = []
    for index, (start, end) in enumerate(pairwise(boundaries)):
        step_name = f"Period {index + 1} of {len(boundaries) - 1}"
        if periods:
            model = trainer.retrain_model(periods[-1].model, start, step_name)
        else:
            model = trainer.train_model(snapshot, step_name)
        periods.append(_score_period(trainer, model, start, end))
    del trainer  # frees the binned features

    with progress.track_step("Replaying the alert policy"):
        flagged = _select_flagged_rows(periods, rule_hits)
        parties = _list_ranked_parties(data, flagged, scenario_hits, baseline_alerts)
        subject_scores = compute_subject_scores(
            data, periods, parties, include_peaks=baseline_alerts is not None
        )
        alerts = simulate_alerts(
            data,
            spec,
            flagged,
            rule_hits,
            settings,
            scenario_hits=scenario_hits,
            subject_scores=subject_scores,
        )
        measure = measure_subjects if data.is_labeled_by_subject else measure_rows
        report = measure(data, periods, alerts, config)
    if settings.rules or settings.scenarios:
        with progress.track_step("Measuring rules and scenarios"):
            model_rows = flagged.rows[flagged.is_model_flagged]
            metrics, _ = rule_backtester.measure_rules(
                list(settings.rules), rule_hits, scenario_hits, model_rows
            )
        report = report.model_copy(update={"rules": metrics})
    if baseline_alerts is not None:
        with progress.track_step("Comparing with the baseline"):
            comparison = evaluate_baseline(baseline_alerts, data, periods, subject_scores)
        report = report.model_copy(update={"baseline": comparison})
    return report


def _score_period(
    trainer: PeriodTrainer, model: TrainedModel, start: datetime, end: datetime
) -> ScoredPeriod:
    """Score the rows in `[start, end)`."""
    data = trainer.data
    rows = range(data.find_first_row(start), data.find_first_row(end))
    row_indices = np.arange(rows.start, rows.stop)
    scores = trainer.compute_scores(model, row_indices)
    threshold = model.description.threshold
    thresholds = None
    if settings := trainer.config.alerts.thresholds:
        thresholds = SegmentThresholds.build(settings, data.accounts, threshold)
        is_flagged = flag_rows(data, thresholds, row_indices, scores)
    else:
        is_flagged = scores >= threshold
    return ScoredPeriod(
        start=start,
        end=end - ONE_MICROSECOND,
        rows=rows,
        model=model,
        scores=scores,
        is_model_flagged=is_flagged,
        thresholds=thresholds,
    )


def _select_flagged_rows(periods: Sequence[ScoredPeriod], rule_hits: pl.DataFrame) -> FlaggedRows:
    first_row = periods[0].rows.start
    is_model_flagged = np.concatenate([period.is_model_flagged for period in periods])
    offsets = np.union1d(np.flatnonzero(is_model_flagged), rule_hits["row"].to_numpy() - first_row)
    return FlaggedRows(
        rows=offsets + first_row,
        scores=np.concatenate([period.scores for period in periods])[offsets],
        is_model_flagged=is_model_flagged[offsets],
        thresholds={item.rows.start: item.thresholds for item in periods if item.thresholds},
    )


def _list_ranked_parties(
    data: LabeledData,
    flagged: FlaggedRows,
    scenario_hits: pl.DataFrame,
    baseline_alerts: pl.DataFrame | None,
) -> pl.Series:
    """Return the party keys of the subjects whose daily scores the backtest needs."""
    frames = [data.list_parties(flagged.rows, flagged.scores), scenario_hits]
    if baseline_alerts is not None:
        frames.append(baseline_alerts)
    return pl.concat(frame.select(party=build_party_key()) for frame in frames)["party"].unique()
