"""The Jinja2 environment, which escapes every value, and its formatting filters."""

import math
import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from bothways.report.formatting import format_log_probability, format_probability, quote_verbatim
from bothways.terminal import escape_controls

MAX_TEXT_LENGTH, MAX_LABEL_LENGTH = 400, 80  # characters
_COUNT_WITH_NOUN = re.compile(r"([\d,]+)( (?:other )?(?:row|method|text|example))\(s\)")
_RIGHT_TO_LEFT = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]"
_QUOTED_RIGHT_TO_LEFT = re.compile(f"({_RIGHT_TO_LEFT}[^'\"]{{0,{MAX_LABEL_LENGTH}}}['\"])(?!{_RIGHT_TO_LEFT})")


@cache  # the environment caches compiled templates
def get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_escape_value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        truncate_text=truncate_text,
        count=format_count,
        label=format_label,
        log_probability=format_log_probability,
        number=format_number,
        percent=format_percent,
        probability=format_probability,
        quoted=quote_verbatim,
        sentence=format_sentence,
        text=format_text,
    )
    return environment


def truncate_text(content: str, max_length: int) -> str:
    return content if len(content) <= max_length else f"{content[: max_length - 1]}…"


def format_label(name: str, max_length: int = MAX_LABEL_LENGTH) -> Markup:
    """Return untrusted `name` as an inline element, isolated for bidirectional layout."""
    return Markup("<bdi>{}</bdi>").format(escape_controls(truncate_text(name, max_length)))


def format_text(content: str, max_length: int = MAX_TEXT_LENGTH) -> Markup:
    """Return untrusted `content` as a block with automatic text direction and collapsed whitespace."""
    return Markup('<div class="text" dir="auto">{}</div>').format(
        escape_controls(truncate_text(" ".join(content.split()), max_length))
    )


def format_sentence(message: str) -> str:
    """Adapt a terminal `message` to a page: "row(s)" becomes "row" or "rows".

    A left-to-right mark follows each right-to-left quotation, so that the next number is not reordered.
    """
    message = _COUNT_WITH_NOUN.sub(lambda match: match[1] + match[2] + ("" if match[1] == "1" else "s"), message)
    return _QUOTED_RIGHT_TO_LEFT.sub("\\1\u200e", message)


def format_count(amount: int, noun: str = "") -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}" if noun else f"{amount:,}"


def format_number(value: float | None, digits: int = 2) -> str:
    return "\N{EN DASH}" if value is None or math.isnan(value) else f"{value:z,.{digits}f}"


def format_percent(fraction: float | None, digits: int = 1) -> str:
    """Format `fraction` as a percentage. A value strictly between 0 and 1 is never rounded to 0% or 100%."""
    if fraction is None or math.isnan(fraction):
        return format_number(fraction)
    step = 10.0 ** -(digits + 2)
    if 0 < fraction < step / 2:
        return f"<{step:.{digits}%}"
    return f">{1 - step:.{digits}%}" if 1 - step / 2 <= fraction < 1 else f"{fraction:.{digits}%}"


def _escape_value(value: object) -> object:
    """Escape control characters and bidirectional controls, which HTML escaping leaves unchanged."""
    return escape_controls(value) if isinstance(value, str) and not isinstance(value, Markup) else value
