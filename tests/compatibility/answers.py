"""What a saved classifier answers, through the documented API alone. The fixture generator and the tests share it."""

import re
import warnings
from pathlib import Path

import pytest

VERSION_1, VERSION_4 = Path(__file__).parent / "version_1", Path(__file__).parent / "version_4"
TINY_MODEL = VERSION_1 / "tiny_model"
TOLERANCE = 2e-3  # for float32 arithmetic on other hardware

CHOICES_ATTRIBUTES = (
    *("accuracy", "accuracy_interval", "head_weight", "demonstrations", "examples"),
    *("labels_without_examples", "adapted_to", "adaptation"),
)
CUTOFF_ATTRIBUTES = ("threshold", "precision", "interval", "coverage")
SHARE_ATTRIBUTES = ("estimate", "low", "high", "counted", "examples")
# The rest of a note's wording is not documented, and may change.
DOCUMENTED_NOTES = re.compile(r"shortened|scored in \d+ pieces|the text is empty|tokenizer does not know|left blank")


def collect_answers(classifier, texts, share_texts):
    """Return the answers as JSON values. `shares` is called only if there are `share_texts`."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about truncation and wide intervals
        predictions = classifier.classify(texts)
        shares = classifier.shares(share_texts) if share_texts else {}
    choices = classifier.choices()
    return {
        "classes": classifier.classes_.tolist(),
        # The order within a multi-label prediction is not pinned.
        "labels": [label and "|".join(sorted(label.split("|"))) for label in predictions.labels],
        "notes": [DOCUMENTED_NOTES.findall(note) or note for note in predictions.notes],
        "log_probabilities": predictions.log_probabilities.round(5).tolist(),
        "choices": get_attributes(choices, CHOICES_ATTRIBUTES),
        "cutoff": choices.cutoff and get_attributes(choices.cutoff, CUTOFF_ATTRIBUTES),
        "shares": {str(label): get_attributes(share, SHARE_ATTRIBUTES) for label, share in shares.items()},
    }


def get_attributes(instance, names):
    return {name: getattr(instance, name) for name in names}


def assert_close(actual, expected):
    assert flatten_json(actual) == pytest.approx(flatten_json(expected), abs=TOLERANCE, nan_ok=True)


def flatten_json(value, path=""):
    """Return {path: scalar}, since `pytest.approx` does not compare nested containers."""
    if not value or not isinstance(value, dict | list | tuple):
        return {path: repr(value) if isinstance(value, dict | list | tuple) else value}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for key, child in children for name, leaf in flatten_json(child, f"{path}/{key}").items()}
