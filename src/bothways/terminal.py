"""Terminal output shared by all commands: consoles, escaping of control characters, tables and JSON."""

import json
import math
import re
import sys
from collections.abc import Mapping

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

# Control characters, line separators, bidirectional controls and lone surrogates.
_UNSAFE_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Rich assumes 80 columns for a pipe or a file, and would truncate cells needlessly.
_REDIRECTED_WIDTH = 160


def create_stdout_console() -> Console:
    """Return a console for results. Markup is disabled: style with `Text` or `style=`."""
    return _create_console(stderr=False)


def create_stderr_console() -> Console:
    """Return a console for progress, summaries and warnings. Markup is disabled."""
    return _create_console(stderr=True)


def _create_console(*, stderr: bool) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _REDIRECTED_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def to_plain_text(text: str, style: str = "") -> Text:
    r"""Return untrusted `text` as one line, with no markup parsed and control characters escaped (`\n`, `\x1b`)."""
    return Text(escape_controls(text), style=style)


def truncate_text(text: str, width: int) -> Text:
    """Return `to_plain_text(text)`, truncated to `width` terminal cells."""
    cell = to_plain_text(text)
    cell.truncate(width, overflow="ellipsis")
    return cell


def escape_controls(text: str) -> str:
    """Return `text` with each control character replaced by its escape sequence."""
    return _UNSAFE_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def create_table(*columns: str, title: str | None = None, numeric_columns: tuple[str, ...] = ()) -> Table:
    """Return an empty table in the shared style. `numeric_columns` are right-aligned and never wrap."""
    table = Table(
        title=to_plain_text(title, "bold") if title else None,
        title_justify="left",
        caption_justify="left",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    for column in columns:
        is_number = column in numeric_columns
        table.add_column(
            to_plain_text(column), justify="right" if is_number else "left", no_wrap=is_number, overflow="fold"
        )
    return table


def print_json(value: object) -> None:
    """Print strict JSON on standard output. NumPy values become plain ones; NaN and infinities become null."""
    print(json.dumps(_to_json_value(value), indent=2, allow_nan=False))


def _to_json_value(value: object) -> object:
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars, without the cost of importing it
        value = value.tolist()
    if isinstance(value, Mapping):
        return {_to_json_value(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
