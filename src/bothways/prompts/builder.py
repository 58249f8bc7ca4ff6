"""Builds a classifier's prompts from its settings and demonstrations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from bothways.config.config import Config
from bothways.config.dataset import Example
from bothways.config.settings import Direction
from bothways.errors import InputError
from bothways.models.language_model import LanguageModel
from bothways.models.tokenization import TextEncoder
from bothways.prompts import transliteration
from bothways.prompts.formats import DEFAULT_STYLE, PromptStyle, list_templates
from bothways.prompts.prompt import Prompt

_MIN_TOKEN_BUDGET = 8  # a text that is truncated to fewer tokens cannot be classified


@dataclass(frozen=True)
class PromptBuilder:
    """Use `create`, which first makes the labels and demonstrations readable for the model's tokenizer."""

    lm: LanguageModel
    config: Config
    demonstrations: tuple[Example, ...] = ()

    @classmethod
    def create(cls, lm: LanguageModel, config: Config, demonstrations: Sequence[Example] = ()) -> Self:
        encoder = lm.encoder
        if encoder.unknown_id is None:
            return cls(lm, config, tuple(demonstrations))
        examples = tuple(
            Example(transliteration.transliterate_record(record, encoder), labels) for record, labels in demonstrations
        )
        return cls(lm, transliterate_config(config, encoder), examples)

    def select_labels(self, label_indices: Sequence[int]) -> Self:
        """Return a builder whose prompts list only these labels."""
        labels = tuple(self.config.labels[index] for index in label_indices)
        return replace(self, config=self.config.model_copy(update={"labels": labels}))

    def build(self, direction: Direction, style: PromptStyle = DEFAULT_STYLE) -> list[Prompt]:
        """Return one prompt per template, or in an ensemble one per template and demonstration."""
        prompts = self.build_unchecked(direction, style)
        tightest = min(prompts, key=lambda prompt: prompt.token_budget)
        if tightest.token_budget < _MIN_TOKEN_BUDGET:
            count = len(self._group_demonstrations()[0])
            content = f"The template and {count:,} demonstration(s)" if count else "The template and labels"
            remedy = (
                'Lower `shots`, or show one per prompt with `demonstrations="ensemble"`'
                if count > 1
                else "Shorten them, or choose a `model` with a longer context"
            )
            raise InputError(
                f"{content} take {tightest.context_length - tightest.token_budget:,} tokens of a context length of "
                f"{tightest.context_length:,}, which leaves too few for a text. {remedy}."
            )
        return prompts

    def build_unchecked(self, direction: Direction, style: PromptStyle = DEFAULT_STYLE) -> list[Prompt]:
        """Like `build`, but also return prompts whose token budget is too small."""
        return [
            Prompt(self.lm, self.config, direction, template, group, style)
            for template in list_templates(self.config)
            for group in self._group_demonstrations()
        ]

    def _group_demonstrations(self) -> list[tuple[Example, ...]]:
        if self.config.demonstrations == "ensemble" and self.demonstrations:
            return [(example,) for example in self.demonstrations]
        return [self.demonstrations]


def transliterate_config(config: Config, encoder: TextEncoder) -> Config:
    """Return `config` with label phrases that the tokenizer can encode, or raise InputError for a label."""
    for drop_emoji in (True, False):  # emoji are kept if they are what tells two labels apart
        phrases = {
            label: tuple(
                transliteration.transliterate_label(phrase, encoder, drop_emoji=drop_emoji)
                for phrase in config.get_phrases(label)
            )
            for label in config.labels
        }
        distinct = [phrase for group in phrases.values() for phrase in set(group)]
        if len(set(distinct)) == len(distinct):
            break
    changes: dict[str, Any] = {"words": dict(config.words), "verbalizers": dict(config.verbalizers)}
    for label, group in phrases.items():
        if any(_is_unreadable(phrase, encoder) for phrase in group):
            raise InputError(
                f"The model's tokenizer does not know the label {label!r}. "
                "Give it other `words`, or choose a `model` that knows its script."
            )
        changes["verbalizers" if label in config.verbalizers else "words"][label] = group

    def transliterate_phrase(name: str, phrase: str) -> str:
        readable = transliteration.transliterate_label(phrase, encoder, drop_emoji=False)
        if _is_unreadable(readable, encoder):
            raise InputError(
                f"The model's tokenizer does not know most characters of {phrase!r:.80} in `{name}`. "
                "Translate it, or choose a `model` that knows its script."
            )
        return readable

    descriptions = {label: transliterate_phrase("descriptions", text) for label, text in config.descriptions.items()}
    question = config.question and transliterate_phrase("question", config.question)
    return config.model_copy(update={**changes, "descriptions": descriptions, "question": question})


def _is_unreadable(phrase: str, encoder: TextEncoder) -> bool:
    """A word-level tokenizer can know a word and none of its characters."""
    return (
        transliteration.has_unknown_tokens(phrase, encoder)
        and transliteration.measure_unknown_fraction(phrase, encoder) > transliteration.MAX_UNKNOWN_FRACTION
    )
