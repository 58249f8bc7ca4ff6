import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from bothways.training.ridge import fit_ridge


@pytest.mark.parametrize(("row_count", "feature_count"), [(6, 10), (20, 4)])
def test_ridge_matches_scikit_learn_and_explicit_leave_one_out(row_count, feature_count):
    generator = np.random.default_rng(0)
    features, targets = generator.normal(size=(row_count, feature_count)), generator.normal(size=(row_count, 3))
    arrays = features, targets, generator.random(row_count) + 0.2
    result = fit_ridge(*arrays, 0.3)
    assert_allclose(result.weights, Ridge(0.3).fit(*arrays).coef_.T, atol=1e-3)
    for row in range(row_count):
        without_row = fit_ridge(*(np.delete(array, row, axis=0) for array in arrays), 0.3)
        assert_allclose(
            result.leave_one_out[row], features[row] @ without_row.weights + without_row.intercept, atol=1e-7
        )
