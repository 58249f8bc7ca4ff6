"""The tokenizer and chat template of a llama.cpp server, which are in its GGUF file and have no name on the hub."""

import re
from typing import Any

from bothways.models.libraries import hold_loading_lock
from bothways.models.remote.connection import Connection
from bothways.models.remote.responses import convert_parse_errors

_TAG_PATTERN = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")
# What the server reports for a model that has no chat template, without its whitespace.
_FALLBACK_TEMPLATE = (
    "{%-formessageinmessages-%}{{-'<|im_start|>'+message.role+''+message.content+'<|im_end|>'-}}{%-endfor-%}"
    "{%-ifadd_generation_prompt-%}{{-'<|im_start|>assistant'-}}{%-endif-%}"
)


class LlamaCppTokenizer:
    """The part of a transformers tokenizer's interface that `TextEncoder` uses, over /tokenize and /detokenize."""

    def __init__(self, connection: Connection, model: str, properties: dict[str, Any], vocabulary_size: int) -> None:
        """`properties` is the response of /props."""
        self._connection, self._model, self._vocabulary_size = connection, model, vocabulary_size
        template = properties.get("chat_template") or ""
        self.chat_template = "" if "".join(template.split()) == _FALLBACK_TEMPLATE else template
        self._named_tokens: dict[str, Any] = {name: properties.get(name) or "" for name in ("bos_token", "eos_token")}
        self._special_ids = self._find_special_ids({*self._named_tokens.values(), *_TAG_PATTERN.findall(template)})
        self.all_special_ids = frozenset(self._special_ids.values())
        self.added_tokens_decoder: dict[int, Any] = {}
        # A GGUF file without a start token is given an ordinary token, such as a comma, which does not count.
        self.bos_token_id, self.eos_token_id = map(self._special_ids.get, self._named_tokens.values())
        self._prefix_space = ""
        self._prefix_space = self.decode(self.encode("a", add_special_tokens=False)).removesuffix("a")

    def __len__(self) -> int:
        return self._vocabulary_size

    def get_vocab(self) -> dict[str, int]:
        """Return only the special tokens, since the server has no endpoint that lists its vocabulary."""
        return self._special_ids

    def encode(
        self, text: str, *, add_special_tokens: bool = True, split_special_tokens: bool = False, verbose: bool = False
    ) -> list[int]:
        body = {"content": text, "add_special": add_special_tokens, "parse_special": not split_special_tokens}
        return list(self._request_field("/tokenize", body, "tokens"))

    def decode(self, token_ids: list[int], *, clean_up_tokenization_spaces: bool = False) -> str:
        """Decode without the space that SentencePiece prepends to a text. Invalid UTF-8 becomes U+FFFD."""
        text = str(self._request_field("/detokenize", {"tokens": list(map(int, token_ids))}, "content"))
        return text.removeprefix(self._prefix_space)

    def get_chat_template(self) -> str:
        return self.chat_template

    def apply_chat_template(self, messages: list[dict[str, str]], *, tokenize: bool, **options: Any) -> str:
        """Render as a local model does, in Jinja's sandbox. The server's /apply-template would insert today's date."""
        with hold_loading_lock():
            from transformers.utils.chat_template_utils import render_jinja_template

        return render_jinja_template([messages], **self._named_tokens, **options)[0][0]

    def _find_special_ids(self, candidates: set[str]) -> dict[str, int]:
        """Keep the candidates that are tokens even after a space, with which ordinary text would merge."""
        body = {"content": " " + " ".join(sorted(candidates)), "parse_special": True, "with_pieces": True}
        return {
            token["piece"]: token["id"]
            for token in self._request_field("/tokenize", body, "tokens")
            if isinstance(token["piece"], str) and token["piece"] in candidates
        }

    def _request_field(self, path: str, body: dict[str, Any], field: str) -> Any:
        with convert_parse_errors(self._connection, "does not say how it tokenizes a text"):
            return self._connection.request_json(path, {"model": self._model, **body})[field]
