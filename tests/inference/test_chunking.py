import re

import pytest
from numpy.testing import assert_allclose

from bothways import Classifier, Task
from bothways.inference.chunking import split_record
from bothways.scorers.protocol import TextBudget
from tests.predictors import build_records, fit_predictor, fix_reference_weights

LABELS = ["card", "film", "food", "ship", "tax"]


@pytest.mark.parametrize("unit", ["It was a good day. ", "word ", "x", "映画。", "a\n\n \n"])
def test_chunks_fit_budget_cover_text_and_take_linear_work(unit, tiny_lm, monkeypatch):
    encoder, encoded_texts, encode_initial = tiny_lm.encoder, [], tiny_lm.encoder.encode_initial
    monkeypatch.setattr(encoder, "encode_initial", lambda text: encoded_texts.append(text) or encode_initial(text))
    text = (unit * (6000 // len(unit))).strip()
    chunked = split_record({"text": text}, [TextBudget(encoder, 40)], Task(LABELS, overflow="pieces"))
    chunks = [chunk["text"] for chunk in chunked.chunks]
    assert sum(map(len, encoded_texts)) <= 4 * len(text)
    assert "".join("".join(chunks).split()) == "".join(text.split())
    assert 20 <= max(len(encode_initial(chunk)) for chunk in chunks) <= 40


@pytest.mark.parametrize("label_count", [3, 120])
def test_no_scorer_truncates_chunk(label_count, tiny_t5, monkeypatch):
    fix_reference_weights(monkeypatch)
    task = Task([f"quixotic {index}" for index in range(label_count)], overflow="pieces", max_prompt_tokens=320)
    predictions = fit_predictor(tiny_t5, task).predict(build_records("q" * length for length in (3, 150, 250, 700)))
    assert predictions.notes[0] == ""
    assert all(re.fullmatch(r"(scored in \d+ pieces)?", note) for note in predictions.notes)
    assert predictions.notes[-1]
    assert_allclose(predictions.probabilities.sum(axis=1), 1)


@pytest.mark.filterwarnings("ignore:.*were shortened")
@pytest.mark.parametrize("overflow", ["auto", "pieces"])
def test_end_of_long_text_counts_for_every_decision_rule(overflow, literal_lm):
    def predict_label(method, **settings):
        return Classifier(LABELS, literal_lm, method, **settings).predict(["So it goes. " * 200 + "What a film."])[0]

    assert predict_label("direct", overflow="shorten") != "film"
    assert predict_label("direct", overflow=overflow) == "film"
    assert predict_label("direct", overflow=overflow, none_of_these=True) == "film"
    assert predict_label("auto", overflow=overflow, multi_label=True) == ["film"]
