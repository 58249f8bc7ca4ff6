"""Writes rows to a file, in the format that its name specifies, or to standard output."""

import gzip
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from bothways.errors import InputError, format_list
from bothways.io.atomic import translate_write_errors, write_atomically
from bothways.io.cells import Row, encode_text, format_json
from bothways.io.formats.delimited import write_delimited
from bothways.io.formats.json_rows import write_json, write_json_lines
from bothways.io.summary_sheet import SummarySource
from bothways.io.table import Table
from bothways.terminal import escape_controls

_TEXT_FORMATS = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")


def write_table(
    output: str | Path,
    table: Table,
    rows: Iterable[Row] | None = None,
    added_columns: Mapping[str, type] | None = None,
    *,
    escape_formulas: bool = True,
    parameter: str = "output",
    temporary_path: Path | None = None,
    get_summary: SummarySource | None = None,
) -> list[str]:
    """Write a table atomically.

    Args:
        output: The file to write. Its extension specifies the format.
        table: The table whose columns come first.
        rows: The table's rows in order, with the cells of `added_columns`. By default, `table.rows`.
        added_columns: The type of each column that follows the table's: str, float or int.
        escape_formulas: In CSV and TSV, whether to escape the cells that a spreadsheet would evaluate.
        parameter: The parameter that gave `output`, for error messages.
        temporary_path: As for `write_atomically`.
        get_summary: Returns the rows of a workbook's second sheet. Other formats ignore it.

    Returns:
        Notes for the user.
    """
    output_format, added_columns = get_output_format(output), added_columns or {}
    columns, escaped_count = [*table.columns, *added_columns], 0
    with (
        _preserve_row_errors(table.rows if rows is None else rows) as rows,
        write_atomically(output, parameter=parameter, temporary_path=temporary_path) as path,
    ):
        # These two modules are imported on demand, because their libraries are slow to load.
        if output_format == ".xlsx":
            from bothways.io.formats.xlsx_writer import write_workbook

            write_workbook(path, columns, rows, added_columns if table.is_typed else columns, get_summary)
        elif output_format == ".parquet":
            from bothways.io.formats.parquet import write_parquet

            write_parquet(path, table, rows, added_columns)
        else:
            is_gzip = Path(output).suffix.lower() == ".gz"
            with path.open("wb") as raw, gzip.GzipFile("", "wb", 6, raw, 0) if is_gzip else nullcontext(raw) as file:
                if output_format in (".csv", ".tsv"):
                    separator = "\t" if output_format == ".tsv" else ","
                    escaped_count = write_delimited(file.write, columns, rows, separator, escape_formulas)
                else:
                    (write_json if output_format == ".json" else write_json_lines)(file.write, rows)
    note = (
        f"Escaped {escaped_count:,} cell(s) of {output} with a leading apostrophe, because a spreadsheet would run "
        "them as formulas. To write them unchanged, give `escape_formulas=False`."
    )
    return [note] if escaped_count else []


def write_stdout(columns: Sequence[str], rows: Iterable[Row], *, as_json: bool = False) -> bool:
    """Write CSV or JSON Lines, flushing each row. Return False if the reader closed the pipe early."""

    def write_bytes(data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    with _preserve_row_errors(rows) as rows, translate_write_errors("standard output"):
        try:
            sys.stdout.flush()
            if as_json:
                write_json_lines(write_bytes, rows)
            else:
                write_delimited(write_bytes, columns, _reject_new_keys(columns, rows))
        except OSError as error:
            # Python flushes standard output again on exit, which would print a second error.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if isinstance(error, BrokenPipeError):
                return False
            raise
    return True


def write_json_to_terminal(rows: Iterable[Row]) -> None:
    """Write JSON Lines. JSON allows some control codes that a terminal obeys; their escapes decode to the same text."""
    for line in map(format_json, rows):
        escapes = {ord(char): f"\\u{ord(char):04x}" for char in set(line) if escape_controls(char) != char}
        sys.stdout.buffer.write(encode_text(line.translate(escapes) + "\n"))
    sys.stdout.buffer.flush()


def check_capacity(output: str | Path, table: Table, added_column_count: int) -> None:
    """Raise an InputError if the format of `output` cannot hold the table."""
    if get_output_format(output) == ".xlsx":
        from bothways.io.formats.xlsx_writer import check_sheet_limits

        check_sheet_limits(table, added_column_count, str(output))


def get_output_format(output: str | Path) -> str:
    """Return the extension that specifies the format, such as ".csv" for out.csv.gz."""
    name = Path(output).name.lower()
    extension = Path(name.removesuffix(".gz")).suffix
    if extension not in _TEXT_FORMATS and not name.endswith((".xlsx", ".parquet")):
        raise InputError(
            f"Cannot write {output} in the format that its name asks for. "
            "End it in .csv, .tsv, .json or .jsonl (with or without .gz), .xlsx or .parquet."
        )
    return extension


class _RowError(Exception):
    """Carries an OSError from the producer of the rows past the handlers for write errors."""


@contextmanager
def _preserve_row_errors(rows: Iterable[Row]) -> Iterator[Iterator[Row]]:
    """Yield `rows`, such that an OSError raised in producing them leaves the block unchanged."""

    def iter_rows() -> Iterator[Row]:
        try:
            yield from rows
        except OSError as error:
            raise _RowError(error) from None

    try:
        yield iter_rows()
    except _RowError as wrapper:
        raise wrapper.args[0] from wrapper.args[0].__cause__


def _reject_new_keys(columns: Sequence[str], rows: Iterable[Row]) -> Iterator[Row]:
    """A streaming pipe of JSON may have a new key after the CSV header has been written."""
    known_columns = set(columns)
    for row_number, row in enumerate(rows, start=1):
        if not known_columns.issuperset(row):
            new_keys = format_list([key for key in row if key not in known_columns])
            raise InputError(
                f"Row {row_number:,} has {new_keys}, for which the CSV has no column. Give `as_json=True` or `output`."
            )
        yield row
