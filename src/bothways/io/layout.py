"""Finds the row at which a table starts in a CSV file or a sheet, and whether that row is a header.

The sniffers of the CSV libraries allow for no title, and take a header above a column of texts for another text.
"""

import re
from collections.abc import Sequence
from itertools import zip_longest
from statistics import median_high
from typing import NamedTuple

from bothways.io.cells import is_blank
from bothways.io.names import is_conventional_name, is_text_name, is_unambiguous_name
from bothways.io.options import ReadOptions
from bothways.io.sniffing import count_words, drop_blanks, is_number_or_code, is_sentence, is_spaced

type Cells = Sequence[str]

COMMENT_PREFIXES = ("# ", "sep=", "```")


class Layout(NamedTuple):
    start: int  # the index of the table's first row; the rows above it are a title
    has_header: bool | None  # None if the first row could be a header or data


def detect_layout(rows: Sequence[Cells], options: ReadOptions) -> Layout:
    """Return the layout of a file from a sample of its rows, the first of which is not blank."""
    if options.header is False:
        return Layout(0, False)
    cells = drop_blanks(rows[0])
    if cells == ["text"] or options.expects_any(cells) or (len(cells) > 1 and all(map(is_conventional_name, cells))):
        return Layout(0, True)
    widths = _measure_widths(rows)
    table_width = median_high([width for width in widths if width] or [0])
    start = next(index for index, width in enumerate(widths) if width >= table_width)
    has_header = _detect_header(rows[start:], options)
    if start and has_header is False:  # only the rows above a header are a title
        has_header = _detect_header(rows, options)
    elif start:
        has_single_cells = all(len(drop_blanks(row)) < 2 or is_spaced(row) for row in rows[:start])
        if widths[start - 1] == 0 or (has_single_cells and (has_header or len(rows[0]) < len(rows[start]))):
            return Layout(start, options.header or has_header)
        has_header = None  # the first row could be a title, or a row whose last cells are empty
    second_block = next((index for index in range(1, len(rows)) if widths[index] and not widths[index - 1]), 0)
    if options.header and not has_header and options.expects_any(rows[second_block]):
        return Layout(second_block, True)
    if table_width == 1 and widths[1:2] == [0] and second_block and _is_heading(cells[0], rows[second_block], options):
        return Layout(second_block, True)
    if has_header is False and widths[1:2] == [0]:
        has_header = None  # the first row could be a title as wide as the table
    if has_header is None and any(re.fullmatch(r"column_\d+", name) for name in options.expected_names):
        has_header = False
    return Layout(0, options.header or has_header)


def _detect_header(rows: Sequence[Cells], options: ReadOptions) -> bool | None:
    """Return True if the first of `rows` is a header, False if it is data, and None if that is unclear."""
    cells = drop_blanks(rows[0])
    number_count, sentence_count = sum(map(is_number_or_code, cells)), sum(map(is_sentence, cells))
    name_count, has_values = sum(map(is_unambiguous_name, cells)), number_count + sentence_count > 0
    if options.expects_any(cells) or all(map(is_conventional_name, cells)):
        return True
    if name_count > sentence_count and not number_count:
        return True
    if not has_values and any(map(is_text_name, cells)) and max(map(count_words, cells)) <= 2:
        return True
    if has_values and not name_count and (number_count or not any(map(is_conventional_name, cells))):
        return None if cells == list(map(str, range(len(cells)))) else False  # pandas numbers unnamed columns
    # The rows below are evidence only for a row that is unclear by itself.
    for cell, *below in zip_longest(*rows, fillvalue=""):
        values = set(drop_blanks(below)) - {cell}
        is_name = is_conventional_name(cell) or (cell.replace(" ", "").isalpha() and not has_values)
        if is_name and values and all(map(is_number_or_code, values)):
            return True
        if cell.endswith("?") and 2 * sum(value.endswith("?") for value in values) > len(values):
            return False
    return None


def _is_heading(cell: str, next_row: Cells, options: ReadOptions) -> bool:
    """Return whether the first cell of a single column is a title: no text and no name, above the column's name."""
    is_phrase = not (is_sentence(cell) or is_conventional_name(cell) or cell.endswith((".", "!", "?")))
    names = drop_blanks(next_row)
    return is_phrase and (
        options.expects_any(names) or all(is_text_name(name) and count_words(name) == 1 for name in names)
    )


def _measure_widths(rows: Sequence[Cells]) -> list[int]:
    """Return the number of cells in each row up to its last value: 0 for a comment, and 1 for a phrase with commas."""
    is_spaced_table = 2 * sum(map(is_spaced, rows)) > sum(not is_blank(row) for row in rows)
    widths = []
    for row in rows:
        width = max((number for number, cell in enumerate(row, start=1) if cell.strip()), default=0)
        width = 1 if is_spaced(row) and not is_spaced_table else width
        widths.append(0 if width == 1 and row[0].startswith(COMMENT_PREFIXES) else width)
    return widths
