from itertools import combinations

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from bothways.bayes.audit.accuracy import estimate_auc


@pytest.mark.parametrize("label_count", [2, 4])
def test_auc_is_mean_over_label_pairs_and_ignores_bias(label_count):
    rng = np.random.default_rng(0)
    y_true = rng.integers(label_count, size=60)
    scores = (rng.normal(size=(60, label_count)) + np.eye(label_count)[y_true]).round()  # with ties
    by_pair = []
    for first, second in combinations(range(label_count), 2):
        rows = np.isin(y_true, [first, second])
        by_pair.append(roc_auc_score(y_true[rows] == first, scores[rows, first] - scores[rows, second]))
    assert estimate_auc(scores, y_true).value == pytest.approx(np.mean(by_pair))
    assert estimate_auc(scores + np.arange(label_count), y_true) == estimate_auc(scores, y_true)


@pytest.mark.parametrize("label_count", [2, 3])
def test_auc_interval_has_nominal_coverage(label_count):
    """A score difference is normal with a variance of 2, and two labels' means are 2 apart."""
    rng, y_true, true_auc = np.random.default_rng(0), np.arange(60) % label_count, 0.8413
    samples = rng.normal(size=(400, 60, label_count)) + np.eye(label_count)[y_true]
    intervals = [estimate_auc(scores, y_true)[1:] for scores in samples]
    assert 0.92 <= np.mean([low <= true_auc <= high for low, high in intervals]) <= 0.98


def test_auc_is_undefined_with_one_label_and_perfect_auc_has_interval():
    y_true = np.arange(10) % 2
    assert np.isnan(estimate_auc(np.ones((3, 2)), np.zeros(3, dtype=int))).all()
    value, low, _ = estimate_auc(np.eye(2)[y_true], y_true)
    assert low < value == 1
