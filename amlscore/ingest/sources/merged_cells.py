"""Reads the merged ranges of an XLSX sheet, which fastexcel does not expose."""

import io
import re
import zipfile
from typing import NamedTuple
from xml.etree import ElementTree

_MERGED_RANGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+)(\d+):[A-Z]+(\d+)""")


class MergedRange(NamedTuple):
    """The zero-based first column of a range, which holds its value, and its inclusive rows."""

    column_index: int
    first_row: int
    last_row: int


def read_merged_ranges(content: bytes, sheet_name: str) -> list[MergedRange]:
    """Return the ranges of several rows in `sheet_name`, or none if `content` is not XLSX."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            xml = archive.read(_find_sheet_member(archive, sheet_name))
    except zipfile.BadZipFile, KeyError:
        return []
    return [
        MergedRange(_parse_column_letters(letters), int(first_row) - 1, int(last_row) - 1)
        for letters, first_row, last_row in _MERGED_RANGE.findall(xml)
        if first_row != last_row
    ]


def _find_sheet_member(archive: zipfile.ZipFile, sheet_name: str) -> str:
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    relationship_ids = {
        sheet.get("name"): value
        for sheet in workbook.iterfind(".//{*}sheet")
        for attribute, value in sheet.items()
        if attribute.endswith("}id")
    }
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {element.get("Id"): element.attrib["Target"] for element in relationships}
    target = targets[relationship_ids[sheet_name]]
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _parse_column_letters(letters: bytes) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number - 1
