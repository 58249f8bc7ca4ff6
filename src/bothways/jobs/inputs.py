"""Reads the files of a job or a command, and reports what was detected in them."""

import re
from collections.abc import Callable, Sequence

from bothways.errors import InputError, format_list
from bothways.io.columns import select_field_columns
from bothways.io.names import ColumnNames, list_column_names
from bothways.io.options import ReadOptions
from bothways.io.reading import read_table
from bothways.io.table import Table

_LAYOUT_PARAMETER = re.compile(r"`(format|header|separator|encoding|sheet)[`=]")


def read_secondary_table(path: str, columns: Sequence[ColumnNames], notify: Callable[[str], None]) -> Table:
    """Read a file other than the main one, which may have `columns`. The options for reading do not apply to it."""
    remedy = f"The options for reading apply to the main file alone, so save {path} as UTF-8 CSV with a header."

    def add_remedy(message: str) -> str:
        return f"{message} {remedy}" if _LAYOUT_PARAMETER.search(message) else message

    try:
        table = read_table(path, ReadOptions(expected_columns=list_column_names(*columns)))
    except InputError as error:
        raise InputError(add_remedy(str(error))) from None
    table.notes, table.hint = list(map(add_remedy, table.notes)), table.hint and remedy
    return forward_notes(table, notify)


def forward_notes(table: Table, notify: Callable[[str], None]) -> Table:
    """Pass the table's notes to `notify`, including those that are added later, and return the table."""
    for note in table.notes:
        notify(note)
    table.on_note = notify
    return table


def read_labelled_records(
    table: Table, fields: Sequence[str], column: ColumnNames, label_column: str, excluded: Sequence[str] = ()
) -> list[dict[str, str]]:
    """Return the records of a table that has true labels. `excluded` are its other columns of labels."""
    field_columns = select_field_columns(table, fields, column, [label_column, *excluded])
    if any(label_column in columns for columns in field_columns.values()):
        raise InputError(
            f"The column {label_column!r} of {table.name} holds the true labels, so the model must not read it. "
            "Name another column of texts, and write {label} where a template needs the label."
        )
    return table.read_records(field_columns)


def require_question_column(table: Table, label_columns: Sequence[str]) -> None:
    """Raise InputError unless the table has the true labels of at least one question of a survey."""
    if not any(map(table.has_column, label_columns)):
        raise InputError(
            f"{table.name} has the columns {format_list(table.columns)}, and none is a question's. "
            f"Name each column of true labels after its question: {format_list(label_columns)}."
        )


def find_existing_column(table: Table, column: str | None) -> str | None:
    """Return `column` if the table has it, and otherwise None."""
    return column if column is not None and table.has_column(column) else None
