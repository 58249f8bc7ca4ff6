"""The scorer for a causal transformers model in this process."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from bothways.models.engine.base import EngineScorer, TokenScores
from bothways.models.engine.batch_runner import BatchRunner
from bothways.models.engine.decoding_runner import DecodingRunner
from bothways.models.engine.kernels import is_quantizable
from bothways.models.engine.linear import resolve_dtype
from bothways.models.engine.memory import guard_model_allocation
from bothways.models.engine.network import Network, copy_with_shared_weights
from bothways.models.engine.pooling import StatePooler
from bothways.models.engine.precision import use_exact_inference
from bothways.models.engine.self_check import PROBE_LENGTH, SelfCheck
from bothways.models.engine.state_blocks import StateBlock
from bothways.models.engine.trie_runner import Tiling, TrieRunner
from bothways.models.protocols import IntArray, Request, TokenIds
from bothways.models.trie import UNLIMITED, Path

_MAX_DISTRIBUTIONS_PER_BLOCK = 128
# The nodes per pass, and the tilings to try, fastest first.
_CPU_DEFAULTS = 384, [Tiling(32, min_shared_keys=96), Tiling(32)]
_GPU_DEFAULTS = 4096, [Tiling(64)]

type _Distributions = tuple[IntArray, NDArray[np.float32]]


class CausalScorer(EngineScorer):
    """Runs requests as a packed trie where the config and a self-check allow it, and as padded batches otherwise.

    `nodes_per_pass` affects only speed and memory use. The pooled states of a context are the mean over its tokens
    after `reuse`, and the state of its last token.
    """

    @guard_model_allocation()
    def __init__(
        self,
        model: Any,
        *,
        device: torch.device | None = None,
        dtype: torch.dtype = torch.float32,
        nodes_per_pass: int | None = None,
    ) -> None:
        dtype, quantized = resolve_dtype(device or model.device, dtype)
        model = copy_with_shared_weights(model)
        quantized = quantized and is_quantizable(model)
        model = copy_with_shared_weights(model, device, dtype, convert_linears=not quantized)
        default_size, tilings = _CPU_DEFAULTS if model.device.type == "cpu" else _GPU_DEFAULTS
        super().__init__(model, nodes_per_pass or default_size, quantized=quantized)
        architecture, check = self.architecture, SelfCheck(model)
        self.vocabulary_size = check.vocabulary_size
        network = Network(model, optimized=True, pack_layers=not quantized)
        self._trie_runner, self._max_trie_length = self._select_trie_runner(network, check, tilings)
        if self._trie_runner is None and not check.verify_batch_runner(network):
            network = Network(model, optimized=False)
        self.network = network
        needs_batches = self._trie_runner is None or self._max_trie_length < architecture.max_length
        resume = needs_batches and architecture.can_resume and check.verify_batch_runner(network, resume=True)
        self._batch_runner = BatchRunner(
            network, self._pass_size, is_length_sensitive=architecture.is_length_sensitive, resume=resume
        )
        if quantized:
            network.quantize_layers()  # after the self-checks, whose tolerance is that of float32

    @property
    def shares_prefixes(self) -> bool:
        return self._trie_runner is not None

    def next_token_logprobs(self, contexts: Sequence[TokenIds]) -> Iterator[_Distributions]:
        is_pending = np.ones(len(contexts), dtype=bool)
        active: list[Iterator[_Distributions]] = []  # empty after a failure, so the pending contexts are planned again

        def compute_next_block() -> _Distributions:
            blocks = active.pop() if active else self._iter_distributions(contexts, np.flatnonzero(is_pending))
            block = next(blocks)
            active.append(blocks)
            return block

        while is_pending.any():
            indices, logprobs = self._run_exclusively(compute_next_block)
            is_pending[indices] = False
            yield indices, logprobs

    def create_decoder(self, max_length: int) -> "CausalDecoder | None":
        runner, window = self._trie_runner, self.architecture.sliding_window
        length_limit = min(self._max_trie_length, window.size if window else UNLIMITED)
        if not (runner and runner.tiling) or max_length > length_limit:
            return None
        return CausalDecoder(self, DecodingRunner(self.network, self._pass_size, max_length))

    def get_token_embeddings(self, max_dimension: int) -> NDArray[np.float32]:
        weight = self.network.model.get_input_embeddings().weight
        embeddings = np.asarray(weight[: self.vocabulary_size, :max_dimension].detach().cpu().float(), np.float32)
        return np.require(embeddings, requirements=["ALIGNED"])  # BLAS cannot read a misaligned memory-mapped file

    def _select_trie_runner(
        self, network: Network, check: SelfCheck, tilings: list[Tiling]
    ) -> tuple[TrieRunner | None, int]:
        """Return the fastest trie runner that passes the self-check, and the length up to which it is exact."""
        max_length, window = self.architecture.max_trie_length, self.architecture.sliding_window
        if max_length >= PROBE_LENGTH:
            for tiling in [*(tilings if network.attention == "sdpa" else ()), None]:
                if check.verify_trie_runner(network, tiling):
                    if window and not check.verify_trie_runner(network, tiling, window):
                        max_length = min(max_length, window.size)
                    return TrieRunner(network, self._pass_size, tiling, window), max_length
        return None, 0

    def _clear_caches(self) -> None:
        self._batch_runner.prefix_cache.clear()
        if self._trie_runner:
            self._trie_runner.prefix_cache.clear()

    def _score_tokens(
        self, requests: Sequence[Request], reuse: TokenIds, *, check_argmax: bool, pool_states: bool
    ) -> TokenScores:
        targets = np.array([token for _, continuation in requests for token in continuation], dtype=np.int64)
        logprobs, is_argmax = np.empty(len(targets)), np.empty(len(targets), dtype=bool)
        pooler = StatePooler(list(dict.fromkeys(context for context, _ in requests)) if pool_states else [], reuse)
        paths = [*map(Path.from_request, requests), *pooler.paths]
        # The last token of `reuse` may be the one that predicts a continuation, so it is not cached.
        for positions, rows, states in self._iter_state_blocks(paths, reuse[:-1]):
            is_target = positions < len(targets)
            with use_exact_inference(self.network.device):
                if not is_target.all():
                    pooler.add_states(positions[~is_target] - len(targets), states[rows[~is_target]])
                    distinct_rows, rows = np.unique(rows[is_target], return_inverse=True)
                    positions, states = positions[is_target], states[torch.as_tensor(distinct_rows)]
                if len(positions):
                    logprobs[positions], is_argmax[positions] = self.network.head.score_tokens(
                        states, rows, targets[positions], check_argmax=check_argmax
                    )
        offsets = list(accumulate((len(continuation) for _, continuation in requests), initial=0))[:-1]
        return TokenScores(logprobs, is_argmax, offsets, pooler.get_states())

    def _iter_distributions(self, contexts: Sequence[TokenIds], indices: IntArray) -> Iterator[_Distributions]:
        paths = [Path(contexts[index], len(contexts[index]) - 1, len(contexts[index])) for index in indices]
        batch_size = min(_MAX_DISTRIBUTIONS_PER_BLOCK, self._pass_size.current)
        for block in self._iter_state_blocks(paths, ()):
            for start in range(0, len(block.rows), batch_size):
                batch = slice(start, start + batch_size)
                distinct_rows, rows = np.unique(block.rows[batch], return_inverse=True)
                with use_exact_inference(self.network.device):
                    states = block.states[torch.as_tensor(distinct_rows)]
                    logprobs = self.network.head.compute_distributions(states).cpu().numpy()
                if not np.array_equal(rows, np.arange(len(rows))):
                    logprobs = logprobs[rows]
                yield indices[block.positions[batch]], logprobs[:, : self.vocabulary_size]

    def _iter_state_blocks(self, paths: list[Path], shared_prefix: TokenIds) -> Iterator[StateBlock]:
        """Route each path to the fastest runner that is exact for it."""
        self.architecture.validate_length(max((path.stop for path in paths), default=0))
        routes: dict[tuple[TrieRunner | BatchRunner, bool], list[int]] = {}  # by (runner, has_prefix)
        for index, path in enumerate(paths):
            if path.start < path.stop:
                length = len(path.tokens) if self.architecture.is_length_sensitive else path.stop
                runner = (length <= self._max_trie_length and self._trie_runner) or self._batch_runner
                has_prefix = path.start >= len(shared_prefix) and path.tokens[: len(shared_prefix)] == shared_prefix
                routes.setdefault((runner, has_prefix), []).append(index)
        path_indices = np.repeat(np.arange(len(paths)), [path.stop - path.start for path in paths])
        for (runner, has_prefix), indices in routes.items():
            positions = np.flatnonzero(np.isin(path_indices, indices))
            for block in runner.run_paths([paths[index] for index in indices], shared_prefix if has_prefix else ()):
                yield block._replace(positions=positions[block.positions])


class CausalDecoder(CausalScorer):
    """A scorer with its own KV cache of recent prefixes. It shares the original's network and lock."""

    def __init__(self, original: CausalScorer, runner: DecodingRunner) -> None:
        vars(self).update(vars(original))
        self._runner = runner

    @property
    def evaluation_count(self) -> int:
        return self._runner.evaluation_count

    def _clear_caches(self) -> None:
        super()._clear_caches()
        self._runner.clear_cache()

    def _iter_state_blocks(self, paths: list[Path], shared_prefix: TokenIds) -> Iterator[StateBlock]:
        return self._runner.run_paths(paths)
