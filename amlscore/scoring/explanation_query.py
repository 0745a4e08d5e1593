"""Look up a transaction, an alert, a case or a subject, and explain it."""

from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.alerts.cases.details import CaseDetails
from amlscore.alerts.cases.narrative import write_narrative
from amlscore.alerts.dispositions import resolve_alert_outcomes
from amlscore.alerts.findings import Findings
from amlscore.alerts.history import TransactionHistory
from amlscore.alerts.inputs import ModelEvidence, build_transaction_history, read_reference_data
from amlscore.alerts.parties import split_party_key
from amlscore.alerts.reasoning.inspection import Inspection, Inspector
from amlscore.alerts.rules import RuleSet
from amlscore.alerts.segment_thresholds import SegmentThresholds
from amlscore.config.schema import Config
from amlscore.core.atomic_files import write_files_atomically
from amlscore.core.progress import Progress
from amlscore.features.execution.executor import compute_feature_matrix
from amlscore.ingest.loader import load_transactions
from amlscore.ingest.reference_tables.accounts import Accounts, load_accounts
from amlscore.ingest.reference_tables.lists import load_lists
from amlscore.ingest.transactions import Transactions
from amlscore.model.model import Model
from amlscore.model.scorer import Scorer
from amlscore.model.serialization import load_model
from amlscore.reports.explanation import (
    AlertSummary,
    CaseOverview,
    Explanation,
    FamilySummary,
    ListedTransaction,
)
from amlscore.reports.html.case import check_page_destination, get_page_path, render_case_page
from amlscore.runtime.workspace import Workspace
from amlscore.scoring.explanation_target import Target, find_stored_target, locate_rows
from amlscore.scoring.inputs import encode_transactions, list_confirmed_rows
from amlscore.scoring.reviews import apply_reviews
from amlscore.scoring.selection.requirements import get_history_start
from amlscore.scoring.state.store import ScoringState

_UNPUBLISHED_NOTE = (
    "No run has put this transaction in a case. The page was built on request, from the selected "
    "transactions and those related to them."
)


class _ModelResult(NamedTuple):
    """The model's view of one transaction."""

    findings: Findings
    evidence: ModelEvidence | None = None
    threshold: float | None = None
    base_log_odds: float | None = None


def run_explain(
    config: Config,
    progress: Progress,
    identifier: str,
    *,
    model_path: Path | None = None,
    out: Path | None = None,
    page_path: Path | None = None,
) -> Explanation:
    """Explain `identifier`: the id of an alert, a case, a transaction or a subject.

    `model_path` replaces the model that raised the alert, or else `model.path`. `out` replaces
    `output.dir`. The case page is written to `page_path`, if given; nothing else is changed.
    """
    if page_path:
        check_page_destination(page_path)
    output_directory = out or config.output.dir
    state = apply_reviews(ScoringState.read(output_directory), config)
    target = find_stored_target(state, identifier.strip())
    model = _load_model(config, state, target, model_path)
    with Workspace(config.runtime) as workspace:
        with progress.track_step("Reading transactions"):
            transactions = load_transactions(
                config.data,
                workspace,
                labels=bool(model and model.spec.uses_cases),
                since=_get_load_start(config, model, target),
            )
            accounts = load_accounts(config.data, workspace)
            thresholds = (model.spec if model else config.features).reporting_thresholds
            history = build_transaction_history(transactions, accounts, thresholds)
            located = locate_rows(state, history, target, identifier.strip(), output_directory)
        with progress.track_step("Explaining"):
            target = located.target
            if target.alert and not model_path:
                model = _load_model(config, state, target, None)
            result = _ModelResult(Findings(rows=located.candidate_rows[-1:], scores=None))
            if model:
                result = _apply_model(
                    config, model, transactions, accounts, workspace, located.candidate_rows
                )
            top_rows = result.findings.rows
            inspector = Inspector(
                findings=result.findings,
                history=history,
                evidence=result.evidence,
                reference=read_reference_data(transactions, result.evidence, top_rows),
                retained_alerts=state.alerts,
                registry=state.registry,
            )
            rows = pl.Series(np.union1d(top_rows, located.flagged_rows))
            max_related = config.alerts.related_transactions
            inspection = inspector.explain_transaction(
                rows, target.party, target.case_id, max_related
            )
            builder = _ExplanationBuilder(state, history, model, target, result, inspection)
            explanation = builder.build_explanation(output_directory, page_path)
    if page_path:
        note = "" if inspection.case.first_run else _UNPUBLISHED_NOTE
        write_files_atomically({page_path: render_case_page(inspection.case, note)})
    return explanation


def _load_model(
    config: Config, state: ScoringState, target: Target | None, path: Path | None
) -> Model | None:
    """Return None if rules raised the target without a model, or if there are only rules."""
    if path:
        return load_model(path)
    if target and target.alert:
        if target.alert.model_hash is None:
            return None
        return load_model(state.get_model_path(target.alert.model_hash) or config.model.path)
    is_rules_only = state.metadata.run_number > 0 and not state.alerts["model_hash"].count()
    if is_rules_only and not config.model.path.exists():
        return None
    return load_model(config.model.path)


def _get_load_start(config: Config, model: Model | None, target: Target | None) -> datetime | None:
    if target is None or target.start is None or (model and model.trained_until is None):
        return None
    lookback = (model.spec if model else config.features).lookback
    return get_history_start(target.start, lookback)


def _apply_model(
    config: Config,
    model: Model,
    transactions: Transactions,
    accounts: Accounts | None,
    workspace: Workspace,
    candidate_rows: np.ndarray,
) -> _ModelResult:
    """Score `candidate_rows`, and return the result for the highest-scoring one."""
    rules = RuleSet(
        config.alerts.rules, transactions, accounts, model.spec, load_lists(config.data)
    )
    scorer = Scorer.from_model(model, config.alerts.threshold, rules.feature_indices)
    encoded = encode_transactions(config, model, transactions, accounts, workspace)
    matrix = compute_feature_matrix(encoded, candidate_rows, scorer.columns)
    scores = scorer.compute_scores(matrix)
    top = [int(scores.argmax())]
    rows = candidate_rows[top]
    contributions = scorer.forest.contributions(matrix[top])
    rule_features = matrix[top][:, scorer.columns.searchsorted(rules.feature_indices)]
    threshold = scorer.threshold
    if config.alerts.thresholds:
        thresholds = SegmentThresholds.build(config.alerts.thresholds, accounts, threshold)
        threshold = thresholds.get_row_thresholds(transactions.table, rows).item()
    return _ModelResult(
        findings=Findings(rows, scores[top], rows, rules.find_hits(rows, rule_features)),
        evidence=ModelEvidence(
            scorer.features, lambda _: contributions[:, :-1], list_confirmed_rows(encoded)
        ),
        threshold=threshold,
        base_log_odds=float(contributions[0, -1]),
    )


@dataclass(frozen=True)
class _ExplanationBuilder:
    state: ScoringState
    history: TransactionHistory
    model: Model | None
    target: Target
    result: _ModelResult
    inspection: Inspection

    def build_explanation(self, output_directory: Path, page_path: Path | None) -> Explanation:
        findings = self.result.findings
        inspection = self.inspection
        top = findings.read_rows(self.history, pl.Series(findings.rows))
        transaction_id, timestamp, score = top.select("transaction_id", "timestamp", "score").row(0)
        follow_up = self.model.spec.follow_up if self.model else timedelta(0)
        transactions = inspection.transactions
        if not self.history.has_timestamps:
            transactions = transactions.with_columns(timestamp=None)
        stored_reasons = self.target.alert and self.target.alert.reasons
        return Explanation(
            transaction_id=transaction_id,
            score=score,
            threshold=self.result.threshold,
            above_threshold=score is not None and score >= self.result.threshold,
            rules=findings.rule_hits["rules"].explode().drop_nulls().to_list(),
            waiting=timestamp <= (self.history.end or timestamp) < timestamp + follow_up,
            model_hash=self.model.hash if self.model else None,
            alert=self._summarize_alert(),
            case=_summarize_case(inspection.case, output_directory),
            pattern=inspection.case.pattern,
            reasons=stored_reasons or inspection.reasons,
            base_log_odds=self.result.base_log_odds,
            families=[FamilySummary(*family) for family in inspection.families],
            transactions=[ListedTransaction(*row) for row in transactions.iter_rows()],
            more_related=inspection.more_related,
            page=str(page_path) if page_path else None,
        )

    def _summarize_alert(self) -> AlertSummary | None:
        if self.target.alert is None:
            return None
        alerts = self.state.alerts.filter(alert_id=self.target.alert.alert_id)
        alerts = resolve_alert_outcomes(alerts, self.state.registry)
        return AlertSummary(*alerts.select(field.name for field in fields(AlertSummary)).row(-1))


def _summarize_case(case: CaseDetails, output_directory: Path) -> CaseOverview | None:
    if not case.first_run or case.score is None:
        return None
    subject_type, subject = split_party_key(case.primary_party)
    page = output_directory / case.last_run / get_page_path(case.case_id)
    return CaseOverview(
        case_id=case.case_id,
        score=case.score,
        pattern=case.pattern,
        primary_subject_type=subject_type.value,
        primary_subject=subject,
        first_run=case.first_run,
        last_run=case.last_run,
        status=case.status,
        merged_case_ids=case.merged_case_ids,
        narrative=write_narrative(case),
        transaction_ids=[item.transaction_id for item in case.transactions],
        page=str(page) if page.exists() else None,
    )
