"""The harness's `hf` back end, with the bothways engine in place of its forward passes."""

import inspect
import logging
import os
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn, cast

from lm_eval.api.model import TemplateLM
from lm_eval.api.registry import register_model
from lm_eval.models.huggingface import HFLM
from lm_eval.models.utils import resolve_max_length

from bothways.errors import InputError, format_list, quote_text
from bothways.lm_eval import generation
from bothways.lm_eval.chunks import iter_chunks
from bothways.models.engine.base import EngineScorer
from bothways.models.language_model import LanguageModel
from bothways.models.loading import DTYPES, open_checkpoint, wrap_checkpoint
from bothways.models.pretrained import read_tokenizer
from bothways.models.remote.address import is_url
from bothways.progress import hide_progress, show_progress

BACKEND_NAME = "bothways"
AUTO_DEVICE = "auto"  # the harness's command line cannot leave the device unset
_CHECKPOINT_DTYPE = "auto"

type _Texts = tuple[str, str] | None  # None for a rolling window of a document

_logger = logging.getLogger(__name__)


@register_model(BACKEND_NAME)
class BothwaysLM(HFLM):  # type: ignore[misc]
    """A model for `lm_eval.simple_evaluate`, on tasks of type loglikelihood, multiple_choice or loglikelihood_rolling.

    `pretrained` is a hub name, a directory or a loaded transformers model. The arguments are those of `hf`, except
    that `dtype` defaults to float32, and batch sizes have no effect.
    """

    def __init__(
        self,
        pretrained: Any = None,
        *,
        tokenizer: Any = None,
        revision: str | None = None,
        device: Any = None,
        dtype: Any = "float32",
        max_length: int | None = None,
        add_bos_token: bool | None = None,
        prefix_token_id: int | None = None,
        enable_thinking: bool | None = None,
        chat_template_args: dict[str, Any] | None = None,
        batch_size: int | str | None = None,
        max_batch_size: int | None = None,
        **unknown: Any,
    ) -> None:
        dtype = str(dtype).removeprefix("torch.")
        _validate_arguments(pretrained, dtype, max_length, list(unknown))
        TemplateLM.__init__(self)  # HFLM.__init__ reads pickles, and ties weights that a checkpoint has untied
        revision = None if revision is None else str(revision)  # the harness reads 1234 as a number
        device = None if device == AUTO_DEVICE else device
        checkpoint = open_checkpoint(pretrained, device=device, dtype=dtype, tokenizer=tokenizer, revision=revision)
        model = checkpoint.model
        self._engine = wrap_checkpoint(checkpoint, model.dtype if dtype == _CHECKPOINT_DTYPE else dtype)
        self._model_info = {
            "model_num_parameters": model.num_parameters(),
            "model_dtype": cast(EngineScorer, self._engine.scorer).dtype,  # int8 may have fallen back to float32
            "model_revision": revision or "main",
            "model_sha": "" if Path(model.name_or_path).is_dir() else checkpoint.revision or "",
        }
        self._config = model.config
        self.backend = "causal" if self._engine.causal else "seq2seq"
        self.tokenizer = read_tokenizer(checkpoint.tokenizer_source, checkpoint.tokenizer_revision)
        if add_bos_token is not None and isinstance(checkpoint.tokenizer_source, str | os.PathLike):
            self.tokenizer.add_bos_token = add_bos_token  # hf does not modify a loaded tokenizer
        self._max_length = max_length or resolve_max_length(self._config, self.tokenizer)
        self.tokenizer.model_max_length = sys.maxsize  # disables its warning about texts that are truncated later
        self.add_bos_token = add_bos_token
        self.custom_prefix_token_id = prefix_token_id
        self.enable_thinking = enable_thinking
        thinking_args = {} if enable_thinking is None else {"enable_thinking": enable_thinking}
        self.chat_template_args = (chat_template_args or {}) | thinking_args
        self.batch_size_per_gpu = sys.maxsize  # all of a chunk's rolling windows go to the engine at once
        # The harness encodes the context again for each choice, alternating with the whole request.
        self._encode_cached = lru_cache(maxsize=2)(super().tok_encode)
        self._truncated_count = 0

    def loglikelihood(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[tuple[float, bool]]:
        for request in requests:
            if not any(request.args):
                raise InputError(f"The task {request.task_name!r} has an empty text to score. Remove that document.")
        self._truncated_count = 0
        results: list[tuple[float, bool]] = self._score_in_chunks(super().loglikelihood, requests, disable_tqdm)
        if self._truncated_count:
            _logger.warning(
                f"{self._truncated_count:,} of {len(requests):,} requests were truncated from the left, "
                f"to fit a context length of {self.max_length:,} tokens."
            )
        return results

    def loglikelihood_rolling(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[float]:
        return self._score_in_chunks(super().loglikelihood_rolling, requests, disable_tqdm)

    def generate_until(self, requests: Sequence[Any], disable_tqdm: bool = False) -> NoReturn:
        raise generation.build_generation_error(requests)

    def tok_encode(self, string: str, *arguments: Any, **options: Any) -> list[int]:
        return list(self._encode_cached(string, *arguments, **options))

    def get_model_info(self) -> dict[str, Any]:
        """Return the same fields as `hf`. The commit is that of the loaded files, so the hub is not contacted."""
        return dict(self._model_info)

    def _score_in_chunks[Result](
        self, score: Callable[..., list[Result]], requests: Sequence[Any], disable_progress: bool
    ) -> list[Result]:
        generation.reject_pending_generation()
        results: dict[int, Result] = {}
        display = hide_progress if disable_progress else show_progress
        with display(len(requests), "Scoring", "requests") as advance:
            for chunk in iter_chunks([request.args for request in requests], self._engine.tokens_per_call):
                results.update(zip(chunk, score([requests[index] for index in chunk], disable_tqdm=True), strict=True))
                advance(len(chunk))
        return [results[index] for index in range(len(requests))]

    def _loglikelihood_tokens(
        self, requests: Sequence[tuple[_Texts, list[int], list[int]]], **_: Any
    ) -> list[tuple[float, bool]]:
        scores, greedy = self._engine.score_greedy([self._truncate_request(*request) for request in requests])
        results = [(float(logprobs.sum()), is_greedy) for logprobs, is_greedy in zip(scores, greedy, strict=True)]
        for request, result in zip(requests, results, strict=True):
            if request[0] is not None:
                self.cache_hook.add_partial("loglikelihood", request[0], result)
        return results

    def _truncate_request(
        self, texts: _Texts, context: list[int], continuation: list[int]
    ) -> tuple[list[int], list[int]]:
        """Truncate the context from the left, as `hf` does. A causal model's last token is predicted, not input."""
        if texts and not (context and 0 < len(continuation) <= self.max_length):
            raise InputError(
                f"The harness splits a request into {len(context):,} tokens of context and {len(continuation):,} to "
                f"score, for {quote_text(texts[1])} after {quote_text(texts[0][-60:])}. Each part needs a token, and "
                f"the second at most {self.max_length:,}. Check that document, and the task's target_delimiter."
            )
        token_budget = self.max_length + 1 - len(continuation) if self._engine.causal else self.max_length
        self._truncated_count += len(context) > token_budget
        return context[-token_budget:], continuation


def _validate_arguments(pretrained: Any, dtype: str, max_length: Any, unknown: list[str]) -> None:
    if unknown:
        supported = list(inspect.signature(BothwaysLM).parameters)[:-1]
        raise InputError(
            f"The bothways back end does not take {format_list(unknown)}. Omit that, or use the hf back end. "
            f"It takes: {', '.join(supported)}."
        )
    if pretrained is None:
        raise InputError(
            "No model is named. Set the model argument `pretrained`, as in pretrained=openai-community/gpt2."
        )
    if isinstance(pretrained, LanguageModel) or is_url(pretrained):
        raise InputError(
            "`pretrained` cannot be a server or the result of bothways.load. Give a hub name, a directory or a "
            "transformers model. For a server, use the harness's local-completions back end."
        )
    if dtype not in (*DTYPES, _CHECKPOINT_DTYPE):
        raise InputError(f"`dtype` cannot be {dtype!r}. Choose {', '.join(DTYPES)}, or auto for the checkpoint's own.")
    if max_length is not None and not (type(max_length) is int and max_length > 0):
        raise InputError(f"`max_length` cannot be {max_length!r}. Give a positive number of tokens, such as 1024.")
