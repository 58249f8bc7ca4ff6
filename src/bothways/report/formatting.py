"""The formats of texts, probabilities and sections that several commands share."""

import json
import math
from collections.abc import Iterable

from rich.console import RenderableType

from bothways.terminal import create_stdout_console


def quote_verbatim(text: str) -> str:
    """Return all of `text` in double quotes, which make leading and trailing spaces visible."""
    return json.dumps(text, ensure_ascii=False)


def format_probability(probability: float) -> str:
    return format_log_probability(math.log(probability) if probability else -math.inf)


def format_log_probability(log_probability: float) -> str:
    """Format exp(`log_probability`), even where that would underflow a float."""
    if log_probability == -math.inf:
        return "0"
    if log_probability >= math.log(1e-3):
        return f"{math.exp(log_probability):.5f}"
    exponent, fraction = divmod(log_probability / math.log(10), 1)
    mantissa, _, carry = f"{10**fraction:.1e}".partition("e")
    return f"{mantissa}e{int(exponent) + int(carry):03d}"


def print_sections(sections: Iterable[RenderableType], max_width: int = 100) -> None:
    """Print each section on standard output, with a blank line between."""
    console = create_stdout_console()
    console.width = min(console.width, max_width)
    for index, section in enumerate(sections):
        if index:
            console.print()
        console.print(section)
