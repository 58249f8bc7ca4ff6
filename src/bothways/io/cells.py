"""A cell keeps the value that its file gave it. This module formats such values as text and as JSON."""

import base64
import json
import math
from collections.abc import Iterable
from datetime import timedelta
from decimal import Decimal
from typing import Any, Self

from bothways.errors import InputError

type Row = dict[str, Any]

MAX_CELL_LENGTH = 50_000_000  # characters; also the limit for a line of a text file


class JsonNumber(Decimal):
    """A JSON number whose digits a float would change, such as 1.10 or 1e400. It is written as it was read."""

    literal: str

    def __new__(cls, literal: str) -> Self:
        number = super().__new__(cls, literal)
        number.literal = literal
        return number

    def __str__(self) -> str:
        return self.literal


def format_cell(value: object) -> str:
    """Return a string unchanged, null as "", dates and durations in ISO 8601, and other values as in JSON."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, float):
        return "" if math.isnan(value) else repr(value)
    if isinstance(value, timedelta):
        return format_iso_duration(value // timedelta(microseconds=1) * 1000)
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    return format_json(value) if isinstance(value, int | list | tuple | dict) else str(value)


def format_iso_duration(nanoseconds: int) -> str:
    """Return an ISO 8601 duration, such as PT26H30M or -PT0.5S."""
    minutes, remainder = divmod(abs(nanoseconds), 60 * 10**9)
    amounts = [*map(Decimal, divmod(minutes, 60)), Decimal(remainder).scaleb(-9).normalize()]
    text = "".join(f"{amount:f}{unit}" for amount, unit in zip(amounts, "HMS", strict=True) if amount)
    return f"{'-' if nanoseconds < 0 else ''}PT{text or '0S'}"


def _format_unsupported(value: object) -> str:
    if isinstance(value, JsonNumber):
        raise ValueError("The json module cannot write a number's literal.")
    return format_cell(value)


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_format_unsupported)


def format_json(value: object) -> str:
    """Return strict JSON, in which NaN and the infinities are null."""
    try:
        return _ENCODER.encode(value)
    except ValueError:  # `value` is, or contains, a JsonNumber or a float that is not finite
        pass
    if isinstance(value, dict):
        return "{" + ", ".join(f"{format_json(key)}: {format_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(format_json, value)) + "]"
    return "null" if isinstance(value, float) else str(value)


def encode_text(text: str) -> bytes:
    """Return UTF-8. A lone surrogate, which only JSON input can contain, becomes its JSON escape again."""
    return text.encode("utf-8", "backslashreplace")


def format_encodable(value: object) -> str:
    """As `format_cell`, for the libraries that encode text themselves and reject a lone surrogate."""
    return encode_text(format_cell(value)).decode()


def is_exact_as_float(number: int | Decimal) -> bool:
    """Return whether the shortest representation of the nearest float has the value of `number`."""
    return Decimal(repr(float(Decimal(number)))) == number


def is_blank(cells: Iterable[object]) -> bool:
    """Return whether every cell is null or whitespace."""
    for cell in cells:  # noqa: SIM110 (called once per row, and twice as fast as `any`)
        if cell.strip() if isinstance(cell, str) else cell is not None:
            return False
    return True


def build_length_error(location: str) -> InputError:
    return InputError(f"{location} is longer than the limit of {MAX_CELL_LENGTH:,} characters. Split it into several.")
