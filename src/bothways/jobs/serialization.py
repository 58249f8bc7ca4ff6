"""Converts a batch's Predictions, by question, to one line of JSON and back, for the journal and Ray's workers."""

import json
from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Any

import numpy as np

from bothways.data.status import Abstention, Failure, RowStatus
from bothways.inference.predictions import Predictions

FORMAT_VERSION = 3


def serialize_predictions(predictions: Sequence[Predictions]) -> bytes:
    """The result contains no newline."""
    document = {"version": FORMAT_VERSION, "questions": list(map(_encode_question, predictions))}
    return json.dumps(document, separators=(",", ":")).encode()


def deserialize_predictions(data: bytes) -> list[Predictions]:
    """Raise ValueError if `data` is truncated or has another version."""
    document = json.loads(data)
    if not isinstance(document, dict) or document.get("version") != FORMAT_VERSION:
        raise ValueError(f"The predictions are not in format version {FORMAT_VERSION}.")
    return list(map(_decode_question, document["questions"]))


def _encode_question(predictions: Predictions) -> dict[str, Any]:
    status_indices = {status: index for index, status in enumerate(dict.fromkeys(predictions.statuses))}
    return {
        "label_names": predictions.label_names,
        "log_probabilities": b64encode(predictions.log_probabilities.astype("<f8").tobytes()).decode(),
        "selected": np.flatnonzero(predictions.selected).tolist(),
        "statuses": [status._asdict() for status in status_indices],
        "status_indices": [status_indices[status] for status in predictions.statuses],
        "extras": predictions.extras,
    }


def _decode_question(document: dict[str, Any]) -> Predictions:
    label_names = tuple(document["label_names"])
    log_probabilities = np.frombuffer(b64decode(document["log_probabilities"]), "<f8").reshape(-1, len(label_names))
    selected = np.zeros(log_probabilities.shape, dtype=bool)
    selected.flat[document["selected"]] = True
    statuses = [
        RowStatus(**fields | {"failure": Failure(fields["failure"]), "abstention": Abstention(fields["abstention"])})
        for fields in document["statuses"]
    ]
    row_statuses = [statuses[index] for index in document["status_indices"]]
    return Predictions(label_names, log_probabilities, selected, row_statuses, document["extras"])
