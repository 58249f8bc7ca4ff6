"""Stores each finished run in one JSON file, so that an interrupted grid resumes."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, Any, Literal, Self

import numpy as np
import tomli_w
from pydantic import BaseModel, ConfigDict, Field, model_validator

from bothways.config.task import Task
from bothways.evaluation.metrics import NO_PREDICTION, LabelledPredictions
from bothways.evaluation.reproduce.public_sets import Benchmark
from bothways.evaluation.reproduce.summary import RunResult
from bothways.io.atomic import translate_write_errors, write_atomically
from bothways.models.language_model import LanguageModel
from bothways.prompts.prompt import Prompt
from bothways.training.prompt_tuning import get_learning_rate

FORMAT_VERSION: Literal[1] = 1

# The settings that a key hashes, in this order, with the values that it omits. They are the defaults of release 0.1.0,
# and must not follow `Config`: any change here orphans the stored runs.
_OMITTED_VALUES: dict[str, Any] = {
    **{"labels": None, "model": None, "method": "auto", "question": None, "template": ()},
    **{"words": {}, "verbalizers": {}, "descriptions": {}, "chat": True, "prior": "uniform", "correction": None},
    **{"content_free": ("N/A", "", "[MASK]"), "per_token": False, "min_probability": 0.0, "precision": None},
    **{"examples": (), "doubted": (), "shots": None, "draw": "balanced", "demonstrations": "concat", "show": "pairs"},
    **{"seed": 0, "separator": "\n\n", "end_token": False, "max_text_tokens": None, "max_example_tokens": None},
    **{"max_prompt_tokens": None, "overflow": "shorten", "adapt": False, "multi_label": False, "none_of_these": False},
    **{"telling_words": 0, "tuning": None, "steps": 100, "batch_size": 8, "learning_rate": None, "soft_tokens": 20},
}

_Fraction = Annotated[float, Field(ge=0, le=1)]


class _StoredPredictions(BaseModel):
    """The fields of LabelledPredictions."""

    model_config = ConfigDict(strict=True)

    truth: list[int]
    predicted: list[Annotated[int, Field(ge=NO_PREDICTION)]]
    confidence: list[_Fraction | None]

    @model_validator(mode="after")
    def _validate_rows(self) -> Self:
        rows = zip(self.truth, self.predicted, self.confidence, strict=True)
        if any((predicted == NO_PREDICTION) != (confidence is None) for _, predicted, confidence in rows):
            raise ValueError("a row must have a confidence if and only if it has a prediction")
        return self


class _StoredRun(BaseModel):
    """The schema of a file: the version, the fields of RunResult, and the predictions."""

    model_config = ConfigDict(strict=True)

    version: Literal[1]
    set: str
    setting: str
    method: str
    template: str
    seed: int | None
    rows: int
    accuracy: _Fraction
    macro_f1: _Fraction
    answers: _StoredPredictions


class RunStore:
    def __init__(self, directory: Path | None = None) -> None:
        cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self.directory = directory or cache_directory / "bothways" / "runs"
        with translate_write_errors(self.directory, "keep"):
            self.directory.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=self.directory).close()  # fail now, and not after the first run

    def load_run(self, key: str, benchmark: Benchmark) -> LabelledPredictions | None:
        """Return the stored predictions, or None if the file is missing, damaged or inconsistent with `benchmark`."""
        try:
            stored = _StoredRun.model_validate_json((self.directory / f"{key}.json").read_bytes()).answers
        except (OSError, ValueError):
            return None
        if stored.truth != benchmark.y_true.tolist() or max(stored.predicted) >= len(benchmark.task.labels):
            return None
        return LabelledPredictions(benchmark.y_true, np.array(stored.predicted), np.array(stored.confidence, float))

    def save_run(self, key: str, result: RunResult, predictions: LabelledPredictions) -> None:
        answers = _StoredPredictions(
            truth=predictions.y_true.tolist(),
            predicted=predictions.y_pred.tolist(),
            confidence=[None if np.isnan(value) else value for value in predictions.confidence.tolist()],
        )
        stored = _StoredRun(version=FORMAT_VERSION, **result._asdict(), answers=answers)
        with write_atomically(self.directory / f"{key}.json", parameter="keep") as temporary_path:
            temporary_path.write_bytes(stored.model_dump_json().encode())


def compute_run_key(lm: LanguageModel, task: Task, prompts: Sequence[Prompt], benchmark: Benchmark) -> str:
    """Return a hash of the model, the prompts, the settings and the rows. It is the name of the run's file."""
    values = task.model_dump()
    settings = {name: values[name] for name, omitted in _OMITTED_VALUES.items() if values[name] != omitted}
    settings |= task.model_dump(exclude=set(_OMITTED_VALUES), exclude_defaults=True)  # settings added after 0.1.0
    task_text = tomli_w.dumps({"version": 1, **settings})
    true_labels = [benchmark.task.labels[index] for index in benchmark.y_true.tolist()]
    prompt_keys = [prompt.key for prompt in prompts]
    parts = [FORMAT_VERSION, lm.name, lm.revision, prompt_keys, task_text, benchmark.records, true_labels]
    if task.tuning:
        parts += [task.steps, task.batch_size, task.soft_tokens, get_learning_rate(task, task.to_dataset())]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
