"""Recognizes the lines around a table that are not rows: rulers, totals, trailers and row counts.

Only the first and the last lines of a table are tested, and a line that resembles a damaged row is
never a summary line, so that it is reported as a reject.
"""

import re
from collections.abc import Iterable, Sequence

MAX_SUMMARY_LINES = 50  # at each end of a table, including blank lines
_KEYWORD = re.compile(
    r"(?i)\W*(?:(?:grand |sub-? ?)?(?:totals?|totale|totaal|sum|summe|summa|suma|gesamt\w*)"
    r"|trailer|trl|footer|eof|end of \w+|(?:row |record )?count|rows|records|anzahl"
    r"|(?:opening|closing) balance|(?:anfangs|end)?saldo)(?![\w/-])|\W*(?:合计|总计|小计|合計)"
)
_DATE = re.compile(r"\d{1,4}[-/.年]\d{1,2}[-/.月]\d|\d\d?[ -]?[A-Za-z]{3}\S* ?\d\d|\d{8}")
_DIGIT = re.compile(r"\d")
_DECIMAL = re.compile(r"\d[.,]\d")


class SummaryLineDetector:
    """Compares lines with `sample_rows`, the first rows of a table of `column_count` columns."""

    def __init__(self, sample_rows: Iterable[Sequence[str]], column_count: int) -> None:
        rows = [[cell.strip() for cell in row] for row in sample_rows]
        rows = [row for row in rows if not _is_ruler(row) and not _has_keyword(row)]
        self._column_count = column_count
        self._max_filled_count = max(map(_count_filled, rows), default=column_count)
        rows = [row for row in rows if 4 * _count_filled(row) >= 3 * self._max_filled_count]
        cells = [(index, cell) for row in rows for index, cell in enumerate(row)]
        self._date_indices = {index for index, cell in cells if _DATE.match(cell)}
        self._has_spaces_in_first_column = any(
            " " in cell and not _DATE.match(cell) for index, cell in cells if index == 0
        )
        # The shapes of ids and account numbers. A total has the shape of an amount.
        self._code_shapes = {
            (index, _DIGIT.sub("0", cell))
            for index, cell in cells
            if _DIGIT.search(cell) and not (_DECIMAL.search(cell) or index in self._date_indices)
        }

    def is_summary_line(self, cells: Sequence[str]) -> bool:
        """Whether the line with `cells` is blank, a ruler, a total or another note."""
        cells = [cell.strip() for cell in cells]
        if _is_ruler(cells):
            return True
        if self._column_count == 1:
            return False
        filled_cells = list(filter(None, cells))
        is_short = len(cells) < self._column_count - 1 or len(cells) == 1
        has_date = any(
            _DATE.match(cells[index]) for index in self._date_indices if index < len(cells)
        )
        lacks_date = bool(self._date_indices) and not has_date
        if _has_keyword(cells):
            if is_short or (lacks_date and len(filled_cells) < self._max_filled_count):
                return True
            # Otherwise it may be a row whose first cell is a name such as "Total Ltd".
            is_only_keyword = not _KEYWORD.sub("", filled_cells[0], 1).strip(" :.*")
            is_sparse = len(filled_cells) < self._max_filled_count
            return is_only_keyword and is_sparse and not (has_date and self._has_code(cells))
        if self._has_code(cells) or has_date:
            return False
        if len(cells) == 1:
            return " " in cells[0] and (lacks_date or not self._has_spaces_in_first_column)
        is_caption = " " in cells[0] and not self._has_spaces_in_first_column
        is_sum = all(map(_DECIMAL.search, filled_cells))
        is_sparse = 2 * len(filled_cells) <= self._max_filled_count
        return lacks_date and (is_short or (is_sparse and (is_caption or is_sum)))

    def count_summary_lines(self, lines: Iterable[Sequence[str] | None]) -> int:
        """Return how many of the first `lines` are summary lines. None is an unparsable line."""
        count = 0
        for cells in lines:
            if count == MAX_SUMMARY_LINES or cells is None or not self.is_summary_line(cells):
                break
            count += 1
        return count

    def _has_code(self, cells: Sequence[str]) -> bool:
        shapes = ((index, _DIGIT.sub("0", cell)) for index, cell in enumerate(cells))
        return not self._code_shapes.isdisjoint(shapes)


def is_note(cells: Sequence[str]) -> bool:
    """Whether the summary line with `cells` has content, unlike a blank line or a ruler."""
    return not _is_ruler(cells)


def _is_ruler(cells: Sequence[str]) -> bool:
    return not any(character.isalnum() for cell in cells for character in cell)


def _has_keyword(cells: Sequence[str]) -> bool:
    return bool(_KEYWORD.match(next(filter(None, cells), "")))


def _count_filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))
