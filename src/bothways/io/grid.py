"""Builds a table from the rows of a CSV file, a sheet or plain lines. No cell is dropped or shifted."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any

from bothways.errors import InputError, format_list
from bothways.io.cells import Row, format_cell, is_blank
from bothways.io.names import is_conventional_name
from bothways.io.sniffing import drop_blanks, take_sample
from bothways.io.source import Source
from bothways.io.table import LazyRows, Table, name_columns

type GridRow = tuple[int, Sequence[Any]]  # the number of the line on which the row starts, and its cells

MAX_COLUMN_COUNT = 100_000
_HEADERLESS_HINT = "Its first row was read as data; if it is a header, give `header=True`."
_TITLE_ADVICE = "To skip a title, leave a blank row below it and give `header=True` with `column`, or delete it."
_AMBIGUOUS_HEADER_HINT = f'If that row is data, give `header=False` or `format="lines"`. {_TITLE_ADVICE}'


def sample_grid(rows: Iterable[GridRow]) -> list[GridRow]:
    """Return a sample that starts with the first row that is not blank."""
    return take_sample(dropwhile(lambda row: is_blank(row[1]), rows), lambda row: row[1])


def build_table(
    source: Source,
    read_rows: Callable[[], Iterable[GridRow]],
    first_row: GridRow,
    has_header: bool | None,
    *,
    default_names: Sequence[str] = (),
    ragged_row_advice: str = "",
) -> Table:
    """Validate the rows from `first_row` on, and return a table that reads them lazily.

    Args:
        source: The file.
        read_rows: Returns all of the file's rows, on each call.
        first_row: The header, or the first row of data.
        has_header: Whether `first_row` is the header. None reads it as one, but requires a column to be named.
        default_names: The column names if there is no header. By default they are column_1, column_2 and so on.
        ragged_row_advice: The remedy for a row with more cells than `first_row`.
    """
    first_line, first_cells = first_row
    width, is_headerless = len(first_cells), has_header is False
    names = list(default_names or [""] * width) if is_headerless else list(map(format_cell, first_cells))
    body = _Body(source.name, read_rows, first_line + (not is_headerless), width, ragged_row_advice)
    scan = body.scan_rows(source, names, allow_short_rows=not is_headerless)
    indices = [index for index in range(width) if index not in scan.empty_indices]
    columns, notes = name_columns(
        [names[index] or (f"column_{index + 1}" if is_headerless else "") for index in indices], source.name
    )
    if first_line > 1:
        notes.append(
            f"The table of {source.name} starts on line {first_line}. Left out {first_line - 1} line(s) above."
        )
    table = Table(source.name, columns, LazyRows(lambda: body.iter_rows(columns, indices)), source=source)
    table.row_count = scan.row_count if source.is_complete else None
    table.notes = notes + scan.format_notes(source)
    if not default_names:
        table.has_header = has_header
        table.hint = {True: "", False: _HEADERLESS_HINT, None: _AMBIGUOUS_HEADER_HINT}[has_header]
        for row in table.sample_rows:
            cells = drop_blanks(map(format_cell, row.values()))
            if "text" in cells and "text" not in columns and all(map(is_conventional_name, cells)):
                table.add_note(f"The row {format_list(cells)} of {source.name} was read as data, not as the header.")
    return table


@dataclass
class _Scan:
    """What the validating pass over a table's body found."""

    empty_indices: set[int]  # columns with no name and no value, which spreadsheets save if they were ever formatted
    row_count: int = 0
    inner_blank_count: int = 0
    final_blank_count: int = 0
    first_blank_line: int = 0
    short_count: int = 0
    first_short_line: int = 0

    def format_notes(self, source: Source) -> list[str]:
        notes = []
        if self.inner_blank_count:
            notes.append(
                f"Left out {'' if source.is_complete else 'at least '}{self.inner_blank_count:,} empty row(s) of "
                f"{source.name}, the first on line {self.first_blank_line}, so the rows below it move up."
            )
        if self.final_blank_count and source.is_complete:
            notes.append(f"Left out {self.final_blank_count:,} blank line(s) at the end of {source.name}.")
        if self.short_count:
            notes.append(
                f"Padded {self.short_count:,} row(s) of {source.name} that have fewer cells than the header, "
                f"the first on line {self.first_short_line}."
            )
        return notes


@dataclass(frozen=True)
class _Body:
    """A table's rows below its header. In a single column, a blank row before the last text is an empty text."""

    name: str
    read_rows: Callable[[], Iterable[GridRow]]
    first_line: int
    width: int
    ragged_row_advice: str

    def scan_rows(self, source: Source, names: Sequence[str], *, allow_short_rows: bool) -> _Scan:
        scan = _Scan({index for index, name in enumerate(names) if not name})
        named_width = max((index + 1 for index, name in enumerate(names) if name), default=self.width)
        for line, cells in source.limit_to_prefetched(self._iter_grid_rows()):
            if is_blank(cells):
                scan.final_blank_count += 1
                scan.first_blank_line = scan.first_blank_line or line
                continue
            scan.row_count += 1
            if scan.final_blank_count:
                if self.width == 1:
                    scan.row_count += scan.final_blank_count
                else:
                    scan.inner_blank_count += scan.final_blank_count
                scan.final_blank_count = 0
            if len(cells) != self.width:
                # With no header to give the width, rows of different lengths may be no table at all.
                if not is_blank(cells[self.width :]) or (len(cells) < named_width and not allow_short_rows):
                    raise self._build_ragged_row_error(line, cells, self.width)
                if len(cells) < named_width:
                    scan.short_count += 1
                    scan.first_short_line = scan.first_short_line or line
            if scan.empty_indices:
                scan.empty_indices = {index for index in scan.empty_indices if is_blank(cells[index : index + 1])}
        return scan

    def iter_rows(self, columns: Sequence[str], indices: Sequence[int]) -> Iterator[Row]:
        width, empty_indices = self.width, set(range(self.width)).difference(indices)
        pending_blanks: list[Any] = []
        for line, cells in self._iter_grid_rows():
            if is_blank(cells):
                if width == 1:
                    pending_blanks.append(cells[0] if cells else "")
                continue
            if pending_blanks:
                yield from ({columns[0]: cell} for cell in pending_blanks)
                pending_blanks.clear()
            if empty_indices or len(cells) != width:
                cells = [*cells, *[""] * (width - len(cells))]
                # `scan_rows` saw only the start of a streaming pipe.
                if not is_blank([*cells[width:], *(cells[index] for index in empty_indices)]):
                    raise self._build_ragged_row_error(line, cells, len(columns))
                cells = [cells[index] for index in indices]
            yield dict(zip(columns, cells, strict=True))

    def _iter_grid_rows(self) -> Iterator[GridRow]:
        return dropwhile(lambda row: row[0] < self.first_line, self.read_rows())

    def _build_ragged_row_error(self, line: int, cells: Sequence[Any], width: int) -> InputError:
        return InputError(
            f"Line {line} of {self.name} has {len(cells)} cells where the first row has {width}: "
            f"{format_list(list(map(format_cell, cells)))}. {self.ragged_row_advice}"
        )
