"""Plans forward passes without a model: merges token sequences into a trie, and splits it into chunks and tiles."""

import sys
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bothways.models.protocols import IntArray, Request, TokenIds

UNLIMITED = sys.maxsize
ROW_MULTIPLE = 16  # packed linear layers pad their input to a multiple of this many rows


class Path(NamedTuple):
    """A token sequence whose output positions, where the next-token distribution is needed, are range(start, stop)."""

    tokens: TokenIds
    start: int
    stop: int

    @classmethod
    def from_request(cls, request: Request) -> "Path":
        context, continuation = request
        return cls(context + continuation, len(context) - 1, len(context) + len(continuation) - 1)


class Chunk(NamedTuple):
    """The nodes in range(start, stop), which the model processes in one forward pass."""

    start: int
    stop: int
    key_nodes: IntArray  # the nodes in the pass's KV cache: the ancestors of `start`, then the chunk's own


class Tiles(NamedTuple):
    """A chunk's attention, in blocks of consecutive nodes. Each block has only the keys that it attends to."""

    key_indices: IntArray  # (tile_count, key_count): indices into the chunk's `key_nodes`
    mask: NDArray[np.bool_]  # (tile_count, tile_size, key_count): True where a node attends to a key


@dataclass(frozen=True)
class Trie:
    """One node per distinct prefix, in depth-first order: a is n or its ancestor iff a <= n < subtree_ends[a]."""

    tokens: IntArray
    depths: IntArray
    subtree_ends: IntArray
    output_nodes: IntArray  # the node of every output position, concatenated over the paths

    @classmethod
    def from_paths(cls, paths: Sequence[Path]) -> "Trie":
        # Any lexicographic order makes shared prefixes adjacent, and bytes compare fastest.
        sort_keys = [np.array(path.tokens[: path.stop], dtype=np.int32).tobytes() for path in paths]
        branch = np.empty(max(path.stop for path in paths), dtype=np.int64)  # the latest node at each depth
        outputs_by_path: dict[int, IntArray] = {}
        tokens, depths, closed_nodes, closed_ends = [], [], [], []
        previous = np.empty(0, dtype=np.int32)
        node_count = 0
        for index in sorted(range(len(paths)), key=sort_keys.__getitem__):
            current = np.frombuffer(sort_keys[index], dtype=np.int32)
            fork = _find_first_difference(previous, current)
            closed_nodes.append(branch[fork : len(previous)].copy())
            closed_ends.append(node_count)
            tokens.append(current[fork:])
            depths.append(np.arange(fork, len(current)))
            branch[fork : len(current)] = depths[-1] + (node_count - fork)
            node_count += len(current) - fork
            outputs_by_path[index] = branch[paths[index].start : len(current)].copy()
            previous = current
        subtree_ends = np.full(node_count, node_count)
        subtree_ends[np.concatenate(closed_nodes)] = np.repeat(closed_ends, [len(nodes) for nodes in closed_nodes])
        output_nodes = np.concatenate([outputs_by_path[index] for index in range(len(paths))])
        return cls(np.concatenate(tokens, dtype=np.int64), np.concatenate(depths), subtree_ends, output_nodes)

    def __len__(self) -> int:
        return len(self.tokens)

    def iter_chunks(self, max_size: int, cached_length: int = 0) -> Iterator[Chunk]:
        """Split the nodes after a cached prefix of `cached_length` into balanced chunks of at most `max_size`."""
        chunk_count = ceil((len(self) - cached_length) / max_size)
        size = min(max_size, ROW_MULTIPLE * ceil((len(self) - cached_length) / chunk_count / ROW_MULTIPLE))
        key_nodes = np.arange(cached_length)
        for start, stop in pairwise([*range(cached_length, len(self), size), len(self)]):
            key_nodes = np.concatenate([key_nodes[self.subtree_ends[key_nodes] > start], np.arange(start, stop)])
            yield Chunk(start, stop, key_nodes)

    def build_mask(self, nodes: IntArray, keys: IntArray, window_size: int = UNLIMITED) -> NDArray[np.bool_]:
        """Return whether each key is the node or its ancestor, within a sliding window. The arrays broadcast."""
        is_ancestor = (keys <= nodes) & (nodes < self.subtree_ends[keys])
        return is_ancestor & (self.depths[keys] > self.depths[nodes] - window_size)

    def find_shared_keys(self, chunk: Chunk, window_size: int = UNLIMITED) -> range:
        """Return the indices in `chunk.key_nodes` of the cached prefix to which every node of the chunk attends."""
        ancestors = chunk.key_nodes[: self.depths[chunk.start]]  # an ancestor's index equals its depth
        max_depth = int(self.depths[chunk.start : chunk.stop].max())
        return range(max(0, max_depth - window_size + 1), int((self.subtree_ends[ancestors] >= chunk.stop).sum()))

    def build_tiles(
        self, chunk: Chunk, max_size: int, window_size: int = UNLIMITED, shared_keys: range = range(0)
    ) -> Tiles:
        """Split a chunk into equal tiles of at most `max_size` nodes, which omit `shared_keys`.

        The last tile is padded by repeating its final node.
        """
        node_count = chunk.stop - chunk.start
        tile_count = ceil(node_count / max_size)
        tile_size = ceil(node_count / tile_count)
        nodes = np.minimum(chunk.start + np.arange(tile_count * tile_size), chunk.stop - 1).reshape(tile_count, -1)
        key_nodes = chunk.key_nodes
        is_needed = (key_nodes <= nodes[:, -1:]) & (self.subtree_ends[key_nodes] > nodes[:, :1])
        is_needed &= self.depths[key_nodes] > self.depths[nodes].min(axis=1, keepdims=True) - window_size
        is_needed[:, shared_keys.start : shared_keys.stop] = False
        key_counts = is_needed.sum(axis=1, keepdims=True)
        is_valid = np.arange(key_counts.max()) < key_counts
        key_indices = np.zeros(is_valid.shape, dtype=np.int64)
        key_indices[is_valid] = np.flatnonzero(is_needed) % len(key_nodes)
        mask = self.build_mask(nodes[..., None], key_nodes[key_indices][:, None], window_size)
        return Tiles(key_indices, mask & is_valid[:, None])


def find_shared_prefix(sequences: Collection[TokenIds]) -> TokenIds:
    first, last = min(sequences), max(sequences)
    return first[: get_shared_length(first, last)]


def get_shared_length(left: Sequence[object], right: Sequence[object]) -> int:
    """Return the length of the longest common prefix of two strings, or of two tuples."""
    indices = range(min(len(left), len(right)))
    return bisect_left(indices, True, key=lambda index: left[: index + 1] != right[: index + 1])


def _find_first_difference(left: NDArray[np.int32], right: NDArray[np.int32]) -> int:
    length = min(len(left), len(right))
    differences = (left[:length] != right[:length]).nonzero()[0]
    return int(differences[0]) if len(differences) else length
