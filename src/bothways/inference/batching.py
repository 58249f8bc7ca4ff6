"""Splits a stream of rows into batches of bounded cost."""

from collections.abc import Callable, Iterable, Iterator
from time import perf_counter

CHECKPOINT_SECONDS = 4.0  # the time per batch of a job, which loses its current batch if it is killed


def iter_batches[Row](
    rows: Iterable[Row],
    get_cost: Callable[[Row], int],
    first_cost: int,
    max_cost: int,
    *,
    min_row_count: int = 1,
    max_row_count: int | None = None,
    target_seconds: float | None = None,
    is_free: Callable[[Row], bool] = lambda row: False,
    clock: Callable[[], float] = perf_counter,
) -> Iterator[list[Row]]:
    """Yield consecutive batches, whose cost starts at `first_cost` to show progress early, and doubles to `max_cost`.

    Args:
        target_seconds: Also limit the cost to what the consumer processes in this time. The batches then depend on
            the clock, and with them the rounding of the scores.
        is_free: Whether a row takes no time whatever its cost. Such rows say nothing about the consumer's speed.
    """
    batch: list[Row] = []
    cost, timed_cost, limit = 0, 0, max(first_cost, 1)
    for row in rows:
        batch.append(row)
        cost += (row_cost := get_cost(row))
        timed_cost += 0 if is_free(row) else row_cost
        if (cost < limit or len(batch) < min_row_count) and len(batch) != max_row_count:
            continue
        started = clock()
        yield batch
        next_limit = min(2 * limit, max_cost)
        if target_seconds is not None:
            seconds = max(clock() - started, 1e-6)
            next_limit = min(next_limit, int(timed_cost * target_seconds / seconds))
            next_limit = next_limit if seconds > target_seconds else max(limit, next_limit)
        batch, cost, timed_cost, limit = [], 0, 0, max(next_limit, 1)
    if batch:
        yield batch
