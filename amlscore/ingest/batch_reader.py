"""One pass over the files that yields the valid canonical rows and accounts for all others."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

import numpy as np
import polars as pl

from amlscore.core.warning_collector import RunLogger
from amlscore.ingest.amount_totals import AmountTotals, compute_totals
from amlscore.ingest.deduplication.duplicates import FILE_ROLE, FileRole
from amlscore.ingest.extra_features.store import EXTRA_PREFIX, ExtraFeatureStore
from amlscore.ingest.parsing.format_inference import AmbiguousFormatError
from amlscore.ingest.parsing.timestamps import TIMESTAMP_DTYPE
from amlscore.ingest.rejects import RejectCollector
from amlscore.ingest.row_accounting import RowAccounting
from amlscore.ingest.row_converter import RowConverter
from amlscore.ingest.schema.column_mapping import SchemaMapping
from amlscore.ingest.schema.fields import get_field_parts
from amlscore.ingest.settings import DataSettings
from amlscore.ingest.sources.base import (
    POSITION,
    POSITION_BITS,
    SOURCE_ROW_ID,
    FileSet,
    MalformedLine,
    Period,
    PeriodFilter,
)
from amlscore.ingest.sources.discovery import FileSnapshot, InputFile
from amlscore.ingest.sources.parquet_source import ParquetSource
from amlscore.runtime.external_sort import move_columns
from amlscore.runtime.stored_frame import StoredFrame
from amlscore.runtime.workspace import Workspace

log = RunLogger(__name__)

_NOMINAL_COLUMN_COUNT = 16  # a batch with more columns has proportionally fewer rows
_EARLY_CHECK_REJECT_COUNT = 1_000_000  # with more rejects, the limit is checked after each batch
_NO_TIMESTAMP = np.iinfo(np.int64).max


class BatchReader:
    """Reads the rows of `files` within `period`. `source_roles` has an entry for each source."""

    def __init__(
        self,
        settings: DataSettings,
        files: FileSet,
        mapping: SchemaMapping,
        source_roles: Sequence[FileRole],
        period: Period,
        snapshot: FileSnapshot,
    ) -> None:
        self.files = files
        self.mapping = mapping
        self.snapshot = snapshot
        self.converter = RowConverter(settings, mapping, files)
        self.extra_features = ExtraFeatureStore(
            mapping.extra_names, files, self.converter.inference, snapshot
        )
        self.rejects = RejectCollector(files, settings.max_reject_share)
        self.row_accounting = RowAccounting()
        self.warnings: list[str] = []
        self.period = period
        file_counts = [len(source.paths) for source in files.sources]
        self._file_roles = np.repeat(np.array(source_roles, np.uint8), file_counts)
        self._is_input = self._file_roles != FileRole.HISTORY
        self.schema = pl.Schema(self.converter.schema)
        if self._is_input.any():
            self.schema["is_input"] = pl.Boolean
        self._filtered_batches: list[StoredFrame] = []
        # Statistics for each file.
        self._read_counts = np.zeros(len(files.paths), np.int64)
        self._earlier_counts = np.zeros_like(self._read_counts)
        self._first_timestamps = np.full_like(self._read_counts, _NO_TIMESTAMP)

    def iter_batches(self, workspace: Workspace, batch_size: int) -> Iterator[pl.DataFrame]:
        """Yield the valid rows in batches of about `batch_size` rows, in no particular order.

        A batch whose format is still ambiguous is deferred until all others have been parsed.
        """
        deferred_batches = []
        for raw_frame in _coalesce_frames(self._iter_raw_frames(workspace, batch_size), batch_size):
            extra_names = [name for name in raw_frame.columns if name.startswith(EXTRA_PREFIX)]
            if extra_names:
                extra_frame = raw_frame[[*extra_names, SOURCE_ROW_ID]]
                self.extra_features.add_batch(extra_frame, workspace)
                raw_frame = raw_frame[
                    [name for name in raw_frame.columns if not name.startswith(EXTRA_PREFIX)]
                ]
                del extra_frame
            raw_frame = move_columns(raw_frame, _rechunk_numbers)
            try:
                frame = self._convert_batch(raw_frame)
            except AmbiguousFormatError:
                deferred_batches.append(workspace.store_frame(raw_frame))
            else:
                del raw_frame  # frees its memory for the sort
                yield frame
                del frame
            if self.rejects.counts_by_file.sum() > _EARLY_CHECK_REJECT_COUNT:
                self.check_rejects()
        self.warnings = self.extra_features.resolve_types()
        self.converter.directions.stop_deferring()
        for stored_frame in deferred_batches:
            yield self._convert_batch(stored_frame.read())
            workspace.release_frame(stored_frame)
        self.converter.validate_formats()
        for stored_frame in self._filtered_batches:  # the decimal mark is now known
            totals = self.converter.compute_filtered_totals(stored_frame.read())
            self.row_accounting.read += totals
            self.row_accounting.filtered += totals
            workspace.release_frame(stored_frame)
        self._report_summary_lines()

    def filter_period(self, frame: pl.DataFrame, period: Period) -> pl.DataFrame:
        """Return the rows of `frame` within `period`, and account for the others."""
        if period.since and (is_earlier := frame["timestamp"] < period.since).any():
            earlier_rows = frame.filter(is_earlier)
            self.row_accounting.before += compute_totals(earlier_rows)
            file_indices = self.files.locate_rows(earlier_rows[SOURCE_ROW_ID]).file_indices
            np.add.at(self._earlier_counts, file_indices, 1)
            frame = frame.filter(~is_earlier)
        if period.until and (is_later := frame["timestamp"] > period.until).any():
            self.row_accounting.after += compute_totals(frame.filter(is_later))
            self.row_accounting.record_later_timestamp(frame.select(pl.max("timestamp")).item())
            frame = frame.filter(~is_later)
        return frame

    def check_rejects(self) -> None:
        """Raise InputError if the rows read so far exceed `data.max_reject_share`."""
        self.rejects.check_limit(self._read_counts, self._is_input)

    def summarize_files(self) -> list[InputFile]:
        """After the last batch, account for the skipped rows and return each file's statistics."""
        row_counts = self._read_counts.copy()
        skipped_after = np.zeros_like(row_counts)
        start = 0
        for source_index, source in enumerate(self.files.sources):
            end = start + len(source.paths)
            period_filter = self.get_period_filter(source_index)
            if isinstance(source, ParquetSource) and period_filter:
                row_counts[start:end] = source.row_counts
                skipped_after[start:end] = source.count_later_rows(period_filter)
                if skipped_after[start:end].any():
                    latest_timestamp = source.find_latest_timestamp(period_filter.column)
                    self.row_accounting.record_later_timestamp(latest_timestamp)
            start = end
        skipped_before = row_counts - self._read_counts - skipped_after
        self.row_accounting.unread_before = int(skipped_before.sum())
        self.row_accounting.unread_after = int(skipped_after.sum())
        microseconds = pl.Series(self._first_timestamps).replace(_NO_TIMESTAMP, None)
        first_timestamps = microseconds.cast(TIMESTAMP_DTYPE).to_list()
        return [
            InputFile(
                path=path,
                size_bytes=self.snapshot.versions[path].size,
                row_count=int(row_counts[index]),
                rows_read=int(self._read_counts[index]),
                rows_before=int(self._earlier_counts[index] + skipped_before[index]),
                first_timestamp=first_timestamps[index],
                is_input=bool(self._is_input[index]),
                modified_ns=self.snapshot.versions[path].modified_ns,
            )
            for index, path in enumerate(self.files.storage_paths)
        ]

    def skip_prepared_rows(
        self, source_index: int, positions: range, totals: AmountTotals, first_time: int
    ) -> None:
        """Account for valid rows of one Parquet file that `iter_batches` must not yield.

        `totals` are theirs, and `first_time` is their earliest timestamp in microseconds.
        """
        source = self.files.sources[source_index]
        assert isinstance(source, ParquetSource)
        source.skipped_ranges.append(positions)
        row_id = (source_index << POSITION_BITS) + positions.start
        [file_index] = self.files.locate_rows(np.array([row_id])).file_indices
        self.row_accounting.read += totals
        self._read_counts[file_index] += len(positions)
        np.minimum.at(self._first_timestamps, file_index, first_time)

    def get_period_filter(self, source_index: int) -> PeriodFilter | None:
        """Return the filter by which a source may skip rows outside the period, if it can."""
        mapping = self.mapping.column_mappings[source_index]
        columns = mapping.columns.get("timestamp", [])
        if (
            len(columns) != 1
            or not any(self.period)
            or not mapping.source.can_skip_rows(columns[0])
        ):
            return None
        return PeriodFilter(columns[0], self.period)

    def _iter_raw_frames(self, workspace: Workspace, batch_size: int) -> Iterator[pl.DataFrame]:
        """Yield SOURCE_ROW_ID, the parts of each field, and the extras of untyped sources."""
        for source_index, mapping in enumerate(self.mapping.column_mappings):
            first_row_id = source_index << POSITION_BITS
            extra_columns = {}
            if not isinstance(mapping.source, ParquetSource):
                extra_columns = self.extra_features.find_source_columns(source_index)
            columns = list(dict.fromkeys([*mapping.required_columns, *extra_columns.values()]))
            period_filter = self.get_period_filter(source_index)
            mapping.source.additive_columns = mapping.columns.get("amount", [])
            self.extra_features.allow_numeric_parsing(source_index, mapping.required_columns)
            for batch in mapping.source.iter_batches(columns, batch_size, period_filter):
                if batch.malformed_lines:
                    self._reject_malformed_lines(batch.malformed_lines, first_row_id)
                if batch.filtered_frame is not None:
                    self._store_filtered_rows(
                        mapping.select_parts(batch.filtered_frame), first_row_id, workspace
                    )
                if batch.frame.is_empty():
                    continue
                raw_frame = mapping.select_parts(batch.frame)
                row_ids = raw_frame.drop_in_place(POSITION).to_numpy() + first_row_id
                extras = [
                    batch.frame[column].alias(EXTRA_PREFIX + name)
                    for name, column in extra_columns.items()
                ]
                yield raw_frame.hstack([pl.Series(SOURCE_ROW_ID, row_ids), *extras])

    def _store_filtered_rows(
        self, raw_frame: pl.DataFrame, first_row_id: int, workspace: Workspace
    ) -> None:
        row_ids = raw_frame[POSITION].to_numpy() + first_row_id
        np.add.at(self._read_counts, self.files.locate_rows(row_ids).file_indices, 1)
        parts = [*get_field_parts(raw_frame, "amount"), *get_field_parts(raw_frame, "currency")]
        self._filtered_batches.append(
            workspace.store_frame(pl.DataFrame([*parts, raw_frame[POSITION]]))
        )

    def _report_summary_lines(self) -> None:
        sources = [source for source in self.files.sources if source.note_positions]
        if sources:
            line_count = sum(len(source.note_positions) for source in sources)
            self.row_accounting.summary_line_count = line_count
            location = sources[0].format_location(min(sources[0].note_positions))
            log.info(
                "Skipped %d totals or other summary lines, the first at %s.", line_count, location
            )

    def _reject_malformed_lines(self, lines: Sequence[MalformedLine], first_row_id: int) -> None:
        self.rejects.add_malformed_lines(lines, first_row_id)
        self.row_accounting.read += AmountTotals(len(lines))
        self.row_accounting.rejected += AmountTotals(len(lines))
        file_indices = self.files.locate_rows(np.array([first_row_id])).file_indices
        self._read_counts[file_indices] += len(lines)

    def _convert_batch(self, raw_frame: pl.DataFrame) -> pl.DataFrame:
        frame, reject_masks = self.converter.convert_batch(raw_frame)
        self.row_accounting.read += compute_totals(frame)
        # Source row ids increase within a batch, so the rows of each file are contiguous.
        file_offsets = self.files.find_file_offsets(frame[SOURCE_ROW_ID])
        row_counts = np.diff(file_offsets, append=frame.height)
        self._read_counts += row_counts
        timestamps = frame["timestamp"].to_physical().fill_null(_NO_TIMESTAMP).to_numpy()
        file_indices = np.flatnonzero(row_counts)
        minimums = np.minimum.reduceat(timestamps, file_offsets[file_indices])
        np.minimum.at(self._first_timestamps, file_indices, minimums)
        if self._is_input.any():
            frame = frame.with_columns(pl.Series(FILE_ROLE, self._file_roles.repeat(row_counts)))
        if reject_masks:
            frame = self._drop_rejects(frame, raw_frame, reject_masks)
        return self.filter_period(frame, self.period)

    def _drop_rejects(
        self, frame: pl.DataFrame, raw_frame: pl.DataFrame, reject_masks: dict[str, pl.Series]
    ) -> pl.DataFrame:
        # Parquet rows outside the period are never read, so no format rejects such rows.
        timestamps = frame["timestamp"]
        since, until = self.period
        is_in_period = timestamps.is_between(since or datetime.min, until or datetime.max)
        is_in_period = is_in_period.fill_null(True)
        is_rejected = pl.repeat(False, frame.height, eager=True)
        for reason, mask in reject_masks.items():
            mask = mask & is_in_period & ~is_rejected
            if mask.any():
                self.rejects.add_rows(raw_frame.filter(mask), reason, timestamps.filter(mask))
                is_rejected |= mask
        self.row_accounting.rejected += compute_totals(frame.filter(is_rejected))
        return frame.filter(~is_rejected)


def _rechunk_numbers(column: pl.Series) -> pl.Series:
    """NumPy can view only a contiguous column. Many strings are about to be parsed and dropped."""
    return column if column.dtype == pl.String else column.rechunk()


def _coalesce_frames(frames: Iterable[pl.DataFrame], batch_size: int) -> Iterator[pl.DataFrame]:
    """Concatenate small frames of one schema, because each batch costs several milliseconds."""
    group: list[pl.DataFrame] = []
    row_count = 0
    for frame in frames:
        capacity = batch_size * _NOMINAL_COLUMN_COUNT // max(frame.width, _NOMINAL_COLUMN_COUNT)
        if group and (row_count + frame.height > capacity or frame.schema != group[0].schema):
            yield _concat_and_clear(group)
            row_count = 0
        group.append(frame)
        row_count += frame.height
        del frame
    if group:
        yield _concat_and_clear(group)


def _concat_and_clear(frames: list[pl.DataFrame]) -> pl.DataFrame:
    frame = pl.concat(frames, rechunk=False)
    frames.clear()
    return frame
