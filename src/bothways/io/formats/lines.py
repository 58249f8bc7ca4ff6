"""Texts without quoting: one on each line, alone or after its label."""

import re
from collections import Counter
from collections.abc import Callable, Iterator

from bothways.io.decoding import TextSource
from bothways.io.grid import GridRow, build_table, sample_grid
from bothways.io.names import is_text_name
from bothways.io.options import ReadOptions
from bothways.io.sniffing import is_categorical, is_number, is_prose
from bothways.io.table import Table

_LABEL = re.compile(r"[+-]?\d{1,3}|[A-Z]+:[a-z]+|__label__\S+")  # a class number, NUM:date or __label__spam
_MIN_LABELLED_LINE_COUNT = 10


def read_lines(text: TextSource, options: ReadOptions) -> Table:
    def iter_rows() -> Iterator[GridRow]:
        return enumerate(([line.rstrip("\r\n")] for line in text.iter_lines()), start=1)

    table = _build_lines_table(text, iter_rows, ["text"], options)
    table.hint = 'It was read as one text on each line; if it is a table, give `format="csv"`.'
    if options.header is None and is_text_name(first_text := table.get_sample_texts("text")[0]):
        table.notes.append(f"{first_text!r} in {text.name} was read as a text. If it is a header, give `header=True`.")
    return table


def read_labelled_lines(text: TextSource, options: ReadOptions) -> Table:
    table = _build_lines_table(text, lambda: _iter_labelled_rows(text), ["label", "text"], options)
    table.hint = 'If the first word of a line is part of its text, give `format="lines"`.'
    if options.format is None:
        table.notes.append(f"Each line of {text.name} was read as a label and a text. {table.hint}")
    return table


def is_labelled(text: TextSource) -> bool:
    """Return whether each line starts with one of a few labels. In "5 stars" and "1 star", the number is no label."""
    rows = [cells for _, cells in sample_grid(_iter_labelled_rows(text)) if cells[0]]
    labels = [label for label, _ in rows]
    if len(rows) < _MIN_LABELLED_LINE_COUNT or not all(map(_LABEL.fullmatch, labels)):
        return False
    unit_counts = Counter(rest[:4].lower() for label, rest in rows if is_number(label))
    has_unit = max(unit_counts.values(), default=0) > len(rows) / 2
    return not has_unit and is_categorical(labels) and is_prose([rest for _, rest in rows])


def _iter_labelled_rows(text: TextSource) -> Iterator[GridRow]:
    for line_number, line in enumerate(text.iter_lines(), start=1):
        label, *rest = re.split("[ \xa0]", line.rstrip("\r\n").lstrip(), maxsplit=1)
        yield line_number, [label, "".join(rest)]


def _build_lines_table(
    text: TextSource, iter_rows: Callable[[], Iterator[GridRow]], names: list[str], options: ReadOptions
) -> Table:
    has_header = bool(options.header)
    first_row = sample_grid(iter_rows())[0] if has_header else next(iter_rows())
    table = build_table(text.source, iter_rows, first_row, has_header, default_names=names)
    table.is_typed = False
    return table
