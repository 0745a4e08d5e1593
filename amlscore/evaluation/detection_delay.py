"""The time from a case's first transaction to its first alert."""

from datetime import date, datetime, timedelta

import polars as pl
from pydantic import Field

from amlscore.evaluation.record import Record

_DELAY_LIMITS_DAYS = (0, 1, 3, 7, 14, 30, 90)


class CaseDelay(Record):
    """One case of `find_first_alerts`. The last two fields are None if it had no alert."""

    case_id: str | None
    typology: str | None
    first_transaction_id: str
    first_timestamp: datetime = Field(serialization_alias="first_transaction")
    transaction_count: int = Field(serialization_alias="transactions")
    flagged_count: int = Field(serialization_alias="flagged")
    first_alert_date: date | None = Field(serialization_alias="first_alert")
    delay_days: int | None = Field(serialization_alias="days")


class CumulativeDelay(Record):
    """The number of cases with a delay of at most `max_days`."""

    max_days: int = Field(serialization_alias="days")
    case_count: int = Field(serialization_alias="cases")


class DelaySummary(Record):
    case_count: int = Field(serialization_alias="cases")
    alerted_count: int = Field(serialization_alias="alerted")
    # Cases whose flagged transactions were all in suppressed alerts.
    only_suppressed_count: int = Field(serialization_alias="only_held_back")
    median_days: float | None
    cumulative: list[CumulativeDelay] = Field(serialization_alias="within")


def find_first_alerts(
    positives: pl.DataFrame,
    alerts: pl.DataFrame,
    start: datetime,
    end: datetime,
    follow_up: timedelta,
) -> pl.DataFrame:
    """Return the fields of `CaseDelay` for each case that begins in `[start, end]`.

    `positives` has the columns `row`, `transaction_id`, `timestamp`, `case`, `case_id` and
    `typology`, in row order. `alerts` has the columns `rows` and `held_back`; a suppressed alert
    reaches no investigator, so it is not a first alert. A row is scored at the end of the day on
    which its `follow_up` has elapsed.
    """
    flagged_rows = (
        alerts.select("rows", is_emitted=pl.col("held_back").is_null())
        .explode("rows")
        .drop_nulls()
        .group_by(row="rows")
        .agg(pl.col("is_emitted").any())
    )
    timestamp = pl.col("timestamp")
    delay = pl.col("first_alert_date") - pl.col("first_timestamp").dt.date()
    return (
        positives.filter(timestamp.min().over("case") >= start, timestamp <= end)
        .join(flagged_rows, on="row", how="left", maintain_order="left")
        .group_by("case", maintain_order=True)
        .agg(
            pl.col("case_id", "typology").first(),
            first_transaction_id=pl.col("transaction_id").first(),
            first_timestamp=timestamp.first(),
            transaction_count=pl.len(),
            flagged_count=pl.col("is_emitted").count(),
            first_alert_date=(timestamp.filter("is_emitted").min() + follow_up).dt.date(),
        )
        .with_columns(delay_days=delay.dt.total_days())
        .drop("case")
    )


def summarize_detection_delay(cases: pl.DataFrame) -> DelaySummary:
    """Summarize `cases`, a result of `find_first_alerts`."""
    delays = cases["delay_days"].drop_nulls()
    only_suppressed = cases.filter(pl.col("delay_days").is_null(), pl.col("flagged_count") > 0)
    return DelaySummary(
        case_count=len(cases),
        alerted_count=len(delays),
        only_suppressed_count=len(only_suppressed),
        median_days=cases.select(pl.median("delay_days")).item(),
        cumulative=[
            CumulativeDelay(max_days=max_days, case_count=int((delays <= max_days).sum()))
            for max_days in _DELAY_LIMITS_DAYS
        ],
    )
