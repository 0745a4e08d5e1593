"""Maps the columns of each source to the canonical fields and the extra features."""

import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import polars as pl

from amlscore.core.errors import ConfigError, InputError
from amlscore.ingest.schema.column_aliases import match_column_aliases
from amlscore.ingest.schema.fields import (
    CORE_FIELDS,
    IDENTIFIER,
    LABEL_FIELDS,
    LEDGER_FIELDS,
    PARTY_FIELDS,
    format_part_name,
    get_config_key,
)
from amlscore.ingest.schema.header import Header, normalize_column_name
from amlscore.ingest.settings import ColumnSettings, DataSettings
from amlscore.ingest.sources.base import POSITION, Source
from amlscore.ingest.sources.parquet_source import ParquetSource

_MAX_LISTED_COLUMNS = 25
_EXTRA_FEATURES_KEY = "data.extra_features"


class ColumnMapping:
    """The columns of `source` for each field of `configured_names` that it has completely."""

    def __init__(self, source: Source, configured_names: Mapping[str, Sequence[str]]) -> None:
        self.source = source
        self.columns: dict[str, list[str]] = {}
        all_matches: list[list[str]] = []
        for field, names in configured_names.items():
            matches = [source.header.find_columns(name) for name in names]
            if matches and all(matches):
                self.columns[field] = [columns[0] for columns in matches]
                all_matches += matches
        self._mapped_columns = list(dict.fromkeys(*names for names in self.columns.values()))
        # Further columns that match a configured name. They are an error only if they differ.
        self._duplicate_columns = {
            duplicate: columns[0]
            for columns in all_matches
            for duplicate in columns[1:]
            if duplicate not in self._mapped_columns
        }
        self.required_columns = [*self._mapped_columns, *self._duplicate_columns]

    def select_parts(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return POSITION and the mapped columns of `frame`, named by `format_part_name`."""
        for duplicate, name in self._duplicate_columns.items():
            if not frame[duplicate].equals(frame[name]):
                raise InputError(
                    f"{self.source.paths[0]}: several columns are called {name!r}, and they "
                    f"differ. In the config, write '{name}#1' for the first or '{name}#2' for the "
                    "second."
                )
        parts = [
            frame[name].alias(format_part_name(field, index))
            for field, names in self.columns.items()
            for index, name in enumerate(names)
        ]
        return pl.DataFrame([*parts, frame[POSITION]])

    def format_missing_column(self, field: str, names: Sequence[str], config_key: str) -> str:
        """Return a message on the first of `names` that the source lacks, with a suggestion."""
        name = next(name for name in names if not self.source.header.find_columns(name))
        message = f"{self.source.paths[0]}: there is no column {name!r} ({config_key})."
        if suggestion := self.suggest_column(field, name):
            return f"{message} Did you mean {suggestion!r}?"
        return message

    def suggest_column(self, field: str, name: str) -> str | None:
        """Return an unmapped column that is an alias of `field`, or is similar to `name`."""
        unmapped = [
            other for other in self.source.header.names if other not in self._mapped_columns
        ]
        if aliases := match_column_aliases(field, unmapped):
            return aliases[0]
        return Header(unmapped).find_closest_name(name)

    def format_available_columns(self) -> str:
        """Return a sentence that lists the source's columns, unless they may be customer data."""
        names = self.source.header.names
        if len(names) == 1:
            return "The file has a single column. If that is wrong, set data.format.separator."
        if not self.columns and not isinstance(self.source, ParquetSource):
            return (
                "None of the expected names is in the file: check that it has a header line, or "
                "list its columns in data.format.column_names."
            )
        text = ", ".join(name[:40] for name in names[:_MAX_LISTED_COLUMNS])
        if len(names) > _MAX_LISTED_COLUMNS:
            text += f" and {len(names) - _MAX_LISTED_COLUMNS:,} more"
        return f"The columns are: {text}."


@dataclass(frozen=True)
class SchemaMapping:
    """The column mappings of all sources of a run."""

    column_mappings: list[ColumnMapping]  # one for each source
    fields: frozenset[str]  # those that at least one source has
    extra_names: list[str]
    warnings: list[str]

    def find_missing_column(self, source_index: int, names: Collection[str]) -> str | None:
        """Describe a column among `names` that other sources have and this one lacks.

        `names` are fields, identifiers and extra features. They are compared normalized.
        """
        mapping = self.column_mappings[source_index]
        required = {normalize_column_name(name.removeprefix(IDENTIFIER)) for name in names}
        for field in sorted(self.fields - mapping.columns.keys() - set(LABEL_FIELDS)):
            if normalize_column_name(field.removeprefix(IDENTIFIER)) in required:
                columns = next(
                    other.columns[field] for other in self.column_mappings if field in other.columns
                )
                return mapping.format_missing_column(field, columns, get_config_key(field))
        for name in self.extra_names:
            is_required = normalize_column_name(name) in required
            if is_required and not mapping.source.header.find_columns(name):
                return mapping.format_missing_column("", [name], _EXTRA_FEATURES_KEY)
        return None


def list_expected_names(settings: DataSettings) -> list[str]:
    """Return the column names in `settings`, by which a header is recognized."""
    configured_names = _get_configured_names(settings, with_labels=True)
    return [*chain.from_iterable(configured_names.values()), *settings.extra_features]


def build_schema_mapping(
    sources: Sequence[Source], settings: DataSettings, *, with_labels: bool
) -> SchemaMapping:
    """Map the columns of `sources`. The label fields are ignored unless `with_labels` is true.

    Raises InputError with all missing columns of the first source that lacks a required one.
    """
    configured_names = _get_configured_names(settings, with_labels=with_labels)
    mappings = [ColumnMapping(source, configured_names) for source in sources]
    fields = frozenset(*mapping.columns for mapping in mappings)
    required_fields = _find_required_fields(settings, mappings[0], fields)
    warnings: dict[str, str] = {}
    for mapping in mappings:
        errors = []
        for field, names in configured_names.items():
            if field in mapping.columns:
                continue
            if field in required_fields:
                message = mapping.format_missing_column(field, names, get_config_key(field))
                is_default = field in CORE_FIELDS and not settings.columns.is_named(field)
                if is_default and field not in fields:
                    message += f" Name it there, or write `{field}: null` if there is none."
                errors.append(message)
            elif field in fields and field not in LABEL_FIELDS and field not in warnings:
                message = mapping.format_missing_column(field, names, get_config_key(field))
                warnings[field] = f"{message} It is treated as blank."
        if errors:
            raise InputError("\n".join([*errors, mapping.format_available_columns()]))
    if not fields & PARTY_FIELDS and "sender" in configured_names:
        warnings["sender"] = (
            "The files have no sender or receiver column, so there are no account features. "
            "Name them in data.columns, or write `sender: null` and `receiver: null`."
        )
    distinct_mappings = list({tuple(m.source.header.names): m for m in mappings}.values())
    extra_names = _resolve_extra_names(distinct_mappings, settings)
    extra_warnings = _validate_extra_columns(distinct_mappings, extra_names)
    return SchemaMapping(mappings, fields, extra_names, [*warnings.values(), *extra_warnings])


def match_globs(patterns: Iterable[str], header: Header) -> list[str]:
    """Return the named columns of `header` that match one of the glob `patterns`, in any case."""

    def normalize_text(text: str) -> str:
        return re.sub(r"\s+", "_", text.strip().casefold())

    regex = re.compile("|".join(fnmatch.translate(normalize_text(glob)) for glob in patterns))
    return [name for name in header.names if regex.match(normalize_text(name)) and name[0] != "#"]


def _get_configured_names(
    settings: DataSettings, *, with_labels: bool
) -> dict[str, tuple[str, ...]]:
    ignored_fields: set[str] = set()
    if not with_labels:
        ignored_fields.update(LABEL_FIELDS)
    if settings.columns.account:
        ignored_fields.update(("sender", "receiver"))
    fields = {
        field: names for field, names in settings.columns if names and field not in ignored_fields
    }
    return fields | {f"{IDENTIFIER}{name}": (name,) for name in settings.identifiers}


def _find_required_fields(
    settings: DataSettings, first_mapping: ColumnMapping, present_fields: frozenset[str]
) -> set[str]:
    """Return the fields that every source must have. Some source has `present_fields`."""
    required = {*CORE_FIELDS, *LEDGER_FIELDS} | (present_fields & {"transaction_id"})
    named = {field for field in ColumnSettings.model_fields if settings.columns.is_named(field)}
    named |= {f"{IDENTIFIER}{name}" for name in settings.identifiers}
    if settings.extra_features and not present_fields & PARTY_FIELDS:
        # A table of precomputed features needs no core field, unless one appears to be misnamed.
        features = match_globs(settings.extra_features, first_mapping.source.header)
        for field in set(CORE_FIELDS) - present_fields - named:
            if first_mapping.suggest_column(field, field) in (None, *features):
                required.remove(field)
    if settings.rates:
        required.add("currency")
    return required | (named - present_fields)


def _resolve_extra_names(mappings: Sequence[ColumnMapping], settings: DataSettings) -> list[str]:
    """The matches of a glob are sorted by name, so the order of the columns has no effect."""
    configured_names = _get_configured_names(settings, with_labels=True)
    label_names = {
        normalize_column_name(name)
        for field in LABEL_FIELDS
        for name in configured_names.get(field, ())
    }
    mapped_names = set(map(normalize_column_name, chain.from_iterable(configured_names.values())))
    headers = [mapping.source.header for mapping in mappings]
    extra_names: dict[str, str] = {}
    for pattern in settings.extra_features:
        if normalize_column_name(pattern) in label_names:
            raise ConfigError(
                f"{_EXTRA_FEATURES_KEY}: {pattern!r} is a label column, and cannot be a feature."
            )
        if any(header.find_columns(pattern) for header in headers):
            extra_names.setdefault(normalize_column_name(pattern), pattern)
            continue
        matches = {
            name.strip()
            for header in headers
            for name in match_globs([pattern], header)
            if normalize_column_name(name) not in mapped_names
        }
        if not matches:
            message = mappings[0].format_missing_column("", [pattern], _EXTRA_FEATURES_KEY)
            raise InputError(f"{message}\n{mappings[0].format_available_columns()}")
        for name in sorted(matches, key=lambda name: (normalize_column_name(name), name)):
            extra_names.setdefault(normalize_column_name(name), name)
    return list(extra_names.values())


def _validate_extra_columns(mappings: Sequence[ColumnMapping], names: list[str]) -> list[str]:
    """Raise InputError for an ambiguous name. Return a warning on the first missing column."""
    warnings: list[str] = []
    for mapping in mappings:
        for name in names:
            matches = mapping.source.header.find_columns(name)
            if len(matches) > 1:
                raise InputError(
                    f"{mapping.source.paths[0]}: several columns are called {name!r}. In "
                    f"{_EXTRA_FEATURES_KEY}, write '{name}#1' for the first or '{name}#2' for the "
                    "second."
                )
            if not matches and not warnings:
                message = mapping.format_missing_column("", [name], _EXTRA_FEATURES_KEY)
                warnings.append(f"{message} It is treated as blank.")
    return warnings
