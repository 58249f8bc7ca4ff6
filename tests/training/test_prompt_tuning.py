from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import bothways
from bothways import Classifier, InputError, Task
from bothways.checkpoint.storage import hash_state, load_checkpoint, save_checkpoint
from bothways.inference.predictor import Predictor
from bothways.inference.quantity import describe_quantity
from bothways.prompts.executor import PromptExecutor, PromptQuery
from bothways.training.prompt_tuning import get_learning_rate
from tests.predictors import build_records, fit_predictor

LABELS = ["bad", "good"]
TEXTS = ["the food", "the card", "the ship", "a day", "a film", "a city"]
Y_TRUE = ["bad"] * 3 + ["good"] * 3
RECORDS = build_records(TEXTS)
every_variant = pytest.mark.parametrize(
    ("tuning", "method"),
    [("prompt", "channel"), ("prompt", "direct"), ("head", "direct"), ("transformation", "direct")],
)


def build_task(y_true=Y_TRUE, **settings):
    return Task(LABELS, **{"tuning": "prompt", "steps": 2, "soft_tokens": 4, **settings}).with_examples(TEXTS, y_true)


@pytest.fixture
def batches(monkeypatch):
    """Replace training by a function that appends its batches to this list."""
    recorded = []
    monkeypatch.setattr("bothways.models.engine.training.train_weights", lambda _, steps, *__: recorded.extend(steps))
    return recorded


@every_variant
def test_tuning_fits_examples_and_survives_saving(tuning, method, tiny_lm, tmp_path):
    settings = {"tuning": tuning, "method": method, "steps": 40, "learning_rate": 0.05, "soft_tokens": 12}
    for y_true in (Y_TRUE, Y_TRUE[::-1]):  # the untuned model cannot be right on both
        predictor = fit_predictor(tiny_lm, build_task(y_true, template="It was {label}.", **settings))
        assert predictor.predict(RECORDS).labels == y_true
    save_checkpoint(predictor.state, tmp_path)
    loaded = Predictor(load_checkpoint(tmp_path), PromptExecutor(tiny_lm))
    assert np.array_equal(loaded.predict(RECORDS).log_probabilities, predictor.predict(RECORDS).log_probabilities)
    assert hash_state(loaded.state) == hash_state(predictor.state)
    assert f"after {tuning} tuning" in describe_quantity(loaded.state)


@every_variant
@pytest.mark.parametrize("chat", [False, True])
def test_training_loss_matches_inference_scores(tuning, method, chat, tiny_chat_lm):
    task = build_task(tuning=tuning, method=method, chat=chat, batch_size=6, steps=1, learning_rate=1e-12)
    predictor = fit_predictor(tiny_chat_lm, task)
    (prompt,) = predictor.prompts
    results = predictor.executor.run([PromptQuery(prompt, record) for record in RECORDS])
    expected = -np.mean([scores.means[LABELS.index(label)] for scores, label in zip(results, Y_TRUE, strict=True)])
    assert_allclose(predictor.state.tuning.losses, [expected], atol=1e-4)


def test_seed_determines_weights(tiny_lm):
    first, same, other = (fit_predictor(tiny_lm, build_task(seed=seed)).state.tuning.weights for seed in (1, 1, 2))
    assert np.array_equal(first, same)
    assert not np.allclose(first, other)


@pytest.mark.parametrize(("draw", "expected_fraction"), [("balanced", 1 / 2), ("random", 1 / 6)])
def test_draw_sets_weight_of_rare_label(draw, expected_fraction, tiny_lm, batches):
    fit_predictor(tiny_lm, build_task(["bad"] + ["good"] * 5, draw=draw, steps=3, batch_size=4))
    weights = {request.continuation: weight for request, weight in sum(map(Counter, batches), Counter()).items()}
    assert len(weights) == 6
    assert weights[tiny_lm.encoder.encode_continuation(" the food")] == pytest.approx(3 * expected_fraction)


def test_demonstrations_need_shots_and_are_not_tuned_on(tiny_lm, batches):
    assert fit_predictor(tiny_lm, build_task()).state.demonstrations == ()
    batches.clear()
    demonstrations = fit_predictor(tiny_lm, build_task(shots=2)).state.demonstrations
    other_texts = set(TEXTS) - {record["text"] for record, _ in demonstrations}
    assert len(other_texts) == 4
    expected = {tiny_lm.encoder.encode_continuation(f" {text}") for text in other_texts}
    assert {request.continuation for batch in batches for request in batch} == expected


@every_variant
@pytest.mark.parametrize(("overflow", "note"), [("shorten", "shortened"), ("auto", "pieces")])
def test_label_without_examples_and_long_text_get_probabilities(tuning, method, overflow, note, tiny_lm):
    long_text = "the film was good " * 200
    task = build_task(tuning=tuning, method=method, overflow=overflow).replace(labels=[*LABELS, "odd"])
    predictor = fit_predictor(tiny_lm, task.with_examples([*TEXTS, long_text], [*Y_TRUE, "good"]))
    predictions = predictor.predict([{"text": long_text}])
    assert np.isfinite(predictions.log_probabilities).all()
    assert note in predictions.notes[0]


def test_classifier_tunes_in_fit(tiny_lm):
    classifier = Classifier(model=tiny_lm, tuning="head", steps=30, learning_rate=0.05)
    for y_true in (Y_TRUE, Y_TRUE[::-1]):
        assert clone(classifier).fit(TEXTS, y_true).predict(TEXTS).tolist() == y_true
    with pytest.raises(InputError, match="`tuning` learns from labelled examples"):
        Classifier(LABELS, model="/no/such/model", tuning="head").predict(TEXTS)


@pytest.mark.parametrize(
    ("repeats", "learning_rate", "expected"), [(1, None, 0.0006), (100, None, 0.03), (1, 0.5, 0.5)]
)
def test_few_examples_lower_default_learning_rate_of_channel_prompt(repeats, learning_rate, expected):
    task = build_task(steps=100, learning_rate=learning_rate).with_examples(TEXTS * repeats, Y_TRUE * repeats)
    assert get_learning_rate(task, task.to_dataset()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"shots": 6}, "none is left to tune on"), ({"soft_tokens": 10**9}, "over half of the context length")],
)
def test_impossible_tuning_is_refused(settings, message, tiny_lm):
    with pytest.raises(InputError, match=message):
        fit_predictor(tiny_lm, build_task(**settings))


@pytest.mark.parametrize(("causal", "message"), [(True, "behind a server"), (False, "an encoder-decoder")])
def test_model_without_gradients_is_refused(causal, message, tiny_lm):
    lm = bothways.LanguageModel(
        object(), lambda: tiny_lm.encoder, name="other", context_length=64, vocabulary_size=64, causal=causal
    )
    with pytest.raises(InputError, match=message):
        fit_predictor(lm, build_task())
