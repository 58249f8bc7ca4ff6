import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bothways.models.trie import UNLIMITED, Path, Trie

sequences = st.lists(st.lists(st.sampled_from([0, 1, 256, 70_000]), min_size=1, max_size=7).map(tuple), min_size=1)


def build_trie(tokens):
    return Trie.from_paths([Path(sequence, 0, len(sequence)) for sequence in tokens])


def get_prefix(trie, node):
    return tuple(trie.tokens[a] for a in range(node + 1) if node < trie.subtree_ends[a])


@given(sequences)
def test_trie_has_one_node_per_distinct_prefix(tokens):
    trie = build_trie(tokens)
    prefixes = [sequence[: n + 1] for sequence in tokens for n in range(len(sequence))]
    assert len(trie) == len(set(prefixes))
    assert [get_prefix(trie, node) for node in trie.output_nodes] == prefixes
    assert [trie.depths[node] for node in trie.output_nodes] == [len(prefix) - 1 for prefix in prefixes]


@given(sequences, st.integers(1, 9), st.integers(1, 5), st.sampled_from([1, 2, 4, UNLIMITED]), st.booleans())
def test_each_node_is_in_one_chunk_and_attends_to_ancestors_in_window(
    tokens, chunk_size, tile_size, window_size, with_shared_keys
):
    trie = build_trie(tokens)
    attended = []
    for chunk in trie.iter_chunks(chunk_size):
        assert 0 < chunk.stop - chunk.start <= chunk_size
        assert len(chunk.key_nodes) == trie.depths[chunk.start] + chunk.stop - chunk.start
        shared_keys = trie.find_shared_keys(chunk, window_size) if with_shared_keys else range(0)
        tiles = trie.build_tiles(chunk, tile_size, window_size, shared_keys)
        key_sets = [
            chunk.key_nodes[[*shared_keys, *keys[row]]] for keys, rows in zip(*tiles, strict=True) for row in rows
        ]
        attended += [tuple(trie.tokens[np.sort(key_set)]) for key_set in key_sets[: chunk.stop - chunk.start]]
    assert attended == [get_prefix(trie, node)[-window_size:] for node in range(len(trie))]


def test_tile_key_count_is_bounded_by_depth():
    trie = build_trie([(0, first, 1, 2, 3) for first in range(500)])
    (chunk,) = trie.iter_chunks(4096)
    assert trie.build_tiles(chunk, 32).key_indices.shape[1] <= 32 + 4


def test_tile_key_count_is_bounded_by_sliding_window():
    trie = build_trie([tuple(range(3000))])
    *_, chunk = trie.iter_chunks(384)
    assert trie.build_tiles(chunk, 32, window_size=100).key_indices.shape[1] <= 32 + 100
