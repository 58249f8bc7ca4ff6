"""Tests whether groups differ by more than chance, and finds the statistic in which they differ most.

The test uses the uncorrected counts. If the classifier errs alike in every group, those differ only if the true
shares do, so its errors need no allowance.
"""

from collections.abc import Mapping
from itertools import compress
from typing import NamedTuple

import numpy as np

from bothways.config.config import Config
from bothways.evaluation.prevalence import Prevalence
from bothways.models.protocols import FloatArray
from bothways.significance import SIGNIFICANCE_LEVEL

MIN_GROUP_SIZE = 10  # smaller groups are left out
_MIN_EXPECTED_COUNT = 2  # in a group of average size; testing rarer labels would only cost power
_BATCH_COUNT, _BATCH_SIZE = 21, 19  # 399 draws, in batches that bound the memory
_TIE_TOLERANCE = 1e-4  # the shares are rounded


class Contrast(NamedTuple):
    """The groups with the lowest and the highest estimate of one statistic."""

    category: str | None  # a label or parent, or None for the mean
    lowest_group: str
    highest_group: str
    is_significant: bool


def find_contrast(groups: Mapping[str, Prevalence], config: Config) -> Contrast | None:
    """Return None if there are too few rows for a test. Ordinal labels are compared by their mean."""
    groups = {name: group for name, group in groups.items() if group.row_count >= MIN_GROUP_SIZE}
    if len(groups) < 2:
        return None
    sizes = np.array([group.row_count for group in groups.values()])
    shares = [group.shares if config.ordinal else group.top_level_shares for group in groups.values()]
    counted = np.array([[share.counted for share in row.values()] for row in shares])
    pooled = sizes @ counted / sizes.sum()
    is_testable = np.minimum(pooled, 1 - pooled) * sizes.mean() >= _MIN_EXPECTED_COUNT
    if not (config.ordinal or is_testable.any()):
        return None
    categories = [None] if config.ordinal else list(compress(shares[0], is_testable))
    values = np.array(config.label_values)[:, None]

    def compute_statistics(label_shares: FloatArray) -> FloatArray:
        return label_shares @ values if config.ordinal else label_shares[..., is_testable]

    def compute_dispersions(label_shares: FloatArray) -> FloatArray:
        """The between-group sum of squares of each statistic. For a share, this is Pearson's chi-squared."""
        statistics = compute_statistics(label_shares)
        means = sizes @ statistics / sizes.sum()
        variances = 1 if config.ordinal else np.maximum(means * (1 - means), 1e-9)
        return np.asarray(sizes @ (statistics - means[..., None, :]) ** 2 / variances)

    def draw_shares() -> FloatArray:
        """Return shape (_BATCH_SIZE, group_count, label_count), for groups that all have the pooled shares."""
        if config.multi_label:
            return generator.binomial(sizes[:, None], pooled, (_BATCH_SIZE, *counted.shape)) / sizes[:, None]
        return generator.multinomial(sizes, pooled / pooled.sum(), (_BATCH_SIZE, len(sizes))) / sizes[:, None]

    # The null distribution of the largest dispersion is simulated, since chi-squared's fails for small groups.
    generator, dispersions = np.random.default_rng(config.seed), compute_dispersions(counted)
    threshold = dispersions.max() * (1 - _TIE_TOLERANCE) - _TIE_TOLERANCE
    maxima = np.array([compute_dispersions(draw_shares()).max(axis=1) for _ in range(_BATCH_COUNT)])
    p_value, best = ((maxima >= threshold).sum() + 1) / (maxima.size + 1), int(dispersions.argmax())
    estimates = compute_statistics(np.array([[share.estimate for share in row.values()] for row in shares]))[:, best]
    names, is_significant = list(groups), bool(p_value <= SIGNIFICANCE_LEVEL and estimates.min() < estimates.max())
    return Contrast(categories[best], names[estimates.argmin()], names[estimates.argmax()], is_significant)
