"""Surveys: several named questions about each row, as the [[questions]] of a task file hold them."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from bothways.config.config import MODEL_SETTINGS
from bothways.config.task import Task, parse_file_settings, read_task_file
from bothways.errors import InputError, format_list, quote_text

MAX_QUESTIONS = 100
# A question's name is the prefix of its output columns, and the name of its subdirectory in a saved survey.
_NAME = re.compile(r"\w(?:[\w .-]{0,58}\w)?")


class QuestionSource(NamedTuple):
    name: str
    source: Task | Path | None = None  # the path is that of a saved classifier; None if a program gave a classifier
    columns: tuple[str, ...] = ()  # of texts; empty selects the job's
    example_paths: tuple[str, ...] = ()
    label_column: str | None = None  # in those files; None selects the question's name


class Survey(NamedTuple):
    title: str | None
    questions: tuple[QuestionSource, ...]

    @property
    def has_one_text(self) -> bool:
        """Whether all questions read the same columns."""
        return len({question.columns for question in self.questions}) == 1


def read_survey_file(path: str | os.PathLike[str]) -> Survey | None:
    """Return None if the task file has no questions. A setting before the first question is a default for all."""
    defaults, source = read_task_file(path), f"the task file {str(path)!r}"
    if "questions" not in defaults:
        return None
    tables, title = defaults.pop("questions"), defaults.pop("title", None)
    if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        raise InputError(f"In {source}, start each question with the line [[questions]], in double brackets.")
    if not isinstance(title, str | None):
        raise InputError(f"In {source}, 'title' cannot be {title!r:.80}. Give a text in quotes.")
    questions = []
    for name, table in zip(validate_names([table.pop("name", None) for table in tables]), tables, strict=True):
        overridden = MODEL_SETTINGS if table.keys() & set(MODEL_SETTINGS) else ()
        settings = {key: value for key, value in defaults.items() if key not in overridden} | table
        try:
            questions.append(_parse_question(name, settings, Path(path).expanduser().parent))
        except InputError as error:
            message = str(error).replace("`", "'")  # the command line would spell these settings as its options
            raise InputError(f"In the question {quote_text(name)} of {source}: {message}") from None
    return Survey(title, tuple(questions))


def validate_names(names: Sequence[Any]) -> list[str]:
    if not 1 <= len(names) <= MAX_QUESTIONS:
        raise InputError(f"There are {len(names):,} questions. Give from 1 to {MAX_QUESTIONS}.")
    for number, name in enumerate(names, start=1):
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            problem = "has no 'name'" if name is None else f"cannot have the 'name' {name!r:.80}"
            raise InputError(
                f"Question {number} {problem}. Give up to 60 letters and digits, with spaces, '.', '-' or '_' between."
            )
    if repeated := [name for name, count in Counter(map(str.casefold, names)).items() if count > 1]:
        raise InputError(f"Several questions have the 'name' {format_list(repeated)}. Give each its own.")
    return list(names)


@contextmanager
def prefix_errors(question_name: str | None) -> Iterator[None]:
    """Make an InputError say which question it is about."""
    try:
        yield
    except InputError as error:
        if question_name is None:
            raise
        raise InputError(f"In the question {quote_text(question_name)}: {error}") from error


def _parse_question(name: str, settings: dict[str, Any], directory: Path) -> QuestionSource:
    columns, label_column = _pop_strings(settings, "column"), _pop_strings(settings, "label_column")
    if len(label_column) > 1:
        raise InputError("`label_column` names several columns. Give one.")
    examples = settings.get("examples")
    is_inline = isinstance(examples, list) and all(isinstance(example, Mapping) for example in examples)
    paths = () if is_inline else _pop_strings(settings, "examples")
    return QuestionSource(
        name,
        Task(**parse_file_settings(settings, "It")),
        columns,
        tuple(str(directory / Path(path).expanduser()) for path in paths),
        *label_column,
    )


def _pop_strings(settings: dict[str, Any], key: str) -> tuple[str, ...]:
    value = settings.pop(key, [])
    strings = value if isinstance(value, list) else [value]
    if not all(isinstance(string, str) for string in strings):
        raise InputError(f"`{key}` cannot be {value!r:.80}. Give a name in quotes, or a list of them.")
    return tuple(strings)
