"""The statistics of an audit, with 95% confidence intervals over the sampling of rows.

An array's last two axes are the rows and the labels. A statistic reduces those, and keeps a leading axis of resamples.
"""

from collections.abc import Callable
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bothways.models.protocols import FloatArray
from bothways.significance import compute_wilson_interval

GAP_TOLERANCE = 0.01  # nats: allows for the rounding of the four float32 sums in a gap
MIN_INTERVAL_ROWS = 3
ROW_AXIS, LABEL_AXIS = _BOTH_AXES = -2, -1
_RESAMPLE_COUNT, _MAX_BATCH_VALUES = 1000, 200_000


class Estimate(NamedTuple):
    """A statistic and its 95% confidence interval. Undefined values are NaN."""

    value: float
    low: float
    high: float


UNDEFINED = Estimate(np.nan, np.nan, np.nan)


def center_scores(scores: FloatArray, axis: int = LABEL_AXIS) -> FloatArray:
    return np.asarray(scores - scores.mean(axis=axis, keepdims=True))


def compute_margins(scores: FloatArray) -> FloatArray:
    """Center scores over the labels. With two labels, return their differences."""
    return center_scores(scores) * (2 if scores.shape[LABEL_AXIS] == 2 else 1)


def compute_mean(values: FloatArray) -> FloatArray:
    return np.asarray(values.mean(axis=_BOTH_AXES))


def compute_median_magnitude(values: FloatArray) -> FloatArray:
    return np.asarray(np.median(np.abs(values), axis=_BOTH_AXES))


def compute_correlation(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return Pearson's correlation, pooled over the labels."""
    x, y = _center_columns(first), _center_columns(second)
    return np.asarray(np.clip(compute_mean(x * y) / np.sqrt(compute_mean(x * x) * compute_mean(y * y)), -1, 1))


def compute_slope(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the least-squares slope of `second` on `first`, with an intercept for each label."""
    x = _center_columns(first)
    return np.asarray(compute_mean(x * second) / compute_mean(x * x))


def bootstrap_statistic(statistic: Callable[..., FloatArray], *arrays: NDArray[Any], seed: int) -> Estimate:
    """Return a percentile interval. Whole rows are resampled, because a row's labels share its text."""
    value, row_count = float(statistic(*arrays)), len(arrays[0])
    if row_count < MIN_INTERVAL_ROWS or np.isnan(value):
        return Estimate(value, np.nan, np.nan)
    rng, batch_size = np.random.default_rng(seed), max(1, _MAX_BATCH_VALUES // arrays[0].size)
    batches = (
        rng.integers(row_count, size=(len(batch), row_count)) for batch in batched(range(_RESAMPLE_COUNT), batch_size)
    )
    values = np.concatenate([statistic(*(array[indices] for array in arrays)) for indices in batches])
    return Estimate(value, *np.nanquantile(values, [0.025, 0.975]).tolist())


def estimate_proportion(outcomes: NDArray[np.bool_]) -> Estimate:
    """Return a Wilson interval. A bootstrap interval would have no width if all outcomes are equal."""
    return estimate_fraction(float(outcomes.mean()), len(outcomes))


def estimate_fraction(value: float, sample_size: float) -> Estimate:
    """Return a Wilson interval for a value from 0 to 1. `sample_size` may be an effective one."""
    if sample_size < MIN_INTERVAL_ROWS:
        return Estimate(value, np.nan, np.nan)
    return Estimate(value, *compute_wilson_interval(value * sample_size, sample_size))


def widen_interval(estimate: Estimate, other: Estimate) -> Estimate:
    """Return `estimate` with an interval that also covers that of `other`."""
    return Estimate(estimate.value, min(estimate.low, other.low), max(estimate.high, other.high))


def _center_columns(values: FloatArray) -> FloatArray:
    """Subtract each label's mean, which does not depend on the text. Return NaN if only rounding error remains."""
    deviations = center_scores(values, ROW_AXIS)
    return np.where(np.abs(deviations).max(axis=_BOTH_AXES, keepdims=True) > GAP_TOLERANCE / 10, deviations, np.nan)
