"""Creates the source for each file. The format is detected from the content, not the name."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import polars as pl

from amlscore.core.errors import InputError
from amlscore.ingest.settings import FormatSettings
from amlscore.ingest.sources.archives import FileReference, list_members
from amlscore.ingest.sources.base import Source, build_empty_file_error
from amlscore.ingest.sources.csv_source import CsvSource
from amlscore.ingest.sources.discovery import parse_partition_values
from amlscore.ingest.sources.parquet_source import ParquetSource, find_int96_columns, read_schema
lazy from amlscore.ingest.sources.excel_source import ExcelSource, open_workbook

_PARQUET_MAGIC = b"PAR1"
_ZIP_MAGIC = b"PK\x03\x04"
_WORKBOOK_MAGICS = (_ZIP_MAGIC, b"\xd0\xcf\x11\xe0")
_UNSUPPORTED_COMPRESSIONS = {
    b"BZh9": "bzip2",
    b"\xfd7zX": "xz",
    b"(\xb5/\xfd": "zstd",
    b"7z\xbc\xaf": "7-Zip",
}


class _ParquetLayout(NamedTuple):
    """What Parquet files must have in common to be read in one scan."""

    schema: pl.Schema
    partition_names: list[str]
    utc_columns: frozenset[str]


def open_sources(
    paths: Sequence[Path], settings: FormatSettings, expected_names: Iterable[str]
) -> list[Source]:
    """Return the sources for `paths`, in order. A header is recognized by `expected_names`."""
    names = frozenset(expected_names)
    sources: list[Source] = []
    for layout, group in groupby(paths, key=lambda path: _read_parquet_layout(path, settings)):
        if layout is None:
            files = [*_list_files_in(path) for path in group]
            sources += [_open_untyped_source(file, settings, names) for file in files]
        else:
            sources.append(ParquetSource(list(group), layout.schema, layout.utc_columns))
    for source in sources:
        source.null_values = settings.null_values
    return sources


def list_sheet_names(path: Path) -> list[str]:
    """Return the sheets of the workbook at `path`, or an empty list if it has another format."""
    file = _list_files_in(path)[0]
    if file.member or _read_magic_bytes(file) not in _WORKBOOK_MAGICS:
        return []
    with open_workbook(path, file.read_bytes()) as workbook:
        return workbook.sheet_names


def _list_files_in(path: Path) -> list[FileReference]:
    file = FileReference(path)
    return list_members(path) if _read_magic_bytes(file) == _ZIP_MAGIC else [file]


def _read_magic_bytes(file: FileReference) -> bytes:
    magic = file.read_bytes(4)
    if not magic:
        raise build_empty_file_error(file.display_path)
    return magic


def _read_parquet_layout(path: Path, settings: FormatSettings) -> _ParquetLayout | None:
    if (
        _read_magic_bytes(FileReference(path)) != _PARQUET_MAGIC
        and path.suffix.lower() != ".parquet"
    ):
        return None
    schema = read_schema(path)
    utc_columns = find_int96_columns(path, schema) if settings.time_zone else frozenset()
    return _ParquetLayout(schema, list(parse_partition_values(path)), utc_columns)


def _open_untyped_source(
    file: FileReference, settings: FormatSettings, expected_names: frozenset[str]
) -> Source:
    magic = _read_magic_bytes(file)
    if compression := _UNSUPPORTED_COMPRESSIONS.get(magic):
        raise InputError(
            f"{file.display_path}: {compression} compression is not supported. Decompress the "
            "file, or use gzip or zip."
        )
    if magic == _PARQUET_MAGIC:
        raise InputError(f"{file.display_path}: Parquet cannot be read in an archive. Extract it.")
    source_type = ExcelSource if magic in _WORKBOOK_MAGICS else CsvSource
    source = source_type(file, settings, expected_names)
    source.storage_paths = [file.path]
    return source
