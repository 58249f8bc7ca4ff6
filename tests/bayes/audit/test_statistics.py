import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import linregress

from bothways.bayes.audit.statistics import (
    bootstrap_statistic,
    compute_correlation,
    compute_margins,
    compute_mean,
    compute_slope,
    estimate_proportion,
)


def draw_correlated_scores(label_count):
    rng = np.random.default_rng(0)
    first = rng.normal(size=(50, label_count)) + np.arange(label_count)
    return first, 0.5 * first + rng.normal(size=first.shape) - 3 * np.arange(label_count)


def test_two_label_statistics_match_regression_of_differences():
    first, second = draw_correlated_scores(2)
    assert_allclose(compute_margins(first)[:, 1], first[:, 1] - first[:, 0])
    fit = linregress(first[:, 1] - first[:, 0], second[:, 1] - second[:, 0])
    assert compute_correlation(compute_margins(first), compute_margins(second)) == pytest.approx(fit.rvalue)
    assert compute_slope(compute_margins(first), compute_margins(second)) == pytest.approx(fit.slope)


def test_slope_matches_regression_with_row_and_label_effects():
    first, second = draw_correlated_scores(4)
    design = np.column_stack([first.ravel(), np.repeat(np.eye(50), 4, axis=0), np.tile(np.eye(4), (50, 1))])
    assert compute_slope(compute_margins(first), compute_margins(second)) == pytest.approx(
        np.linalg.lstsq(design, second.ravel())[0][0]
    )


@pytest.mark.filterwarnings("error")
def test_correlation_of_rounding_noise_is_undefined():
    scores = np.array([1.0, -1.0]) + np.random.default_rng(0).normal(scale=1e-5, size=(9, 2))
    assert np.isnan(bootstrap_statistic(compute_correlation, scores, scores, seed=0)).all()


def test_bootstrap_resamples_whole_rows():
    column = np.random.default_rng(0).normal(size=(400, 1))
    value, low, high = bootstrap_statistic(compute_mean, np.tile(column, 9), seed=0)
    assert_allclose([value - low, high - value], 1.96 * column.std() / 20, rtol=0.15)


@pytest.mark.parametrize("statistic", [compute_correlation, compute_slope])
def test_batched_bootstrap_matches_one_resample_at_a_time(statistic):
    arrays, rng = draw_correlated_scores(5), np.random.default_rng(3)
    resamples = (rng.integers(50, size=50) for _ in range(1000))
    values = [statistic(*(array[rows] for array in arrays)) for rows in resamples]
    assert_allclose(bootstrap_statistic(statistic, *arrays, seed=3)[1:], np.quantile(values, [0.025, 0.975]))


def test_zero_proportion_has_positive_upper_bound():
    assert_allclose(estimate_proportion(np.zeros(10, bool)), [0, 0, 1.96**2 / (10 + 1.96**2)], atol=1e-4)
