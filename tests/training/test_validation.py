from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bothways import Classifier, Task
from bothways.checkpoint.storage import hash_state, load_checkpoint, save_checkpoint
from bothways.training.validation import predict_without_leakage
from tests.predictors import build_records, fit_predictor

TEXTS = [f"{word} {index}" for index in range(10) for word in ("ship card", "the film was")]
Y_TRUE = ["up", "down"] * 10


@pytest.mark.parametrize("correction", [None, "batch", "content-free", "generated"])
def test_validation_of_demonstration_does_not_depend_on_its_label(tiny_lm, correction):
    task, texts = Task(list("abc"), draw="all", correction=correction), ["good film", "bad food", "a ship", "a day"]
    tasks = [task.with_examples(texts, [label, "b", "c", None]) for label in "ab"]
    predictors, records = [fit_predictor(tiny_lm, task) for task in tasks], build_records(["Good  Film", "another"])
    validated = [
        predict_without_leakage(predictor, records, dataset=task.to_dataset()).log_probabilities
        for predictor, task in zip(predictors, tasks, strict=True)
    ]
    predicted = [predictor.predict(records).log_probabilities for predictor in predictors]
    assert_allclose(validated[0][0], validated[1][0], atol=1e-4)
    assert_allclose(validated[0][1], predicted[0][1], atol=1e-4)
    assert not np.allclose(predicted[0][0], predicted[1][0], atol=1e-2)


@pytest.mark.parametrize(
    "settings", [{}, {"method": "direct", "shots": 2}, {"method": "direct", "shots": 0, "adapt": True}]
)
def test_precision_is_measured_without_leakage_and_survives_saving(tiny_lm, tmp_path, settings):
    task, displays = Task(["up", "down"], precision=0.2, **settings).with_examples(TEXTS, Y_TRUE), []

    def record_progress(total, description, unit):
        displays.append((total, counts := []))
        return nullcontext(counts.append)

    predictor = fit_predictor(tiny_lm, task, progress=record_progress)
    assert {(total, sum(counts)) for total, counts in displays} == {(20, 20)}
    labels = predict_without_leakage(predictor, build_records(TEXTS), dataset=task.to_dataset()).labels
    is_correct = [actual == expected for actual, expected in zip(labels, Y_TRUE, strict=True) if actual]
    threshold = predictor.state.precision_threshold
    assert (len(is_correct), sum(is_correct)) == (threshold.prediction_count, threshold.correct_count)
    save_checkpoint(predictor.state, tmp_path)
    loaded = load_checkpoint(tmp_path)
    assert (loaded.precision_threshold, hash_state(loaded)) == (threshold, hash_state(predictor.state))


def test_unreachable_precision_abstains_until_target_is_lowered(tiny_lm, tmp_path):
    with pytest.warns(UserWarning, match="do not show a precision of 99%"):
        Classifier(model=tiny_lm, precision=0.99).fit(TEXTS, Y_TRUE).save(tmp_path)
    loaded = Classifier.load(tmp_path, tiny_lm)
    predictions = loaded.classify(["ship card", ""])
    assert predictions.labels == [None, None]
    assert ["precision of 0.99" in note for note in predictions.notes] == [True, False]
    assert predictions.probabilities[0].sum() == pytest.approx(1)
    assert loaded.set_params(precision=0.1).predict(["ship card 3"]).tolist() == ["up"]


def test_doubted_examples_are_trained_on_but_not_validated_on(tiny_lm):
    plain, with_doubted = (
        Classifier(model=tiny_lm, precision=0.1).fit(TEXTS, Y_TRUE, doubted=doubted)
        for doubted in (None, np.arange(20) < 6)
    )
    assert_allclose(with_doubted.predict_proba(["card"]), plain.predict_proba(["card"]), atol=1e-4)
    assert [classifier.choices().cutoff.example_count for classifier in (plain, with_doubted)] == [20, 14]
    assert [share.examples for share in with_doubted.shares(TEXTS).values()] == [7, 7]
