"""One prompt as token ids: a direction, a template and demonstrations, into which a record's text is inserted."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from bothways.config.config import Config
from bothways.config.dataset import Example
from bothways.config.settings import Direction
from bothways.data.records import Record, estimate_token_count
from bothways.data.status import RowStatus
from bothways.errors import InputError
from bothways.models.language_model import LanguageModel
from bothways.models.protocols import Request, TokenIds
from bothways.models.tokenization import EncodedSegments
from bothways.prompts import transliteration
from bothways.prompts.formats import DEFAULT_STYLE, PromptStyle, build_format, get_model_kind

_MAX_DEMONSTRATION_TOKENS = 256


class EncodedPrompt(NamedTuple):
    """A prompt filled in with one record."""

    requests: list[Request]  # one per verbalizer; empty if the record is unreadable
    status: RowStatus


class Prompt:
    """Encodes records as requests. With | before the Suffix, they have one of these forms:

        direct:   shared_prefix, text | verbalizer, terminator
        channel:  shared_prefix, verbalizer | text

    In an encoder-decoder, the encoder reads the part before the bar, and the decoder the part after it.
    """

    def __init__(
        self,
        lm: LanguageModel,
        config: Config,
        direction: Direction,
        template: str,
        demonstrations: Sequence[Example] = (),
        style: PromptStyle = DEFAULT_STYLE,
    ) -> None:
        encoder, kind = lm.encoder, get_model_kind(lm, chat=config.chat)
        self.direction, self.encoder = direction, encoder
        self._config, self._is_causal = config, lm.causal
        self.context_length = min(lm.context_length, config.max_prompt_tokens or lm.context_length)
        self.format = build_format(config, template, direction, kind, self.context_length, style)
        self.label_indices = np.array(self.format.label_indices)

        get_frames = self._get_chat_frames if kind == "chat" else self._get_plain_frames
        frames, terminator = get_frames(len(demonstrations))
        preamble = self._encode_preamble(frames, demonstrations)
        # A chat template writes its own start token, if the model has one.
        self.shared_prefix: TokenIds = (() if kind == "chat" else encoder.start_ids) + preamble.ids
        self._suffix_start = () if lm.causal else encoder.start_ids
        self._suffix_end = encoder.end_ids if config.end_token and kind != "chat" else ()
        if direction == "direct":
            delimiter = encoder.encode_segments([frames[-1], self.format.answer_prefix], is_initial=False)
            self.before_text, self._after_text = preamble, delimiter.ids + encoder.closing_ids
            self._suffix_end = () if style.question else self._suffix_end or terminator
            spaces = delimiter.trailing_spaces if lm.causal else ""
            encoded = (
                encoder.encode_segments([spaces, text], is_initial=not lm.causal).ids
                for text in self.format.verbalizers
            )
            self.verbalizers = [self._get_first_tokens(ids) if style.question else ids for ids in encoded]
        else:
            label_sides = [
                encoder.encode_segments([preamble.trailing_spaces, text, frames[-1]], is_initial=preamble.is_initial)
                for text in self.format.verbalizers
            ]
            self.before_text = (
                label_sides[0] if lm.causal else label_sides[0]._replace(trailing_spaces="", is_initial=True)
            )
            self._after_text = ()
            self.verbalizers = [side.ids + encoder.closing_ids for side in label_sides]
        if not style.question:
            self._require_distinct_verbalizers()
        self.token_budget = self._compute_token_budget()

    @cached_property
    def key(self) -> Hashable:
        """Equal for prompts that make equal requests. The file names of stored `reproduce` runs depend on it."""
        template = self.format.template
        return (
            *(self.direction, self.shared_prefix, tuple(self.verbalizers), self.before_text.trailing_spaces),
            *(self._after_text, self._suffix_end, template.fields, template.literals, self.format.question),
            *(self.token_budget, self.context_length, self._config.max_text_tokens),
        )

    @cached_property
    def common_token_count(self) -> int:
        """The length of the common prefix of all Suffixes. It favours no label, so a per-token mean excludes it."""
        if self.direction == "channel":
            return len(self._suffix_start)
        common = takewhile(lambda tokens: len(set(tokens)) == 1, zip(*self.verbalizers, strict=False))
        shortest = min(map(len, self.verbalizers)) + len(self._suffix_end)
        return len(self._suffix_start) + min(len(list(common)), shortest - 1)

    @property
    def max_text_tokens(self) -> int:
        return min(self.token_budget, self._config.max_text_tokens or self.token_budget)

    def encode(self, record: Record, verbalizer_indices: Sequence[int] | None = None) -> EncodedPrompt:
        """Return one request for each of `verbalizer_indices`, which defaults to all verbalizers."""
        text, status = transliteration.encode_readably(record, self.encoder, self.max_text_tokens, self._encode_text)
        if status.failure:
            return EncodedPrompt([], status)
        indices = range(len(self.verbalizers)) if verbalizer_indices is None else verbalizer_indices
        if self.direction == "direct":
            context = self.shared_prefix + text.ids + self._after_text
            pairs = [(context, self._label_sides[index]) for index in indices]
        else:
            # An empty calibration input is scored by the line break that ends it.
            suffix = self._suffix_start + (text.ids + self._suffix_end or self.encoder.get_terminator_ids())
            pairs = [(self._label_sides[index], suffix) for index in indices]
        requests = [Request(self._truncate_left(context, len(suffix)), suffix) for context, suffix in pairs]
        return EncodedPrompt(requests, status)

    def encode_priors(self) -> list[Request]:
        """Return the requests for P(Prefix = verbalizer), at the verbalizer's position in a channel prompt."""
        return [Request(self._truncate_left(self.shared_prefix, len(ids)), ids) for ids in self.verbalizers]

    def get_verbalizer_indices(self, label_indices: Sequence[int]) -> tuple[int, ...]:
        return tuple(np.flatnonzero(np.isin(self.label_indices, label_indices)).tolist())

    def estimate_tokens(self, record: Record, top_k: int | None = None) -> int:
        """Estimate how many tokens the model reads for `record` and `top_k` labels, beyond `shared_prefix`."""
        text_length = estimate_token_count(record)
        if self._config.overflow in ("shorten", "cut-left"):
            text_length = min(text_length, self.token_budget)
        label_fraction = min(1, top_k / len(self._config.labels)) if top_k else 1
        if self.direction == "channel":
            return round(text_length * label_fraction * len(self.verbalizers))
        return text_length + round(label_fraction * self._label_token_count)

    @cached_property
    def _label_sides(self) -> list[TokenIds]:
        """By verbalizer, the side of the request that is the same for every record."""
        is_direct = self.direction == "direct"
        before, after = (self._suffix_start, self._suffix_end) if is_direct else (self.shared_prefix, ())
        return [before + verbalizer + after for verbalizer in self.verbalizers]

    @cached_property
    def _label_token_count(self) -> int:
        if not self._suffix_end and max(map(len, self.verbalizers)) <= 2:
            return 16  # one question, whose one-token answers add no trie nodes
        distinct = sum(map(len, self.verbalizers)) - self.common_token_count * (len(self.verbalizers) - 1)
        # An encoder reads the whole prompt again for every record.
        return distinct + (0 if self._is_causal else len(self.shared_prefix) + len(self._after_text))

    def _get_first_tokens(self, ids: TokenIds) -> TokenIds:
        """Return a word's first token, or its first two if the first is only a space."""
        return ids[:1] if len(ids) < 2 or self.encoder.decode(ids[:1]).strip() else ids[:2]

    def _encode_text(self, record: Record, max_tokens: int) -> EncodedSegments:
        segments = [self.before_text.trailing_spaces, *self.format.format_text_side(record)]
        return self.encoder.encode_segments(segments, is_initial=self.before_text.is_initial, token_budget=max_tokens)

    def _truncate_left(self, context: TokenIds, suffix_length: int) -> TokenIds:
        return context[-(self.context_length - (suffix_length if self._is_causal else 0)) :]

    def _compute_token_budget(self) -> int:
        """Return how many tokens of a text fit with any label."""
        literals = len(self._encode_text(dict.fromkeys(self.format.template.fields, "a"), 0).ids)
        prefix = 1 if self._config.overflow == "cut-left" else len(self.shared_prefix)
        label, markers = max(map(len, self.verbalizers)), len(self._suffix_start) + len(self._suffix_end)
        if self._is_causal:
            return self.context_length - prefix - literals - len(self._after_text) - label - markers
        if self.direction == "direct":
            text_stack, other_stack = prefix + literals + len(self._after_text), label + markers
        else:
            text_stack, other_stack = literals + markers, prefix + label
        # The stack without the text matters only if it overflows, which makes the budget negative.
        return self.context_length - max(text_stack, other_stack if other_stack > self.context_length else 0)

    def _get_chat_frames(self, demonstration_count: int) -> tuple[Sequence[str], TokenIds]:
        """Return the string before each side of each exchange, and the tokens that end a verbalizer."""
        frames, end_of_turn = self.encoder.get_chat_frames(demonstration_count + 1)
        return frames, self.encoder.encode_continuation(end_of_turn)

    def _get_plain_frames(self, demonstration_count: int) -> tuple[Sequence[str], TokenIds]:
        delimiter, separator = self.format.delimiter, self._config.separator
        if not self._is_causal:
            return ["", *[delimiter, separator] * demonstration_count, ""], self.encoder.end_ids
        terminator: TokenIds = ()
        if self.format.needs_terminator and not self._config.end_token:
            ends_with_separator = separator.startswith("\n") and demonstration_count
            terminator = self.encoder.get_terminator_ids(separator if ends_with_separator else "\n")
            if self.direction == "channel" and "\n" not in delimiter:
                delimiter = "\n"
        return ["", *[delimiter, separator] * demonstration_count, delimiter], terminator

    def _encode_preamble(self, frames: Sequence[str], demonstrations: Sequence[Example]) -> EncodedSegments:
        """Encode everything that precedes the first side of the final exchange."""
        limit = self._config.max_example_tokens or min(_MAX_DEMONSTRATION_TOKENS, self.context_length // 4)
        encoded = self.encoder.encode_segments(
            [frames[0], self.format.instruction, self.format.exchange_prefix], is_initial=True
        )
        ids = list(encoded.ids)
        for index, example in enumerate(demonstrations):
            delimiter, separator = frames[2 * index + 1 : 2 * index + 3]
            exchange = self._format_exchange(example, delimiter)
            segments = [encoded.trailing_spaces, *exchange, separator, self.format.exchange_prefix]
            encoded = self.encoder.encode_segments(segments, is_initial=encoded.is_initial, token_budget=limit)
            ids += encoded.ids
        return encoded._replace(ids=tuple(ids))

    def _format_exchange(self, example: Example, delimiter: str) -> list[str]:
        assert example.labels
        label_index = self._config.labels.index(example.labels[0])
        verbalizer = self.format.verbalizers[self.format.label_indices.index(label_index)]
        text = [] if self._config.show == "labels" else self.format.format_text_side(example.record)
        label = [] if self._config.show == "texts" else [verbalizer]
        between = [delimiter] if (text and label) or delimiter.strip() else []
        return [*text, *between, *label] if self.direction == "direct" else [*label, *between, *text]

    def _require_distinct_verbalizers(self) -> None:
        first_labels: dict[TokenIds, int] = {}
        for ids, label_index in zip(self.verbalizers, self.format.label_indices, strict=True):
            if first_labels.setdefault(ids, label_index) != label_index:
                first, second = self._config.labels[first_labels[ids]], self._config.labels[label_index]
                raise InputError(
                    f"The labels {first!r} and {second!r} become the same tokens, so the model cannot tell them apart. "
                    "Give them other `words`, or choose a `model` that knows their script."
                )
