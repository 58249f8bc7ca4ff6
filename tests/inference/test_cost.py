"""What reaches the model. Tokens and requests are counted, and nothing is timed."""

from collections import Counter

import pytest
from numpy.testing import assert_allclose

import bothways
from bothways import Classifier, Task
from bothways.models.engine.head import SlicedHead
from bothways.models.engine.network import Network
from bothways.training import stacking, supervised
from tests import tiny
from tests.predictors import fix_reference_weights, record_calls, record_token_ids

LABELS = ["bad", "good", "okay"]
MANY_LABELS = [f"{first} {second}" for first in "abcdefghij" for second in "klmnopqr"]
TEXT = "the food took a day"
# A tilde occurs only in demonstrations and calibration inputs, and a caret in every version of the classified text.
EXAMPLES = [f"{word} ~~~~" for word in ("food", "card", "ship", "day", "film", "city")], LABELS * 2
TASK = Task(LABELS, content_free=["~", "~~"])
SETTINGS = {  # with the expected number of demonstrations
    "direct": ({"method": "direct", "correction": "content-free"}, 6),
    "channel": ({"method": "channel", "correction": "batch", "prior": "model"}, 3),
    "ensemble": ({"method": "channel", "demonstrations": "ensemble", "correction": "generated"}, 6),
    "templates": ({"method": "direct", "template": ["It was {label}.", "It is {label}."]}, 6),
    "auto with selected demonstrations": ({}, 3),
    "auto with shots": ({"shots": 3}, 3),
    "none of these": ({"shots": 3, "none_of_these": True}, 3),
    "multi-label": ({"multi_label": True}, 0),
    "tuned": ({"tuning": "prompt", "steps": 1, "soft_tokens": 2, "shots": 2}, 2),
}


@pytest.fixture(autouse=True)
def use_every_scorer(monkeypatch):
    """Cross-validation would reject a random model's demonstrations, so it is shown perfect scores for them."""

    def fit_stacking(scores, targets, candidates, unlabelled_states):
        return stacking.fit_stacking(
            scores, targets, dict.fromkeys(candidates, 5.0 * targets.y_true), unlabelled_states
        )

    fix_reference_weights(monkeypatch)
    monkeypatch.setattr(supervised, "fit_stacking", fit_stacking)


@pytest.mark.parametrize("is_loaded", [False, True], ids=["fitted", "loaded"])
@pytest.mark.parametrize("name", SETTINGS)
def test_warm_classifier_recomputes_no_demonstration_or_calibration_input(name, is_loaded, tmp_path, monkeypatch):
    lm = tiny.build_language_model(tiny.build_byte_tokenizer(), max_position_embeddings=512)
    token_ids, requests = record_token_ids(monkeypatch), tiny.record_requests(monkeypatch, lm)
    (tilde,), (caret,) = lm.encoder.encode_continuation("~"), lm.encoder.encode_continuation("^")
    settings, demonstration_count = SETTINGS[name]
    classifier = Classifier(model=lm, task=TASK, **settings).fit(*EXAMPLES)
    assert classifier.choices().demonstrations == demonstration_count
    if is_loaded:
        classifier.save(tmp_path)
        classifier = Classifier.load(tmp_path, lm)
    classifier.explain("a ship")
    assert tilde in token_ids
    token_ids.clear()
    requests.clear()
    classifier.predict(["^ the food ^"])
    classifier.explain("^ a day ^", leave_out=4)
    classifier.classify(["^ a film ^"], telling_words=1)
    assert caret in token_ids
    assert tilde not in token_ids
    assert all(caret in context + suffix for context, suffix in requests)


@pytest.mark.parametrize(
    ("labels", "row_labels"), [(LABELS, None), (MANY_LABELS, None), (MANY_LABELS, [MANY_LABELS[:3]])]
)
def test_warm_encoder_decoder_rescores_no_calibration_input(labels, row_labels, tiny_t5, monkeypatch):
    classifier, requests = Classifier(labels, tiny_t5, task=TASK), tiny.record_requests(monkeypatch, tiny_t5)
    tilde = tiny_t5.encoder.encode_initial("a~")[-1]
    expected = classifier.predict_proba([TEXT], row_labels)
    assert any(tilde in context for context, _ in requests)
    requests.clear()
    same_tokens = TEXT.replace(" ", "  ")
    assert_allclose(classifier.predict_proba([same_tokens], row_labels), expected, atol=1e-5)
    assert requests
    assert not any(tilde in context for context, _ in requests)


@pytest.mark.parametrize("model", ["tiny_lm", "tiny_t5"])
@pytest.mark.parametrize("settings", [{}, {"method": "channel"}, {"multi_label": True}, {"none_of_these": True}])
def test_one_operation_repeats_no_request_and_leaves_none_cached(model, settings, request, monkeypatch):
    lm = request.getfixturevalue(model)
    classifier, calls = Classifier(MANY_LABELS[::10], lm, **settings), record_calls(monkeypatch, lm)
    classifier.explain("a ship")
    for operation in (
        classifier.predict,
        lambda texts: classifier.classify(texts, telling_words=2),
        classifier.explain,
    ):
        calls.clear()
        operation([TEXT])
        assert set(Counter(pair for call in calls for pair in set(call)).values()) == {1}
    calls.clear()
    classifier.predict([TEXT])
    assert any(calls)


def test_rows_with_separate_label_lists_share_one_call(tiny_lm, monkeypatch):
    calls, label_lists = record_calls(monkeypatch, tiny_lm), [MANY_LABELS[start : start + 3] for start in range(20)]
    Classifier(MANY_LABELS, tiny_lm, "direct").predict([f"row {index}" for index in range(20)], label_lists)
    assert len(calls) == 1


def test_600_labels_and_large_vocabulary_cost_distinct_tokens_in_bounded_slices(monkeypatch):
    network = tiny.build_causal_model("llama", vocab_size=150_000)
    lm = bothways.load(network, tokenizer=tiny.build_byte_tokenizer(), device="cpu")
    token_counts, slice_sizes = tiny.record_row_counts(monkeypatch, Network, "compute_states"), []
    iter_logit_slices = SlicedHead.iter_logit_slices

    def iter_and_record(*arguments):
        for logits in iter_logit_slices(*arguments):
            slice_sizes.append(logits.numel())
            yield logits

    monkeypatch.setattr(SlicedHead, "iter_logit_slices", iter_and_record)
    classifier = Classifier(list(map(str, range(100, 700))), lm, "direct", template="{label}")
    assert classifier.predict_proba(["It was"]).shape == (1, 600)
    (request,) = lm.requests([("It was", " ")])
    assert sum(token_counts) == len(request.context + request.continuation) + 6 + 60 + 600  # one trie node per digit
    assert max(token_counts) <= 384
    assert max(slice_sizes) <= 384 * 2048
