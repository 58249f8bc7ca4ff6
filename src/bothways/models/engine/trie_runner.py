"""Runs paths as one packed trie, so that each distinct prefix is computed once."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from bothways.models.engine.architecture import SlidingWindow
from bothways.models.engine.attention import TILED_ATTENTION, TileKeys, to_additive_mask
from bothways.models.engine.memory import PassSize
from bothways.models.engine.network import Network
from bothways.models.engine.prefix_cache import PrefixCache
from bothways.models.engine.state_blocks import StateBlock, merge_small_blocks
from bothways.models.protocols import IntArray, TokenIds
from bothways.models.trie import UNLIMITED, Chunk, Path, Trie

_MAX_DENSE_CHUNK_SIZE = 1024  # with a dense mask, attention is quadratic in the chunk size

type _LayerKV = list[tuple[Tensor, Tensor]]  # the keys and values of each layer


class Tiling(NamedTuple):
    """The settings of tiled attention."""

    min_tile_size: int
    min_shared_keys: int = UNLIMITED  # from this count, the keys that a whole chunk attends to get a separate call


class TrieRunner:
    """Runs a trie in chunks without padding. Without `tiling`, the model's own attention gets a dense mask."""

    def __init__(
        self, network: Network, pass_size: PassSize, tiling: Tiling | None, sliding_window: SlidingWindow | None
    ) -> None:
        self._network = network
        self._pass_size = pass_size
        self.tiling = tiling
        self._sliding_window = sliding_window
        self.prefix_cache = PrefixCache[_LayerKV]()

    def copy_for_tuning(self, network: Network) -> "TrieRunner":
        """Return a runner for `network` without the separate call for shared keys, which is not differentiable."""
        tiling = Tiling(self.tiling.min_tile_size) if self.tiling else None
        return TrieRunner(network, self._pass_size, tiling, self._sliding_window)

    def run_paths(self, paths: Sequence[Path], shared_prefix: TokenIds = ()) -> Iterator[StateBlock]:
        """Every path must start with `shared_prefix`, which is cached, and have no output position within it."""
        layer_kv = list(self.prefix_cache.get_or_compute(shared_prefix, self._prefill_prefix)) if shared_prefix else []
        blocks = self._run_trie(Trie.from_paths(paths), len(shared_prefix), layer_kv)
        return merge_small_blocks(blocks, self._pass_size.current // 2)

    def _prefill_prefix(self, prefix: TokenIds) -> _LayerKV:
        layer_kv: _LayerKV = []
        for _ in self._run_trie(Trie.from_paths([Path(prefix, len(prefix), len(prefix))]), 0, layer_kv):
            pass
        return layer_kv

    def _run_trie(self, trie: Trie, cached_length: int, layer_kv: _LayerKV) -> Iterator[StateBlock]:
        """`layer_kv` initially covers the first `cached_length` nodes, and is updated in place after each chunk."""
        order = np.argsort(trie.output_nodes, kind="stable")
        output_nodes = trie.output_nodes[order]
        key_nodes = np.arange(cached_length)
        chunk_size = self._pass_size.current if self.tiling else min(self._pass_size.current, _MAX_DENSE_CHUNK_SIZE)
        for chunk in trie.iter_chunks(chunk_size, cached_length):
            in_chunk = slice(*np.searchsorted(output_nodes, [chunk.start, chunk.stop]))
            output_indices, rows = np.unique(output_nodes[in_chunk] - chunk.start, return_inverse=True)
            cache = self._build_cache(layer_kv, np.flatnonzero(trie.subtree_ends[key_nodes] > chunk.start))
            states = self._run_chunk(trie, chunk, cache, output_indices)
            layer_kv += [(layer.keys, layer.values) for layer in cache.layers]
            key_nodes = chunk.key_nodes
            if len(output_indices):
                yield StateBlock(order[in_chunk], rows, states)

    def _build_cache(self, layer_kv: _LayerKV, ancestor_indices: IntArray) -> Any:
        """Move the ancestors' entries out of `layer_kv` one layer at a time, so they are never in memory twice."""
        cache: Any = DynamicCache()  # with a config, it would evict what has left a sliding window
        indices = self._to_tensor(ancestor_indices)
        for layer in range(len(layer_kv)):
            keys, values = (
                states if states.shape[2] == len(indices) else states.index_select(2, indices)
                for states in layer_kv.pop(0)
            )
            cache.update(keys[:, :, :0], values[:, :, :0], layer)  # creates the layer; a non-empty update would copy
            cache.layers[layer].keys, cache.layers[layer].values = keys, values
        return cache

    def _run_chunk(self, trie: Trie, chunk: Chunk, cache: DynamicCache, output_indices: IntArray) -> Tensor:
        """Return the states at `output_indices`, which are relative to the chunk."""
        nodes = slice(chunk.start, chunk.stop)
        tile_keys: dict[int, TileKeys] = {}
        masks = self._build_masks(trie, chunk, tile_keys)
        tokens, depths, outputs = map(
            self._to_tensor, (trie.tokens[None, nodes], trie.depths[None, nodes], output_indices)
        )
        options: dict[str, Any] = {}
        if self.tiling:
            options = {"attention": TILED_ATTENTION, "tile_keys": tile_keys}
            if len(outputs) < chunk.stop - chunk.start:
                options["output_indices"] = outputs if len(outputs) else outputs.new_zeros(1)  # must not be empty
        states = self._network.compute_states(tokens, cache=cache, position_ids=depths, attention_mask=masks, **options)
        return states[outputs]

    def _build_masks(self, trie: Trie, chunk: Chunk, tile_keys: dict[int, TileKeys]) -> Tensor | dict[str, Tensor]:
        """Return one mask for all layers, or one per layer type. Each tiled mask adds its keys to `tile_keys`."""
        nodes = np.arange(chunk.start, chunk.stop)
        max_depth = int(trie.depths[nodes].max())

        def build_mask(window_size: int) -> Tensor:
            if not self.tiling:
                return self._to_additive_mask(trie.build_mask(nodes[None, :, None], chunk.key_nodes, window_size))
            shared_keys = trie.find_shared_keys(chunk, window_size)
            if len(shared_keys) < self.tiling.min_shared_keys:
                shared_keys = range(0)
            # Each tile copies the other keys that it attends to, so the tile size grows with their count.
            tile_size = max(self.tiling.min_tile_size, (min(max_depth, window_size) - len(shared_keys)) // 4)
            tiles = trie.build_tiles(chunk, tile_size, window_size, shared_keys)
            mask = self._to_additive_mask(tiles.mask)
            tile_keys[mask.data_ptr()] = TileKeys(self._to_tensor(tiles.key_indices), shared_keys)
            return mask

        if not self._sliding_window or max_depth < self._sliding_window.size:
            return build_mask(UNLIMITED)
        size, layer_types = self._sliding_window
        masks = {name: build_mask(size if name == "sliding_attention" else UNLIMITED) for name in layer_types}
        return masks or build_mask(size)

    def _to_additive_mask(self, mask: np.ndarray) -> Tensor:
        return to_additive_mask(self._to_tensor(mask), self._network.dtype)

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self._network.device)
