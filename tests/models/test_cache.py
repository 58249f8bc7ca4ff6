import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bothways.models.cache import LRUCache
from bothways.models.engine.prefix_cache import PrefixCache


@given(keys=st.lists(st.text("ab", min_size=1, max_size=4), max_size=40), capacity=st.integers(0, 12))
def test_cache_misses_match_list_based_lru(keys, capacity):
    cache, misses, recent_keys, expected_misses = LRUCache(capacity, get_size=len), [], [], []
    for key in keys:
        assert cache.get_or_compute(key, lambda missing: misses.append(missing) or missing.upper()) == key.upper()
        if key not in recent_keys:
            expected_misses.append(key)
        recent_keys = [other for other in recent_keys if other != key] + [key]
        while sum(map(len, recent_keys)) > capacity:
            del recent_keys[0]
    assert misses == expected_misses


def test_missing_keys_are_computed_in_one_call_until_cleared():
    cache, calls = LRUCache(10), []

    def negate_all(keys):
        calls.append(keys)
        return [-key for key in keys]

    assert cache.get_or_compute_many([1, 2, 1], negate_all) == [-1, -2, -1]
    assert cache.get_or_compute_many([3, 2], negate_all) == [-3, -2]
    cache.clear()
    cache.get_or_compute_many([2], negate_all)
    assert calls == [[1, 2], [3], [2]]


def test_failed_computation_keeps_entries():
    cache = LRUCache(10)
    cache.get_or_compute(1, str)
    with pytest.raises(ZeroDivisionError):
        cache.get_or_compute_many([1, 0], lambda keys: [1 / key for key in keys])
    assert cache.get_or_compute(1, float) == "1"


def test_concurrent_requests_compute_key_once():
    cache, misses = LRUCache(10), []
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(cache.get_or_compute, [7] * 4, [lambda key: time.sleep(0.02) or misses.append(key)] * 4))
    assert misses == [7]


def test_prefix_cache_keeps_five_long_prefixes():
    cache, misses = PrefixCache(), []
    prefixes = [(token,) * length for token, length in enumerate((5000, 5000, 3, 5000, 5000))]
    for prefix in prefixes * 2 + [(token,) * 5000 for token in range(9, 14)] + prefixes[:1]:
        cache.get_or_compute(prefix, lambda ids: misses.append(ids[0]))
    assert misses == [0, 1, 2, 3, 4, 9, 10, 11, 12, 13, 0]
