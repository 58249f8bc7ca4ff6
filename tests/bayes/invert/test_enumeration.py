import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.bayes.invert.enumerable import PATTERN, compute_reference, invert_suffix

TOLERANCE = 1e-5
SUPPORTS = [{"length": 1}, {"length": 3}, {"pattern": PATTERN}, {"max_length": 2}]


@pytest.mark.parametrize("support", SUPPORTS)
def test_exact_posterior_is_normalized_and_matches_reference(support):
    posterior, expected = invert_suffix(**support, tolerance=0), compute_reference(**support)
    actual = {row.spellings[0]: row.probability for row in posterior.rows(None)}
    assert (posterior.kind, posterior.converged) == ("exact", True)
    assert sum(actual.values()) == pytest.approx(1)
    assert actual == pytest.approx(expected.by_ids, rel=1e-3)
    assert_allclose([posterior.log_evidence, *posterior.log_evidence_interval], expected.log_evidence, atol=TOLERANCE)
    assert expected.compute_distances(posterior.marginals(None)).max() < TOLERANCE


def test_bayes_rule_holds_for_swapped_variables_but_not_swapped_values():
    posterior, expected = invert_suffix(length=2, tolerance=0), compute_reference(2)
    rows = sorted(posterior.rows(None), key=lambda row: row.spellings)
    joint = expected.log_prior + expected.log_likelihood
    variables_swapped = np.log([row.probability for row in rows]) + posterior.log_evidence
    values_swapped = np.array([row.log_swapped_likelihood for row in rows]) + posterior.log_evidence
    assert_allclose(variables_swapped, joint, atol=1e-4)
    assert_allclose([row.log_prior + row.log_likelihood for row in rows], joint, atol=1e-4)
    # The error is not constant, so no other value of P(Suffix) would remove it.
    assert np.std(values_swapped - joint) > 1


@pytest.mark.parametrize("support", [*SUPPORTS[1:], {"length": 4}])
@pytest.mark.parametrize("evaluations", [20, 60, 150, 700, 3000])
def test_certified_bounds_contain_reference_for_any_budget(support, evaluations):
    posterior, expected = (
        invert_suffix(**support, method="enumerate", evaluations=evaluations, tolerance=0),
        compute_reference(**support),
    )
    low, high = posterior.log_evidence_interval
    assert low - TOLERANCE <= expected.log_evidence <= high + TOLERANCE
    assert posterior.converged == (posterior.kind == "exact") == (low == high)
    for row in posterior.rows(None):
        assert row.interval[0] * (1 - 1e-3) <= expected.by_ids[row.spellings[0]] <= row.interval[1] * (1 + 1e-3)


@pytest.mark.parametrize("evaluations", [30, 300, 3000])
def test_certified_bounds_hold_for_unvisited_prefix(evaluations):
    posterior = invert_suffix(length=3, method="enumerate", evaluations=evaluations)
    for text in ["abc", "eee", "d a.", "abcab"]:
        low, high = posterior.row(text).interval
        assert 0 < low * (1 - 1e-3) <= compute_reference(3).get_text_probability(text) <= high * (1 + 1e-3)


def test_looser_tolerance_needs_fewer_evaluations():
    loose, tight = (invert_suffix(length=3, method="enumerate", tolerance=tolerance) for tolerance in (0.5, 0.01))
    for posterior, tolerance in ((loose, 0.5), (tight, 0.01)):
        assert (posterior.kind, posterior.converged) == ("bounded", True)
        assert np.ptp(posterior.log_evidence_interval) <= math.log1p(tolerance)
    assert loose.evaluations < tight.evaluations < invert_suffix(length=3, tolerance=0).evaluations
