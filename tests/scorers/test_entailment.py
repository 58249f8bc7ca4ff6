import numpy as np
import pytest
from numpy.testing import assert_allclose
from transformers import pipeline

from bothways import Classifier, InputError, Task
from bothways.config.config import Config
from bothways.models.classifier_loading import load_model
from bothways.models.encoder_model import EncoderModel
from bothways.models.tokenization import TextEncoder
from bothways.scorers.entailment import EntailmentSpec
from bothways.scorers.label_roles import LabelRole, detect_label_roles
from tests import tiny
from tests.predictors import build_context, build_records

TEXTS = ["the film was good", "my card is bad [SEP] or not"]


def build_scripted_model(log_odds):
    """Return a model that gives each hypothesis the log-odds in `log_odds`, and fails on any other."""
    encoder = TextEncoder(tiny.build_bart_tokenizer(), causal=False)

    def run(inputs):
        hypotheses = (encoder.decode(token for token in ids if token not in encoder.control_ids) for _, ids in inputs)
        return np.array([[log_odds[hypothesis], 0] for hypothesis in hypotheses], dtype=np.float32)

    sizes = {"context_length": 256, "tokens_per_call": 1024}
    return EncoderModel(run, lambda: encoder, name="scripted", revision=None, entailment_index=0, **sizes)


def score_text(log_odds, labels, **settings):
    scorer = EntailmentSpec().build(build_context(build_scripted_model(log_odds), Config(labels, **settings)))
    return scorer.score(build_records(["A text"]), [None]).logits[0]


@pytest.mark.parametrize("family", ["deberta-v2", "bert"])
def test_log_odds_match_the_classification_pipeline_of_transformers(family, tmp_path):
    directory, labels = tiny.save_encoder(tmp_path, family), ["film", "food", "shipping"]
    scorer = EntailmentSpec().build(build_context(load_model(directory, device="cpu", dtype="float32"), Config(labels)))

    classify = pipeline("text-classification", str(directory), device="cpu", top_k=None)
    results = classify([{"text": TEXTS[0], "text_pair": f"This example is {label}."} for label in labels])
    probabilities = np.array([row["score"] for result in results for row in result if row["label"] == "entailment"])
    actual = scorer.score(build_records(TEXTS[:1]), [None]).logits[0]
    assert_allclose(actual, np.log(probabilities / (1 - probabilities)), atol=1e-3)


def test_special_token_in_a_text_stays_text(tiny_nli_directory, monkeypatch):
    model, inputs = load_model(tiny_nli_directory, device=None, dtype="float32"), []
    recording = model.wrap_run(lambda run: lambda batch: inputs.extend(batch) or run(batch))

    Classifier(["film", "food"], recording).predict(TEXTS[1:])
    assert [first.count(model.encoder.closing_ids[0]) for first, _ in inputs] == [1, 1]


@pytest.mark.parametrize(
    ("labels", "settings", "expected"),
    [
        (["spam", "not spam"], {}, ["not spam"]),
        (["Toxic", "non-toxic"], {}, ["non-toxic"]),
        (["relevant", "nonrelevant", "nonsense"], {}, ["nonrelevant"]),
        (["a bug", "not working"], {}, []),
        (["billing", "Other", "none_of_the_above", "N/A"], {}, ["Other", "none_of_the_above", "N/A"]),
        (["football", "other sports", "otherworldly"], {}, ["other sports"]),
        (["football", "other sports"], {"descriptions": {"other sports": "tennis or golf"}}, []),
        (["billing", "other"], {"words": {"other": "job applications"}}, []),
        (["other", "unknown"], {}, []),
        (["yes", "no"], {"question": "Is it late?"}, ["no"]),
        (["yes", "no"], {}, []),
    ],
)
def test_complement_labels_are_detected(labels, settings, expected):
    roles = detect_label_roles(Config(labels, **settings))
    assert [label for label, role in zip(labels, roles, strict=True) if role is LabelRole.COMPLEMENT] == expected


@pytest.mark.parametrize(
    ("labels", "settings", "log_odds", "expected"),
    [
        (["spam", "not spam"], {}, {"This example is spam.": -8}, "not spam"),
        (["spam", "not spam"], {}, {"This example is spam.": -3}, "spam"),
        (["no", "yes"], {"question": "Is it late?"}, {"Is it late?": -8}, "no"),
        (["no", "yes"], {"question": "Is it late?"}, {"Is it late?": 1}, "yes"),
        (["a", "b", "other"], {}, {"This example is a.": -4, "This example is b.": -6}, "other"),
        (["a", "b", "other"], {}, {"This example is a.": 2, "This example is b.": -6}, "a"),
        (["card", "lost card"], {}, {"This example is card.": 8, "This example is lost card.": 3}, "lost card"),
        (["card", "lost card"], {}, {"This example is card.": 2, "This example is lost card.": -3}, "card"),
        (["bad", "very bad"], {}, {"This example is somewhat bad.": 1, "This example is extremely bad.": 0.5}, "bad"),
        (["a", "b"], {"question": "topic"}, {"The topic is a.": 0, "The topic is b.": 1}, "b"),
        (["a", "b"], {"question": "How was it?"}, {"How was it? a.": 0, "How was it? b.": 1}, "b"),
        (["a", "b"], {"template": "It was {label}!"}, {"It was a!": 0, "It was b!": 1}, "b"),
        (["a", "b"], {"verbalizers": {"a": ["X", "Y"], "b": "Z"}}, {"X": -9, "Y": 2, "Z": 1}, "a"),
        (["a", "b"], {"descriptions": {"a": "ants."}}, {"This text is about ants.": 1, "This example is b.": 0}, "a"),
    ],
)
def test_label_wins_by_its_hypothesis_and_role(labels, settings, log_odds, expected):
    assert labels[score_text(log_odds, labels, **settings).argmax()] == expected


@pytest.mark.parametrize("log_odds", [(3, 3, -8, -8), (1, 1, 1, -9)], ids=["first round", "second round"])
def test_multi_label_catch_all_is_verified_against_the_top_labels(log_odds):
    model = build_scripted_model(
        {f"This example is {name}.": value for name, value in zip("abcd", log_odds, strict=True)}
    )
    classifier = Classifier([*"abcd", "other"], model, multi_label=True)

    assert "other" not in classifier.predict(["A text"])[0]
    explanation = classifier.explain("A text", "other")
    expected = [explanation.probabilities["other"]] * 2  # the model ignores the text
    assert_allclose([omission.probability for omission in explanation.omissions], expected)


def test_max_prompt_tokens_limits_a_premise_with_its_hypothesis(tiny_nli_directory):
    model, inputs = load_model(tiny_nli_directory, device=None, dtype="float32"), []
    recording = model.wrap_run(lambda run: lambda batch: inputs.extend(batch) or run(batch))

    Classifier(model=recording, task=Task(["film", "food"], max_prompt_tokens=48)).predict(["the film was good. " * 20])
    assert 24 < max(len(first) + len(second) for first, second in inputs) <= 48


def test_long_text_is_read_in_chunks_or_truncated(tiny_nli_directory):
    text = "the film was good. " * 100
    chunked, truncated = (
        Classifier(["film", "food"], tiny_nli_directory, overflow=overflow) for overflow in ("auto", "shorten")
    )

    assert "pieces" in chunked.classify([text]).notes[0]
    with pytest.warns(UserWarning, match="too long"):
        assert "shortened" in truncated.classify([text]).notes[0]
    assert 10 < len(truncated.explain(text, leave_out=2).words) < 128


def test_label_that_fills_the_context_is_refused(tiny_nli_directory):
    with pytest.raises(InputError, match="the longest label"):
        Classifier(["a", "b"], tiny_nli_directory, descriptions={"a": "x y " * 200}).predict(TEXTS)
