"""Weighted ridge regression, with its leave-one-out predictions in closed form."""

from typing import NamedTuple

import numpy as np

from bothways.models.protocols import FloatArray

_INTERCEPT_FEATURE = 30.0  # so large that its weight is practically not penalized


class RidgeResult(NamedTuple):
    weights: FloatArray  # (feature_count, label_count)
    intercept: FloatArray
    leave_one_out: FloatArray  # (row_count, label_count): each row's prediction by a fit to the other rows


def fit_ridge(features: FloatArray, targets: FloatArray, sample_weights: FloatArray, penalty: float) -> RidgeResult:
    """Minimize sum(sample_weights * |features @ weights + intercept - targets|^2) + penalty * |weights|^2."""
    from scipy.linalg import cho_factor, cho_solve  # slow to import

    features = np.column_stack([features, np.full(len(features), _INTERCEPT_FEATURE)])
    root_weights = np.sqrt(sample_weights)[:, None]
    scaled = root_weights * features
    row_count, feature_count = scaled.shape
    if row_count <= feature_count:
        inverse = cho_solve(cho_factor(scaled @ scaled.T + penalty * np.eye(row_count)), np.eye(row_count))
        dual = inverse @ (root_weights * targets)
        weights, residuals = scaled.T @ dual, dual / root_weights / np.diag(inverse)[:, None]
    else:
        projection = cho_solve(cho_factor(scaled.T @ scaled + penalty * np.eye(feature_count)), scaled.T)
        weights = projection @ (root_weights * targets)
        residuals = (targets - features @ weights) / (1 - np.einsum("ij,ji->i", scaled, projection))[:, None]
    return RidgeResult(weights[:-1], _INTERCEPT_FEATURE * weights[-1], targets - residuals)
