from typing import get_args

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax

from bothways import Classifier, InputError, Task
from bothways.config.settings import Correction
from bothways.training.calibration import build_calibration_inputs
from tests.predictors import fit_predictor

LABELS = ["bad", "good", "okay"]
TEXTS = ["the film was good", "the food was bad", "It was", "a ship", "New York City", "It took a day"]
both_directions = pytest.mark.parametrize("method", ["direct", "channel"])


@both_directions
@pytest.mark.parametrize("correction", [name for name in get_args(Correction) if name != "none"])
def test_every_correction_is_one_fixed_bias_per_label(tiny_lm, method, correction):
    corrected = Classifier(LABELS, tiny_lm, method, correction=correction).fit(TEXTS)
    new_texts = ["terrible", "shipping", "the label"]
    shifts = corrected.predict_log_proba(new_texts) - Classifier(LABELS, tiny_lm, method).predict_log_proba(new_texts)
    shifts -= shifts[:, :1]
    assert np.abs(shifts).max() > 0.01
    assert_allclose(shifts, shifts[[0, 0, 0]], atol=1e-3)
    refitted = Classifier(LABELS, tiny_lm, method, correction=correction).fit(TEXTS)
    assert_allclose(
        refitted.predict_log_proba(new_texts[-1:])[0], corrected.predict_log_proba(new_texts)[-1], atol=1e-3
    )


@both_directions
def test_single_content_free_input_gets_uniform_probabilities(tiny_lm, method):
    task = Task(LABELS, method=method, correction="content-free", content_free="N/A")
    assert_allclose(Classifier(task=task, model=tiny_lm).predict_proba(["N/A"]), 1 / 3, atol=1e-4)


def test_template_correction_divides_by_empty_template(tiny_lm):
    classifier = Classifier(LABELS, tiny_lm, "direct", template="Review: {text} It was {label}.", correction="template")
    with_text, without_text = (
        tiny_lm.logprob([(prefix, f" It was {label}.") for label in LABELS]) for prefix in ("Review: a ship", "Review:")
    )
    assert_allclose(classifier.predict_log_proba(["a ship"])[0], log_softmax(with_text - without_text), atol=1e-3)


@both_directions
def test_batch_correction_centres_scores_of_fitted_texts(tiny_lm, method):
    means = Classifier(LABELS, tiny_lm, method, correction="batch").fit(TEXTS).predict_log_proba(TEXTS).mean(axis=0)
    assert np.ptp(means) < 1e-3


@pytest.mark.parametrize("method", ["direct", "channel", "auto"])
def test_match_prior_makes_mean_probabilities_equal_prior(tiny_lm, method):
    classifier = Classifier(LABELS, tiny_lm, method, correction="match-prior", prior=[6, 3, 1]).fit(TEXTS)
    assert_allclose(classifier.predict_proba(TEXTS).mean(axis=0), [0.6, 0.3, 0.1], atol=1e-3)


def list_calibration_texts(predictor, task):
    return [record["text"] for record in build_calibration_inputs(predictor, task.to_dataset())]


def test_generated_texts_do_not_depend_on_kv_cache(tiny_lm, monkeypatch):
    def generate_texts():
        monkeypatch.setattr(tiny_lm, "result_cache", {})
        task = Task(LABELS, method="direct", correction="generated")
        return list_calibration_texts(fit_predictor(tiny_lm, task), task)

    cached = generate_texts()
    monkeypatch.setattr(tiny_lm.scorer, "create_decoder", lambda max_length: None)
    assert generate_texts() == cached


def test_random_words_have_vocabulary_and_mean_length_of_texts(tiny_lm):
    task = Task(LABELS, correction="random-words").with_examples(["a b c d", "e f"])
    texts = list_calibration_texts(fit_predictor(tiny_lm, task), task)
    assert {len(text.split()) for text in texts} == {3}
    assert set(" ".join(texts).split()) == set("abcdef")


@pytest.mark.parametrize(("shots", "expected_count"), [(2, 2), (None, 3)])
def test_demonstrations_are_not_calibration_inputs(tiny_lm, shots, expected_count):
    task = Task(LABELS, correction="batch", shots=shots).with_examples(TEXTS, LABELS * 2)
    predictor = fit_predictor(tiny_lm, task)
    demonstration_texts = {record["text"] for record, _ in predictor.state.demonstrations}
    assert set(list_calibration_texts(predictor, task)) == set(TEXTS) - demonstration_texts
    assert len(demonstration_texts) == expected_count
    with pytest.raises(InputError, match="not demonstrations"):
        Classifier(LABELS, tiny_lm, correction="batch", draw="all").fit(TEXTS, LABELS * 2)
