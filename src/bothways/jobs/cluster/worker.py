"""One of Ray Data's actors: it loads checkpoints and their models, and predicts batches of records."""

import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from typing import Any

import pyarrow as pa

from bothways.errors import InputError
from bothways.inference.predictions import Predictions
from bothways.jobs.answering import QuestionPredictor, iter_answers
from bothways.jobs.cluster.packing import SerializedPredictor
from bothways.jobs.serialization import deserialize_predictions, serialize_predictions
from bothways.training.loader import SharedModel


@dataclass
class Worker:
    questions: Sequence[SerializedPredictor]
    driver_version: str  # of bothways
    device: str
    thread_count: int

    def __call__(self, batch: pa.Table) -> pa.Table:
        """An InputError is returned as data, so that the driver reports it once and with no traceback."""
        (row,) = batch.to_pylist()
        response = {"index": row["index"], "error": "", "predictions": b"", "seconds": 0.0}
        try:
            question_predictors, start_time = self._question_predictors, time.perf_counter()
            batches = iter_answers(question_predictors, json.loads(row["records"]))
            by_question = zip(*batches, strict=True)
            response["predictions"] = serialize_predictions(list(map(Predictions.concatenate, by_question)))
            response["seconds"] = time.perf_counter() - start_time
        except InputError as error:
            response["error"] = str(error).encode(errors="replace").decode()
        return pa.Table.from_pylist([response])

    @cached_property
    def _question_predictors(self) -> list[QuestionPredictor]:
        """Loaded within the first batch, so that a crash during loading counts against that batch's retries."""
        if (version := metadata.version("bothways")) != self.driver_version:
            raise InputError(f"It has bothways {version}. Install {self.driver_version} on every machine.")
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        import torch

        torch.set_num_threads(self.thread_count)
        models = SharedModel()
        return [question.unpack(self.device, models) for question in self.questions]


def parse_response(response: dict[str, Any]) -> list[Predictions]:
    if response["error"]:
        raise InputError(f"A worker stopped. {response['error']}")
    return deserialize_predictions(response["predictions"])
