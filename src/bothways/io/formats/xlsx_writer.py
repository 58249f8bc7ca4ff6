"""Writes an .xlsx workbook with XlsxWriter."""

import math
import re
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from bothways.errors import InputError, quote_text
from bothways.io.cells import Row, format_encodable, is_exact_as_float
from bothways.io.summary_sheet import SUMMARY_SHEET, SummaryRow, SummarySource
from bothways.io.table import Table

_MAX_ROW_COUNT, _MAX_COLUMN_COUNT, _MAX_TEXT_LENGTH, _MAX_DIGIT_COUNT = 1_048_576, 16_384, 32_767, 15  # Excel's limits
_COLUMN_WIDTH = 19  # a date in a narrower column shows as ####
_MAX_SUMMARY_WIDTH, _FILTER_BUTTON_WIDTH = 45, 4  # characters
_DATE_FORMATS = {datetime: "yyyy-mm-dd hh:mm:ss", date: "yyyy-mm-dd", time: "hh:mm:ss", timedelta: "[h]:mm:ss"}
# A number that reads back as the same text: no plus sign, leading or trailing zero, or exponent.
_CANONICAL_NUMBER = re.compile(r"(?!-0\Z|-?0\.0000)-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?")


def check_sheet_limits(table: Table, added_column_count: int, output: str) -> None:
    """Raise an InputError for a table that Excel would truncate."""
    remedy = "End the name in .csv, .jsonl or .parquet, which have no such limit."
    for unit, size, limit in [
        ("rows", len(table) + 1, _MAX_ROW_COUNT),
        ("columns", len(table.columns) + added_column_count, _MAX_COLUMN_COUNT),
    ]:
        if size > limit:
            raise InputError(f"{output} would have {size:,} {unit}, and a sheet holds {limit:,}. {remedy}")
    for row_number, row in enumerate(table.rows, start=1):
        for column, cell in row.items():
            if (length := len(format_encodable(cell).encode("utf-16-le")) // 2) > _MAX_TEXT_LENGTH:
                raise InputError(
                    f"Row {row_number:,} of {table.name} has {length:,} characters in {quote_text(column)}, "
                    f"and a cell of {output} holds {_MAX_TEXT_LENGTH:,}. {remedy}"
                )


def write_workbook(
    path: Path,
    columns: Sequence[str],
    rows: Iterable[Row],
    untyped_columns: Iterable[str],
    get_summary: SummarySource | None = None,
) -> None:
    """Write the rows, and then any summary. In `untyped_columns`, a string becomes a number if that loses nothing."""
    workbook = xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True})
    try:
        _write_rows(workbook, columns, rows, set(untyped_columns))
        if get_summary:
            _write_summary(workbook, get_summary())
        workbook.close()
    except FileCreateError as error:
        raise error.args[0] from None  # the OSError
    finally:
        # After a failed write, closing XlsxWriter's temporary file fails too, which Python would print on exit.
        for sheet in workbook.worksheets():
            with suppress(OSError):
                sheet.row_data_fh.close()


def _write_rows(workbook: Any, columns: Sequence[str], rows: Iterable[Row], untyped_columns: Container[str]) -> None:
    sheet = workbook.add_worksheet()
    sheet.freeze_panes(1, 0)
    sheet.set_column(0, len(columns) - 1, _COLUMN_WIDTH)
    date_formats = {kind: workbook.add_format({"num_format": pattern}) for kind, pattern in _DATE_FORMATS.items()}

    def write_cell(row_index: int, column_index: int, cell: Any) -> None:
        if isinstance(cell, bool):
            sheet.write_boolean(row_index, column_index, cell)
        elif _is_excel_number(cell):
            sheet.write_number(row_index, column_index, _ExactFloat(cell))
        elif _is_excel_date(cell):
            date_format = next(date_formats[kind] for kind in date_formats if isinstance(cell, kind))
            sheet.write_datetime(row_index, column_index, cell, date_format)
        elif _write_text(sheet, row_index, column_index, format_encodable(cell)):
            raise InputError(f"Row {row_index:,} has more in {quote_text(columns[column_index])} than a cell holds.")

    for column_index, column in enumerate(columns):
        write_cell(0, column_index, column)
    for row_index, row in enumerate(rows, start=1):
        for column_index, column in enumerate(columns):
            cell = row.get(column)
            if column in untyped_columns and isinstance(cell, str) and _CANONICAL_NUMBER.fullmatch(cell):
                cell = Decimal(cell)
            write_cell(row_index, column_index, cell)


def _write_summary(workbook: Any, rows: Iterable[SummaryRow]) -> None:
    sheet = workbook.add_worksheet(SUMMARY_SHEET)
    sheet.freeze_panes(1, 0)
    share, mean, count = (workbook.add_format({"num_format": pattern}) for pattern in ("0.0%", "0.00", "#,##0"))
    sheet.write_row(0, 0, SummaryRow._fields, workbook.add_format({"bold": True, "bottom": 1}))
    widths, row_index = [len(name) for name in SummaryRow._fields], 0
    for row_index, row in enumerate(rows, start=1):
        if row_index == _MAX_ROW_COUNT:
            raise InputError(f"The summary has more rows than the {_MAX_ROW_COUNT:,} of a sheet. Use fewer groups.")
        for column_index, cell in enumerate(row):
            if isinstance(cell, str):
                _write_text(sheet, row_index, column_index, truncate_cell(format_encodable(cell)))
                widths[column_index] = max(widths[column_index], len(cell))
            else:
                number_format = count if isinstance(cell, int) else mean if row.statistic == "mean" else share
                sheet.write_number(row_index, column_index, cell, number_format)
    sheet.autofilter(0, 0, row_index, len(widths) - 1)
    for column_index, width in enumerate(widths):
        sheet.set_column(column_index, column_index, min(width, _MAX_SUMMARY_WIDTH) + _FILTER_BUTTON_WIDTH)


def _write_text(sheet: Any, row_index: int, column_index: int, text: str) -> int:
    """Return XlsxWriter's error code, or 0. Its `write` would turn some texts into formulas and links."""
    if text.startswith("<r>") and text.endswith("</r>"):  # `write_string` would copy such a string as XML
        return int(sheet.write_rich_string(row_index, column_index, text[0], text[1], text[2:]))
    return int(sheet.write_string(row_index, column_index, text)) if text else 0


class _ExactFloat(float):
    """XlsxWriter formats a number with 16 digits, and a float needs up to 17."""

    def __format__(self, specification: str) -> str:
        return float.__repr__(self).removesuffix(".0").upper()


def _is_excel_number(cell: object) -> bool:
    """Return whether `cell` is a number that Excel would not round, as it would a long id."""
    if isinstance(cell, int | Decimal):
        return len(Decimal(cell).as_tuple().digits) <= _MAX_DIGIT_COUNT and is_exact_as_float(cell)
    return isinstance(cell, float) and math.isfinite(cell)


def _is_excel_date(cell: object) -> bool:
    """Excel has no time zones, negative durations, fractions of a millisecond or dates before 1900."""
    if isinstance(cell, timedelta):
        return cell >= timedelta(0) and cell.microseconds % 1000 == 0
    if not isinstance(cell, date | time):
        return False
    is_whole_milliseconds = getattr(cell, "microsecond", 0) % 1000 == 0 == getattr(cell, "nanosecond", 0)
    return is_whole_milliseconds and getattr(cell, "tzinfo", None) is None and getattr(cell, "year", 2000) > 1900


def truncate_cell(text: str) -> str:
    """Return as much of `text` as Excel holds in a cell. It counts UTF-16 code units."""
    if 2 * len(text) <= _MAX_TEXT_LENGTH:
        return text
    return text.encode("utf-16-le", "replace")[: 2 * _MAX_TEXT_LENGTH].decode("utf-16-le", "ignore")
