"""Bring the investigators' dispositions in `labels.cases` into the state."""

import polars as pl

from amlscore.alerts.dispositions import apply_dispositions
from amlscore.config.schema import Config
from amlscore.core.errors import InputError
from amlscore.core.warning_collector import RunLogger
from amlscore.scoring.state.store import ScoringState
lazy from amlscore.labels.case_files import read_case_lines

log = RunLogger(__name__)


def apply_reviews(state: ScoringState, config: Config) -> ScoringState:
    """Return `state` with the statuses that `labels.cases` gives to its alerts and cases.

    An unreadable case file is logged as an error, since it must not stop the day's scoring.
    """
    if config.labels.cases is None or state.alerts.is_empty():
        return state
    try:
        lines = read_case_lines(config.labels.cases, config.data)
    except InputError as error:
        log.error("No disposition of labels.cases was applied. %s", error)
        return state
    # A line on one transaction is a label, and closes nothing.
    dispositions = lines.filter(pl.col("transaction_id").is_null())
    alerts, registry = apply_dispositions(dispositions, state.alerts, state.registry)
    return state.with_tables(alerts=alerts).with_registry(registry)
