"""A worker, called in this process with what Ray would send it."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch

import bothways
from bothways import InputError, Task
from bothways.checkpoint.storage import serialize_state
from bothways.explanation.attribution import predict_with_attributions
from bothways.jobs.cluster.packing import SerializedPredictor
from bothways.jobs.cluster.worker import Worker, parse_response
from bothways.training.loader import PredictorLoader

TASK = Task(["good", "bad"], method="direct")
EXAMPLES = [f"{words} {number}" for number in range(4) for words in ("ship card", "the film was")], ["good", "bad"] * 4


def fit_predictor(lm, task=TASK):
    return PredictorLoader(task.to_config(), task.to_dataset(), model=lm).load_predictor()


def predict_on_worker(state, records, version=bothways.__version__):
    worker = Worker([SerializedPredictor(serialize_state(state), 1)], version, "cpu", torch.get_num_threads())
    rows = json.dumps([[record] for record in records]).encode()
    return parse_response(worker(pa.table({"index": [0], "records": [rows]})).to_pylist()[0])[0]


def test_worker_rejects_other_model(tiny_lm, tiny_t5):
    state = fit_predictor(tiny_lm).export_state()
    other_spec = fit_predictor(tiny_t5).state.model.spec
    with pytest.raises(InputError, match="gives other scores"):
        predict_on_worker(replace(state, model=replace(state.model, spec=other_spec)), [{"text": "a"}])


def test_worker_runs_the_ensemble(tiny_ensemble):
    predictor = fit_predictor(None, Task(["good", "bad"]).with_examples(*EXAMPLES))
    records = [{"text": text} for text in ("It was great.", "東京")]
    actual = predict_on_worker(predictor.export_state(), records)
    np.testing.assert_allclose(
        actual.probabilities, predictor.predict(records).probabilities, atol=1e-4, equal_nan=False
    )


def test_worker_rejects_other_version(tiny_lm):
    with pytest.raises(InputError, match="Install 0"):
        predict_on_worker(fit_predictor(tiny_lm).export_state(), [{"text": "a"}], version="0")


@pytest.mark.parametrize(
    "settings",
    [
        {"shots": 2, "correction": "batch"},
        {"method": "auto", "shots": 0, "precision": 0.5},
        {"multi_label": True, "min_probability": 0.01},
        {"tuning": "head", "steps": 1},
    ],
)
def test_worker_predictions_match_local_predictions(tiny_lm, settings):
    predictor = fit_predictor(tiny_lm, TASK.with_examples(*EXAMPLES).replace(**settings))
    records = [{"text": text} for text in ("It was great.", "", "\ufffd 東京", "long " * 80)]
    expected = predict_with_attributions(predictor, records, 1)
    actual = predict_on_worker(predictor.export_state(), records)
    assert any(expected.labels)
    assert (actual.labels, actual.statuses, actual.extras) == (expected.labels, expected.statuses, expected.extras)
    np.testing.assert_allclose(actual.log_probabilities, expected.log_probabilities, atol=1e-4)
