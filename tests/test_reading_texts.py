"""No text or label that the model cannot read gets a silent guess, and a word that merely occurs does not decide."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bothways import Classifier, InputError, Task
from bothways.prompts.transliteration import transliterate_text
from tests import tiny

SENTIMENTS = ["negative", "positive"]
UNREADABLE_TEXTS = [
    "这个水壶漏水",
    "とても良い商品です",
    "배송이 너무 느려요",
    "המוצר שבור",
    "สินค้าดีมาก",
    "Ref 90210: 请给我退款",
]


def record_prompts(monkeypatch, lm, labels, text, **settings):
    requests = tiny.record_requests(monkeypatch, lm)
    Classifier(labels, lm, "direct", **settings).classify([text])
    assert lm.encoder.unknown_id not in {token for request in requests for side in request for token in side}
    return [tuple(map(lm.encoder.decode, request)) for request in requests]


@pytest.mark.parametrize("method", ["auto", "direct", "channel"])
def test_unknown_script_gets_note_and_no_prediction(flan_t5, method):
    predictions = Classifier(SENTIMENTS, flan_t5, method).classify([*UNREADABLE_TEXTS, "Fine."])
    assert predictions.labels[:-1] == [None] * len(UNREADABLE_TEXTS)
    assert all("tokenizer does not know" in note for note in predictions.notes[:-1])
    assert np.isnan(predictions.probabilities[:-1]).all()
    assert predictions.labels[-1] in SENTIMENTS


def test_partly_known_script_is_predicted_with_note_and_warning(flan_t5):
    with pytest.warns(UserWarning, match="1 of 2 texts have characters"):
        predictions = Classifier(SENTIMENTS, flan_t5).classify(["Чайник сломался через два дня.", "Très déçu, señor."])
    assert None not in predictions.labels
    assert [note.partition(":")[0] for note in predictions.notes] == ["partly read", ""]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Arrived 🙄", "Arrived (face with rolling eyes)"),
        ("👏🏿👏🏿👏🏿 well done", "(3 x clapping hands) well done"),
        ("❤️", "(red heart)"),
        ("From 🇳🇴", "From (Norway)"),
        ("x ≠ y", "x (not equal to) y"),
        ("Lódź mañana", "Lódz manana"),
        ("if (a < b) { return; }", "if (a < b) { return; }"),
    ],
)
def test_transliterate_text_names_symbols_and_folds_accents(flan_t5, text, expected):
    assert transliterate_text(text, flan_t5.encoder) == expected


@given(st.text())
def test_transliterate_text_keeps_text_of_byte_level_tokenizer(tiny_lm, text):
    assert transliterate_text(text, tiny_lm.encoder) == text


def test_emoji_scores_as_its_name(flan_t5):
    scores = Classifier(SENTIMENTS, flan_t5).predict_log_proba(["😀", "🤢", "(grinning face)", "(nauseated face)"])
    assert_allclose(scores[:2], scores[2:], atol=1e-4)
    assert scores[0, 1] > scores[1, 1]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["🚚 shipping", "💳 payment"], ["shipping", "payment"]),
        (["👍 food", "👎 food"], ["thumbs up food", "thumbs down food"]),
        (["🙂", "🙁"], ["slightly smiling face", "slightly frowning face"]),
        (["<18", ">=18"], ["less-than 18", ">=18"]),
    ],
)
def test_label_symbols_are_dropped_or_named(flan_t5, monkeypatch, labels, expected):
    prompts = record_prompts(monkeypatch, flan_t5, labels, "A text.")
    assert [suffix.removesuffix("</s>") for _, suffix in prompts] == expected


def test_demonstrations_and_descriptions_are_transliterated(flan_t5, monkeypatch):
    task = Task(SENTIMENTS, descriptions={"positive": "like 🙂"}, examples=[{"text": "🤢", "label": "negative"}])
    ((prefix, _), _) = record_prompts(monkeypatch, flan_t5, None, "A text.", task=task)
    assert "nauseated face" in prefix
    assert "like slightly smiling face" in prefix


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"labels": ["退款", "delivery"]}, "does not know the label '退款'"),
        ({"labels": SENTIMENTS, "question": "这是投诉吗"}, "`question`"),
        ({"labels": ["\u200b", "delivery"]}, "Label 1 of 2 is empty"),
        ({"labels": ["delivery", "\ufeff "]}, "Label 2 of 2 is empty"),
    ],
)
def test_unreadable_label_or_question_is_refused(flan_t5, settings, message):
    with pytest.raises(InputError, match=message):
        Classifier(model=flan_t5, **settings).predict(["A text."])


@pytest.mark.parametrize("model", ["tiny_lm", "tiny_t5"])
def test_text_without_words_gets_note_and_no_prediction(request, model):
    empty, punctuation = ["\u200b", "\ufeff", " \u2060\u00ad\t"], [".", "-", "...", "—", "?", "/", "_ _", "*"]
    classifier = Classifier(SENTIMENTS, request.getfixturevalue(model))
    predictions = classifier.classify([*empty, *punctuation])
    assert set(predictions.labels) == {None}
    reasons = ["the text is empty"] * len(empty) + ["the text has only punctuation"] * len(punctuation)
    assert predictions.notes == [f"not classified: {reason}" for reason in reasons]
    assert None not in classifier.classify([":(", "5", "a.", "$$$"]).labels


@pytest.mark.parametrize("label_count", [3, 80])
def test_label_word_in_text_has_no_weight_of_its_own(tiny_t5, label_count):
    labels = ["no", "yes", "other", *(f"topic number {index}" for index in range(label_count - 3))]
    stages = Classifier(labels, tiny_t5).choices().stages
    assert ("spelling" in stages[0]["views"]) == (label_count == 80)
    assert {stage["weights"].get("spelling", 0) for stage in stages if "direct" in stage["weights"]} == {0}


def test_label_word_in_text_does_not_override_model(tiny_lm):
    def score(context, continuation):
        return 1.0 * ("yes" in continuation and "unhappy" in context)

    classifier = Classifier(["no", "yes"], tiny.build_scripted_model(tiny_lm, score))
    probabilities = classifier.predict_proba(["unhappy: no parcel, no reply", "unhappy: a parcel, a reply"])
    assert_array_equal(probabilities.argmax(axis=1), [1, 1])
    assert_allclose(probabilities[0], probabilities[1])


def test_multiple_labels_are_in_order_of_labels(tiny_lm):
    labels, texts = ["service", "ambience", "food"], ["The food.", "It was great.", "New York City", "Bad."]
    classifier = Classifier(labels, tiny_lm, multi_label=True, min_probability=1e-9)
    predictions = classifier.classify(texts)
    by_probability = classifier.classes_[np.argsort(-predictions.probabilities[0])].tolist()
    assert labels != by_probability
    assert predictions.labels == ["service|ambience|food"] * len(texts)
    assert classifier.predict(texts).tolist() == [labels] * len(texts)
