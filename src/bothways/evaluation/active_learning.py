"""Margin sampling over a stream of any length: selects the most uncertain rows for labelling."""

from bisect import insort
from collections.abc import Container, Hashable
from typing import NamedTuple


class _Entry(NamedTuple):
    margin: float
    arrival_index: int
    text_key: Hashable


class MarginSampler[Row]:
    """Keeps the `capacity` distinct texts with the smallest margin for each predicted label."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._arrival_count = capacity, 0
        self._entries: dict[Hashable, list[_Entry]] = {}  # by label, sorted
        self._rows: dict[Hashable, Row] = {}  # by text key

    def accepts_margin(self, label: Hashable, margin: float) -> bool:
        """Whether `add` would keep such a row, so that the caller need not build one that would be dropped."""
        entries = self._entries.get(label)
        return not entries or len(entries) < self._capacity or margin < entries[-1].margin

    def add(self, row: Row, text_key: Hashable, label: Hashable, margin: float) -> None:
        """Of rows with the same `text_key`, only the first is kept."""
        if text_key in self._rows or not self.accepts_margin(label, margin):
            return
        entries = self._entries.setdefault(label, [])
        self._arrival_count += 1
        self._rows[text_key] = row
        insort(entries, _Entry(margin, self._arrival_count, text_key))
        if len(entries) > self._capacity:
            del self._rows[entries.pop().text_key]

    def select(self, max_count: int | None = None, excluded_keys: Container[Hashable] = ()) -> list[Row]:
        """Take the smallest margin of each label in turn. The result is sorted by margin."""
        queues = (
            [entry for entry in entries if entry.text_key not in excluded_keys] for entries in self._entries.values()
        )
        ranked = sorted((rank, entry) for queue in queues for rank, entry in enumerate(queue))[: self._capacity]
        return [self._rows[entry.text_key] for entry in sorted(entry for _, entry in ranked[:max_count])]
