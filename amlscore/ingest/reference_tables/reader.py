"""Reads a reference table, such as accounts, exchange rates or cases, into memory."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import polars as pl

from amlscore.core.errors import InputError
from amlscore.core.warning_collector import RunLogger
from amlscore.ingest.extra_features.type_inference import ColumnTypeStats, parse_feature
from amlscore.ingest.parsing.base import LocationFormatter, find_unparsed
from amlscore.ingest.parsing.currencies import parse_currencies
from amlscore.ingest.parsing.format_inference import AmbiguousFormatError, FormatInference
from amlscore.ingest.parsing.identifiers import KeyPart, parse_keys
from amlscore.ingest.parsing.labels import parse_labels, reject_unknown_labels
from amlscore.ingest.parsing.numbers import parse_numbers
from amlscore.ingest.parsing.strings import normalize_characters, parse_strings
from amlscore.ingest.parsing.timestamps import parse_timestamps
from amlscore.ingest.schema.column_mapping import ColumnMapping
from amlscore.ingest.schema.fields import get_field_parts
from amlscore.ingest.settings import DataSettings
from amlscore.ingest.sources.base import POSITION, Source
from amlscore.ingest.sources.discovery import list_files
from amlscore.ingest.sources.factory import open_sources
from amlscore.ingest.sources.parquet_source import ParquetSource

log = RunLogger(__name__)

type ColumnKind = Literal["key", "text", "currency", "number", "time", "flag", "feature"]
_UNLIMITED_BATCH_SIZE = 2**31
_TEXT_NULL_VALUES = ["", "NULL", "null", r"\N"]  # NA is a country


class ReferenceColumn(NamedTuple):
    names: str | Sequence[str]  # in the file; a key or a time may have several
    kind: ColumnKind
    required: bool = True


def read_reference_table(
    path: Path,
    columns: Mapping[str, ReferenceColumn],
    settings: DataSettings,
    key: str,
    *,
    sheet: str | None = None,
) -> pl.DataFrame:
    """Return the `columns` that the files under `path` have, and the `line` of each row.

    The result's names are the keys of `columns`. `key` is the config key that error messages name
    for a missing column. In a workbook, `sheet` is read, or else the sheet that has the columns.
    An invalid value raises InputError.
    """
    configured_names = {
        field: [column.names] if isinstance(column.names, str) else column.names
        for field, column in columns.items()
    }
    expected_names = [*names for names in configured_names.values()]
    files = []
    for source in open_reference_sources(path, settings, expected_names, sheet):
        mapping = ColumnMapping(source, configured_names)
        errors = [
            mapping.format_missing_column(field, names, key)
            for field, names in configured_names.items()
            if columns[field].required and names and field not in mapping.columns
        ]
        if errors:
            raise InputError("\n".join([*errors, mapping.format_available_columns()]))
        files.append(_RawTable(mapping))
    return _ReferenceParser(files, columns, settings).parse_tables()


def open_reference_sources(
    path: Path, settings: DataSettings, expected_names: Sequence[str], sheet: str | None = None
) -> list[Source]:
    """Open the files under `path`, whose header is recognized by `expected_names`."""
    # data.format.sheet and column_names apply to the transactions only.
    format_settings = settings.format.model_copy(update={"sheet": sheet, "column_names": ()})
    paths = list_files([path], "the path in the config")
    return open_sources(paths, format_settings, expected_names)


class _RawTable:
    """The unparsed values of all rows of one source."""

    def __init__(self, mapping: ColumnMapping) -> None:
        self.source = mapping.source
        self.columns = mapping.columns
        frames = []
        for batch in self.source.iter_batches(mapping.required_columns, _UNLIMITED_BATCH_SIZE):
            if batch.malformed_lines:
                line = batch.malformed_lines[0]
                location = self.source.format_location(line.position)
                raise InputError(f"{location}: {line.reason}. Correct or remove the line.")
            frames.append(batch.frame)
        schema = {**dict.fromkeys(mapping.required_columns, pl.String), POSITION: pl.Int64}
        self.frame = mapping.select_parts(pl.concat(frames or [pl.DataFrame(schema=schema)]))
        positions = self.frame[POSITION].to_numpy()
        self.line_numbers = self.source.locate_positions(positions).line_numbers

    def format_location(self, column: str, index: int) -> str:
        position = self.frame[POSITION][index] if self.frame.height else 0
        return f"{self.source.format_location(position)}, column {column!r}"


class _ReferenceParser:
    def __init__(
        self,
        tables: Sequence[_RawTable],
        columns: Mapping[str, ReferenceColumn],
        settings: DataSettings,
    ) -> None:
        self._tables = tables
        self._columns = columns
        self._settings = settings
        self._inference = FormatInference(settings.format)
        self._feature_dtypes = {
            field: self._infer_dtype(field)
            for field, column in columns.items()
            if column.kind == "feature"
        }

    def parse_tables(self) -> pl.DataFrame:
        try:
            frames = list(map(self._parse_table, self._tables))
        except AmbiguousFormatError:
            for table in self._tables:  # any column of any file may resolve the format
                for field in table.columns:
                    with suppress(AmbiguousFormatError):
                        self._parse_field(table, field)
            frames = list(map(self._parse_table, self._tables))
        return pl.concat(frames, how="diagonal_relaxed")

    def _parse_table(self, table: _RawTable) -> pl.DataFrame:
        columns = {field: self._parse_field(table, field) for field in table.columns}
        return pl.DataFrame(columns | {"line": table.line_numbers})

    def _parse_field(self, table: _RawTable, field: str) -> pl.Series:
        names = table.columns[field]
        parts = get_field_parts(table.frame, field)
        locate = partial(table.format_location, names[0])
        decimal_mark = self._inference.decimal_mark
        match self._columns[field].kind:
            case "key":
                key_parts = [
                    KeyPart(
                        values=part,
                        locate=partial(table.format_location, name),
                        is_literal=self._inference.is_text_column(name),
                        null_values=self._settings.format.null_values,
                    )
                    for name, part in zip(names, parts, strict=True)
                ]
                return parse_keys(key_parts)
            case "feature":
                return parse_feature(parts[0], self._feature_dtypes[field], decimal_mark, locate)
            case "text":
                return normalize_characters(parse_strings(parts[0], locate, _TEXT_NULL_VALUES))
            case "currency":
                return parse_currencies(parts[0], locate)
            case "flag":
                labels = parse_labels(parts[0], self._settings.values, locate)
                reject_unknown_labels(labels.is_unknown, self._settings.values, locate)
                return labels.values
            case "time":
                values = parse_timestamps(parts, self._inference, locate)
                _reject_unparsed(values, parts[0], locate, "a date or time", "date_order")
                return values
            case "number":
                values = parse_numbers(parts[0], decimal_mark, locate)
                _reject_unparsed(values, parts[0], locate, "a number", "decimal_mark")
                return values

    def _infer_dtype(self, field: str) -> pl.DataType:
        stats = ColumnTypeStats()
        for table in self._tables:
            if field not in table.columns:
                continue
            name = table.columns[field][0]
            if self._inference.is_text_column(name):
                return pl.String()
            values = get_field_parts(table.frame, field)[0]
            locate = partial(table.format_location, name)
            if isinstance(table.source, ParquetSource):
                stats.record_dtype(values.dtype, locate)
            else:
                stats.record_values(values, locate)
        if warning := stats.format_warning():
            log.warning("%s", warning)
        return pl.String() if stats.is_categorical else stats.exact_dtype


def _reject_unparsed(
    values: pl.Series, raw_values: pl.Series, locate: LocationFormatter, expected: str, option: str
) -> None:
    indices = find_unparsed(values, parse_strings(raw_values, locate))
    if len(indices):
        raise InputError(
            f"{locate(indices[0])}: the value is not {expected}. Correct it, or leave it blank. "
            f"If data.format.{option} is set, it applies to this file too."
        )
