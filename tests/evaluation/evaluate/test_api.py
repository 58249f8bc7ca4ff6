import pytest
from numpy.testing import assert_allclose

import bothways
from bothways import Classifier, InputError
from tests.compatibility.answers import TINY_MODEL, VERSION_1
from tests.predictors import fix_reference_weights

TEXTS = [f"text {index} {'xyz'[index % 3] * index}" for index in range(12)]
LABELS = ["up", "down"] * 6
MISSING_MODEL = "/no/such/model"


@pytest.fixture(autouse=True)
def use_fixed_weights(monkeypatch):
    fix_reference_weights(monkeypatch)


def test_predictions_match_classifier(tiny_lm):
    classifier = Classifier(["up", "down"], tiny_lm, "channel")
    evaluation = bothways.evaluate(classifier, TEXTS, [label.upper() for label in LABELS])
    assert (evaluation.predictions, evaluation.truth) == (classifier.predict(TEXTS).tolist(), LABELS)
    assert (evaluation.accuracy, evaluation.notes) == (classifier.score(TEXTS, LABELS), [])


def test_incomplete_rows_are_left_out_and_unscorable_ones_are_incorrect(tiny_lm):
    texts, labels = ["good", "", "bad", "?!", "fine"], iter(["up", "up", None, "down", "up"])
    evaluation = bothways.evaluate(Classifier(model=tiny_lm, method="direct"), texts, labels)
    assert (evaluation.labels, evaluation.row_indices, evaluation.answered_row_count) == (("down", "up"), [0, 3, 4], 2)
    assert evaluation.notes[-2:] == ["Left out 1 row(s) with no label.", "Left out 1 row(s) with no text."]
    assert ("down", None, 1) in evaluation.confusions


def test_empty_label_set_is_evaluated_and_missing_one_is_not(tiny_lm):
    classifier = Classifier(["b", "a", "c"], tiny_lm, multi_label=True)
    evaluation = bothways.evaluate(classifier, TEXTS[:4], [["a", "b"], [], None, "a|b"])
    assert (evaluation.truth, evaluation.row_indices) == (["b|a", "", "b|a"], [0, 1, 3])
    assert "No row has the label 'c'" in evaluation.notes[-1]


def test_sample_is_seeded_and_keeps_its_labels(tiny_lm):
    classifier = Classifier(["up", "down"], tiny_lm, "direct")
    first, second = (bothways.evaluate(classifier, TEXTS, LABELS, rows=5) for _ in range(2))
    assert first.row_indices == second.row_indices != list(range(5))
    assert list(zip(first.texts, first.truth, strict=True)) == [(TEXTS[row], LABELS[row]) for row in first.row_indices]


@pytest.mark.parametrize("is_saved", [False, True])
def test_demonstration_gets_no_help_from_its_label(tiny_lm, tmp_path, is_saved):
    def evaluate_first_row(label):
        classifier = Classifier(["up", "down"], tiny_lm, "direct", draw="all").fit(TEXTS[:3], [label, *LABELS[1:3]])
        classifier.save(tmp_path / label)
        classifier = Classifier.load(tmp_path / label, tiny_lm) if is_saved else classifier
        evaluation = bothways.evaluate(classifier, TEXTS[:1], ["up"])
        assert "Found 1 row(s) among the classifier's examples" in evaluation.notes[-1]
        return evaluation.output.probabilities

    assert_allclose(evaluate_first_row("up"), evaluate_first_row("down"), atol=1e-6)


def test_examples_of_saved_classifier_get_cross_validated_accuracy(tiny_lm, tmp_path):
    classifier = Classifier(["up", "down"], tiny_lm).fit(TEXTS, LABELS)
    classifier.save(tmp_path / "saved")
    evaluation = bothways.evaluate(Classifier.load(tmp_path / "saved", tiny_lm), TEXTS, LABELS)
    assert evaluation.accuracy == classifier.choices().accuracy
    assert_allclose(evaluation.output.log_probabilities, classifier.get_loader().state.out_of_fold.log_probabilities)
    assert "Found 12 row(s)" in evaluation.notes[-1]


def test_tuning_examples_are_left_out(tiny_lm, tmp_path):
    classifier = Classifier(["up", "down"], tiny_lm, tuning="head", steps=1).fit(TEXTS[:4], LABELS[:4])
    assert bothways.evaluate(classifier, TEXTS, LABELS).row_indices == list(range(4, 12))
    with pytest.raises(InputError, match="Every labelled row is an example"):
        bothways.evaluate(classifier, TEXTS[:4], LABELS[:4])
    classifier.save(tmp_path / "saved")
    assert bothways.evaluate(Classifier.load(tmp_path / "saved", tiny_lm), TEXTS, LABELS).row_indices == [*range(4, 12)]


def test_tuned_classifier_of_version_1_warns_of_its_unknown_examples():
    classifier = Classifier.load(VERSION_1 / "classifiers" / "tuning_prompt_direct", str(TINY_MODEL))
    with pytest.warns(UserWarning, match="does not record its examples"):
        bothways.evaluate(classifier, TEXTS[:2], classifier.classes_[:2])


def test_correction_uses_the_evaluated_texts(tiny_lm):
    classifier = Classifier(["down", "up"], tiny_lm, "direct", correction="batch")
    actual = bothways.evaluate(classifier, TEXTS, LABELS).output.probabilities
    assert_allclose(actual, classifier.fit(TEXTS).predict_proba(TEXTS), atol=1e-5)


def test_class_indices_are_decoded_as_in_fit(tiny_lm):
    indices = [1, 0] * 6
    classifier = Classifier(["up", "down"], tiny_lm, "direct", shots=0).fit(TEXTS, indices)
    assert bothways.evaluate(classifier, TEXTS, indices).truth == LABELS


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {"y": ["up", "sideways"]}, "Unknown labels in `y`: 'sideways'"),
        ({}, {"y": ["up", "up|down"]}, "`multi_label=True`"),
        ({}, {"y": ["up"]}, "2 texts but 1 labels"),
        ({}, {"y": [None, ""]}, "nothing to evaluate"),
        ({}, {"rows": 0}, "`rows` cannot be 0"),
        ({}, {"classifier": "saved"}, "`classifier` cannot be a str"),
        ({"shots": 2}, {}, "`shots=2` exceeds"),
    ],
)
def test_mistake_is_reported_before_model_loads(settings, arguments, message):
    defaults = {"classifier": Classifier(["up", "down"], MISSING_MODEL, **settings), "X": TEXTS[:2], "y": LABELS[:2]}
    with pytest.raises(InputError, match=message):
        bothways.evaluate(**defaults | arguments)
