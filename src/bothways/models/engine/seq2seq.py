"""The scorer for an encoder-decoder. The context is the encoder's input, and the continuation the decoder's target."""

from collections.abc import Iterator, Sequence, Sized
from functools import cache, partial
from itertools import chain, groupby
from typing import Any

import numpy as np
import torch

from bothways.errors import InputError
from bothways.models.engine.base import EngineScorer, TokenScores
from bothways.models.engine.kernels import is_quantizable
from bothways.models.engine.linear import can_pack, resolve_dtype
from bothways.models.engine.memory import guard_model_allocation
from bothways.models.engine.network import copy_with_shared_weights
from bothways.models.engine.precision import use_exact_inference
from bothways.models.engine.prefix_cache import PrefixCache
from bothways.models.engine.seq2seq_stacks import Branch, PaddedStacks, Stacks
from bothways.models.engine.seq2seq_t5 import T5Stacks
from bothways.models.protocols import FloatArray, HiddenStates, IntArray, Request, TokenIds
from bothways.models.trie import Path, Trie

_COPIED_STATES_PER_NODE = 32  # limits the copies of encoder states in a pass, relative to the pass size
_DISTRIBUTIONS_PER_BLOCK = 64  # each has the size of the vocabulary
_ENCODER_CACHE_TOKENS = 32_768  # the channel method has the same contexts in every call
_VERIFIED_LAYER_COUNT = 2  # all later layers have the structure of the second
# One call per order of cross-attention: branching continuations on short contexts, and one token on a long context.
_PROBES = (
    [Request(context, tokens) for context in ((3, 4, 5, 1), (6, 1)) for tokens in ((2, 7, 8), (2, 9, 3, 1))],
    [Request((3, 4, 5, 6, 7, 8, 9, 1), (2,))],
)


class Seq2SeqScorer(EngineScorer):
    """Encodes each distinct context once. `nodes_per_pass` affects only speed and memory use.

    The pooled states of a context are the mean of the encoder's output, and the decoder's first state.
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
        is_t5 = T5Stacks.supports_model(model)  # other families may read their weights' dtype
        model = copy_with_shared_weights(model, device, dtype, convert_linears=not (quantized and is_t5))
        super().__init__(model, nodes_per_pass or (1024 if model.device.type == "cpu" else 16_384), quantized=quantized)
        self.vocabulary_size = len(model.get_input_embeddings().weight)
        self._device = model.device
        self._start_id = _get_decoder_start_id(model)
        self._encoder_cache = PrefixCache[torch.Tensor](_ENCODER_CACHE_TOKENS)
        self._stacks: Stacks
        if is_t5 and self._verify_t5(model):
            self._stacks = T5Stacks(model, packed=can_pack(model.device, dtype), quantized=quantized)
        else:
            model = model.float() if quantized else model  # T5's linear layers were not converted
            quantized = quantized and is_quantizable(model)
            self._stacks = PaddedStacks(model, kernels=True, quantized=quantized)
            self.dtype = torch.int8 if quantized else dtype

    @property
    def shares_prefixes(self) -> bool:
        """Whether the decoder computes the common prefixes of continuations once."""
        return self._stacks.max_branch_size > 0

    def score_token_set(self, requests: Sequence[Request], tokens: IntArray) -> list[FloatArray]:
        return self._run_exclusively(partial(self._score_token_set, requests, tokens))

    def _score_token_set(self, requests: Sequence[Request], tokens: IntArray) -> list[FloatArray]:
        results: dict[Request, FloatArray] = {}
        with use_exact_inference(self._device):
            for contexts, branches, memory, _ in self._iter_decoder_batches(requests):
                blocks = self._stacks.run_decoder(memory, branches)[1].split(_DISTRIBUTIONS_PER_BLOCK)
                distributions = map(self._stacks.head.compute_distributions, blocks)
                by_node = torch.cat([block[:, tokens].logsumexp(dim=1) for block in distributions]).cpu().numpy()
                for root_row, branch in zip(np.cumsum([0, *map(len, branches)]), branches, strict=False):
                    scores = by_node[root_row + branch.trie.output_nodes].astype(np.float64)
                    parts = np.split(scores, np.cumsum(list(map(len, branch.continuations)))[:-1])
                    for continuation, part in zip(branch.continuations, parts, strict=True):
                        results[Request(contexts[branch.context_index], continuation)] = part
        return [results[request] if request.continuation else np.empty(0) for request in requests]

    def _clear_caches(self) -> None:
        self._encoder_cache.clear()

    def _verify_t5(self, model: Any) -> bool:
        """Return whether the custom T5 forward pass matches the model's own on its first layers."""

        def score_probes(stacks: Stacks) -> FloatArray:
            self._stacks = stacks
            probe_scores = [scores for requests in _PROBES for scores in self.score(requests)]
            self._clear_caches()
            return np.concatenate(probe_scores)

        reference = copy_with_shared_weights(model)
        for stack in (reference.encoder, reference.decoder):
            del stack.block[_VERIFIED_LAYER_COUNT:]
        if self.dtype == torch.int8:
            reference.float()
        expected = score_probes(PaddedStacks(reference, kernels=False))
        actual = score_probes(T5Stacks(reference, packed=False, quantized=False))
        tolerance = 1e-3 if model.dtype == torch.float32 else 0.1 * np.abs(expected).max()
        return bool(np.abs(actual - expected).max() <= tolerance)

    def _score_tokens(
        self, requests: Sequence[Request], reuse: TokenIds, *, check_argmax: bool, pool_states: bool
    ) -> TokenScores:
        self.architecture.validate_length(max(map(len, chain.from_iterable(requests)), default=0))
        logprob_parts, argmax_parts = [np.empty(0, dtype=np.float32)], [np.empty(0, dtype=bool)]
        offsets: dict[tuple[TokenIds, TokenIds], int] = {}  # by (context, continuation)
        hidden_states: HiddenStates = {}
        token_count = 0
        with use_exact_inference(self._device):
            for contexts, branches, memory, encoded in self._iter_decoder_batches(requests):
                decoder_states, head_inputs = self._stacks.run_decoder(memory, branches)
                root_rows = np.cumsum([0, *map(len, branches)])[:-1]
                rows, targets = [], list[int]()
                for root_row, branch in zip(root_rows, branches, strict=True):
                    rows.append(root_row + branch.trie.output_nodes)
                    for continuation in branch.continuations:
                        offsets[contexts[branch.context_index], continuation] = token_count + len(targets)
                        targets += continuation
                token_count += len(targets)
                logprobs, is_argmax = self._stacks.head.score_tokens(
                    head_inputs, np.concatenate(rows), np.array(targets), check_argmax=check_argmax
                )
                logprob_parts.append(logprobs)
                argmax_parts.append(is_argmax)
                if pool_states:
                    indices = [branch.context_index for branch in branches]
                    encoder_means = torch.stack([encoded[index].float().mean(dim=0) for index in indices])
                    pooled = torch.stack([encoder_means, decoder_states[root_rows].float()], dim=1)
                    hidden_states.update(zip([contexts[index] for index in indices], pooled.cpu().numpy(), strict=True))
                del memory, encoded  # frees the projected keys and values before the next contexts are encoded
        return TokenScores(
            np.concatenate(logprob_parts, dtype=np.float64),
            np.concatenate(argmax_parts),
            [offsets[context, continuation] if continuation else 0 for context, continuation in requests],
            hidden_states,
        )

    def _iter_decoder_batches(
        self, requests: Sequence[Request]
    ) -> Iterator[tuple[list[TokenIds], list[Branch], Any, list[torch.Tensor]]]:
        """Encode the contexts in batches. Yield (contexts, a batch of branches, memory, encoder states)."""
        continuations: dict[TokenIds, dict[TokenIds, None]] = {}  # an ordered set per context
        for context, continuation in requests:
            if continuation:
                continuations.setdefault(context, {})[continuation] = None
        build_tries = cache(self._build_tries)  # in the direct method, every context has the same continuations
        pass_size = self._pass_size.current
        for contexts in _iter_balanced_batches(sorted(continuations, key=len), pass_size):
            branches = [
                Branch(index, group, trie)
                for index, context in enumerate(contexts)
                for group, trie in build_tries(tuple(continuations[context]))
            ]
            encoded = self._encoder_cache.get_or_compute_many(contexts, self._stacks.run_encoder)
            memory = self._stacks.build_memory(encoded, sum(map(len, branches)))
            # Each branch copies its context's states, so a long context allows few branches per pass.
            max_branches = max(1, _COPIED_STATES_PER_NODE * pass_size // len(contexts[-1]))
            for batch in _iter_balanced_batches(sorted(branches, key=len), pass_size, max_branches):
                yield contexts, batch, memory, encoded
            del encoded, memory

    def _build_tries(self, continuations: tuple[TokenIds, ...]) -> list[tuple[list[TokenIds], Trie]]:
        """Split a context's continuations into small tries, because attention within a trie is quadratic."""
        groups: list[list[TokenIds]] = []
        size = 0
        # The last token is never an input, so continuations that differ only in it need the same nodes.
        ordered = sorted(continuations, key=lambda tokens: (tokens[:-1], tokens))
        for _, (first, *siblings) in groupby(ordered, key=lambda tokens: tokens[:-1]):
            if not groups or size + len(first) > self._stacks.max_branch_size:
                groups.append([])
                size = 0
            groups[-1] += [first, *siblings]
            size += len(first)
        return [
            (group, Trie.from_paths([Path((self._start_id, *tokens), 0, len(tokens)) for tokens in group]))
            for group in groups
        ]


def _iter_balanced_batches[Item: Sized](
    items: Sequence[Item], pass_size: int, max_items: int | None = None
) -> Iterator[list[Item]]:
    """Split items that are sorted by length into batches of similar total length, so that no pass is nearly empty."""
    total_length = sum(map(len, items))
    target_length = total_length / max(1, round(total_length / pass_size))
    batch: list[Item] = []
    length = 0
    for item in items:
        if batch and (
            length >= target_length or len(batch) == max_items or (len(batch) + 1) * len(item) > 2 * pass_size
        ):
            yield batch
            batch, length = [], 0
        batch.append(item)
        length += len(item)
    if batch:
        yield batch


def _get_decoder_start_id(model: Any) -> int:
    for config in (model.config, model.generation_config):
        if isinstance(start_id := getattr(config, "decoder_start_token_id", None), int):
            return start_id
    raise InputError("The model's config has no decoder_start_token_id, so its decoder cannot be started. Set one.")
