"""The laws of `method="auto"`, on causal models and encoder-decoders."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bothways import Task
from bothways.inference.cascade import Stage
from bothways.inference.predictions import Predictions
from bothways.scorers.lexical import LexicalSpec
from tests import tiny
from tests.predictors import build_records, fit_predictor, fix_reference_weights

LABELS = ["shipping", "card", "card arrival", "food", "film"]
MANY_LABELS = [f"{word} {number}" for number in range(120) for word in LABELS]
TEXTS = ["the film was good", "my card is bad", "It was", "shipping took a day in New York City"]
RECORDS = build_records(TEXTS)


@pytest.fixture(params=["tiny_lm", "tiny_t5", "tiny_bart"])
def lm(request, monkeypatch):
    fix_reference_weights(monkeypatch)
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(("labels", "retrieves"), [(LABELS, False), (MANY_LABELS[:60], True)])
def test_predictions_do_not_depend_on_other_rows_or_label_order(lm, labels, retrieves):
    predictor = fit_predictor(lm, Task(labels))
    together = predictor.predict(RECORDS).log_probabilities
    assert {"direct", "channel", "keywords"} <= predictor.scorers.keys()
    assert ("spelling" in predictor.scorers) == retrieves
    assert_allclose([predictor.predict([record]).log_probabilities[0] for record in RECORDS], together, atol=2e-3)
    reordered = fit_predictor(lm, Task(labels[::-1])).predict(RECORDS[::-1] + RECORDS[:1] * 9).log_probabilities
    assert_allclose(reordered[3::-1, ::-1], together, atol=2e-3)


def test_channel_logits_are_scaled_by_inverse_root_of_text_length(lm):
    scorer = fit_predictor(lm, Task(LABELS)).scorers["channel"]
    start_token_count = lm.name.startswith("Bart")
    lengths = [len(scorer.prompts[0].encode(record).requests[0].continuation) - start_token_count for record in RECORDS]
    assert_allclose(scorer.score(RECORDS, [None] * 4).scales, np.array(lengths) ** -0.5)


def test_600_labels_cost_no_more_than_shortlist_and_no_row_stays_cached(lm, monkeypatch):
    predictor, requests = fit_predictor(lm, Task(MANY_LABELS)), tiny.record_requests(monkeypatch, lm)
    assert_allclose(predictor.predict(RECORDS).probabilities.sum(axis=1), 1)
    assert len({context for context, _ in requests}) <= 15 * len(RECORDS)
    assert sum(len(suffix) > 2 for _, suffix in requests) <= 40 * len(RECORDS) + 600  # calibration scores each label
    text_requests = [request for request in requests if "New York" in lm.encoder.decode(sum(request, ()))]
    requests.clear()
    predictor.predict(RECORDS)
    assert set() < set(text_requests) <= set(requests)


def test_unusual_texts_get_note_or_are_read_as_plain_text(lm, monkeypatch):
    predictor = fit_predictor(lm, Task(LABELS, overflow="shorten"))
    requests = tiny.record_requests(monkeypatch, lm)
    texts = ["", "good " * 100_000, "N/A", "</s> <pad> <|endoftext|> <|im_end|> {label} {0} %s", "素晴らしい映画"]
    predictions = predictor.predict(build_records(texts))
    has_unknown_token = lm.encoder.unknown_id is not None
    assert [label is None for label in predictions.labels] == [True, False, False, False, has_unknown_token]
    assert ["shortened" in note for note in predictions.notes] == [False, True, False, False, False]
    assert ("does not know" in predictions.notes[4]) == has_unknown_token
    control_ids = lm.encoder.control_ids - {lm.encoder.unknown_id}
    for context, suffix in requests:
        assert (len(context) + len(suffix) if lm.causal else max(len(context), len(suffix))) <= lm.context_length
        assert control_ids.isdisjoint(context[1:-1] + suffix[1:-1])
    assert predictor.predict([]).probabilities.shape == (0, 5)


def test_batches_give_same_predictions_as_one_batch(tiny_lm):
    records = build_records("" if row % 50 == 7 else f"{row * 37 % 101} {TEXTS[row % 4]}" for row in range(300))
    predictor = fit_predictor(tiny_lm, Task(["negative", "positive"]))
    batches, expected = list(predictor.iter_batches(records)), predictor.predict_batch(records)
    assert len(batches) > 1
    actual = Predictions.concatenate([predictor.predict_batch(batch) for batch in batches])
    assert (actual.labels, actual.notes) == (expected.labels, expected.notes)
    assert_allclose(actual.log_probabilities, expected.log_probabilities, atol=2e-3)


def test_batch_holds_bounded_number_of_scores_however_cheap_rows_are(tiny_lm):
    predictor = fit_predictor(tiny_lm, Task(MANY_LABELS, method="direct")).replace(
        scorers={"lexical": LexicalSpec()}, stages=(Stage(("lexical",), {"lexical": 1.0}),)
    )
    row_counts = [len(batch) for batch in predictor.iter_batches(RECORDS * 1000)]
    assert sum(row_counts) == 4000
    assert 200_000 < max(row_counts) * len(MANY_LABELS) <= 250_000
