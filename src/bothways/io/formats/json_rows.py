"""JSON Lines, which is read line by line, and JSON documents, which are read whole."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from bothways.data.cells import fold_text
from bothways.errors import InputError, format_list
from bothways.io.cells import MAX_CELL_LENGTH, JsonNumber, Row, encode_text, format_cell, format_json
from bothways.io.decoding import TextSource
from bothways.io.names import find_unused_name, is_conventional_name, is_text_name
from bothways.io.options import ReadOptions
from bothways.io.table import LazyRows, Table, name_columns

MAX_DOCUMENT_LENGTH = 500_000_000  # characters
# Beside an array of rows, these keys describe the data set or the request, and are not a text to classify.
_METADATA_KEYS = {"description", "message", "query", "comment"}


def read_json(text: TextSource, options: ReadOptions, *, is_json_lines: bool) -> Table:
    """Read either form. A file of one line is one row if `is_json_lines`, and otherwise a document."""
    first_line, *other_lines = islice(filter(str.strip, text.iter_lines(split_at=MAX_CELL_LENGTH)), 2)
    is_single_line = not (other_lines and first_line.endswith(("\n", "\r")))
    is_incomplete = first_line.rstrip().endswith(("{", "[", ","))
    if first_line.lstrip().startswith("[") or is_incomplete or (is_single_line and not is_json_lines):
        return _read_document(text, options.expected_names)

    def iter_rows(decoder: json.JSONDecoder = _DECODER) -> Iterator[Row]:
        for line_number, line in enumerate(text.iter_lines(), start=1):
            if line := line.strip():
                value = _parse_json(line, text.name, line_number, decoder)
                yield value if type(value) is dict else _convert_to_row(value, "Line", line_number, text.name)

    columns, row_count = _scan_rows(text.source.limit_to_prefetched(iter_rows(_VALIDATING_DECODER)))
    return Table(text.name, columns, LazyRows(iter_rows), row_count if text.source.is_complete else None, text.source)


def write_json_lines(write_bytes: Callable[[bytes], object], rows: Iterable[Row]) -> None:
    for row in rows:
        write_bytes(encode_text(format_json(row) + "\n"))


def write_json(write_bytes: Callable[[bytes], object], rows: Iterable[Row]) -> None:
    write_bytes(b"[")
    for index, row in enumerate(rows):
        write_bytes(encode_text(f"{',' if index else ''}\n{format_json(row)}"))
    write_bytes(b"\n]\n")


def _read_document(text: TextSource, expected_names: Collection[str]) -> Table:
    content = text.read_text(MAX_DOCUMENT_LENGTH)
    if content is None:
        raise InputError(
            f"{text.name} is longer than the limit of {MAX_DOCUMENT_LENGTH:,} characters for a JSON document. "
            "Save it as JSON Lines, with one row on each line."
        )
    document = _parse_json(content, text.name, 1)
    if isinstance(document, dict):
        items, notes = _extract_rows(document, text.name, expected_names)
    else:
        items, notes = document if isinstance(document, list) else [document], []
    rows = [_convert_to_row(item, "Item", number, text.name) for number, item in enumerate(items, start=1)]
    return Table(text.name, _scan_rows(rows)[0], rows, len(rows), notes=notes)


def _extract_rows(document: Row, name: str, expected_names: Collection[str]) -> tuple[list[Any], list[str]]:
    """Return the rows that an object holds, and notes."""
    arrays, skipped_keys = _find_row_arrays(document)
    string_keys = [key for key, value in document.items() if isinstance(value, str)]
    text_keys = set(filter(is_text_name, string_keys)) - (_METADATA_KEYS if arrays else set())
    is_flat = not any(isinstance(value, list | dict) for value in document.values())
    if is_flat or text_keys or any(fold_text(key) in expected_names for key in string_keys):
        return [document], []
    if _is_split_frame(document):
        columns, notes = name_columns(list(map(format_cell, document["columns"])), name)
        rows = [dict(zip(columns, cells, strict=True)) for cells in document["data"]]
        return _add_index(rows, document.get("index", range(len(rows)))), notes
    if (frame_rows := _convert_frame(document, expected_names)) is not None:
        return frame_rows, []
    if len(arrays) == 1:
        [(path, items)] = arrays.items()
        note = f"The rows of {name} are taken from {path!r}. Left out the other keys, {format_list(skipped_keys)}."
        return items, [note] if skipped_keys else []
    raise InputError(
        f"Cannot tell which key of {name} holds the rows: {format_list(list(arrays or document))}. Save the rows as "
        "one array of objects. If the whole document is one row, name the key of its text with `column`."
    )


def _find_row_arrays(document: Row) -> tuple[dict[str, list[Any]], list[str]]:
    """Return the least deeply nested arrays of objects by their dotted paths, and the paths of the other values."""
    level, skipped_keys = document, list[str]()
    while level:
        if arrays := {path: value for path, value in level.items() if _is_row_array(value)}:
            return arrays, skipped_keys + [path for path in level if path not in arrays]
        objects = {path: value for path, value in level.items() if isinstance(value, dict)}
        skipped_keys += [path for path in level if path not in objects]
        level = {f"{path}.{key}": value for path, item in objects.items() for key, value in item.items()}
    return {}, []


def _is_row_array(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _is_split_frame(document: Row) -> bool:
    """Return whether `document` has the form of pandas' `orient="split"`."""
    if not ({"columns", "data"} <= document.keys() <= {"columns", "data", "index"}):
        return False
    columns, data = document["columns"], document["data"]
    return (
        all(isinstance(value, list) for value in document.values())
        and ("index" not in document or len(document["index"]) == len(data))
        and all(isinstance(cells, list) and len(cells) == len(columns) for cells in data)
    )


def _convert_frame(document: Row, expected_names: Collection[str]) -> list[Row] | None:
    """Return the rows of an object of columns, or of an object of rows by their keys. Return None for any other."""
    values = list(document.values())
    if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        if all(map(_is_row_array, values)):
            return None
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    if not all(isinstance(value, dict) for value in values):
        return None

    def count_names(keys: Iterable[str]) -> int:
        return sum(is_conventional_name(key) or fold_text(key) in expected_names for key in keys)

    inner_keys = list(values[0])
    if not any(map(is_text_name, inner_keys)) and any(map(_is_row_array, values[0].values())):
        return None
    if count_names(inner_keys) > count_names(document) or all(map(str.isdecimal, document)):
        return [{find_unused_name("key", row): key, **row} for key, row in document.items()]
    if all(value.keys() == values[0].keys() for value in values):
        return _add_index([{name: cells[key] for name, cells in document.items()} for key in inner_keys], inner_keys)
    return None


def _add_index(rows: list[Row], index: Sequence[object]) -> list[Row]:
    """Add pandas' index as the first column, unless it only numbers the rows from 0."""
    if all(str(value) == str(position) for position, value in enumerate(index)):
        return rows
    return [{find_unused_name("index", row): value, **row} for value, row in zip(index, rows, strict=True)]


def _scan_rows(rows: Iterable[Row]) -> tuple[list[str], int]:
    """Return the keys in order of first occurrence, and the number of rows."""
    keys: Row = {}
    row_count = 0
    for row in rows:
        keys.update(row)
        row_count += 1
    return list(keys), row_count


def _convert_to_row(value: object, unit: str, number: int, name: str) -> Row:
    if isinstance(value, dict):
        return value
    if isinstance(value, str):
        return {"text": value}
    raise InputError(f'{unit} {number} of {name} is no JSON object or string. Write each row like {{"text": "..."}}.')


def _build_object(pairs: list[tuple[str, Any]]) -> Row:
    row = dict(pairs)
    if len(row) < len(pairs):
        raise ValueError(f"an object repeats a key among {format_list([key for key, _ in pairs])}")
    return row


def _parse_float(literal: str) -> float | JsonNumber:
    value = float(literal)
    return value if repr(value) == literal else JsonNumber(literal)


# Python and pandas write a missing value as NaN, which is not JSON.
_DECODER = json.JSONDecoder(object_pairs_hook=_build_object, parse_float=_parse_float, parse_constant=lambda _: None)
_VALIDATING_DECODER = json.JSONDecoder(object_pairs_hook=_build_object, parse_float=len)  # skips the conversion


def _parse_json(text: str, name: str, line_number: int, decoder: json.JSONDecoder = _DECODER) -> Any:
    try:
        return decoder.decode(text)
    except json.JSONDecodeError as error:
        line_number += error.lineno - 1
        cause = f"{error.msg.removesuffix(' at')} at character {error.colno}"
    except (ValueError, ArithmeticError, RecursionError) as error:
        cause = str(error)
    raise InputError(
        f"Line {line_number} of {name} cannot be read as JSON: {cause}. "
        "Write one object on each line or one array of objects, or give `format` if the file is not JSON."
    )
