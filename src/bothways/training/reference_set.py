"""Fits the zero-shot weights of a named model's scorers and verifier on a small labelled reference set."""

import hashlib
import json
import tomllib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import log_expit, log_softmax

from bothways.config.config import Config
from bothways.data.records import TEXT, Record
from bothways.errors import InputError
from bothways.inference.verifier import PromptVerifier
from bothways.io.atomic import write_atomically
from bothways.models.classifier_loading import Model
from bothways.models.encoder_model import EncoderModel
from bothways.models.protocols import FloatArray, IntArray
from bothways.models.spec import ModelCache
from bothways.prompts.executor import PromptExecutor
from bothways.prompts.formats import get_model_kind
from bothways.scorers.protocol import ScorerContext
from bothways.training import planning

FORMAT_VERSION = 1  # of the stored scores
_L2_PENALTY = 0.03  # the reference set is small, and easier than real tasks
_VARIANCE_PENALTY = 0.08  # draws the weights together, since another scorer may be the best on another task
_MIN_TOTAL_WEIGHT = 0.05  # a model that fails on the reference set still has to rank the labels

type Subject = Literal["scorers", "verifier"]
type ReferenceScores = list[list[list[list[float]]]]  # [task][scorer or feature][text][label]


class ReferenceTask(NamedTuple):
    labels: list[str]
    records: list[Record]
    y_true: IntArray


def fit_scorer_weights(lm: Model, chat: bool, names: Sequence[str]) -> dict[str, float]:
    """Return the non-negative weights with which these scorers together best predict the reference labels."""
    key = f"{get_scores_key(lm, chat, 'scorers')}/{','.join(names)}"
    if key not in lm.result_cache:
        columns = [planning.list_model_scorers(lm).index(name) for name in names]
        lm.result_cache[key] = _fit_softmax_weights(
            [np.array(task)[columns] for task in _get_scores(lm, chat, "scorers")]
        )
    return dict(zip(names, lm.result_cache[key], strict=True))


def fit_verifier_weights(lm: Model, chat: bool) -> tuple[float, ...]:
    """Return the intercept and feature weights that give the log-odds that a label fits, at even prior odds."""
    key = f"{get_scores_key(lm, chat, 'verifier')}/weights"
    if key not in lm.result_cache:
        lm.result_cache[key] = _fit_logistic_weights([np.array(task) for task in _get_scores(lm, chat, "verifier")])
    return tuple(lm.result_cache[key])


@cache
def load_reference_tasks() -> list[ReferenceTask]:
    return [
        ReferenceTask(
            list(task),
            [{TEXT: text} for texts in task.values() for text in texts],
            np.repeat(np.arange(len(task)), [len(texts) for texts in task.values()]),
        )
        for task in tomllib.loads(_read_resource("reference_set.toml"))["tasks"]
    ]


def compute_reference_scores(lm: Model, chat: bool, subject: Subject) -> ReferenceScores:
    def score_task(labels: list[str], records: list[Record]) -> FloatArray:
        context = ScorerContext(Config(labels, chat=chat), PromptExecutor(lm), ModelCache())
        if subject == "verifier" and not isinstance(lm, EncoderModel):  # an embedding verifies by its own score
            return PromptVerifier(context).compute_features(records, np.ones((len(records), len(labels)), dtype=bool))
        scorers = (planning.AUTO_SCORERS[name].build(context) for name in planning.list_model_scorers(lm))
        return np.array([scorer.score(records, [None] * len(records)).logits for scorer in scorers])

    return [
        np.nan_to_num(score_task(labels, records)).round(2).tolist() for labels, records, _ in load_reference_tasks()
    ]


def get_scores_key(lm: Model, chat: bool, subject: Subject) -> str:
    kind = lm.kind if isinstance(lm, EncoderModel) else get_model_kind(lm, chat=chat)
    return f"{FORMAT_VERSION}/{subject}/{kind}/{lm.revision}"


def _get_scores(lm: Model, chat: bool, subject: Subject) -> ReferenceScores:
    """Return the scores from memory, from the package or from the disk cache, or else compute them."""
    key = get_scores_key(lm, chat, subject)
    if key not in lm.result_cache:
        packaged = _read_resource("reference_scores.json")
        # The packaged keys have no dtype, which changes these scores too little to matter.
        scores = json.loads(packaged).get(key.rpartition("/")[0])
        # A changed prompt changes the packaged scores, which invalidates the disk cache.
        cache_key = key + packaged if lm.revision else None
        lm.result_cache[key] = scores or _cache_on_disk(cache_key, lambda: compute_reference_scores(lm, chat, subject))
    return list(lm.result_cache[key])


def _cache_on_disk(key: str | None, compute: Callable[[], ReferenceScores]) -> ReferenceScores:
    from huggingface_hub.constants import HF_ASSETS_CACHE

    if key is None:
        return compute()
    path = Path(HF_ASSETS_CACHE) / "bothways" / f"reference-{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
    expected_shapes = [(len(task.records), len(task.labels)) for task in load_reference_tasks()]
    with suppress(OSError, ValueError, TypeError):
        scores: ReferenceScores = json.loads(path.read_bytes())
        if [np.shape(task)[1:] for task in scores] == expected_shapes:
            return scores
    scores = compute()
    with suppress(OSError, InputError):  # without a writable cache, the scores are computed again next time
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps(scores))
    return scores


def _fit_softmax_weights(scores: list[FloatArray]) -> list[float]:
    from scipy.optimize import minimize  # slow to import

    scorer_count = len(scores[0])
    scale = np.mean([(task - task.mean(axis=2, keepdims=True)).std(axis=(1, 2)) for task in scores], axis=0) + 1e-3

    def compute_loss(weights: FloatArray) -> float:
        losses = [
            -log_softmax(np.tensordot(weights / scale, task, 1), axis=1)[np.arange(len(y_true)), y_true].mean()
            for task, (_, _, y_true) in zip(scores, load_reference_tasks(), strict=True)
        ]
        return float(
            np.mean(losses) + _L2_PENALTY * weights @ weights + _VARIANCE_PENALTY * scorer_count * weights.var()
        )

    weights = minimize(compute_loss, np.full(scorer_count, 0.5), bounds=[(0, None)] * scorer_count, tol=1e-10).x
    weights += max(0, _MIN_TOTAL_WEIGHT - weights.sum()) / scorer_count
    return [round(float(weight), 3) for weight in weights / scale]


def _fit_logistic_weights(scores: list[FloatArray]) -> list[float]:
    from scipy.optimize import minimize  # slow to import

    features = np.concatenate([task.reshape(len(task), -1) for task in scores], axis=1).T
    fits = np.concatenate(
        [np.eye(len(task.labels), dtype=bool)[task.y_true].ravel() for task in load_reference_tasks()]
    )
    mean, scale = features.mean(axis=0), features.std(axis=0) + 1e-3

    def compute_loss(weights: FloatArray) -> float:
        log_odds = weights[0] + (features - mean) / scale @ weights[1:]
        balanced_loss = -(log_expit(log_odds[fits]).mean() + log_expit(-log_odds[~fits]).mean()) / 2
        return float(balanced_loss + 0.01 * weights[1:] @ weights[1:])

    bounds = [(None, None), *[(0, None)] * len(mean)]
    weights = minimize(compute_loss, np.zeros(len(mean) + 1), bounds=bounds, tol=1e-10).x
    return [round(float(value), 3) for value in (weights[0] - mean / scale @ weights[1:], *weights[1:] / scale)]


def _read_resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
