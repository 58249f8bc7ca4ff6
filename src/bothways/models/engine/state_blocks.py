"""The output of a causal model's forward passes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bothways.models.protocols import IntArray


class StateBlock(NamedTuple):
    """Output position `positions[i]` has the state `states[rows[i]]`. Positions are numbered across all paths."""

    positions: IntArray
    rows: IntArray
    states: Tensor


def merge_small_blocks(blocks: Iterable[StateBlock], min_rows: int) -> Iterator[StateBlock]:
    """Concatenate blocks until they have `min_rows` states. With fewer, the output layer is memory-bound."""
    pending: list[StateBlock] = []
    for block in blocks:
        pending.append(block)
        if sum(len(states) for _, _, states in pending) >= min_rows:
            yield _concatenate_blocks(pending)
            pending = []
    if pending:
        yield _concatenate_blocks(pending)


def _concatenate_blocks(blocks: list[StateBlock]) -> StateBlock:
    positions, rows, states = zip(*blocks, strict=True)
    offsets = np.cumsum([0, *map(len, states)])[:-1]
    all_rows = np.concatenate([block_rows + offset for block_rows, offset in zip(rows, offsets, strict=True)])
    return StateBlock(np.concatenate(positions), all_rows, torch.cat(states) if states[1:] else states[0])
