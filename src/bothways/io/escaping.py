"""Keeps a spreadsheet from evaluating the cells of a CSV file as formulas, reversibly."""

import re
from dataclasses import replace

from bothways.io.names import find_prediction_columns, is_labelling_file
from bothways.io.table import LazyRows, Table

FORMULA_PREFIXES = frozenset("=+-@' \t\r\n")  # `escape_formula` changes no text that starts otherwise
# The apostrophes are matched so that a text that already starts with one is escaped too, and can be restored.
_FORMULA = re.compile(r"(?! *[+-][\d.,]*\d([eE][+-]?\d+)?%?\Z)'*[ \t\r\n]*[=+\-@]")


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to a text that starts with =, +, - or @ after any whitespace, unless it is a number."""
    return "'" + text if _FORMULA.match(text) else text


def unescape_formula(text: str) -> str:
    """Undo `escape_formula`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def unescape_table(table: Table) -> Table:
    """Undo the escaping of a CSV file that bothways wrote. Return any other table unchanged.

    Such a file has the columns that `classify` adds, and no cell that `escape_formula` left out. Version 0.1.0
    escaped nothing in an output, and prefixed a space in a file for labelling.
    """
    if not (table.source and (find_prediction_columns(table.columns) or is_labelling_file(table.columns))):
        return table
    rows = table.source.limit_to_prefetched(table.rows)
    if any(_FORMULA.match(cell) and cell[0] != "'" for row in rows for cell in (*row, *row.values())):
        return table
    columns = list(map(unescape_formula, table.columns))
    unescaped_rows = LazyRows(
        lambda: (dict(zip(columns, map(unescape_formula, row.values()), strict=True)) for row in table.rows)
    )
    return replace(table, columns=columns, rows=unescaped_rows)
