"""Corrupting one field of classifier.json gives InputError or the same predictions, and never another exception."""

import json
import random
import shutil
from copy import deepcopy
from fnmatch import fnmatch
from functools import reduce
from operator import getitem

import numpy as np
import pytest

import bothways
from bothways import Classifier, InputError
from tests.compatibility.answers import TINY_MODEL, VERSION_1

SAMPLE_SIZE = 80  # corruptions per document
TEXTS = ["Where is my parcel?", "I was charged twice."]
REPLACEMENTS = [None, True, 1.5, "unknown", [["unknown"]], {"unknown": {}}]
# These corruptions give a valid document of another classifier, so no schema can detect them.
OTHER_DEMONSTRATIONS = ["*demonstrations: shorter", "*demonstrations: longer"]
UNDETECTABLE = {
    1: [
        *OTHER_DEMONSTRATIONS,
        *("task.examples: shorter", "task.examples: longer", "task.examples.?: without label"),
        *("task.examples.?: renamed label", "task: without *"),  # version 1 omits the settings that have default values
    ],
    4: [
        *OTHER_DEMONSTRATIONS,
        "scorers.*.demonstrations: to NoneType",
        *("config.question: to str", "config.language_model: to str"),
        "config.content_free: shorter",
        "config.content_free: longer",
    ],
}


@pytest.fixture(scope="module")
def lm():
    return bothways.load(TINY_MODEL)


def get_json_type(value):
    return float if type(value) is int else type(value)


def iter_corruptions(value, path=()):
    """Yield (name, path, new value) for `value` and for everything within it."""
    for replacement in REPLACEMENTS:
        if get_json_type(replacement) is not get_json_type(value):
            yield f"to {type(replacement).__name__}", path, replacement
    if isinstance(value, dict):
        for key, child in value.items():
            others = {name: entry for name, entry in value.items() if name != key}
            yield f"without {key}", path, others
            yield f"renamed {key}", path, others | {"unknown": child}
            yield from iter_corruptions(child, (*path, key))
    elif isinstance(value, list) and value:
        yield "shorter", path, value[:-1]
        yield "longer", path, value + value[-1:]
        for index in sorted({0, len(value) - 1}):
            yield from iter_corruptions(value[index], (*path, index))
    elif isinstance(value, str) and {"views", "scorers"}.intersection(path) and "demonstrations" not in path:
        yield "to unknown scorer", path, "unknown"


def replace_value(document, path, value):
    root = {"document": deepcopy(document)}
    *parents, key = "document", *path
    reduce(getitem, parents, root)[key] = value
    return root["document"]


def load_and_predict(directory, lm):
    classifier = Classifier.load(directory, lm)
    assert classifier.quantity
    assert str(classifier.choices())
    predictions = classifier.classify(TEXTS)
    return predictions.labels, predictions.log_probabilities


@pytest.mark.parametrize("version", [1, 4])
@pytest.mark.parametrize(
    "name",
    [
        *("fitted_with_selected_demonstrations", "demonstrations_ensemble", "correction_template"),
        *("multi_label_chat", "precision_unreachable", "tuning_prompt_direct"),
    ],
)
def test_corrupt_field_is_refused_or_harmless(name, version, lm, tmp_path):
    directory = shutil.copytree(VERSION_1 / "classifiers" / name, tmp_path / name)
    if version == 4:
        Classifier.load(directory, lm).save(directory)
    document = json.loads((directory / "classifier.json").read_bytes())
    assert document["version"] == version
    expected_labels, expected_scores = load_and_predict(directory, lm)
    corruptions, failures = list(iter_corruptions(document)), []
    for corruption, path, value in random.Random(name).sample(corruptions, min(SAMPLE_SIZE, len(corruptions))):
        description = f"{'.'.join(map(str, path))}: {corruption}"
        (directory / "classifier.json").write_text(json.dumps(replace_value(document, path, value)))
        try:
            labels, scores = load_and_predict(directory, lm)
        except InputError:
            continue
        except Exception as error:
            failures.append(f"{description} raises {error!r}")
            continue
        is_same = labels == expected_labels and np.allclose(scores, expected_scores, atol=1e-4)
        if not (is_same or any(fnmatch(description, pattern) for pattern in UNDETECTABLE[version])):
            failures.append(description)
    assert not failures, "\n".join(sorted(failures))


@pytest.mark.parametrize(("field", "value"), [("wanted", 1), ("right", 10**6)])
def test_impossible_precision_threshold_is_refused(field, value, tmp_path):
    """With a target precision of 1, the search for the number of examples that would show it never ends."""
    path = shutil.copytree(VERSION_1 / "classifiers" / "precision_unreachable", tmp_path / "copy") / "classifier.json"
    path.write_text(json.dumps(replace_value(json.loads(path.read_bytes()), ("fitted", "cutoff", field), value)))
    with pytest.raises(InputError, match="damaged"):
        Classifier.load(path.parent)
