"""The options that describe a task or a file of texts, for every command that takes one."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

from bothways.cli.options import Section, make_model_option, make_option
from bothways.config import settings
from bothways.errors import InputError

if TYPE_CHECKING:
    from bothways.config.task import Task


_WORDING, _SCORING, _LEARNING, _TUNING = Section.WORDING, Section.SCORING, Section.LEARNING, Section.TUNING
_LABELS = "The labels, joined by commas. Put one that holds a comma in double quotes."
_TEMPLATE = (
    "A sentence for the label, such as 'It was {label}.' It may name columns: '{title} {body} Topic: {label}'. "
    "Repeat for more."
)
_PRIOR = "How common each label is: uniform, model (as the model expects), or weights such as 3,1 or a=3,b=1."
_EVIDENCE = "The prefixes that the true posterior sums over: texts (yours), or model (its own). [default: texts]"

Model = Annotated[str | None, make_model_option(f"an ensemble for auto, and else {settings.DEFAULT_MODEL}")]
Chat = Annotated[
    bool | None,
    make_option("--chat/--no-chat", None, "Use the model's chat template, if any. [default: chat]", _SCORING),
]
Draw = Annotated[
    settings.SamplingStrategy | None,
    make_option("--draw", "HOW", "Which examples to show: balanced, random or all. [default: balanced]", _LEARNING),
]
Evidence = Annotated[settings.EvidenceSource | None, make_option("--evidence", "SOURCE", _EVIDENCE, _SCORING)]
Seed = Annotated[int | None, make_option("--seed", "N", "Fixes every random draw. [default: 0]", _SCORING)]
Steps = Annotated[
    int | None, make_option("--steps", "N", f"Steps of tuning. [default: {settings.DEFAULT_STEPS}]", _TUNING)
]
LearningRate = Annotated[
    float | None, make_option("--learning-rate", "RATE", "The rate at the first step. [default: chosen]", _TUNING)
]


class WordingOptions(TypedDict, total=False):
    """The keys of this group and of those below are keyword arguments of `build_task`."""

    labels: Annotated[str | None, make_option("--labels", "A,B", _LABELS)]
    question: Annotated[str | None, make_option("--question", "PHRASE", "What is being asked, such as 'sentiment'.")]
    task_file: Annotated[
        Path | None, make_option("--task", "FILE", "A TOML file of settings. Options override it.", _WORDING)
    ]
    template: Annotated[list[str] | None, make_option("--template", "TEXT", _TEMPLATE, _WORDING)]
    words: Annotated[
        list[str] | None,
        make_option("--words", "LABEL=A,B", "Words that fill {label}. Repeat for each label.", _WORDING),
    ]
    verbalizers: Annotated[
        list[str] | None,
        make_option("--verbalizer", "LABEL=TEXT", "A whole phrase for a label. Repeat for more.", _WORDING),
    ]


class TaskOptions(WordingOptions, total=False):
    descriptions: Annotated[
        list[str] | None,
        make_option("--description", "LABEL=TEXT", "What a label means. Repeat for each label.", _WORDING),
    ]
    prior: Annotated[str | None, make_option("--prior", "PRIOR", f"{_PRIOR} [default: uniform]", _SCORING)]
    per_token: Annotated[
        bool | None,
        make_option("--per-token/--sum", None, "Average the tokens' scores, or add them. [default: sum]", _SCORING),
    ]


class TrainingOptions(TypedDict):
    steps: Steps
    batch_size: Annotated[
        int | None,
        make_option("--batch-size", "N", f"Examples in a step. [default: {settings.DEFAULT_BATCH_SIZE}]", _TUNING),
    ]
    learning_rate: LearningRate


def build_task(
    task_file: "Path | Task | None" = None, *, fallback_labels: list[str] | None = None, **options: Any
) -> "Task":
    """Return the settings of `task_file`, overridden by the `options` that are set. Options are named as settings."""
    from bothways.config.task import resolve_task

    changes = parse_options(options)
    if task_file is not None:
        return resolve_task(task_file, **changes)
    if "labels" not in changes and not fallback_labels:
        raise InputError("There are no labels. Give --labels, such as --labels negative,positive, or a --task file.")
    return resolve_task(None, **{"labels": fallback_labels, **changes})


def parse_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that are set, with each value in the form that `Task` takes."""
    set_options = {name: value for name, value in options.items() if value not in (None, [])}
    return {name: _PARSERS[name](value) if name in _PARSERS else value for name, value in set_options.items()}


def split_commas(text: str) -> list[str]:
    return [item.strip() for item in next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True), [])]


def unescape_templates(templates: list[str]) -> list[str]:
    r"""Replace \n, which a shell passes as two characters, with a newline."""
    return [template.replace("\\n", "\n") for template in templates]


def _group_by_label(entries: list[str]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for entry in entries:
        label, equals, value = entry.partition("=")
        if not equals:
            raise InputError(f"Expected LABEL=VALUE, such as negative=terrible, but got {entry!r}.")
        grouped.setdefault(label.strip(), []).append(value)
    return grouped


def _parse_parents(entries: list[str]) -> dict[str, str]:
    pairs = [(label, parent) for parent, labels in _split_by_label(entries).items() for label in labels]
    if len(parents := dict(pairs)) < len(pairs):
        raise InputError("A label is listed twice in --parent. Give each label one parent.")
    return parents


def _split_by_label(entries: list[str]) -> dict[str, list[str]]:
    return {label: split_commas(",".join(values)) for label, values in _group_by_label(entries).items()}


def _parse_prior(text: str) -> Any:
    if "=" in text:
        return {label: weights[-1].strip() for label, weights in _group_by_label(split_commas(text)).items()}
    return split_commas(text) if "," in text else text


_PARSERS: dict[str, Any] = {
    "labels": split_commas,
    "template": unescape_templates,
    "words": _split_by_label,
    "parents": _parse_parents,
    "verbalizers": _group_by_label,
    "descriptions": lambda entries: {label: " ".join(parts) for label, parts in _group_by_label(entries).items()},
    "prior": _parse_prior,
}
