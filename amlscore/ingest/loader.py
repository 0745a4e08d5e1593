"""Loads the transactions files into the canonical table: read, sort and deduplicate."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, time, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from amlscore.core.errors import InputError
from amlscore.core.thread_pool import parallel_map
from amlscore.core.time_units import EPOCH
from amlscore.core.warning_collector import RunLogger
from amlscore.ingest.amount_totals import compute_totals
from amlscore.ingest.batch_reader import BatchReader
from amlscore.ingest.deduplication.double_entry import (
    CONTRA_KEY,
    CONTRA_TIMESTAMP,
    merge_entries,
    pair_entries,
)
from amlscore.ingest.deduplication.duplicates import (
    EXTRAS_HASH,
    FILE_ROLE,
    Deduplicator,
    FileRole,
    IncreasingIdCheck,
    add_content_keys,
    add_string_ids,
)
from amlscore.ingest.deduplication.precedence import UPDATED_AT, Precedence, build_conflict_error
from amlscore.ingest.deduplication.reused_ids import merge_versions, resolve_reused_ids
from amlscore.ingest.deduplication.row_pairs import split_segments
from amlscore.ingest.dictionaries import create_dictionaries
from amlscore.ingest.extra_features.sorted_view import SortedExtraFeatures
from amlscore.ingest.prepared.cache import ChunkCache
from amlscore.ingest.prepared.merging import ChunkMerger, SegmentPair
from amlscore.ingest.prepared.preparation import prepare_chunks
from amlscore.ingest.schema.column_mapping import build_schema_mapping, list_expected_names
from amlscore.ingest.schema.derived_columns import RowExpressions
from amlscore.ingest.schema.fields import LABEL_FIELDS, PARTY_FIELDS
from amlscore.ingest.settings import DataSettings
from amlscore.ingest.sources.base import SOURCE_ROW_ID, FileSet, Period, Source
from amlscore.ingest.sources.discovery import FileSnapshot, get_file_id, list_files
from amlscore.ingest.sources.factory import open_sources
from amlscore.ingest.transactions import Transactions
from amlscore.runtime.external_sort import ExternalSorter
from amlscore.runtime.segmented_table import SegmentedTable
from amlscore.runtime.workspace import Workspace

log = RunLogger(__name__)

_BUDGET_BYTES_PER_ROW = 4_000  # a batch is held in several copies while it is sorted
_MIN_BATCH_SIZE = 1_000
_MAX_BATCH_SIZE = 3_000_000
_SEGMENT_SIZE = 1 << 20
# The columns that are stored in a separate table with the same rows, where they exist.
_METADATA_COLUMNS = (SOURCE_ROW_ID, "is_credit", UPDATED_AT, CONTRA_KEY, CONTRA_TIMESTAMP)
_LEDGER_LOOKBACK = timedelta(days=7)


def load_transactions(
    settings: DataSettings,
    workspace: Workspace,
    *,
    labels: bool = False,
    inputs: Sequence[Path] = (),
    since: datetime | None = None,
    until: datetime | None = None,
    cache: ChunkCache | None = None,
) -> Transactions:
    """Read `settings.transactions` and the `inputs` (the paths of --input) into `workspace`.

    Only the rows from `since` to `until`, both inclusive, are kept. The label columns are read
    only if `labels` is true. `cache` saves converting unchanged Parquet files again.
    """
    history_paths = list_files(settings.transactions, "data.transactions")
    input_paths = list_files(inputs, "--input")
    listed_paths = [*history_paths, *input_paths]
    snapshot = FileSnapshot([*listed_paths, *_list_reference_files(settings)])
    with snapshot.guard_reads(snapshot.versions):
        expressions = _compile_expressions(settings, with_labels=labels)
        files, roles = _open_files(settings, expressions, history_paths, input_paths)
        mapping = build_schema_mapping(files.sources, settings, with_labels=labels)
        period = Period(since, until) if "timestamp" in mapping.fields else Period()
        read_period = _extend_ledger_period(period) if "account" in mapping.fields else period
        reader = BatchReader(settings, files, mapping, roles, read_period, snapshot)
        file_ranks = _rank_files(files.storage_paths, listed_paths, snapshot, settings.on_conflict)
        chunks = prepare_chunks(settings, reader, workspace, cache)
        merger = ChunkMerger(chunks, roles)
        builder = _TableBuilder(reader, merger, Precedence(files, file_ranks), workspace)
        table, metadata = builder.build_tables(period)
        if expressions.null_filter_count:
            reader.warnings.append(
                f"data.filter is NULL for {expressions.null_filter_count:,} rows, so they are "
                "excluded. To keep them, write COALESCE(condition, TRUE)."
            )
        transactions = _build_transactions(table, metadata, reader, period, workspace)
    if cache:
        cache.retain_chunks(list(chunks.values()), transactions.current_time)
    return transactions


def _list_reference_files(settings: DataSettings) -> Iterator[Path]:
    for key, table in (("data.accounts", settings.accounts), ("data.rates", settings.rates)):
        if table:
            yield from list_files([table.path], key)


def _compile_expressions(settings: DataSettings, *, with_labels: bool) -> RowExpressions:
    """Files that are only scored need not have the columns from which labels are derived."""
    derived_columns = dict(settings.derived_columns)
    if not with_labels:
        label_names = {name for field in LABEL_FIELDS for name in getattr(settings.columns, field)}
        derived_columns = {
            name: text for name, text in derived_columns.items() if name not in label_names
        }
    return RowExpressions(derived_columns, settings.filter, settings.format)


def _open_files(
    settings: DataSettings,
    expressions: RowExpressions,
    history_paths: Sequence[Path],
    input_paths: Sequence[Path],
) -> tuple[FileSet, list[FileRole]]:
    """Return the files and the role of each source. A file in both lists is opened once."""
    history = {get_file_id(path): path for path in history_paths}
    inputs = {get_file_id(path): path for path in input_paths}
    paths_by_role = {
        FileRole.HISTORY: [path for file_id, path in history.items() if file_id not in inputs],
        FileRole.BOTH: [path for file_id, path in history.items() if file_id in inputs],
        FileRole.INPUT: [path for file_id, path in inputs.items() if file_id not in history],
    }
    expected_names = [*list_expected_names(settings), *expressions.list_column_names()]
    sources: list[Source] = []
    roles = []
    for role, paths in paths_by_role.items():
        for source in open_sources(paths, settings.format, expected_names):
            expressions.attach_to_source(source)
            sources.append(source)
            roles.append(role)
    return FileSet(sources), roles


def _rank_files(
    paths: Sequence[Path], listed_paths: Sequence[Path], snapshot: FileSnapshot, on_conflict: str
) -> np.ndarray:
    """Return the rank of each of `paths` under `on_conflict`. `listed_paths` is in config order."""
    if on_conflict == "last_modified_file":
        return np.array([snapshot.versions[path].modified_ns for path in paths])
    if on_conflict == "last_file_name":
        ranks = {path: rank for rank, path in enumerate(dict.fromkeys(listed_paths))}
        # The members of an archive share a path, and are in the order of their names.
        return np.array([ranks[path] for path in paths]) * len(paths) + np.arange(len(paths))
    return np.zeros(len(paths), np.int64)


def _extend_ledger_period(period: Period) -> Period:
    """A ledger row at the start of `period` may be the second entry of an earlier transfer."""
    if period.since and period.since > EPOCH:
        return period._replace(since=datetime.combine(period.since - _LEDGER_LOOKBACK, time.min))
    return period


class _TableBuilder:
    """Sorts, deduplicates and stores the rows of `reader` and of `merger`."""

    def __init__(
        self, reader: BatchReader, merger: ChunkMerger, precedence: Precedence, workspace: Workspace
    ) -> None:
        self._merger = merger
        self._reader = reader
        self._precedence = precedence
        self._workspace = workspace
        self._fields = reader.mapping.fields
        self._has_ids = "transaction_id" in self._fields
        self._id_check = IncreasingIdCheck()
        self._id_check.is_increasing = merger.is_empty  # It does not see the ids of chunks.
        self._dictionaries = create_dictionaries(reader.schema)
        self._deduplicator = Deduplicator(reader.files, precedence)
        batch_size = workspace.budget.total_bytes // _BUDGET_BYTES_PER_ROW
        self._batch_size = min(max(batch_size, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)

    def build_tables(self, period: Period) -> tuple[SegmentedTable, SegmentedTable]:
        """Return the canonical table for `period`, and the `_METADATA_COLUMNS` of its rows."""
        reader = self._reader
        memory = self._workspace.budget.total_bytes
        frames = self._iter_distinct_rows()
        table, metadata = self._store_frames(
            self._merger.merge_segments(frames, reader.schema, self._dictionaries, self._workspace)
        )
        reader.warnings += self._deduplicator.describe_shared_rows()
        if "account" in self._fields and len(table):
            pairs = pair_entries(table, metadata, memory, has_ids=self._has_ids)
            frames = self._count_duplicates(split_segments(table, metadata, pairs, merge_entries))
            frames = (reader.filter_period(frame, period) for frame in frames)
            table, metadata = self._replace_tables(table, metadata, frames)
        if self._has_ids and not self._id_check.is_increasing:
            self._compare_duplicate_extras()
            pairs, warnings = resolve_reused_ids(table, metadata, self._precedence, memory)
            reader.warnings += warnings
            if pairs.height:
                splits = split_segments(table, metadata, pairs, merge_versions)
                frames = self._count_duplicates(splits)
                table, metadata = self._replace_tables(table, metadata, frames)
        return table, metadata

    def _iter_distinct_rows(self) -> Iterator[pl.DataFrame]:
        """Return sorted frames without the rows that repeat another at the same timestamp."""
        has_timestamps = "timestamp" in self._fields
        may_overlap = has_timestamps and not self._has_ids and len(self._reader.files.paths) > 1
        partitions = self._sort_batches().iter_partitions(whole_days=may_overlap)
        frames = self._count_duplicates(map(self._deduplicator.split_duplicates, partitions))
        if has_timestamps:
            return frames
        file_order_sorter = ExternalSorter(self._workspace, SOURCE_ROW_ID, self._batch_size)
        for frame in frames:
            file_order_sorter.add_frame(frame)
        return file_order_sorter.iter_partitions()

    def _sort_batches(self) -> ExternalSorter:
        sorter = ExternalSorter(self._workspace, "key", self._batch_size)
        for frame in self._reader.iter_batches(self._workspace, self._batch_size):
            if self._has_ids:
                self._id_check.record_ids(frame["transaction_id"])
            else:
                frame = self._derive_keys(frame)
            self._merger.record_rows(frame["timestamp"])
            sorter.add_frame(frame)
            del frame
        for frame in self._merger.iter_shared_rows():
            sorter.add_frame(frame)
        self._reader.check_rejects()
        return sorter

    def _derive_keys(self, frame: pl.DataFrame) -> pl.DataFrame:
        extra_features = self._reader.extra_features
        if extra_features.names:
            hashes = extra_features.hash_rows(frame[SOURCE_ROW_ID].to_numpy())
            frame = frame.with_columns(pl.Series(EXTRAS_HASH, hashes))
        return add_content_keys(frame, has_accounts=bool(self._fields & PARTY_FIELDS))

    def _count_duplicates(
        self, splits: Iterable[tuple[pl.DataFrame, pl.DataFrame]]
    ) -> Iterator[pl.DataFrame]:
        for frame, duplicates in splits:
            if duplicates.height:
                self._reader.row_accounting.duplicate += compute_totals(duplicates)
            yield frame

    def _store_frames(
        self, frames: Iterable[pl.DataFrame | SegmentPair]
    ) -> tuple[SegmentedTable, SegmentedTable]:
        schema = self._reader.schema
        store_frame = self._workspace.store_frame
        dictionaries = self._dictionaries
        segments = []
        metadata_segments = []
        for frame in frames:
            if not isinstance(frame, pl.DataFrame):
                segments.append(frame[0])
                metadata_segments.append(frame[1])
                continue
            for segment in parallel_map(add_string_ids, frame.iter_slices(_SEGMENT_SIZE)):
                if FILE_ROLE in segment.columns:
                    segment = segment.with_columns(is_input=pl.col(FILE_ROLE) != FileRole.HISTORY)
                segments.append(store_frame(segment[schema.names()], dictionaries=dictionaries))
                names = [name for name in _METADATA_COLUMNS if name in segment.columns]
                metadata_segments.append(store_frame(segment[names], dictionaries={}))
        if not segments:
            segments = [store_frame(schema.to_frame())]
            metadata_segments = [store_frame(pl.DataFrame(schema={SOURCE_ROW_ID: pl.Int64}))]
        return SegmentedTable(segments, dictionaries), SegmentedTable(metadata_segments)

    def _replace_tables(
        self, table: SegmentedTable, metadata: SegmentedTable, frames: Iterable[pl.DataFrame]
    ) -> tuple[SegmentedTable, SegmentedTable]:
        """Store `frames`, which are derived from `table` and `metadata`, and release those two."""
        new_tables = self._store_frames(frames)
        for segment in (*table.segments, *metadata.segments):
            self._workspace.release_frame(segment)
        return new_tables

    def _compare_duplicate_extras(self) -> None:
        """Raise InputError if two rows with one id and timestamp differ in an extra feature."""
        extra_features = self._reader.extra_features
        row_id_pairs = self._deduplicator.row_id_pairs
        if not (row_id_pairs and extra_features.names):
            return
        kept_ids, dropped_ids = map(np.concatenate, zip(*row_id_pairs, strict=True))
        differs = extra_features.hash_rows(kept_ids) != extra_features.hash_rows(dropped_ids)
        if differs.any():
            index = differs.argmax()
            raise build_conflict_error(
                self._reader.files, kept_ids[index], dropped_ids[index], "an extra feature"
            )


def _build_transactions(
    table: SegmentedTable,
    metadata: SegmentedTable,
    reader: BatchReader,
    period: Period,
    workspace: Workspace,
) -> Transactions:
    input_files = reader.summarize_files()
    if not len(table) and not any(period):
        key = "data.filter" if reader.row_accounting.filtered.count else "data.transactions"
        raise InputError(f"{input_files[0].path}: there are no transactions. Check {key}.")
    warnings = [*reader.mapping.warnings, *reader.warnings]
    rejects = reader.rejects.to_frame()
    if rejects.height:
        file, line, reason = rejects["file", "line", "reason"].row(0)
        warnings.append(
            f"{rejects.height:,} rows were rejected, the first at {file}, line {line}: {reason}."
        )
    fields = set(reader.mapping.fields).intersection(reader.schema)
    if "account" in reader.mapping.fields:
        fields |= {"sender", "receiver"}
    if reader.converter.has_attached_currencies:
        fields.add("currency")
    rates = reader.converter.rates
    if rates:
        fields.add("base_amount")
    end = table.read(["timestamp"], len(table) - 1).item() if len(table) else None
    has_earlier_rows = any(file.rows_before for file in input_files)
    transactions = Transactions(
        table=table,
        fields=frozenset(fields),
        end=end,
        base_currency=rates.base_currency if rates else None,
        rejects=rejects,
        files=input_files,
        row_accounting=reader.row_accounting,
        warnings=warnings,
        snapshot=reader.snapshot,
        _file_set=reader.files,
        _mapping=reader.mapping,
        _extra_features=SortedExtraFeatures(reader.extra_features, metadata, workspace),
        _metadata=metadata,
        _reject_collector=reader.rejects,
        _history_until=period.since if has_earlier_rows else None,
    )
    warnings += transactions.describe_date_anomalies()
    for warning in warnings:
        log.warning("%s", warning)
    return transactions
