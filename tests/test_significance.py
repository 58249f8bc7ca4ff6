import numpy as np
import pytest
from scipy.stats import binomtest

from bothways import significance
from bothways.significance import compute_wilson_interval


@pytest.mark.parametrize(("count", "total"), [(8, 10), (0, 10), (10, 10), (1, 1), (337, 1000)])
def test_wilson_interval_matches_scipy(count, total):
    assert compute_wilson_interval(count, total) == pytest.approx(
        tuple(binomtest(count, total).proportion_ci(method="wilson"))
    )


@pytest.mark.parametrize(("wins", "losses"), [(6, 0), (0, 6), (5, 5), (6, 5), (400, 460)])
def test_mcnemar_p_value_matches_binomial_test_of_discordant_rows(wins, losses):
    first, second = np.array([(True, False)] * wins + [(False, True)] * losses + [(True, True), (False, False)] * 9).T
    assert significance.compute_mcnemar_p_value(first, second) == pytest.approx(binomtest(wins, wins + losses).pvalue)
    assert significance.compute_mcnemar_p_value(first, first) == 1


def test_holm_correction_is_monotone_and_capped():
    assert significance.apply_holm_correction([0.04, 0.01, 0.03, 0.6, 0.7]) == pytest.approx([0.12, 0.05, 0.12, 1, 1])
