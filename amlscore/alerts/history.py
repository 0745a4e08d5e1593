"""Read access to the loaded transactions, by account and in batches of bounded size."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import polars as pl

from amlscore.alerts.parties import SIDES, PartyDirectory
from amlscore.runtime.segmented_table import SegmentedTable

TRANSACTION_SCHEMA = pl.Schema(
    {
        "transaction_id": pl.String(),
        "key": pl.UInt64(),
        "timestamp": pl.Datetime("us"),
        "sender": pl.String(),
        "receiver": pl.String(),
        "amount": pl.Float64(),
        "currency": pl.String(),
        "type": pl.String(),
        "base_amount": pl.Float64(),
        "is_near_threshold": pl.Boolean(),
    }
)
_READ_SCHEMA = pl.Schema(
    {"row": pl.Int64(), **TRANSACTION_SCHEMA}
    | {f"{side}_{name}": pl.String() for side in SIDES for name in ("party", "country")}
)
# Identifies a transaction across runs. Row indices differ between runs, and ids can be reused.
IDENTITY_COLUMNS = ("transaction_id", "timestamp")
# The amount by which transactions are matched with each other. It is never shown.
MATCHING_AMOUNT = pl.coalesce("base_amount", "amount").abs()


@dataclass(frozen=True)
class TransactionHistory:
    """The transactions that a run has loaded.

    Attributes:
        table: The transactions in time order, with a dictionary for `sender` and `receiver`.
        derived_columns: Those columns of `TRANSACTION_SCHEMA` that `table` lacks.
            `is_near_threshold` marks an amount just under a reporting threshold.
        visible_rows: The part of `table` that is read, or None for all of it.
        directory: Maps accounts to parties.
        start: The time from which `table` is complete, or None if the input has no timestamps.
        end: The time that the data has reached, which ignores stray dates.
        base_currency: The currency of `base_amount`, or None without exchange rates.
        batch_size: The number of postings to hold in memory at once.
    """

    table: SegmentedTable
    directory: PartyDirectory = field(default_factory=PartyDirectory)
    start: datetime | None = None
    end: datetime | None = None
    base_currency: str | None = None
    batch_size: int = 1_000_000
    derived_columns: Mapping[str, pl.Expr] = field(default_factory=dict)
    visible_rows: range | None = None

    @property
    def frame(self) -> pl.LazyFrame:
        """`row` (Int64), the columns of `TRANSACTION_SCHEMA`, and any `identifier:NAME` columns."""
        frame = self.table.scan().with_row_index("row")
        if self.visible_rows is not None:
            frame = frame.slice(self.visible_rows.start, len(self.visible_rows))
        return self._select_columns(frame)

    @property
    def has_timestamps(self) -> bool:
        return self.start is not None

    def read_rows(self, rows: pl.Series) -> pl.DataFrame:
        """Return the transactions with the row indices `rows`, in row order, with their parties."""
        if rows.is_empty():
            return _READ_SCHEMA.to_frame()
        selected = self._scan_rows(rows.drop_nulls().cast(pl.Int64).unique().sort().to_numpy())
        return self.directory.add_parties(selected.select("row", *TRANSACTION_SCHEMA).collect())

    def scan_side(self, side: str, accounts: pl.Series) -> pl.LazyFrame:
        """Return the rows of `frame` whose `side`, "sender" or "receiver", is in `accounts`."""
        return self._scan_rows(self.table.find_rows(side, accounts))

    def count_postings(self, parties: pl.Series) -> pl.DataFrame:
        """Return `party`, `account` and `posting_count` for each account of `parties`."""
        accounts = self.directory.list_accounts(parties)
        counts = self.scan_postings(accounts["account"]).group_by("account").len("posting_count")
        return accounts.join(counts.cast({"posting_count": pl.Int64}).collect(), on="account")

    def iterate_postings(
        self, accounts: pl.DataFrame, *columns: str | pl.Expr
    ) -> Iterator[pl.DataFrame]:
        """Yield the postings of `accounts`, a result of `count_postings`, in undefined order.

        Each batch has `account` and `columns`, selected from `scan_postings`. All postings of
        one party are in one batch.
        """
        sizes = accounts.group_by("party").agg(pl.sum("posting_count")).sort("party")
        batches = sizes.select("party", batch=pl.col("posting_count").cum_sum() // self.batch_size)
        for batch in accounts.join(batches, on="party").sort("batch").partition_by("batch"):
            yield self.scan_postings(batch["account"]).select("account", *columns).collect()

    def scan_postings(self, accounts: pl.Series) -> pl.LazyFrame:
        """Return one row for each side of a transaction that is one of `accounts`.

        The columns are `row`, those of `TRANSACTION_SCHEMA`, `account`, `other_account` and
        `is_outgoing`.
        """
        return pl.concat(
            self.scan_side(side, accounts).select(
                "row",
                *TRANSACTION_SCHEMA,
                account=side,
                other_account=other_side,
                is_outgoing=pl.lit(side == "sender"),
            )
            for side, other_side in (SIDES, SIDES[::-1])
        )

    def _scan_rows(self, row_indices: np.ndarray) -> pl.LazyFrame:
        """Return the visible ones of the sorted `row_indices`. No other row is read."""
        visible = range(len(self.table)) if self.visible_rows is None else self.visible_rows
        start, stop = row_indices.searchsorted([visible.start, visible.stop])
        return self._select_columns(self.table.scan_rows(row_indices[start:stop], "row"))

    def _select_columns(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        return frame.select(
            pl.col("row").cast(pl.Int64),
            *(
                self.derived_columns.get(name, pl.col(name)).cast(dtype).alias(name)
                for name, dtype in TRANSACTION_SCHEMA.items()
            ),
            pl.selectors.starts_with("identifier:"),
        )
