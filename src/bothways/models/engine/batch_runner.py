"""Runs paths as padded batches, which is correct for any causal model."""

import copy
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bothways.models.engine.memory import PassSize
from bothways.models.engine.network import Network
from bothways.models.engine.precision import use_exact_inference
from bothways.models.engine.prefix_cache import PrefixCache
from bothways.models.engine.state_blocks import StateBlock
from bothways.models.protocols import TokenIds
from bothways.models.trie import Path, find_shared_prefix

_CACHED_TOKENS_PER_NEW_TOKEN = 16  # each sequence of a batch copies the cache; this many copied tokens count as one
_MIN_CACHE_TOKENS = 128  # a recurrent state is large, however short its prefix


class _CachedPrefix(NamedTuple):
    """The model's cache after the first `length` tokens."""

    length: int = 0
    cache: Any = None


class BatchRunner:
    """Runs each distinct sequence once, in batches of similar lengths.

    With `resume`, a prefix that many sequences share is computed once, and they resume from copies of its cache.
    """

    def __init__(self, network: Network, pass_size: PassSize, *, is_length_sensitive: bool, resume: bool) -> None:
        self._network = network
        self._pass_size = pass_size
        self._is_length_sensitive = is_length_sensitive
        self._resume = resume
        self._needs_rope_reset = False
        self.prefix_cache = PrefixCache[_CachedPrefix]()

    def copy_for_tuning(self, network: Network) -> "BatchRunner":
        """Return a runner for `network` that never resumes, because gradients cannot flow through a copied cache."""
        return BatchRunner(network, self._pass_size, is_length_sensitive=self._is_length_sensitive, resume=False)

    def run_paths(self, paths: Sequence[Path], shared_prefix: TokenIds = ()) -> Iterator[StateBlock]:
        """Every path must start with `shared_prefix`, and have no output position within it."""
        offsets = np.cumsum([0] + [path.stop - path.start for path in paths])
        for (cached_length, cache), indices in self._group_by_prefix(paths, shared_prefix):
            indices_by_sequence: dict[TokenIds, list[int]] = {}
            for index in indices:
                stop = None if self._is_length_sensitive else paths[index].stop
                indices_by_sequence.setdefault(paths[index].tokens[cached_length:stop], []).append(index)
            for batch in self._iter_batches(sorted(indices_by_sequence, key=len), cached_length):
                width = len(batch[-1])
                positions, flat_indices = [], []
                for row, sequence in enumerate(batch):
                    for index in indices_by_sequence[sequence]:
                        positions.append(np.arange(offsets[index], offsets[index + 1]))
                        row_offset = row * width - cached_length
                        flat_indices.append(row_offset + np.arange(paths[index].start, paths[index].stop))
                distinct_indices, rows = np.unique(np.concatenate(flat_indices), return_inverse=True)
                # Right padding needs no mask, because no real token attends to it.
                padded = [sequence + sequence[-1:] * (width - len(sequence)) for sequence in batch]
                states = self._run_batch(padded, self._repeat_cache(cache, len(batch)))
                states = states[torch.as_tensor(distinct_indices, device=states.device)]
                yield StateBlock(np.concatenate(positions), rows, states)

    def _group_by_prefix(
        self, paths: Sequence[Path], shared_prefix: TokenIds
    ) -> Iterator[tuple[_CachedPrefix, Sequence[int]]]:
        """Yield (cached prefix, path indices). It caches the prefix of all paths, then each context of several.

        No pass resumes with a single token: models have a separate decoding branch for that, whose result can differ.
        """
        root = _CachedPrefix()
        if not self._resume:
            yield root, range(len(paths))
            return
        indices_by_context: dict[TokenIds, list[int]] = {}
        for index, path in enumerate(paths):
            indices_by_context.setdefault(path.tokens[: max(0, min(path.start, path.stop - 2))], []).append(index)
        if shared_prefix := shared_prefix[:-1]:
            root = self.prefix_cache.get_or_compute(shared_prefix, partial(self._extend_prefix, root))

        def is_worth_caching(ids: TokenIds, indices: Sequence[int]) -> bool:
            sequence_count = len({paths[index].tokens[len(ids) : paths[index].stop] for index in indices})
            new_length = len(ids) - root.length
            pass_overhead = self._pass_size.current // 8  # in tokens
            return new_length > 1 and (sequence_count - 1) * new_length > pass_overhead

        common_prefix = find_shared_prefix(indices_by_context)
        if is_worth_caching(common_prefix, range(len(paths))):
            root = self._extend_prefix(root, common_prefix)
        remaining_indices = []
        for context, indices in indices_by_context.items():
            if is_worth_caching(context, indices):
                yield self._extend_prefix(root, context), indices
            else:
                remaining_indices += indices
        yield root, remaining_indices

    def _extend_prefix(self, prefix: _CachedPrefix, ids: TokenIds) -> _CachedPrefix:
        cache = self._repeat_cache(prefix.cache, 1) if prefix.length else self._network.create_cache()
        self._run_batch([ids[prefix.length :]], cache)
        return _CachedPrefix(len(ids), cache)

    def _repeat_cache(self, cache: Any, batch_size: int) -> Any:
        if cache is not None:
            with use_exact_inference(self._network.device):
                cache = copy.deepcopy(cache)
                cache.reorder_cache(torch.zeros(batch_size, dtype=torch.long, device=self._network.device))
        return cache

    def _run_batch(self, sequences: list[TokenIds], cache: Any) -> Tensor:
        tokens = torch.tensor(sequences, device=self._network.device)
        self._reset_rope(tokens)  # in case the previous pass ran out of memory
        self._needs_rope_reset = self._is_length_sensitive
        states = self._network.compute_states(tokens, cache=cache)
        self._reset_rope(tokens)
        return states

    def _reset_rope(self, tokens: Tensor) -> None:
        """Dynamic RoPE keeps its scaled frequencies until it gets a short input."""
        if self._needs_rope_reset:
            self._network.compute_states(tokens[:1, :1])
            self._needs_rope_reset = False

    def _iter_batches(self, sequences: list[TokenIds], cached_length: int) -> Iterator[list[TokenIds]]:
        """`sequences` must be sorted by length."""
        pass_size = self._pass_size.current
        cache_tokens = max(cached_length, min(_MIN_CACHE_TOKENS, pass_size)) if cached_length else 0
        min_cost = cache_tokens / _CACHED_TOKENS_PER_NEW_TOKEN
        batch: list[TokenIds] = []
        for sequence in sequences:
            if batch and (
                (len(batch) + 1) * max(len(sequence), min_cost) > pass_size
                or (self._is_length_sensitive and len(sequence) != len(batch[0]))
            ):
                yield batch
                batch = []
            batch.append(sequence)
        if batch:
            yield batch
