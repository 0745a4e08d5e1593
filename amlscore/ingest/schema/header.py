"""The column names of a file, and how configured names are matched to them."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

_IGNORED_CHARACTERS = re.compile(r"(?<!\d)[\s_\ufeff-]+|[\s_\ufeff-]+(?!\d)")
_NUMBERED_NAME = re.compile(r"(.+)#([1-9]\d{0,4})")
_MIN_HEADER_FILL_RATIO = 0.75


@lru_cache(maxsize=65_536)
def normalize_column_name(name: str) -> str:
    """Remove the case, spaces, hyphens and underscores of `name`, except between two digits."""
    return re.sub(r"[\s_-]+", "_", _IGNORED_CHARACTERS.sub("", name.casefold()))


class Header:
    """Gives each of `cells` a unique name in `names`: the second `Account` is `Account#2`."""

    def __init__(self, cells: Sequence[str]) -> None:
        self.names: list[str] = []
        self._cells = cells
        self._cell_counts: Counter[str] = Counter()
        self._names_by_normalized_name: dict[str, list[str]] = defaultdict(list)
        for cell in cells:
            self._cell_counts[cell] += 1
            occurrence = self._cell_counts[cell]
            name = cell if cell and occurrence == 1 else f"{cell}#{occurrence}"
            self.names.append(name)
            self._names_by_normalized_name[normalize_column_name(cell)].append(name)

    def find_columns(self, name: str) -> list[str]:
        """Return the one column called exactly `name`, or else all that match it normalized."""
        if self._cell_counts[name] == 1:
            return [name]
        if matches := self._names_by_normalized_name.get(normalize_column_name(name)):
            return matches
        numbered = _NUMBERED_NAME.fullmatch(name)
        if not numbered:
            return []
        stem = numbered[1]
        index = int(numbered[2]) - 1
        matches = self._names_by_normalized_name.get(normalize_column_name(stem), [])
        if index < len(matches):
            return [matches[index]]
        # pandas and Polars rename a repeated column when they save the file again.
        renamed = (f"{stem}.{index}", f"{stem}_duplicated_{index - 1}")
        return [other for other in renamed if other in self._cell_counts]

    def replace_columns(self, normalized_names: Collection[str], new_names: list[str]) -> Header:
        """Return a header without the columns of `normalized_names`, and with `new_names`."""
        cells = [
            cell for cell in self._cells if normalize_column_name(cell) not in normalized_names
        ]
        return Header([*cells, *new_names])

    def find_closest_name(self, name: str) -> str | None:
        """Return the column whose name is most similar to `name`, if any is similar."""
        names = {normalize_column_name(other): other for other in self.names}
        matches = difflib.get_close_matches(normalize_column_name(name), names, n=1, cutoff=0.7)
        return names[matches[0]] if matches else None


class HeaderMatch(NamedTuple):
    row_index: int
    match_count: int


def find_header_row(rows: Sequence[Sequence[str]], expected_names: frozenset[str]) -> HeaderMatch:
    """Return the first of `rows` that contains most of `expected_names`.

    If no row contains any, return the first that is nearly as full as the fullest: a title above
    a table fills only one or two cells.
    """
    stems = {normalize_column_name(_NUMBERED_NAME.sub(r"\1", name)) for name in expected_names}
    best = HeaderMatch(row_index=0, match_count=0)
    for row_index, row in enumerate(rows):
        match_count = len(stems.intersection(map(normalize_column_name, row)))
        if match_count > best.match_count:
            best = HeaderMatch(row_index, match_count)
        if 2 * match_count > len(stems):
            break
    if best.match_count:
        return best
    cell_counts = [sum(bool(cell.strip()) for cell in row) for row in rows]
    min_count = _MIN_HEADER_FILL_RATIO * max(cell_counts)
    row_index = next(index for index, count in enumerate(cell_counts) if count >= min_count)
    return HeaderMatch(row_index, match_count=0)
