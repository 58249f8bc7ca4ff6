"""The options that make a classifier, which `classify`, `explain` and `evaluate` share."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from bothways.cli import inputs, task_options
from bothways.cli.options import DTYPE_HELP, DtypeName, Section, make_option
from bothways.config import settings
from bothways.errors import InputError, quote_text

if TYPE_CHECKING:
    from bothways.config.task import Task
    from bothways.training.loader import PredictorLoader

_OUTCOMES, _LEARNING, _SCORING = Section.OUTCOMES, Section.LEARNING, Section.SCORING
_METHOD = (
    "direct scores the label after the text, channel the text after the label, and auto both. posterior inverts "
    "direct by Bayes' rule. [default: auto]"
)
_CORRECTION = (
    "Remove the model's bias towards some labels: content-free, template, random-words, batch, generated or "
    "match-prior. [default: none, but auto has its own]"
)
_DEMONSTRATIONS = "concat shows all examples in one prompt, and ensemble one in each. [default: concat]"
_OVERFLOW = (
    "For a text that exceeds the model's context: auto reads up to 100,000 characters in pieces, pieces reads all of "
    "it, shorten cuts its end, and cut-left drops the prompt's start. [default: auto]"
)
_LANGUAGE_MODEL = "A model or a server's URL to replace only the default ensemble's language model."
_ORDINAL = "The labels are a scale, in their order. Adds each row's expected value."
_PARENT = "Put labels under a parent, which gets its own columns. Repeat for each parent."
_PIECES = "Read a text of any length, and average its pieces by length. The same as --overflow pieces."
_PRECISION = "With --examples: leave rows blank so that this share of the rest is right, such as 0.9."
_DTYPE = (
    f"{DTYPE_HELP} [default: the saved type; for the default models, int8 on a CPU and bfloat16 on a GPU; else float32]"
)

Dtype = Annotated[DtypeName | None, make_option("--dtype", "TYPE", _DTYPE, Section.HARDWARE)]
Precision = Annotated[float | None, make_option("--precision", "P", _PRECISION, _OUTCOMES)]


class ClassifierOptions(task_options.TaskOptions, total=False):
    column: inputs.Column
    examples: Annotated[
        list[str] | None, make_option("--examples", "FILE", "Labelled rows to learn from. Repeat for more.")
    ]
    model: task_options.Model
    language_model: Annotated[str | None, make_option("--language-model", "NAME", _LANGUAGE_MODEL, _SCORING)]
    ordinal: Annotated[bool | None, make_option("--ordinal", None, _ORDINAL, _OUTCOMES)]
    parents: Annotated[list[str] | None, make_option("--parent", "NAME=A,B", _PARENT, _OUTCOMES)]
    min_probability: Annotated[
        float | None,
        make_option("--min-probability", "P", "Leave a text blank if its best label is less likely.", _OUTCOMES),
    ]
    none_of_these: Annotated[
        bool | None, make_option("--none-of-these", None, "Leave a text blank if no label fits it.", _OUTCOMES)
    ]
    multi_label: Annotated[
        bool | None, make_option("--multi-label", None, "Give each text every label that fits, joined by |.", _OUTCOMES)
    ]
    overflow: Annotated[settings.Overflow | None, make_option("--overflow", "HOW", _OVERFLOW, _OUTCOMES)]
    pieces: Annotated[bool | None, make_option("--pieces", None, _PIECES, _OUTCOMES)]
    classifier: Annotated[
        str | None, make_option("--classifier", "DIRECTORY", "Use a classifier that --save or tune wrote.", _LEARNING)
    ]
    shots: Annotated[
        int | None, make_option("--shots", "N", "How many examples to show in the prompt. [default: chosen]", _LEARNING)
    ]
    draw: task_options.Draw
    demonstrations: Annotated[
        settings.DemonstrationLayout | None, make_option("--demonstrations", "HOW", _DEMONSTRATIONS, _LEARNING)
    ]
    method: Annotated[settings.Method | None, make_option("--method", "NAME", _METHOD, _SCORING)]
    correction: Annotated[settings.Correction | None, make_option("--correction", "NAME", _CORRECTION, _SCORING)]
    evidence: task_options.Evidence
    chat: task_options.Chat
    seed: task_options.Seed
    label_column: inputs.LabelColumn


class CommandClassifier:
    """The command line's counterpart of `Classifier`. It avoids importing scikit-learn, which takes a second."""

    def __init__(
        self,
        *,
        classifier: str | None,
        task_file: Path | None,
        pieces: bool | None,
        device: str | None,
        dtype: str | None,
        **options: Any,
    ) -> None:
        """The arguments are the keys of ClassifierOptions, and further settings of a task."""
        from bothways.checkpoint.storage import get_document_path
        from bothways.training.loader import SharedModel

        _check_path_kinds(classifier, task_file, options["model"])
        if classifier and task_file:
            raise InputError("A saved classifier has its own task. Leave out --task.")
        if pieces and options["overflow"] not in (None, "pieces"):
            raise InputError(f"--pieces contradicts --overflow {options['overflow']}. Leave out one of the two.")
        file_options = ("column", "examples", "label_column")  # `classify_file` takes these
        self._settings = {name: value for name, value in options.items() if name not in file_options}
        self._settings["overflow"] = "pieces" if pieces else options["overflow"]
        self._directory, self._task_file, self._device, self._dtype = classifier, task_file, device, dtype
        self.task, self._shared_model = classifier or task_file, SharedModel()
        self.labels, self.question = options["labels"], options["question"]
        self.correction, self.draw = options["correction"], options["draw"]
        self.method, self.demonstrations = options["method"], options["demonstrations"]
        self.paths = [task_file, get_document_path(classifier) if classifier else None]  # no output may replace these

    def get_loader(self, infer_labels: Callable[[bool], Sequence[str]] | None = None) -> "PredictorLoader":
        changes = self._settings
        if self._directory:
            return self.get_question_loader(Path(self._directory))
        has_labels = self._task_file or changes["labels"]
        labels = list(infer_labels(bool(changes["multi_label"]))) if infer_labels and not has_labels else None
        return self._bind_task(task_options.build_task(self._task_file, fallback_labels=labels, **changes))

    def get_question_loader(self, source: "Task | Path") -> "PredictorLoader":
        from bothways.checkpoint.storage import load_checkpoint
        from bothways.training.loader import PredictorLoader

        if not isinstance(source, Path):
            return self._bind_task(task_options.build_task(source, **self._settings))
        state, model = load_checkpoint(source), self._settings["model"]
        config = state.config.replace(**task_options.parse_options(self._settings | {"model": None}))
        return PredictorLoader(config, state=state, model=model, **self._get_hardware())

    def _bind_task(self, task: "Task") -> "PredictorLoader":
        from bothways.training.loader import PredictorLoader

        return PredictorLoader(task.to_config(), task.to_dataset(), **self._get_hardware())

    def _get_hardware(self) -> dict[str, Any]:
        return {"device": self._device, "dtype": self._dtype, "shared_model": self._shared_model}


def _check_path_kinds(classifier: str | None, task_file: Path | None, model: str | None) -> None:
    """--save writes a task file or a directory, depending on the command, and each has its own option."""
    from bothways.checkpoint.storage import get_document_path

    if classifier and classifier.lower().endswith(".toml") and os.path.lexists(classifier):
        raise InputError(f"{quote_text(classifier)} is a task file. Give it with --task, in place of --classifier.")
    for flag, path in (("--task", task_file), ("--model", model)):
        if path and os.path.lexists(get_document_path(path)) and not os.path.lexists(Path(path, "config.json")):
            raise InputError(f"{quote_text(str(path))} is a saved classifier. Give it with --classifier, not {flag}.")
