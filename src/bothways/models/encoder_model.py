"""NLI and sentence-embedding models, together with their tokenizers."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from bothways.models.base import TextModel
from bothways.models.cache import LRUCache
from bothways.models.protocols import EncoderInput, FloatArray
from bothways.models.tokenization import TextEncoder

type EncoderFunction = Callable[[Sequence[EncoderInput]], NDArray[np.float32]]

# Cross-validation, explanations, further questions and distillation repeat their inputs.
_CACHED_TOKEN_COUNT, _TOKENS_PER_ENTRY = 2_000_000, 64


class EncoderModel(TextModel):
    """An NLI or sentence-embedding model, which gives no probability to a text. It is thread-safe."""

    def __init__(
        self,
        run: EncoderFunction,
        make_encoder: Callable[[], TextEncoder],
        *,
        name: str,
        revision: str | None,
        context_length: int,
        tokens_per_call: int,
        entailment_index: int | None,
    ) -> None:
        """The parameters are those of `LanguageModel`, and the following.

        Args:
            run: Returns one row of logits, or one embedding, per input.
            entailment_index: The index of the logit for entailment. None for an embedding model.
        """
        super().__init__(make_encoder, name, revision, context_length, tokens_per_call)
        self.kind: Literal["entailment", "embedding"] = "embedding" if entailment_index is None else "entailment"
        self._run, self.entailment_index = run, entailment_index
        self._outputs = LRUCache[EncoderInput, NDArray[np.float32]](
            _CACHED_TOKEN_COUNT, lambda key: _TOKENS_PER_ENTRY + len(key.first) + len(key.second)
        )

    @property
    def has_hidden_states(self) -> bool:
        return self.kind == "embedding"

    def run(self, inputs: Sequence[EncoderInput]) -> NDArray[np.float32]:
        """Return one row per input: an NLI model's logits, or an embedding of length 1. There must be an input."""
        return np.array(self._outputs.get_or_compute_many(inputs, lambda missing: list(map(copy, self._run(missing)))))

    def score_entailment(self, inputs: Sequence[EncoderInput]) -> FloatArray:
        """Return the log-odds that each premise entails its hypothesis."""
        assert self.entailment_index is not None
        logits = self.run(inputs).astype(np.float64)
        others = np.delete(logits, self.entailment_index, axis=1)
        return np.asarray(logits[:, self.entailment_index] - logsumexp(others, axis=1))

    def wrap_run(self, wrap: Callable[[EncoderFunction], EncoderFunction]) -> Self:
        """Return a copy that computes its uncached outputs with `wrap(run)`. It shares the weights and the cache."""
        wrapped = copy(self)
        wrapped._run = wrap(self._run)
        return wrapped
