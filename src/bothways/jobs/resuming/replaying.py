"""Caches each model call on disk, so that an interrupted fit resumes at its last call."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from bothways.jobs.resuming.workspace import write_cache_file
from bothways.models.classifier_loading import Model
from bothways.models.encoder_model import EncoderFunction
from bothways.models.language_model import LanguageModel
from bothways.models.protocols import EncoderInput, FloatArray, HiddenStates, Request

type _Output = tuple[list[FloatArray], HiddenStates]
type _Arrays = dict[str, np.ndarray]


def add_replaying(model: Model, directory: Path) -> Model:
    """A fit makes the same calls each time, so each call is one file in `directory`, named by a hash of its inputs."""
    if isinstance(model, LanguageModel):
        return _ReplayingModel(model, directory)

    def replay(run: EncoderFunction, inputs: Sequence[EncoderInput]) -> NDArray[np.float32]:
        return _get_or_compute_arrays(directory, (model.name, inputs), lambda: {"outputs": run(inputs)})["outputs"]

    return model.wrap_run(lambda run: partial(replay, run))


class _ReplayingModel(LanguageModel):
    def __init__(self, lm: LanguageModel, directory: Path) -> None:
        super().__init__(
            lm.scorer,
            lambda: lm.encoder,
            name=lm.name,
            context_length=lm.context_length,
            vocabulary_size=lm.vocabulary_size,
            tokens_per_call=lm.tokens_per_call,
            revision=lm.revision,
            causal=lm.causal,
        )
        self.result_cache, self._lm, self._directory = lm.result_cache, lm, directory

    def score(
        self, requests: Iterable[tuple[Sequence[int], Sequence[int]]], reuse: Sequence[int] = ()
    ) -> list[FloatArray]:
        batch = [Request(tuple(context), tuple(continuation)) for context, continuation in requests]
        return self._get_or_compute("score", batch, lambda: (self._lm.score(batch, reuse), {}))[0]

    def read(self, requests: Iterable[Request], reuse: Sequence[int] = ()) -> _Output:
        batch = list(requests)
        return self._get_or_compute("read", batch, lambda: self._lm.read(batch, reuse))

    def _get_or_compute(self, method: str, requests: list[Request], compute: Callable[[], _Output]) -> _Output:
        if not requests:
            return compute()
        contexts = list(dict.fromkeys(context for context, _ in requests))

        def compute_arrays() -> _Arrays:
            scores, states = compute()
            return {"scores": np.concatenate(scores), "states": np.array([states[key] for key in contexts if states])}

        arrays = _get_or_compute_arrays(self._directory, (self.name, method, requests), compute_arrays)
        ends = np.cumsum([len(continuation) for _, continuation in requests])
        return np.split(arrays["scores"], ends[:-1]), dict(zip(contexts, arrays["states"], strict=False))


def _get_or_compute_arrays(directory: Path, key: object, compute: Callable[[], _Arrays]) -> _Arrays:
    path = directory / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.safetensors"
    with suppress(OSError, SafetensorError):  # it is missing or damaged
        return safetensors.numpy.load(path.read_bytes())
    arrays = compute()
    write_cache_file(path, safetensors.numpy.save(arrays))
    return arrays
