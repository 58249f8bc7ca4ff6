"""95% percentile intervals from seeded resamples of the rows."""

from collections.abc import Callable, Sequence

import numpy as np

from bothways.evaluation.metrics import LabelIndicators
from bothways.models.protocols import FloatArray

_RESAMPLE_COUNT, _RESAMPLE_BATCH_SIZE = 1000, 50


def bootstrap_macro_f1(runs: Sequence[LabelIndicators]) -> tuple[float, float]:
    """Return the interval of the runs' mean macro-F1. Each resample of rows applies to every run."""
    return _bootstrap_statistic(
        lambda weights: np.mean([run.compute_macro_f1(weights) for run in runs], axis=0), runs[0].row_count
    )


def bootstrap_mean(values: FloatArray) -> tuple[float, float]:
    return _bootstrap_statistic(lambda weights: values @ weights / len(values), len(values))


def _bootstrap_statistic(compute_statistic: Callable[[FloatArray], FloatArray], row_count: int) -> tuple[float, float]:
    """`compute_statistic` gets the count of each row in each resample, of shape (row_count, resample_count)."""
    generator, statistics = np.random.default_rng(0), []
    for _ in range(_RESAMPLE_COUNT // _RESAMPLE_BATCH_SIZE):
        resamples = generator.integers(row_count, size=(_RESAMPLE_BATCH_SIZE, row_count))
        weights = np.column_stack([np.bincount(rows, minlength=row_count) for rows in resamples])
        statistics.append(compute_statistic(weights.astype(float)))
    low, high = np.quantile(statistics, [0.025, 0.975])
    return float(low), float(high)
