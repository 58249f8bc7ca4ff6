"""Pools the hidden states of each context incrementally, as the forward passes produce them."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from bothways.models.protocols import HiddenStates, IntArray, TokenIds
from bothways.models.trie import Path

_MAX_STATE_SIZE = 8192  # if the output layer is not deferred, the states are logits over the whole vocabulary


class StatePooler:
    """Computes two states per context: the mean over its tokens after `shared_prefix`, and that of its last token."""

    def __init__(self, contexts: list[TokenIds], shared_prefix: TokenIds) -> None:
        self.paths = [Path(context, min(len(shared_prefix), len(context) - 1), len(context)) for context in contexts]
        self._lengths = np.array([path.stop - path.start for path in self.paths], dtype=np.int64)
        self._ends = self._lengths.cumsum()
        self._pooled: NDArray[np.float32] | None = None

    def add_states(self, positions: IntArray, states: Tensor) -> None:
        """`positions` are output positions, numbered across `self.paths`."""
        values = states[:, :_MAX_STATE_SIZE].float().cpu().numpy()
        if self._pooled is None:
            self._pooled = np.zeros((len(self.paths), 2, values.shape[1]), dtype=np.float32)
        path_indices = np.searchsorted(self._ends, positions, side="right")
        for index in np.unique(path_indices):
            self._pooled[index, 0] += values[path_indices == index].sum(axis=0) / self._lengths[index]
        is_last = positions == self._ends[path_indices] - 1
        self._pooled[path_indices[is_last], 1] = values[is_last]

    def get_states(self) -> HiddenStates:
        if self._pooled is None:
            return {}
        return dict(zip((path.tokens for path in self.paths), self._pooled, strict=True))
