"""Loads and verifies a local copy of the server's tokenizer, because texts are tokenized on the client."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from bothways.errors import InputError, format_list, quote_text
from bothways.models.pretrained import read_text_config, read_tokenizer
from bothways.models.protocols import TokenIds

_REMEDY = "Add its directory or hub name to the URL, as in http://HOST:PORT#tokenizer=owner/model"
_SAMPLE_TEXTS = ["It was great.\n\nLabel: POSITIVE", "Don't  pay $12345.67 (x_y)!", "naïve Größe, 東京 мир 🙂"]


def load_first_tokenizer(names: Sequence[Any]) -> tuple[Any, Any]:
    """Return the first of these tokenizers that loads, and the model config stored with it, if any."""
    for name in names:
        with suppress(InputError):
            # For Qwen, only the config names the start token.
            return read_tokenizer(name), read_text_config(name) if isinstance(name, str) else None
    raise InputError(f"The server's tokenizer could not be loaded from {format_list(names)} on this machine. {_REMEDY}")


def verify_tokenizer(tokenizer: Any, tokenize_on_server: Callable[[list[str]], list[TokenIds]]) -> None:
    """Compare the tokenizer with the server's on varied text, and on tokens from across the vocabulary."""
    sample_ids = [len(tokenizer) * step // 16 - 1 for step in range(1, 17)]
    texts = [*_SAMPLE_TEXTS, "A " + tokenizer.decode(sample_ids, skip_special_tokens=True)]
    for text, server_ids in zip(texts, tokenize_on_server(texts), strict=True):
        if (local_ids := tuple(tokenizer.encode(text, add_special_tokens=False, verbose=False))) != server_ids:
            raise InputError(
                f"The tokenizer {quote_text(str(tokenizer.name_or_path))} is not the server's: it turns "
                f"{quote_text(text)} into {local_ids!r:.60}, and the server into {server_ids!r:.60}. {_REMEDY}"
            )


def hash_tokenizer(tokenizer: Any, start_ids: TokenIds) -> str:
    identity = sorted(tokenizer.get_vocab().items()), tokenizer.chat_template, start_ids
    return hashlib.sha256(repr(identity).encode()).hexdigest()
