"""Build a run's queue of cases and alerts. `score` and `backtest` share it."""

from dataclasses import dataclass, field

import polars as pl

from amlscore.alerts.cases.grouping import CaseAssignment, assign_cases
from amlscore.alerts.cases.registry import CaseRegistry
from amlscore.alerts.cases.summary import CaseSummary, summarize_cases
from amlscore.alerts.findings import Findings
from amlscore.alerts.history import TransactionHistory
from amlscore.alerts.policy import (
    SUBJECT_COLUMNS,
    apply_alert_policy,
    assign_risk_band,
    build_candidates,
)
from amlscore.alerts.settings import AlertSettings


@dataclass(frozen=True)
class QueueContext:
    """What the queue needs from earlier runs and from the investigators.

    Attributes:
        earlier_alerts: The alerts that can start a cooldown.
        used_alert_ids: The id of every earlier alert.
        registry: The earlier cases, with their dispositions applied.
        suppressions: A frame with `SUPPRESSION_SCHEMA`.
    """

    earlier_alerts: pl.DataFrame | None = None
    used_alert_ids: pl.Series | None = None
    registry: CaseRegistry = field(default_factory=CaseRegistry)
    suppressions: pl.DataFrame | None = None


@dataclass(frozen=True)
class Queue:
    """The result of one run.

    Attributes:
        cases: The new and the updated cases, by rank. It has the columns of `CASE_SCHEMA` and of
            `CaseSummary.cases`, `rank`, `risk_band`, `is_new`, `new_transactions`, `rules`,
            `held_back` and `over_capacity`.
        alerts: The result of `apply_alert_policy`, with `case_id`, `over_capacity` and `keys`.
        postings: The subject postings of the flagged transactions.
        members: All transactions of `cases`, as in `CaseAssignment`.
        summary: The summary of `members`.
        merges: `case_id` and `merged_into` for each case that this run merged into another.
        registry: The registry after this run.
    """

    cases: pl.DataFrame
    alerts: pl.DataFrame
    postings: pl.DataFrame
    members: pl.DataFrame
    summary: CaseSummary
    merges: pl.DataFrame
    registry: CaseRegistry


def build_queue(
    findings: Findings,
    history: TransactionHistory,
    context: QueueContext,
    settings: AlertSettings,
    *,
    run: str,
    day_count: int = 1,
) -> Queue:
    """Group the flagged transactions into cases, raise the alerts, and rank both.

    Args:
        findings: What the run flagged.
        history: The loaded transactions.
        context: The state before the run.
        settings: The `alerts` section of the config.
        run: The run's name. Names must sort in the order of the runs.
        day_count: The number of days in the run, which multiplies the capacity.
    """
    hits = findings.scenario_hits
    flagged = findings.read_rows(history, findings.list_flagged_rows())
    postings = findings.list_postings(flagged)
    earlier = findings.read_rows(history, hits["earlier_rows"].explode().drop_nulls())
    assignment = assign_cases(
        flagged.drop("is_correction"),
        history,
        context.registry,
        run=run,
        max_gap=settings.case_gap,
        row_groups=hits.select(pl.concat_list("rows", "earlier_rows")).to_series(),
        related=earlier.drop("is_scored", "is_correction"),
    )
    scores = findings.add_scores(assignment.members.select("row"))["score"]
    members = assignment.members.with_columns(score=pl.coalesce(scores, "score"))
    summary = summarize_cases(members)
    case_ids = members.drop_nulls("row").select("row", "case_id")
    postings = postings.join(case_ids, on="row")

    candidates = (
        _apply_subject_scores(build_candidates(postings, context.used_alert_ids), findings)
        .join(case_ids, on="row")
        .join(summary.cases.select("case_id", "pattern"), on="case_id")
        .join(postings.group_by("party").agg(keys=pl.col("key").unique().sort()), on="party")
    )
    alerts = apply_alert_policy(candidates, context.earlier_alerts, settings, context.suppressions)
    cases = _describe_cases(summary, assignment, postings, alerts, context.registry, run)
    cases = _rank_cases(cases, settings, day_count)
    capacity = cases.select("case_id", "over_capacity")
    alerts = alerts.join(capacity, on="case_id", how="left", maintain_order="left")
    alerts = alerts.with_columns(pl.col("over_capacity") & pl.col("held_back").is_null())
    registry = context.registry.record_run(cases, members, assignment.merges)
    return Queue(cases, alerts, postings, members, summary, assignment.merges, registry)


def _apply_subject_scores(candidates: pl.DataFrame, findings: Findings) -> pl.DataFrame:
    if findings.subject_scores is None:
        return candidates
    scores = (
        findings.subject_scores.join(candidates, on=SUBJECT_COLUMNS, how="semi")
        .group_by(SUBJECT_COLUMNS)
        .agg(subject_score=pl.max("score").cast(pl.Float64))
    )
    score = pl.max_horizontal(pl.coalesce("subject_score", "score"), "priority")
    joined = candidates.join(scores, on=SUBJECT_COLUMNS, how="left")
    return joined.with_columns(score=score).drop("subject_score")


def _describe_cases(
    summary: CaseSummary,
    assignment: CaseAssignment,
    postings: pl.DataFrame,
    alerts: pl.DataFrame,
    registry: CaseRegistry,
    run: str,
) -> pl.DataFrame:
    """Add to each case what follows from its subjects' alerts, and from earlier runs.

    A case is held back if all of those alerts are. Its score is their highest, preferring the
    alerts that belong to it, so that a shared subject does not lift a minor case.
    """
    is_own_alert = pl.col("case_id") == pl.col("case_id_right")
    from_alerts = (
        postings.select("case_id", "party", "rules")
        .join(alerts.select("party", "score", "held_back", "alert_id", "case_id"), on="party")
        .sort(pl.col("held_back").is_null(), is_own_alert, "score", "alert_id", descending=True)
        .group_by("case_id")
        .agg(
            pl.first("score", "held_back"),
            pl.col("rules").explode().drop_nulls().unique().sort(),
        )
    )
    counts = assignment.members.group_by("case_id").agg(
        new_transactions=pl.sum("is_trigger").cast(pl.Int64)
    )
    earlier = registry.cases.select("case_id", "first_run")
    return (
        summary.cases.join(from_alerts, on="case_id")
        .join(counts, on="case_id")
        .join(earlier, on="case_id", how="left")
        .with_columns(
            pl.col("first_run").fill_null(run),
            is_new=pl.col("first_run").is_null(),
            last_run=pl.lit(run),
            merged_into=pl.lit(None, pl.String),
            status=pl.lit(None, pl.String),
        )
    )


def _rank_cases(cases: pl.DataFrame, settings: AlertSettings, day_count: int) -> pl.DataFrame:
    """Rank by score. Cases that are held back come last, and use no capacity."""
    is_raised = pl.col("held_back").is_null()
    is_over_capacity = pl.lit(False)
    if settings.capacity_per_day:
        is_over_capacity = is_raised & (pl.col("rank") > settings.capacity_per_day * day_count)
    return (
        cases.sort(
            is_raised,
            "score",
            "flagged_transactions",
            "case_id",
            descending=[True, True, True, False],
        )
        .with_columns(rank=pl.int_range(1, pl.len() + 1, dtype=pl.Int64))
        .with_columns(
            risk_band=assign_risk_band(pl.col("score"), settings.bands),
            over_capacity=is_over_capacity,
        )
    )
