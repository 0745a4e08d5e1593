"""The input's own values for each transaction, under the names that rules and scenarios use."""

from collections.abc import Collection, Mapping
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.features.catalog.feature import SIDES, slugify
from amlscore.ingest.reference_tables.accounts import ATTRIBUTE, Accounts
from amlscore.ingest.schema.fields import IDENTIFIER
from amlscore.ingest.transactions import Transactions

# The table has these columns even if the files do not. They are then all null.
_OPTIONAL_FIELDS = ("timestamp", "sender", "receiver", "amount", "base_amount", "currency", "type")
_FIRST_BATCH_SIZE = 1_000
_SAMPLE_SIZE = 200_000
_MIN_EXPECTED_VALUE_COUNT = 20


class ColumnKind(Enum):
    TABLE = auto()
    EXTRA = auto()
    ACCOUNT = auto()
    CROSS_BORDER = auto()


class ColumnSource(NamedTuple):
    kind: ColumnKind
    column: str  # in the transaction table, the extra features or the accounts table
    side: str = ""  # for an account column: "sender" or "receiver"


class DataColumns:
    """Reads exact values, never the model's encoding: no category codes and no float32.

    `primary_sources` are the columns of the transaction files. `secondary_sources` are the
    parties' columns and the feature-style names of extra columns; a feature of the same name
    takes precedence over those. `text_extras` names extra columns to read as text even if every
    value in these files is a number.
    """

    def __init__(
        self,
        transactions: Transactions,
        accounts: Accounts | None,
        text_extras: Collection[str] = (),
    ) -> None:
        self.transactions = transactions
        self.accounts = accounts
        self._text_extras = text_extras
        self.primary_sources = _find_primary_sources(transactions)
        self.secondary_sources = _find_secondary_sources(transactions, accounts)

    def read_columns(
        self, sources: Mapping[str, ColumnSource], row_indices: np.ndarray
    ) -> pl.DataFrame:
        """Return one column for each name in `sources`, at the sorted `row_indices`."""
        extra_names = list({s.column for s in sources.values() if s.kind is ColumnKind.EXTRA})
        is_text = self.transactions.is_text_extra
        text_names = [name for name in extra_names if name in self._text_extras or is_text(name)]
        extras = self.transactions.read_extras(extra_names, row_indices, text_names, exact=True)
        columns = {}
        for name, source in sources.items():
            match source.kind:
                case ColumnKind.TABLE:
                    columns[name] = self._read_table_column(source.column, row_indices)
                case ColumnKind.EXTRA:
                    columns[name] = extras[source.column]
                case ColumnKind.ACCOUNT:
                    columns[name] = self._read_party_column(source.column, source.side, row_indices)
                case ColumnKind.CROSS_BORDER:
                    sender_country, receiver_country = (
                        self._read_party_column("country", side, row_indices).str.to_lowercase()
                        for side in SIDES
                    )
                    columns[name] = (sender_country != receiver_country).cast(pl.Int64)
        return pl.DataFrame(columns)

    def find_blank_columns(
        self, sources: Mapping[str, ColumnSource], row_indices: np.ndarray
    ) -> set[str]:
        """Return the names in `sources` that have no value at `row_indices`, although expected.

        A column that the rest of the input fills only rarely, such as a flag, is not returned.
        """
        blank_sources = dict(sources)
        start = 0
        batch_size = _FIRST_BATCH_SIZE
        while blank_sources and start < len(row_indices):
            batch = self.read_columns(blank_sources, row_indices[start : start + batch_size])
            blank_sources = {c.name: sources[c.name] for c in batch if not c.count()}
            start += batch_size
            batch_size = _SAMPLE_SIZE
        if not blank_sources:
            return set()
        row_count = len(self.transactions.table)
        sample_rows = np.arange(0, row_count, row_count // _SAMPLE_SIZE + 1)
        return {
            column.name
            for column in self.read_columns(blank_sources, sample_rows)
            if not 0 < column.count() / len(column) * len(row_indices) < _MIN_EXPECTED_VALUE_COUNT
        }

    def _read_table_column(self, column: str, row_indices: np.ndarray) -> pl.Series:
        return self.transactions.table.take(row_indices, [column]).to_series()

    def _read_party_column(self, column: str, side: str, row_indices: np.ndarray) -> pl.Series:
        assert self.accounts is not None
        parties = self._read_table_column(side, row_indices).to_frame("account")
        values = self.accounts.frame["account", column]
        return parties.join(values, on="account", how="left", maintain_order="left")[column]


def get_account_columns(accounts: Accounts | None) -> dict[str, str]:
    """Map the suffix of a name such as `sender_country` to its column in the accounts table."""
    columns: dict[str, str] = {}
    for column in accounts.frame.drop("account").columns if accounts else ():
        columns.setdefault(slugify(column.removeprefix(ATTRIBUTE)), column)
    return columns


def _find_primary_sources(transactions: Transactions) -> dict[str, ColumnSource]:
    sources = {name: ColumnSource(ColumnKind.EXTRA, name) for name in transactions.extra_names}
    for column in transactions.table.read(stop=0).columns:
        if column.startswith(IDENTIFIER):
            sources[column.removeprefix(IDENTIFIER)] = ColumnSource(ColumnKind.TABLE, column)
    for field in ("transaction_id", *transactions.fields.intersection(_OPTIONAL_FIELDS)):
        sources[field] = ColumnSource(ColumnKind.TABLE, field)
    return sources


def _find_secondary_sources(
    transactions: Transactions, accounts: Accounts | None
) -> dict[str, ColumnSource]:
    sources: dict[str, ColumnSource] = {}
    account_columns = get_account_columns(accounts)
    for side in transactions.fields.intersection(SIDES):
        for suffix, column in account_columns.items():
            sources[f"{side}_{suffix}"] = ColumnSource(ColumnKind.ACCOUNT, column, side)
    if sources.keys() >= {"sender_country", "receiver_country"}:
        sources["cross_border"] = ColumnSource(ColumnKind.CROSS_BORDER, "country")
    for field in transactions.fields.intersection(("type", "currency")):
        sources[f"{field}_code"] = ColumnSource(ColumnKind.TABLE, field)
    for name in transactions.extra_names:
        sources.setdefault(slugify(name), ColumnSource(ColumnKind.EXTRA, name))
    return sources
