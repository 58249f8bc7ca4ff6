"""A scorer together with its tokenizer: the result of `bothways.load`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bothways.errors import InputError
from bothways.models.base import TextModel
from bothways.models.protocols import (
    FloatArray,
    GreedyScorer,
    HiddenStates,
    HiddenStateScorer,
    IntArray,
    NextTokenScorer,
    Request,
    Scorer,
    TokenIds,
)
from bothways.models.tokenization import TextEncoder, move_spaces


class LanguageModel(TextModel):
    """A joint distribution over a Prefix and the Suffix that follows it. Every score is a natural logarithm.

    It is safe to share between threads. A local model runs one call at a time.
    """

    def __init__(
        self,
        scorer: Scorer,
        make_encoder: Callable[[], TextEncoder],
        *,
        name: str,
        context_length: int,
        vocabulary_size: int,
        tokens_per_call: int = 16_384,
        revision: str | None = None,
        causal: bool = True,
    ) -> None:
        """Wrap a scorer.

        Args:
            scorer: Computes token log-probabilities.
            make_encoder: Builds the text encoder. It is called on first use.
            name: The model's name, for messages and saved files.
            context_length: The maximum number of input tokens.
            vocabulary_size: The number of valid token ids.
            tokens_per_call: How many new tokens a call to `score` needs to reach full throughput.
            revision: Identifies the weights and their dtype, or None if they are unknown.
            causal: False for an encoder-decoder, which conditions on the Prefix and gives it no probability.
        """
        super().__init__(make_encoder, name, revision, context_length, tokens_per_call)
        self.scorer, self.causal, self.vocabulary_size = scorer, causal, vocabulary_size

    def score(
        self, requests: Iterable[tuple[Sequence[int], Sequence[int]]], reuse: Sequence[int] = ()
    ) -> list[FloatArray]:
        """Compute the log-probability of each continuation token.

        Args:
            requests: (context, continuation) pairs of token ids. A context must not be empty.
            reuse: A prefix of contexts in this call and later ones, which is cached. It never changes a score.

        Returns:
            One array per request: entry t is ln P(continuation[t] | context, continuation[:t]).
        """
        return self.scorer.score(self._validate_requests(requests), _to_token_ids(reuse))

    def score_greedy(
        self, requests: Iterable[tuple[Sequence[int], Sequence[int]]], reuse: Sequence[int] = ()
    ) -> tuple[list[FloatArray], list[bool]]:
        """Score as `score` does, and compare each continuation with greedy decoding.

        Returns:
            The result of `score`, and per request, whether greedy decoding would produce its continuation.
        """
        if not isinstance(self.scorer, GreedyScorer):
            raise InputError(f"This needs the argmax tokens, which {self.name} does not give. Choose a local model.")
        return self.scorer.score_greedy(self._validate_requests(requests), _to_token_ids(reuse))

    @property
    def has_hidden_states(self) -> bool:
        return isinstance(self.scorer, HiddenStateScorer)

    def read(self, requests: Iterable[Request], reuse: Sequence[int] = ()) -> tuple[list[FloatArray], HiddenStates]:
        """Score as `score` does, and pool the hidden states of the same forward pass.

        Returns:
            The result of `score`, and a dict from each context to an array of shape (2, hidden_size): the mean state
            of the context's tokens, and the state that predicts the first token of the continuation.
        """
        if not isinstance(self.scorer, HiddenStateScorer):
            raise InputError(f"This needs hidden states, which {self.name} does not give. Choose a local model.")
        return self.scorer.score_with_states(self._validate_requests(requests), _to_token_ids(reuse))

    def logprob(self, pairs: Iterable[tuple[str, str]]) -> FloatArray:
        """Compute the log-probability of each suffix, given its prefix.

        Args:
            pairs: (prefix, suffix) pairs of strings. An empty prefix gives the prior probability of the suffix.

        Returns:
            ln P(Suffix = suffix | Prefix = prefix) for each pair.
        """
        return np.array([scores.sum() for scores in self.score(self.requests(pairs))], dtype=np.float64)

    def requests(self, pairs: Iterable[tuple[str, str]]) -> list[Request]:
        """Tokenize text pairs as `logprob` does.

        Args:
            pairs: (prefix, suffix) pairs of strings.

        Returns:
            One (context, continuation) pair of token ids for each.
        """
        pairs = list(pairs)
        for pair in pairs:
            if isinstance(pair, str) or len(pair) != 2 or not all(isinstance(text, str) for text in pair):
                raise InputError(f"Expected (prefix, suffix) pairs of strings, but got {pair!r:.80}.")
        encoder = self.encoder
        encode_initial, encode_continuation = cache(encoder.encode_initial), cache(encoder.encode_continuation)
        if not self.causal:
            if not all(prefix.strip() for prefix, _ in pairs):
                self.require_prior("An empty prefix")
            return [
                Request(
                    encoder.start_ids + encode_initial(prefix.strip()) + encoder.closing_ids,
                    encoder.start_ids + encode_initial(suffix.strip()),
                )
                for prefix, suffix in pairs
            ]
        return [
            Request(encoder.start_ids + encode_initial(prefix), encode_continuation(suffix))
            if prefix
            else Request(encoder.start_ids, encode_initial(suffix))
            for prefix, suffix in (move_spaces(*pair) for pair in pairs)
        ]

    def next_token_logprobs(self, contexts: Iterable[Sequence[int]]) -> Iterator[tuple[IntArray, NDArray[np.float32]]]:
        """Compute the next-token distribution of each context.

        Args:
            contexts: Non-empty sequences of token ids.

        Returns:
            An iterator of (indices, block), in any order: block[i, token] is ln P(token | contexts[indices[i]]).
        """
        if not isinstance(self.scorer, NextTokenScorer):
            raise InputError(
                f"This needs next-token distributions, which {self.name} does not give. Choose a local causal model."
            )
        context_ids = [_to_token_ids(context) for context in contexts]
        self._validate_token_ids(context_ids, [])
        return self.scorer.next_token_logprobs(context_ids)

    def require_prior(self, feature: str) -> None:
        # Raises InputError for an encoder-decoder. `feature` is the subject of the message's first sentence.
        if not self.causal:
            raise InputError(
                f"{feature} needs P(Prefix), a prior over prefixes. {self.name} is an encoder-decoder, which has none. "
                "Choose a causal model, such as openai-community/gpt2."
            )

    def _validate_requests(self, pairs: Iterable[tuple[Sequence[int], Sequence[int]]]) -> list[Request]:
        requests = [Request(*map(_to_token_ids, pair)) for pair in pairs]
        self._validate_token_ids([context for context, _ in requests], [continuation for _, continuation in requests])
        return requests

    def _validate_token_ids(self, contexts: list[TokenIds], continuations: list[TokenIds]) -> None:
        if not all(contexts):
            raise InputError("A context is empty. It needs at least a start token, such as lm.encoder.start_ids.")
        for token in set[int]().union(*{*contexts, *continuations}):
            if not (isinstance(token, int | np.integer) and 0 <= token < self.vocabulary_size):
                raise InputError(
                    f"{token!r} is not a token id of {self.name}. Its ids range from 0 to {self.vocabulary_size - 1}."
                )

    def __deepcopy__(self, memo: dict[int, Any]) -> "LanguageModel":
        return self  # scikit-learn copies an estimator's parameters for every fold

    def __getstate__(self) -> None:
        raise TypeError("A loaded model cannot be sent to another process. Give the model's name or directory instead.")


def _to_token_ids(tokens: Any) -> TokenIds:
    if isinstance(tokens, str):
        raise InputError(
            f"Expected token ids, but got the text {tokens!r:.80}. "
            "To score texts, call lm.logprob([(prefix, suffix)]). lm.requests turns such pairs into ids."
        )
    return tuple(tokens.tolist() if hasattr(tokens, "tolist") else tokens)
