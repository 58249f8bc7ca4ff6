"""The options that say how to read a table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from bothways.data.cells import fold_text
from bothways.errors import InputError

Format = Literal["csv", "tsv", "json", "jsonl", "lines", "labelled-lines", "xlsx", "parquet"]


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table. An option that is None is detected from the file.

    Args:
        format: The file's format, whatever its name.
        header: Whether a row names the columns.
        separator: The character between the cells of a row, or "tab".
        encoding: The name of a Python codec.
        sheet: The name of a workbook's sheet.
        expected_columns: The column names that the caller will look up. They identify the header and the sheet.
    """

    format: Format | None = None
    header: bool | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    expected_columns: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.format not in (None, *get_args(Format)):
            raise InputError(f"There is no format {self.format!r}. Set `format` to {', '.join(get_args(Format))}.")
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise InputError(f"`separator` cannot be {self.separator!r}. Give one character, such as ';', or tab.")

    @cached_property
    def expected_names(self) -> frozenset[str]:
        """`expected_columns`, normalized."""
        return frozenset(map(fold_text, self.expected_columns))

    def expects_any(self, names: Iterable[str]) -> bool:
        """Return whether one of `names` is in `expected_columns`, ignoring case and whitespace."""
        return not self.expected_names.isdisjoint(map(fold_text, names))
