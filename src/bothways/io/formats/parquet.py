"""Parquet, which is read and written in batches."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from itertools import batched, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bothways.errors import InputError
from bothways.io.cells import JsonNumber, Row, format_encodable, format_iso_duration, is_exact_as_float
from bothways.io.source import BLOCK_SIZE, Source
from bothways.io.table import LazyRows, Table, name_columns

_BATCH_ROW_COUNT = 1024
_ROW_GROUP_BYTES = 8 << 20
_NANOSECONDS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_LARGE_INTEGER = object()  # the kind of an integer that fits in 64 bits, but not in a float
# A column has the first Arrow type that holds every kind of value in it, or else is a string.
_ARROW_TYPES = (
    ({bool}, pa.bool_()),
    ({int, _LARGE_INTEGER}, pa.int64()),
    ({int, float}, pa.float64()),
    ({date}, pa.date32()),
    ({date, datetime}, pa.timestamp("us")),
    ({time}, pa.time64("us")),
    ({timedelta}, pa.duration("us")),
)


def read_parquet(source: Source) -> Table:
    with _open_parquet(source) as file:
        columns, notes = name_columns(file.schema_arrow.names, source.name)
        row_count = file.metadata.num_rows

    def read_batches() -> Iterator[pa.RecordBatch]:
        with _open_parquet(source) as file:
            yield from file.iter_batches(_BATCH_ROW_COUNT, use_threads=False)

    def iter_rows() -> Iterator[Row]:
        for batch in read_batches():
            for cells in zip(*map(_convert_array, batch.columns), strict=True):
                yield dict(zip(columns, cells, strict=True))

    return Table(source.name, columns, LazyRows(iter_rows), row_count, source, notes, read_batches=read_batches)


def write_parquet(path: Path, table: Table, rows: Iterable[Row], added_columns: Mapping[str, type]) -> None:
    """Write the table's columns, with their Arrow types if it is from Parquet, and then `added_columns`."""
    batches = _iter_output_batches(table, iter(rows), added_columns)
    row_group = [next(batches)]
    with pq.ParquetWriter(path, row_group[0].schema) as writer:
        for batch in batches:
            if sum(pending.nbytes for pending in row_group) > _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(row_group))
                row_group.clear()
            row_group.append(batch)
        writer.write_table(pa.Table.from_batches(row_group))


@contextmanager
def _open_parquet(source: Source) -> Iterator[pq.ParquetFile]:
    with source.open() as file:
        try:
            yield pq.ParquetFile(file, buffer_size=BLOCK_SIZE, pre_buffer=False)
        except pa.ArrowException as error:
            raise InputError(f"{source.name} cannot be read as Parquet ({error}). Save it again.") from None


def _convert_array(array: pa.Array) -> list[Any]:
    # `to_pylist` truncates these two types to microseconds without an error.
    if not any(name in str(array.type) for name in ("time64[ns]", "duration[ns]")):
        try:
            return list(array.to_pylist())
        except (ValueError, OverflowError):
            pass
    return list(map(_convert_scalar, array))


def _convert_scalar(scalar: pa.Scalar) -> Any:
    """As `as_py`, but a time with nanoseconds or past the year 9999, which Python lacks, is text at any depth."""
    if not scalar.is_valid:
        return None
    if isinstance(scalar, pa.StructScalar):
        return {name: _convert_scalar(value) for name, value in scalar.items()}
    if isinstance(scalar, pa.ListScalar):
        items = list(map(_convert_scalar, scalar.values))
        return [tuple(item.values()) for item in items] if isinstance(scalar, pa.MapScalar) else items
    has_nanoseconds = getattr(scalar.type, "unit", None) == "ns" and scalar.value % 1000
    if not has_nanoseconds:
        try:
            return scalar.as_py()
        except (ValueError, OverflowError):
            pass
    if isinstance(scalar, pa.DurationScalar):
        return format_iso_duration(scalar.value * _NANOSECONDS_PER_UNIT[scalar.type.unit])
    return scalar.cast(pa.string()).as_py()


def _iter_output_batches(
    table: Table, rows: Iterator[Row], added_columns: Mapping[str, type]
) -> Iterator[pa.RecordBatch]:
    types = {
        name: {float: pa.float64(), int: pa.int64()}.get(kind, pa.string()) for name, kind in added_columns.items()
    }
    if table.read_batches is None:
        types = _infer_types(table) | types
        for batch_rows in batched(rows, _BATCH_ROW_COUNT):
            arrays = [_build_array(batch_rows, name, arrow_type) for name, arrow_type in types.items()]
            yield pa.record_batch(arrays, names=list(map(format_encodable, types)))
        return
    for batch in table.read_batches():
        input_rows = list(islice(rows, len(batch)))
        for name, arrow_type in types.items():
            batch = batch.append_column(name, _build_array(input_rows, name, arrow_type))
        yield batch
    next(rows, None)  # runs the producer to its end


def _infer_types(table: Table) -> dict[str, pa.DataType]:
    kinds: dict[str, set[object]] = {column: set() for column in table.columns}
    for row in table.rows if table.is_typed else ():
        for column, cell in row.items():
            if cell is not None:
                kinds[column].add(_get_kind(cell))
    return {
        column: next((arrow_type for allowed, arrow_type in _ARROW_TYPES if actual and actual <= allowed), pa.string())
        for column, actual in kinds.items()
    }


def _get_kind(cell: object) -> object:
    if type(cell) is int and abs(cell) > 2**53:
        return _LARGE_INTEGER if abs(cell) < 2**63 else str
    return float if isinstance(cell, JsonNumber) and is_exact_as_float(cell) else type(cell)


def _build_array(rows: Iterable[Row], column: str, arrow_type: pa.DataType) -> pa.Array:
    cells = [row.get(column) for row in rows]
    if arrow_type == pa.string():
        cells = [None if cell is None else format_encodable(cell) for cell in cells]
    elif arrow_type == pa.float64():
        cells = [None if cell is None else float(cell) for cell in cells]
    elif pa.types.is_timestamp(arrow_type):
        cells = [datetime.combine(cell, time()) if type(cell) is date else cell for cell in cells]
    return pa.array(cells, arrow_type)
