"""Converts text to token ids. No other module does.

The join rule: a segment's trailing spaces move to the start of the next segment, and each segment is tokenized alone.
So a segment boundary is always a token boundary, and "Review: " + "great" is tokenized as "Review:" + " great".
"""

import re
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple, cast

from bothways.errors import InputError
from bothways.models.chat_template import extract_frames
from bothways.models.protocols import TokenIds

_ANCHORS = ("\n", "0", "a")  # prepended to a text, so that it is tokenized as in the middle of a sequence
_RARE_LETTERS = "\u16a0\u2d80\ua66e\ua840\U00010080\U00012031\U00013000\U00016844"  # from eight rare scripts
_MAX_CHARACTERS_PER_TOKEN = 32  # far above the mean of any real text
_CACHE_SIZE, _MAX_CACHED_CHARACTERS = 2048, 2000
_MEMOIZED_RESULT_COUNT = 16_384


class Markup(str):
    """Chat template output, in which special tokens are parsed. In any other string they are plain text."""


class UserText(str):
    """A user's text within a prompt. It is the only kind of segment that can be truncated."""


class EncodedSegments(NamedTuple):
    ids: TokenIds
    trailing_spaces: str  # removed from the end of the last segment; they belong to the next one
    is_initial: bool  # whether the next segment is the first text of the sequence
    is_truncated: bool  # whether any `UserText` lost tokens
    text_ids: TokenIds  # the part of `ids` that came from `UserText` segments
    text_lengths: tuple[int, ...]  # the token count of each `UserText`


def move_spaces(left: str, right: str) -> tuple[str, str]:
    """Move the trailing spaces of `left` to the start of `right`."""
    stripped = left.rstrip(" ")
    return stripped, left[len(stripped) :] + right


def estimate_max_characters(token_budget: int) -> int:
    """Return the length to which a huge text can be cut before tokenizing, and still fill `token_budget`."""
    return (token_budget + 16) * _MAX_CHARACTERS_PER_TOKEN


class TextEncoder:
    """A thread-safe wrapper that takes ownership of a tokenizer, and changes its settings.

    Attributes:
        start_ids: The ids that begin every sequence.
        closing_ids: The ids that end an encoder's input. Empty for a causal model.
        end_ids: The end-of-sequence token, if there is one.
        unknown_id: The id that the tokenizer emits for characters outside its vocabulary, or None if it emits none.
        control_ids: The special tokens, and the added tokens that the chat template uses as markup.
    """

    def __init__(self, tokenizer: Any, config: Any = None, *, causal: bool = True) -> None:
        self._tokenizer = tokenizer
        self._lock = threading.Lock()
        self._backend = getattr(tokenizer, "backend_tokenizer", None)  # Marian and ByT5 have no Rust backend
        if self._backend:
            self._backend.no_truncation()
            self._backend.no_padding()
        # A template's words recur in every row, and a row's text recurs in every prompt.
        self._tokenize_cached = lru_cache(_CACHE_SIZE, typed=True)(self._tokenize_text)
        self._prefetched: dict[str, TokenIds] = {}
        self._memoized: dict[Callable[..., Any], Any] = {}
        chat_template = tokenizer.get_chat_template() if getattr(tokenizer, "chat_template", None) else ""
        self.has_chat_template = bool(chat_template)
        self.control_ids = frozenset(tokenizer.all_special_ids) | {
            token_id
            for token_id, token in tokenizer.added_tokens_decoder.items()
            if token.special or (re.fullmatch(r"[<\[].+[>\]]", token.content) and token.content in chat_template)
        }
        self.unknown_id = self._detect_unknown_id()
        self._escaped_ids = self.control_ids - {self.unknown_id}
        self.end_ids = _get_first_id(tokenizer.eos_token_id, getattr(config, "eos_token_id", None))
        self.start_ids, self.closing_ids = self._detect_added_ids()
        if causal:
            bos_ids = _get_first_id(tokenizer.bos_token_id, getattr(config, "bos_token_id", None))
            self.start_ids, self.closing_ids = self.start_ids or bos_ids or self.end_ids, ()
        if causal and not self.start_ids:
            raise InputError(
                "The tokenizer has no start or end token, so a first token cannot be scored. Set its bos_token."
            )
        # SentencePiece prepends a space to every input, which is correct only at the start of a sequence.
        self._adds_prefix_space = self._encode_after_anchor("b") != self._encode_text("b")
        self._treats_newline_as_space = self._encode_text("a\nb") == self._encode_text("a b")  # as T5 does

    def encode_initial(self, text: str) -> TokenIds:
        """Return the ids of the first text of a sequence, without the start token."""
        return self._encode_segment(text, self._encode_text)

    def encode_continuation(self, text: str) -> TokenIds:
        """Return the ids of a text that directly follows another."""
        return self._encode_segment(text, self._encode_after_anchor if self._adds_prefix_space else self._encode_text)

    def prefetch(self, texts: Iterable[str]) -> None:
        """Tokenize plain texts in parallel, for the calls to `encode_initial` that follow. It changes no result."""
        if self._backend:
            short_texts = [text for text in texts if len(text) <= _MAX_CACHED_CHARACTERS]
            with self._lock:
                self._backend.encode_special_tokens = True
                encodings = self._backend.encode_batch_fast(
                    list(map(_replace_surrogates, short_texts)), add_special_tokens=False
                )
            self._prefetched = {
                text: tuple(encoding.ids) for text, encoding in zip(short_texts, encodings, strict=True)
            }

    def memoize[Result](self, function: Callable[["TextEncoder", str], Result]) -> Callable[[str], Result]:
        """Return text -> function(self, text), with an LRU cache that this encoder keeps for `function`."""
        if function not in self._memoized:
            self._memoized[function] = lru_cache(_MEMOIZED_RESULT_COUNT)(partial(function, self))
        return cast(Callable[[str], Result], self._memoized[function])

    def detect_pair_separator(self) -> tuple[TokenIds, TokenIds]:
        """Return the special tokens between the texts of a pair: those that end the first, and begin the second."""
        first, second = self.start_ids + self._encode_text("a"), self._encode_text("b") + self.closing_ids
        with self._lock:
            separator = tuple(self._tokenizer.encode("a", "b", verbose=False))[len(first) : -len(second)]
        return separator[:1], separator[1:]

    def get_terminator_ids(self, newlines: str = "\n") -> TokenIds:
        """Return the first token of `newlines`, or the end token if the tokenizer cannot encode them."""
        ids = self.encode_continuation(newlines)[:1]
        return ids if ids and ids != (self.unknown_id,) else self.end_ids or self.start_ids

    def encode_segments(
        self, segments: Sequence[str], *, is_initial: bool, token_budget: int = sys.maxsize
    ) -> EncodedSegments:
        """Encode consecutive segments by the join rule.

        Args:
            segments: Plain strings, `Markup` and `UserText` segments.
            is_initial: Whether they are the first text of the sequence.
            token_budget: The token budget of all `UserText` segments together. The longest are truncated to meet it.
        """
        encoded: list[TokenIds] = []
        spaces, truncated, text_indices = "", False, []
        for segment in segments:
            text = segment
            if isinstance(segment, UserText):
                text_indices.append(len(encoded))
                text = segment[: estimate_max_characters(token_budget)]  # avoids tokenizing all of a huge text
                truncated |= len(text) < len(segment)
                spaces = spaces if text else ""  # an empty text drops the spaces before it
            elif not segment:
                continue
            if self._treats_newline_as_space:
                text = text.replace("\n", " ")
            text, spaces = move_spaces(spaces + text, "")
            encode = self.encode_initial if is_initial else self.encode_continuation
            encoded.append(encode(Markup(text) if isinstance(segment, Markup) else text))
            is_initial = is_initial and not text
        for rank, index in enumerate(sorted(text_indices, key=lambda index: len(encoded[index]))):
            max_length = token_budget // (len(text_indices) - rank)
            truncated |= len(encoded[index]) > max_length
            encoded[index] = encoded[index][:max_length]
            token_budget -= len(encoded[index])
        texts = [encoded[index] for index in text_indices]
        return EncodedSegments(sum(encoded, ()), spaces, is_initial, truncated, sum(texts, ()), tuple(map(len, texts)))

    def decode(self, ids: Iterable[int]) -> str:
        token_ids = list(ids)
        with self._lock:
            return str(self._tokenizer.decode(token_ids, clean_up_tokenization_spaces=False))

    def decode_tokens(self, ids: Iterable[int]) -> list[str]:
        """Decode each token as in the middle of a text, with its leading space."""
        anchor_ids = self._encode_text("a")
        anchor = self.decode(anchor_ids)
        return [self.decode((*anchor_ids, token)).removeprefix(anchor) for token in ids]

    def get_chat_frames(self, exchange_count: int) -> tuple[list[Markup], Markup]:
        """Return the chat template's markup before each message, and the markup that ends a reply.

        Messages never pass through the template, so their text cannot act as markup.
        """
        with self._lock:
            frames, final_frame = extract_frames(self._tokenizer, exchange_count)
        ids = self.encode_continuation(Markup(final_frame))
        end_of_turn = next((index + 1 for index, token in enumerate(ids) if token in self.control_ids), len(ids))
        return [Markup(frame) for frame in frames], Markup("".join(self.decode_tokens(ids[:end_of_turn])) or "\n")

    def _encode_segment(self, text: str, encode: Callable[[str], TokenIds]) -> TokenIds:
        if text.endswith("\n\n"):
            # GPT-2 encodes a final blank line as one rare token, but as two tokens if a word follows.
            *ids, last_id = encode(type(text)(text + "a"))
            if (last_id,) == self.encode_continuation("a"):
                return self._escape_control_tokens(text, tuple(ids))
        return self._escape_control_tokens(text, encode(text)) if text else ()

    def _encode_text(self, text: str) -> TokenIds:
        if type(text) is str and (ids := self._prefetched.get(text)):
            return ids
        return self._tokenize_cached(text) if len(text) <= _MAX_CACHED_CHARACTERS else self._tokenize_text(text)

    def _tokenize_text(self, text: str) -> TokenIds:
        valid_text = _replace_surrogates(text)
        is_plain = not isinstance(text, Markup)
        with self._lock:
            if not self._backend:
                options = {"add_special_tokens": False, "split_special_tokens": is_plain, "verbose": False}
                return tuple(self._tokenizer.encode(valid_text, **options))
            # This bypasses the Python wrapper, which is much slower.
            self._backend.encode_special_tokens = is_plain
            return tuple(self._backend.encode(valid_text, add_special_tokens=False).ids)

    def _encode_after_anchor(self, text: str) -> TokenIds:
        for anchor in _ANCHORS:
            if anchor_ids := self._encode_text(anchor):
                ids = self._encode_text(type(text)(anchor + text))
                if ids[: len(anchor_ids)] == anchor_ids:
                    return ids[len(anchor_ids) :]
        return self._encode_text(text)

    def _escape_control_tokens(self, text: str, ids: TokenIds) -> TokenIds:
        """Split control tokens that matched in plain text: those not flagged special, or in the base vocabulary."""
        if isinstance(text, Markup) or self._escaped_ids.isdisjoint(ids):
            return ids
        return tuple(chain.from_iterable(map(self._split_control_token, ids)))

    def _split_control_token(self, token: int) -> TokenIds:
        text = self.decode([token]) if token in self._escaped_ids else ""
        if len(text) < 2:
            return (token,)
        return self.encode_continuation(text[0]) + self.encode_continuation(text[1:])

    def _detect_unknown_id(self) -> int | None:
        """Find the token to which different letters collapse.

        `unk_token_id` does not tell: GPT-2 declares one that it never emits, and a real one may equal the start token.
        """
        for ids, letter_count in Counter(map(self._encode_text, _RARE_LETTERS)).items():
            # A tokenizer that drops such letters leaves at most a space.
            if letter_count > 1 and self.decode(ids[-1:]).strip():
                return ids[-1]
        return None

    def _detect_added_ids(self) -> tuple[TokenIds, TokenIds]:
        """Return the special tokens that the tokenizer adds before a text, and after it."""
        text_ids, all_ids = self._encode_text("a"), tuple(self._tokenizer.encode("a", verbose=False))
        for offset in range(len(all_ids)):
            if all_ids[offset : offset + len(text_ids)] == text_ids:
                return all_ids[:offset], all_ids[offset + len(text_ids) :]
        return (), ()


def _replace_surrogates(text: str) -> str:
    """Tokenizers reject the lone surrogates that JSON allows."""
    return text.encode(errors="replace").decode()


def _get_first_id(*candidates: int | list[int] | None) -> TokenIds:
    for candidate in candidates:
        if candidate is not None:
            return (candidate[0] if isinstance(candidate, list) else candidate,)
    return ()
