from dataclasses import replace

import numpy as np
import pytest

from bothways.training.adaptation import fit_adaptation
from tests.training.synthetic import Y_TEST, compute_accuracy, sample_scores


def measure_accuracy_gain(train_scores, test_scores, y_true):
    stacking, _ = fit_adaptation(train_scores, np.zeros(train_scores.logits.shape[1]))
    return compute_accuracy(stacking.apply(test_scores).logits, y_true) - compute_accuracy(test_scores.logits, y_true)


@pytest.mark.parametrize("has_hidden_states", [True, False])
def test_adaptation_removes_known_bias(has_hidden_states):
    settings = {"lift": 2, "bias": np.array([1.5, 0, -1.5]), "separation": 2}
    scores = sample_scores(Y_TEST[:300], **settings)
    scores = scores if has_hidden_states else replace(scores, hidden_states=None)
    assert measure_accuracy_gain(scores, sample_scores(Y_TEST, seed=1, **settings), Y_TEST) > 0.05


@pytest.mark.parametrize("label_count", [2, 5])
@pytest.mark.parametrize("prevalence", [0.9, 1.0])
@pytest.mark.parametrize("lift", [3, 5])
def test_adaptation_keeps_accuracy_on_skewed_texts(label_count, prevalence, lift):
    """This needs a large lift: weak scores on skewed texts look the same as biased scores on balanced texts."""
    y_true = np.where(np.arange(300) < 300 * prevalence, 0, 1 + np.arange(300) % (label_count - 1))
    scores = sample_scores(y_true, label_count, lift=lift, separation=2)
    assert measure_accuracy_gain(scores, scores, y_true) > -0.06


@pytest.mark.parametrize("rows", [[0], [0, 1], [0, 3, 6], [0] * 50])
def test_adaptation_to_few_or_identical_texts_keeps_accuracy(rows):
    scores = sample_scores(Y_TEST, lift=3, separation=2)
    assert measure_accuracy_gain(scores.take(rows), scores, Y_TEST) > -0.03
