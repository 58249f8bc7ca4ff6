"""The sampler's model calls, each of which is cached, and recorded as training data for the twists."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bothways.bayes.invert.budget import BudgetedModel
from bothways.bayes.invert.sampling.features import TokenFeatures
from bothways.bayes.invert.sampling.observations import Observations, Stage
from bothways.bayes.invert.support import Support
from bothways.models.cache import LRUCache
from bothways.models.protocols import FloatArray, TokenIds

MAX_PREAMBLE_LENGTH = 36  # the tokens that the proposal reads before the context
_SWAPPED_WEIGHT = 0.4  # of the distribution that has read the suffix; the prior has the rest
_CACHED_PROBABILITIES = 2**25
_BATCH_SIZE = 192

type Distribution = NDArray[np.float32]  # probabilities, shape (vocabulary_size,)


class NextToken(NamedTuple):
    prior: Distribution
    proposal: Distribution


class Evaluator:
    """The proposal mixes the prior with the value-swapped distribution: the model's, after it has read the suffix."""

    def __init__(self, model: BudgetedModel, support: Support, suffix: TokenIds) -> None:
        self.model, self._suffix = model, suffix
        self.observations = Observations(model.lm.vocabulary_size)
        self.swapped_context = _build_swapped_context(support, suffix)
        fixed_ids = [*(blank.following_ids for blank in support.blanks), suffix]
        # These are read from whole distributions, which the twists need only if there are several free tokens.
        self._first_stages = {Stage((), ids[:1]) for ids in fixed_ids if ids and support.mean_free_count > 1}
        self._distributions = LRUCache[TokenIds, Distribution](_CACHED_PROBABILITIES // model.lm.vocabulary_size)
        self._scores: dict[tuple[TokenIds, Stage], FloatArray] = {}

    @cached_property
    def features(self) -> TokenFeatures:
        return TokenFeatures(self.model, self._suffix)

    def iter_next_tokens(self, prefixes: Sequence[TokenIds], *, reads_suffix: bool) -> Iterator[NextToken]:
        """Yield the distributions after each prefix, in order. Without `reads_suffix`, the proposal is the prior."""
        starts = [self.model.context, *[self.swapped_context] * bool(reads_suffix and self.swapped_context)]
        for start in range(0, len(prefixes), _BATCH_SIZE):
            batch = prefixes[start : start + _BATCH_SIZE]
            contexts = [context + prefix for context in starts for prefix in batch]
            rows = self._distributions.get_or_compute_many(contexts, partial(self._compute_distributions, batch))
            for prior, swapped in zip(rows[: len(batch)], rows[-len(batch) :], strict=True):
                yield NextToken(prior, (1 - _SWAPPED_WEIGHT) * prior + _SWAPPED_WEIGHT * swapped)

    def score_stage(self, prefixes: Sequence[TokenIds], stage: Stage) -> FloatArray:
        """Return the log-probabilities of `stage.ids` after each prefix and `stage.preceding_ids`, one row each."""
        missing = [prefix for prefix in dict.fromkeys(prefixes) if (prefix, stage) not in self._scores]
        if stage in self._first_stages:  # the whole distribution costs no further evaluation
            for index, logprobs in self.model.iter_distributions([self.model.context + prefix for prefix in missing]):
                self._record_distribution(missing[index], logprobs)
        else:
            results = self.model.score_requests([(prefix + stage.preceding_ids, stage.ids) for prefix in missing])
            for prefix, scores in zip(missing, results, strict=True):
                self._record_scores(prefix, stage, scores)
        return np.array([self._scores[prefix, stage] for prefix in prefixes]).reshape(len(prefixes), len(stage.ids))

    def _compute_distributions(self, prefixes: Sequence[TokenIds], contexts: list[TokenIds]) -> list[Distribution]:
        """Record the distributions of those `contexts` that are one of `prefixes` after the model's own context."""
        rows, prefix_by_context = {}, {self.model.context + prefix: prefix for prefix in prefixes}
        for index, logprobs in self.model.iter_distributions(contexts):
            prefix = prefix_by_context.get(contexts[index])
            rows[index] = np.exp(logprobs) if prefix is None else self._record_distribution(prefix, logprobs)
        return [rows[index] for index in range(len(contexts))]

    def _record_distribution(self, prefix: TokenIds, logprobs: NDArray[np.float32]) -> Distribution:
        probabilities: Distribution = np.exp(logprobs)
        if prefix and (stages := [stage for stage in self._first_stages if (prefix, stage) not in self._scores]):
            self.observations.add_distribution(prefix[-1], probabilities)
            for stage in stages:
                self._record_scores(prefix, stage, logprobs[list(stage.ids)].astype(np.float64))
        return probabilities

    def _record_scores(self, prefix: TokenIds, stage: Stage, scores: FloatArray) -> None:
        self._scores[prefix, stage] = scores
        self.observations.add_score(prefix[-1], stage, float(scores.sum()))


def _build_swapped_context(support: Support, suffix: TokenIds) -> TokenIds:
    """Return the context with the text that follows the blanks as a paragraph before it, or () if that cannot fit."""
    lm, context = support.frame.lm, support.context
    following_ids = tuple(token for blank in support.blanks for token in blank.following_ids) + suffix
    is_sentence = lm.encoder.decode(following_ids[-1:]).rstrip('"\n').endswith((".", "!", "?"))
    separator = lm.encoder.encode_continuation("\n\n" if is_sentence else ".\n\n")
    start_ids = lm.encoder.start_ids
    body = context[len(start_ids) :] if context[: len(start_ids)] == start_ids else context
    token_budget = min(MAX_PREAMBLE_LENGTH, lm.context_length - len(body) - support.length) - len(start_ids + separator)
    return start_ids + following_ids[:token_budget] + separator + body if token_budget > 0 else ()
