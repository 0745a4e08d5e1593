"""The steps of a run that has rows to score: findings, alerts, and the files of its directory."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.alerts.dispositions import summarize_reviews
from amlscore.alerts.findings import Findings
from amlscore.alerts.inputs import ModelEvidence, build_transaction_history
from amlscore.alerts.pipeline import AlertResult, raise_alerts
from amlscore.alerts.policy import SUBJECT_COLUMNS
from amlscore.alerts.queue import QueueContext
from amlscore.alerts.segment_thresholds import SegmentThresholds
from amlscore.config.schema import Config
from amlscore.core.progress import Progress
from amlscore.core.warning_collector import RunLogger
from amlscore.evaluation.drift import measure_drift
from amlscore.model.model import Model
from amlscore.model.scorer import ScoredRows, Scorer
from amlscore.model.subject_scores import SubjectScorer
from amlscore.output.writers import write_alerts, write_csv, write_scores
from amlscore.reports.html.case import write_case_pages
from amlscore.reports.html.run import TOP_COUNT, write_run_report
from amlscore.reports.manifest import RunManifest, SegmentCounts
from amlscore.reports.text.score import build_run_sheet_rows
from amlscore.runtime.workspace import Workspace
from amlscore.scoring.detectors import Detectors
from amlscore.scoring.inputs import encode_transactions, list_confirmed_rows
from amlscore.scoring.manifest import describe_inputs, write_manifest
from amlscore.scoring.missed_laundering import estimate_missed_laundering
from amlscore.scoring.publisher import RunPublisher
from amlscore.scoring.scorer import find_rule_hits, score_rows
from amlscore.scoring.selection.row_selection import RowSelection
from amlscore.scoring.state.store import ScoringState
from amlscore.scoring.subject_scoring import SUBJECT_SCORES_SCHEMA, score_subjects
lazy from amlscore.alerts.scenarios.incremental import build_hit_table, run_scenarios

log = RunLogger(__name__)

# Peak memory while the cases, the alerts and their files are built.
_BYTES_PER_FLAGGED_ROW = 3_000
_BYTES_PER_ALERT = 12_000


class _Detection(NamedTuple):
    findings: Findings
    evidence: ModelEvidence | None


@dataclass(frozen=True)
class ScoringRun:
    """Its steps fill in `manifest`. `model` is None in a run with only rules and scenarios."""

    config: Config
    progress: Progress
    workspace: Workspace
    publisher: RunPublisher
    model: Model | None
    selection: RowSelection
    detectors: Detectors
    manifest: RunManifest

    def stage_results(self, state: ScoringState) -> ScoringState:
        """Write the run's directory for `publisher`, and return `state` with the run's results."""
        settings = self.config.alerts
        current_time = state.metadata.current_time or datetime.max
        first, last = (min(timestamp, current_time) for timestamp in self.selection.period)
        has_timestamps = "timestamp" in self.selection.transactions.fields
        state, directory = self.publisher.stage_run(state, last if has_timestamps else None)
        self.manifest.run_name = directory.name
        self.manifest.policy = settings.model_dump(mode="json", exclude_none=True)

        findings, evidence = self._apply_model(self.model) if self.model else self._apply_rules()
        findings, state = self._apply_scenarios(findings, state, directory)
        flagged_rows = findings.list_flagged_rows().to_numpy()
        self.manifest.counts.flagged = len(flagged_rows)
        self._check_alert_memory(len(flagged_rows))
        self._check_alert_memory(len(flagged_rows), self._bound_alert_count(flagged_rows))
        with ThreadPoolExecutor(1) as executor:  # These two steps leave a core idle.
            provenance = executor.submit(describe_inputs, self.config, self.selection)
            findings, state = self._score_subjects(findings, state, directory)
            result = self._raise_alerts(findings, evidence, state, directory.name)

        with self.progress.track_step("Writing the alert files"):
            reviews = summarize_reviews(state.alerts, state.registry)
            state = state.with_registry(result.queue.registry)
            state = state.with_alerts(result.alerts, first, settings.cooldown)
            self._write_tables(directory, findings, result)
            cases = result.iterate_cases(state.alerts)
            top_cases = list(islice(cases, TOP_COUNT))
            write_case_pages(directory, chain(top_cases, cases))
            write_run_report(
                directory,
                self.manifest,
                findings.scores,
                result.tables,
                top_cases,
                reviews,
                estimate_missed_laundering(self.config),
            )
        self.manifest.provenance = provenance.result()
        write_manifest(directory, self.manifest)
        return state

    def _create_findings(self, scores: np.ndarray | None, rule_hits: pl.DataFrame) -> Findings:
        return Findings(
            rows=self.selection.rows,
            scores=scores,
            rule_hits=rule_hits,
            corrected_rows=self.selection.corrected_rows,
            stray_rows=self.selection.transactions.stray_rows,
        )

    def _apply_rules(self) -> _Detection:
        rows = self.selection.rows
        with self.progress.track_step("Applying the rules", len(rows)) as advance:
            rule_hits = find_rule_hits(self.detectors.rules, rows, advance)
        return _Detection(self._create_findings(None, rule_hits), None)

    def _apply_model(self, model: Model) -> _Detection:
        """Score the rows, and apply the rules in the same pass, because they can use features."""
        settings = self.config.alerts
        rules = self.detectors.rules
        accounts = self.detectors.accounts
        rows = self.selection.rows
        transactions = self.selection.transactions
        scorer = Scorer.from_model(model, settings.threshold, rules.feature_indices)
        self.manifest.threshold = scorer.threshold
        thresholds = None
        if settings.thresholds:
            thresholds = SegmentThresholds.build(settings.thresholds, accounts, scorer.threshold)
            scorer = replace(scorer, threshold=thresholds.minimum)
        if scorer.threshold <= 0 and thresholds is None:
            self._check_alert_memory(len(rows))
        with self.progress.track_step("Scoring", len(rows)) as advance:
            encoded = encode_transactions(
                self.config, model, transactions, accounts, self.workspace
            )
            scored = score_rows(encoded, rows, scorer, rules, model.profile.columns, advance)
        self.manifest.counts.truncated_searches = scored.truncated_search_count
        self._measure_drift(model, scored)

        model_rows = scored.above_threshold_rows
        if thresholds:
            row_thresholds = thresholds.get_row_thresholds(transactions.table, model_rows)
            model_rows = model_rows[scored.get_scores(model_rows) >= row_thresholds]
        findings = self._create_findings(scored.scores, scored.rule_hits)
        evidence = ModelEvidence(
            scorer.features,
            lambda top_rows: scorer.forest.contributions(scored.get_features(top_rows))[:, :-1],
            list_confirmed_rows(encoded),
        )
        return _Detection(replace(findings, model_rows=model_rows, thresholds=thresholds), evidence)

    def _apply_scenarios(
        self, findings: Findings, state: ScoringState, directory: Path
    ) -> tuple[Findings, ScoringState]:
        """Add the scenario hits to `findings` and `state`, and write them to `directory`."""
        if self.detectors.scenarios is None:
            return findings, state
        selection = self.selection
        with self.progress.track_step("Applying the scenarios"):
            hits, reported = run_scenarios(
                self.detectors.scenarios,
                self.workspace,
                new_rows=selection.rows,
                pending_rows=selection.waiting_rows,
                reported=state.tables["scenario_postings"],
                data_start=selection.data_start,
                scoring_start=self.publisher.state.scored.get_earliest_time(),
                retention=timedelta(days=self.config.output.remember_days),
            )
            hit_table = build_hit_table(hits, selection.transactions)
            hit_table.write_parquet(directory / "scenario_hits.parquet")
        return replace(findings, scenario_hits=hits), state.with_tables(scenario_postings=reported)

    def _score_subjects(
        self, findings: Findings, state: ScoringState, directory: Path
    ) -> tuple[Findings, ScoringState]:
        """Add the subject scores to `findings` and `state`, and write them to `directory`."""
        path = directory / "subject_scores.parquet"
        if self.model is None or findings.scores is None:
            SUBJECT_SCORES_SCHEMA.to_frame().write_parquet(path)
            return findings, state
        with self.progress.track_step("Scoring the subjects"):
            subject_scores, state = score_subjects(
                self.selection.classifier.rows,
                findings.rows,
                findings.scores,
                model=self.model,
                directory=self.detectors.directory,
                state=state,
                remember_days=self.config.output.remember_days,
                workspace=self.workspace,
            )
            subject_scores.sink_parquet(path, compression="lz4")
            if self.model.subject_scorer == SubjectScorer():
                # Without pooling, as in model format 1, the exact top score ranks an alert.
                return findings, state
            highest_scores = subject_scores.group_by(SUBJECT_COLUMNS).agg(pl.max("score")).collect()
        return replace(findings, subject_scores=highest_scores), state

    def _raise_alerts(
        self, findings: Findings, evidence: ModelEvidence | None, state: ScoringState, run_name: str
    ) -> AlertResult:
        selection = self.selection
        feature_settings = self.model.spec if self.model else self.config.features
        with self.progress.track_step("Explaining the alerts"):
            history = build_transaction_history(
                selection.transactions,
                self.detectors.accounts,
                feature_settings.reporting_thresholds,
                self.workspace.budget.total_bytes // 4,
            )
            context = QueueContext(
                earlier_alerts=state.get_cooldown_alerts(selection.complete_current_time),
                used_alert_ids=state.get_alert_ids(),
                registry=state.registry,
                suppressions=self.detectors.suppressions,
            )
            result = raise_alerts(
                findings,
                selection.transactions,
                history,
                evidence,
                context,
                self.config.alerts,
                run=run_name,
                day_count=max(len(selection.days), 1),
                model_hash=self.model.hash if self.model else None,
            )
        self._count_results(findings, result)
        return result

    def _count_results(self, findings: Findings, result: AlertResult) -> None:
        tables = result.tables
        counts = self.manifest.counts
        counts.cases = tables.cases.height
        counts.new_cases = int(tables.cases["is_new"].sum())
        counts.cases_over_capacity = int(tables.cases["over_capacity"].sum())
        counts.alerts = tables.alerts.height
        counts.held_back = tables.held_back.height
        counts.over_capacity = int(tables.alerts["over_capacity"].sum())
        if findings.thresholds and findings.scores is not None:
            raised_alerts = result.alerts.filter(pl.col("held_back").is_null())
            segments = findings.thresholds.summarize_segments(
                self.selection.transactions.table, findings.rows, findings.scores, raised_alerts
            )
            records = segments.iter_rows(named=True)
            self.manifest.segments = [SegmentCounts(**record) for record in records]

    def _bound_alert_count(self, flagged_rows: np.ndarray) -> int:
        """Return the number of accounts in `flagged_rows`, plus the rows that have none."""
        sides = self.selection.transactions.table.take(flagged_rows, ["sender", "receiver"])
        has_no_account = sides["sender"].is_null() & sides["receiver"].is_null()
        return pl.concat(sides.get_columns()).n_unique() + int(has_no_account.sum())

    def _check_alert_memory(self, flagged_count: int, alert_count: int = 0) -> None:
        self.workspace.budget.check_allocation(
            flagged_count * _BYTES_PER_FLAGGED_ROW + alert_count * _BYTES_PER_ALERT,
            f"Building alerts from {flagged_count:,} flagged rows",
            "flag fewer rows (alerts.threshold, alerts.rules, alerts.scenarios), or score in parts "
            "with --as-of",
        )

    def _measure_drift(self, model: Model, scored: ScoredRows) -> None:
        drift = measure_drift(
            model.profile,
            model.profile.columns,
            scored.sample_features,
            scored.sample_scores,
            self.config.monitoring,
        )
        for warning in drift.warnings:
            log.warning("%s", warning)
        self.manifest.drift = drift

    def _write_tables(self, directory: Path, findings: Findings, result: AlertResult) -> None:
        transactions = self.selection.transactions
        write_scores(directory, transactions, findings, self.workspace)
        write_csv(directory / "rejects.csv", transactions.rejects)
        write_alerts(directory, result.tables, build_run_sheet_rows(self.manifest))
