import numpy as np
from numpy.testing import assert_allclose
from scipy.special import softmax

from bothways.bayes.invert.sampling.observations import Observations
from bothways.bayes.invert.sampling.regression import TokenRegression


def test_regression_generalizes_to_unobserved_tokens_and_keeps_outliers():
    rng = np.random.default_rng(0)
    embeddings, covariates = rng.normal(size=(300, 8)).astype(np.float32), rng.normal(size=(300, 1))
    expected = embeddings @ rng.normal(size=8) + covariates[:, 0] - 500
    expected[0] = expected.max() + 5
    tokens = np.concatenate([np.arange(200), np.zeros(40, int)])
    predicted = TokenRegression(embeddings, covariates, tokens).predict_log_means(expected[tokens])
    assert np.abs(predicted - expected)[200:].mean() < 0.15 * expected.std()
    assert abs(predicted[0] - expected[0]) < 1


def test_sparse_transitions_approximate_dense_expectations():
    rng, observations = np.random.default_rng(0), Observations(5000)
    assert observations.build_transitions() is None
    distributions = softmax(3 * rng.normal(size=(20, 5000)), axis=1).astype(np.float32)
    for token, probabilities in enumerate(distributions):
        observations.add_distribution(token, probabilities)
    transitions, values = observations.build_transitions(), rng.random(5000)
    assert transitions.head.nnz < distributions.size / 10
    assert_allclose(transitions.compute_expectations(values), distributions @ values, rtol=0.02)
