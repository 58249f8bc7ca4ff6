import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from bothways import Classifier, InputError, Task
from tests import tiny
from tests.tiny import build_scripted_model

LABELS = ["negative", "positive"]
TEXTS = ["the film was good", "the food was bad", "It was", "shipping took a day in New York City"]
TEMPLATE = "It was {label}."
METHODS = ["direct", "channel", "auto"]


def score_direct(lm, texts, words):
    return np.array([lm.logprob([(text, f" It was {word}.") for word in words]) for text in texts])


def score_channel(lm, texts, words):
    return np.array([lm.logprob([(f"It was {word}.", f" {text}") for word in words]) for text in texts])


def score_prior(lm, words):
    return lm.logprob([("", f"It was {word}.") for word in words])


def assert_log_scores(classifier, log_scores, texts=TEXTS):
    expected = log_scores - logsumexp(log_scores, axis=1, keepdims=True)
    assert_allclose(classifier.predict_log_proba(texts), expected, rtol=0, atol=1e-3)


def test_direct_is_likelihood_of_verbalizer(tiny_lm):
    classifier = Classifier(LABELS, tiny_lm, "direct", template=TEMPLATE)
    assert_log_scores(classifier, score_direct(tiny_lm, TEXTS, LABELS))
    assert classifier.quantity == "P(Suffix = label | Prefix = text), normalised over the labels"


@pytest.mark.parametrize("prior", ["uniform", "model", [1, 9], {"positive": 0.9, "Negative": 0.1}])
def test_channel_is_posterior_under_prior(tiny_lm, prior):
    log_prior = (
        {"uniform": 0, "model": score_prior(tiny_lm, LABELS)}[prior] if isinstance(prior, str) else np.log([1, 9])
    )
    classifier = Classifier(LABELS, tiny_lm, "channel", template=TEMPLATE, prior=prior)
    assert_log_scores(classifier, score_channel(tiny_lm, TEXTS, LABELS) + log_prior)
    assert classifier.quantity.startswith("P(Prefix = label | Suffix = text")


@pytest.mark.parametrize(
    "change", [{"per_token": True}, {"correction": "template"}, {"template": ["A {label}.", "{label}!"]}]
)
def test_modified_channel_score_is_not_called_posterior(tiny_lm, change):
    assert Classifier(LABELS, tiny_lm, "channel", **change).quantity.startswith("P(Suffix = text | Prefix = label)")


def test_verbalizers_sum_as_suffixes_and_mix_as_prefixes(tiny_lm):
    words = ["bad", "terrible", "great"]
    options = {"template": TEMPLATE, "words": {"negative": words[:2], "positive": "great"}}

    def pool_verbalizers(scores):
        return np.column_stack([logsumexp(scores[:, :2], axis=1), scores[:, 2]])

    likelihoods = score_channel(tiny_lm, TEXTS, words)
    assert_log_scores(
        Classifier(LABELS, tiny_lm, "direct", **options), pool_verbalizers(score_direct(tiny_lm, TEXTS, words))
    )
    assert_log_scores(Classifier(LABELS, tiny_lm, "channel", **options), pool_verbalizers(likelihoods) - np.log([2, 1]))
    joint = likelihoods + score_prior(tiny_lm, words)
    assert_log_scores(Classifier(LABELS, tiny_lm, "channel", prior="model", **options), pool_verbalizers(joint))


def test_templates_are_averaged(tiny_lm):
    templates = [TEMPLATE, "Review: {text}\nLabel: {label}"]
    members = [Classifier(LABELS, tiny_lm, "direct", template=text).predict_log_proba(TEXTS) for text in templates]
    assert_log_scores(Classifier(LABELS, tiny_lm, "direct", template=templates), np.mean(members, axis=0))


def test_per_token_averages_from_first_differing_token(tiny_lm):
    labels = ["good", "quite unspeakable"]
    token_scores = tiny_lm.score(tiny_lm.requests([(f"{TEXTS[0]} It was", f" {label}.") for label in labels]))
    for per_token, reduce in ((None, np.sum), (True, np.mean)):
        classifier = Classifier(labels, tiny_lm, "direct", template=TEMPLATE, per_token=per_token)
        assert_log_scores(classifier, np.array([list(map(reduce, token_scores))]), TEXTS[:1])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("model", ["tiny_lm", "tiny_chat_lm", "tiny_t5", "tiny_bart"])
def test_prediction_does_not_depend_on_other_rows(method, model, request):
    classifier = Classifier(LABELS, request.getfixturevalue(model), method)
    together = classifier.predict_log_proba(TEXTS)
    assert_allclose([classifier.predict_log_proba([text])[0] for text in TEXTS], together, atol=2e-3)
    skewed = [f"{TEXTS[0]} {index}" for index in range(30)] + TEXTS[::-1]
    assert_allclose(classifier.predict_log_proba(skewed)[:-5:-1], together, atol=2e-3)


def test_very_low_scores_do_not_underflow(tiny_lm):
    lm = build_scripted_model(tiny_lm, lambda context, _: -900 - np.log(3) * ("negative" in context))
    assert_allclose(Classifier(LABELS, lm, "channel").predict_proba(["x"]), [[0.25, 0.75]])


@pytest.mark.parametrize("labels", [["spam", "ham", "eggs"], [12, 1, 3], np.array([True, False])])
def test_classes_columns_and_predictions_align(tiny_lm, labels):
    lm = build_scripted_model(tiny_lm, lambda context, suffix: 0.0 if f"It was{suffix}." in context else -5.0)
    weights = np.arange(1, len(labels) + 1)
    classifier = Classifier(labels, lm, "channel", template=TEMPLATE, prior=weights)
    texts = [str(label) for label in labels]
    assert classifier.classes_.tolist() == sorted(labels)
    assert classifier.predict(texts).tolist() == list(labels)
    assert classifier.classes_[classifier.predict_proba(texts).argmax(axis=1)].tolist() == list(labels)
    assert_allclose(classifier.predict_proba(["neither"])[0], weights[np.argsort(labels)] / weights.sum())


def test_chat_prompt_does_not_depend_on_label_order(tiny_chat_lm):
    first, second = (Classifier(labels, tiny_chat_lm).predict_proba(TEXTS) for labels in (LABELS, LABELS[::-1]))
    assert_allclose(first, second)


def test_empty_text_keeps_row_and_gets_note(tiny_lm):
    classifier = Classifier(LABELS, tiny_lm)
    texts = ["", "N/A", " \n", None, "null", float("nan"), pd.NA, "None", "nan"]
    result = classifier.classify(texts)
    is_empty = [True, False, True, True, False, True, True, False, False]
    assert [label is None for label in classifier.predict(texts)] == is_empty
    assert np.isnan(result.probabilities).all(axis=1).tolist() == is_empty
    assert ["empty" in note for note in result.notes] == is_empty
    assert classifier.predict([]).shape == (0,)
    assert classifier.predict_proba([]).shape == (0, 2)


def test_line_ends_accents_and_outer_spaces_are_normalized(tiny_lm):
    first, second = Classifier(LABELS, tiny_lm).predict_log_proba(["caf\u00e9\nopen", " cafe\u0301\r\nopen\t"])
    assert_allclose(first, second, atol=1e-4)


def test_unreadable_text_gets_note_and_no_prediction():
    result = Classifier(
        LABELS, tiny.build_language_model(tiny.build_sentencepiece_tokenizer(), max_position_embeddings=256)
    ).classify(["очень хороший фильм", "the café was good", "素晴らしい映画"])
    assert [label is None for label in result.labels] == [True, False, True]
    assert "tokenizer does not know" in result.notes[0]


def test_multi_column_rows_are_accepted_in_every_container(tiny_lm):
    classifier = Classifier(LABELS, tiny_lm, "direct", template="{premise} So {hypothesis}? It was {label}.")
    frame = pd.DataFrame({"id": [7], "hypothesis": ["it ships"], "premise": ["It is a ship."]})
    for rows in (frame, frame.to_dict("records"), [("It is a ship.", "it ships")]):
        assert_log_scores(classifier, score_direct(tiny_lm, ["It is a ship. So it ships?"], LABELS), rows)
    with pytest.raises(InputError, match="'premise', 'hypothesis', but a row has 1"):
        classifier.predict(["only one"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no labels"),
        ({"labels": []}, "no labels"),
        ({"labels": ["spam"]}, "only one label"),
        ({"labels": ["a", " "]}, "Label 2 of 2 is empty"),
        ({"labels": ["a", "b", "a "]}, "'a' is repeated"),
        ({"labels": "a,b"}, "one string"),
        ({"labels": {"a": "first", "b": "second"}}, "as `descriptions`"),
        ({"labels": ["a_b", "a b"]}, "both read 'a b'"),
        ({"labels": range(10_001)}, "limit is 10,000"),
        ({"labels": LABELS, "method": "noisy"}, "`method` cannot be 'noisy'"),
        ({"labels": LABELS, "prior": [1, 2, 3]}, "2 labels, but `prior` has 3"),
        ({"labels": LABELS, "prior": [1, -2]}, "`prior` cannot be -2"),
        ({"labels": LABELS, "prior": {"negative": 1}}, "leaves out 'positive'"),
        ({"labels": LABELS, "words": {"neutral": "okay"}}, "Unknown labels in `words`: 'neutral'"),
        ({"labels": LABELS, "template": "It was {}."}, "needs a name in braces"),
        ({"labels": LABELS, "shots": 4}, "the 0 labelled examples"),
        ({"labels": LABELS, "correction": "batch"}, "needs texts"),
    ],
)
def test_invalid_setting_is_reported_before_model_loads(options, message):
    with pytest.raises(InputError, match=message):
        Classifier(model="/no/such/model", **options).predict(TEXTS)


def test_single_string_is_refused(tiny_lm):
    with pytest.raises(InputError, match="Put it in a list"):
        Classifier(LABELS, tiny_lm).predict("a text")


def test_changed_parameter_takes_effect(tiny_lm):
    classifier = Classifier(LABELS, tiny_lm, "direct", template=TEMPLATE)
    classifier.predict(TEXTS)
    assert_log_scores(classifier.set_params(method="channel"), score_channel(tiny_lm, TEXTS, LABELS))
    classifier.words = ["bad", "good"]
    assert_log_scores(classifier, score_channel(tiny_lm, TEXTS, ["bad", "good"]))


def test_parameters_override_task(tiny_lm, tiny_directory, tmp_path):
    task = Task(LABELS[::-1], template=TEMPLATE, method="direct", model=str(tiny_directory))
    (tmp_path / "task.toml").write_text(task.to_toml())
    assert_log_scores(Classifier(task=tmp_path / "task.toml"), score_direct(tiny_lm, TEXTS, LABELS))
    assert_log_scores(Classifier(task=task, method="channel"), score_channel(tiny_lm, TEXTS, LABELS))


def test_cross_validation_matches_manual_fit(tiny_lm):
    classifier = Classifier(model=tiny_lm, method="channel")
    assert clone(classifier).model is tiny_lm
    texts, labels = pd.Series(TEXTS), np.array([7, 3, 7, 3])
    expected = clone(classifier).fit(texts[2:], labels[2:]).predict(texts[:2])
    assert cross_val_score(classifier, texts, labels, cv=2)[0] == np.mean(expected == labels[:2])


def test_inferred_labels_ignore_case_and_spaces(tiny_lm):
    assert Classifier(model=tiny_lm).fit(TEXTS, ["up", "Up ", "down", "DOWN"]).classes_.tolist() == ["down", "up"]


def test_fitted_classifier_can_be_deep_copied(tiny_directory):
    fitted = Classifier(LABELS, tiny_directory).fit(TEXTS[:2], LABELS)
    assert_allclose(copy.deepcopy(fitted).predict_log_proba(TEXTS), fitted.predict_log_proba(TEXTS), atol=1e-4)


def test_empty_input_gives_no_predictions_and_no_accuracy(tiny_lm):
    classifier = Classifier(LABELS, tiny_lm, "direct")
    assert classifier.predict_proba([]).shape == (0, len(LABELS))
    with pytest.raises(InputError, match="there is no accuracy"):
        classifier.score([], [])


def test_common_api_mistakes_are_explained(tiny_lm):
    with pytest.raises(TypeError, match=r"^Classifier\(\) got an unexpected keyword argument 'modle'"):
        Classifier(LABELS, modle=tiny_lm)
    for requests in ([("It was", " great.")], ("It was", " great.")):
        with pytest.raises(InputError, match=r"call lm\.logprob"):
            tiny_lm.score(requests)
    with pytest.warns(UserWarning, match="'biling', which is similar to 'billing'"):
        Classifier(model=tiny_lm, method="direct", shots=0).fit(list("abc"), ["billing", "billing", "biling"])


@pytest.mark.parametrize(
    ("y_true", "message"),
    [(["positive", "d"], "Unknown labels in the examples: 'd'"), (["positive"], "2 example texts but 1 labels")],
)
def test_fit_refuses_invalid_targets(y_true, message, tiny_lm):
    with pytest.raises(InputError, match=message):
        Classifier(LABELS, tiny_lm).fit(TEXTS[:2], y_true)
