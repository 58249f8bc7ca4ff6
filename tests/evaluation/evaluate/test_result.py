import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

from bothways.config.config import Config
from bothways.data.targets import to_indicator_matrix
from bothways.significance import compute_wilson_interval
from bothways.terminal import print_json
from tests.report.fakes import make_evaluation

SETTINGS = [{}, {"min_probability": 0.8}, {"multi_label": True}]


@pytest.mark.parametrize("settings", SETTINGS)
def test_metrics_match_scikit_learn(settings):
    evaluation = make_evaluation(200, 4, **settings)
    y_true, y_pred = to_indicator_matrix(evaluation.targets, evaluation.labels), evaluation.output.selected
    correct_count = ((y_true == y_pred).all(axis=1) & evaluation.output.has_prediction).sum()
    assert evaluation.metrics["accuracy"] == (correct_count / 200, compute_wilson_interval(correct_count, 200))
    assert evaluation.macro_f1 == pytest.approx(metrics.f1_score(y_true, y_pred, average="macro"))
    actual = [[row[key] for row in evaluation.per_class.values()] for key in ("precision", "recall", "f1", "rows")]
    assert_allclose(actual, metrics.precision_recall_fscore_support(y_true, y_pred, average=None))
    assert sum(confusion.rows for confusion in evaluation.confusions) == 200 - correct_count


def test_multi_label_interval_matches_naive_bootstrap():
    evaluation = make_evaluation(80, 3, multi_label=True)
    y_true, y_pred = to_indicator_matrix(evaluation.targets, evaluation.labels), evaluation.output.selected
    scores = [
        (2 * (y_true & y_pred)[rows].sum(axis=0) / (y_true[rows].sum(axis=0) + y_pred[rows].sum(axis=0))).mean()
        for rows in np.random.default_rng(0).integers(80, size=(1000, 80))
    ]
    assert_allclose(evaluation.macro_f1_interval, np.quantile(scores, [0.025, 0.975]))


def test_perfect_predictions_have_uncertain_macro_f1():
    evaluation = make_evaluation(9, 2)
    output = evaluation.output.take(range(1, 9))
    evaluation = replace(evaluation, output=output, targets=[(label,) for label in output.labels], row_indices=[0] * 8)
    assert (evaluation.macro_f1, evaluation.macro_f1_interval) == (1, compute_wilson_interval(8, 8))


def test_abstentions_are_incorrect_but_not_mistakes():
    evaluation = make_evaluation(200, 4, min_probability=0.8)
    answered = [pair for pair in zip(evaluation.truth, evaluation.predictions, strict=True) if pair[1] is not None]
    correct_count = sum(label == prediction for label, prediction in answered)
    assert evaluation.answered_row_count == len(answered) < 150
    assert evaluation.metrics["answered_accuracy"].value == correct_count / len(answered)
    assert len(evaluation.mistakes) == len(answered) - correct_count


@pytest.mark.parametrize("settings", SETTINGS)
def test_mistakes_are_ranked_and_refer_to_input_rows(settings):
    evaluation = make_evaluation(60, 3, **settings)
    probabilities = [mistake.probability for mistake in evaluation.mistakes]
    assert probabilities == sorted(probabilities, reverse=True) != []
    for row_index, text, label, prediction, _ in evaluation.mistakes:
        row = row_index - 100
        assert (text, label, prediction) == (evaluation.texts[row], evaluation.truth[row], evaluation.predictions[row])
        assert label != prediction


def test_mean_absolute_error_uses_label_values_of_answered_rows():
    evaluation = make_evaluation(200, 3)
    config = Config(["0 points", "1 point", "5 points"], ordinal=True)
    names = dict(zip(evaluation.labels, config.labels, strict=True))
    output = replace(evaluation.output, label_names=config.labels)
    evaluation = replace(
        evaluation, config=config, output=output, targets=[(names[name],) for name in evaluation.truth]
    )
    pairs = list(zip(evaluation.truth, evaluation.predictions, strict=True))[1:]
    errors = [abs(int(label[0]) - int(prediction[0])) for label, prediction in pairs]
    value, interval = evaluation.metrics["mean_absolute_error"]
    assert value == pytest.approx(np.mean(errors))
    assert_allclose(interval, value + np.array([-1.96, 1.96]) * np.std(errors) / 199**0.5, atol=0.03)


def test_parent_accuracy_accepts_sibling_labels():
    evaluation = make_evaluation(200, 4, parents=["a", "a", "b", "b"], min_probability=0.6)
    parents = evaluation.config.parents
    pairs = zip(evaluation.truth, evaluation.predictions, strict=True)
    expected = np.mean([parents[label] == parents.get(prediction) for label, prediction in pairs])
    assert evaluation.to_dict()["parent_accuracy"] == expected > evaluation.accuracy


def test_probability_of_label_set_is_product_of_its_decisions():
    evaluation = make_evaluation(60, 2, multi_label=True)
    mistake = evaluation.mistakes[0]
    first, second = evaluation.output.probabilities[mistake.row_index - 100]
    assert mistake.probability == pytest.approx(max(first, 1 - first) * max(second, 1 - second))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("settings", SETTINGS)
def test_classifier_with_no_prediction_has_json_page_and_frame(settings, capsys):
    evaluation = make_evaluation(1, 3, **settings)
    print_json(evaluation.to_dict())
    result = json.loads(capsys.readouterr().out)
    assert (result["accuracy"], result["answered_rows"], result["calibration_error"]) == (0, 0, None)
    assert "no probabilities to check" in evaluation._repr_html_()
    assert evaluation.to_frame()[["row_index", "correct"]].to_numpy().tolist() == [[100, False]]
