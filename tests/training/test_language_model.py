"""`language_model` replaces one model of the default ensemble."""

import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import bothways
from bothways import Classifier, InputError
from tests import tiny
from tests.models.remote.conftest import serve  # noqa: F401 (a fixture)

pytestmark = pytest.mark.usefixtures("tiny_ensemble")

LABELS = ["card", "film", "neutral", "shipping"]
TEXTS = ["the film was good", "my card is bad", "хороший фильм"]


def test_language_model_is_the_last_stage_in_every_language(tiny_directory, tiny_lm):
    default, classifier = Classifier(LABELS), Classifier(LABELS, language_model=str(tiny_directory))
    *stages, last = classifier.choices().stages
    assert (stages, last["views"], last["language"]) == (default.choices().stages, ("direct",), None)
    assert classifier.get_loader().load_predictor().model.name == tiny_lm.name
    assert (abs(classifier.predict_proba(TEXTS) - default.predict_proba(TEXTS)).max(axis=1) > 1e-5).all()


def test_language_model_is_not_asked_about_sure_rows(tiny_directory, monkeypatch):
    classifier = Classifier(LABELS, language_model=str(tiny_directory))
    predictor = classifier.get_loader().load_predictor()
    *stages, last = predictor.state.stages
    requests = tiny.record_requests(monkeypatch, predictor.lm)
    predictor.replace(stages=(*stages, last._replace(early_exit_threshold=0.25))).predict({"text": t} for t in TEXTS)
    assert last.early_exit_threshold
    assert not requests
    classifier.predict(TEXTS)
    assert requests


def test_saved_classifier_and_its_clone_keep_the_language_model(tiny_directory, tmp_path):
    classifier = Classifier(LABELS, language_model=str(tiny_directory))
    classifier.save(tmp_path)
    for restored in (Classifier.load(tmp_path), clone(Classifier.load(tmp_path))):
        assert_allclose(restored.predict_proba(TEXTS), classifier.predict_proba(TEXTS), atol=1e-4)


def test_server_is_used_only_where_the_caller_names_it(serve, tiny_directory, tmp_path, run_cli):  # noqa: F811
    url = serve().url
    classifier = Classifier(LABELS, language_model=url, dtype="float32")
    expected = Classifier(LABELS, language_model=str(tiny_directory), dtype="float32").predict_proba(TEXTS)
    assert_allclose(classifier.predict_proba(TEXTS), expected, atol=1e-3)
    classifier.save(tmp_path)
    command = "classify", "--text", TEXTS[0], "--classifier", tmp_path
    assert (run_cli(*command)[0], run_cli(*command, "--language-model", url)[0]) == (2, 0)


def test_saved_ensemble_with_a_server_keeps_its_dtype(serve, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr("bothways.training.loader.select_fast_dtype", lambda device: "bfloat16")
    url = serve().url
    classifier = Classifier(LABELS, language_model=url, dtype="float32")
    classifier.save(tmp_path / "first")
    Classifier.load(tmp_path / "first", url).save(tmp_path / "second")
    restored = Classifier.load(tmp_path / "second", url)
    for actual in (restored, clone(restored)):
        assert actual.get_loader().load_arguments.dtype == "float32"
        assert_allclose(actual.predict_proba(TEXTS), classifier.predict_proba(TEXTS), atol=1e-4)
    assert Classifier.load(tmp_path / "second", url, dtype="bfloat16").get_loader().load_arguments.dtype == "bfloat16"


def test_compare_runs_the_ensemble_with_its_language_model(tiny_directory, tmp_path):
    texts = [f"{text} {index}" for index in range(4) for text in TEXTS[:2]]
    comparison = bothways.compare(texts, ["film", "card"] * 4, language_model=str(tiny_directory), corrections="none")
    assert comparison.model == f"the default ensemble and {tiny_directory}"
    for run in (comparison.runs[0], comparison.runs[-1]):
        (tmp_path / "task.toml").write_text(run.task.to_toml())
        probabilities = Classifier(task=tmp_path / "task.toml").predict_proba(
            [texts[row] for row in comparison.reporting_rows]
        )
        assert_allclose(probabilities.max(axis=1), run.test.confidence, atol=1e-4)


def test_language_model_runs_alone_where_no_ensemble_can(tiny_directory, tiny_lm):
    actual = Classifier(LABELS, method="channel", language_model=str(tiny_directory)).predict_proba(TEXTS)
    assert_allclose(actual, Classifier(LABELS, tiny_lm, "channel").predict_proba(TEXTS), atol=1e-4)


def test_model_conflicts_with_language_model_unless_it_overrides_a_task(tiny_directory):
    with pytest.raises(InputError, match="Leave out one"):
        Classifier(LABELS, "a", language_model="b").predict(TEXTS)
    task = bothways.Task(LABELS, language_model="absent")
    assert len(Classifier(model=tiny_directory, task=task).predict(TEXTS)) == len(TEXTS)
