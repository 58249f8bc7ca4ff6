from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from bothways.training.stacking import StackingTargets, estimate_bias, fit_stacking
from tests.training.synthetic import Y_TEST, compute_accuracy, sample_scores


def fit_to_labels(scores, y_true, **candidates):
    targets = StackingTargets(np.eye(3, dtype=bool)[y_true], np.arange(len(y_true)), False, np.zeros(3), np.zeros(3))
    return fit_stacking(scores, targets, candidates, None)


@pytest.mark.parametrize("multi_label", [False, True])
def test_leave_one_out_bias_matches_explicit_leave_one_out(multi_label):
    y_true = np.eye(4, dtype=bool)[[0, 0, 0, 0, 1, 1, 3, 3, 3]]
    logits, all_rows = np.random.default_rng(0).normal(size=y_true.shape), np.arange(len(y_true))

    def estimate_from(rows):
        return estimate_bias(logits[rows], StackingTargets(y_true[rows], None, multi_label, None, None))

    assert_allclose(estimate_from(all_rows)[1], [estimate_from(all_rows != row)[0] for row in all_rows], atol=1e-12)


@pytest.mark.parametrize("class_sizes", [(1, 1, 1), (2, 2, 2), (8, 8, 8), (16, 3, 1)])
def test_out_of_fold_accuracy_on_noise_is_chance(class_sizes):
    y_true = np.repeat(np.arange(3), class_sizes)
    results = [fit_to_labels(sample_scores(y_true, seed=seed), y_true) for seed in range(min(40, 240 // len(y_true)))]
    is_correct = np.array([result.out_of_fold.log_probabilities.argmax(axis=1) == y_true for result in results])
    assert 0.15 < np.mean([is_correct[:, y_true == label].mean() for label in range(3)]) < 0.45


@pytest.mark.parametrize("class_sizes", [(8, 8, 8), (60, 6, 3), (700, 700, 700)])
def test_stacking_corrects_biased_scorer_regardless_of_class_sizes(class_sizes):
    y_true, settings = np.repeat(np.arange(3), class_sizes), {"lift": 1, "bias": np.array([4, 0, 0]), "separation": 3}
    result = fit_to_labels(sample_scores(y_true, **settings), y_true)
    test_scores = sample_scores(Y_TEST, seed=1, **settings)
    logits = result.stacking.apply(test_scores).logits
    assert compute_accuracy(test_scores.logits, Y_TEST) < 0.4
    assert min(compute_accuracy(logits[label == Y_TEST], label) for label in range(3)) > 0.65
    assert abs(compute_accuracy(result.out_of_fold.log_probabilities, y_true) - compute_accuracy(logits, Y_TEST)) < 0.15


@pytest.mark.parametrize(("y_true", "max_loss"), [([1], 0.05), ([0, 1, 2], 0.15), ([0] * 9, 0.05), ([0, 1] * 8, 0.05)])
def test_few_examples_cost_little_accuracy_and_label_without_examples_keeps_probability(y_true, max_loss):
    stacking = fit_to_labels(sample_scores(y_true, lift=3, separation=2), y_true).stacking
    test_scores = sample_scores(Y_TEST, seed=1, lift=3, separation=2)
    logits = stacking.apply(test_scores).logits
    assert compute_accuracy(logits, Y_TEST) > compute_accuracy(test_scores.logits, Y_TEST) - max_loss
    missing = [label for label in range(3) if label not in y_true]
    zero_shot = softmax(stacking.multipliers["scorer"] * test_scores.logits, axis=1)
    assert_allclose(softmax(logits, axis=1)[:, missing], zero_shot[:, missing], atol=1e-9)


def test_out_of_fold_accuracy_counts_errors_towards_label_without_examples():
    y_true, settings = np.arange(90) % 2, {"bias": np.array([0, 0, 2]), "separation": 6}
    result = fit_to_labels(sample_scores(y_true, **settings), y_true)
    expected = compute_accuracy(result.stacking.apply(sample_scores(Y_TEST % 2, seed=1, **settings)).logits, Y_TEST % 2)
    assert abs(compute_accuracy(result.out_of_fold.log_probabilities, y_true) - expected) < 0.15


@pytest.mark.parametrize(("lift", "is_kept"), [(3, True), (0, False)])
def test_candidate_component_is_kept_only_if_it_helps(lift, is_kept):
    y_true = np.arange(45) % 3
    result = fit_to_labels(sample_scores(y_true, lift=1), y_true, extra=sample_scores(y_true, lift=lift, seed=1).logits)
    assert ("extra" in result.stacking.multipliers) == is_kept


def test_out_of_fold_predictions_do_not_depend_on_label_order():
    y_true = np.arange(15) % 3
    scores = sample_scores(y_true, lift=1, separation=1)
    reordered = replace(scores, components={"scorer": scores.logits[:, ::-1]})
    expected, actual = fit_to_labels(scores, y_true).out_of_fold, fit_to_labels(reordered, 2 - y_true).out_of_fold
    assert_allclose(actual.log_probabilities[:, ::-1], expected.log_probabilities, atol=1e-4)
