"""Score thresholds that depend on an account attribute (`alerts.thresholds`)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from amlscore.alerts.parties import SIDES
from amlscore.alerts.settings import SegmentThresholdSettings
from amlscore.core.errors import ConfigError
from amlscore.core.warning_collector import RunLogger
from amlscore.ingest.reference_tables.accounts import ATTRIBUTE, Accounts
from amlscore.runtime.segmented_table import SegmentedTable

log = RunLogger(__name__)

_BATCH_SIZE = 1 << 20


@dataclass(frozen=True)
class SegmentThresholds:
    """The threshold of each account. A segment is one value of the attribute.

    Attributes:
        accounts: `account`, `segment` (text or null) and `threshold`, for the bank's accounts.
        default: The threshold of a transaction that has no side in `accounts`.
    """

    accounts: pl.DataFrame
    default: float

    @classmethod
    def build(
        cls, settings: SegmentThresholdSettings, accounts: Accounts | None, default: float
    ) -> Self:
        """Match `settings.values` with the attribute, ignoring case. Others get `default`."""
        frame = accounts.frame if accounts else pl.DataFrame()
        columns = {name.removeprefix(ATTRIBUTE).lower(): name for name in frame.columns}
        if settings.by.lower() not in columns:
            raise ConfigError(
                f"alerts.thresholds.by is {settings.by!r}, which is not a column of the accounts "
                "table. Set data.accounts.path, and list the column in data.accounts.attributes."
            )
        values = frame[columns[settings.by.lower()]]
        segments = values.cast(pl.String)
        if values.dtype.is_float():
            segments = segments.str.strip_suffix(".0")
        normalized_segments = segments.str.to_lowercase()
        thresholds = {name.lower(): threshold for name, threshold in settings.values.items()}
        if unused_names := thresholds.keys() - set(normalized_segments.unique()):
            log.warning(
                "alerts.thresholds.values lists %s, which no account has as its %s.",
                ", ".join(sorted(unused_names)),
                settings.by,
            )
        account_thresholds = normalized_segments.replace_strict(
            thresholds, default=default, return_dtype=pl.Float64
        )
        return cls(frame.select("account", segment=segments, threshold=account_thresholds), default)

    @property
    def minimum(self) -> float:
        """No transaction with a lower score is flagged."""
        return min(self.default, *self.accounts["threshold"].unique())

    def get_account_threshold(self, account: pl.Expr) -> pl.Expr:
        """Return the threshold of each value of `account`; null outside the bank."""
        return account.replace_strict(
            self.accounts["account"], self.accounts["threshold"], default=None
        )

    def get_row_thresholds(self, table: SegmentedTable, rows: np.ndarray) -> np.ndarray:
        """Return the lower threshold of the two sides of each of the sorted `rows` of `table`."""
        sides = (self.get_account_threshold(pl.col(side)) for side in SIDES)
        threshold = pl.min_horizontal(sides).fill_null(self.default)
        return table.take(rows, SIDES).select(threshold).to_series().to_numpy()

    def summarize_segments(
        self, table: SegmentedTable, rows: np.ndarray, scores: np.ndarray, alerts: pl.DataFrame
    ) -> pl.DataFrame:
        """Return `segment`, `threshold`, and the counts `scored`, `flagged` and `alerts`.

        `scores` are those of the sorted `rows` of `table`. `alerts` has `alert_id` and the list
        `accounts`. A transaction or an alert counts once in the segment of each of its accounts.
        """
        counts = []
        for start in range(0, len(rows), _BATCH_SIZE):
            span = slice(start, start + _BATCH_SIZE)
            sides = table.take(rows[span], SIDES).with_columns(row=rows[span], score=scores[span])
            counts.append(
                sides.unpivot(SIDES, index=["row", "score"], value_name="account")
                .join(self.accounts, on="account")
                .unique(["row", "segment"])
                .group_by("segment", "threshold")
                .agg(scored=pl.len(), flagged=(pl.col("score") >= pl.col("threshold")).sum())
            )
        totals = pl.col("scored", "flagged").cast(pl.Int64).sum()
        alert_counts = (
            alerts.select("alert_id", account="accounts")
            .explode("account")
            .join(self.accounts, on="account")
            .group_by("segment")
            .agg(alerts=pl.n_unique("alert_id"))
        )
        return (
            pl.concat(counts)
            .group_by("segment", "threshold")
            .agg(totals)
            .join(alert_counts, on="segment", how="left", nulls_equal=True)
            .with_columns(pl.col("alerts").fill_null(0))
            .sort("segment", nulls_last=True)
        )
