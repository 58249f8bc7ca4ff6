"""From a classifier and a job's parameters to the questions that the job asks of each row. No model is loaded."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from bothways.checkpoint.survey import read_saved_survey
from bothways.config.settings import Correction, DemonstrationLayout, Method, SamplingStrategy
from bothways.config.survey import QuestionSource, Survey, prefix_errors, read_survey_file, validate_names
from bothways.config.task import Task
from bothways.data.classes import sort_classes
from bothways.data.records import Record
from bothways.errors import InputError
from bothways.io.names import ColumnNames, list_column_names
from bothways.io.table import Table
from bothways.jobs.callback import JobCallback
from bothways.jobs.examples import ExampleFiles, read_example_tables
from bothways.jobs.inputs import find_existing_column, require_question_column
from bothways.training.loader import PredictorLoader


class ClassifierLike(Protocol):
    """What a job uses of `Classifier`. The command has its own implementation, as scikit-learn is slow to import."""

    # These are the parameters as they were passed. None means the value in the task.
    task: Any  # a Task, or the path of a task file or of a saved survey
    labels: Any
    question: str | None
    method: Method | None
    correction: Correction | None
    draw: SamplingStrategy | None
    demonstrations: DemonstrationLayout | None

    def get_loader(self, infer_labels: Callable[[bool], Sequence[str]] | None = None) -> PredictorLoader: ...

    def get_question_loader(self, source: Task | Path) -> PredictorLoader: ...


type ClassifierSource = ClassifierLike | Mapping[str, ClassifierLike] | str | os.PathLike[str]


@dataclass(frozen=True)
class Question:
    name: str | None  # None for a lone classifier, whose columns have no prefix
    loader: PredictorLoader
    columns: tuple[str, ...]  # of texts, as they were requested; empty if they are to be detected
    parameters: ClassifierLike
    label_column: str | None = None  # of a named question's true labels
    example_files: ExampleFiles | None = None
    skipped_records: Sequence[Record] = ()  # that a round selected, and that were left unlabelled

    @property
    def known_records(self) -> list[Record]:
        """Those that the user has already seen for labelling."""
        return [*(example.record for example in self.loader.dataset.examples), *self.skipped_records]

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The labels with the Python types that a program passed. `classes_` would turn [1, 1.5] into floats."""
        labels = self.parameters.labels
        return None if labels is None or isinstance(labels, str) else tuple(sort_classes(list(labels)))


class Questions(NamedTuple):
    title: str | None
    items: list[Question]
    paths: list[str]  # of the files that were read, which no output may replace


def resolve_questions(
    classifier: ClassifierSource,
    column: ColumnNames,
    example_paths: Sequence[str],
    label_column: str | None,
    callback: JobCallback,
    *,
    is_label_column_optional: bool = False,
) -> Questions:
    """The positional arguments are those of `classify_file`. All questions share their loaded models.

    With `is_label_column_optional`, `label_column` refers to the main file, and the examples need not have it.
    """
    if isinstance(classifier, str | os.PathLike):
        from bothways.classifier import Classifier  # scikit-learn is slow to import

        classifier = Classifier.load(classifier) if Path(classifier).is_dir() else Classifier(task=classifier)
    columns = tuple(list_column_names(column))
    if isinstance(classifier, Mapping):
        survey, by_name = Survey(None, tuple(map(QuestionSource, validate_names(list(classifier))))), classifier
    elif found := _read_survey(classifier):
        survey, by_name = found, {source.name: classifier for source in found.questions}
    else:
        tables = read_example_tables(example_paths, [columns, label_column], callback)
        if is_label_column_optional and not any(find_existing_column(table, label_column) for table in tables):
            label_column = None
        files = ExampleFiles(tables, columns, label_column, callback) if tables else None
        loader = classifier.get_loader(files.infer_labels if files else None)
        return Questions(None, [_add_examples(Question(None, loader, columns, classifier), files)], [])

    if label_column is not None:
        raise InputError("Each question's labels are in the column of its name. Leave out `label_column`.")
    questions, shared_tables = list[Question](), _read_shared_examples(example_paths, columns, survey, callback)
    for source in survey.questions:
        with prefix_errors(source.name):
            if not hasattr(item := by_name[source.name], "get_loader"):
                raise InputError(f"It cannot be a {type(item).__name__}. Give a `Classifier`.")
            own_columns = columns if columns and survey.has_one_text else source.columns or columns
            label_name = _get_label_column(source)
            tables = [table for table in shared_tables if table.has_column(label_name)]
            tables = tables or read_example_tables(source.example_paths, [own_columns, label_name], callback)
            files = ExampleFiles(tables, own_columns, label_name, callback, source.name) if tables else None
            if source.source:
                loader = item.get_question_loader(source.source)
            else:
                loader = item.get_loader(files.infer_labels if files else None)
                loader = replace(loader, shared_model=questions[0].loader.shared_model) if questions else loader
            questions.append(_add_examples(Question(source.name, loader, own_columns, item, label_name), files))
    return Questions(survey.title, questions, [path for source in survey.questions for path in source.example_paths])


def _read_survey(classifier: ClassifierLike) -> Survey | None:
    path = classifier.task
    if not isinstance(path, str | os.PathLike):
        return None
    is_task_file = os.path.isfile(os.path.expanduser(path)) and not os.fspath(path).endswith(".json")  # noqa: PTH111, PTH113
    survey = read_survey_file(path) if is_task_file else read_saved_survey(path)
    if survey and (classifier.labels is not None or classifier.question is not None):
        raise InputError(f"Each question in {os.fspath(path)} has its own. Leave out `labels` and `question`.")
    return survey


def _read_shared_examples(
    paths: Sequence[str], columns: ColumnNames, survey: Survey, callback: JobCallback
) -> list[Table]:
    """Read the files of `examples`, each of which serves the questions whose column of labels it has."""
    label_columns = list(map(_get_label_column, survey.questions))
    text_columns = [source.columns for source in survey.questions]
    tables = read_example_tables(paths, [columns, *text_columns, label_columns], callback)
    for table in tables:
        require_question_column(table, label_columns)
    return tables


def _get_label_column(source: QuestionSource) -> str:
    return source.label_column or source.name


def _add_examples(question: Question, files: ExampleFiles | None) -> Question:
    if files is None:
        return question
    if question.loader.state:
        raise InputError("A fitted or saved classifier has its own examples. Leave out `examples`.")
    dataset, skipped = files.build_dataset(question.loader.config)
    loader = replace(question.loader, dataset=dataset)
    return replace(question, loader=loader, example_files=files, skipped_records=skipped)
