"""The stacking layer: new weights for the components, a bias, and a linear head on hidden states."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from bothways.inference.components import BIAS, HEAD, ScoreComponents
from bothways.models.protocols import FloatArray


class FeatureScaler(NamedTuple):
    """Standardizes hidden states into one vector of length 1, in which each kind of state has the same weight."""

    mean: FloatArray  # (state_count, width)
    scale: FloatArray

    @classmethod
    def fit(cls, hidden_states: NDArray[np.float32]) -> Self:
        hidden_states = hidden_states[~np.isnan(hidden_states).any(axis=(1, 2))]
        variance = hidden_states.var(axis=0, dtype=np.float64)
        # A few dimensions vary far more than the rest. Adding the median keeps low-variance ones from being inflated.
        scale = np.sqrt(variance + np.median(variance, axis=1, keepdims=True)) + 1e-6
        return cls(hidden_states.mean(axis=0, dtype=np.float64), scale)

    def transform(self, hidden_states: NDArray[np.float32]) -> FloatArray:
        """A row without states, whose language the head's model does not read, gets the features of the mean."""
        scaled = np.nan_to_num((hidden_states - self.mean) / self.scale)
        # The lower limit keeps rounding noise around the mean from being scaled up to length 1.
        norms = np.maximum(np.linalg.norm(scaled, axis=2, keepdims=True), 1) * np.sqrt(len(self.mean))
        return np.asarray((scaled / norms).reshape(len(hidden_states), self.mean.size))


class LinearHead(NamedTuple):
    scaler: FeatureScaler
    weights: FloatArray  # (feature_count, label_count)


@dataclass(frozen=True)
class Stacking:
    multipliers: Mapping[str, float]  # by component; 1 for a component that is not named
    bias: FloatArray  # (label_count,)
    head: LinearHead | None = None
    has_examples: NDArray[np.bool_] | None = None  # by label; None if all labels have examples

    def apply(self, scores: ScoreComponents) -> ScoreComponents:
        components = {name: self.multipliers.get(name, 1) * values for name, values in scores.components.items()}
        factors = {name: self.multipliers.get(name, 1) * values for name, values in scores.factors.items()}
        reweighted = np.asarray(sum(components.values()))
        components[BIAS] = np.zeros_like(reweighted) + self.bias
        if self.head:
            states, (scaler, weights) = scores.hidden_states, self.head
            components[HEAD] = reweighted * 0 if states is None else scaler.transform(states) @ weights
        if self.has_examples is not None:
            logits = np.asarray(sum(components.values()))
            components[BIAS] = components[BIAS] - compute_group_gain(reweighted, logits, self.has_examples)
        return replace(scores, components=components, factors=factors)


def compute_group_gain(before: FloatArray, after: FloatArray, has_examples: NDArray[np.bool_]) -> FloatArray:
    """Return the change in the logsumexp of the labels with examples, in their columns.

    Subtracting it from `after` keeps the total probability of that group, where the other logits are unchanged.
    """
    gain = logsumexp(after[:, has_examples], axis=1) - logsumexp(before[:, has_examples], axis=1)
    return np.outer(gain, has_examples)
