"""A file format with random access: uncompressed column buffers that are memory-mapped.

Reading a few scattered rows of a Parquet or Arrow file costs nearly as much as reading all of them.
Here it costs time proportional to the rows read, and a range of a numeric column is not copied. A
mapping lasts only as long as the arrays read from it, so the file adds little to resident memory.
"""

import mmap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.core.thread_pool import parallel_map
from amlscore.runtime.string_dictionary import StringDictionary

_ALIGNMENT = 64  # bytes
_TERMINATOR = "\0"  # follows each string that is not dictionary-encoded
_NON_NUMERIC_DTYPES = (pl.String(), pl.Boolean(), pl.Date(), pl.Datetime("us"))

type RowSelector = slice | np.ndarray  # a slice with explicit bounds, or row indices
# The arrays of a column, by role. A fixed-width column has "values", and a String column has
# "bytes" and "offsets". A column with nulls also has "is_valid".
type ColumnArrays = dict[str, np.ndarray]


class Buffer(NamedTuple):
    byte_offset: int
    length: int
    dtype: str


@dataclass(frozen=True)
class MappedColumn:
    path: Path
    dtype: pl.DataType
    buffers: dict[str, Buffer]  # by role
    dictionary: StringDictionary | None = None  # if it is set, the values are its codes

    def map_arrays(self) -> ColumnArrays:
        with self.path.open("rb", buffering=0) as file:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)
        return {
            role: np.frombuffer(mapping, buffer.dtype, buffer.length, buffer.byte_offset)
            for role, buffer in self.buffers.items()
        }

    def read_rows(self, rows: RowSelector) -> pl.Series:
        arrays = self.map_arrays()
        if self.dictionary is not None:
            return self.dictionary.decode_strings(arrays["values"][rows])
        if "bytes" in arrays:
            column = _read_strings(arrays["bytes"], arrays["offsets"], rows)
        else:
            column = pl.Series(arrays["values"][rows])
            column = column if column.dtype == self.dtype else column.cast(self.dtype)
        if "is_valid" in arrays:
            return column.zip_with(pl.Series(arrays["is_valid"][rows]), column.clear(1))
        return column

    def slice_rows(self, start: int, stop: int) -> MappedColumn:
        """Return a view of rows `start` to `stop`, exclusive."""
        buffers = dict(self.buffers)
        for role in buffers.keys() - {"bytes"}:
            byte_offset, _, dtype = buffers[role]
            length = stop - start + 1 if role == "offsets" else stop - start
            buffers[role] = Buffer(byte_offset + start * np.dtype(dtype).itemsize, length, dtype)
        return replace(self, buffers=buffers)


@dataclass(frozen=True)
class ColumnFile:
    """The columns of one frame. It owns the file at `path`; some columns may be views of others."""

    path: Path
    columns: dict[str, MappedColumn]

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema({name: column.dtype for name, column in self.columns.items()})

    def read_rows(self, names: Sequence[str] | None, rows: RowSelector) -> pl.DataFrame:
        """Return the columns `names` (default: all) at `rows`."""
        names = names or list(self.columns)
        return pl.DataFrame({name: self.columns[name].read_rows(rows) for name in names})


def can_store_columns(
    columns: Iterable[pl.Series], dictionaries: Mapping[str, StringDictionary]
) -> bool:
    """Return whether `write_column_file` supports these arguments."""
    for column in columns:
        if column.dtype == pl.String and column.name not in dictionaries:
            if column.str.contains(_TERMINATOR, literal=True).any():
                return False
        elif not (column.dtype.is_numeric() or column.dtype in _NON_NUMERIC_DTYPES):
            return False
    return True


def write_column_file(
    path: Path, columns: Sequence[pl.Series], dictionaries: Mapping[str, StringDictionary]
) -> ColumnFile:
    """Write `columns`, whose lengths may differ. Those that `dictionaries` names are encoded."""
    column_arrays = parallel_map(lambda column: _to_arrays(column, dictionaries), columns)
    mapped_columns = {}
    with path.open("wb") as file:
        for column, arrays in zip(columns, column_arrays, strict=True):
            buffers = {}
            for role, array in arrays.items():
                file.write(bytes(_ALIGNMENT - file.tell() % _ALIGNMENT))
                buffers[role] = Buffer(file.tell(), len(array), array.dtype.str)
                file.write(np.ascontiguousarray(array).data)
            dictionary = dictionaries.get(column.name)
            mapped_columns[column.name] = MappedColumn(path, column.dtype, buffers, dictionary)
    return ColumnFile(path, mapped_columns)


def _to_arrays(column: pl.Series, dictionaries: Mapping[str, StringDictionary]) -> ColumnArrays:
    if column.name in dictionaries:
        dictionary = dictionaries[column.name]
        return {"values": dictionary.narrow_codes(dictionary.encode_strings(column))}
    arrays = {}
    if column.has_nulls():
        arrays["is_valid"] = column.is_not_null().to_numpy()
        column = column.fill_null("") if column.dtype == pl.String else column
    if column.dtype != pl.String:
        values = column.to_physical()
        values = values.fill_null(strategy="zero") if values.has_nulls() else values
        return arrays | {"values": values.to_numpy()}
    offsets = np.zeros(len(column) + 1, np.int64)
    np.cumsum(column.str.len_bytes().to_numpy() + 1, dtype=np.int64, out=offsets[1:])
    data = column.extend_constant("", 1).str.join(_TERMINATOR).cast(pl.Binary).item()
    offsets = offsets.astype(np.int32 if len(data) < 2**31 else np.int64)
    return arrays | {"bytes": np.frombuffer(data, np.uint8), "offsets": offsets}


def _read_strings(data: np.ndarray, offsets: np.ndarray, rows: RowSelector) -> pl.Series:
    if isinstance(rows, slice):
        selected = data[offsets[rows.start] : offsets[rows.stop]]
    else:
        lengths = offsets[rows + 1] - offsets[rows]
        shifts = offsets[rows] - (np.cumsum(lengths) - lengths)
        selected = data[np.repeat(shifts, lengths) + np.arange(lengths.sum())]
    text = pl.Series([selected.tobytes()]).cast(pl.String)
    return text.str.split(_TERMINATOR).item().head(-1)
