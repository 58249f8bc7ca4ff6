"""Records: the input rows of a classifier, from the containers in which programs hold them."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bothways.data.cells import fold_text, normalize_text
from bothways.errors import InputError, format_list

TEXT, LABEL = "text", "label"  # the field of a record that has one column, and the field of an example's label

_CHARACTERS_PER_TOKEN = 4

type Record = Mapping[str, str]  # a row's cells, by template field


def to_records(rows: Any, fields: Sequence[str]) -> list[Record]:
    """Convert strings, dicts, tuples in the order of `fields`, an array, or a pandas, Polars or Arrow container."""
    return list(iter_records(rows, fields))


def iter_records(rows: Any, fields: Sequence[str]) -> Iterator[Record]:
    """The lazy form of `to_records`."""
    if hasattr(rows, "to_pylist"):  # Arrow
        rows = rows.to_pylist()
    elif hasattr(rows, "to_dicts"):  # Polars
        rows = rows.to_dicts()
    elif hasattr(rows, "columns") and hasattr(rows, "to_dict"):  # pandas
        rows = rows.to_dict("records")
    if isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
        raise InputError(f"Expected a list of texts, but got one {type(rows).__name__}. Put it in a list.")
    return (dict(zip(fields, map(normalize_text, _get_cells(row, fields)), strict=True)) for row in rows)


def count_characters(record: Record) -> int:
    return sum(map(len, record.values()))


def estimate_token_count(record: Record) -> int:
    return 1 + count_characters(record) // _CHARACTERS_PER_TOKEN


def get_record_key(record: Record, fields: Sequence[str]) -> tuple[str, ...]:
    """Return a key that is equal for records that differ only in case and white space."""
    return tuple(fold_text(normalize_text(record[field])) for field in fields)


def hash_records(records: Sequence[Record], fields: Sequence[str]) -> NDArray[np.int64]:
    """Return a 64-bit hash of each record's key. Task files and checkpoints store these, so they must not change."""
    keys = (json.dumps(get_record_key(record, fields)).encode() for record in records)
    return np.frombuffer(b"".join(hashlib.sha256(key).digest()[:8] for key in keys), dtype="<i8").copy()


def _get_cells(row: Any, fields: Sequence[str]) -> list[Any]:
    if isinstance(row, Mapping):
        if len(row) == len(fields) == 1:
            return list(row.values())
        if missing := [field for field in fields if field not in row]:
            raise InputError(
                f"A row has the columns {format_list([str(name) for name in row])}, but not {format_list(missing)}. "
                "Pass the column of texts alone, or name the columns in `template`."
            )
        return [row[field] for field in fields]
    cells = list(row) if isinstance(row, Iterable) and not isinstance(row, str | bytes) else [row]
    if len(cells) != len(fields):
        raise InputError(
            f"The template needs {format_list(fields)}, but a row has {len(cells)} value(s). "
            "Pass a `template` that names each column, as in '{premise} {hypothesis} It is {label}.'"
        )
    return cells
