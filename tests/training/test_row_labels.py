import numpy as np
import pytest
from numpy.testing import assert_allclose

from bothways import Classifier, InputError

LABELS = ["card", "film", "food", "ship", "tax"]
TEXTS = ["a film", "food and a card", "Tuesday", ""]
LABEL_LISTS = [["tax", "film"], ["ship", "card", "food"], ["film", "tax"], ["card", "tax"]]


def test_zero_shot_row_matches_classifier_with_only_its_labels(tiny_t5):
    actual = Classifier(model=tiny_t5).classify(TEXTS, labels=LABEL_LISTS)
    for row, labels in enumerate(LABEL_LISTS[:3]):
        expected, is_listed = Classifier(labels, tiny_t5).classify([TEXTS[row]]), np.isin(LABELS, labels)
        assert_allclose(actual.probabilities[row, is_listed], expected.probabilities[0], atol=1e-3)
        assert (actual.probabilities[row, ~is_listed].sum(), actual.labels[row]) == (0, expected.labels[0])
    assert np.isnan(actual.probabilities[3]).all()
    assert set(Classifier(model=tiny_t5).predict(TEXTS[:1], labels=[[12, 3]])) < {3, 12}


def test_fitted_classifier_renormalizes_over_row_labels(tiny_t5):
    classifier = Classifier(LABELS, tiny_t5).fit(LABELS, LABELS)
    expected = classifier.predict_proba(TEXTS) * [np.isin(LABELS, labels) for labels in LABEL_LISTS]
    assert_allclose(classifier.predict_proba(TEXTS, LABEL_LISTS), expected / expected.sum(axis=1, keepdims=True))


@pytest.mark.parametrize(
    ("label_lists", "message"),
    [
        (["card", "tax"], "one list"),
        ([["card"]] * 2, "at least two"),
        (LABEL_LISTS, "4 lists"),
        ([["x", "tax"]] * 2, "'x'"),
    ],
)
def test_invalid_label_lists_are_refused(label_lists, message, tiny_t5):
    with pytest.raises(InputError, match=message):
        Classifier(LABELS, tiny_t5).predict(TEXTS[:2], label_lists)


def test_label_lists_may_be_iterator(tiny_lm):
    classifier, label_lists = Classifier(None, tiny_lm, "direct"), [["a", "b"], ["c", "b"]]
    expected = classifier.classify(TEXTS[:2], label_lists)
    assert classifier.predict(TEXTS[:2], iter(label_lists)).tolist() == expected.labels
    assert_allclose(classifier.predict_log_proba(TEXTS[:2], iter(label_lists)), expected.log_probabilities)
