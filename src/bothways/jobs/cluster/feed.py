"""The source of the Ray dataset. A batch travels as one row of it, so that Ray neither splits nor joins batches."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import ray


class Feed:
    """Ray Data cannot read from an iterator in the driver, so the driver puts indexed batches here."""

    def __init__(self) -> None:
        self._batches: defaultdict[int, asyncio.Future[bytes | None]] = defaultdict(asyncio.Future)
        self._finished_count = 0

    async def put(self, index: int, batch: bytes | None, finished_count: int) -> None:
        """`batch=None` ends the stream. The first `finished_count` batches have been predicted."""
        self._batches[index].set_result(batch)
        while self._finished_count < finished_count:
            self._batches.pop(self._finished_count, None)
            self._finished_count += 1

    async def get(self, index: int) -> bytes | None:
        # If the task that runs `iter_feed` dies, Ray restarts it and discards the blocks that it already has.
        return b"[]" if index < self._finished_count else await self._batches[index]


def iter_feed(_: Any, feed: Any) -> Iterator[pa.Table]:
    for index in itertools.count():
        if (batch := ray.get(feed.get.remote(index))) is None:
            return
        yield pa.table({"index": [index], "records": [batch]})
