"""From a run's findings to everything that it publishes and stores about alerts and cases."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from amlscore.alerts.alert_tables import AlertTables, build_alert_tables
from amlscore.alerts.cases.details import CaseDetails, iterate_case_details
from amlscore.alerts.dispositions import resolve_alert_outcomes
from amlscore.alerts.findings import Findings
from amlscore.alerts.history import TransactionHistory
from amlscore.alerts.inputs import ModelEvidence, read_reference_data
from amlscore.alerts.queue import Queue, QueueContext, build_queue
from amlscore.alerts.reasoning.explanations import explain_alerts
from amlscore.alerts.settings import AlertSettings
from amlscore.ingest.transactions import Transactions


@dataclass(frozen=True)
class AlertResult:
    """The alerts and cases of one run.

    Attributes:
        queue: The cases and alerts. `queue.registry` belongs in the state.
        tables: What the run publishes.
        alerts: `queue.alerts`, with `reasons`, `run`, `model_hash` and `status`, for the state.
        history: The transactions that they were built from.
    """

    queue: Queue
    tables: AlertTables
    alerts: pl.DataFrame
    history: TransactionHistory

    def iterate_cases(self, retained_alerts: pl.DataFrame) -> Iterator[CaseDetails]:
        """Yield the cases that have a page, by rank. `retained_alerts` includes this run's."""
        queue = self.queue
        return iterate_case_details(
            queue.cases.head(self.tables.cases["page"].count()),
            queue.members,
            queue.summary,
            resolve_alert_outcomes(retained_alerts, queue.registry),
            queue.registry,
            self.history,
        )


def raise_alerts(
    findings: Findings,
    transactions: Transactions,
    history: TransactionHistory,
    evidence: ModelEvidence | None,
    context: QueueContext,
    settings: AlertSettings,
    *,
    run: str,
    day_count: int,
    model_hash: str | None,
) -> AlertResult:
    """Build the queue of `findings`, explain its alerts, and format its tables.

    Args:
        findings: What the run flagged.
        transactions: The loaded input, for the values of extra feature columns.
        history: The view of `transactions` from `build_transaction_history`.
        evidence: The model's SHAP values, or None without a model.
        context: The state before the run.
        settings: The `alerts` section of the config.
        run: The run's name.
        day_count: The number of days in the run.
        model_hash: The model's SHA-256, or None without a model.
    """
    queue = build_queue(findings, history, context, settings, run=run, day_count=day_count)
    top_rows = queue.alerts["row"].unique().sort().to_numpy()
    explanations = explain_alerts(
        queue.alerts,
        queue.members,
        queue.summary,
        findings,
        history,
        evidence,
        read_reference_data(transactions, evidence, top_rows),
        settings.related_transactions,
    )
    tables = build_alert_tables(queue, explanations, findings, history, settings, model_hash)
    alerts = explanations.alerts.with_columns(
        run=pl.lit(run), model_hash=pl.lit(model_hash, pl.String), status=pl.lit(None, pl.String)
    )
    return AlertResult(queue, tables, alerts, history)
