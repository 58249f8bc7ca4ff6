import numpy as np
import pytest

from bothways.config.config import Config
from bothways.inference.decision import build_decision_rule
from bothways.inference.threshold import PrecisionThreshold
from tests.simulation import SimulatedClassifier


def fit_threshold(confidence, is_correct, **settings):
    y_true = np.column_stack([is_correct, np.logical_not(is_correct)]).astype(bool)
    probabilities = np.column_stack([confidence, 1 - np.array(confidence)])
    return PrecisionThreshold.fit(probabilities, y_true, build_decision_rule(Config(["a", "b"], **settings)), 0.9)


@pytest.mark.parametrize(
    ("label_count", "rows_per_label", "multi_label"), [(2, 100, False), (5, 30, False), (6, 30, True)]
)
def test_threshold_reaches_target_precision_on_new_rows(label_count, rows_per_label, multi_label):
    generator, precisions = np.random.default_rng(0), []
    for _ in range(100):
        model = SimulatedClassifier(generator, label_count, 1.3 if label_count == 2 else 2.4, multi_label)
        log_probabilities, y_true, _ = model.sample_balanced(rows_per_label)
        fitted = PrecisionThreshold.fit(np.exp(log_probabilities), y_true, build_decision_rule(model.config), 0.9)
        if fitted.threshold is not None:
            log_probabilities, y_true, _ = model.sample_balanced(2000 // label_count)
            is_candidate = multi_label | (log_probabilities == log_probabilities.max(axis=1, keepdims=True))
            precisions.append(y_true[(np.exp(log_probabilities) >= fitted.threshold) & is_candidate].mean())
    assert len(precisions) > 80
    assert np.mean(np.array(precisions) >= 0.9) > 0.8
    assert 0.91 < np.mean(precisions) < 0.96  # a higher precision would mean needless abstentions


def test_threshold_is_lowest_that_reaches_target():
    assert fit_threshold([0.9] * 13, [1] * 13).threshold == 0
    assert fit_threshold([0.9] * 13, [1] * 13, min_probability=0.7).threshold == 0.7
    assert fit_threshold([0.9] * 13 + [0.6] * 5, [1] * 13 + [0] * 5).threshold == pytest.approx(0.9)
    assert fit_threshold([0.9] * 18, [1] * 13 + [0] * 5).threshold is None  # equal probabilities are not separated


def test_unreachable_target_is_explained():
    too_few = fit_threshold([0.9] * 12, [1] * 12)
    assert (too_few.threshold, too_few.precision) == (None, 1)
    assert "at least 13 right" in str(too_few)
    assert "None of them" in str(fit_threshold([0.6], [1], min_probability=0.7))
