"""Single values from Python, NumPy, pandas and Arrow, as built-in values and as normalized text."""

import re
import unicodedata
from enum import Enum
from typing import Any

import regex

_VISIBLE = regex.compile(r"[^\s\p{Cc}\p{Default_Ignorable_Code_Point}]")
_MISSING_VALUES = ("nan", "<NA>", "NaT")  # as NumPy and pandas print them


def unwrap_value(value: Any) -> Any:
    """Return the built-in value of an Enum member or of a NumPy or Arrow scalar, and None for a missing value."""
    if isinstance(value, Enum):
        return value.value
    if hasattr(value, "as_py"):
        value = value.as_py()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    return None if not isinstance(value, str) and str(value) in _MISSING_VALUES else value


def normalize_text(cell: Any) -> str:
    """Return the text that is scored, which does not depend on how line ends, spaces and accents were saved.

    A missing value gives "", and so does a cell of only invisible characters.
    """
    if type(cell) is not str:
        cell = unwrap_value(cell)
        cell = "" if cell is None else cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    if not _VISIBLE.search(cell):
        return ""
    return unicodedata.normalize("NFC", re.sub("\r\n?", "\n", cell.strip()).replace("\xa0", " "))


def fold_text(text: str) -> str:
    """Return a key that is equal for texts that differ only in case, white space or Unicode normal form.

    Stored hashes depend on it (`records.hash_records`), so its results must not change.
    """
    return "".join(unicodedata.normalize("NFC", text).casefold().split())
