"""Give each alert its reasons, and the transactions behind them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.alerts.cases.summary import CaseSummary
from amlscore.alerts.findings import Findings
from amlscore.alerts.history import TransactionHistory
from amlscore.alerts.inputs import ModelEvidence
from amlscore.alerts.parties import SIDES, build_party_key
from amlscore.alerts.reasoning.column_reasons import ReferenceData
from amlscore.alerts.reasoning.query import (
    CasePosition,
    Reason,
    ReasonQuery,
    TopTransaction,
    describe_transaction,
)
from amlscore.alerts.reasoning.selection import REASON_COUNT, select_reasons
from amlscore.alerts.reasoning.text import join_phrases
from amlscore.alerts.reasoning.topics import Topic, TopicKind, rank_topics

# A larger case is listed only in `case_transactions`, and not again under each of its alerts.
_MAX_LISTED_CASE_SIZE = 20
_SHAP_BATCH_SIZE = 8192
_REASON_SCHEMA = pl.Schema({"reasons": pl.List(pl.String), "more_related": pl.Boolean()})
_RELATED_SCHEMA = pl.Schema({"alert_id": pl.String(), "row": pl.Int64(), "related_by": pl.String()})


class AlertExplanations(NamedTuple):
    """The reasons of some alerts.

    Attributes:
        alerts: The alerts, with `reasons` (one to three sentences) and `more_related`.
        related: `alert_id`, `row` and `related_by` (a reason) of each related transaction.
    """

    alerts: pl.DataFrame
    related: pl.DataFrame


def explain_alerts(
    alerts: pl.DataFrame,
    members: pl.DataFrame,
    summary: CaseSummary,
    findings: Findings,
    history: TransactionHistory,
    evidence: ModelEvidence | None,
    reference: ReferenceData,
    max_related: int,
) -> AlertExplanations:
    """Compute the reasons of `alerts`. A scenario's or a rule's sentence comes first.

    Args:
        alerts: `alert_id`, `party`, `case_id`, `row`, `rows`, `role` and the period of each alert.
        members: The transactions of the alerts' cases.
        summary: The summary of `members`.
        findings: What the run flagged.
        history: The loaded transactions.
        evidence: The model's SHAP values, or None without a model.
        reference: The baselines for the top transactions' columns.
        max_related: The number of related transactions to list for an alert.
    """
    queries = build_reason_queries(
        alerts, summary, history, _rank_topics(alerts, findings, evidence)
    )
    stated = _list_stated_reasons(queries, alerts["rows"], findings, history)
    small_cases = members.filter(pl.len().over("case_id") <= _MAX_LISTED_CASE_SIZE)
    case_rows = small_cases.group_by("case_id").agg(pl.col("row").drop_nulls().sort())
    rows_by_case = dict(case_rows.iter_rows())
    records = []
    related = []
    computed = select_reasons(queries, history, reference)
    columns = alerts.select("alert_id", "case_id", "rows").iter_rows()
    for (alert_id, case_id, flagged_rows), first, rest in zip(
        columns, stated, computed, strict=True
    ):
        reasons = first[:REASON_COUNT]
        is_case_omitted = False
        for topic, reason in rest[: max(REASON_COUNT - len(first), 0)]:
            if topic.kind == TopicKind.CASE:
                is_case_omitted = case_id not in rows_by_case
                reasons.append(reason._replace(rows=np.array(rows_by_case.get(case_id, []))))
            elif reason.is_unusual or not first:
                reasons.append(reason)
        listed = _select_related(reasons, set(flagged_rows), max_related + 1)
        related += [(alert_id, *item) for item in list(listed.items())[:max_related]]
        records.append(
            ([reason.sentence for reason in reasons], is_case_omitted or len(listed) > max_related)
        )
    return AlertExplanations(
        alerts.with_columns(pl.DataFrame(records, _REASON_SCHEMA, orient="row")),
        pl.DataFrame(related, _RELATED_SCHEMA, orient="row"),
    )


def build_reason_queries(
    alerts: pl.DataFrame,
    summary: CaseSummary,
    history: TransactionHistory,
    topics: Iterable[list[Topic]],
) -> list[ReasonQuery]:
    """Return the query of each of `alerts`, given the topics of each."""
    top = history.read_rows(alerts["row"]).select(TopTransaction._fields)
    transactions = {values[0]: TopTransaction(*values) for values in top.iter_rows()}
    cases = summary.cases.select(
        "case_id",
        "pattern",
        transaction_count=pl.col("flagged_transactions") + pl.col("related_transactions"),
        party_count="parties",
    )
    roles = summary.parties.join(cases, on="case_id").select("party", *CasePosition._fields)
    positions = {(party, rest[0]): CasePosition(*rest) for party, *rest in roles.iter_rows()}
    columns = alerts.select("party", "case_id", "row", "period_start", "period_end").iter_rows()
    return [
        ReasonQuery(party, transactions[row], start, end, ranked, positions.get((party, case_id)))
        for (party, case_id, row, start, end), ranked in zip(columns, topics, strict=True)
    ]


def _rank_topics(
    alerts: pl.DataFrame, findings: Findings, evidence: ModelEvidence | None
) -> Iterator[list[Topic]]:
    """Yield each alert's topics. TreeSHAP is costly, so it runs only on the top transactions."""
    ranked: dict[tuple[int, str], list[Topic]] = {}
    if evidence is not None:
        rows = np.intersect1d(alerts["row"].to_numpy(), findings.model_rows)
        for start in range(0, len(rows), _SHAP_BATCH_SIZE):
            batch = rows[start : start + _SHAP_BATCH_SIZE]
            shap_values = evidence.compute_shap_values(batch)
            for side in SIDES:
                topics = rank_topics(shap_values, evidence.features, side)
                ranked |= {
                    (row, side): own for row, own in zip(batch.tolist(), topics, strict=True)
                }
    for row, role in alerts.select("row", "role").iter_rows():
        yield ranked.get((row, role or SIDES[0]), [])


def _list_stated_reasons(
    queries: list[ReasonQuery],
    flagged_rows: pl.Series,
    findings: Findings,
    history: TransactionHistory,
) -> list[list[Reason]]:
    """Return each query's sentences from scenario hits, and one for its latest rule match."""
    hits = (
        findings.scenario_hits.with_columns(party=build_party_key())
        .sort("priority", "row", "scenario", descending=True)
        .unique(["party", "scenario"], keep="first", maintain_order=True)
    )
    by_party = defaultdict(list)
    for party, sentence, rows in hits.select("party", "sentence", "earlier_rows").iter_rows():
        by_party[party].append(Reason(sentence, True, np.sort(np.array(rows, np.int64))))
    rule_names = dict(findings.rule_hits.select("row", "rules").iter_rows())
    matches = [
        next(
            (row for row in chain([query.transaction.row], reversed(rows)) if row in rule_names),
            None,
        )
        for query, rows in zip(queries, flagged_rows.to_list(), strict=True)
    ]
    if rule_names:
        matched = history.read_rows(pl.Series(matches, dtype=pl.Int64).drop_nulls())
        transactions = {
            values[0]: values for values in matched.select(TopTransaction._fields).iter_rows()
        }
        for query, row in zip(queries, matches, strict=True):
            if row is not None:
                match = query._replace(transaction=TopTransaction(*transactions[row]))
                statement = describe_transaction(match, history.has_timestamps)
                names = rule_names[row]
                noun = "rule" if len(names) == 1 else "rules"
                sentence = f"{statement}, which matches the {noun} {join_phrases(names)}"
                by_party[query.party].append(Reason(sentence, True))
    return [by_party.get(query.party, []) for query in queries]


def _select_related(reasons: list[Reason], flagged_rows: set[int], limit: int) -> dict[int, str]:
    """Return up to `limit` rows behind `reasons`, each reason's latest first, with its sentence."""
    related: dict[int, str] = {}
    for reason in reasons:
        for row in reason.rows[: -limit - len(flagged_rows) - 1 : -1].tolist():
            if row not in flagged_rows and len(related) < limit:
                related.setdefault(row, reason.sentence)
    return related
