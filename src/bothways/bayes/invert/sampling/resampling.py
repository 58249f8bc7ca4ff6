"""Resampling without replacement. A Horvitz-Thompson weight is the reciprocal of an inclusion probability."""

import numpy as np

from bothways.models.protocols import FloatArray, IntArray


def compute_inclusion_probabilities(weights: FloatArray, count: int) -> FloatArray:
    """Return probabilities that sum to `count` and are proportional to `weights`, except where capped at 1."""
    if np.count_nonzero(weights) <= count:
        return (weights > 0).astype(np.float64)
    partitioned = np.partition(weights, -count)
    highest = np.sort(partitioned[-count:])
    # Entry i is the threshold if all of `highest` after entry i are capped.
    thresholds = (partitioned[:-count].sum() + highest.cumsum()) / np.arange(1, count + 1)
    return np.asarray(np.minimum(weights / thresholds.min(), 1.0))


def draw_systematic_sample(
    probabilities: FloatArray, rng: np.random.Generator, required_index: int | None = None
) -> IntArray:
    """Return distinct indices, including i with probability probabilities[i], conditioned on `required_index`."""
    is_selected = probabilities >= 1
    edges = np.where(is_selected, 0.0, probabilities).cumsum()
    offset = rng.random()
    if required_index is not None and not is_selected[required_index]:
        offset = (edges[required_index] - offset * probabilities[required_index]) % 1
        is_selected[required_index] = True  # its probability may be below the rounding error of `edges`
    is_selected[np.searchsorted(edges, np.arange(offset, edges[-1]), side="right").clip(max=len(edges) - 1)] = True
    return np.flatnonzero(is_selected & (probabilities > 0))
