"""The rows of a file, and what was decided in reading them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from bothways.data.cells import fold_text
from bothways.errors import InputError, format_list, quote_text
from bothways.io.cells import MAX_CELL_LENGTH, Row, build_length_error, format_cell
from bothways.io.names import deduplicate_names
from bothways.io.sniffing import drop_blanks, take_sample
from bothways.io.source import Source

_SURROGATE = re.compile(r"[\ud800-\udfff]")


@dataclass(frozen=True)
class LazyRows:
    """Rows that are read again on each iteration, and so take no memory."""

    read: Callable[[], Iterator[Row]]

    def __iter__(self) -> Iterator[Row]:
        return self.read()


@dataclass
class Table:
    """The rows of a file, with every cell unchanged.

    Attributes:
        name: The file's name, for messages.
        columns: The unique column names. A row from JSON may lack some.
        rows: A list, or LazyRows.
        row_count: None until the rows of a streaming pipe have been counted.
        source: The file that `rows` are read from.
        notes: What was decided for the user, to be shown to them.
        on_note: Called with each note that is added after reading.
        hint: How else the file could be read, for the error about a missing column.
        has_header: False if the columns are numbered (column_1...), and None if the header could be a row of data.
        is_typed: False if the format has only strings, as CSV does.
        is_from_excel: Whether it is a CSV file with semicolons or in a Windows code page.
        default_label_column: The column of labels if none has a conventional name.
        read_batches: For a Parquet file, yields its Arrow record batches.
        source_indices: For a sample, each row's index in the file.
    """

    name: str
    columns: list[str]
    rows: Iterable[Row]
    row_count: int | None = None
    source: Source | None = None
    notes: list[str] = field(default_factory=list)
    on_note: Callable[[str], None] | None = None
    hint: str = ""
    has_header: bool | None = True
    is_typed: bool = True
    is_from_excel: bool = False
    default_label_column: str | None = None
    read_batches: Callable[[], Iterator[Any]] | None = None
    source_indices: Sequence[int] | None = None

    def __len__(self) -> int:
        """Return the number of rows. This reads a pipe to its end."""
        if self.row_count is None:
            self.row_count = sum(1 for _ in self.rows)
        return self.row_count

    def __bool__(self) -> bool:
        return bool(self.sample_rows)

    @cached_property
    def sample_rows(self) -> list[Row]:
        return take_sample(self.rows, dict.values)

    def consume_rows(self) -> Iterator[Row]:
        """Iterate over the rows for the last time, so that a pipe need not be spooled."""
        if self.source:
            self.source.stop_spooling()
        return iter(self.rows)

    def add_note(self, note: str) -> None:
        """Record and report `note`, unless it has been already."""
        if note not in self.notes:
            self.notes.append(note)
            if self.on_note:
                self.on_note(note)

    def has_column(self, name: str) -> bool:
        """Return whether a column has this name, ignoring case and whitespace."""
        return fold_text(name) in map(fold_text, self.columns)

    def get_column(self, name: str) -> str:
        """Return the column called `name`, or else the one that differs from it only in case and whitespace."""
        if name in self.columns:
            return name
        matches = [column for column in self.columns if fold_text(column) == fold_text(name)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(f"{name!r} could be any of {format_list(matches)} in {self.name}. Give the exact name.")
        raise InputError(
            f"{self.name} has no column {name!r}. Its columns are {format_list(self.columns)}. {self.hint}".strip()
        )

    def get_text(self, row: Row, column: str) -> str:
        """Return a cell as a string that a tokenizer accepts. Null and a missing key are ""."""
        text = format_cell(row.get(column))
        if len(text) > MAX_CELL_LENGTH:
            raise build_length_error(f"The cell {quote_text(text)} of {self.name}")
        # JSON can contain a lone surrogate, as where an export truncated a text inside an emoji.
        return text if text.isascii() else _SURROGATE.sub("\ufffd", text)

    def get_sample_texts(self, column: str) -> list[str]:
        return [self.get_text(row, column) for row in self.sample_rows]

    def read_texts(self, name: str) -> list[str]:
        """Return every cell of a column, as `get_text` does."""
        return self.read_joined_texts([self.get_column(name)])

    def get_joined_text(self, row: Row, columns: Sequence[str]) -> str:
        """Return one column's cell unchanged, or the non-blank cells of several, each on its own line."""
        if len(columns) == 1:
            return self.get_text(row, columns[0])
        return "\n".join(drop_blanks(self.get_text(row, column) for column in columns))

    def read_joined_texts(self, columns: Sequence[str]) -> list[str]:
        return [self.get_joined_text(row, columns) for row in self.rows]

    def get_record(self, row: Row, field_columns: Mapping[str, Sequence[str]]) -> dict[str, str]:
        """Return the text of each field, from the columns that `field_columns` gives it."""
        return {name: self.get_joined_text(row, columns) for name, columns in field_columns.items()}

    def read_records(self, field_columns: Mapping[str, Sequence[str]]) -> list[dict[str, str]]:
        return [self.get_record(row, field_columns) for row in self.rows]


def name_columns(names: Sequence[str], table_name: str) -> tuple[list[str], list[str]]:
    """Return unique column names, and a note if any had to change."""
    columns = deduplicate_names(names)
    renamed = [column for name, column in zip(names, columns, strict=True) if column != name]
    note = f"{table_name} repeats a column name, so the repeats are called {format_list(renamed)}."
    return columns, [note] if renamed else []
