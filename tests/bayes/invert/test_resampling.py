import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from bothways.bayes.invert.sampling.resampling import compute_inclusion_probabilities, draw_systematic_sample

weight_arrays = st.lists(st.just(0.0) | st.floats(-60, 10).map(np.exp), min_size=1, max_size=30).map(np.array)


@given(weights=weight_arrays, count=st.integers(1, 30))
def test_inclusion_probabilities_sum_to_count_and_are_capped_or_proportional(weights, count):
    inclusion = compute_inclusion_probabilities(weights, count)
    assert inclusion.sum() == pytest.approx(min(count, np.count_nonzero(weights)))
    assert np.array_equal(inclusion > 0, weights > 0)
    ratios = (inclusion / np.where(weights, weights, 1))[(inclusion > 0) & (inclusion < 1)]
    assert_allclose(ratios, ratios[:1].repeat(len(ratios)))


def test_systematic_sample_has_marginal_and_conditional_inclusion_probabilities():
    inclusion, rng = np.array([0.3, 1, 0, 0.55, 0.05, 0.9, 0.4]), np.random.default_rng(0)
    unconditional, conditional = (
        np.array([np.bincount(draw_systematic_sample(inclusion, rng, index), minlength=7) for _ in range(4000)])
        for index in (None, 3)
    )
    assert_allclose(unconditional.mean(axis=0), inclusion, atol=0.025)
    assert_allclose(conditional.mean(axis=0), unconditional[unconditional[:, 3] == 1].mean(axis=0), atol=0.035)
