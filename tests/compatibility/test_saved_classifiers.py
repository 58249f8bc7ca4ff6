"""A classifier that release 0.1.0 saved gives the answers that it gave then, whatever the defaults have become."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bothways
from bothways import Classifier
from tests.compatibility.answers import TINY_MODEL, TOLERANCE, VERSION_1, assert_close, collect_answers

CLASSIFIERS = VERSION_1 / "classifiers"


@pytest.fixture(scope="module")
def models(flan_t5, gpt2):
    return {"google/flan-t5-small": flan_t5, "openai-community/gpt2": gpt2, "tiny_model": bothways.load(TINY_MODEL)}


def read_fixture(name):
    return json.loads((CLASSIFIERS / name / "expected.json").read_bytes())


def assert_stored_answers(directory, name, models):
    fixture = read_fixture(name)
    classifier = Classifier.load(directory, models[fixture["model"]])
    assert_close(collect_answers(classifier, fixture["texts"], fixture["share_texts"]), fixture["answers"])


@pytest.mark.parametrize("name", sorted(directory.name for directory in CLASSIFIERS.iterdir()))
def test_saved_classifier_gives_stored_answers(name, models):
    assert_stored_answers(CLASSIFIERS / name, name, models)


@pytest.mark.parametrize("name", ["auto_chat", "fitted_with_selected_demonstrations", "tuning_head", "command_line"])
def test_saved_classifier_keeps_answers_when_saved_again(name, models, tmp_path):
    Classifier.load(CLASSIFIERS / name, models[read_fixture(name)["model"]]).save(tmp_path)
    assert_stored_answers(tmp_path, name, models)


@pytest.mark.parametrize("directory", sorted(VERSION_1.parent.glob("version_[23]/*")), ids=lambda path: path.name)
def test_later_version_gives_stored_answers(directory, models):
    """These are classifiers of version 1 that the code of a later version saved again."""
    assert json.loads((directory / "classifier.json").read_bytes())["version"] == int(directory.parent.name[-1])
    assert_stored_answers(directory, directory.name, models)


def test_saved_classifier_predicts_integer_classes(flan_t5):
    fixture = read_fixture("integer_classes")
    predicted = Classifier.load(CLASSIFIERS / "integer_classes", flan_t5).predict(fixture["texts"])
    assert predicted.tolist() == [label and int(label) for label in fixture["answers"]["labels"]]


@pytest.mark.parametrize(("name", "options"), [("command_line", []), ("auto_chat", ["--model", TINY_MODEL])])
def test_classify_command_gives_stored_answers(name, options, run_cli, tmp_path):
    fixture = read_fixture(name)
    input_path, expected = tmp_path / "input.json", fixture["answers"]
    input_path.write_text(json.dumps([{"id": index, "text": text} for index, text in enumerate(fixture["texts"])]))
    exit_code, stdout, stderr = run_cli("classify", input_path, "--classifier", CLASSIFIERS / name, "--json", *options)
    assert exit_code == 0, stderr
    rows = [json.loads(line) for line in stdout.splitlines()]
    assert [row["prediction"] or None for row in rows] == expected["labels"]
    probabilities = np.array([[row[f"p_{label}"] for label in expected["classes"]] for row in rows], dtype=float)
    assert_allclose(probabilities, np.exp(expected["log_probabilities"]), atol=TOLERANCE)
