"""The classifiers and the survey that release 0.2.0 stored open whole, and give the answers that they gave then."""

import json
from pathlib import Path

import pytest

from bothways import Classifier, classify_file
from tests.compatibility.answers import TINY_MODEL, VERSION_4, assert_close, collect_answers

DIRECTORIES = sorted((VERSION_4 / "classifiers").iterdir())


@pytest.fixture(autouse=True)
def enter_fixture_directory(monkeypatch):
    monkeypatch.chdir(VERSION_4)  # the stored paths of the scorers' models are relative to it


def read_json(*parts):
    return json.loads(Path(*parts).read_bytes())


def read_document(directory):
    """Return the document of a saved classifier without its model's path, which is absolute."""
    document = read_json(directory, "classifier.json")
    del document["model"]["name"]
    return document


@pytest.mark.parametrize("directory", DIRECTORIES, ids=lambda path: path.name)
def test_saved_classifier_keeps_every_entry_and_gives_stored_answers(directory, tmp_path):
    fixture = read_json(directory, "expected.json")
    classifier = Classifier.load(directory, fixture["model"])
    assert_close(collect_answers(classifier, fixture["texts"], fixture["share_texts"]), fixture["answers"])
    classifier.save(tmp_path)
    assert read_document(tmp_path) == read_document(directory)  # which includes the hash of the weights


@pytest.mark.parametrize("source", ["survey", "tasks/survey.toml"])
def test_survey_gives_stored_rows_and_title(source, tmp_path):
    classifier = Classifier(model=str(TINY_MODEL), task=source)
    classify_file(classifier, "tasks/input.csv", tmp_path / "out.json", save=tmp_path / "saved")
    assert_close(read_json(tmp_path, "out.json"), read_json("tasks/survey.json"))
    assert read_json(tmp_path, "saved", "classifier.json") == read_json("survey/classifier.json")
