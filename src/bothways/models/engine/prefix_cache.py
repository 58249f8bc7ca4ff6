"""The cache for what a model has computed from a token sequence: a KV cache, or an encoder's output."""

from bothways.models.cache import LRUCache
from bothways.models.protocols import TokenIds

_MIN_ENTRIES = 5  # a classifier has one shared prefix per scorer, and they must not evict each other


class PrefixCache[Value](LRUCache[TokenIds, Value]):
    def __init__(self, max_tokens: int = 8192) -> None:
        super().__init__(max_tokens, get_size=len, min_entries=_MIN_ENTRIES)
