"""The confidence interval of a proportion, and significance tests for a difference in accuracy on the same rows."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, ndtri

SIGNIFICANCE_LEVEL = 0.05


def compute_wilson_interval(count: float, total: float) -> tuple[float, float]:
    """Return the 95% Wilson score interval of count / total. scipy.stats has one, but is slow to import."""
    z_squared = float(ndtri(0.975)) ** 2
    center = count + z_squared / 2
    half_width = float(np.sqrt(z_squared * (count * (total - count) / total + z_squared / 4)))
    low, high = (center - half_width) / (total + z_squared), (center + half_width) / (total + z_squared)
    return (low if count else 0.0), (high if count < total else 1.0)


def compute_mcnemar_p_value(first_is_correct: NDArray[np.bool_], second_is_correct: NDArray[np.bool_]) -> float:
    """Return the p-value of McNemar's exact two-sided test, which uses only the discordant rows."""
    wins, losses = int((first_is_correct > second_is_correct).sum()), int((first_is_correct < second_is_correct).sum())
    return min(2 * float(bdtr(min(wins, losses), wins + losses, 0.5)), 1.0)


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return adjusted p-values, which control the family-wise error rate under any dependence."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(float(p_value), 1.0) for p_value in adjusted]
