"""In-memory simulation of the alerts that daily `score` runs would have raised."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime, time, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.alerts.findings import SCENARIO_HITS_SCHEMA, Findings
from amlscore.alerts.inputs import build_transaction_history
from amlscore.alerts.queue import Queue, QueueContext, build_queue
from amlscore.alerts.rules import BATCH_SIZE, RULE_HITS_SCHEMA, RuleSet
from amlscore.alerts.segment_thresholds import SegmentThresholds
from amlscore.alerts.settings import AlertSettings
from amlscore.features.encoded_transactions import EncodedTransactions
from amlscore.features.execution.executor import FeatureBatchIterator
from amlscore.features.spec import FeatureSpec
from amlscore.training.labeled_data import LabeledData

_RESULT_COLUMNS = (
    *("day", "rows", "held_back", "over_capacity"),
    *("case_id", "subject_type", "subject", "score", "rules"),
)


class FlaggedRows(NamedTuple):
    """The sorted rows that a model or a rule flags, with aligned arrays."""

    rows: np.ndarray
    scores: np.ndarray
    is_model_flagged: np.ndarray
    # With `alerts.thresholds`, each period's, by the index of its first row.
    thresholds: Mapping[int, SegmentThresholds]


def find_rule_hits(rules: RuleSet, encoded: EncodedTransactions, rows: np.ndarray) -> pl.DataFrame:
    """Rules compare exact values, so the features that they name cannot be taken from bins."""
    no_features = np.empty((BATCH_SIZE, 0), np.float32)
    batches: Iterable[tuple[np.ndarray, np.ndarray]]
    if rules.feature_indices:
        batches = FeatureBatchIterator(
            encoded, rows, _copy_batch, columns=np.array(rules.feature_indices)
        )
    else:
        parts = np.array_split(rows, len(rows) // BATCH_SIZE + 1)
        batches = ((part, no_features[: len(part)]) for part in parts)
    return pl.concat([RULE_HITS_SCHEMA.to_frame(), *(rules.find_hits(*batch) for batch in batches)])


def simulate_alerts(
    data: LabeledData,
    spec: FeatureSpec,
    flagged: FlaggedRows,
    rule_hits: pl.DataFrame,
    settings: AlertSettings,
    *,
    scenario_hits: pl.DataFrame | None = None,
    subject_scores: pl.DataFrame | None = None,
) -> pl.DataFrame:
    """Return every alert of one `score` run on each day of a backtest, with `_RESULT_COLUMNS`.

    Args:
        data: The transactions.
        spec: Supplies the lookback and the reporting thresholds.
        flagged: The flagged rows of all periods.
        rule_hits: The rule matches in those periods.
        settings: The `alerts` section of the config.
        scenario_hits: The scenario hits in those periods. Each belongs to the day of its `row`.
        subject_scores: `subject_type`, `subject`, `date` and `score`.
    """
    history = build_transaction_history(data.transactions, data.accounts, spec.reporting_thresholds)
    hits = SCENARIO_HITS_SCHEMA.to_frame() if scenario_hits is None else scenario_hits
    rows, scores, is_model_flagged, thresholds = flagged
    trigger_rows = np.union1d(rows, hits["row"].to_numpy()) if len(rows) or hits.height else [0]
    timestamps = data.transactions.table.take(np.array(trigger_rows), ["timestamp"])["timestamp"]
    context = QueueContext()
    results = []
    for day in timestamps.dt.date().unique().sort():
        day_start = datetime.combine(day, time.min)
        start = data.find_first_row(day_start)
        end = data.find_first_row(day_start + timedelta(days=1))
        today = slice(*rows.searchsorted([start, end]))
        is_today = pl.col("row").is_between(start, end, closed="left")
        period_start = max((row for row in thresholds if row <= start), default=0)
        findings = Findings(
            rows=rows[today],
            scores=scores[today],
            model_rows=rows[today][is_model_flagged[today]],
            rule_hits=rule_hits.filter(is_today),
            scenario_hits=hits.filter(is_today),
            thresholds=thresholds.get(period_start),
            subject_scores=None if subject_scores is None else subject_scores.filter(date=day),
        )
        # A run sees its lookback, the rows of its scenario hits, and its follow-up period.
        first = data.find_first_row(day_start - min(spec.lookback, day_start - datetime.min))
        first = min([first, *findings.list_flagged_rows().head(1)])
        last = data.find_first_row(day_start + timedelta(days=1) + spec.follow_up)
        visible = replace(history, visible_rows=range(first, last))
        queue = build_queue(findings, visible, context, settings, run=day.isoformat())
        results.append(queue.alerts.with_columns(day=day).select(_RESULT_COLUMNS))
        context = _advance_context(context, queue, day_start, settings)
    return pl.concat(results)


def _advance_context(
    context: QueueContext, queue: Queue, now: datetime, settings: AlertSettings
) -> QueueContext:
    """Keep only the alerts and the cases that can affect a day after `now`."""
    alerts = queue.alerts
    if context.earlier_alerts is not None:
        alerts = pl.concat([context.earlier_alerts, alerts], rechunk=True)
    is_recent = now - pl.col("period_end") <= settings.cooldown
    return QueueContext(
        earlier_alerts=alerts.filter(pl.col("held_back").is_null(), is_recent),
        registry=queue.registry.drop_expired(now, settings.case_gap * 2),
    )


def _copy_batch(rows: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return rows, matrix.copy()
