"""The file of a prepared chunk: its converted rows, sorted, with dictionaries of its own.

The column buffers are followed by `ChunkMetadata` as JSON, the length of that, and a CRC-32 of
everything before it.
"""

import mmap
import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
from pydantic import BaseModel

from amlscore.ingest.amount_totals import AmountTotals, compute_totals
from amlscore.ingest.dictionaries import create_dictionaries
from amlscore.runtime.column_file import Buffer, MappedColumn, can_store_columns, write_column_file
from amlscore.runtime.string_dictionary import NULL_CODE, StringDictionary

FILE_POSITION = "file_position"  # the index of a row in its Parquet file
_DICTIONARY_PREFIX = "dictionary:"
_UINT32 = struct.Struct("<I")
_DTYPES = {
    str(dtype): dtype
    for dtype in (
        *(pl.Int8(), pl.Int16(), pl.Int32(), pl.UInt32(), pl.UInt64(), pl.Float64()),
        *(pl.Boolean(), pl.String(), pl.Datetime("us")),
    )
}


class ChunkMetadata(BaseModel):
    row_count: int
    amounts: dict[str, Decimal]  # the sum in each currency
    first_time: int  # microseconds
    last_time: int
    columns: dict[str, tuple[str, dict[str, Buffer]]]  # the type and the buffers of each
    dictionary_columns: dict[str, str]  # for each column of codes, the column of their strings


@dataclass(frozen=True)
class PreparedChunk:
    path: Path
    metadata: ChunkMetadata

    @property
    def totals(self) -> AmountTotals:
        return AmountTotals(self.metadata.row_count, self.metadata.amounts)

    @property
    def column_names(self) -> list[str]:
        return [name for name in self.metadata.columns if not name.startswith(_DICTIONARY_PREFIX)]

    def get_column(self, name: str) -> MappedColumn:
        dtype_name, buffers = self.metadata.columns[name]
        return MappedColumn(self.path, _DTYPES[dtype_name], buffers)

    def read_values(self, name: str) -> np.ndarray:
        """Return the stored integers of the column `name`, without a copy."""
        return self.get_column(name).map_arrays()["values"]

    def read_rows(self, row_indices: np.ndarray) -> pl.DataFrame:
        """Return the rows at `row_indices`, with their strings decoded."""
        columns = {}
        for name in self.column_names:
            if dictionary_name := self.metadata.dictionary_columns.get(name):
                codes = self.read_values(name)[row_indices].astype(np.int64)
                columns[name] = self.get_column(dictionary_name).read_rows(codes - NULL_CODE)
            else:
                columns[name] = self.get_column(name).read_rows(row_indices)
        return pl.DataFrame(columns)

    def translate_codes(
        self, rows: slice, dictionaries: Mapping[str, StringDictionary]
    ) -> dict[str, np.ndarray]:
        """Return, for each encoded column, the codes of `rows` in the run's `dictionaries`."""
        translations = {}
        codes = {}
        for name, dictionary_name in self.metadata.dictionary_columns.items():
            dictionary = dictionaries[name]
            if dictionary_name not in translations:
                column = self.get_column(dictionary_name)
                strings = column.read_rows(slice(1, column.buffers["offsets"].length - 1))
                # The last element translates NULL_CODE, which is -1.
                translation = np.append(dictionary.encode_strings(strings), np.int32(NULL_CODE))
                translations[dictionary_name] = dictionary.narrow_codes(translation)
            codes[name] = translations[dictionary_name].take(self.read_values(name)[rows])
        return codes


def write_chunk(frame: pl.DataFrame, path: Path) -> PreparedChunk | None:
    """Write the sorted `frame` atomically. Return None if the format cannot hold its values."""
    dictionaries = create_dictionaries(frame.columns)
    columns = [column for column in frame if column.name not in dictionaries]
    dictionary_names: dict[StringDictionary, str] = {}
    for name, dictionary in dictionaries.items():
        codes = dictionary.narrow_codes(dictionary.encode_strings(frame[name]))
        columns.append(pl.Series(name, codes))
        dictionary_names.setdefault(dictionary, _DICTIONARY_PREFIX + name)
    for dictionary, name in dictionary_names.items():
        strings = dictionary.decode_strings(np.arange(NULL_CODE, len(dictionary)))
        columns.append(strings.alias(name))
    if not can_store_columns(columns, {}):
        return None

    partial_path = path.with_suffix(".partial")
    column_file = write_column_file(partial_path, columns, {})
    times = frame["timestamp"].to_physical()
    metadata = ChunkMetadata(
        row_count=frame.height,
        amounts=compute_totals(frame).amounts,
        first_time=times[0],
        last_time=times[-1],
        columns={
            name: (str(column.dtype), column.buffers)
            for name, column in column_file.columns.items()
        },
        dictionary_columns={name: dictionary_names[value] for name, value in dictionaries.items()},
    )
    footer = metadata.model_dump_json().encode()
    with partial_path.open("r+b", buffering=0) as file:
        file.seek(0, 2)
        file.write(footer + _UINT32.pack(len(footer)))
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            file.write(_UINT32.pack(zlib.crc32(content)))
    partial_path.replace(path)
    return PreparedChunk(path, metadata)


def read_chunk(path: Path) -> PreparedChunk | None:
    """Return the chunk at `path`, or None if the file is absent or damaged."""
    try:
        with path.open("rb") as file:
            content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        footer_end = len(content) - 2 * _UINT32.size
        footer_length, checksum = (value for (value,) in _UINT32.iter_unpack(content[footer_end:]))
        if zlib.crc32(content[: -_UINT32.size]) != checksum:
            return None
        footer = bytes(content[footer_end - footer_length : footer_end])
        return PreparedChunk(path, ChunkMetadata.model_validate_json(footer))
    except OSError, ValueError, struct.error:
        return None
