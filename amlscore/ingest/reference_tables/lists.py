"""The named lists of `data.lists`, such as countries, which rules and scenarios test with IN."""

import csv

import polars as pl
import webencodings

from amlscore.core.errors import InputError
from amlscore.ingest.parsing.identifiers import KeyPart, parse_keys
from amlscore.ingest.reference_tables.reader import ReferenceColumn, read_reference_table
from amlscore.ingest.settings import DataSettings, ListSettings

_SEPARATORS = "\t;,"


def load_lists(settings: DataSettings) -> dict[str, list[str]]:
    """Return the sorted, distinct values of each list. Raises `InputError` for an empty one."""
    lists = {}
    for name, list_settings in settings.lists.items():
        key = f"data.lists.{name}"
        if list_settings.column:
            column = ReferenceColumn(list_settings.column, "text")
            frame = read_reference_table(list_settings.path, {"column": column}, settings, key)
            values = frame["column"].drop_nulls().to_list()
        else:
            values = _read_first_column(list_settings, settings, key)
        if not values:
            raise InputError(f"{list_settings.path}: the list has no values ({key}).")
        lists[name] = sorted({*values, *_normalize_ids(values, key)})
    return lists


def _normalize_ids(values: list[str], key: str) -> pl.Series:
    """Return `values` as account ids are read: an IBAN loses its spaces, for example."""
    return parse_keys([KeyPart(pl.Series(values), lambda _: key)]).drop_nulls()


def _read_first_column(list_settings: ListSettings, settings: DataSettings, key: str) -> list[str]:
    """A header needs no detection: as one more value, it matches nothing."""
    path = list_settings.path
    try:
        text, _ = webencodings.decode(path.read_bytes(), settings.format.encoding, "strict")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror} ({key}).") from None
    except UnicodeDecodeError:
        raise InputError(
            f"{path}: expected text in {settings.format.encoding} (data.format.encoding). For a "
            f"Parquet or XLSX file, set {key}.path and {key}.column."
        ) from None
    separator = next((character for character in _SEPARATORS if character in text), ",")
    records = csv.reader(text.splitlines(), delimiter=separator)
    return [value for record in records if record and (value := record[0].strip())]
