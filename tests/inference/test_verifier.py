"""`multi_label` and `none_of_these`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bothways import Classifier
from tests import tiny
from tests.predictors import fix_reference_weights

LABELS = ["card", "film", "food", "ship", "tax"]
TEXTS = ["a film", "food and a card", "Tuesday", "", "tax card food ship"]
LABEL_SETS = [["film"], ["card", "food"], [], None, ["card", "food", "ship", "tax"]]


def test_multi_label_selects_every_label_that_fits(literal_lm):
    classifier = Classifier(LABELS, literal_lm, multi_label=True)
    assert classifier.predict(TEXTS).tolist() == LABEL_SETS
    assert classifier.predict([]).shape == (0,)
    assert classifier.score(TEXTS[:3], ["film", "food|card", []]) == 1


@pytest.mark.parametrize("method", ["auto", "direct"])
def test_multi_label_fits_lists_arrays_and_joined_cells(method, literal_lm):
    texts = ["the film", "card, food", "nothing", "ship tax", "food"]
    y_true = [["film"], "card|food", [], np.array(["ship", "tax"]), ("food",)]
    classifier = Classifier(model=literal_lm, method=method, multi_label=True).fit(texts, y_true)
    assert classifier.classes_.tolist() == LABELS
    assert classifier.predict(TEXTS).tolist() == LABEL_SETS
    assert classifier.choices().accuracy == 1


@pytest.mark.parametrize("setting", ["multi_label", "none_of_these"])
def test_verification_does_not_depend_on_other_rows(setting, tiny_t5):
    classifier = Classifier(LABELS, tiny_t5, **{setting: True})
    if setting == "multi_label":
        classifier.fit(TEXTS[:3], LABEL_SETS[:3])
    texts = ["a day", "", "素晴らしい", "the ship"]
    together = classifier.predict_proba(texts)
    assert np.isnan(together).all(axis=1).tolist() == [False, True, True, False]
    assert_allclose([classifier.predict_proba([text])[0] for text in texts], together, atol=2e-3)


def test_none_of_these_abstains_where_no_label_fits(literal_lm):
    predictions = Classifier(LABELS, literal_lm, none_of_these=True).classify(["a film", "Tuesday"])
    assert predictions.labels == ["film", None]
    assert "none of these" in predictions.notes[1]
    assert_allclose(predictions.probabilities.sum(axis=1), [1, 0], atol=0.01)


def test_none_of_these_verifies_winner_of_tie(tiny_lm, monkeypatch):
    fix_reference_weights(monkeypatch, verifier_weights=(0.0, 1.0, 0.0))
    lm = tiny.build_scripted_model(
        tiny_lm, lambda context, suffix: 0.0 if '"x"' in context and "y" in suffix.lower() else -3.0
    )
    predictions = Classifier(["z", "x"], lm, "direct", none_of_these=True).classify(["a day"])
    assert predictions.labels == ["x"]
    assert predictions.probabilities.sum() > 0.9
