"""Sizes the batches for Ray's workers by the speed that they report."""

from collections.abc import Iterable, Iterator, Sequence

from bothways.data.records import Record, count_characters
from bothways.inference.batching import iter_batches

TARGET_SECONDS = 2.0  # long compared with Ray's overhead per batch, and little to lose in a crash
MAX_ROW_COUNT = 4096
# A cost is a number of characters, which includes an allowance for the prompt around each text.
_PROMPT_COST, _FIRST_COST, _MAX_COST = 100, 1_000, 2_000_000


class WorkerBatcher:
    """Workers finish a batch long after it is made, so `iter_batches` gets a clock of their estimated time."""

    def __init__(self) -> None:
        self._estimated_seconds, self._seconds_per_cost = 0.0, TARGET_SECONDS / _FIRST_COST
        self._costs: dict[int, int] = {}  # of the batches in flight, by index

    def iter_batches(self, rows: Iterable[Sequence[Record]]) -> Iterator[list[Sequence[Record]]]:
        batches = iter_batches(
            rows,
            _estimate_cost,
            _FIRST_COST,
            _MAX_COST,
            max_row_count=MAX_ROW_COUNT,
            target_seconds=TARGET_SECONDS,
            clock=lambda: self._estimated_seconds,
        )
        for index, batch in enumerate(batches):
            self._costs[index] = cost = sum(map(_estimate_cost, batch))
            yield batch
            self._estimated_seconds += cost * self._seconds_per_cost

    def record_duration(self, index: int, seconds: float) -> None:
        """The estimated speed grows gradually, because a few texts say little about the rest."""
        if cost := self._costs.pop(index):
            self._seconds_per_cost = max(seconds, TARGET_SECONDS / 8) / cost


def _estimate_cost(row: Sequence[Record]) -> int:
    """An empty row, and so a duplicate, costs nothing."""
    return sum(_PROMPT_COST + count for count in map(count_characters, row) if count)
