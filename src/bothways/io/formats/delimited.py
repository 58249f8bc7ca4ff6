"""CSV and TSV. clevercsv detects the separator, and the csv module parses."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, dropwhile
from types import SimpleNamespace

from bothways.errors import InputError
from bothways.io.cells import MAX_CELL_LENGTH, Row, build_length_error, encode_text, format_cell, is_blank
from bothways.io.decoding import TextSource
from bothways.io.escaping import FORMULA_PREFIXES, escape_formula, unescape_table
from bothways.io.grid import MAX_COLUMN_COUNT, GridRow, build_table, sample_grid
from bothways.io.layout import COMMENT_PREFIXES, detect_layout
from bothways.io.names import is_conventional_name, is_text_name
from bothways.io.options import ReadOptions
from bothways.io.sniffing import drop_blanks, is_categorical, is_numeric, is_spaced, take_sample
from bothways.io.table import Table

_SEPARATORS = "\t;,|"  # the tab is first, since it is never punctuation
_NO_SEPARATOR = "\ud800"  # no decoded text contains it, so the quoting rules apply and nothing is split
_SAMPLE_LENGTH, _DIALECT_SAMPLE_LENGTH = 100_000, 10_000  # characters; clevercsv is slow
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')
_CODE_FENCE = "```"
_FORMAT_ADVICE = (
    'If the file has one text on each line, give `format="lines"`; if it has another separator, `separator`.'
)


@dataclass(frozen=True)
class _Parser:
    text: TextSource
    separator: str
    quoting: bool = True  # if False, a quote is an ordinary character
    skip_initial_space: bool = False
    strict: bool = True  # whether an unclosed quote is an error

    def iter_rows(self) -> Iterator[GridRow]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
        reader = csv.reader(
            self.text.iter_lines(),
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.quoting else csv.QUOTE_NONE,
            skipinitialspace=self.skip_initial_space,
            strict=self.strict,
        )
        line = 1
        try:
            for cells in reader:
                if len(cells) > MAX_COLUMN_COUNT:
                    raise InputError(
                        f"Line {line} of {self.text.name} has {len(cells):,} cells, and the limit is "
                        f"{MAX_COLUMN_COUNT:,}. {_FORMAT_ADVICE}"
                    )
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            if "field limit" in str(error):
                raise build_length_error(f"A cell that starts on line {line} of {self.text.name}") from None
            raise InputError(
                f"The row on line {line} of {self.text.name} opens a quote that is not closed at the end of its "
                f'cell. Put the whole cell in quotes and write each quote inside it twice (""). {_FORMAT_ADVICE}'
            ) from None

    def sample_rows(self) -> tuple[list[int], list[Sequence[str]]]:
        """Return the line numbers and the cells of a sample."""
        sample = sample_grid(replace(self, strict=False).iter_rows())
        return [line for line, _ in sample], [cells for _, cells in sample]


def read_delimited(text: TextSource, options: ReadOptions, separator: str | None) -> Table:
    """Read a table whose cells are divided by `separator`, which is detected if it is None."""
    parser = _build_parser(text, separator or _detect_separator(text))
    line_numbers, rows = parser.sample_rows()
    if not rows:
        return Table(text.name, [], [])
    layout = detect_layout(rows, options)
    first_cells = rows[layout.start]
    is_text_header = len(first_cells) == 1 and (is_text_name(first_cells[0]) or options.expects_any(first_cells))
    if (is_text_header and layout.has_header) or max(map(len, rows)) == 1:
        parser = _build_parser(text, _NO_SEPARATOR)  # in a single column, a separator is part of the text
    elif is_spaced(first_cells) and layout.has_header is not False:
        parser = replace(parser, skip_initial_space=True)

    def iter_unfenced_rows() -> Iterator[GridRow]:
        return ((line, [] if cells == [_CODE_FENCE] else cells) for line, cells in parser.iter_rows())

    iter_rows = iter_unfenced_rows if layout.start and "".join(rows[0]).startswith(_CODE_FENCE) else parser.iter_rows
    first_row = next(row for row in iter_rows() if row[0] >= line_numbers[layout.start])
    advice = f"Put quotes around a text that holds {parser.separator!r}, and delete any title. {_FORMAT_ADVICE}"
    table = build_table(text.source, iter_rows, first_row, layout.has_header, ragged_row_advice=advice)
    table.is_typed = False
    table.is_from_excel = parser.separator == ";" or codecs.lookup(text.encoding).name.startswith("cp")
    return unescape_table(table)


def is_delimited(text: TextSource, options: ReadOptions) -> bool:
    """Return whether a text of unknown format is a table, as opposed to plain lines."""
    separator = _detect_separator(text)
    _, rows = _build_parser(text, separator).sample_rows()
    if rows and len(rows[0]) == 1 and options.expects_any(rows[0]):
        return True
    if not rows or separator == _NO_SEPARATOR:
        return False
    layout = detect_layout(rows, options)
    first_row, *other_rows = (row for row in rows[layout.start :] if not is_blank(row))
    if layout.has_header:
        return len(first_row) > 1
    return not is_spaced(first_row) and set(map(len, other_rows)) == {len(first_row)}


def write_delimited(
    write_bytes: Callable[[bytes], object],
    columns: Sequence[str],
    rows: Iterable[Row],
    separator: str = ",",
    escape_formulas: bool = False,
) -> int:
    """Write a header and `rows` as UTF-8 with LF line endings. Return the number of cells that were escaped."""
    # The csv module quotes only the line breaks in its own terminator, so it writes CRLF, which is replaced here.
    file = SimpleNamespace(write=lambda line: write_bytes(encode_text(line.removesuffix("\r\n") + "\n")))
    write_row, escaped_count = csv.writer(file, delimiter=separator).writerow, 0
    prefixes = FORMULA_PREFIXES if escape_formulas else frozenset()
    for row in chain([dict(zip(columns, columns, strict=True))], rows):
        cells = []
        for column in columns:
            cell = value if type(value := row.get(column)) is str else format_cell(value)
            if cell[:1] in prefixes and (escaped := escape_formula(cell)) != cell:
                cell, escaped_count = escaped, escaped_count + 1
            cells.append(cell)
        write_row(cells)
    return escaped_count


def _detect_separator(text: TextSource) -> str:
    """Return the separator that fits best, or _NO_SEPARATOR for a single column. clevercsv settles a tie.

    By itself, clevercsv splits a single column of texts at its commas.
    """
    lines = take_sample(text.iter_lines(), lambda line: [line])
    sample = "".join(dropwhile(lambda line: line.startswith(COMMENT_PREFIXES), lines))[:_SAMPLE_LENGTH]
    scores = {separator: _score_separator(sample, separator) for separator in _SEPARATORS}
    candidates = [separator for separator, score in scores.items() if 0 < score == max(scores.values())]
    if len(candidates) < 2 or candidates[0] == "\t":
        return candidates[0] if candidates else _NO_SEPARATOR
    import clevercsv  # slow to import

    dialect = clevercsv.Detector().detect(sample[:_DIALECT_SAMPLE_LENGTH].replace("\0", ""), delimiters=candidates)
    return (dialect and dialect.delimiter) or candidates[0]


def _score_separator(sample: str, separator: str) -> float:
    """Return the share of rows that `separator` divides: 0 if it is punctuation, and 2 if it divides names."""
    rows = list(filter(None, csv.reader(io.StringIO(sample, newline=""), delimiter=separator)))
    body = list(dropwhile(lambda row: len(row) == 1, rows))
    if not body:
        return 0
    is_rectangular = len(body) > max(2, len(rows) / 2) and len(set(map(len, body))) == 1
    if all(map(is_conventional_name, body[0])) and (is_rectangular or len(body) == len(rows)):
        return 2
    if (share := sum(len(row) > 1 and not is_spaced(row) for row in body) / len(rows)) >= 0.5:
        return share
    # A space follows the separators, as in prose or in a typed table. Only a table has a regular column.
    columns = zip(*body, strict=True) if is_rectangular else ()
    return 0.5 * any(is_numeric(cells[1:]) or is_categorical(cells) for cells in columns)


def _build_parser(text: TextSource, separator: str) -> _Parser:
    parser = _Parser(text, separator, quoting=False)
    return replace(parser, quoting=not (separator in ("\t", _NO_SEPARATOR) and _has_literal_quotes(parser)))


def _has_literal_quotes(parser: _Parser) -> bool:
    """Return whether each line is a whole row, and a cell starts with a quote that is not CSV quoting.

    Many TSV files and typed single columns have no quoting, and contain texts such as `"Waterproof" it is not`.
    """
    is_single_column = parser.separator == _NO_SEPARATOR
    rows = (cells for _, cells in parser.text.source.limit_to_prefetched(parser.iter_rows()) if cells)
    width, has_literal_quote = 0, False
    for cells in rows if is_single_column else dropwhile(lambda cells: len(cells) == 1, rows):
        width = width or len(cells)
        if len(cells) != width or (not cells[0] and len(drop_blanks(cells)) == 1):
            return False  # the rest of a quoted cell, perhaps indented with a tab
        for cell in cells:
            if cell.startswith('"') and not _QUOTED_CELL.fullmatch(cell):
                if is_single_column and cell.count('"') % 2:
                    return False  # the start of a quoted cell of several lines
                has_literal_quote = True
    return has_literal_quote
