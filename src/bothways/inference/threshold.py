"""The probability threshold at which the remaining predictions reach a target precision."""

from dataclasses import dataclass
from itertools import count
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from bothways.inference.decision import DecisionRule
from bothways.models.protocols import FloatArray, IntArray
from bothways.significance import compute_wilson_interval

# A threshold at which the examples only just reach the precision would miss it on about half of all files.
_SIGNIFICANCE_LEVEL = 0.1


@dataclass(frozen=True)
class PrecisionThreshold:
    """The counts are of validation examples at `threshold` or, if that is None, at the best threshold."""

    target_precision: float
    threshold: float | None  # None if no threshold reaches the target
    example_count: int
    prediction_count: int
    correct_count: int
    coverage: float  # the fraction of the examples that get a prediction

    @classmethod
    def fit(cls, probabilities: FloatArray, y_true: NDArray[np.bool_], rule: DecisionRule, target: float) -> Self:
        """Find the lowest threshold, not below `rule.threshold`, that reaches `target` with 90% confidence."""
        candidates = rule.find_candidates(probabilities)
        confidence, is_correct = probabilities[candidates], y_true[candidates]
        order = np.argsort(-confidence, kind="stable")[: np.count_nonzero(confidence >= rule.threshold)]
        if not len(order):
            return cls(target, None, len(y_true), 0, 0, 0.0)
        confidence = confidence[order]
        ends = np.flatnonzero(np.diff(confidence, append=-1))  # no threshold can separate equal probabilities
        correct_counts = np.cumsum(is_correct[order].astype(np.int64))[ends]
        bounds = _compute_lower_bound(correct_counts, ends + 1)
        sufficient = np.flatnonzero(bounds >= target)
        best = sufficient[-1] if len(sufficient) else bounds.argmax()
        threshold = rule.threshold if best == len(ends) - 1 else float(confidence[ends[best]])
        coverage = float((probabilities.max(axis=1) >= threshold).mean())
        counts = len(y_true), int(ends[best]) + 1, int(correct_counts[best])
        return cls(target, threshold if len(sufficient) else None, *counts, coverage)

    @property
    def precision(self) -> float | None:
        return self.correct_count / self.prediction_count if self.prediction_count else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval of `precision`."""
        return compute_wilson_interval(self.correct_count, self.prediction_count) if self.prediction_count else None

    def __str__(self) -> str:
        target, result = f"a precision of {100 * self.target_precision:g}%", "None of them gets an answer."
        if interval := self.interval:
            result = (
                f"{self.coverage:.0%} of them get an answer, and {self.correct_count:,} of those "
                f"{self.prediction_count:,} answers are right: {self.precision:.0%} "
                f"({interval[0]:.0%} to {interval[1]:.0%})."
            )
        if self.threshold is not None:
            subject = f"answers under a probability of {self.threshold:.4g} are" if self.threshold else "no row is"
            return f"For {target}, {subject} left out. With {self.example_count:,} examples held out in turn, {result}"
        min_count = next(size for size in count(1) if _compute_lower_bound(size, size) >= self.target_precision)
        return (
            f"The {self.example_count:,} held-out examples do not show {target} at any threshold, so every row is left "
            f"blank. {'At best, ' * bool(interval)}{result} Showing it takes at least {min_count:,} right answers and "
            "no wrong one. Label more rows (`to_label`), or lower `precision`."
        )


def _compute_lower_bound(correct_count: IntArray | int, total_count: IntArray | int) -> FloatArray:
    """Jeffreys' one-sided confidence bound of a proportion."""
    return np.asarray(betaincinv(correct_count + 0.5, total_count - correct_count + 0.5, _SIGNIFICANCE_LEVEL))
