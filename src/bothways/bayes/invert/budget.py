"""Model calls that are counted against a budget. An evaluation is one token's forward pass."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from time import monotonic

import numpy as np
from numpy.typing import NDArray

from bothways.models.language_model import LanguageModel
from bothways.models.protocols import Decoder, FloatArray, Request, TokenIds
from bothways.models.trie import get_shared_length
from bothways.progress import ProgressCallback, ignore_progress


class BudgetedModel:
    """Scores prefixes after a fixed `context`, and counts the evaluations. The caller stops when none remain."""

    def __init__(
        self,
        lm: LanguageModel,
        context: TokenIds,
        max_evaluations: float = math.inf,
        max_seconds: float = math.inf,
        clock: Callable[[], float] = monotonic,
    ) -> None:
        self.lm, self.context, self.max_evaluations = lm, context, max_evaluations
        self.decoder: Decoder | None = None  # without one, each call evaluates its prefixes again
        self.evaluation_count = 0
        self.on_progress: ProgressCallback = ignore_progress
        self._max_seconds, self._clock, self._start_time = max_seconds, clock, clock()
        self._decoded_count = 0

    @property
    def evaluations_per_second(self) -> float:
        """The mean rate so far, including the time spent outside the model."""
        return max(self.evaluation_count, 1) / max(self._clock() - self._start_time, 1e-9)

    @property
    def remaining_evaluations(self) -> float:
        """The budget that is left. A finite `max_seconds` is converted to evaluations at the mean rate so far."""
        return min(self.max_evaluations, self.evaluations_per_second * self._max_seconds) - self.evaluation_count

    def score_requests(self, requests: Sequence[tuple[TokenIds, TokenIds]]) -> list[FloatArray]:
        """Return the log-probability of each continuation token, for (prefix, continuation) pairs."""
        if not requests:
            return []
        full_requests = [Request(self.context + prefix, tokens) for prefix, tokens in requests]
        scores = (self.decoder or self.lm).score(full_requests, self.context)
        self._count_evaluations([context + tokens[:-1] for context, tokens in full_requests])
        return scores

    def iter_distributions(self, contexts: Sequence[TokenIds]) -> Iterator[tuple[int, NDArray[np.float32]]]:
        """Yield (index, ln P(token | contexts[index]) for every token), in any order. `context` is not prepended."""
        if contexts:
            for indices, block in (self.decoder or self.lm).next_token_logprobs(contexts):
                yield from zip(indices.tolist(), block, strict=True)
            self._count_evaluations(contexts)

    def _count_evaluations(self, sequences: Sequence[TokenIds]) -> None:
        if self.decoder:
            count = self.decoder.evaluation_count - self._decoded_count
            self._decoded_count += count
        else:  # `context` counts as one token
            count = 1 + sum(count_unshared_tokens(sorted([self.context, *sequences]))) - len(self.context)
        self.evaluation_count += count
        self.on_progress(count)


def count_unshared_tokens(sorted_sequences: Sequence[TokenIds]) -> list[int]:
    """Return how many trie nodes each sequence adds to its predecessors. One call evaluates each node once."""
    return [len(ids) - get_shared_length(previous, ids) for previous, ids in pairwise([(), *sorted_sequences])]
