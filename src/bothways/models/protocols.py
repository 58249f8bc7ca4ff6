"""The `Scorer` protocol, and the optional protocols that only local models implement."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

TokenIds = tuple[int, ...]
FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
HiddenStates = dict[TokenIds, NDArray[np.float32]]  # by context, shape (pooling_count, hidden_size)
Pooling = Literal["mean", "cls"]


class Request(NamedTuple):
    context: TokenIds  # never empty: it has at least a start token
    continuation: TokenIds


class EncoderInput(NamedTuple):
    """The input of an NLI or sentence-embedding model, with its special tokens."""

    first: TokenIds
    second: TokenIds = ()  # the hypothesis of an NLI model


class Scorer(Protocol):
    """Computes token log-probabilities. Implementations are safe to call from several threads."""

    def score(self, requests: Sequence[Request], reuse: TokenIds = ()) -> list[FloatArray]:
        """Return one array per request, in order: entry t is ln P(continuation[t] | context, continuation[:t]).

        `reuse` is a prefix of contexts in this call and later ones, which may be cached. It never changes a score.
        """


@runtime_checkable
class NextTokenScorer(Protocol):
    def next_token_logprobs(self, contexts: Sequence[TokenIds]) -> Iterator[tuple[IntArray, NDArray[np.float32]]]:
        """Yield (indices, block) pairs that cover each context once, in any order.

        block[i, token] is ln P(token | contexts[indices[i]]). Blocks are small, so memory use is bounded.
        """


@runtime_checkable
class TokenSetScorer(Protocol):
    def score_token_set(self, requests: Sequence[Request], tokens: IntArray) -> list[FloatArray]:
        """As `score`, but entry t is ln P(the next token is in `tokens` | context, continuation[:t])."""


class Decoder(Scorer, NextTokenScorer, Protocol):
    """A scorer that keeps the keys and values of recent prefixes, so that extending one costs only its new tokens."""

    @property
    def evaluation_count(self) -> int:
        """The number of tokens that have passed through the model."""


@runtime_checkable
class SearchScorer(Protocol):
    def create_decoder(self, max_length: int) -> Decoder | None:
        """Return a decoder for up to `max_length` input tokens, or None if the architecture does not support one."""

    def get_token_embeddings(self, max_dimension: int) -> NDArray[np.float32]:
        """Return the first `max_dimension` columns of the input embeddings, with one row per token."""


@runtime_checkable
class GreedyScorer(Protocol):
    def score_greedy(self, requests: Sequence[Request], reuse: TokenIds = ()) -> tuple[list[FloatArray], list[bool]]:
        """Return the result of `score`, and per request, whether every continuation token is the argmax."""


@runtime_checkable
class HiddenStateScorer(Protocol):
    def score_with_states(
        self, requests: Sequence[Request], reuse: TokenIds = ()
    ) -> tuple[list[FloatArray], HiddenStates]:
        """Return the result of `score`, and each context's pooled hidden states from the same forward pass."""
