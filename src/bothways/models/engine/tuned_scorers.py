"""Prompt, head and transformation tuning. Each is a scorer with a frozen model and one matrix of `weights`."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress
from operator import not_
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bothways.errors import InputError
from bothways.models.engine.base import TokenScores
from bothways.models.engine.causal import CausalScorer
from bothways.models.engine.head import Head, SlicedHead, postprocess_logits
from bothways.models.engine.state_blocks import StateBlock
from bothways.models.engine.tuning_network import ScorerCopy
from bothways.models.protocols import FloatArray, IntArray, Request, TokenIds

type Matrix = NDArray[np.float32]

_FREQUENT_TOKEN_COUNT = 5000  # most vocabularies begin with their most frequent tokens


class TunedScorer(ScorerCopy):
    @torch.inference_mode(False)
    def __init__(self, original: CausalScorer, weights: Matrix | None) -> None:
        """If `weights` is None, use the initial weights, as before training."""
        super().__init__(original)
        initial = self._create_initial_weights()
        if weights is not None and weights.shape != initial.shape:
            raise InputError(
                f"The tuned weights have the shape {weights.shape}, but this model and task need "
                f"{tuple(initial.shape)}. Use the model that they were tuned with, or tune again."
            )
        self.weights = (initial if weights is None else torch.tensor(weights)).to(initial.device, torch.float32)

    @abstractmethod
    def _create_initial_weights(self) -> Tensor: ...


class PromptTunedScorer(TunedScorer):
    """Prompt tuning: `length` learned embeddings replace each context's start token. They have negative token ids."""

    def __init__(
        self, original: CausalScorer, weights: Matrix | None, start_ids: TokenIds, length: int, seed: int
    ) -> None:
        self._start_ids, self._soft_ids, self._seed = start_ids, tuple(range(-length, 0)), seed
        super().__init__(original, weights)
        model = self.network.model
        model.forward = partial(_run_with_soft_tokens, model.forward, model.get_input_embeddings(), self.weights)

    def next_token_logprobs(self, contexts: Sequence[TokenIds]) -> Iterator[tuple[IntArray, NDArray[np.float32]]]:
        return super().next_token_logprobs([self._prepend_prompt(context) for context in contexts])

    def compute_state_blocks(self, requests: Sequence[Request]) -> list[StateBlock]:
        return super().compute_state_blocks(self._rewrite_requests(requests))

    def _score_tokens(
        self, requests: Sequence[Request], reuse: TokenIds, *, check_argmax: bool, pool_states: bool
    ) -> TokenScores:
        result = super()._score_tokens(
            self._rewrite_requests(requests),
            self._prepend_prompt(reuse),
            check_argmax=check_argmax,
            pool_states=pool_states,
        )
        if not pool_states:
            return result
        states = {context: result.hidden_states[self._prepend_prompt(context)] for context, _ in requests}
        return result._replace(hidden_states=states)

    def _rewrite_requests(self, requests: Sequence[Request]) -> list[Request]:
        return [Request(self._prepend_prompt(context), continuation) for context, continuation in requests]

    def _prepend_prompt(self, context: TokenIds) -> TokenIds:
        start_length = len(self._start_ids)
        return self._soft_ids + (context[start_length:] if context[:start_length] == self._start_ids else context)

    def _create_initial_weights(self) -> Tensor:
        rng = np.random.default_rng(self._seed)
        tokens = rng.integers(min(_FREQUENT_TOKEN_COUNT, self.vocabulary_size), size=len(self._soft_ids))
        # Many models need their start token first, and all expect a text to begin directly after it.
        tokens[[0, -1]] = self._start_ids[-1]
        embedding = self.network.model.get_input_embeddings()
        embedded: Tensor = embedding(torch.as_tensor(tokens, device=self.network.device))
        return embedded


def _run_with_soft_tokens(
    forward: Any, embedding: torch.nn.Module, prompt: Tensor, input_ids: Tensor, **inputs: Any
) -> Any:
    """Use a hook, because some models scale `inputs_embeds` differently, or reject it without `input_ids`."""

    def substitute_embeddings(_layer: Any, _ids: Any, embedded: Tensor) -> Tensor:
        learned = prompt.index_select(0, (input_ids.flatten() + len(prompt)).clamp(max=len(prompt) - 1))
        return torch.where(input_ids[..., None] < 0, learned.to(embedded.dtype).view_as(embedded), embedded)

    with embedding.register_forward_hook(substitute_embeddings):
        return forward(input_ids=input_ids.clamp(min=0), **inputs)


class HeadTunedScorer(TunedScorer):
    """Head tuning: a copy of the output layer's rows for `tokens` scores continuations of only those tokens."""

    def __init__(self, original: CausalScorer, weights: Matrix | None, tokens: TokenIds) -> None:
        self._original, self._tokens = original, list(tokens)
        super().__init__(original, weights)
        bias = self.network.model.get_output_embeddings().bias
        bias = None if bias is None else bias[self._tokens].float()
        head = _require_sliced_head(self.network.head)
        self.network.head = _SubsetHead(head, self.weights, bias, self._tokens, self.vocabulary_size)

    def score(self, requests: Sequence[Request], reuse: TokenIds = ()) -> list[FloatArray]:
        """Other continuations get the untuned score, which a saved classifier uses as its model fingerprint."""
        tokens = set(self._tokens)
        is_label = [tokens.issuperset(continuation) for _, continuation in requests]
        label_scores = iter(super().score(list(compress(requests, is_label)), reuse))
        other_scores = iter(self._original.score(list(compress(requests, map(not_, is_label)))))
        return [next(label_scores if flag else other_scores) for flag in is_label]

    def _create_initial_weights(self) -> Tensor:
        _require_sliced_head(self.network.head)
        rows: Tensor = self.network.model.get_output_embeddings().weight[self._tokens]
        return rows


class TransformationTunedScorer(TunedScorer):
    """Transformation tuning: a square matrix, initially the identity, maps each state before the output layer."""

    def __init__(self, original: CausalScorer, weights: Matrix | None) -> None:
        super().__init__(original, weights)
        self.network.make_head_differentiable()
        self.network.head = _TransformedHead(self.network.head, self.weights)

    def _create_initial_weights(self) -> Tensor:
        _require_sliced_head(self.network.head)
        return torch.eye(self.network.model.get_output_embeddings().in_features, device=self.network.device)


class _SubsetHead(Head):
    """A softmax over `tokens` alone. All other tokens have probability 0."""

    def __init__(
        self, full_head: SlicedHead, weight: Tensor, bias: Tensor | None, tokens: list[int], vocabulary_size: int
    ) -> None:
        self._weight, self._bias = weight, bias
        self._postprocess = partial(postprocess_logits, scale=full_head.scale, softcap=full_head.softcap)
        self._columns: IntArray = np.full(vocabulary_size, len(tokens))
        self._columns[tokens] = np.arange(len(tokens))

    def compute_distributions(self, states: Tensor) -> Tensor:
        return self._compute_subset_logprobs(states)[:, self._columns]

    def compute_logprobs(self, states: Tensor, rows: IntArray, tokens: IntArray) -> Tensor:
        return self._compute_subset_logprobs(states)[rows, self._columns[tokens]]

    def _compute_subset_logprobs(self, states: Tensor) -> Tensor:
        """Return one column per token of the subset, and a last one for all other tokens."""
        logits = self._postprocess(torch.nn.functional.linear(states.float(), self._weight, self._bias))
        return torch.nn.functional.pad(logits.log_softmax(dim=1), (0, 1), value=-torch.inf)


class _TransformedHead(Head):
    def __init__(self, head: Head, matrix: Tensor) -> None:
        self._head, self._matrix = head, matrix

    def compute_distributions(self, states: Tensor) -> Tensor:
        return self._head.compute_distributions(self._transform_states(states))

    def compute_logprobs(self, states: Tensor, rows: IntArray, tokens: IntArray) -> Tensor:
        return self._head.compute_logprobs(self._transform_states(states), rows, tokens)

    def _transform_states(self, states: Tensor) -> Tensor:
        return (states.float() @ self._matrix.T).to(states.dtype)


def _require_sliced_head(head: Head) -> SlicedHead:
    if not isinstance(head, SlicedHead):
        raise InputError(
            'This model\'s output layer is not a plain linear layer. Choose `tuning="prompt"`, or another model.'
        )
    return head
