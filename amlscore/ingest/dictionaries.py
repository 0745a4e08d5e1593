"""The columns of the canonical table that are dictionary-encoded."""

from collections.abc import Iterable

from amlscore.ingest.schema.fields import IDENTIFIER
from amlscore.runtime.string_dictionary import StringDictionary


def create_dictionaries(column_names: Iterable[str]) -> dict[str, StringDictionary]:
    """Return an empty dictionary for each repetitive column. Senders and receivers share one."""
    identifiers = [name for name in column_names if name.startswith(IDENTIFIER)]
    dictionaries = {name: StringDictionary() for name in ("currency", "type", *identifiers)}
    accounts = StringDictionary()
    return dictionaries | {"sender": accounts, "receiver": accounts}
