"""The training data of the twists: what the model predicted after each token, in the contexts evaluated so far."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bothways.models.protocols import FloatArray, IntArray, TokenIds

_MIN_PROBABILITY = 2e-4  # of a token that is stored; all others share one tail distribution
_MAX_DISTRIBUTIONS = 30_000


class Stage(NamedTuple):
    """Some of the fixed tokens that follow a blank."""

    preceding_ids: TokenIds  # those of the earlier stages
    ids: TokenIds


class Transitions(NamedTuple):
    """Next-token distributions: row i is head[i] + tail_masses[i] * tail, in a context that ends with tokens[i]."""

    tokens: IntArray
    head: csr_array
    tail_masses: FloatArray
    tail: FloatArray

    def compute_expectations(self, values: FloatArray) -> FloatArray:
        """Return each row's expectation of `values`, which has one entry per token of the vocabulary."""
        return np.asarray(self.head @ values + self.tail_masses * (self.tail @ values))


class Observations:
    """Records next-token distributions and stage scores, each by the last token of its context."""

    def __init__(self, vocabulary_size: int) -> None:
        self.stage_scores: dict[Stage, list[tuple[int, float]]] = defaultdict(list)  # (last token, log-probability)
        self._tokens: list[int] = []
        self._indices: list[NDArray[np.int32]] = []
        self._probabilities: list[NDArray[np.float32]] = []
        self._totals = np.zeros(vocabulary_size, dtype=np.float32)

    def add_distribution(self, last_token: int, probabilities: NDArray[np.float32]) -> None:
        if len(self._tokens) < _MAX_DISTRIBUTIONS:
            indices = np.flatnonzero(probabilities >= _MIN_PROBABILITY).astype(np.int32)
            self._tokens.append(last_token)
            self._indices.append(indices)
            self._probabilities.append(probabilities[indices])
            totals = self._totals[indices]
            self._totals += probabilities
            self._totals[indices] = totals + _MIN_PROBABILITY

    def add_score(self, last_token: int, stage: Stage, log_probability: float) -> None:
        self.stage_scores[stage].append((last_token, log_probability))

    def build_transitions(self) -> Transitions | None:
        """Return None if no distribution was recorded."""
        if not self._tokens:
            return None
        offsets = np.cumsum([0, *map(len, self._indices)])
        arrays = np.concatenate(self._probabilities, dtype=np.float64), np.concatenate(self._indices), offsets
        head = csr_array(arrays, shape=(len(self._tokens), len(self._totals)))
        tail = self._totals.astype(np.float64) + 1e-30
        return Transitions(np.array(self._tokens), head, (1 - head.sum(axis=1)).clip(min=1e-6), tail / tail.sum())
