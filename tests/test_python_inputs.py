"""`Classifier` with the containers, types and call patterns that Python programs use."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from enum import Enum

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.model_selection import cross_val_predict

import bothways
from bothways import Classifier, InputError, Task
from tests import tiny

LABELS = ["billing", "delivery"]
TEXTS = [f"{text} {index}" for index in range(4) for text in ("I was charged twice", "The parcel is late")]
TARGETS = LABELS * 4
INDICES = [0, 1] * 4


class Topic(str, Enum):  # noqa: UP042 (its str() is "Topic.BILLING", unlike a StrEnum's)
    BILLING = "billing"
    DELIVERY = "delivery"


@pytest.fixture
def keyword_lm(tiny_lm):
    """It is right if it sees the labels' names."""

    def score(context, continuation):
        text = context.rpartition("\n\n")[2]
        return 9.0 * (
            ("billing" in continuation and "charged" in text) or ("delivery" in continuation and "parcel" in text)
        )

    return tiny.build_scripted_model(tiny_lm, score)


def test_frame_has_index_of_input(keyword_lm):
    frame = pd.DataFrame({"text": TEXTS, "expected": TARGETS}).sort_values("text")
    for texts in (frame.text, frame[["text"]]):
        joined = frame.join(Classifier(LABELS, keyword_lm, "direct").classify(texts).to_frame())
        assert joined.prediction.tolist() == joined.expected.tolist()


def test_threshold_keeps_fit_and_predict_never_trains(tiny_lm, monkeypatch):
    texts = list(TEXTS)
    classifier = Classifier(model=tiny_lm).fit(texts, TARGETS)
    expected = classifier.predict_proba(["A new text."])
    texts.reverse()
    classifier.min_probability = 0.999999
    requests = tiny.record_requests(monkeypatch, tiny_lm)
    assert_allclose(classifier.predict_proba(["A new text."]), expected, atol=1e-5)
    assert classifier.predict(["A new text."]).tolist() == [None]
    assert not any("charged" in tiny_lm.encoder.decode(request.context) for request in requests)

    classifier.question = "topic"
    with pytest.raises(InputError, match=r"`question`.*fit again"):
        classifier.predict(TEXTS)
    assert classifier.fit(TEXTS, TARGETS).predict_proba(TEXTS).shape == (8, 2)


@pytest.mark.parametrize(
    "y", [[[1, 0, 0], [0, 1, 1]], np.eye(2), ["[1, 0]", "[0, 1]"], np.eye(2, dtype=bool), csr_array(np.eye(2))]
)
@pytest.mark.parametrize("labels", [None, LABELS])
def test_multi_hot_targets_are_refused(tiny_lm, labels, y):
    with pytest.raises(InputError, match="multi-hot"):
        Classifier(labels, tiny_lm, multi_label=True).fit(TEXTS[:2], y)


def test_mapping_is_refused_as_targets():
    with pytest.raises(InputError, match="one per text, but got one dict"):
        Classifier(model="/no/such/model").fit(TEXTS, dict(zip(TEXTS, TARGETS, strict=True)))


def test_score_checks_sample_weight_before_model_loads():
    with pytest.raises(InputError, match=r"8 texts, but `sample_weight` has the shape \(2,\)"):
        Classifier(LABELS, "/no/such/model").score(TEXTS, TARGETS, sample_weight=[1, 2])


def test_printed_lists_are_read_as_lists(tiny_lm):
    printed = ["['billing']", "['billing', \"won't ship\"]", "[]", "['billing' 'delivery']"]
    lists = [["billing"], ["billing", "won't ship"], [], ["billing", "delivery"]]
    actual, expected = (Classifier(model=tiny_lm, multi_label=True).fit(TEXTS[:4], y) for y in (printed, lists))
    assert actual.classes_.tolist() == ["billing", "delivery", "won't ship"]
    assert_allclose(actual.predict_proba(TEXTS), expected.predict_proba(TEXTS))
    assert Classifier(model=tiny_lm).fit(TEXTS, [str([label]) for label in TARGETS]).classes_.tolist() == LABELS


@pytest.mark.parametrize("missing", [np.nan, None, pd.NA, pa.scalar(None)])
def test_missing_value_is_no_label(tiny_lm, missing):
    with pytest.raises(InputError, match="Label 2 of 3 is empty or a missing value"):
        Classifier(["billing", missing, "delivery"], tiny_lm).predict(TEXTS)


@pytest.mark.parametrize(
    "convert", [pa.array, lambda texts: pa.chunked_array([texts]), lambda texts: pa.table({"a": texts})]
)
def test_arrow_null_gets_no_prediction(keyword_lm, convert):
    assert Classifier(LABELS, keyword_lm, "direct").predict(convert([TEXTS[0], None])).tolist() == ["billing", None]


def test_enum_members_stand_for_their_values(keyword_lm):
    for labels in (Topic, list(Topic), None):
        classifier = Classifier(labels, keyword_lm).fit(TEXTS, [Topic(label) for label in TARGETS])
        assert classifier.classes_.tolist() == LABELS
        assert classifier.predict(TEXTS).tolist() == TARGETS


def test_arrow_mixed_and_float_targets_are_read(tiny_lm):
    assert Classifier(model=tiny_lm).fit(TEXTS, pa.array(TARGETS)).classes_.tolist() == LABELS
    assert Classifier(model=tiny_lm).fit(TEXTS, [1, "1", "many", 2.0] * 2).classes_.tolist() == ["1", "2", "many"]
    classifier = Classifier([1, 2], tiny_lm).fit(TEXTS, [1.0, 2.0] * 4)
    assert classifier.score(TEXTS, [1.0, 2.0] * 4) == classifier.score(TEXTS, [1, 2] * 4)


def test_label_encoded_targets_are_indices_of_classes(keyword_lm):
    def create_classifier():
        return Classifier(LABELS[::-1], keyword_lm, "direct", shots=0)

    probabilities = cross_val_predict(create_classifier(), TEXTS, TARGETS, cv=2, method="predict_proba")
    assert_array_equal(probabilities.argmax(axis=1), INDICES)
    members = [("first", create_classifier()), ("second", create_classifier())]
    for ensemble in (
        VotingClassifier(members),
        VotingClassifier(members, voting="soft"),
        StackingClassifier(members, cv=2),
    ):
        assert ensemble.fit(TEXTS, TARGETS).predict(TEXTS).tolist() == TARGETS
    assert create_classifier().fit(TEXTS, INDICES).score(TEXTS, INDICES) == 1


def test_indices_that_may_skip_label_are_refused(tiny_lm):
    with pytest.raises(InputError, match="ambiguous"):
        Classifier(["billing", "delivery", "returns"], tiny_lm).fit(TEXTS, INDICES)


def test_unnamed_indices_are_learned_from_examples_alone(flan_t5):
    for y in (INDICES, INDICES[::-1]):
        classifier = Classifier(model=flan_t5).fit(TEXTS, y)
        assert set(classifier.choices().stages[0]["weights"].values()) == {0}
        assert classifier.predict(["They charged me twice.", "My parcel is very late."]).tolist() == y[:2]
    with pytest.raises(InputError, match="indices 0 to 1"):
        Classifier(model=flan_t5, method="direct").fit(TEXTS, INDICES)


def test_first_predict_from_several_threads_loads_once(tiny_t5_directory, monkeypatch):
    calls = []
    monkeypatch.setattr(
        "bothways.training.loader.load_model", lambda deferred, **options: calls.append(1) or bothways.load(**options)
    )
    classifier = Classifier(LABELS, str(tiny_t5_directory), none_of_these=True)
    with ThreadPoolExecutor(8) as pool:
        actual = np.concatenate(list(pool.map(lambda text: classifier.predict_proba([text]), TEXTS)))
    assert len(calls) == 1
    assert_allclose(actual, classifier.predict_proba(TEXTS), atol=1e-4)


def test_pickle_holds_no_example_and_refuses_replaced_weights(tiny_t5_directory, tmp_path):
    directory = shutil.copytree(tiny_t5_directory, tmp_path / "model")
    classifier = Classifier(model=str(directory)).fit(TEXTS, TARGETS)
    pickled = pickle.dumps(classifier)
    assert b"charged" not in pickled
    assert_allclose(pickle.loads(pickled).predict_proba(TEXTS), classifier.predict_proba(TEXTS), atol=1e-5)
    vocabulary_size = len(tiny.build_t5_tokenizer())
    other = tiny.build_encoder_decoder("t5", seed=1, vocab_size=vocabulary_size, feed_forward_proj="gated-gelu")
    other.save_pretrained(directory)
    with pytest.raises(InputError, match="gives other scores"):
        pickle.loads(pickled).predict(TEXTS)


@pytest.mark.parametrize(("dtype", "expected"), [(None, "bfloat16"), ("float32", "float32")])
def test_loaded_classifier_takes_requested_dtype(tiny_directory, tmp_path, dtype, expected):
    Classifier(LABELS, str(tiny_directory), "direct", dtype="bfloat16").save(tmp_path)
    predictor = Classifier.load(tmp_path, dtype=dtype).get_loader().load_predictor()
    assert predictor.lm.revision.endswith(f"/{expected}")


def test_task_settings_apply_in_python(tiny_lm, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "task.toml").write_text(Task(LABELS, method="channel", telling_words=2).to_toml())
    actual = Classifier(model=tiny_lm, task="~/task.toml").classify(TEXTS).extras["telling_words"]
    assert any(actual)
    assert actual == Classifier(LABELS, tiny_lm, "channel").classify(TEXTS, telling_words=2).extras["telling_words"]


def test_score_abstains_on_examples_as_predict_does(flan_t5):
    texts = np.array([f"{text} {index}" for index in range(4) for text in ("Owls hunt at night", "Mix flour and eggs")])
    classifier = Classifier(model=flan_t5).fit(texts, TARGETS)
    assert classifier.score(texts, TARGETS) == 1
    classifier.none_of_these = True
    is_answered = [label is not None for label in classifier.predict(texts)]
    assert classifier.score(texts, TARGETS) == np.mean(is_answered) < 1


def test_deeply_nested_task_file_is_refused(tmp_path):
    (tmp_path / "task.toml").write_text("labels = " + "[" * 100_000 + "]" * 100_000)
    with pytest.raises(InputError, match="The task file"):
        Task.read(tmp_path / "task.toml")
