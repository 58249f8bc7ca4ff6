import math

import numpy as np
import pytest
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bothways.data.status import OK, Abstention, Failure, RowStatus
from bothways.evaluation.metrics import NO_PREDICTION, LabelledPredictions, compute_log_loss
from bothways.evaluation.reproduce.summary import compute_accuracy_interval, compute_macro_f1_interval
from bothways.inference.predictions import Predictions
from bothways.significance import compute_wilson_interval

ROW_COUNT = 120


def build_predictions(y_true, y_pred, confidence=None):
    return LabelledPredictions(np.array(y_true), np.array(y_pred), np.array(confidence or [1.0] * len(y_true)))


def sample_predictions(seed):
    y_true, generator = np.random.default_rng(0).choice(3, ROW_COUNT, p=[0.6, 0.3, 0.1]), np.random.default_rng(seed)
    y_pred = np.where(generator.random(ROW_COUNT) < 0.6, y_true, generator.integers(NO_PREDICTION, 3, ROW_COUNT))
    confidence = generator.integers(8, 21, ROW_COUNT) / 20  # with ties, and values on the bins' edges
    return LabelledPredictions(y_true, y_pred, np.where(y_pred == NO_PREDICTION, np.nan, confidence))


def test_failures_and_abstentions_have_no_prediction():
    statuses = [OK, RowStatus(Failure.EMPTY), RowStatus(abstention=Abstention.BELOW_THRESHOLD)]
    selected = np.array([[False, True], [False, False], [False, False]])
    output = Predictions(("a", "b"), np.log([[0.2, 0.8], [np.nan] * 2, [0.5, 0.5]]), selected, statuses)
    predictions = LabelledPredictions.from_predictions(np.array([1, 0, 0]), output)
    assert_array_equal(predictions.y_pred, [1, NO_PREDICTION, NO_PREDICTION])
    assert_allclose(predictions.confidence, [0.8, np.nan, np.nan])
    assert predictions.accuracy == pytest.approx(1 / 3)


def test_metrics_without_any_prediction():
    predictions = build_predictions([0, 1], [NO_PREDICTION] * 2)
    assert (predictions.accuracy, predictions.macro_f1) == (0, 0)
    assert math.isnan(predictions.calibration_error)


def test_macro_f1_averages_over_true_labels():
    predictions = build_predictions([0, 0, 0, 1, 1], [0, 0, NO_PREDICTION, 1, 2])
    assert predictions.macro_f1 == pytest.approx((4 / 5 + 2 / 3) / 2)


def test_log_loss_matches_scikit_learn_without_clipping():
    y_true, probabilities = np.array([0, 0, 0, 1, 1]), np.random.default_rng(0).dirichlet([1, 1], 5)
    expected = sklearn.metrics.log_loss(y_true, probabilities)
    assert compute_log_loss(y_true, np.log(probabilities)) == pytest.approx(expected)
    extreme = np.array([[-900, 0], [np.nan, np.nan]])
    assert compute_log_loss(np.array([0, 0]), extreme) == pytest.approx((900 + math.log(2)) / 2)


def test_calibration_error_weights_bins_by_row_count():
    predictions = build_predictions([0, 1, 1, 0], [0, 0, 1, NO_PREDICTION], [0.95, 1, 0.65, np.nan])
    assert predictions.calibration_error == pytest.approx(2 / 3 * (0.975 - 0.5) + 1 / 3 * (1 - 0.65))


def test_reliability_bins_include_their_upper_edge():
    bins = build_predictions([0, 0, 0], [0, 1, 0], [0.45, 0.5, 0.55]).compute_reliability()
    assert_allclose([bin_[:3] for bin_ in bins], [(2, 0.475, 0.5), (1, 0.55, 1)])
    assert bins[0].interval == compute_wilson_interval(1, 2)


def test_confusions_count_only_incorrect_rows():
    predictions = build_predictions([0, 0, 1, 1, 1], [0, NO_PREDICTION, 1, 2, 2])
    assert predictions.count_confusions() == {(1, 2): 2, (0, NO_PREDICTION): 1}


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from([1, 2, 3, NO_PREDICTION])), min_size=1))
def test_per_class_metrics_match_scikit_learn(pairs):
    y_true, y_pred = zip(*pairs, strict=True)
    predictions = build_predictions(y_true, y_pred)
    expected = sklearn.metrics.precision_recall_fscore_support(
        y_true, y_pred, labels=range(5), average=None, zero_division=np.nan
    )
    per_class = predictions.to_indicators(5).compute_per_class()
    assert_allclose([[row[name] for row in per_class] for name in ("precision", "recall", "f1", "rows")], expected)
    macro_f1 = sklearn.metrics.f1_score(y_true, y_pred, labels=sorted(set(y_true)), average="macro")
    assert predictions.macro_f1 == pytest.approx(macro_f1)


def test_coverage_curve_matches_thresholding():
    predictions = sample_predictions(2)
    thresholds, coverage, accuracy = predictions.compute_coverage()
    assert thresholds.tolist() == sorted(set(predictions.confidence[predictions.y_pred >= 0]), reverse=True)
    for threshold, *point in zip(thresholds, coverage, accuracy, strict=True):
        is_kept = predictions.confidence >= threshold
        assert_allclose(point, [is_kept.mean(), predictions.is_correct[is_kept].mean()])


def test_intervals_match_naive_computation():
    runs = [sample_predictions(seed) for seed in (3, 4)]
    assert compute_accuracy_interval(runs[:1]) == compute_wilson_interval(runs[0].is_correct.sum(), ROW_COUNT)
    resamples = np.random.default_rng(0).integers(ROW_COUNT, size=(1000, ROW_COUNT))
    means = [
        np.mean([LabelledPredictions(*(array[rows] for array in run)).macro_f1 for run in runs]) for rows in resamples
    ]
    assert_allclose(compute_macro_f1_interval(runs), np.quantile(means, [0.025, 0.975]))


def test_accuracy_interval_is_symmetric_for_fractional_count():
    runs = [build_predictions([0] * 11, [0] * count + [1] * (11 - count)) for count in (5, 6)]
    assert sum(compute_accuracy_interval(runs)) == pytest.approx(1)
