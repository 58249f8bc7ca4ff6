"""Twists: estimates, from a particle's last token, of the probability of the fixed tokens that are still to come.

They are the backward messages of a bigram model, which is fitted to the distributions that the search has already
computed. A poor twist adds variance, never bias.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bothways.bayes.invert.sampling.features import TokenFeatures
from bothways.bayes.invert.sampling.observations import Observations, Stage
from bothways.bayes.invert.sampling.regression import TokenRegression
from bothways.bayes.invert.support import Blank
from bothways.models.protocols import FloatArray

_FITTED_STAGE_COUNT = 3  # later stages depend little on the last token of a blank
_TEMPERING_EXPONENT = 0.8  # offsets the errors of the fit
_DEFENSIVE_WEIGHT, _MAX_TWIST = 0.05, 1e4  # relative to the mean; they bound the importance weights


class BlankTwists(NamedTuple):
    """Each twist has shape (vocabulary_size,), and is indexed by the last token of the blank so far."""

    parents: list[FloatArray]  # by position, less 1: if the blank continues
    children: list[FloatArray]  # by position: if it either ends or continues
    stages: list[FloatArray]  # if it has ended, before each of the first stages


class BigramModel:
    """A fit to the observations so far. Without any, it favours the tokens that are associated with the suffix."""

    def __init__(self, features: TokenFeatures, observations: Observations) -> None:
        self._features, self._stage_scores = features, observations.stage_scores
        self._transitions = observations.build_transitions()

    def compute_twists(self, blanks: Sequence[Blank], stages: Sequence[Sequence[Stage]]) -> list[BlankTwists]:
        """Run the backward recursion from the last blank to the first. `stages` has the fixed tokens of each."""
        twists, entry = [], np.ones(len(self._features.frequencies))
        for blank, blank_stages in reversed(list(zip(blanks, stages, strict=True))):
            endings = self._predict_stages(blank_stages) if blank_stages else [self.predict_expectations(entry)]
            parents, children = list[FloatArray](), [endings[0]]
            for mask in blank.masks[:0:-1]:
                parents.insert(0, self.predict_expectations(mask * children[0]))
                children.insert(0, endings[0] + parents[0])
            entry = blank.masks[0] * children[0]
            entry /= entry.max()
            twists.append(BlankTwists(*(list(map(self._temper, values)) for values in (parents, children, endings))))
        return twists[::-1]

    def predict_expectations(self, values: FloatArray) -> FloatArray:
        """Return the expectation of `values` at the next token, after each token of the vocabulary."""
        if self._transitions is None:
            return np.full(len(values), self._features.frequencies @ values + 1e-30)
        return np.exp(
            self._regression.predict_log_means(np.log(self._transitions.compute_expectations(values) + 1e-30))
        )

    @cached_property
    def _regression(self) -> TokenRegression:
        assert self._transitions is not None
        return TokenRegression(self._features.embeddings, self._features.covariates, self._transitions.tokens)

    def _predict_stages(self, stages: Sequence[Stage]) -> list[FloatArray]:
        """Return, before each of the first stages, values proportional to the probability of those that remain."""
        features, log_factors = self._features, []
        for stage in stages[:_FITTED_STAGE_COUNT]:
            if observed := self._stage_scores.get(stage):
                tokens, scores = map(np.array, zip(*observed, strict=True))
                regression = TokenRegression(features.embeddings, features.covariates, tokens)
                log_factors.append(regression.predict_log_means(scores.clip(min=-1e4)))
        if not log_factors:
            association = np.exp(features.log_association)
            return [(1 + association / (features.frequencies @ association)) ** (1 / _TEMPERING_EXPONENT)]
        return [np.exp((sums - sums.max()).clip(min=-60)) for sums in np.cumsum(log_factors[::-1], axis=0)[::-1]]

    def _temper(self, values: FloatArray) -> FloatArray:
        twist = values**_TEMPERING_EXPONENT
        return np.asarray(np.minimum(twist / (self._features.frequencies @ twist), _MAX_TWIST) + _DEFENSIVE_WEIGHT)
