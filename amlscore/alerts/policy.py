"""The alert policy: one alert for each subject, with its cooldown, suppression, rank and band.

The policy orders and marks alerts. It never drops one.
"""

import hashlib
from itertools import count

import polars as pl

from amlscore.alerts.parties import (
    PARTY_COLUMNS,
    SIDES,
    PartyType,
    extract_party_id,
    extract_party_type,
    is_subject,
)
from amlscore.alerts.settings import AlertSettings, BandSettings

SUBJECT_COLUMNS = ("subject_type", "subject")
SUPPRESSION_SCHEMA = pl.Schema(
    {
        "subject": pl.String(),
        "until": pl.Datetime("us"),  # Inclusive. Null never expires.
        "reason": pl.String(),
        "rule": pl.String(),  # The only rule or scenario that is suppressed, or null for all.
    }
)
_NO_NAMES = pl.lit([], pl.List(pl.String))
_POSTING_DEFAULTS = {
    "rules": _NO_NAMES,
    "overriding_rules": _NO_NAMES,
    "priority": pl.lit(None, pl.Float64),
    "is_above_threshold": pl.lit(True),
    "is_correction": pl.lit(False),
    "is_stray": pl.lit(False),
}


def list_subject_postings(transactions: pl.DataFrame) -> pl.DataFrame:
    """Return one row for each side of `transactions` that is a subject.

    `transactions` needs `transaction_id`, `sender`, `receiver` and their parties. The result adds
    `party`, `subject_type`, `subject`, `account` and `role` (sender or receiver). A transaction
    with no side in the bank is its own subject, with a null account and role.
    """
    sides = [
        transactions.filter(is_subject(pl.col(f"{side}_party"))).with_columns(
            party=f"{side}_party", account=side, role=pl.lit(side)
        )
        for side in SIDES
    ]
    external = transactions.filter(~pl.any_horizontal(is_subject(pl.col(PARTY_COLUMNS))))
    external = external.with_columns(party=f"{PartyType.TRANSACTION}:" + pl.col("transaction_id"))
    return pl.concat([*sides, external], how="diagonal").with_columns(
        subject_type=extract_party_type(pl.col("party")),
        subject=extract_party_id(pl.col("party")),
    )


def build_candidates(postings: pl.DataFrame, used_ids: pl.Series | None = None) -> pl.DataFrame:
    """Return one candidate alert for each subject.

    Args:
        postings: The subject postings of one run's flagged transactions, with `row` and `score`.
            Optional columns: `rules` (names), `overriding_rules` (those that end a cooldown),
            `priority` (a minimum for the alert's score), `is_above_threshold`, `is_correction`
            and `is_stray`.
        used_ids: The ids of earlier alerts, none of which is assigned again.

    Returns:
        A frame in which `row` is the subject's top transaction and `rows` are its flagged ones.
    """
    postings = postings.with_columns(
        **{name: value for name, value in _POSTING_DEFAULTS.items() if name not in postings}
    )
    # A stray date would stretch the period, and so defeat the cooldown.
    timestamps = pl.col("timestamp").filter(~pl.col("is_stray"))
    top_score = pl.max_horizontal("score", "priority")
    candidates = (
        postings.sort(top_score, "row", "role", descending=True, nulls_last=True)
        .group_by("party", maintain_order=True)
        .agg(
            pl.first(*SUBJECT_COLUMNS, "row", "role"),
            pl.col("rules", "overriding_rules").explode().drop_nulls().unique().sort(),
            pl.max("priority", "is_above_threshold"),
            score=top_score.first(),
            transaction_score=pl.first("score"),
            top_transaction_id=pl.first("transaction_id"),
            top_timestamp=pl.first("timestamp"),
            period_start=timestamps.min().fill_null(pl.min("timestamp")),
            period_end=timestamps.max().fill_null(pl.max("timestamp")),
            is_stray=pl.col("is_stray").all(),
            has_correction=pl.col("is_correction").any(),
            accounts=pl.col("account").drop_nulls().unique().sort(),
            rows=pl.col("row").unique().sort(),
        )
    )
    names = candidates.select(*SUBJECT_COLUMNS, "top_transaction_id").rows()
    alert_ids = pl.Series([_hash_alert_id(*name) for name in names], dtype=pl.String)
    if used_ids is not None and len(collisions := alert_ids.is_in(used_ids.implode()).arg_true()):
        used = set(used_ids)
        for index in collisions:  # The top transaction is a correction, or its id was reused.
            salted_ids = (_hash_alert_id(*names[index], str(salt)) for salt in count(1))
            alert_ids[index] = next(alert_id for alert_id in salted_ids if alert_id not in used)
    return candidates.with_columns(alert_id=alert_ids)


def apply_alert_policy(
    candidates: pl.DataFrame,
    earlier_alerts: pl.DataFrame | None,
    settings: AlertSettings,
    suppressions: pl.DataFrame | None = None,
) -> pl.DataFrame:
    """Return `candidates` by descending score, with `rank`, `risk_band` and `held_back`.

    Args:
        candidates: The result of `build_candidates`, with a `pattern` column.
        earlier_alerts: This function's results for earlier runs.
        settings: Supplies the cooldown and the bands.
        suppressions: A frame with `SUPPRESSION_SCHEMA`.

    `held_back` is the reason why an alert is not raised, or null. Only raised alerts have a rank.
    """
    alerts = _apply_suppressions(candidates, suppressions)
    alerts = _apply_cooldown(alerts, earlier_alerts, settings)
    is_raised = pl.col("held_back").is_null()
    return (
        alerts.with_columns(held_back=pl.coalesce("suppression", "cooldown"))
        .drop("suppression", "cooldown")
        .sort("score", pl.col("rows").list.len(), "alert_id", descending=[True, True, False])
        .with_columns(
            rank=pl.when(is_raised).then(is_raised.cast(pl.Int64).cum_sum()),
            risk_band=assign_risk_band(pl.col("score"), settings.bands),
        )
    )


def assign_risk_band(score: pl.Expr, bands: BandSettings) -> pl.Expr:
    return (
        pl.when(score >= bands.high)
        .then(pl.lit("high"))
        .when(score >= bands.medium)
        .then(pl.lit("medium"))
        .otherwise(pl.lit("low"))
    )


def _hash_alert_id(*parts: str) -> str:
    """Hash the subject and its top transaction's id, so that a rerun gives the same alert id."""
    return "A-" + hashlib.sha256("\0".join(parts).encode()).hexdigest()[:14].upper()


def _apply_suppressions(alerts: pl.DataFrame, suppressions: pl.DataFrame | None) -> pl.DataFrame:
    """Add `suppression`, the reason. A suppressed rule also no longer overrides the cooldown."""
    if suppressions is None:
        return alerts.with_columns(suppression=pl.lit(None, pl.String))
    expiry = (" until " + pl.col("until").dt.date().cast(pl.String)).fill_null("")
    reason = "Suppressed" + expiry + (": " + pl.col("reason")).fill_null("")
    is_general = pl.col("rule").is_null()
    active = (
        alerts.select("alert_id", "subject", "period_end", "rules")
        .join(suppressions, on="subject")
        .filter(
            (pl.col("period_end") <= pl.col("until")).fill_null(True),
            is_general | pl.col("rules").list.contains(pl.col("rule")),
        )
        .sort(is_general, "until", "reason", descending=True)
        .group_by("alert_id")
        .agg(
            suppression=reason.first(),
            is_general=is_general.any(),
            suppressed_rules=pl.col("rule").drop_nulls(),
        )
    )
    suppressed_rules = pl.col("suppressed_rules").fill_null(_NO_NAMES)
    has_other_cause = pl.col("is_above_threshold") | (
        pl.col("rules").list.set_difference(suppressed_rules).list.len() > 0
    )
    return (
        alerts.join(active, on="alert_id", how="left")
        .with_columns(
            pl.col("overriding_rules").list.set_difference(suppressed_rules),
            suppression=pl.when(pl.col("is_general") | ~has_other_cause).then("suppression"),
        )
        .drop("is_general", "suppressed_rules")
    )


def _apply_cooldown(
    alerts: pl.DataFrame, earlier_alerts: pl.DataFrame | None, settings: AlertSettings
) -> pl.DataFrame:
    """Add `cooldown`, the reason, and `earlier_alert_id`. Only raised alerts start a cooldown."""
    if earlier_alerts is None:
        no_text = pl.lit(None, pl.String)
        return alerts.with_columns(earlier_alert_id=no_text, cooldown=no_text)
    raised = earlier_alerts.filter(pl.col("held_back").is_null()).select(
        *SUBJECT_COLUMNS,
        earlier_id="alert_id",
        earlier_end="period_end",
        earlier_score="score",
        earlier_pattern="pattern",
    )
    # Booking times decide, so a delayed or repeated run gives the same result as a punctual one.
    is_recent = pl.all_horizontal(
        (pl.col(name) - pl.col("earlier_end")).abs() < settings.cooldown
        for name in ("period_start", "period_end")
    )
    is_same_pattern = pl.col("pattern").is_null() | (pl.col("pattern") == pl.col("earlier_pattern"))
    matches = (
        alerts.join(raised, on=SUBJECT_COLUMNS)
        .sort("earlier_end", "earlier_id")
        .group_by("alert_id")
        .agg(
            earlier_alert_id=pl.last("earlier_id"),
            recent_id=pl.col("earlier_id").filter(is_recent).last(),
            recent_score=pl.col("earlier_score").filter(is_recent).max(),
            is_known_pattern=(is_recent & is_same_pattern).any(),
        )
    )
    is_held_back = (
        pl.col("is_known_pattern")
        & (pl.col("score") < pl.col("recent_score") + settings.clear_rise)
        & (pl.col("overriding_rules").list.len() == 0)
        & ~pl.col("has_correction")
    )
    reason = pl.format(
        "In the cooldown of alert {} (score {}): no clear rise, no new pattern",
        "recent_id",
        pl.col("recent_score").round(3),
    )
    return (
        alerts.join(matches, on="alert_id", how="left")
        .with_columns(cooldown=pl.when(is_held_back).then(reason))
        .drop("recent_id", "recent_score", "is_known_pattern")
    )
