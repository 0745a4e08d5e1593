"""Reads `alerts.suppressions`: the subjects whose alerts are held back until an expiry date."""

from collections.abc import Collection
from datetime import time
from pathlib import Path

import polars as pl

from amlscore.alerts.policy import SUPPRESSION_SCHEMA
from amlscore.core.errors import InputError
from amlscore.core.time_units import ONE_MICROSECOND
from amlscore.core.warning_collector import RunLogger
from amlscore.ingest.reference_tables.accounts import Accounts
from amlscore.ingest.reference_tables.reader import ReferenceColumn, read_reference_table
from amlscore.ingest.settings import DataSettings

log = RunLogger(__name__)

_REQUIRED_COLUMNS = ("subject", "until", "reason")
_RULE_COLUMNS = ("rule", "scenario")


def load_suppressions(
    path: Path, data: DataSettings, accounts: Accounts | None, rule_names: Collection[str]
) -> pl.DataFrame:
    """Return the file at `path` as a frame with `SUPPRESSION_SCHEMA`.

    `rule_names` are the configured rules and scenarios. An `until` without a time of day includes
    that whole day. Raises InputError for a row without a subject, an expiry or a reason, and logs
    a warning for a row that can match no alert.
    """
    columns = {
        "subject": ReferenceColumn("subject", "key"),
        "until": ReferenceColumn("until", "time"),
        "reason": ReferenceColumn("reason", "text"),
        **{name: ReferenceColumn(name, "text", required=False) for name in _RULE_COLUMNS},
    }
    frame = read_reference_table(path, columns, data, "alerts.suppressions")
    frame = frame.filter(pl.any_horizontal(pl.exclude("line").is_not_null()))
    for name in _REQUIRED_COLUMNS:
        if lines := frame.filter(pl.col(name).is_null())["line"].head(1).to_list():
            raise InputError(
                f"{path}, line {lines[0]}: {name} is empty. Every row of alerts.suppressions needs "
                "a subject, an expiry date in until, and a reason."
            )
    until = pl.col("until")
    end_of_day = until.dt.offset_by("1d") - ONE_MICROSECOND
    rule_columns = [name for name in _RULE_COLUMNS if name in frame.columns]
    frame = frame.with_columns(
        until=pl.when(until.dt.time() == time.min).then(end_of_day).otherwise(until),
        rule=pl.coalesce(*rule_columns, pl.lit(None, pl.String)),
    )
    _report_ineffective_rows(path, frame, accounts, rule_names)
    return frame.select(SUPPRESSION_SCHEMA.names()).cast(SUPPRESSION_SCHEMA)


def _report_ineffective_rows(
    path: Path, frame: pl.DataFrame, accounts: Accounts | None, rule_names: Collection[str]
) -> None:
    problems = {
        "its rule is in neither alerts.rules nor alerts.scenarios": ~pl.col("rule").is_in(
            pl.Series(list(rule_names), dtype=pl.String).implode()
        )
    }
    if accounts is not None:
        subjects = accounts.frame["account"]
        if accounts.has_customers:
            subjects = accounts.frame["customer"].fill_null(subjects)
        description = "its subject is no customer in data.accounts, nor an account without one"
        problems[description] = ~pl.col("subject").is_in(subjects.implode())
    for description, is_ineffective in problems.items():
        if len(lines := frame.filter(is_ineffective)["line"]):
            log.warning(
                "%s, line %d, suppresses nothing: %s. Rows with this problem: %d.",
                path,
                lines[0],
                description,
                len(lines),
            )
