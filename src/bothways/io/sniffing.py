"""Sniffing: the first rows of a file, and the predicates on their cells that detect its layout and columns."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice
from statistics import median

from bothways.io.cells import is_blank
from bothways.io.names import is_survey_prompt

SAMPLE_ROW_COUNT = 200
_MAX_SAMPLE_SIZE = 5_000_000  # characters, with an allowance for each cell
_CELL_ALLOWANCE = 20
_NUMBER = re.compile(r"[\s$€£(+-]*\d[\d\s.,:/%+TZ$€£)-]*([AP]M ?)?((GMT|UTC)[\d:+-]*)?")
_CODE = re.compile(r"[A-Za-z#]*(-\d|\d{3})[\w-]*|[\w.+-]+@[\w.-]+")  # T-7, R2041 or an email address, but not Q1
_UNSPACED_SCRIPTS = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]")  # Thai, Japanese and Chinese


def take_sample[T](rows: Iterable[T], get_cells: Callable[[T], Collection[object]]) -> list[T]:
    """Return the first SAMPLE_ROW_COUNT rows, or fewer if they are very long or very wide."""
    sample, size = [], 0
    for row in islice(rows, SAMPLE_ROW_COUNT):
        sample.append(row)
        cells = get_cells(row)
        size += _CELL_ALLOWANCE * len(cells) + sum(len(cell) for cell in cells if isinstance(cell, str))
        if size > _MAX_SAMPLE_SIZE:
            break
    return sample


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number, an amount, a date or a time."""
    return len(cell) < 40 and bool(_NUMBER.fullmatch(cell))


def is_number_or_code(cell: str) -> bool:
    return is_number(cell) or bool(_CODE.fullmatch(cell))


def is_sentence(cell: str) -> bool:
    """Return whether `cell` is a statement, as opposed to a long column name or a survey's question."""
    word_count = count_words(cell)
    if word_count <= 20 and (cell.endswith(("?", ":", "\uff1f")) or is_survey_prompt(cell)):
        return False
    return word_count >= 6 or (word_count >= 2 and cell.endswith((".", "!", "\u3002")))


def is_spaced(row: Sequence[str]) -> bool:
    """Return whether a space follows each separator, as it follows a comma in prose."""
    return not is_blank(row[1:]) and all(cell.startswith(" ") for cell in row[1:] if cell)


def is_numeric(cells: Sequence[str]) -> bool:
    values = drop_blanks(cells)
    return bool(values) and all(map(is_number, values))


def is_prose(cells: Sequence[str]) -> bool:
    """Return whether the median cell has at least three words."""
    values = drop_blanks(cells)
    return bool(values) and median(map(count_words, values)) >= 3 and not is_numeric(values)


def is_categorical(cells: Sequence[str]) -> bool:
    """Return whether a value occurs at least twice on average."""
    values = drop_blanks(cells)
    return 0 < len(set(values)) <= len(values) / 2


def count_words(cell: str) -> float:
    """Count the words of the first 500 characters. In a script without spaces, two characters are a word."""
    return len(cell[:500].split()) + len(_UNSPACED_SCRIPTS.findall(cell[:500])) / 2


def drop_blanks(cells: Iterable[str]) -> list[str]:
    """Return the cells that are not blank, stripped."""
    return list(filter(None, map(str.strip, cells)))
