"""A thread-safe LRU cache whose entries may differ in size."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence


class LRUCache[Key: Hashable, Value]:
    """Evicts the least recently used entries when their total size exceeds the capacity.

    Values are computed under the cache's lock, so concurrent requests for a key compute it once.

    Args:
        capacity: The maximum total size of the entries.
        get_size: Returns the size of an entry from its key. By default, every entry has size 1.
        min_entries: The capacity is at least this many times the size of the largest entry.
    """

    def __init__(self, capacity: int, get_size: Callable[[Key], int] = lambda _: 1, min_entries: int = 0) -> None:
        self._capacity, self._get_size, self._min_entries = capacity, get_size, min_entries
        self._entries: OrderedDict[Key, Value] = OrderedDict()
        self._total_size = 0
        self._lock = threading.Lock()

    def get_or_compute(self, key: Key, compute: Callable[[Key], Value]) -> Value:
        """Return the cached value of `key`, or else store and return `compute(key)`."""
        return self.get_or_compute_many([key], lambda _: [compute(key)])[0]

    def get_or_compute_many(self, keys: Sequence[Key], compute: Callable[[list[Key]], Sequence[Value]]) -> list[Value]:
        """Return one value per key. `compute` gets the distinct missing keys at once, and must not use the cache."""
        with self._lock:
            missing_keys = []
            for key in dict.fromkeys(keys):
                if key in self._entries:
                    self._entries.move_to_end(key)
                else:
                    missing_keys.append(key)
            if missing_keys:
                self._entries.update(dict(zip(missing_keys, compute(missing_keys), strict=True)))
                self._total_size += sum(map(self._get_size, missing_keys))
            values = [self._entries[key] for key in keys]
            self._evict_excess()
        return values

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._total_size = 0

    def _evict_excess(self) -> None:
        capacity = self._capacity
        if self._min_entries and self._total_size > capacity:
            capacity = max(capacity, self._min_entries * max(map(self._get_size, self._entries)))
        while self._total_size > capacity:
            self._total_size -= self._get_size(self._entries.popitem(last=False)[0])
