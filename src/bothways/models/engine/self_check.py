"""Compares the optimized runners with the unmodified model on a small branching trie, once at load time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bothways.errors import InputError, get_first_line
from bothways.models.engine.architecture import SlidingWindow
from bothways.models.engine.batch_runner import BatchRunner
from bothways.models.engine.memory import PassSize
from bothways.models.engine.network import Network
from bothways.models.engine.precision import use_exact_inference
from bothways.models.engine.trie_runner import Tiling, TrieRunner
from bothways.models.trie import UNLIMITED, Path

PROBE_LENGTH = 5
_PROBES = ((1, 2, 3, 4, 5), (1, 2, 3, 6, 7), (1, 2, 8, 9, 10))
_PREFIX_LENGTH = 2  # all probes share these tokens. They have no output, which exercises the code that skips work.
_PROBE_WINDOW_SIZE = 3
_MIN_LOGPROB = -100.0  # some models give tokens a logit of minus infinity


class SelfCheck:
    def __init__(self, model: Any) -> None:
        """Compute the reference scores. Raise InputError unless `model` is a causal model of text."""
        self._model = model
        embedding_count = len(model.get_input_embeddings().weight)
        stride = max(1, min(embedding_count // 12, 97))
        self._paths = [
            Path(tuple(token * stride % embedding_count for token in probe), _PREFIX_LENGTH, PROBE_LENGTH)
            for probe in _PROBES
        ]
        try:
            self._expected = expected = self._compute_reference()
        except (AttributeError, TypeError, ValueError) as error:  # some multimodal models require an image
            raise InputError(
                f"This {model.config.model_type} model cannot score text alone ({get_first_line(error)}). "
                "Choose a causal language model, such as openai-community/gpt2."
            ) from error
        self._tolerance = 1e-4 if model.dtype == torch.float32 else 0.2
        self.vocabulary_size: int = min(embedding_count, expected.shape[-1])
        if expected.isnan().any():
            raise InputError(f'The model gives NaN scores in {model.dtype}. Try `dtype="float32"`.')
        if not self._is_close(expected[0, :_PREFIX_LENGTH], expected[-1, :_PREFIX_LENGTH]):
            raise InputError(
                f"This {model.config.model_type} model is bidirectional, so it defines no P(Suffix | Prefix). "
                "Choose a causal language model, such as openai-community/gpt2."
            )

    def verify_trie_runner(
        self, network: Network, tiling: Tiling | None, sliding_window: SlidingWindow | None = None
    ) -> bool:
        """With `sliding_window`, the runner and the reference both use a window that is shorter than the probes."""
        short_window = sliding_window._replace(size=_PROBE_WINDOW_SIZE) if sliding_window else None
        small_tiling = tiling and Tiling(2, 1 if tiling.min_shared_keys < UNLIMITED else UNLIMITED)
        runner = TrieRunner(network, PassSize(6), small_tiling, short_window)
        get_expected = self._compute_short_window_reference if sliding_window else lambda: self._expected
        return self._verify_runner(network, runner, get_expected)

    def verify_batch_runner(self, network: Network, *, resume: bool = False) -> bool:
        runner = BatchRunner(network, PassSize(3 * PROBE_LENGTH), is_length_sensitive=False, resume=resume)
        return self._verify_runner(network, runner, lambda: self._expected)

    def _compute_reference(self) -> Tensor:
        with use_exact_inference(self._model.device):
            tokens = torch.tensor([path.tokens for path in self._paths], device=self._model.device)
            logits: Tensor = self._model(input_ids=tokens, use_cache=False, return_dict=True).logits
            return logits.float().log_softmax(dim=-1)

    def _compute_short_window_reference(self) -> Tensor:
        config = self._model.config.get_text_config()
        window_size, config.sliding_window = config.sliding_window, _PROBE_WINDOW_SIZE
        try:
            return self._compute_reference()
        finally:
            config.sliding_window = window_size

    def _verify_runner(
        self, network: Network, runner: TrieRunner | BatchRunner, get_expected: Callable[[], Tensor]
    ) -> bool:
        try:
            expected = get_expected()[:, _PREFIX_LENGTH:].flatten(0, 1)
            actual = torch.empty_like(expected)
            for block in runner.run_paths(self._paths):
                with use_exact_inference(network.device):
                    actual[block.positions] = network.head.compute_distributions(block.states)[block.rows]
        except torch.OutOfMemoryError:
            raise
        except Exception:  # a model that does not support these inputs can raise anything
            return False
        return self._is_close(actual, expected)

    def _is_close(self, actual: Tensor, expected: Tensor) -> bool:
        """The tolerance is relative to the scores' standard deviation, so it is equally strict for a tiny model."""
        actual, expected = actual.clamp(min=_MIN_LOGPROB), expected.clamp(min=_MIN_LOGPROB)
        return bool(((actual - expected).std(dim=-1) <= self._tolerance * expected.std(dim=-1) + 1e-6).all())
