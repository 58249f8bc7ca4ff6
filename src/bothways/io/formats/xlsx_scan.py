"""Scans the XML of an .xlsx workbook for two things that calamine does not report.

calamine allocates a sheet's whole range at once and aborts the process if that fails, so the range must be known
first. It also reads a formula that has no saved value as an empty cell.
"""

import re
import zipfile
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO, NamedTuple
from xml.etree import ElementTree

_CHUNK_SIZE = 1 << 20
_CELL_REFERENCE = re.compile(rb'<(?:\w+:)?c (?:[^<>]*? )??r="([A-Z]{1,3})(\d+)"[^<>]*+(?<!/)>\s*<(?!/)')
_FORMULA_WITHOUT_VALUE = re.compile(
    rb'<(?:\w+:)?c (?![^<>]*t="(?:str|inlineStr)")(?:[^<>]*? )??r="(\w+)"[^<>]*+>\s*'
    rb"<(?:\w+:)?f\b(?:[^<>]*/>|[^<>]*>[^<]*</[\w:]+>)\s*(?:<(?:\w+:)?v\s*/>|<(?:\w+:)?v></|</)"
)
_FORMULA_TAG = re.compile(rb"f[ >/](?<=[<:]f.)")


class SheetScan(NamedTuple):
    cell_count: int = 0  # in the range from the first cell with a value to the last
    row_count: int = 0  # of rows with a value
    last_cell: str = ""
    formula_without_value: str | None = None  # the reference of the first such cell


def scan_sheets(archive: zipfile.ZipFile, names: list[str]) -> dict[str, SheetScan]:
    """Return the scan of each named sheet. It is empty for a workbook in another format, such as .ods."""
    members = {PurePosixPath(member).name.lower(): member for member in archive.namelist()}
    if not {"workbook.xml", "workbook.xml.rels"} <= members.keys():
        return {}
    relationships = ElementTree.fromstring(archive.read(members["workbook.xml.rels"]))
    targets = {item.get("Id"): PurePosixPath(item.get("Target", "")).name.lower() for item in relationships}
    scans = {}
    for sheet in ElementTree.fromstring(archive.read(members["workbook.xml"])).iterfind(".//{*}sheet"):
        target = next((targets.get(value) for key, value in sheet.items() if key.endswith("}id")), None)
        if sheet.get("name") in names and target in members:
            with archive.open(members[target]) as file:
                scans[sheet.attrib["name"]] = _scan_sheet(file)
    return scans


def _scan_sheet(file: IO[bytes]) -> SheetScan:
    column_letters, row_digits, formula = set[bytes](), set[bytes](), None
    for chunk in _iter_chunks(file):
        if references := _CELL_REFERENCE.findall(chunk):
            letters, digits = zip(*references, strict=True)
            column_letters.update(letters)
            row_digits.update(digits)
        if formula is None and _FORMULA_TAG.search(chunk) and (match := _FORMULA_WITHOUT_VALUE.search(chunk)):
            formula = match[1].decode()
    if not row_digits:
        return SheetScan()
    columns = {_parse_column(letters): letters.decode() for letters in column_letters}
    rows = list(map(int, row_digits))
    cell_count = (max(columns) - min(columns) + 1) * (max(rows) - min(rows) + 1)
    return SheetScan(cell_count, len(rows), f"{columns[max(columns)]}{max(rows)}", formula)


def _iter_chunks(file: IO[bytes]) -> Iterator[bytes]:
    """Yield chunks that overlap by more than the length of a formula, so that one of them has each cell whole."""
    overlap = b""
    while chunk := file.read(_CHUNK_SIZE):
        yield overlap + chunk
        overlap = chunk[-_CHUNK_SIZE // 32 :]


def _parse_column(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))
