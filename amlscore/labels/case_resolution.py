"""From the lines of the case files to transactions, accounts, subjects and periods."""

from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from amlscore.core.errors import ConfigError
from amlscore.ingest.reference_tables.accounts import Accounts
from amlscore.labels.case_files import KEY_FIELDS, TIME_FIELDS, Status, extend_to_end_of_day
from amlscore.labels.settings import CaseSettings

# Returns one row for each flagged transaction of each published alert or case: `identifier` (the
# alert_id or case_id), `case_id`, `subject_type`, `subject`, `period_start`, `period_end` and
# `transaction_id`, which may be null.
type PublishedAlertsReader = Callable[[], pl.DataFrame]

_STATUS_PRECEDENCE = pl.Enum([Status.OPEN.value, Status.CLEARED.value, Status.CONFIRMED.value])


class ResolvedLines(NamedTuple):
    """`line_index` is the position in the frame of `read_case_lines`."""

    by_transaction: pl.DataFrame
    # One row for each account of a line, with `subject_type` and `subject`. `start` and `end` are
    # inclusive, and null for no bound. `flagged_ids` lists the transactions of a disposition.
    by_account: pl.DataFrame
    ignored_indices: pl.Series  # of lines that need not match any transaction


def resolve_case_lines(
    lines: pl.DataFrame,
    settings: CaseSettings,
    accounts: Accounts | None,
    read_published_alerts: PublishedAlertsReader | None,
    has_timestamps: bool,
) -> ResolvedLines:
    """Resolve `lines`, which have a `line_index`. Without a reader, dispositions are ignored."""
    lines = lines.with_columns(flagged_ids=pl.lit(None, pl.List(pl.String)))
    dispositions = lines.filter("is_disposition")
    lines = lines.filter(~pl.col("is_disposition"))
    ignored_indices = dispositions["line_index"]
    if read_published_alerts is not None and dispositions.height:
        published = read_published_alerts()
        identifier = pl.coalesce("alert_id", "case_id").str.to_uppercase()
        dispositions = dispositions.with_columns(identifier=identifier)
        # An id can be in several files, as open in one and as decided in a later one.
        precedence = pl.col("status").cast(_STATUS_PRECEDENCE).to_physical()
        is_current = precedence == precedence.max().over("identifier")
        ignored_indices = dispositions.filter(~is_current)["line_index"]
        resolved = _resolve_dispositions(dispositions.filter(is_current), published, settings)
        lines = pl.concat([lines, resolved.select(lines.columns)])

    by_subject = lines.filter(pl.col("transaction_id").is_null())
    if not has_timestamps:
        by_subject = by_subject.with_columns(
            pl.lit(None, pl.Datetime("us")).alias(name) for name in TIME_FIELDS
        )
    has_no_period = pl.col("start").is_null() & pl.col("end").is_null()
    reference_time = pl.coalesce("opened_at", "known_at")
    default_start = (reference_time - settings.default_period).dt.truncate("1d")
    by_subject = by_subject.with_columns(
        start=pl.when(has_no_period).then(default_start).otherwise("start"),
        end=pl.when(has_no_period).then(reference_time).otherwise("end"),
        # Without ids, the lines on one account or customer make one case.
        case_id=pl.coalesce("case_id", *KEY_FIELDS),
    )
    return ResolvedLines(
        by_transaction=lines.filter(pl.col("transaction_id").is_not_null()),
        by_account=_expand_to_accounts(by_subject, accounts),
        ignored_indices=ignored_indices,
    )


def _resolve_dispositions(
    dispositions: pl.DataFrame, published: pl.DataFrame, settings: CaseSettings
) -> pl.DataFrame:
    """Return a line on the subject of each disposition.

    An investigator reads the subject's recent history, so the period covers the flagged
    transactions, and at least `default_period` before the last of them.
    """
    subjects = (
        published.join(dispositions, on="identifier", how="semi")
        .group_by("identifier", "subject_type", "subject")
        .agg(
            published_case_id=pl.col("case_id").max(),
            flagged_ids=pl.col("transaction_id").drop_nulls().unique().sort(),
            first_day=pl.col("period_start").min().dt.truncate("1d"),
            last_day=pl.col("period_end").max().dt.truncate("1d"),
        )
    )

    def select_subject(subject_type: str) -> pl.Expr:
        return pl.when(pl.col("subject_type") == subject_type).then("subject")

    default_start = pl.min_horizontal("first_day", pl.col("last_day") - settings.default_period)
    return (
        dispositions.drop("flagged_ids")
        .join(subjects, on="identifier")
        .with_columns(
            transaction_id=select_subject("transaction"),
            account=select_subject("account"),
            customer=select_subject("customer"),
            case_id=pl.coalesce("published_case_id", "identifier"),
            start=pl.coalesce("start", default_start),
            end=pl.coalesce("end", extend_to_end_of_day("last_day")),
        )
    )


def _expand_to_accounts(lines: pl.DataFrame, accounts: Accounts | None) -> pl.DataFrame:
    """Repeat a customer's line for each of its accounts. `key` is what the line named."""
    owners = pl.DataFrame(schema={"account": pl.String, "customer": pl.String})
    account_lines = lines.filter(pl.col("account").is_not_null())
    customer_lines = lines.filter(pl.col("account").is_null(), pl.col("customer").is_not_null())
    if accounts is not None and accounts.has_customers:
        owners = accounts.frame.select("account", "customer")
    elif customer_lines.height:
        raise ConfigError(
            f"{customer_lines['path'][0]} has cases on customers. To find their accounts, "
            "data.accounts must name a table with an account and a customer column."
        )
    account_lines = account_lines.drop("customer").join(owners, on="account", how="left")
    customer_lines = customer_lines.drop("account").join(owners, on="customer")
    lines = pl.concat(
        [
            account_lines.with_columns(key="account:" + pl.col("account")),
            customer_lines.with_columns(key="customer:" + pl.col("customer")),
        ],
        how="diagonal",
    )
    has_customer = pl.col("customer").is_not_null()
    return lines.with_columns(
        subject_type=pl.when(has_customer).then(pl.lit("customer")).otherwise(pl.lit("account")),
        subject=pl.coalesce("customer", "account"),
    )
