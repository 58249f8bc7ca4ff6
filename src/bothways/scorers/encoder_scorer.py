"""The base class of the scorers that run an NLI or sentence-embedding model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bothways.config.config import Config
from bothways.config.template import Template
from bothways.data.records import TEXT, Record
from bothways.data.status import OK, RowStatus
from bothways.errors import InputError
from bothways.models.encoder_model import EncoderModel
from bothways.models.protocols import FloatArray, TokenIds
from bothways.models.tokenization import EncodedSegments
from bothways.prompts.builder import transliterate_config
from bothways.prompts.formats import format_text_side, list_templates
from bothways.prompts.transliteration import encode_readably
from bothways.scorers.label_roles import detect_label_roles
from bothways.scorers.protocol import ScorerContext, ScorerSpec, TextBudget


class EncodedText(NamedTuple):
    ids: list[TokenIds]  # by template, without special tokens; empty if the text is unreadable
    status: RowStatus


class EncoderScorer(ABC):
    """Averages its scores over the templates. The model and its tokenizer are loaded on first use."""

    model_kind: ClassVar[str]

    def __init__(self, spec: ScorerSpec, context: ScorerContext) -> None:
        self._spec, self._context = spec, context
        self._templates = list(map(Template.parse, list_templates(context.config)))
        self._roles = detect_label_roles(context.config)

    @cached_property
    def model(self) -> EncoderModel:
        model = self._context.get_executor(self._spec.model).model
        if not (isinstance(model, EncoderModel) and model.kind == self.model_kind):
            raise InputError(f"The classifier needs an {self.model_kind} model, and {model.name} is not one.")
        return model

    @abstractmethod
    def score_independently(self, records: Sequence[Record], mask: NDArray[np.bool_]) -> FloatArray:
        """Return how well each label in `mask` fits its record, on a scale that holds across records and tasks."""

    def get_text_budget(self, top_k: int | None) -> TextBudget:
        return TextBudget(self.model.encoder, self._max_text_tokens)

    def encode_texts(self, records: Sequence[Record]) -> list[EncodedText]:
        if len(records) > 1 and not self._context.config.template:  # a template's literals change a cell's spaces
            self.model.encoder.prefetch(record[TEXT] for record in records)
        return list(map(self.encode_text, records))

    def encode_text(self, record: Record) -> EncodedText:
        results = [
            encode_readably(record, self.model.encoder, self._max_text_tokens, partial(self._encode_side, template))
            for template in self._templates
        ]
        status = next((status for _, status in results if status != OK), OK)
        return EncodedText([] if status.failure else [text.ids for text, _ in results], status)

    @cached_property
    def _config(self) -> Config:
        """The classifier's config, with label phrases that the tokenizer can read."""
        return transliterate_config(self._context.config, self.model.encoder)

    @cached_property
    def _max_text_tokens(self) -> int:
        config, encoder = self._context.config, self.model.encoder
        placeholder = dict.fromkeys(config.fields, "a")
        literal_count = max(len(self._encode_side(template, placeholder, 0).ids) for template in self._templates)
        special_count = len(encoder.start_ids + encoder.closing_ids) + 2  # RoBERTa cannot use its first two positions
        context_length = min(self.model.context_length, config.max_prompt_tokens or self.model.context_length)
        budget = context_length - literal_count - special_count - self._count_label_tokens()
        if budget < max(1, context_length // 8):
            raise InputError(
                f"The template and the longest label leave {max(budget, 0):,} of the {context_length:,} "
                f"tokens that {self.model.name} reads for a text. Shorten them, or the `descriptions`."
            )
        return min(budget, config.max_text_tokens or budget)

    def _count_label_tokens(self) -> int:
        """Return the most tokens that a label adds to an input."""
        return 0

    def _encode_side(self, template: Template, record: Record, max_tokens: int) -> EncodedSegments:
        segments = format_text_side(template, record)
        return self.model.encoder.encode_segments(segments, is_initial=True, token_budget=max_tokens)
