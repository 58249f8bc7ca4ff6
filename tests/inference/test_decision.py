import numpy as np
import pytest

from bothways import Classifier
from bothways.config.config import Config
from bothways.inference.decision import build_decision_rule
from tests.tiny import build_scripted_model


@pytest.mark.parametrize(
    ("probabilities", "multi_label", "expected"),
    [([0.2, 0.5, 0.3], False, 0.2), ([0.5, 0.05, 0], False, 0.05), ([0.9, 0.9, 0.45], True, 0.1)],
    ids=["runner-up", "none of these", "multi-label"],
)
def test_margin_is_distance_to_nearest_other_outcome(probabilities, multi_label, expected):
    rule = build_decision_rule(Config(["a", "b", "c"], multi_label=multi_label))
    assert rule.compute_margins(np.array([probabilities])) == pytest.approx([expected])


@pytest.mark.parametrize("labels", [["b", "a", "c"], ["c", "b", "a"]])
def test_tie_goes_to_label_that_sorts_first(tiny_lm, labels):
    classifier = Classifier(labels, build_scripted_model(tiny_lm, lambda *_: 0.0), "channel")
    assert classifier.predict(["x"]).tolist() == ["a"]
    assert classifier.score(["x", "x"], ["a", "b"]) == 0.5


def test_row_below_min_probability_abstains(tiny_lm):
    lm = build_scripted_model(tiny_lm, lambda context, suffix: -3.0 * (suffix == " good" and "negative" in context))
    predictions = Classifier(["negative", "positive"], lm, "channel", min_probability=0.8).classify(["good", "Tuesday"])
    assert predictions.labels == ["positive", None]
    assert predictions.notes == ["", "left blank: no label reaches a probability of 0.8"]
