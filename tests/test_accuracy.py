"""A floor for the default classifier's accuracy, on its real models. The texts and labels are model-written."""

import pytest
from sklearn.base import clone

from bothways import Classifier

CASES = {
    "neutral": (
        {"labels": ["negative", "neutral", "positive"]},
        {
            "The hinge snapped on the second day.": "negative",
            "Nobody answers the phone. Awful.": "negative",
            "The shop opens at nine on weekdays.": "neutral",
            "I ordered the blue one in size 8.": "neutral",
            "Lovely staff, and a wonderful view.": "positive",
            "😍": "positive",
            "👎 👎": "negative",
        },
    ),
    "catch-all": (
        {"labels": ["billing", "delivery", "other"]},
        {
            "Who won the match last night?": "other",
            "Are you hiring at the moment?": "other",
            "My other package has not arrived.": "delivery",
            "The other invoice has the wrong total.": "billing",
        },
    ),
    "negated": (
        {"labels": ["spam", "not spam"]},
        {"WIN a free phone!!! Click my link now": "spam", "See you at lunch tomorrow, Mum.": "not spam"},
    ),
    "nested": (
        {"labels": ["very negative", "negative", "positive", "very positive"]},
        {
            "The worst meal of my life. Disgusting.": "very negative",
            "The soup was a little bland.": "negative",
            "A decent lunch, not bad.": "positive",
            "Absolutely phenomenal, the best I ever had!": "very positive",
        },
    ),
    "yes or no": (
        {"labels": ["yes", "no"], "question": "Is this a complaint?"},
        {
            "No refund after a month. This is a disgrace.": "yes",
            "The screen was cracked when it came.": "yes",
            "No trouble at all, many thanks.": "no",
            "Yes, it fits perfectly.": "no",
        },
    ),
    "languages": (
        {"labels": ["sports", "cooking", "politics", "health"]},
        {
            "Сборная выиграла финал в серии пенальти.": "sports",
            "先把洋葱炒软，再加入番茄。": "cooking",  # noqa: RUF001
            "Meclis yeni seçim yasasını dün kabul etti.": "politics",  # noqa: RUF001
            "Lekarz przepisał mi antybiotyk na zapalenie gardła.": "health",
            "The senate passed the bill.": "politics",
        },
    ),
    "none of these": (
        {"labels": ["sports", "cooking"], "none_of_these": True},
        {"He scored twice in the final.": "sports", "My laptop will not boot.": None},
    ),
}


@pytest.fixture(scope="module")
def default_classifier():
    """Its clones share the loaded models."""
    return Classifier()


@pytest.mark.parametrize(("settings", "expected"), CASES.values(), ids=CASES)
def test_default_classifier_labels_clear_texts(default_classifier, settings, expected):
    labels = clone(default_classifier).set_params(**settings).classify(list(expected)).labels
    assert dict(zip(expected, labels, strict=True)) == expected


def test_default_classifier_finds_several_labels(default_classifier):
    classifier = clone(default_classifier).set_params(labels=["food", "service", "price", "parking"], multi_label=True)
    selected = classifier.predict(
        ["The pasta was superb, but far too expensive.", "We could not find a place to park."]
    )
    assert selected.tolist() == [["food", "price"], ["parking"]]
