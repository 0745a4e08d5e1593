"""The optional table of accounts: their customers, countries and attributes."""

import gzip
import zlib
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from amlscore.core.errors import InputError
from amlscore.ingest.reference_tables.reader import ReferenceColumn, read_reference_table
from amlscore.ingest.settings import DataSettings
from amlscore.ingest.sources.discovery import list_files
from amlscore.runtime.workspace import Workspace, estimate_frame_bytes

ATTRIBUTE = "attribute:"

# Peak memory while the table is read, converted and sorted.
_PEAK_BYTES_PER_ROW = 80
_PEAK_BYTES_PER_CELL = 45
_SAMPLE_BYTES = 1 << 22


@dataclass(frozen=True)
class Accounts:
    """`frame` has one row for each account, and is sorted by `account`."""

    frame: pl.DataFrame

    @property
    def has_customers(self) -> bool:
        return "customer" in self.frame.columns


def load_accounts(settings: DataSettings, workspace: Workspace | None = None) -> Accounts | None:
    """Read `settings.accounts`. With a `workspace`, the table counts against its memory limit."""
    table = settings.accounts
    if table is None:
        return None
    names = table.columns
    columns = {
        "account": ReferenceColumn(names.account, "key"),
        "customer": ReferenceColumn(
            names.customer, "key", required=names.customer != ("customer",)
        ),
        "country": ReferenceColumn(names.country, "text", required=names.country != ("country",)),
    }
    columns |= {f"{ATTRIBUTE}{name}": ReferenceColumn(name, "feature") for name in table.attributes}
    hint = "list only the accounts that have transactions"
    if workspace:
        row_count = sum(map(_estimate_row_count, list_files([table.path], "data.accounts.path")))
        peak_bytes = row_count * (_PEAK_BYTES_PER_ROW + _PEAK_BYTES_PER_CELL * len(columns))
        description = f"Reading about {row_count:,} accounts from {table.path}"
        workspace.budget.check_allocation(peak_bytes, description, hint)
    frame = read_reference_table(table.path, columns, settings, "data.accounts")
    frame = frame.drop_nulls("account")
    if frame.is_empty():
        raise InputError(f"{table.path}: the table has no accounts. Check data.accounts.path.")
    if "country" in frame.columns:
        frame = frame.with_columns(_unify_variants(frame["country"]))
    frame = frame.sort("account", "line")
    if (frame["account"] == frame["account"].shift()).any():
        frame = frame.unique(pl.exclude("line"), keep="first", maintain_order=True)
        if (repeated := frame.filter(pl.col("account").is_duplicated())).height:
            raise InputError(
                f"{table.path}: lines {repeated['line'][0]} and {repeated['line'][1]} describe one "
                "account differently. Keep one line for each account (for a joint account, that "
                "of its main holder), or complete the key in data.accounts.columns.account."
            )
    if workspace:
        description = f"Holding the {frame.height:,} accounts of {table.path}"
        workspace.budget.reserve_bytes(
            "accounts table", estimate_frame_bytes(frame), description, hint
        )
    return Accounts(frame.drop("line"))


def _unify_variants(values: pl.Series) -> pl.Series:
    """Replace `values` that differ only in case or a final period with the most frequent."""
    counts = values.alias("value").drop_nulls().value_counts()
    counts = counts.sort("count", "value", descending=[True, False])
    key = pl.col("value").str.to_uppercase().str.strip_suffix(".")
    return values.replace(counts["value"], counts.select(pl.first("value").over(key)).to_series())


def _estimate_row_count(path: Path) -> int:
    """Return the count from Parquet's metadata, or extrapolate from a text file's first lines.

    An unreadable file counts as empty here, since the reader reports it.
    """
    try:
        with path.open("rb") as file:
            if file.peek().startswith(b"PAR1"):
                return pl.scan_parquet(path, glob=False).select(pl.len()).collect().item()
            stream = gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file
            line_count = stream.read(_SAMPLE_BYTES).count(b"\n")
            return line_count * path.stat().st_size // max(file.tell(), 1)
    except OSError, EOFError, zlib.error, pl.exceptions.PolarsError:
        return 0
