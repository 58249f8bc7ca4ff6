"""Reads the texts and true labels of a labelled file."""

from collections.abc import Sequence
from typing import Annotated

import typer

from bothways.cli import inputs
from bothways.cli.messages import print_message
from bothways.errors import InputError
from bothways.io.columns import filter_existing_columns, select_label_column
from bothways.io.names import ColumnNames
from bothways.io.table import Table
from bothways.jobs.inputs import find_existing_column, read_labelled_records

File = Annotated[str, typer.Argument(metavar="LABELLED_FILE", help="Texts and their true labels.")]
type LabelledRows = tuple[list[dict[str, str]], list[str]]  # (records, label cells)


def read_labels(table: Table, label_column: str | None) -> list[str]:
    """Return the distinct labels in `table`, sorted, and warn of a likely typo."""
    from bothways.data.labels import describe_likely_typo, infer_labels

    cells = table.read_texts(select_label_column(table, label_column))
    if warning := describe_likely_typo(cells):
        print_message(warning)
    return infer_labels(cells)


def require_labels(table: Table, label_column: str | None) -> list[str]:
    if labels := read_labels(table, label_column):
        return labels
    raise InputError(
        f"The column {select_label_column(table, label_column)!r} of {table.name} is empty. Fill in labels."
    )


def read_rows(
    table: Table, fields: Sequence[str], column: ColumnNames, label_column: str | None, excluded: Sequence[str] = ()
) -> LabelledRows:
    """`excluded` are other columns of labels, which are not to be taken for the texts."""
    label_column = select_label_column(table, label_column)
    return read_labelled_records(table, fields, column, label_column, excluded), table.read_texts(label_column)


def read_examples(file: str, fields: Sequence[str], column: ColumnNames, label_column: str | None) -> LabelledRows:
    """`column` and `label_column` refer to the main file, so they apply only if `file` has them too."""
    table = inputs.read_secondary(file, column, label_column)
    return read_rows(table, fields, filter_existing_columns(table, column), find_existing_column(table, label_column))


def parse_row_limit(rows: str) -> int | None:
    if rows.strip().lower() == "all":
        return None
    if not (rows.strip().isdecimal() and int(rows)):
        raise InputError(f"--rows cannot be {rows!r}. Give a whole number, such as 1000, or all.")
    return int(rows)
