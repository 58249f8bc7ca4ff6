from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax

from bothways import Classifier, InputError, Task
from bothways.prompts.demonstrations import sample_demonstrations
from tests import tiny
from tests.predictors import build_records, fit_predictor, fix_reference_weights, record_token_ids

LABELS = ["a", "b", "c"]
SKEWED = Task(LABELS).with_examples([f"the film {index}" for index in range(100)], ["a"] * 90 + ["b"] * 6 + ["c"] * 4)
TEXTS = ["the food was good", "It was bad"]


def sample_pairs(task, count):
    examples = sample_demonstrations(task.to_config(), task.to_dataset().examples, count)
    return [(record["text"], label) for record, (label,) in examples]


def test_balanced_sampling_takes_labels_in_turn():
    assert Counter(label for _, label in sample_pairs(SKEWED, 9)) == {"a": 3, "b": 3, "c": 3}
    assert Counter(label for _, label in sample_pairs(SKEWED, 30)) == {"a": 20, "b": 6, "c": 4}


def test_random_sampling_follows_seed_and_prevalence():
    samples = [sample_pairs(SKEWED.replace(draw="random", seed=seed), 10) for seed in (0, *range(40))]
    assert samples[0] == samples[1] != samples[2]
    assert all(len(set(sample)) == 10 for sample in samples)
    assert np.mean([label == "a" for sample in samples for _, label in sample]) == pytest.approx(0.9, abs=0.05)


def test_draw_all_keeps_order_and_skips_rows_without_text_or_label():
    task = Task(LABELS, draw="all").with_examples(["x", "", "y", "z"], [" C", "a", None, "a"])
    assert sample_pairs(task, None) == [("x", "c"), ("z", "a")]


@pytest.mark.parametrize("model", ["tiny_lm", "tiny_chat_lm"])
def test_default_count_is_largest_that_leaves_quarter_of_context(model, request):
    lm = request.getfixturevalue(model)

    def measure_demonstrations(**settings):
        predictor = fit_predictor(lm, SKEWED.replace(method="direct", **settings))
        prompts = [*predictor.prompts, *predictor.build_plain_scorer("channel").prompts]
        return len(predictor.state.demonstrations), min(prompt.token_budget for prompt in prompts)

    count, token_budget = measure_demonstrations()
    assert 1 < count < 100
    assert token_budget >= lm.context_length // 4 > measure_demonstrations(shots=count + 1)[1]


def test_demonstrations_that_fill_context_are_refused_before_scoring(tiny_lm, monkeypatch):
    token_ids = record_token_ids(monkeypatch)
    with pytest.raises(InputError, match=r"100 demonstration\(s\) take [\d,]+ tokens .* length of 256.*`shots`"):
        Classifier(task=SKEWED, model=tiny_lm, draw="all").predict(TEXTS)
    assert not token_ids


@pytest.mark.parametrize("method", ["direct", "channel"])
def test_ensemble_sums_single_demonstration_scores(tiny_lm, method):
    texts, labels = ["good film", "bad food", "a ship"], ["a", "b", "a"]
    members = [Classifier(LABELS, tiny_lm, method).fit([x], [y]) for x, y in zip(texts, labels, strict=True)]
    ensemble = Classifier(LABELS, tiny_lm, method, demonstrations="ensemble").fit(texts, labels)
    expected = log_softmax(sum(member.predict_log_proba(TEXTS) for member in members), axis=1)
    assert_allclose(ensemble.predict_log_proba(TEXTS), expected, atol=1e-3)


@pytest.mark.parametrize("layout", ["concat", "ensemble"])
def test_demonstrations_are_computed_once_for_all_batches(layout, monkeypatch):
    fix_reference_weights(monkeypatch)
    lm = tiny.build_language_model(tiny.build_byte_tokenizer(), max_position_embeddings=1024)
    examples = [{"text": f"{index} {'~' * 100}", "label": label} for index, label in enumerate(LABELS)]
    token_ids = record_token_ids(monkeypatch)
    predictor = fit_predictor(lm, Task(LABELS, examples=examples, demonstrations=layout, draw="all"))
    for record in build_records(f"row {index}" for index in range(40)):
        predictor.predict_batch([record])
    (tilde,) = lm.encoder.encode_continuation("~")
    assert token_ids.count(tilde) == 2 * 300  # once in each direction
