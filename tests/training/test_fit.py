"""Fitting to examples and to unlabelled texts, through a model."""

import re
from functools import partial
from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bothways
from bothways import Classifier, InputError, Task
from bothways.checkpoint.storage import hash_state
from bothways.inference import batching
from tests import tiny
from tests.models.remote.mock_server import MockServer
from tests.predictors import fit_predictor, fix_reference_weights, record_calls

LABELS = ["bad", "good"]
WORDS = ["the", "film", "food", "card", "ship", "day", "text", "City", "great", "was"]


def sample_noise(row_count):
    """Return random texts, and labels that are unrelated to them."""
    generator = np.random.default_rng(0)
    return [" ".join(generator.choice(WORDS, 5)) for _ in range(row_count)], LABELS * (row_count // 2)


TEXTS, Y_TRUE = sample_noise(12)


@pytest.mark.parametrize("model", ["tiny_lm", "tiny_t5"])
def test_accuracy_on_noise_gains_nothing_from_labels_or_duplicates(model, request):
    texts, y_true = sample_noise(24)
    with_duplicates = [*texts, *(f" {text.upper()}" for text in texts)]
    classifier = Classifier(LABELS, request.getfixturevalue(model)).fit(with_duplicates, y_true * 2)
    choices = classifier.choices()
    assert choices.examples == 24
    assert 0.2 < choices.accuracy < 0.75
    assert classifier.score(texts, y_true) == choices.accuracy
    assert f"{choices.accuracy:.0%}" in str(choices)


def test_duplicate_texts_count_once_with_majority_or_last_label(tiny_t5):
    task = Task(LABELS).with_examples(list("aaabbb"), ["good", "good", "bad", "good", "bad", None])
    assert fit_predictor(tiny_t5, task).state.out_of_fold.y_true.argmax(axis=1).tolist() == [1, 0]


@pytest.mark.parametrize("model", ["tiny_lm", "tiny_t5"])
@pytest.mark.parametrize(
    "y_true", [["bad"], ["bad", "good", "odd"], ["bad"] * 7 + ["good"], ["bad", None, None, "odd"]]
)
def test_few_examples_give_probabilities_independent_of_other_rows(model, y_true, request):
    classifier = Classifier([*LABELS, "odd"], request.getfixturevalue(model)).fit(TEXTS[: len(y_true)], y_true)
    together = classifier.predict_proba(["", *TEXTS[-3:]])[1:]
    assert_allclose(together.sum(axis=1), 1)
    assert_allclose(classifier.predict_proba(TEXTS[-1:]), together[-1:], atol=2e-3)
    assert classifier.predict([""]).tolist() == [None]
    assert classifier.choices().labels_without_examples == sorted({*LABELS, "odd"} - set(y_true))


def test_head_learns_what_label_names_do_not_say(tiny_t5):
    texts, y_true = sample_noise(60)
    texts = [f"{text} {'1 2 3' if label == 'good' else '7 8 9'}" for text, label in zip(texts, y_true, strict=True)]
    assert Classifier(LABELS, tiny_t5).fit(texts[:20], y_true[:20]).score(texts[20:], y_true[20:]) > 0.9


@pytest.mark.parametrize("learns_in_context", [True, False])
def test_demonstrations_are_selected_only_if_they_help(learns_in_context, tiny_lm):
    def score_pair(context, suffix):
        """Prefer the label that a demonstration shows beside the same symbol."""
        symbols = re.findall("[#@]", context.rpartition("\n")[2])
        return -1.0 if learns_in_context and symbols and f"{symbols[0]}{suffix.rstrip()}" in context else -4.0

    texts = [f"{number}{'#@'[number % 2]}" for number in range(30)]
    classifier = Classifier(LABELS, tiny.build_scripted_model(tiny_lm, score_pair)).fit(texts[:24], LABELS * 12)
    assert bool(classifier.choices().demonstrations) == learns_in_context
    assert classifier.score(texts[24:], LABELS * 3) == (1 if learns_in_context else 0.5)


@pytest.mark.parametrize(
    ("method", "changes_predictions", "has_head"),
    # The direct method gives every text one label, as on a skewed file. A channel Prefix does not contain the text.
    [("auto", True, True), ("direct", False, False), ("channel", True, False)],
)
def test_adaptation_is_fixed_after_fit(method, changes_predictions, has_head, tiny_t5):
    classifier = Classifier(LABELS, tiny_t5, method).fit(sample_noise(30)[0])
    together = classifier.predict_log_proba(TEXTS)
    assert_allclose([classifier.predict_log_proba([text])[0] for text in TEXTS[:3]], together[:3], atol=2e-3)
    change = np.abs(together - Classifier(LABELS, tiny_t5, method).predict_log_proba(TEXTS)).max()
    assert (change > 1e-3) == changes_predictions
    assert classifier.choices().adapted_to == 30
    assert (classifier.get_loader().state.stacking.head is not None) == has_head


def test_adaptation_to_one_repeated_text_changes_nothing(tiny_t5):
    adapted = Classifier(LABELS, tiny_t5).fit(TEXTS[:1] * 40)
    assert_allclose(adapted.predict_proba(TEXTS), Classifier(LABELS, tiny_t5).predict_proba(TEXTS), atol=1e-5)


def test_fitted_state_does_not_depend_on_machine_speed(tiny_t5, monkeypatch):
    """A resumed job identifies its classifier by the hash of the state."""
    fix_reference_weights(monkeypatch)
    monkeypatch.setattr(tiny_t5, "tokens_per_call", 500)
    task, iter_batches = Task(LABELS).with_examples(*sample_noise(30)), batching.iter_batches
    calls, results = record_calls(monkeypatch, tiny_t5), []
    for seconds_per_batch in (1e-3, 1e3):
        readings = count()
        clock = map(seconds_per_batch.__mul__, readings).__next__
        monkeypatch.setattr(batching, "iter_batches", partial(iter_batches, clock=clock))
        calls.clear()
        results.append((hash_state(fit_predictor(tiny_t5, task).state), list(calls)))
        assert next(readings) > 1  # the batcher read this clock
    assert results[0] == results[1]


@pytest.mark.parametrize(("texts", "message"), [(["", " "], "nothing to fit"), (["素晴らしい"], "tokenizer knows")])
def test_fit_refuses_empty_or_unreadable_texts(texts, message, tiny_t5):
    with pytest.raises(InputError, match=message):
        Classifier(LABELS, tiny_t5).fit(texts)


def test_server_supports_zero_shot_adaptation_and_examples(tiny_directory, tiny_lm, tmp_path, monkeypatch, request):
    fix_reference_weights(monkeypatch, 0.1)
    server = MockServer("vllm", tiny_directory)
    request.addfinalizer(server.stop)
    served_lm = bothways.load(server.url)
    for fit_arguments in ((), (TEXTS[:4],), (TEXTS[:4], Y_TRUE[:4])):
        classifier = Classifier(LABELS, served_lm)
        (classifier.fit(*fit_arguments) if fit_arguments else classifier).save(tmp_path)
        local = Classifier.load(tmp_path, tiny_lm)
        assert_allclose(classifier.predict_proba(TEXTS[-2:]), local.predict_proba(TEXTS[-2:]), atol=2e-3)
    with pytest.raises(InputError, match="server"):
        Classifier.load(tmp_path)  # a file must not choose where texts are sent
    Classifier(LABELS, tiny_lm).fit(TEXTS, Y_TRUE).save(tmp_path)
    with pytest.raises(InputError, match="head on hidden states"):
        Classifier.load(tmp_path, served_lm).predict(TEXTS)
