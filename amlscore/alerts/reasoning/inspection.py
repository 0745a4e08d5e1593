"""Explain one transaction on request: its reasons, its feature families and its case."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.alerts.alert_tables import TRANSACTION_COLUMNS, list_alert_transactions
from amlscore.alerts.cases.details import CaseDetails, iterate_case_details
from amlscore.alerts.cases.grouping import assign_cases
from amlscore.alerts.cases.registry import CASE_SCHEMA, CaseRegistry
from amlscore.alerts.cases.summary import summarize_cases
from amlscore.alerts.dispositions import resolve_alert_outcomes
from amlscore.alerts.findings import Findings
from amlscore.alerts.history import IDENTITY_COLUMNS, TransactionHistory
from amlscore.alerts.inputs import ModelEvidence
from amlscore.alerts.parties import SIDES
from amlscore.alerts.policy import build_candidates, list_subject_postings
from amlscore.alerts.reasoning.column_reasons import ReferenceData
from amlscore.alerts.reasoning.explanations import build_reason_queries, explain_alerts
from amlscore.alerts.reasoning.query import ReasonQuery
from amlscore.alerts.reasoning.selection import compute_first_reasons
from amlscore.alerts.reasoning.topics import get_topic
from amlscore.features.catalog.feature import Feature


class FamilyContribution(NamedTuple):
    family: str
    log_odds: float  # The sum of the SHAP values of the family's features.
    feature: str  # The one that pulls hardest in the direction of the sum.
    fact: str  # A sentence on that feature's topic, or empty if the data holds none.


class Inspection(NamedTuple):
    """The explanation of one transaction, from the side of its subject.

    Attributes:
        reasons: The sentences that an alert on the subject gives.
        families: From the one that raises the score most to the one that lowers it most.
        transactions: The flagged and related transactions, with `related_by`.
        more_related: Whether there are more related transactions than are listed.
        case: The published case, or one grouped for this request, whose `first_run` is empty.
    """

    reasons: list[str]
    families: list[FamilyContribution]
    transactions: pl.DataFrame
    more_related: bool
    case: CaseDetails


@dataclass(frozen=True)
class Inspector:
    """Explains the one transaction in `findings.rows`.

    Attributes:
        findings: Its score and rule hits. `model_rows` holds it if there is a model.
        history: The loaded transactions.
        evidence: The model's SHAP values, or None without a model.
        reference: The baselines for its columns.
        retained_alerts: The alerts of the state.
        registry: The cases of the state.
    """

    findings: Findings
    history: TransactionHistory
    evidence: ModelEvidence | None
    reference: ReferenceData
    retained_alerts: pl.DataFrame
    registry: CaseRegistry

    def explain_transaction(
        self, rows: pl.Series, party: str | None, case_id: str | None, max_related: int
    ) -> Inspection:
        """Return the explanation.

        Args:
            rows: The subject's flagged transactions, including the one to explain.
            party: The subject's party key. By default it is the sender, or else the receiver.
            case_id: The retained case to describe. By default it is that of the transaction.
            max_related: The number of related transactions to list.
        """
        selected = self.findings.read_rows(self.history, rows)
        top = selected.filter(row=self.findings.rows[0])
        case_id = case_id or self._find_case_id(top)
        members = self._read_members(case_id) if case_id else self._group_members(selected)
        summary = summarize_cases(members)
        # The explained transaction comes first, since only it has a score.
        postings = list_subject_postings(selected)
        top_parties = postings.filter(row=self.findings.rows[0])["party"]
        party = party if party in top_parties.to_list() else top_parties[0]
        is_top = pl.col("row") == self.findings.rows[0]
        postings = postings.filter(party=party).with_columns(priority=pl.when(is_top).then(1.0))
        alert = build_candidates(postings).with_columns(case_id=pl.lit(case_id, pl.String), rank=1)
        explanations = explain_alerts(
            alert,
            members,
            summary,
            self.findings,
            self.history,
            self.evidence,
            self.reference,
            max_related,
        )
        reasons, more_related = explanations.alerts.select("reasons", "more_related").row(0)
        transactions = list_alert_transactions(
            alert, explanations.related, self.findings, self.history
        )
        (query,) = build_reason_queries(alert, summary, self.history, [[]])
        cases = self.registry.cases.filter(case_id=case_id or "")
        alerts = resolve_alert_outcomes(self.retained_alerts, self.registry)
        if not case_id:
            score = alert["transaction_score"][0]
            cases = pl.concat([CASE_SCHEMA.to_frame(), summary.cases], how="diagonal")
            cases = cases.with_columns(score=score, first_run=pl.lit(""), last_run=pl.lit(""))
        details = iterate_case_details(cases, members, summary, alerts, self.registry, self.history)
        case = next(details)
        return Inspection(
            reasons=reasons,
            families=self._compute_families(query),
            transactions=transactions.select(*TRANSACTION_COLUMNS, "related_by"),
            more_related=more_related,
            case=case if case_id else replace(case, unpublished_reasons=reasons),
        )

    def _find_case_id(self, transaction: pl.DataFrame) -> str | None:
        matches = self.registry.members.join(transaction, on=IDENTITY_COLUMNS, how="semi")
        matches = matches.sort("flagged_run", "case_id")
        return matches["case_id"][-1] if matches.height else None

    def _read_members(self, case_id: str) -> pl.DataFrame:
        """Return the stored transactions of the case, with their `row` where they are loaded."""
        members = self.registry.members.filter(case_id=case_id)
        is_member = pl.col("key").is_in(members["key"].implode())
        rows = self.history.frame.filter(is_member).select("row", *IDENTITY_COLUMNS).collect()
        members = members.join(rows, on=IDENTITY_COLUMNS, how="left", maintain_order="left")
        return self.history.directory.add_parties(members)

    def _group_members(self, selected: pl.DataFrame) -> pl.DataFrame:
        """Return `selected` and its related transactions as one case, which is not stored."""
        return assign_cases(
            selected.drop("is_correction"),
            self.history,
            CaseRegistry(),
            run="selected",
            max_gap=timedelta(days=30),
            row_groups=selected["row"].implode(),
        ).members

    def _compute_families(self, query: ReasonQuery) -> list[FamilyContribution]:
        if self.evidence is None:
            return []
        (shap_values,) = self.evidence.compute_shap_values(self.findings.rows)
        strongest = _find_strongest_features(shap_values, self.evidence.features)
        queries = [_build_feature_query(query, feature) for _, feature in strongest]
        reasons = compute_first_reasons(queries, self.history, self.reference)
        return [
            FamilyContribution(
                feature.family, total, feature.name, reason.sentence if reason else ""
            )
            for (total, feature), reason in zip(strongest, reasons, strict=True)
        ]


def _find_strongest_features(
    shap_values: np.ndarray, features: Sequence[Feature]
) -> list[tuple[float, Feature]]:
    """Return each family's total and its strongest feature, by descending total."""
    columns: dict[str, list[int]] = {}
    for column, feature in enumerate(features):
        columns.setdefault(feature.family, []).append(column)
    strongest = []
    for group in columns.values():
        values = shap_values[group]
        total = float(values.sum())
        strongest.append((total, features[group[int((values * np.sign(total)).argmax())]]))
    return sorted(strongest, key=lambda item: -item[0])


def _build_feature_query(query: ReasonQuery, feature: Feature) -> ReasonQuery:
    """Return `query` with the topic of `feature`, about the party that the feature describes."""
    side = SIDES[0] if query.is_outgoing else SIDES[1]
    party = getattr(query.transaction, f"{feature.side}_party", None)
    if party and party != query.party:
        side = feature.side
        timestamp = query.transaction.timestamp
        query = query._replace(
            party=party, period_start=timestamp, period_end=timestamp, position=None
        )
    return query._replace(topics=[get_topic(feature, side)])
