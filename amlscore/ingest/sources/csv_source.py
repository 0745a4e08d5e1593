"""Delimited text files, plain or compressed, read as strings one block at a time.

Polars pads short rows and reports no line numbers. It therefore parses only the blocks in which
every line is provably one complete row. The `csv` module parses the others.
"""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.core.errors import InputError
from amlscore.core.resources import get_thread_count
from amlscore.core.thread_pool import parallel_map
from amlscore.ingest.settings import FormatSettings
from amlscore.ingest.sources.archives import FileReference
from amlscore.ingest.sources.base import (
    HEADER_SEARCH_ROWS,
    MAX_FIELD_LENGTH,
    POSITION,
    MalformedLine,
    PeriodFilter,
    Source,
    SourceBatch,
    build_empty_file_error,
    build_field_length_error,
    drop_blank_rows,
)
from amlscore.ingest.sources.csv_records import (
    detect_layout,
    is_quote_open,
    iter_records,
    split_line,
)
from amlscore.ingest.sources.numeric_columns import find_zero_padded_columns, infer_numeric_dtypes
from amlscore.ingest.sources.summary_lines import MAX_SUMMARY_LINES, is_note
from amlscore.ingest.sources.text_stream import decode_chunk, iter_text_chunks

BLOCK_BYTES = 4 << 20
_BYTES_PER_ROW = 256  # nominal; converts a batch size to a number of blocks
_MAX_GROUP_SIZE = 16
_COLUMNS_PER_BLOCK = 16
_HEAD_BYTES = 128 << 10
_MAX_TRAILER_BYTES = 16 << 10
_MARKUP = re.compile(
    rb"(?i)\s*(?:<(?:!doctype|\?xml|html|head|meta|body|style|table|div)|mime-version:)"
)
_HEAD_LINES = 2 * HEADER_SEARCH_ROWS


class _ParsedBlock(NamedTuple):
    frame: pl.DataFrame | None  # a row for each line; None if the block is irregular
    line_feed_count: int


class CsvSource(Source):
    """The text `file`. Its header is the line with most of `expected_names`."""

    position_unit = "line"

    def __init__(
        self, file: FileReference, settings: FormatSettings, expected_names: frozenset[str]
    ) -> None:
        path = file.display_path
        self._iter_chunks = partial(iter_text_chunks, file, settings.encoding)
        with closing(self._iter_chunks(_HEAD_BYTES)) as chunks:
            head = b"".join(islice(chunks, 2))
        lines = decode_chunk(head, path).split("\n", _HEAD_LINES)[:_HEAD_LINES]
        if not any(line.strip() for line in lines):
            raise build_empty_file_error(path)
        if "\0" in lines[0]:
            raise InputError(
                f"{path}: this is not Parquet, XLSX or {settings.encoding} text. If it is text in "
                "another encoding, set data.format.encoding."
            )
        if _MARKUP.match(head):
            raise InputError(
                f"{path}: this file is HTML or XML, not a workbook or CSV. Open it in a "
                "spreadsheet program, and save it as XLSX or CSV."
            )
        self._layout = detect_layout(lines, settings, expected_names)
        super().__init__([path], self._layout.header_cells)
        self._dialect = self._layout.dialect
        self._column_names = self.header.names[: len(self._layout.header_cells)]
        start = self._layout.header_line_count
        is_note_line = self._match_summary_lines(lines[start:])
        self.note_positions.update((start + np.flatnonzero(is_note_line)).tolist())
        self._skipped_line_count = start + len(is_note_line)
        self._trailer_offsets: list[int] = []  # of its notes, from the end of the rows
        self._schema: dict[str, pl.DataType] = dict.fromkeys(self._column_names, pl.String())

    def _iter_stored_batches(
        self, columns: Sequence[str], batch_size: int, period_filter: PeriodFilter | None
    ) -> Iterator[SourceBatch]:
        blocks = self._iter_blocks()
        # A batch of several blocks amortizes the work for each column.
        group_size = min(
            batch_size * _BYTES_PER_ROW // BLOCK_BYTES,
            len(columns) // _COLUMNS_PER_BLOCK,
            _MAX_GROUP_SIZE,
        )
        group_size = max(group_size, 2 * get_thread_count())
        position = self._skipped_line_count
        remainder = b""  # the lines of a record whose quoted field continues in the next block
        numeric_names = self._list_numeric_candidates(columns)
        dtypes: dict[str, pl.DataType] = {}  # inferred from the latest block of strings
        while group := list(islice(blocks, 1 if numeric_names and not dtypes else group_size)):
            frames: list[pl.DataFrame] = []  # of consecutive regular blocks, up to `position`
            parsed_blocks = parallel_map(partial(self._parse_block, dtypes), group)
            for data, (frame, line_feed_count) in zip(group, parsed_blocks, strict=True):
                if frames and (frame is None or remainder or frame.dtypes != frames[0].dtypes):
                    yield _concat_blocks(frames, columns, position)
                if frame is not None and not remainder:
                    frames.append(frame)
                    position += frame.height
                    continue
                position += line_feed_count
                batch, remainder = self._parse_irregular_block(columns, remainder + data, position)
                yield batch
            last_frame = parsed_blocks[-1].frame
            if numeric_names and last_frame is not None and set(last_frame.dtypes) == {pl.String}:
                dtypes = infer_numeric_dtypes(last_frame, numeric_names)
                numeric_names = list(dtypes)
            del group, parsed_blocks, last_frame
            if frames:
                yield _concat_blocks(frames, columns, position)
        if remainder:
            yield self._parse_irregular_block(columns, remainder, position, is_last=True)[0]
        self.note_positions.update(position + offset for offset in self._trailer_offsets)

    def _list_numeric_candidates(self, columns: Sequence[str]) -> list[str]:
        operand_names = self._transform.list_operand_columns() if self._transform else set()
        return [
            name for name in columns if name in self.numeric_columns and name not in operand_names
        ]

    def _iter_blocks(self) -> Iterator[bytes]:
        """Yield the lines between the header and the trailer, in blocks of whole lines."""
        lines_to_skip = self._skipped_line_count
        pending = b""  # withheld until it is known not to hold the last lines
        for data in self._iter_chunks(BLOCK_BYTES):
            if lines_to_skip:
                *skipped_lines, data = data.split(b"\n", lines_to_skip)
                lines_to_skip -= len(skipped_lines)
            if lines_to_skip:
                continue
            if pending and len(data) >= min(_MAX_TRAILER_BYTES, BLOCK_BYTES):
                yield pending
                pending = b""
            pending += data
        if pending := self._strip_trailer(pending):
            yield pending

    def _strip_trailer(self, data: bytes) -> bytes:
        """Remove the summary lines from the end of `data`."""
        last_lines = data[-_MAX_TRAILER_BYTES:].split(b"\n")[::-1]
        if len(data) > _MAX_TRAILER_BYTES:
            last_lines.pop()  # it may be incomplete
        texts = [line.decode(errors="replace") for line in last_lines[:MAX_SUMMARY_LINES]]
        is_note_line = self._match_summary_lines(texts)
        self._trailer_offsets = np.flatnonzero(is_note_line[::-1]).tolist()
        byte_count = len(b"\n".join(last_lines[: len(is_note_line)]))
        return data[: len(data) - byte_count]

    def _match_summary_lines(self, lines: Sequence[str]) -> list[bool]:
        """Return an entry for each summary line at the start of `lines`: whether it has content."""
        quote = self._dialect.quote
        rows = [
            None if quote and line.count(quote) % 2 else split_line(line, self._dialect)
            for line in lines[:MAX_SUMMARY_LINES]
        ]
        line_count = self._layout.detector.count_summary_lines(rows)
        return [is_note(cells or []) for cells in rows[:line_count]]

    def _parse_block(self, dtypes: dict[str, pl.DataType], data: bytes) -> _ParsedBlock:
        """Parse `data` with `dtypes` if they lose nothing, such as leading zeros, or as strings."""
        separator, quote, _ = self._dialect
        if dtypes and not (quote and quote.encode() in data):
            block = self._parse_regular_block(data, self._schema | dtypes)
            indices = find_zero_padded_columns(data, separator, len(self._column_names))
            is_padded = any(self._column_names[index] in dtypes for index in indices)
            if block.frame is not None and not is_padded:
                return block
        return self._parse_regular_block(data, self._schema)

    def _parse_regular_block(self, data: bytes, schema: dict[str, pl.DataType]) -> _ParsedBlock:
        """Parse `data` with Polars, if every line is a row with all its fields."""
        line_feed_count = _count_byte(data, "\n")
        irregular = _ParsedBlock(None, line_feed_count)
        line_count = line_feed_count + (not data.endswith(b"\n"))
        separator, quote, escape = self._dialect
        if (escape and escape.encode() in data) or _has_long_line(data):
            return irregular
        if quote and quote.encode() not in data:
            quote = None
        if quote and not self._has_regular_quotes(data, quote):
            return irregular
        try:  # a line with too many fields fails here
            frame = pl.read_csv(
                data,
                has_header=False,
                separator=separator,
                quote_char=quote,
                schema=schema,
                truncate_ragged_lines=False,
            )
        except pl.exceptions.PolarsError:
            return irregular
        if frame.height != line_count:
            return irregular
        # Polars pads a line with too few fields, so that its last column is null.
        may_be_padded = not quote and frame.to_series(-1).has_nulls()
        if may_be_padded and _count_byte(data, separator) != line_count * (frame.width - 1):
            return irregular
        return _ParsedBlock(frame, line_feed_count)

    def _has_regular_quotes(self, data: bytes, quote: str) -> bool:
        """Whether quotes enclose only whole fields, and every line has the header's field count."""
        codes = np.frombuffer(b"\n" + data.removesuffix(b"\n") + b"\n", np.uint8)
        token_offsets = np.flatnonzero(
            (codes == ord(quote)) | (codes == ord(self._dialect.separator)) | (codes == ord("\n"))
        )
        tokens = codes[token_offsets]
        is_quote = tokens == ord(quote)
        is_line_feed = tokens == ord("\n")
        is_quoted = np.logical_xor.accumulate(is_quote)
        is_adjacent = np.diff(token_offsets) == 1
        opens_inside_field = is_quote[1:] & is_quoted[1:] & ~is_adjacent
        closes_inside_field = is_quote[:-1] & ~is_quoted[:-1] & ~is_adjacent
        if (opens_inside_field | closes_inside_field).any() or is_quoted[is_line_feed].any():
            return False
        line_ends = np.flatnonzero(is_line_feed[~is_quoted & ~is_quote])
        return bool((np.diff(line_ends) == len(self._column_names)).all())

    def _parse_irregular_block(
        self, columns: Sequence[str], data: bytes, end: int, *, is_last: bool = False
    ) -> tuple[SourceBatch, bytes]:
        """Return the rows in `data`, and the lines of a last record that is not yet complete.

        `end` is the position of the line after the last line feed in `data`.
        """
        lines = io.StringIO(decode_chunk(data, self.paths[0])).readlines()
        first_position = end - data.count(b"\n")
        column_count = len(self._column_names)
        column_indices = [self._column_names.index(name) for name in columns]
        rows = []
        positions = []
        malformed_lines = []
        remainder = ""
        for line_index, cells in iter_records(lines, self._dialect, column_count):
            line = lines[line_index]
            position = first_position + line_index
            if len(line) > MAX_FIELD_LENGTH and max(map(len, cells or [line])) > MAX_FIELD_LENGTH:
                raise build_field_length_error(self.format_location(position))
            if cells is None and not is_last and is_quote_open(lines, line_index, self._dialect):
                remainder = "".join(lines[line_index:])
                break
            if cells is not None and not "".join(cells).strip():
                continue
            if cells is not None and self._is_complete_row(cells):
                rows.append([cells[index] for index in column_indices])
                positions.append(position)
            else:
                malformed_lines.append(self._describe_malformed_line(position, line, cells))
        frame = pl.DataFrame(rows, dict.fromkeys(columns, pl.String), orient="row")
        frame = pl.DataFrame([*frame, pl.Series(POSITION, positions, pl.Int64)])
        return SourceBatch(frame, malformed_lines), remainder.encode()

    def _is_complete_row(self, cells: list[str]) -> bool:
        column_count = len(self._column_names)
        if len(cells) > column_count and self._layout.is_last_column_filled:
            return (
                bool(cells[column_count - 1].strip()) and not "".join(cells[column_count:]).strip()
            )
        return len(cells) == column_count

    def _describe_malformed_line(
        self, position: int, line: str, cells: list[str] | None
    ) -> MalformedLine:
        """Raise InputError if `line` is the incomplete last line of the file."""
        column_count = len(self._column_names)
        if not line.endswith("\n") and (cells is None or 1 < len(cells) < column_count):
            raise InputError(
                f"{self.format_location(position)}: the file ends in the middle of a row, so it "
                "appears to be truncated. Export it again."
            )
        has_escaped_quote = self._dialect.escape is None and f"\\{self._dialect.quote}" in line
        if has_escaped_quote:
            reason = "a quote is escaped with a backslash; see data.format.escape"
        elif cells is None:
            reason = "a quote that is not closed where its field ends; see data.format.quote"
        elif len(cells) < column_count:
            reason = f"too few fields: {len(cells)} where the header has {column_count}"
        else:
            reason = f"too many fields: {len(cells)} where the header has {column_count}"
        return MalformedLine(position, reason, line.rstrip("\n"), has_escaped_quote)


def _concat_blocks(frames: list[pl.DataFrame], columns: Sequence[str], end: int) -> SourceBatch:
    """Join and clear `frames`, which hold the lines up to the position `end`."""
    frame = pl.concat(frames, rechunk=False)
    frames.clear()
    frame = frame.hstack([pl.Series(POSITION, np.arange(end - frame.height, end))])
    return SourceBatch(drop_blank_rows(frame)[[*columns, POSITION]])


def _count_byte(data: bytes, character: str) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def _has_long_line(data: bytes) -> bool:
    """True if a line exceeds `MAX_FIELD_LENGTH` bytes, and possibly if one has half as many."""
    step = MAX_FIELD_LENGTH // 2
    starts = range(0, len(data) - step, step)
    return any(data.find(b"\n", start, start + step) < 0 for start in starts)
