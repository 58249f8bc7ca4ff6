import math

import numpy as np
import pytest

from bothways.bayes.invert.sampling.confidence import compute_log_lower_limit

SAMPLERS = {  # each has a mean of 1
    "log-normal": lambda rng, shape: rng.lognormal(-2, 2, shape),
    # The hardest case for a lower limit: most samples hold only values above the mean.
    "rarely zero": lambda rng, shape: (rng.random(shape) < 0.8) / 0.8,
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_lower_limit_exceeds_mean_at_most_at_error_rate(name):
    with np.errstate(divide="ignore"):
        samples = np.log(SAMPLERS[name](np.random.default_rng(0), (150, 8)))
    limits = np.array([compute_log_lower_limit(sample, 0.2) for sample in samples])
    assert np.mean(limits > 0) <= 0.2
    assert np.median(limits) > -3


def test_lower_limit_approaches_equal_values_as_their_count_grows():
    few, many = (compute_log_lower_limit(np.full(count, -900.0), 0.05) + 900 for count in (4, 64))
    assert few < many < 0
    assert many > -0.1
    assert compute_log_lower_limit(np.full(4, -math.inf), 0.05) == -math.inf
