"""What the causal and the encoder-decoder scorer have in common: locking, out-of-memory retries and result assembly."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from bothways.errors import InputError
from bothways.models.engine.architecture import Architecture
from bothways.models.engine.memory import PassSize
from bothways.models.protocols import FloatArray, HiddenStates, Request, TokenIds


class TokenScores(NamedTuple):
    """The results for all continuation tokens of a call, in flat arrays."""

    logprobs: FloatArray
    is_argmax: NDArray[np.bool_]  # meaningful only if `check_argmax` was set
    offsets: Sequence[int]  # per request, the index of its first token in both arrays
    hidden_states: HiddenStates  # complete only if `pool_states` was set


class EngineScorer(ABC):
    """Runs one call at a time, because forward passes mutate the model and share the device's memory."""

    vocabulary_size: int

    def __init__(self, model: Any, nodes_per_pass: int, *, quantized: bool) -> None:
        self.nodes_per_pass = nodes_per_pass
        self.dtype: torch.dtype = torch.int8 if quantized else model.dtype  # of the linear layers
        self.architecture = Architecture.from_config(model.config, nodes_per_pass)
        self._pass_size = PassSize(nodes_per_pass)
        self._lock = threading.RLock()

    def score(self, requests: Sequence[Request], reuse: TokenIds = ()) -> list[FloatArray]:
        return self._score_requests(requests, reuse)[0]

    def score_greedy(self, requests: Sequence[Request], reuse: TokenIds = ()) -> tuple[list[FloatArray], list[bool]]:
        scores, result = self._score_requests(requests, reuse, check_argmax=True)
        return scores, [bool(flags.all()) for flags in _split_by_request(result.is_argmax, result.offsets, requests)]

    def score_with_states(
        self, requests: Sequence[Request], reuse: TokenIds = ()
    ) -> tuple[list[FloatArray], HiddenStates]:
        scores, result = self._score_requests(requests, reuse, pool_states=True)
        return scores, result.hidden_states

    @abstractmethod
    def _score_tokens(
        self, requests: Sequence[Request], reuse: TokenIds, *, check_argmax: bool, pool_states: bool
    ) -> TokenScores: ...

    @abstractmethod
    def _clear_caches(self) -> None: ...

    def _run_exclusively[Result](self, work: Callable[[], Result]) -> Result:
        with self._lock:
            return self._pass_size.run_with_retries(work, self._clear_caches)

    def _score_requests(
        self, requests: Sequence[Request], reuse: TokenIds, *, check_argmax: bool = False, pool_states: bool = False
    ) -> tuple[list[FloatArray], TokenScores]:
        work = partial(self._score_tokens, requests, reuse, check_argmax=check_argmax, pool_states=pool_states)
        result = self._run_exclusively(work)
        if np.isnan(result.logprobs).any():
            raise InputError(f'The model\'s arithmetic overflowed in {self.dtype}. Try `dtype="float32"`.')
        return _split_by_request(result.logprobs, result.offsets, requests), result


def _split_by_request[Scalar: np.generic](
    values: NDArray[Scalar], offsets: Sequence[int], requests: Sequence[Request]
) -> list[NDArray[Scalar]]:
    pairs = zip(offsets, requests, strict=True)
    return [values[offset : offset + len(continuation)] for offset, (_, continuation) in pairs]
