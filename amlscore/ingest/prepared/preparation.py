"""Chooses the row ranges that can be prepared, and prepares them or finds them in the cache."""

import hashlib
import math
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import batched, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.core.errors import InputError
from amlscore.core.resources import get_thread_count
from amlscore.core.thread_pool import parallel_map
from amlscore.core.time_units import EPOCH, to_microseconds
from amlscore.ingest.batch_reader import BatchReader
from amlscore.ingest.deduplication.duplicates import add_string_ids
from amlscore.ingest.prepared.cache import ChunkCache
from amlscore.ingest.prepared.chunk import FILE_POSITION, PreparedChunk, read_chunk, write_chunk
from amlscore.ingest.row_converter import RowConverter
from amlscore.ingest.schema.column_mapping import ColumnMapping, SchemaMapping
from amlscore.ingest.settings import DataSettings
from amlscore.ingest.sources.base import POSITION, POSITION_BITS, SOURCE_ROW_ID
from amlscore.ingest.sources.discovery import list_files
from amlscore.ingest.sources.parquet_source import ParquetSource
from amlscore.runtime.dask_cluster import compute_code_hash
from amlscore.runtime.external_sort import compute_sort_order
from amlscore.runtime.memory_budget import STORED_FRAMES_FRACTION
from amlscore.runtime.workspace import Workspace

MIN_FILE_ROWS = 50_000  # Smaller files are faster to read together.
MAX_CHUNK_ROWS = 1 << 19
_BUDGET_BYTES_PER_ROW = 3_000  # of each chunk that is being prepared
_TABLE_BYTES_PER_ROW = 110  # of a canonical table in memory
_TASKS_PER_ROUND = 4  # for each thread or worker
_TIME_FIELDS = ("timestamp", "known_at", "updated_at")


class RowRange(NamedTuple):
    """Rows `start` to `stop`, exclusive, of one file."""

    source_index: int
    file_offset: int  # the position of the file's first row in its source
    start: int
    stop: int
    cache_key: str

    @property
    def first_file_row_id(self) -> int:
        return (self.source_index << POSITION_BITS) + self.file_offset


def prepare_chunks(
    settings: DataSettings, reader: BatchReader, workspace: Workspace, cache: ChunkCache | None
) -> dict[RowRange, PreparedChunk]:
    """Return the chunks of the reader's files and period. The reader skips their rows."""
    since, until = reader.period
    if since is None or workspace.settings.scheduler:  # Remote workers cannot write to the cache.
        cache = None
    concurrency = workspace.settings.workers or get_thread_count()
    max_rows = workspace.budget.total_bytes // (concurrency * _BUDGET_BYTES_PER_ROW)
    # A power of two, so that a small change of the memory limit does not invalidate the cache.
    chunk_size = min(1 << max(max_rows, MIN_FILE_ROWS).bit_length() - 1, MAX_CHUNK_ROWS)
    row_ranges = list(_iter_row_ranges(settings, reader, chunk_size))
    table_bytes = _TABLE_BYTES_PER_ROW * sum(item.stop - item.start for item in row_ranges)
    fits_in_memory = table_bytes <= STORED_FRAMES_FRACTION * workspace.budget.total_bytes
    if not row_ranges or (fits_in_memory and not cache and not workspace.is_distributed):
        return {}

    preparer = _ChunkPreparer(
        converter=reader.converter,
        mapping=reader.mapping,
        min_time=to_microseconds((since or datetime.min) - EPOCH),
        max_time=to_microseconds((until or datetime.max) - EPOCH),
        scratch_directory=workspace.scratch_directory,
        cache_directory=cache.directory if cache else None,
        max_cached_time=cache.get_max_first_time(since) if cache and since else 0,
    )
    chunks: dict[RowRange, PreparedChunk] = {}
    for attempt_count, results in _run_rounds(preparer, row_ranges, workspace):
        chunks |= {row_range: chunk for row_range, chunk in results.items() if chunk}
        if 2 * len(chunks) < attempt_count:  # The ordinary path reads each failure again.
            break
    for row_range, chunk in chunks.items():
        start = row_range.file_offset + row_range.start
        positions = range(start, start + chunk.metadata.row_count)
        reader.skip_prepared_rows(
            row_range.source_index, positions, chunk.totals, chunk.metadata.first_time
        )
    return chunks


def _run_rounds(
    preparer: _ChunkPreparer, row_ranges: list[RowRange], workspace: Workspace
) -> Iterator[tuple[int, dict[RowRange, PreparedChunk | None]]]:
    """Prepare a few ranges at a time. Yield the number attempted so far, and the new results."""
    concurrency = get_thread_count()
    map_ranges = partial(parallel_map, preparer.load_chunk)
    if workspace.is_distributed:
        cluster = workspace.cluster
        concurrency = cluster.worker_count
        preparer_future = cluster.broadcast_value(preparer)
        map_ranges = partial(cluster.map_tasks, _ChunkPreparer.load_chunk, preparer_future)
    attempt_count = 0
    for group in batched(row_ranges, _TASKS_PER_ROUND * concurrency, strict=False):
        attempt_count += len(group)
        yield attempt_count, dict(zip(group, map_ranges(group), strict=True))


def _iter_row_ranges(
    settings: DataSettings, reader: BatchReader, chunk_size: int
) -> Iterator[RowRange]:
    """Split each suitable file evenly, and omit the ranges that cannot lie within the period."""
    for source_index, mapping in enumerate(reader.mapping.column_mappings):
        source = mapping.source
        if not isinstance(source, ParquetSource) or source.row_counts.max() < MIN_FILE_ROWS:
            continue
        if not _is_self_contained(settings, reader.mapping, mapping, source):
            continue
        positions = source.find_position_range(reader.get_period_filter(source_index))
        config_key = _describe_conversion(settings, reader.mapping, mapping)
        for path, file_offset, row_count in zip(
            source.paths, source.file_offsets.tolist(), source.row_counts.tolist(), strict=True
        ):
            if row_count < MIN_FILE_ROWS:
                continue
            chunk_count = math.ceil(row_count / chunk_size)
            bounds = [row_count * index // chunk_count for index in range(chunk_count + 1)]
            for start, stop in pairwise(bounds):
                if file_offset + start in positions and file_offset + stop - 1 in positions:
                    key_text = repr((config_key, _describe_file(path), start, stop))
                    cache_key = hashlib.sha256(key_text.encode()).hexdigest()
                    yield RowRange(source_index, file_offset, start, stop, cache_key)


def _is_self_contained(
    settings: DataSettings, schema: SchemaMapping, mapping: ColumnMapping, source: ParquetSource
) -> bool:
    """Whether converting rows of `source` neither uses nor adds evidence about other rows."""
    if settings.filter or settings.derived_columns or "account" in schema.fields:
        return False
    if not {"transaction_id", "timestamp"} <= mapping.columns.keys():
        return False
    for field in mapping.columns.keys() & {"amount", *_TIME_FIELDS}:
        name, *other_names = mapping.columns[field]
        dtype = source.schema.get(name, pl.String())
        if other_names or not (dtype.is_numeric() if field == "amount" else dtype.is_temporal()):
            return False
        if source.has_time_zone(name) and not settings.format.time_zone:
            return False
    return True


def _describe_conversion(
    settings: DataSettings, schema: SchemaMapping, mapping: ColumnMapping
) -> tuple[object, ...]:
    """Return everything besides the file that determines a chunk's content."""
    rate_paths = list_files([settings.rates.path], "data.rates") if settings.rates else []
    return (
        compute_code_hash(),
        pl.__version__,
        settings.model_dump_json(),
        sorted(schema.fields),
        mapping.columns,
        [_describe_file(path) for path in rate_paths],
    )


def _describe_file(path: Path) -> tuple[object, ...]:
    """The change time also reveals a rewrite that has preserved the size and modification time."""
    status = path.stat()
    return str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass(frozen=True)
class _ChunkPreparer:
    converter: RowConverter
    mapping: SchemaMapping
    min_time: int  # the period, in microseconds, inclusive
    max_time: int
    scratch_directory: Path
    cache_directory: Path | None
    max_cached_time: int  # a chunk that starts later is written to `scratch_directory`

    def load_chunk(self, row_range: RowRange) -> PreparedChunk | None:
        """Return the chunk of `row_range`, or None if its rows need the ordinary path."""
        file_name = f"{row_range.cache_key}.chunk"
        if self.cache_directory and (chunk := read_chunk(self.cache_directory / file_name)):
            is_in_period = self._is_in_period(chunk.metadata.first_time, chunk.metadata.last_time)
            return chunk if is_in_period else None
        frame = self._convert_rows(row_range)
        if frame is None:
            return None
        path = self.scratch_directory / f"{uuid.uuid4().hex}.chunk"
        if self.cache_directory and frame["timestamp"].to_physical()[0] <= self.max_cached_time:
            self.cache_directory.mkdir(mode=0o700, exist_ok=True)
            path = self.cache_directory / file_name
        return write_chunk(frame, path)

    def _is_in_period(self, first_time: int, last_time: int) -> bool:
        return self.min_time <= first_time and last_time <= self.max_time

    def _convert_rows(self, row_range: RowRange) -> pl.DataFrame | None:
        """Return the sorted rows, or None if any is invalid, outside the period or repeated."""
        mapping = self.mapping.column_mappings[row_range.source_index]
        assert isinstance(mapping.source, ParquetSource)
        start = row_range.file_offset + row_range.start
        stop = row_range.file_offset + row_range.stop
        try:
            source_frame = mapping.source.read_range(mapping.required_columns, start, stop)
            raw_frame = mapping.select_parts(source_frame).rechunk()
            row_ids = raw_frame.drop_in_place(POSITION) + (row_range.source_index << POSITION_BITS)
            raw_frame = raw_frame.with_columns(row_ids.alias(SOURCE_ROW_ID))
            frame, reject_masks = self.converter.convert_batch(raw_frame)
        except InputError:  # The ordinary path raises it again, unless it is outside the period.
            return None
        if reject_masks:
            return None
        times = frame["timestamp"].to_physical().to_numpy()
        if not self._is_in_period(int(times.min()), int(times.max())):
            return None
        positions = np.arange(row_range.start, row_range.stop, dtype=np.uint32)
        frame = frame.drop(SOURCE_ROW_ID).with_columns(pl.Series(FILE_POSITION, positions))
        if (order := compute_sort_order(times, frame["key"].to_numpy())) is not None:
            frame = frame[pl.Series(order)]
        keys = frame["key"].to_numpy()
        return None if (keys[1:] == keys[:-1]).any() else add_string_ids(frame)
