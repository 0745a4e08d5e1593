"""The tables that a run publishes for investigators. Every format has the same columns."""

from dataclasses import dataclass, fields

import polars as pl

from amlscore.alerts.findings import Findings
from amlscore.alerts.history import TransactionHistory
from amlscore.alerts.parties import extract_party_id, extract_party_type
from amlscore.alerts.queue import Queue
from amlscore.alerts.reasoning.explanations import AlertExplanations
from amlscore.alerts.reasoning.selection import REASON_COUNT
from amlscore.alerts.review_sample import draw_review_sample
from amlscore.alerts.settings import AlertSettings

TRANSACTION_COLUMNS = (
    *("transaction_id", "timestamp", "sender", "receiver", "amount", "currency", "type"),
)
REASON_COLUMNS = tuple(f"reason_{index + 1}" for index in range(REASON_COUNT))
PAGE_DIRECTORY = "cases"
_SCORED_COLUMNS = (*TRANSACTION_COLUMNS, "score", "is_correction")
_ALERT_COLUMNS = (
    *("alert_id", "score", "risk_band", "subject_type", "subject", "pattern", "rules"),
    *("role", "counterparty", *REASON_COLUMNS, "period_start", "period_end"),
    *("flagged_transactions", "total_in", "total_out", "accounts", "top_transaction_id"),
    "earlier_alert_id",
)
_ADDED_ALERT_COLUMNS = ("model_hash", "case_id", "transaction_score")
_CASE_COLUMNS = (
    *("case_id", "rank", "score", "risk_band", "is_new", "primary_subject_type"),
    *("primary_subject", "pattern", "reason", "period_start", "period_end"),
    *("flagged_transactions", "new_transactions", "related_transactions", "parties", "total"),
    *("rules", "merged_cases", "over_capacity", "held_back", "page"),
)
_TIME_COLUMNS = ("timestamp", "period_start", "period_end")
_EXACT_DECIMAL = pl.Decimal(38, 8)


@dataclass(frozen=True)
class AlertTables:
    """Each attribute is published under its own name. docs/operations.md lists the columns."""

    cases: pl.DataFrame
    case_transactions: pl.DataFrame
    case_parties: pl.DataFrame
    alerts: pl.DataFrame
    alert_transactions: pl.DataFrame
    held_back: pl.DataFrame
    held_back_transactions: pl.DataFrame
    review_sample: pl.DataFrame

    def to_dict(self) -> dict[str, pl.DataFrame]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def build_alert_tables(
    queue: Queue,
    explanations: AlertExplanations,
    findings: Findings,
    history: TransactionHistory,
    settings: AlertSettings,
    model_hash: str | None,
) -> AlertTables:
    """Return the tables of `queue`, whose alerts are explained by `explanations`."""
    alerts = _format_alerts(explanations.alerts, queue.postings, model_hash)
    is_raised = pl.col("held_back").is_null()
    raised = alerts.filter(is_raised)
    held_back = alerts.filter(~is_raised)
    related = explanations.related.join(raised, on="alert_id", how="semi")
    transactions = list_alert_transactions(alerts, related, findings, history)
    is_listed = pl.col("rank").is_not_null()
    tables = {
        "cases": _format_cases(queue, alerts, settings.case_pages),
        "case_transactions": _format_case_transactions(queue),
        "case_parties": _format_case_parties(queue),
        "alerts": raised.select(
            "rank", *_ALERT_COLUMNS, "over_capacity", "more_related", *_ADDED_ALERT_COLUMNS
        ),
        "alert_transactions": transactions.filter(is_listed),
        "held_back": held_back.select(*_ALERT_COLUMNS, "held_back", *_ADDED_ALERT_COLUMNS),
        "held_back_transactions": transactions.filter(~is_listed).drop("rank", "related_by"),
        "review_sample": draw_review_sample(findings, history, settings).select(
            *_SCORED_COLUMNS, "stratum", "weight"
        ),
    }
    if not history.has_timestamps:  # The loaded timestamps are placeholders.
        tables = {
            name: frame.with_columns(pl.when(False).then(c) for c in _TIME_COLUMNS if c in frame)
            for name, frame in tables.items()
        }
    return AlertTables(**tables)


def list_alert_transactions(
    alerts: pl.DataFrame, related: pl.DataFrame, findings: Findings, history: TransactionHistory
) -> pl.DataFrame:
    """Return the flagged and the `related` transactions of each of `alerts`, in time order."""
    flagged = alerts.select("alert_id", row="rows").explode("row").drop_nulls()
    listed = pl.concat([flagged, related], how="diagonal")
    relation = pl.when(pl.col("related_by").is_null()).then(pl.lit("flagged"))
    return (
        listed.join(alerts.select("alert_id", "rank").with_row_index("index"), on="alert_id")
        .join(findings.read_rows(history, listed["row"].unique()), on="row")
        .sort("index", "row")
        .select(
            "rank",
            "alert_id",
            relation.otherwise(pl.lit("related")).alias("relation"),
            *_SCORED_COLUMNS,
            "related_by",
        )
    )


def _format_alerts(
    alerts: pl.DataFrame, postings: pl.DataFrame, model_hash: str | None
) -> pl.DataFrame:
    for name, role in (("total_in", "receiver"), ("total_out", "sender")):
        totals = _format_totals(postings.filter(role=role), "party", name)
        alerts = alerts.join(totals, on="party", how="left", maintain_order="left")
    sides = postings.select("row", "sender", "receiver").unique("row")
    return alerts.join(sides, on="row", how="left", maintain_order="left").with_columns(
        _join_list("accounts", "rules"),
        *(
            pl.col("reasons").list.get(index, null_on_oob=True).alias(name)
            for index, name in enumerate(REASON_COLUMNS)
        ),
        counterparty=pl.when(role="sender").then("receiver").otherwise("sender"),
        flagged_transactions=pl.col("rows").list.len().cast(pl.Int64),
        model_hash=pl.lit(model_hash, pl.String),
    )


def _format_cases(queue: Queue, alerts: pl.DataFrame, page_count: int) -> pl.DataFrame:
    """The reason of a case is the first of its most involved subject with an alert in the run."""
    subjects = queue.postings.select("case_id", "party").unique()
    order = queue.summary.parties.select("case_id", "party").with_row_index("order")
    reasons = (
        subjects.join(order, on=["case_id", "party"], how="left")
        .join(alerts.select("party", reason=REASON_COLUMNS[0], alert_case_id="case_id"), on="party")
        .sort(pl.col("alert_case_id") != pl.col("case_id"), "order", "party")
        .group_by("case_id")
        .agg(pl.first("reason"))
    )
    merged = queue.merges.group_by(case_id="merged_into").agg(merged_cases=pl.col("case_id").sort())
    totals = _format_totals(queue.members.drop_nulls("flagged_run"), "case_id", "total")
    cases = queue.cases
    for frame in (reasons, merged, totals):
        cases = cases.join(frame, on="case_id", how="left", maintain_order="left")
    page = pl.format(f"{PAGE_DIRECTORY}/{{}}.html", "case_id")
    return cases.with_columns(
        _join_list("rules", "merged_cases"), page=pl.when(pl.col("rank") <= page_count).then(page)
    ).select(_CASE_COLUMNS)


def _format_case_transactions(queue: Queue) -> pl.DataFrame:
    """Only this run's transactions are `flagged`, so each is flagged once over all runs."""
    relation = pl.when("is_trigger").then(pl.lit("flagged")).otherwise(pl.lit("related"))
    related_by = pl.coalesce("Flagged in " + pl.col("flagged_run"), "related_by")
    return _sort_by_rank(queue.members, queue).select(
        "case_id",
        relation.alias("relation"),
        *TRANSACTION_COLUMNS,
        "score",
        related_by=pl.when(~pl.col("is_trigger")).then(related_by),
    )


def _format_case_parties(queue: Queue) -> pl.DataFrame:
    return _sort_by_rank(queue.summary.parties, queue).select(
        "case_id",
        extract_party_type(pl.col("party")).alias("party_type"),
        extract_party_id(pl.col("party")).alias("party"),
        "role",
        "transactions",
        "flagged_transactions",
        _join_list("accounts", "countries"),
    )


def _sort_by_rank(frame: pl.DataFrame, queue: Queue) -> pl.DataFrame:
    return queue.cases.select("case_id").join(frame, on="case_id", maintain_order="left_right")


def _join_list(*columns: str) -> pl.Expr:
    return pl.col(columns).list.join("; ").replace("", None)


def _format_totals(transactions: pl.DataFrame, key: str, name: str) -> pl.DataFrame:
    """Return `key`, and as `name` the exact total in each currency: `EUR 5.00; USD 1,200.50`."""
    sums = (
        transactions.drop_nulls("amount")
        .group_by(key, "currency")
        .agg(pl.col("amount").cast(pl.String).cast(_EXACT_DECIMAL, strict=False).sum())
        .sort("currency")
    )
    texts = [
        f"{currency or ''} {amount:,.{max(2, -amount.normalize().as_tuple().exponent)}f}".strip()
        for currency, amount in sums.select("currency", "amount").iter_rows()
    ]
    totals = sums.with_columns(pl.Series(name, texts, pl.String))
    return totals.group_by(key).agg(pl.col(name).str.join("; "))
