"""Runs paths that extend those of earlier calls, with a KV cache of every recent prefix."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched, count

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bothways.models.engine.attention import TILED_ATTENTION, TileKeys, to_additive_mask
from bothways.models.engine.memory import PassSize
from bothways.models.engine.network import Network
from bothways.models.engine.state_blocks import StateBlock
from bothways.models.protocols import IntArray, TokenIds
from bothways.models.trie import Path, get_shared_length

_MAX_SLOTS, _SLOTS_PER_PASS_NODE = 8192, 32
_MIN_TILE_SIZE = 8  # neighbouring nodes share few ancestors, so a larger tile would be mostly masked


@dataclass
class _Pass:
    tokens: list[int] = field(default_factory=list)
    branches: list[list[int]] = field(default_factory=list)  # per node, the slots of its ancestors and then its own
    output_indices: list[int] = field(default_factory=list)
    output_nodes: list[TokenIds] = field(default_factory=list)


class DecodingRunner:
    """A node is a prefix of a path. Its keys and values stay in one slot of a fixed pool, with LRU eviction.

    A call computes its output nodes, and only those of their ancestors that are not in the pool. The network must
    support tiled attention, and no path may exceed `max_length` or the model's sliding window.
    """

    def __init__(self, network: Network, pass_size: PassSize, max_length: int) -> None:
        self._network, self._pass_size, self._max_length = network, pass_size, max_length
        self._slots: OrderedDict[TokenIds, int] = OrderedDict()  # by node, least recently used first
        self.evaluation_count = 0  # the nodes computed so far
        self._pools: list[tuple[Tensor, Tensor]] = []  # by layer: (1, key_head_count, slot_count + 1, head_dim)
        self._slot_count = 0

    def clear_cache(self) -> None:
        self._slots.clear()
        self._pools.clear()

    def run_paths(self, paths: Sequence[Path]) -> Iterator[StateBlock]:
        if not self._pools:  # also after an out-of-memory error, which has reduced the pass size
            self._slot_count = 2 * self._max_length + min(_MAX_SLOTS, _SLOTS_PER_PASS_NODE * self._pass_size.current)
        positions: dict[TokenIds, list[int]] = {}
        for position, node in enumerate(
            path.tokens[: end + 1] for path in paths for end in range(path.start, path.stop)
        ):
            positions.setdefault(node, []).append(position)
        if (length := max(map(len, positions), default=0)) > self._max_length:
            raise ValueError(f"A path has {length} tokens, which exceeds max_length={self._max_length}.")
        for plan in self._plan_passes(sorted(positions)):
            states = self._run_pass(plan)
            if groups := [positions[node] for node in plan.output_nodes]:
                yield StateBlock(np.concatenate(groups), np.repeat(range(len(groups)), list(map(len, groups))), states)

    def _plan_passes(self, output_nodes: list[TokenIds]) -> Iterator[_Pass]:
        """Assign slots in depth-first order. Each pass must run before the next one is planned."""
        plan, branch, used_count = _Pass(), list[int](), 0
        previous: TokenIds = ()
        for node in output_nodes:
            # The nodes of one pass and their ancestors are the most recently used, so they are not evicted.
            if used_count + len(node) > self._slot_count:
                yield plan
                plan, previous, used_count = _Pass(), (), 0
            del branch[get_shared_length(previous, node) :]
            while len(branch) < len(node):
                if len(plan.tokens) >= self._pass_size.current:
                    yield plan
                    plan, branch, used_count = _Pass(), [], 0
                prefix = node[: len(branch) + 1]
                needs_evaluation = prefix == node or prefix not in self._slots
                branch.append(self._reserve_slot(prefix))
                used_count += 1
                if needs_evaluation:
                    plan.tokens.append(prefix[-1])
                    plan.branches.append(branch.copy())
            plan.output_indices.append(len(plan.tokens) - 1)
            plan.output_nodes.append(previous := node)
        if plan.tokens:
            yield plan

    def _reserve_slot(self, node: TokenIds) -> int:
        cache = self._slots
        if node not in cache:
            cache[node] = len(cache) if len(cache) < self._slot_count else cache.popitem(last=False)[1]
        cache.move_to_end(node)
        return cache[node]

    def _run_pass(self, plan: _Pass) -> Tensor:
        """Return the states of the output nodes."""
        key_indices, is_attended = _build_tiles(plan.branches)
        depths, own_slots = zip(*((len(branch) - 1, branch[-1]) for branch in plan.branches), strict=True)
        tokens, positions, slots, outputs, keys, is_allowed = (
            torch.as_tensor(np.array(values), device=self._network.device)
            for values in ([plan.tokens], [depths], own_slots, plan.output_indices or [0], key_indices, is_attended)
        )
        mask, layer_indices = to_additive_mask(is_allowed, self._network.dtype), count()

        def update_pool(*new_states: Tensor) -> tuple[Tensor, Tensor]:
            if (layer_index := next(layer_indices)) == len(self._pools):
                keys, values = (x.new_empty(*x.shape[:2], self._slot_count + 1, x.shape[3]) for x in new_states)
                self._pools.append((keys, values))
            for pool, states in zip(self._pools[layer_index], new_states, strict=True):
                pool.index_copy_(2, slots, states)
            return self._pools[layer_index]

        self.evaluation_count += len(plan.tokens)
        return self._network.compute_states(
            tokens,
            attention=TILED_ATTENTION,
            output_indices=outputs,
            position_ids=positions,
            attention_mask=mask,
            tile_keys={mask.data_ptr(): TileKeys(keys, range(0))},
            update_cache=update_pool,
        )[outputs]


def _build_tiles(branches: list[list[int]]) -> tuple[IntArray, NDArray[np.bool_]]:
    """Return each tile's slots, shape (tile_count, key_count), and a mask of (tile_count, tile_size, key_count)."""
    tile_size = max(_MIN_TILE_SIZE, max(map(len, branches)) // 4)
    tiles = list(batched(branches + branches[-1:] * (-len(branches) % tile_size), tile_size))
    columns = [{slot: index for index, slot in enumerate(set[int]().union(*tile))} for tile in tiles]
    # Padding repeats a slot that is in use, because an unused one may hold NaN.
    key_indices = np.repeat([tile[0][:1] for tile in tiles], max(map(len, columns)), axis=1)
    mask = np.zeros((len(tiles), tile_size, key_indices.shape[1]), dtype=bool)
    for tile_index, (tile, column_by_slot) in enumerate(zip(tiles, columns, strict=True)):
        key_indices[tile_index, : len(column_by_slot)] = list(column_by_slot)
        for row, branch in zip(mask[tile_index], tile, strict=True):
            row[[column_by_slot[slot] for slot in branch]] = True
    return key_indices, mask
