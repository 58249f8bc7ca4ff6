"""A seeded random sample of a table's rows."""

import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bothways.io.table import Table


def sample_table(table: Table, row_count: int, seed: int) -> Table:
    """Return up to `row_count` rows, drawn uniformly, in their order. If it has no more, that is `table` itself."""
    if len(table) <= row_count:
        return table
    selected = set(random.Random(seed).sample(range(len(table)), row_count))
    indices = sorted(selected)
    return replace(
        table,
        rows=[row for index, row in enumerate(table.rows) if index in selected],
        row_count=row_count,
        source=None,
        read_batches=partial(_iter_batches, table.read_batches, indices) if table.read_batches else None,
        source_indices=indices,
    )


def _iter_batches(read_batches: Callable[[], Iterator[Any]], indices: list[int]) -> Iterator[Any]:
    start, array = 0, np.array(indices)
    for batch in read_batches():
        if len(selected := array[slice(*array.searchsorted([start, start + len(batch)]))]):
            yield batch.take(selected - start)
        start += len(batch)
