import numpy as np
import pytest
from scipy.stats import chi2_contingency

from bothways.config.config import Config
from bothways.evaluation.heterogeneity import find_contrast
from bothways.evaluation.prevalence import Prevalence, Share


def compare_counts(counts, sizes=None, **settings):
    """`counts` has one row per group, and one column per label."""
    config, groups = Config([f"l{index}" for index in range(len(counts[0]))], **settings), {}
    for index, (row, size) in enumerate(zip(counts, sizes or np.sum(counts, axis=1), strict=True)):
        shares = {label: Share(*[count / size] * 4, 0) for label, count in zip(config.labels, row, strict=True)}
        groups[f"g{index}"] = Prevalence(size, shares, {}, None)
    return find_contrast(groups, config)


@pytest.mark.parametrize(
    ("sizes", "label_count", "settings"),
    [
        ([15] * 20, 6, {}),
        ([10, 12, 30, 500], 27, {}),
        ([10, 12, 30, 500], 5, {"ordinal": True}),
        ([10, 12, 30, 500], 8, {"multi_label": True}),
    ],
)
def test_equal_groups_are_rarely_said_to_differ(sizes, label_count, settings):
    generator, results = np.random.default_rng(0), []
    for _ in range(80):
        shares = generator.dirichlet(np.ones(label_count))
        is_multi_label = settings.get("multi_label")
        counts = generator.binomial(np.c_[sizes], shares) if is_multi_label else generator.multinomial(sizes, shares)
        results.append(compare_counts(counts, sizes, **settings).is_significant)
    assert np.mean(results) <= 0.1


def test_significance_agrees_with_pearson_for_large_groups():
    tables = np.random.default_rng(0).multinomial(200, [[0.45, 0.55], [0.5, 0.5], [0.55, 0.45]], size=(40, 3))
    outcomes = [(chi2_contingency(table).pvalue, compare_counts(table).is_significant) for table in tables]
    assert {is_significant for p_value, is_significant in outcomes if p_value < 0.025} == {True}
    assert {is_significant for p_value, is_significant in outcomes if p_value > 0.1} == {False}


def test_contrast_names_the_clearest_difference_and_skips_small_groups():
    counts = [[50, 45, 5], [30, 30, 40], [40, 40, 20], [0, 0, 9]]
    assert compare_counts(counts) == ("l2", "g0", "g1", True)
    assert compare_counts(counts, ordinal=True) == (None, "g0", "g1", True)
    assert compare_counts([[50, 50], [9, 0]]) is None
    assert not compare_counts([[50, 0], [20, 0]], ordinal=True).is_significant
