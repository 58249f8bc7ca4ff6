"""Regression on tokens: predicts a value for the whole vocabulary from noisy observations of some tokens."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

from bothways.models.protocols import FloatArray, IntArray

# Variances, relative to that of a token's own effect.
_NOISE_VARIANCE, _EMBEDDING_VARIANCE, _COVARIATE_VARIANCE = 1.5, 3.0, 0.3
_POWER = 0.5  # of the power mean, which is steadier than the mean of heavy-tailed values


class TokenRegression:
    """A linear mixed model of log values: ridge regression on embeddings and covariates, plus an effect per token.

    `embeddings` and `covariates` have one row per token of the vocabulary. `tokens` has one entry per observation.
    """

    def __init__(self, embeddings: NDArray[np.float32], covariates: FloatArray, tokens: IntArray) -> None:
        self._embeddings, self._covariates = embeddings, covariates
        self._tokens, self._groups, self._counts = np.unique(tokens, return_inverse=True, return_counts=True)
        self._precisions = self._counts / (self._counts + _NOISE_VARIANCE)
        features = np.hstack([embeddings[self._tokens], covariates[self._tokens]], dtype=np.float32)
        self._center = np.average(features, axis=0, weights=self._precisions).astype(np.float32)
        features -= self._center
        self._weighted_features = features * self._precisions[:, None].astype(np.float32)
        squared_norm = np.square(features[:, : embeddings.shape[1]]).sum(axis=1).mean()
        penalties = np.repeat(
            [squared_norm / _EMBEDDING_VARIANCE + 1e-6, 1 / _COVARIATE_VARIANCE],
            [embeddings.shape[1], covariates.shape[1]],
        )
        self._factor = cho_factor(self._weighted_features.T @ features + np.diag(penalties))

    def predict_log_means(self, log_values: FloatArray) -> FloatArray:
        """Return the log of each token's power mean, shape (vocabulary_size,), given one log value per observation."""
        shift = log_values.max()
        powers = np.exp(_POWER * (log_values - shift).clip(min=-60))
        targets = np.log(np.bincount(self._groups, powers) / self._counts) / _POWER
        mean = np.average(targets, weights=self._precisions)
        weights = cho_solve(self._factor, (targets - mean).astype(np.float32) @ self._weighted_features)
        embedding_weights, covariate_weights = np.split(weights, [self._embeddings.shape[1]])
        predictions = self._embeddings @ embedding_weights.astype(np.float32) + self._covariates @ covariate_weights
        predictions += mean - self._center @ weights
        predictions[self._tokens] += self._precisions * (targets - predictions[self._tokens])
        return np.asarray(predictions.clip(max=targets.max()) + shift)
