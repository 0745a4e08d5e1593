"""Splits delimited text into cells with the `csv` module, and detects its separator and header."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from amlscore.ingest.schema.header import find_header_row
from amlscore.ingest.settings import FormatSettings
from amlscore.ingest.sources.base import HEADER_SEARCH_ROWS, MAX_FIELD_LENGTH, count_similar_cells
from amlscore.ingest.sources.summary_lines import SummaryLineDetector

_SEPARATORS = ",;\t|"


class CsvDialect(NamedTuple):
    separator: str
    quote: str | None
    escape: str | None


class CsvRecord(NamedTuple):
    line_index: int  # of the record's first line
    cells: list[str] | None  # None if its quotes are unbalanced


class CsvLayout(NamedTuple):
    dialect: CsvDialect
    header_line_count: int  # the header and the lines above it
    header_cells: list[str]
    detector: SummaryLineDetector
    # If the last column is never blank, one more blank cell is a trailing separator, not a shift.
    is_last_column_filled: bool


def iter_records(
    lines: Sequence[str], dialect: CsvDialect, column_count: int | None
) -> Iterator[CsvRecord]:
    """Yield the records in `lines`. One of several lines must have `column_count` cells, if given.

    After an invalid record, parsing resumes at its second line, so a stray quote costs one row.
    """
    start = 0
    while start < len(lines):
        reader_start = start
        reader = _create_reader(map(lines.__getitem__, range(start, len(lines))), dialect)
        with suppress(csv.Error):
            for cells in reader:
                end = reader_start + reader.line_num
                if column_count is not None and end > start + 1:
                    is_joined = _contains_rows(lines[start:end], dialect.separator, column_count)
                    if is_joined or len(cells) != column_count:
                        break
                yield CsvRecord(start, cells)
                start = end
        if start < len(lines):
            yield CsvRecord(start, split_line(lines[start], dialect))
            start += 1


def _contains_rows(lines: Sequence[str], separator: str, column_count: int) -> bool:
    """Whether the `lines` of one record are separate rows that two stray quotes have joined."""
    first_row, *other_rows = (line.split(separator) for line in lines)
    return len(first_row) >= column_count and any(
        len(row) == column_count and count_similar_cells(first_row, row) for row in other_rows
    )


def _create_reader(lines: Iterator[str], dialect: CsvDialect) -> csv.Reader:  # type: ignore[name-defined]
    separator, quote, escape = dialect
    if escape:
        # The csv module drops every escape character, which would turn \N into N.
        special = re.escape(f"{escape}{separator}{quote or ''}\n")
        pattern = re.compile(f"({re.escape(escape)}[{special}])|{re.escape(escape)}")
        lines = (pattern.sub(lambda match: match[1] or 2 * match[0], line) for line in lines)
    if quote and separator != "\t":
        tab_padding = re.compile(rf"(?:^|(?<={re.escape(separator)})) *\t[ \t]*(?={quote})")
        lines = (tab_padding.sub("", line) if "\t" in line else line for line in lines)
    return csv.reader(
        lines,
        delimiter=separator,
        quotechar=quote,
        escapechar=escape,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
        skipinitialspace=separator != " ",
        strict=True,
    )


def split_line(line: str, dialect: CsvDialect) -> list[str] | None:
    """Return the cells of `line`, which may have padding after quotes, or None if it is invalid."""
    if dialect.quote:
        whitespace = " \t\u00a0".replace(dialect.separator, "")
        padding = rf"{dialect.quote}[{whitespace}]+(?={re.escape(dialect.separator)}|$)"
        line = re.sub(padding, dialect.quote, line)
    with suppress(csv.Error):
        return next(_create_reader(iter([line]), dialect), [])
    return None


def is_quote_open(lines: Sequence[str], start: int, dialect: CsvDialect) -> bool:
    """Whether a quote is open from line `start` to the end of `lines`, within the field limit."""
    if dialect.quote is None:
        return False
    quote_count = 0
    length = 0
    for index in range(start, len(lines)):
        line = lines[index]
        if dialect.escape:
            line = re.sub(f"{re.escape(dialect.escape)}.", "", line)
        quote_count += line.count(dialect.quote)
        length += len(line)
        if length > MAX_FIELD_LENGTH or quote_count % 2 == 0:
            return False
    return True


def detect_layout(
    lines: list[str], settings: FormatSettings, expected_names: frozenset[str]
) -> CsvLayout:
    """Find the header among a file's first `lines`, which have no line ends.

    Without `settings.separator`, the separator is that whose header has most of `expected_names`,
    and then most columns.
    """
    terminated_lines = [f"{line}\n" for line in lines]
    names = list(settings.column_names)
    candidates: list[tuple[tuple[int, int], CsvDialect, int, list[str], list[list[str]]]] = []
    for separator in settings.separator or _SEPARATORS:
        if candidates and not any(separator in line for line in lines):
            continue
        dialect = CsvDialect(separator, settings.quote, settings.escape)
        records = list(islice(iter_records(terminated_lines, dialect, None), HEADER_SEARCH_ROWS))
        rows = [record.cells or [] for record in records]
        row_index, match_count = find_header_row(rows, frozenset(names) or expected_names)
        if names and 2 * match_count <= len(names):
            fitting_count = sum(len(row) - len(names) in (0, 1) for row in rows)
            candidates.append(((0, fitting_count), dialect, 0, names, rows))
            continue
        header = rows[row_index]
        line_count = records[row_index].line_index + 1 + "".join(header).count("\n")
        cells = [cell.strip() for cell in header]
        rank = (match_count, len(header))
        candidates.append((rank, dialect, line_count, cells, rows[row_index + 1 :]))
    _, dialect, line_count, cells, rows = max(candidates, key=lambda candidate: candidate[0])
    detector = SummaryLineDetector(rows, len(cells))
    rows = [row for row in rows if not detector.is_summary_line(row)]
    cells = _align_header(cells, rows)
    last_cells = [row[-1].strip() for row in rows if len(row) == len(cells)]
    return CsvLayout(dialect, line_count, cells, detector, bool(last_cells) and all(last_cells))


def _align_header(cells: list[str], rows: list[list[str]]) -> list[str]:
    """Add or remove empty last cells if only the header or only the rows end in separators."""
    if not rows:
        return cells
    modal_length = Counter(map(len, rows)).most_common(1)[0][0]
    if modal_length < len(cells) and not any(cells[modal_length:]):
        return cells[:modal_length]
    excess_cells = [cell for row in rows if len(row) == modal_length for cell in row[len(cells) :]]
    has_exact_rows = any(len(row) == len(cells) for row in rows)
    if excess_cells and not "".join(excess_cells).strip() and not has_exact_rows:
        return cells + [""] * (modal_length - len(cells))
    return cells
