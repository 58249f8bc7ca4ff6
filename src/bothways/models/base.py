"""What language models, NLI models and embedding models have in common."""

import threading
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

from bothways.models.tokenization import TextEncoder


class TextModel:
    """A model's identity and limits, and its tokenizer. `LanguageModel` documents the parameters."""

    def __init__(
        self,
        make_encoder: Callable[[], TextEncoder],
        name: str,
        revision: str | None,
        context_length: int,
        tokens_per_call: int,
    ) -> None:
        self.name, self.revision = name, revision
        self.context_length, self.tokens_per_call = context_length, tokens_per_call
        self.result_cache: dict[str, Any] = {}  # results that callers compute once per model
        self._make_encoder, self._encoder_lock = cache(make_encoder), threading.Lock()

    @cached_property
    def encoder(self) -> TextEncoder:
        # Built on first use, because scoring token ids needs no tokenizer. cached_property itself has no lock.
        with self._encoder_lock:
            return self._make_encoder()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"
