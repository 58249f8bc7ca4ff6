"""Reads Excel and OpenDocument workbooks with calamine."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, BinaryIO
from xml.etree.ElementTree import ParseError

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from bothways.data.cells import fold_text
from bothways.errors import InputError, format_list, quote_text
from bothways.io.cells import Row, format_cell
from bothways.io.columns import find_text_columns
from bothways.io.formats.xlsx_scan import SheetScan, scan_sheets
from bothways.io.grid import GridRow, build_table, sample_grid
from bothways.io.layout import detect_layout
from bothways.io.names import is_text_name
from bothways.io.options import ReadOptions
from bothways.io.source import Source
from bothways.io.summary_sheet import SUMMARY_SHEET, SummaryRow
from bothways.io.table import LazyRows, Table

MAX_CELL_COUNT = 40_000_000  # in the ranges of all sheets that are loaded; calamine allocates 32 bytes for each
MAX_UNCOMPRESSED_BYTES = 1_000_000_000


def read_workbook(source: Source, options: ReadOptions) -> Table:
    """Read the sheet that `options` names, or else the one visible sheet that holds the texts."""
    try:
        with source.open() as file:
            sheets, scans = _load_sheets(file, source.name, options.sheet)
    except PasswordError:
        raise InputError(f"{source.name} is locked with a password. Save a copy that has none.") from None
    except (CalamineError, zipfile.BadZipFile, zlib.error, ParseError) as error:
        raise InputError(
            f"{source.name} cannot be read as a workbook ({error}). Save it again as .xlsx. "
            "If it is an archive, unpack it; if it is text under another name, give `format`."
        ) from None
    tables = {
        name: table for name, sheet in sheets.items() if (table := _read_sheet(source, sheet, options)) is not None
    }
    if len(tables) > 1 and SUMMARY_SHEET in tables and _is_own_summary(sheets[SUMMARY_SHEET]):
        del tables[SUMMARY_SHEET]
    selected = _select_sheet(tables, source.name, options) if tables else None
    table = Table(source.name, [], []) if selected is None else tables[selected]
    for name, scan in scans.items():
        # An oversized sheet is ignored only if it has fewer rows of values than the selected one.
        if name not in sheets and scan.row_count > len(table):
            raise InputError(
                f"The sheet {quote_text(name)} of {source.name} extends to the cell {scan.last_cell}, past the limit "
                f"of {MAX_CELL_COUNT:,} cells. Delete any stray cell, save it as CSV, or name another with `sheet`."
            )
        if scan.formula_without_value and (name == selected or not table):
            raise InputError(
                f"The formula in cell {scan.formula_without_value} of the sheet {quote_text(name)} of {source.name} "
                "has no saved value. Open the workbook in a spreadsheet program and save it, which computes the values."
            )
    if selected is not None and len(tables) + len(scans.keys() - sheets) > 1:
        table.notes.append(f"Of {source.name}, the sheet {quote_text(selected)} was read. For another, give `sheet`.")
    return table


def _load_sheets(
    file: BinaryIO, name: str, sheet_name: str | None
) -> tuple[dict[str, CalamineSheet], dict[str, SheetScan]]:
    """Return the candidate sheets that fit within MAX_CELL_COUNT together, and the scans of all candidates."""
    archive = zipfile.ZipFile(file) if file.read(2) == b"PK" else None
    if archive and sum(member.file_size for member in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
        raise InputError(f"{name} expands past the limit of {MAX_UNCOMPRESSED_BYTES:,} bytes. Save the sheet as CSV.")
    file.seek(0)
    workbook = CalamineWorkbook.from_filelike(file)
    candidates = _list_candidate_sheets(workbook, name, sheet_name)
    scans = scan_sheets(archive, candidates) if archive else {}
    oversized, total_cell_count = set(), 0
    for candidate, scan in sorted(scans.items(), key=lambda item: item[1].cell_count):
        total_cell_count += scan.cell_count
        if total_cell_count > MAX_CELL_COUNT:
            oversized.add(candidate)
    loadable = (candidate for candidate in candidates if candidate not in oversized)
    return {candidate: workbook.get_sheet_by_name(candidate, load_merged_cells=False) for candidate in loadable}, scans


def _list_candidate_sheets(workbook: CalamineWorkbook, name: str, sheet_name: str | None) -> list[str]:
    if sheet_name is None:
        visible = (sheet for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible)
        return [sheet.name for sheet in visible if sheet.typ == SheetTypeEnum.WorkSheet]
    if sheet_name in workbook.sheet_names:
        return [sheet_name]
    matches = [other for other in workbook.sheet_names if fold_text(other) == fold_text(sheet_name)]
    if not matches:
        raise InputError(f"{name} has no sheet {sheet_name!r}. Its sheets are {format_list(workbook.sheet_names)}.")
    return matches[:1]


def _is_own_summary(sheet: CalamineSheet) -> bool:
    """Return whether the header has the columns that `classify` writes. The user may have added more."""
    return set(SummaryRow._fields) <= set(next(sheet.iter_rows()))


def _select_sheet(tables: Mapping[str, Table], name: str, options: ReadOptions) -> str:
    """Return the sheet with an expected column, or else the one with a conventional name for texts.

    A sheet with at least as many rows of free text is a candidate too, since the other may be only its legend.
    """
    tables = {sheet: table for sheet, table in tables.items() if table} or dict(list(tables.items())[:1])
    candidates = [sheet for sheet, table in tables.items() if any(map(table.has_column, options.expected_columns))]
    if not candidates:
        named = {sheet: len(table) for sheet, table in tables.items() if any(map(is_text_name, table.columns))}
        has_text_column = any(tables[sheet].has_column("text") for sheet in named)
        candidates = [
            sheet
            for sheet, table in tables.items()
            if sheet in named
            or not named
            or (not has_text_column and len(table) >= min(named.values()) and find_text_columns(table))
        ]
    if len(candidates) > 1:
        summary = "; ".join(
            f"{quote_text(sheet)}, with {format_list(tables[sheet].columns[:5])}" for sheet in candidates[:10]
        )
        raise InputError(f"Cannot tell which sheet of {name} holds the texts: {summary}. Name it with `sheet`.")
    return candidates[0]


def _read_sheet(source: Source, sheet: CalamineSheet, options: ReadOptions) -> Table | None:
    """Return None for a sheet that has only blank cells."""
    width = sheet.width

    def iter_rows() -> Iterator[GridRow]:
        for row_number, cells in enumerate(sheet.iter_rows(preserve_errors=True, empty_as_none=True), start=1):
            is_empty = cells.count(None) == len(cells)
            yield row_number, [None] if is_empty else cells[-width:]

    sample = sample_grid(iter_rows()) if sheet.height else []
    sample = [(row_number, list(map(_convert_cell, cells))) for row_number, cells in sample]
    if not sample:
        return None
    layout = detect_layout([list(map(format_cell, cells)) for _, cells in sample], options)
    table = build_table(source, iter_rows, sample[layout.start], layout.has_header)
    return replace(table, rows=LazyRows(lambda: map(_convert_row, table.rows)))  # validation needs no conversion


def _convert_row(row: Row) -> Row:
    for column, cell in row.items():
        if type(cell) is not str:
            row[column] = _convert_cell(cell)
    return row


def _convert_cell(cell: Any) -> Any:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return int(cell)  # a workbook has one type of number, and shows 7.0 as 7
    return cell.value if isinstance(cell, CellError) else cell
