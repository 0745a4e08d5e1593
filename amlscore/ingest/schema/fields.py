"""The names of the canonical fields, and of the raw columns that hold their unparsed values."""

import polars as pl

from amlscore.ingest.settings import ColumnSettings

IDENTIFIER = "identifier:"  # prefix of the fields of data.identifiers
CORE_FIELDS = ("timestamp", "sender", "receiver", "amount")
LEDGER_FIELDS = ("account", "counterparty", "direction")
LABEL_FIELDS = ("label", "known_at", "case_id", "typology")
PARTY_FIELDS = frozenset({"sender", "receiver", "account"})


def get_config_key(field: str) -> str:
    """Return the config key that names the columns of `field`."""
    if field in ColumnSettings.model_fields:
        return f"data.columns.{field}"
    return "data.identifiers"


def format_part_name(field: str, part_index: int) -> str:
    """Return the raw column name for the `part_index`-th source column of `field`."""
    return f"{field}:{part_index}"


def get_field_parts(raw_frame: pl.DataFrame, field: str) -> list[pl.Series]:
    """Return the columns of `raw_frame` that hold `field`, in order. A key may have several."""
    return [raw_frame[name] for name in raw_frame.columns if name.rpartition(":")[0] == field]
