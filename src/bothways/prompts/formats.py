"""The strings that surround a text and a label in a prompt, for base models, chat models and encoder-decoders.

A checkpoint's weights are valid only for the prompts that it was fitted on. Changing a string here needs a new
`PromptStyle`, with the present strings kept for existing checkpoints.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from bothways.config.config import Config
from bothways.config.settings import Direction
from bothways.config.template import Template
from bothways.data.records import TEXT, Record
from bothways.models.language_model import LanguageModel
from bothways.models.tokenization import UserText

_MAX_LISTED_LABELS = 100
# Small chat models seldom open a reply with the bare label, whatever the instruction, so its score there is noise.
_CHAT_REPLIES = (('The text is classified as "', '"'), ('The label that fits this text best is "', '"'))
_DEFAULT_LABEL_SIDE = ("This is about ", ".")

type ModelKind = Literal["base", "chat", "encoder-decoder"]


@dataclass(frozen=True)
class PromptStyle:
    """How a prompt differs from the default one."""

    reworded: bool = False  # other words, and the labels listed in reverse order
    question: str = ""  # follows the text, and replaces everything about the labels
    answers: tuple[str, ...] = ()  # the verbalizers for `question`; only their first tokens are scored


DEFAULT_STYLE = PromptStyle()


@dataclass(frozen=True)
class PromptFormat:
    """The strings of one template in one direction."""

    template: Template
    verbalizers: tuple[str, ...]
    label_indices: tuple[int, ...]  # by verbalizer
    delimiter: str  # between the text side and the label side, unless a chat template separates them
    instruction: str = ""  # before the first exchange
    exchange_prefix: str = ""  # before the first side of each exchange
    question: str = ""  # after the text
    answer_prefix: str = ""  # opens the answer, and is not scored

    def format_text_side(self, record: Record) -> list[str]:
        return [*format_text_side(self.template, record), self.question]

    @property
    def needs_terminator(self) -> bool:
        """Whether a verbalizer could be the beginning of a longer verbalizer or word."""
        ordered = sorted(self.verbalizers)
        return any(text[-1].isalnum() for text in ordered) or any(b.startswith(a) for a, b in pairwise(ordered))


def format_text_side(template: Template, record: Record) -> list[str]:
    """Return the literals and cells of the text side, in order."""
    cells = [UserText(record[field]) for field in template.fields]
    first, *rest = template.literals
    # An empty cell at the start is dropped with the space after it.
    while not first and not cells[0] and any(cells):
        first, cells, rest = rest[0].lstrip(), cells[1:], rest[1:]
    return [first, *(segment for pair in zip(cells, rest, strict=True) for segment in pair)]


def list_templates(config: Config) -> tuple[str, ...]:
    """Return `config.template`, or by default the one template that is the text alone."""
    return config.template or (f"{{{TEXT}}}",)


def get_model_kind(lm: LanguageModel, *, chat: bool) -> ModelKind:
    if not lm.causal:
        return "encoder-decoder"
    return "chat" if chat and lm.encoder.has_chat_template else "base"


def build_format(
    config: Config, template_text: str, direction: Direction, kind: ModelKind, context_length: int, style: PromptStyle
) -> PromptFormat:
    template = Template.parse(template_text)
    delimiter = " " if template.delimiter is None else template.delimiter
    text_prefix = "" if template.literals[0] else "Text: "
    if style.question:
        indices, answer_prefix = tuple(range(len(style.answers))), "" if kind == "encoder-decoder" else "Answer: "
        default = PromptFormat(template, style.answers, indices, "\n", exchange_prefix=text_prefix)
        return replace(default, question=f"\n{style.question}", answer_prefix=answer_prefix)

    is_completion = kind == "base" and not style.reworded
    label_side = template.label_side or (_get_label_side(config.question) if is_completion else ("", ""))
    lists_labels = direction == "direct" and not is_completion
    label_prefix = ""
    if lists_labels and kind == "encoder-decoder":  # the words that lead up to the label go to the encoder
        label_prefix, label_side = label_side[0].strip(), ("", *label_side[1:])
    pairs = [
        (index, verbalizer)
        for index, label in enumerate(config.labels)
        for verbalizer in dict.fromkeys(_format_verbalizers(config, label, label_side, describe=not lists_labels))
    ]
    label_indices, verbalizers = zip(*pairs, strict=True)
    default = PromptFormat(template, verbalizers, label_indices, delimiter)
    if not lists_labels:
        return default if kind == "base" else replace(default, exchange_prefix=_format_channel_request(config, kind))

    default = replace(default, exchange_prefix=text_prefix)
    options = _list_options(config, label_side, context_length, reverse=style.reworded)
    if kind == "chat":
        if template.label_side is None:
            verbalizers = tuple(verbalizer.join(_CHAT_REPLIES[style.reworded]) for verbalizer in verbalizers)
        return replace(default, verbalizers=verbalizers, instruction=_format_instruction(config.question, options))
    has_label_side = kind == "base" and template.label_side  # which then replaces the question
    question = label_prefix or ("" if has_label_side else _format_question(config.question, style))
    return _add_label_list(default, options, question, is_list_last=kind == "encoder-decoder" and style.reworded)


def _add_label_list(
    prompt_format: PromptFormat, options: list[tuple[str, str]], question: str, *, is_list_last: bool
) -> PromptFormat:
    """Put `question` after the text, and the list of `options` before the text or after the question."""
    names = [f"{name} ({description})" if description else name for name, description in options]
    label_list = ("; " if any("," in name for name in names) else ", ").join(names)
    if is_list_last:
        choices = f"\nChoose from: {label_list}" if label_list else ""
        return replace(prompt_format, delimiter=" ", question=f"\n{question}{choices}")
    return replace(
        prompt_format,
        delimiter=" " if question else prompt_format.delimiter,
        instruction=f"Labels: {label_list}.\n" if label_list else "",
        question=question and f"\n{question}",
    )


def _format_verbalizers(config: Config, label: str, label_side: tuple[str, ...], *, describe: bool) -> list[str]:
    description = f" ({config.descriptions[label]})" if describe and label in config.descriptions else ""
    if label in config.verbalizers:
        return [verbalizer + description for verbalizer in config.verbalizers[label]]
    return [(word + description).join(label_side) for word in config.get_words(label)]


def _get_label_side(question: str | None) -> tuple[str, ...]:
    return (_format_heading(question), ".") if question else _DEFAULT_LABEL_SIDE


def _format_heading(question: str) -> str:
    """Turn 'sentiment' into 'Sentiment: '. A whole question keeps its punctuation."""
    return question[0].upper() + question[1:] + (" " if question[-1] in "?:.!" else ": ")


def _format_channel_request(config: Config, kind: ModelKind) -> str:
    if kind == "encoder-decoder" and not config.question:
        return "Write a text about "
    return f"Write a text with this label.\n{_format_heading(config.question or 'Label')}"


def _format_question(question: str | None, style: PromptStyle) -> str:
    if not question:
        return "Which category does this text belong to?" if style.reworded else "The best label for the text is:"
    if question.endswith("?"):
        return question
    subject = question.rstrip(".:")
    return f"What is the {subject} of this text?" if style.reworded else f"The {subject} of the text is:"


def _list_options(
    config: Config, label_side: tuple[str, ...], context_length: int, *, reverse: bool
) -> list[tuple[str, str]]:
    """Return each label's first verbalizer and its description, or nothing if the list would be too long."""
    # Sorted, so that the order of `config.labels` has no effect on the scores.
    options = [
        (_format_verbalizers(config, label, label_side, describe=False)[0], config.descriptions.get(label, ""))
        for label in sorted(config.labels, reverse=reverse)
    ]
    # A token is seldom under three characters, so this limit leaves half of the context for the text.
    length = sum(len(name) + 3 + (len(description) + 2 if description else 0) for name, description in options)
    return options if len(options) <= _MAX_LISTED_LABELS and length <= 1.5 * context_length else []


def _format_instruction(question: str | None, options: list[tuple[str, str]]) -> str:
    subject = question or "category"
    is_question = subject.endswith("?")
    goal = f"Read the text and answer: {subject}" if is_question else f"Classify the text by {subject.rstrip('.:')}."
    lines = "".join(f"- {name}: {description}\n" if description else f"- {name}\n" for name, description in options)
    if not lines:
        return f"{goal} Reply with a label only.\n\n"
    return f"{goal} Reply with one of these labels only:\n{lines}\n"
