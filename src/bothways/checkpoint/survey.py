"""A saved survey: a document that lists its questions, each of which is a saved classifier in a subdirectory."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from bothways.checkpoint.schema import Section
from bothways.checkpoint.storage import (
    DOCUMENT_NAME,
    SURVEY_FORMAT_NAME,
    describe_damage,
    get_document_path,
    is_survey_directory,
    save_checkpoint,
    write_files,
)
from bothways.config.survey import QuestionSource, Survey, validate_names
from bothways.errors import InputError
from bothways.inference.state import FittedState


class _QuestionSection(Section):
    name: str
    columns: tuple[str, ...]


class _Document(Section):
    """The field names are the stored format."""

    format: str
    version: Literal[1]
    title: str | None
    questions: tuple[_QuestionSection, ...]


def save_survey(
    title: str | None, questions: Sequence[tuple[str, Sequence[str], FittedState]], directory: str | os.PathLike[str]
) -> None:
    """`questions` has each one's name, columns of texts and state. The document is written last."""
    for name, _, state in questions:
        save_checkpoint(state, Path(directory, name))
    sections = tuple(_QuestionSection(name=name, columns=tuple(columns)) for name, columns, _ in questions)
    document = _Document(format=SURVEY_FORMAT_NAME, version=1, title=title, questions=sections)
    write_files({DOCUMENT_NAME: json.dumps(document.model_dump(), indent=2).encode()}, directory)


def read_saved_survey(directory: str | os.PathLike[str]) -> Survey | None:
    """Return None if `directory` holds anything else."""
    if not is_survey_directory(directory):
        return None
    path = get_document_path(directory)
    try:
        document = _Document.model_validate_json(path.read_bytes())
        validate_names([question.name for question in document.questions])
    except (OSError, ValueError) as error:
        raise InputError(
            f"The questions in {str(directory)!r} are damaged, or need a later bothways ({describe_damage(error)}). "
            "Copy or save them again."
        ) from error
    questions = (QuestionSource(item.name, path.with_name(item.name), item.columns) for item in document.questions)
    return Survey(document.title, tuple(questions))
