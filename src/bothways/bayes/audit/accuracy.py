"""How well each method classifies the labelled rows: its ranking (AUC), and its accuracy under skewed label shares."""

from collections.abc import Callable, Sequence
from itertools import permutations

import numpy as np

from bothways.bayes.audit.statistics import UNDEFINED, Estimate, estimate_fraction
from bothways.inference.decision import find_top_labels
from bothways.models.protocols import FloatArray, IntArray

SKEWED_SHARE = 0.9  # of the dominant label


def estimate_auc(scores: FloatArray, y_true: IntArray) -> Estimate:
    """Return the mean, over pairs of labels, of the AUC of their score difference on their rows.

    A bias per label does not change it. The variance is DeLong's, from each row's placement among the other label's.
    """
    groups = {label: scores[y_true == label] for label in np.unique(y_true).tolist()}
    if len(groups) < 2:
        return UNDEFINED
    placements = {label: np.zeros(len(rows)) for label, rows in groups.items()}
    for label, other in permutations(groups, 2):
        positives, negatives = (groups[key][:, label] - groups[key][:, other] for key in (label, other))
        negatives.sort()
        ranks = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
        placements[label] += ranks / (2 * len(negatives) * (len(groups) - 1))
    auc = float(np.mean([values.mean() for values in placements.values()]))
    min_count = min(map(len, groups.values()))
    if min_count < 2:
        return Estimate(auc, np.nan, np.nan)
    variance = sum(values.var(ddof=1) / len(values) for values in placements.values()) * (2 / len(groups)) ** 2
    return estimate_fraction(auc, auc * (1 - auc) / variance if variance > 1e-12 else min_count)


def estimate_skewed_accuracies(
    get_scores: Callable[[FloatArray], FloatArray], y_true: IntArray, labels: Sequence[str]
) -> dict[str, Estimate]:
    """Return, for each label that has rows, the accuracy when its rows have SKEWED_SHARE of the weight.

    The other labels share the rest equally. `get_scores` maps the rows' log weights to the method's scores.
    """
    counts = np.bincount(y_true, minlength=len(labels))
    present, accuracies = np.flatnonzero(counts).tolist(), {}
    if len(present) < 2:
        return {}
    for label in present:
        weights = np.where(y_true == label, SKEWED_SHARE, (1 - SKEWED_SHARE) / (len(present) - 1)) / counts[y_true]
        is_correct = find_top_labels(get_scores(np.log(weights)), labels) == y_true
        accuracies[labels[label]] = estimate_fraction(min(float(weights @ is_correct), 1.0), 1 / (weights @ weights))
    return accuracies
