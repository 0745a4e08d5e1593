"""Stores the extra feature columns outside the canonical table, because there may be thousands."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.core.errors import InputError
from amlscore.core.thread_pool import parallel_map
from amlscore.ingest.deduplication.hashing import hash_strings, mix_bits
from amlscore.ingest.extra_features.type_inference import (
    BOOLEAN_NUMBERS,
    ColumnTypeStats,
    parse_feature,
)
from amlscore.ingest.parsing.base import LocationFormatter, find_unparsed
from amlscore.ingest.parsing.format_inference import AmbiguousFormatError, FormatInference
from amlscore.ingest.parsing.numbers import parse_numbers
from amlscore.ingest.parsing.strings import parse_strings
from amlscore.ingest.schema.header import normalize_column_name
from amlscore.ingest.sources.base import POSITION, POSITION_BITS, SOURCE_ROW_ID, FileSet
from amlscore.ingest.sources.csv_source import CsvSource
from amlscore.ingest.sources.discovery import FileSnapshot
from amlscore.ingest.sources.parquet_source import ParquetSource
from amlscore.runtime.stored_frame import StoredFrame
from amlscore.runtime.workspace import Workspace

EXTRA_PREFIX = ":"  # distinguishes the raw column of an extra feature from that of a field
MAX_CHUNK_CELLS = 32_000_000
_MIN_CHUNK_ROWS = 131_072


class _StoredBatch(NamedTuple):
    """The values and SOURCE_ROW_ID of rows from files that cannot be read again in slices."""

    first_row_id: int
    last_row_id: int
    frames: dict[str, StoredFrame]  # by extra feature; many share a frame
    converted_names: set[str]  # stored as numbers instead of their strings


class _RawChunk(NamedTuple):
    row_ids: np.ndarray
    columns: list[pl.Series]


class ExtraFeatureStore:
    """Reads the extra features `names` by source row id. Parquet files are read on demand."""

    def __init__(
        self,
        names: Sequence[str],
        files: FileSet,
        inference: FormatInference,
        snapshot: FileSnapshot,
    ) -> None:
        self.names = list(names)
        self.categorical_names: frozenset[str] = frozenset()
        self._names_by_normalized_name = {normalize_column_name(name): name for name in names}
        self._files = files
        self._inference = inference
        self._snapshot = snapshot
        self._inexact_names: set[str] = set()  # converted by a source, with a loss
        self._workspace: Workspace | None = None  # of `_batches`
        self._batches: list[_StoredBatch] = []
        self._stats: dict[str, ColumnTypeStats] = defaultdict(ColumnTypeStats)

    def find_source_columns(
        self, source_index: int, names: Sequence[str] | None = None
    ) -> dict[str, str]:
        """Map each of `names` (by default all) that the source has to its column there."""
        header = self._files.sources[source_index].header
        return {
            name: matches[0]
            for name in names or self.names
            if (matches := header.find_columns(name))
        }

    def allow_numeric_parsing(self, source_index: int, mapped_columns: Collection[str]) -> None:
        """Let a CSV source parse the extra features as numbers, except for `mapped_columns`."""
        source = self._files.sources[source_index]
        if isinstance(source, CsvSource):
            columns = self.find_source_columns(source_index)
            names = {
                column
                for name, column in columns.items()
                if not self._inference.is_text_column(name)
            }
            source.numeric_columns = names.difference(mapped_columns, source.derived_names)

    def add_batch(self, frame: pl.DataFrame, workspace: Workspace) -> None:
        """Store `frame`: SOURCE_ROW_ID, and raw columns whose names start with `EXTRA_PREFIX`.

        Plain numbers are parsed at once, which halves their size. Should their strings be needed
        after all, `_restore_strings` reads the files again.
        """
        self._workspace = workspace
        raw_columns = frame.to_dict()
        row_ids = raw_columns.pop(SOURCE_ROW_ID).rechunk()
        columns = {name.removeprefix(EXTRA_PREFIX): values for name, values in raw_columns.items()}
        names = list(columns)
        stats = {name: self._stats[name] for name in names}

        source_index = row_ids[0] >> POSITION_BITS
        source = self._files.sources[source_index]
        source_columns = self.find_source_columns(source_index) if source.numeric_columns else {}

        def convert_column(name: str) -> pl.Series | None:
            values = columns[name].rechunk()
            columns[name] = values
            if values.dtype.is_numeric() and source_columns.get(name) in source.numeric_columns:
                stats[name].has_points |= values.dtype.is_float()
                if not stats[name].record_numbers(values):
                    self._inexact_names.add(name)
                return values
            numbers = stats[name].record_values(values, self._create_locator(row_ids, name))
            is_categorical = self._inference.is_text_column(name) or stats[name].is_categorical
            return None if is_categorical else numbers

        converted_names = set()
        for name, numbers in zip(names, parallel_map(convert_column, names), strict=True):
            if numbers is not None:
                columns[name] = numbers
                converted_names.add(name)
        frames: dict[str, StoredFrame] = {}
        for group in (converted_names, set(names) - converted_names):
            if group:
                stored = pl.DataFrame([row_ids, *(columns[name] for name in group)])
                frames |= dict.fromkeys(group, workspace.store_frame(stored))
        self._batches.append(_StoredBatch(row_ids[0], row_ids[-1], frames, converted_names))

    def resolve_types(self) -> list[str]:
        """After the last batch, set `categorical_names` and validate numbers. Return warnings."""
        for source_index, source in enumerate(self._files.sources):
            if isinstance(source, ParquetSource) and self.names:
                columns = self.find_source_columns(source_index)
                dtypes = source.get_dtypes(list(set(columns.values())))
                for name, column in columns.items():
                    locate = self._create_locator([source_index << POSITION_BITS], name)
                    self._stats[name].record_dtype(dtypes[column], locate)
        self.categorical_names = frozenset(
            name
            for name in self.names
            if self._inference.is_text_column(name) or self._stats[name].is_categorical
        )
        numeric_names = [name for name in self.names if name not in self.categorical_names]
        self._validate_numbers(numeric_names)
        warnings = (self._stats[name].format_warning() for name in numeric_names)
        return [warning for warning in warnings if warning]

    def resolve_name(self, name: str) -> str:
        """Return the entry of `names` that matches `name`, or raise InputError."""
        if normalize_column_name(name) not in self._names_by_normalized_name:
            raise InputError(
                f"{self._files.paths[0]}: the column {name!r} is needed, but is not among the "
                "extra features. Add it to the files and to data.extra_features."
            )
        return self._names_by_normalized_name[normalize_column_name(name)]

    def read_columns(
        self,
        names: Sequence[str],
        row_ids: np.ndarray,
        string_names: Collection[str],
        *,
        exact: bool = False,
    ) -> pl.DataFrame:
        """Return the columns `names` in the order of `row_ids`.

        Those in `string_names` are String. The others are Float32 or, with `exact`, have the type
        that holds them without rounding.
        """
        self._restore_strings(set(names).intersection(string_names))
        schema = pl.Schema()
        for name in names:
            if name in string_names:
                schema[name] = pl.String()
            else:
                schema[name] = self._stats[name].exact_dtype if exact else pl.Float32()
        order = None if (row_ids[1:] > row_ids[:-1]).all() else np.argsort(row_ids)
        frames = [schema.to_frame()]
        for chunk in self._iter_raw_chunks(names, row_ids if order is None else row_ids[order]):
            columns = {
                name: self._parse_column(name, dtype, values, chunk.row_ids)
                for (name, dtype), values in zip(schema.items(), chunk.columns, strict=True)
            }
            frames.append(pl.DataFrame(columns))
        frame = pl.concat(frames)
        if order is None:
            return frame
        inverse_order = np.empty(len(order), np.uint32)
        inverse_order[order] = np.arange(len(order), dtype=np.uint32)
        return frame[pl.Series(inverse_order)]

    def hash_rows(self, row_ids: np.ndarray) -> np.ndarray:
        """Hash all extra features of each of `row_ids`, independent of format and column order."""
        order = np.argsort(row_ids, kind="stable")
        sorted_hashes = np.zeros(len(row_ids), np.uint64)
        column_count = max(MAX_CHUNK_CELLS // max(len(row_ids), 1), 1)
        for start in range(0, len(self.names), column_count):
            names = self.names[start : start + column_count]
            salts = hash_strings(pl.Series([normalize_column_name(name) for name in names]))
            offset = 0
            for chunk in self._iter_raw_chunks(names, row_ids[order]):
                tasks = zip(chunk.columns, salts, strict=True)
                for indices, cell_hashes in parallel_map(_hash_nonzero_cells, tasks):
                    sorted_hashes[offset + indices] += cell_hashes
                offset += len(chunk.row_ids)
        hashes = np.empty_like(sorted_hashes)
        hashes[order] = sorted_hashes
        return hashes

    def _iter_raw_chunks(self, names: Sequence[str], row_ids: np.ndarray) -> Iterator[_RawChunk]:
        """Yield the stored values of the sorted `row_ids`. A column that a file lacks is null."""
        max_rows = max(MAX_CHUNK_CELLS // max(len(names), 1), _MIN_CHUNK_ROWS)
        batch_starts = np.array([batch.first_row_id for batch in self._batches], np.int64)
        while len(row_ids):
            first_row_id = int(row_ids[0])
            source_index, start = divmod(first_row_id, 1 << POSITION_BITS)
            source = self._files.sources[source_index]
            if isinstance(source, ParquetSource):
                chunk_ids = row_ids[: row_ids.searchsorted(first_row_id + max_rows)]
                indices = chunk_ids - first_row_id
                columns = self.find_source_columns(source_index, names)
                end = start + int(indices[-1]) + 1
                frame = self._read_parquet_range(source, set(columns.values()), start, end)
                if frame.height < end - start:  # data.filter has excluded rows
                    indices = frame[POSITION].to_numpy().searchsorted(start + indices)
            else:
                batch = self._batches[batch_starts.searchsorted(first_row_id, "right") - 1]
                chunk_ids = row_ids[: row_ids.searchsorted(batch.last_row_id, "right")]
                columns = {name: EXTRA_PREFIX + name for name in names if name in batch.frames}
                frame = _read_batch(batch, list(columns))
                indices = frame[SOURCE_ROW_ID].to_numpy().searchsorted(chunk_ids)
            if len(indices) != frame.height or (indices[1:] == indices[:-1]).any():
                frame = frame[pl.Series(indices, dtype=pl.UInt32)]
            series = frame.to_dict()
            nulls = pl.Series(dtype=pl.Null).extend_constant(None, len(chunk_ids))
            values = [series[columns[name]] if name in columns else nulls for name in names]
            yield _RawChunk(chunk_ids, values)
            row_ids = row_ids[len(chunk_ids) :]

    def _read_parquet_range(
        self, source: ParquetSource, columns: Collection[str], start: int, end: int
    ) -> pl.DataFrame:
        first_file, last_file = source.locate_positions(np.array([start, end - 1])).file_indices
        with self._snapshot.guard_reads(source.paths[first_file : last_file + 1]):
            return source.read_range(list(columns), start, end)

    def _validate_numbers(self, names: Sequence[str]) -> None:
        """Parse the columns `names`, so that they resolve the decimal mark or raise FormatError."""
        decimal_mark = self._inference.decimal_mark
        locations = (self._stats[name].decimal_point_location for name in names)
        if location := next(filter(None, locations), None):
            parse_numbers(pl.Series(["0.5"]), decimal_mark, lambda _: location)
        self._restore_strings(self.categorical_names | self._inexact_names)
        ambiguous_names = self._parse_string_columns(names)
        if decimal_mark.candidates != ["."]:  # with which the plain numbers were converted
            pointed_names = [name for name in names if self._stats[name].has_points]
            self._restore_strings(set(pointed_names))
            ambiguous_names += self._parse_string_columns(pointed_names)
        for name in ambiguous_names:  # the other columns may have resolved the decimal mark
            self._parse_stored_strings(name)

    def _parse_string_columns(self, names: Sequence[str]) -> list[str]:
        """Parse the stored strings of `names`, and return those that are still ambiguous."""

        def is_ambiguous(name: str) -> bool:
            try:
                self._parse_stored_strings(name)
            except AmbiguousFormatError:
                return True
            return False

        return list(compress(names, parallel_map(is_ambiguous, names)))

    def _parse_stored_strings(self, name: str) -> None:
        """Every batch adds its evidence before an AmbiguousFormatError is raised."""
        errors = []
        for batch in self._batches:
            if name in batch.frames and name not in batch.converted_names:
                values, row_ids = batch.frames[name].read([EXTRA_PREFIX + name, SOURCE_ROW_ID])
                try:
                    self._parse_column(name, pl.Float32(), values, row_ids)
                except AmbiguousFormatError as error:
                    errors.append(error)
        if errors:
            raise errors[0]

    def _restore_strings(self, names: Collection[str]) -> None:
        """Replace the converted values of `names` with the strings in the files."""
        batches = [batch for batch in self._batches if not batch.converted_names.isdisjoint(names)]
        if not (batches and self._workspace):
            return
        names = {*batch.converted_names.intersection(names) for batch in batches}
        source_indices = {
            *range(batch.first_row_id >> POSITION_BITS, (batch.last_row_id >> POSITION_BITS) + 1)
            for batch in batches
        }
        frames = self._iter_string_frames(sorted(source_indices), list(names))
        pending = pl.DataFrame(schema={SOURCE_ROW_ID: pl.Int64})
        with self._snapshot.guard_reads(self._files.storage_paths):
            for batch in batches:
                while pending.is_empty() or pending[SOURCE_ROW_ID][-1] < batch.last_row_id:
                    pending = pl.concat([pending, next(frames)], how="diagonal_relaxed")
                    pending = pending.filter(pl.col(SOURCE_ROW_ID) >= batch.first_row_id)
                is_in_batch = pending[SOURCE_ROW_ID].is_between(
                    batch.first_row_id, batch.last_row_id
                )
                restored_names = batch.converted_names.intersection(names)
                columns = [SOURCE_ROW_ID, *(EXTRA_PREFIX + name for name in restored_names)]
                stored_frame = self._workspace.store_frame(pending.filter(is_in_batch)[columns])
                batch.frames.update(dict.fromkeys(restored_names, stored_frame))
                batch.converted_names.difference_update(restored_names)

    def _iter_string_frames(
        self, source_indices: Sequence[int], names: Sequence[str]
    ) -> Iterator[pl.DataFrame]:
        for source_index in source_indices:
            source = self._files.sources[source_index]
            source.numeric_columns = ()
            columns = self.find_source_columns(source_index, names)
            for batch in source.iter_batches(list(set(columns.values())), _MIN_CHUNK_ROWS):
                row_ids = batch.frame[POSITION] + (source_index << POSITION_BITS)
                values = {
                    EXTRA_PREFIX + name: batch.frame[column] for name, column in columns.items()
                }
                yield pl.DataFrame({SOURCE_ROW_ID: row_ids, **values})

    def _parse_column(
        self, name: str, dtype: pl.DataType, values: pl.Series, row_ids: pl.Series | np.ndarray
    ) -> pl.Series:
        if dtype == pl.Float32 and values.dtype.is_float():
            return values.cast(dtype)
        locate = self._create_locator(row_ids, name)
        return parse_feature(values, dtype, self._inference.decimal_mark, locate)

    def _create_locator(
        self, row_ids: pl.Series | np.ndarray | list[int], name: str
    ) -> LocationFormatter:
        return lambda index: f"{self._files.format_location(row_ids[index])}, column {name!r}"


def _read_batch(batch: _StoredBatch, names: Sequence[str]) -> pl.DataFrame:
    """Return SOURCE_ROW_ID and the columns `names` of `batch`."""
    first_frame = next(iter(batch.frames.values()))
    columns = first_frame.read([SOURCE_ROW_ID]).get_columns()
    names_by_frame_id: dict[int, list[str]] = defaultdict(list)
    for name in names:
        names_by_frame_id[id(batch.frames[name])].append(name)
    for group in names_by_frame_id.values():
        columns += (
            batch.frames[group[0]].read([EXTRA_PREFIX + name for name in group]).get_columns()
        )
    return pl.DataFrame(columns)


def _hash_nonzero_cells(task: tuple[pl.Series, np.uint64]) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the values that are neither zero nor blank, and their salted hashes."""
    values, salt = task
    texts = None
    if not (values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null)):
        texts = parse_strings(values, lambda _: f"column {values.name!r}")
        numeric_texts = texts.str.to_lowercase().replace(BOOLEAN_NUMBERS)
        values = numeric_texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    numbers = values.cast(pl.Float32).fill_null(0).to_numpy()
    indices = np.flatnonzero(numbers != 0)
    indices = indices[~np.isnan(numbers[indices])]
    bits = numbers[indices].view(np.uint32).astype(np.uint64)
    if texts is not None and len(text_indices := find_unparsed(values, texts)):
        indices = np.concatenate([indices, text_indices.to_numpy()])
        bits = np.concatenate([bits, hash_strings(texts[text_indices])])
    return indices, mix_bits(bits ^ salt)
