"""The default classifier and the named encoders, on random models."""

import csv
import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import bothways
from bothways import Classifier, InputError, Task
from bothways.models import pretrained
from bothways.training.ensemble import select_ensemble
from tests import tiny

pytestmark = pytest.mark.usefixtures("tiny_ensemble")

LABELS = ["card", "film", "food", "shipping"]
ENGLISH = ["the film was good", "my card is bad", "It was terrible", "shipping took a day", "the food was great"]
RUSSIAN = ["хороший фильм", "плохая карта", "долгая доставка", "вкусная еда"]
TEXTS = [*ENGLISH, *RUSSIAN[:2], ""]


@pytest.fixture
def loaded_names(monkeypatch):
    """The models whose weights were read, in order."""
    names, read_model = [], pretrained.read_model
    monkeypatch.setattr(
        pretrained, "read_model", lambda source, *rest: names.append(source) or read_model(source, *rest)
    )
    return names


@pytest.fixture(params=["ensemble", "tiny_nli_directory", "tiny_embedding_directory"])
def model(request):
    return None if request.param == "ensemble" else str(request.getfixturevalue(request.param))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, True),
        ({"question": "topic", "descriptions": {"card": "payments"}, "correction": "content-free"}, True),
        ({"examples": [{"text": "a meal", "label": "food"}]}, True),
        ({"examples": [{"text": "a meal", "label": "food"}], "shots": 1}, False),
        ({"model": "google/flan-t5-base"}, False),
        ({"method": "channel"}, False),
        ({"tuning": "head"}, False),
        ({"template": "It was {label}."}, False),
        ({"template": "{title} {body}"}, False),
    ],
)
def test_ensemble_is_selected_unless_settings_need_a_language_model(settings, expected):
    task = Task(LABELS, **settings)
    assert (select_ensemble(task.to_config(), task.to_dataset()) is not None) == expected


def test_model_is_loaded_only_when_a_row_needs_it(tiny_ensemble, loaded_names):
    classifier = Classifier(LABELS)
    classifier.predict([""])
    assert loaded_names == []

    classifier.predict(RUSSIAN)
    assert loaded_names == [tiny_ensemble.multilingual_embedding.name, tiny_ensemble.multilingual_entailment.name]
    classifier.predict(ENGLISH)
    assert len(loaded_names) == len(set(loaded_names)) == 6


def test_confident_row_loads_no_later_model(tiny_ensemble, loaded_names, monkeypatch):
    monkeypatch.setitem(tiny_ensemble.stage_weights, "entailment", {"entailment": 1e4})
    Classifier(["film", "food"]).predict(ENGLISH)
    assert loaded_names == [tiny_ensemble.entailment.name]


@pytest.mark.parametrize(
    ("labels", "descriptions"),
    [
        (["еда", "фильм"], None),
        (["food", "film"], {"food": "еда", "film": "moving pictures that are shown in a cinema"}),
    ],
)
def test_labels_in_another_script_send_all_rows_to_the_multilingual_models(labels, descriptions):
    stages = Classifier(labels, descriptions=descriptions).fit(ENGLISH[:2], labels).choices().stages
    assert [stage["views"] for stage in stages] == [("multilingual embedding",), ("multilingual entailment",)]
    assert {stage["language"] for stage in stages} == {None}


@pytest.mark.parametrize("settings", [{}, {"multi_label": True}, {"none_of_these": True}])
def test_prediction_does_not_depend_on_other_rows_or_label_order(model, settings):
    texts = ENGLISH[:3] + RUSSIAN[:1] * (model is None)
    expected = Classifier(LABELS, model, **settings).predict_proba(texts)

    reordered = Classifier(LABELS[::-1], model, **settings)
    assert np.ptp(expected, axis=0).max() > 1e-4
    assert_allclose([reordered.predict_proba([text])[0] for text in texts], expected, atol=1e-4)


@pytest.mark.parametrize("examples", [ENGLISH[:4], RUSSIAN, [*ENGLISH[:2], *RUSSIAN[:2]]], ids=["en", "ru", "mixed"])
def test_head_learns_the_examples_in_any_language_and_other_rows_are_still_predicted(examples):
    texts = [f"{text} {suffix}" for text in examples for suffix in "123456"]
    classifier = Classifier(LABELS).fit(texts, np.repeat(LABELS, 6))

    assert classifier.predict(texts[::6]).tolist() == LABELS
    together = classifier.predict_proba([ENGLISH[4], RUSSIAN[3]])
    assert_allclose([classifier.predict_proba([text])[0] for text in (ENGLISH[4], RUSSIAN[3])], together, atol=1e-4)
    assert np.isfinite(together).all()


def test_labels_that_the_language_model_cannot_tell_apart_skip_its_stage():
    classifier = Classifier(["año", "ano"])
    assert ("direct",) in [stage["views"] for stage in Classifier(["film", "food"]).choices().stages]
    assert ("direct",) not in [stage["views"] for stage in classifier.choices().stages]
    assert np.isfinite(classifier.predict_proba(ENGLISH)).all()


@pytest.mark.filterwarnings("error::UserWarning")  # about truncation
def test_text_in_two_languages_is_pooled_over_its_chunks():
    classifier = Classifier(LABELS).fit(ENGLISH[:4], LABELS)
    assert np.isfinite(classifier.predict_proba(["the film was good. " * 80 + "хороший фильм. " * 9])).all()


def test_fit_skips_batches_of_examples_that_the_language_model_cannot_read():
    unreadable = ["ł" * 50 + str(number) for number in range(40)]
    classifier = Classifier(LABELS).fit([*ENGLISH[:4], *unreadable], [*LABELS, *["card"] * 40])
    assert classifier.choices().examples == 4


def test_yes_no_question_with_many_labels_does_not_shortlist_alphabetically():
    classifier = Classifier([*"abcdef", "no", "yes"], question="Is it late?")
    for text in ENGLISH[0], RUSSIAN[0]:
        assert "Is it late?" in [
            prompt.suffix.strip() for prompt in classifier.explain(text, "yes", leave_out=0).prompts
        ]


@pytest.mark.parametrize("labels", [["not film", "film"], ["other", "film", "food"], ["neutral", "good", "bad"]])
def test_named_embedding_model_can_predict_a_label_with_a_role(labels, tiny_embedding_directory):
    assert Classifier(labels, tiny_embedding_directory).predict(labels).tolist() == labels


def test_quantity_mentions_per_token_only_with_a_language_model(model):
    assert ("per token" in Classifier(LABELS, model, per_token=True).quantity) == (model is None)


def test_indices_as_labels_are_learned_from_the_examples_alone():
    assert Classifier().fit(ENGLISH[:2] * 2 + ["the film", "my card"], [0, 1] * 3).predict(ENGLISH[:2]).tolist() == [
        0,
        1,
    ]


@pytest.mark.parametrize("y", [None, LABELS], ids=["adapted", "supervised"])
def test_saved_classifier_gives_the_same_probabilities(model, y, tmp_path):
    classifier = Classifier(LABELS, model, none_of_these=True).fit(ENGLISH[:4], y)
    texts = TEXTS if model is None else ENGLISH
    classifier.save(tmp_path)

    loaded, expected = Classifier.load(tmp_path), classifier.predict_proba(texts)
    assert_allclose(loaded.predict_proba(texts), expected, atol=1e-5)
    assert_allclose(pickle.loads(pickle.dumps(classifier)).predict_proba(texts), expected, atol=1e-5)
    assert_allclose(clone(loaded).fit(ENGLISH[:4], y).predict_proba(texts), expected, atol=1e-4)


@pytest.mark.parametrize(("family", "pooling"), [("deberta-v2", None), ("bert", "mean_tokens")])
def test_saved_classifier_refuses_an_encoder_with_other_weights(family, pooling, tmp_path):
    first, second = (tiny.save_encoder(tmp_path / str(seed), family, pooling=pooling, seed=seed) for seed in (0, 1))
    Classifier(LABELS, first).save(tmp_path / "saved")
    with pytest.raises(InputError, match="gives other scores"):
        Classifier.load(tmp_path / "saved", second).predict(ENGLISH)


@pytest.mark.parametrize("settings", [{"method": "channel"}, {"prior": "model"}, {"shots": 2}, {"tuning": "head"}])
def test_encoder_refuses_settings_that_need_a_language_model(tiny_nli_directory, settings):
    with pytest.raises(InputError, match="is an NLI model"):
        Classifier(LABELS, tiny_nli_directory, **settings).fit(ENGLISH[:4], LABELS)


def test_cached_encoder_decoder_works_offline_without_modules_json(tmp_path, monkeypatch):
    repository, commit, tokenizer = tmp_path / "models--owner--bart", "a" * 40, tiny.build_bart_tokenizer()
    snapshot = repository / "snapshots" / commit
    tiny.build_encoder_decoder("bart", vocab_size=len(tokenizer)).model.save_pretrained(snapshot)  # as bart-base is
    tokenizer.save_pretrained(snapshot)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    assert Classifier(LABELS, "owner/bart", "direct").predict(ENGLISH[:1])[0] in LABELS


def test_embedding_model_with_unsupported_pooling_is_refused(tmp_path):
    with pytest.raises(InputError, match="mean or CLS pooling"):
        Classifier(LABELS, tiny.save_encoder(tmp_path, "bert", pooling="max_tokens")).predict(ENGLISH)


@pytest.mark.parametrize("settings", [{}, {"multi_label": True}, {"none_of_these": True}])
def test_explanation_matches_the_prediction(model, settings):
    classifier = Classifier(LABELS, model, **settings)
    for text in ENGLISH[:1] + RUSSIAN[:1] * (model is None):
        explanation = classifier.explain(text)
        assert_allclose(
            [explanation.probabilities[label] for label in LABELS], classifier.predict_proba([text])[0], atol=1e-5
        )
        assert sum(explanation.parts.values()) == pytest.approx(explanation.margin)
        assert len(explanation.omissions) == len(text.split())
        assert bool(explanation.directions) == (model is None and text in ENGLISH)


def test_explain_command_shows_the_hypotheses(run_cli, tmp_path):
    code, output, _ = run_cli("explain", ENGLISH[0], "--labels", "film,food", "--report", tmp_path / "a.html")
    assert code == 0
    assert all(
        "Hypothesis" in text and "This example is film." in text for text in (output, (tmp_path / "a.html").read_text())
    )


def test_classify_command_matches_python(run_cli, tmp_path):
    source, output = tmp_path / "in.jsonl", tmp_path / "out.csv"
    source.write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS[:-1]))
    options = "--labels", ",".join(LABELS), "--adapt", "--telling-words", 1, "--report", tmp_path / "report.html"

    assert run_cli("classify", source, "-o", output, *options, "--save", tmp_path / "saved")[0] == 0
    with output.open(encoding="utf-8-sig") as file:
        actual = [row["prediction"] for row in csv.DictReader(file)]
    assert actual == Classifier(LABELS).fit(TEXTS).predict(TEXTS[:-1]).tolist()
    assert actual == Classifier.load(tmp_path / "saved").predict(TEXTS[:-1]).tolist()
    assert "the default ensemble" in (tmp_path / "report.html").read_text()


def test_rows_with_their_own_labels_match_separate_classifiers():
    label_lists = [LABELS[:2], LABELS[1:]]
    predictions = Classifier().classify(ENGLISH[:2], labels=label_lists)
    for row, text, labels in zip(predictions.probabilities, ENGLISH, label_lists, strict=False):
        assert_allclose(row[row > 0], Classifier(labels).predict_proba([text])[0], atol=1e-4)


def test_compare_runs_the_classifier_that_each_task_gives(model, tiny_t5_directory, tmp_path, monkeypatch):
    (tmp_path / "google").mkdir()
    (tmp_path / "google" / "flan-t5-large").symlink_to(tiny_t5_directory)  # a directory takes precedence over the hub
    monkeypatch.chdir(tmp_path)
    texts = [f"{text} {number}" for number in range(10) for text in ENGLISH[:2]]

    comparison = bothways.compare(texts, ["film", "card"] * 10, model=model, corrections="none")
    assert {run.method for run in comparison.runs} >= ({"auto"} if model else {"auto", "direct", "channel"})
    assert comparison.default_run.task.model == model
    for run in (comparison.default_run, comparison.runs[-1]):
        probabilities = Classifier(task=run.task).predict_proba([texts[row] for row in comparison.reporting_rows])
        assert_allclose(probabilities.max(axis=1), run.test.confidence, atol=1e-4)


def test_only_the_ensemble_defaults_to_a_fast_dtype(tiny_nli_directory, tmp_path, monkeypatch):
    def get_dtypes(classifier):
        predictor = classifier.get_loader().load_predictor()
        encoders = [scorer.model for scorer in predictor.scorers.values() if hasattr(scorer, "model_kind")]
        return {model.revision.rpartition("/")[2] for model in [predictor.model, *encoders]}

    monkeypatch.setattr("bothways.training.loader.select_fast_dtype", lambda device: "bfloat16")
    Classifier(LABELS, dtype="float32").save(tmp_path)
    assert get_dtypes(Classifier(LABELS)) == {"bfloat16"}
    assert (
        get_dtypes(Classifier(LABELS, str(tiny_nli_directory))) == get_dtypes(Classifier.load(tmp_path)) == {"float32"}
    )
