"""The options that say how to read a file of texts, and reading it."""

from typing import Annotated, Any, TypedDict

from bothways.cli.messages import print_message
from bothways.cli.options import Section, make_option
from bothways.io.names import ColumnNames, list_column_names
from bothways.io.options import Format, ReadOptions
from bothways.io.reading import read_table
from bothways.io.table import Table
from bothways.jobs.inputs import forward_notes, read_secondary_table

INPUT_HELP = "CSV, Excel, Parquet, JSON, plain lines or a directory of texts; - is standard input."
OUTPUT_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".json", ".jsonl")
_OUTPUT = f"Where to write the rows: {', '.join(OUTPUT_SUFFIXES)}. [default: print them]"
_ESCAPE = "In a CSV or TSV file, put an apostrophe before a text that a spreadsheet would run as a formula."
_COLUMN = "The column of texts, where it is not obvious. Repeat it to read several together."
_READING = Section.READING

Column = Annotated[list[str] | None, make_option("--column", "NAME", _COLUMN)]
LabelColumn = Annotated[str | None, make_option("--label-column", "NAME", "The column of true labels.", _READING)]
Output = Annotated[str | None, make_option("--output -o", "FILE", _OUTPUT)]
EscapeFormulas = Annotated[bool, make_option("--escape-formulas/--no-escape-formulas", None, _ESCAPE, _READING)]


class LayoutOptions(TypedDict):
    format: Annotated[
        Format | None,
        make_option("--format", "NAME", "csv, tsv, json, jsonl, lines, labelled-lines, xlsx or parquet.", _READING),
    ]
    header: Annotated[
        bool | None, make_option("--header/--no-header", None, "Whether a row names the columns.", _READING)
    ]
    separator: Annotated[
        str | None, make_option("--separator", "CHAR", "What stands between cells, such as ';'.", _READING)
    ]
    encoding: Annotated[str | None, make_option("--encoding", "NAME", "The text encoding, such as cp1250.", _READING)]
    sheet: Annotated[str | None, make_option("--sheet", "NAME", "The sheet of a workbook that has several.", _READING)]


def read_input(source: str, *columns: ColumnNames, **layout: Any) -> Table:
    """Read a command's main file, which may have `columns`, and print its notes. `layout` is a LayoutOptions."""
    options = ReadOptions(**layout, expected_columns=list_column_names(*columns))
    return forward_notes(read_table(source, options), print_message)


def read_secondary(source: str, *columns: ColumnNames) -> Table:
    """Read a command's second file, which may have `columns`, and print its notes."""
    return read_secondary_table(source, columns, print_message)
