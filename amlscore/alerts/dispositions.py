"""Apply the investigators' dispositions to published cases and alerts."""

from typing import NamedTuple

import polars as pl

from amlscore.alerts.cases.registry import CaseRegistry

CONFIRMED = "confirmed"
CLEARED = "cleared"
OPEN = "open"
# One row for each reviewed line. With an `alert_id`, the line is about that alert alone.
DISPOSITION_SCHEMA = pl.Schema(
    {"alert_id": pl.String(), "case_id": pl.String(), "status": pl.String()}
)


class ReviewCounts(NamedTuple):
    """The outcomes of published cases or alerts. `precision` is None until one is closed."""

    published: int
    confirmed: int
    cleared: int
    precision: float | None


class ReviewSummary(NamedTuple):
    cases: ReviewCounts
    alerts: ReviewCounts

    def to_dict(self) -> dict[str, dict[str, float | None]]:
        """Return the `reviews` object of the reports. The field names are its keys."""
        return {"cases": self.cases._asdict(), "alerts": self.alerts._asdict()}


def apply_dispositions(
    dispositions: pl.DataFrame, alerts: pl.DataFrame, registry: CaseRegistry
) -> tuple[pl.DataFrame, CaseRegistry]:
    """Return `alerts` and `registry` with their `status` columns updated.

    A line on a case sets its status. Otherwise a case is confirmed with any of its alerts, and
    cleared with its primary subject's alert or with all of them. An `open` line reopens. Ids
    without a line keep their status, so an old workbook can be removed.

    Args:
        dispositions: A frame with `DISPOSITION_SCHEMA`.
        alerts: The retained alerts, with `alert_id`, `case_id`, the subject, `held_back` and
            `status`.
        registry: The retained cases.
    """
    alerts = _update_status(alerts, _select_statuses(dispositions, "alert_id"), "alert_id")
    case_lines = _select_statuses(dispositions.filter(pl.col("alert_id").is_null()), "case_id")
    # Confirming a case confirms the one that it was merged into. Clearing it clears no other.
    confirmed_targets = case_lines.filter(status=CONFIRMED).with_columns(
        registry.resolve_merges(pl.col("case_id"))
    )
    statuses = pl.concat([_infer_case_statuses(alerts, registry), confirmed_targets, case_lines])
    statuses = statuses.unique("case_id", keep="last")
    return alerts, CaseRegistry(
        _update_status(registry.cases, statuses, "case_id"), registry.members
    )


def resolve_alert_outcomes(alerts: pl.DataFrame, registry: CaseRegistry) -> pl.DataFrame:
    """Return `alerts` with the current `case_id`, and its case's `status` where it has none."""
    statuses = registry.cases.select("case_id", case_status="status")
    return (
        alerts.with_columns(registry.resolve_merges(pl.col("case_id")))
        .join(statuses, on="case_id", how="left", maintain_order="left")
        .with_columns(status=pl.coalesce("status", "case_status"))
        .drop("case_status")
    )


def summarize_reviews(alerts: pl.DataFrame, registry: CaseRegistry) -> ReviewSummary:
    """Count the outcomes of the retained cases, and of the raised alerts by their own lines."""
    is_counted = pl.col("merged_into").is_null() | (pl.col("status") == CLEARED)
    return ReviewSummary(
        cases=_count_outcomes(registry.cases.filter(is_counted)["status"]),
        alerts=_count_outcomes(alerts.filter(pl.col("held_back").is_null())["status"]),
    )


def list_published_transactions(alerts: pl.DataFrame, registry: CaseRegistry) -> pl.DataFrame:
    """Resolve every retained alert id and case id to its subject and its flagged transactions.

    Returns:
        One row for each flagged transaction of each `identifier`, with `case_id`, `subject_type`,
        `subject` (a case's primary one), `period_start`, `period_end`, `transaction_id` and
        `timestamp`. An alert from before cases existed has one row, with a null transaction.
    """
    flagged = registry.members.drop_nulls("flagged_run")
    subject_columns = ("subject_type", "subject", "period_start", "period_end")
    alert_transactions = (
        alerts.select("alert_id", "period_start", "period_end", key="keys")
        .explode("key")
        .join(flagged.select("key", "transaction_id", "timestamp"), on="key")
        .filter(pl.col("timestamp").is_between("period_start", "period_end"))
        .select("transaction_id", "timestamp", identifier="alert_id")
    )
    by_alert = alerts.select(
        registry.resolve_merges(pl.col("case_id")), *subject_columns, identifier="alert_id"
    ).join(alert_transactions, on="identifier", how="left")
    # A merged case still stands for the transactions that were published under its id.
    case_transactions = pl.concat(
        flagged.select("transaction_id", "timestamp", identifier=name)
        for name in ("case_id", "first_case_id")
    )
    by_case = registry.cases.select(
        pl.coalesce("merged_into", "case_id").alias("case_id"),
        pl.col("primary_subject_type").alias("subject_type"),
        pl.col("primary_subject").alias("subject"),
        "period_start",
        "period_end",
        identifier="case_id",
    ).join(case_transactions, on="identifier")
    return pl.concat([by_alert, by_case]).unique().sort("identifier", "timestamp", "transaction_id")


def _count_outcomes(statuses: pl.Series) -> ReviewCounts:
    confirmed = int((statuses == CONFIRMED).sum())
    cleared = int((statuses == CLEARED).sum())
    precision = confirmed / (confirmed + cleared) if confirmed + cleared else None
    return ReviewCounts(len(statuses), confirmed, cleared, precision)


def _select_statuses(dispositions: pl.DataFrame, key: str) -> pl.DataFrame:
    """Return one status for each value of `key`, by precedence: confirmed, cleared, open."""
    precedence = pl.col("status").replace_strict([OPEN, CLEARED, CONFIRMED], [0, 1, 2])
    lines = dispositions.select(pl.col(key).str.strip_chars().str.to_uppercase(), "status")
    return lines.drop_nulls().sort(precedence).unique(key, keep="last")


def _update_status(frame: pl.DataFrame, statuses: pl.DataFrame, key: str) -> pl.DataFrame:
    updated = frame.update(statuses, on=key, maintain_order="left")
    return updated.with_columns(pl.col("status").replace(OPEN, None))


def _infer_case_statuses(alerts: pl.DataFrame, registry: CaseRegistry) -> pl.DataFrame:
    status = pl.col("status")
    is_primary = pl.col("subject") == pl.col("primary_subject")
    is_cleared = status.eq_missing(CLEARED)
    return (
        alerts.filter(pl.col("held_back").is_null() | status.is_not_null())
        .with_columns(registry.resolve_merges(pl.col("case_id")))
        .join(registry.cases.select("case_id", "primary_subject"), on="case_id")
        .group_by("case_id")
        .agg(
            status=pl.when((status == CONFIRMED).any())
            .then(pl.lit(CONFIRMED))
            .when(is_cleared.all() | (is_cleared & is_primary).any())
            .then(pl.lit(CLEARED))
        )
        .drop_nulls()
    )
