"""`bothways evaluate`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from bothways.cli import inputs, labelled, options, reporting
from bothways.cli.classifier_options import ClassifierOptions, CommandClassifier, Dtype, Precision
from bothways.cli.groups import expand_option_groups
from bothways.cli.messages import print_message
from bothways.cli.options import Section, make_option
from bothways.cli.parameters import spell_parameters
from bothways.errors import format_list, quote_text
from bothways.io.columns import select_label_column
from bothways.io.names import find_prediction_columns, find_question_columns
from bothways.io.table import Table
from bothways.jobs.inputs import find_existing_column, require_question_column

if TYPE_CHECKING:
    from bothways.evaluation.evaluate.result import Evaluation
    from bothways.jobs.questions import Question

_ROWS = "Score a random sample of at most this many rows."
_ADAPT = "First learn from the file's texts, without their labels."


@expand_option_groups
def evaluate(
    file: labelled.File,
    *,
    settings: ClassifierOptions,
    rows: Annotated[str, make_option("--rows", "N|all", _ROWS)] = "all",
    adapt: Annotated[bool | None, make_option("--adapt", None, _ADAPT, Section.LEARNING)] = None,
    precision: Precision = None,
    layout: inputs.LayoutOptions,
    device: options.Device = None,
    dtype: Dtype = None,
    report: reporting.Report = None,
    as_json: options.Json = False,
) -> None:
    """Measure one classifier on your labelled texts.

    Gives accuracy and macro-F1 with intervals, each label's figures, calibration and the surest mistakes. The
    classifier is made as in classify. If nothing names its labels, they are those in the file.

    \b
    bothways evaluate labelled.csv --labels negative,positive
    """
    from bothways.cli.callback import TerminalCallback
    from bothways.config.survey import prefix_errors
    from bothways.data.targets import parse_targets
    from bothways.evaluation.evaluate.plan import EvaluationPlan, resolve_loader
    from bothways.evaluation.evaluate.result import SurveyEvaluation
    from bothways.jobs.fitting import announce_models
    from bothways.jobs.questions import Question, Questions, resolve_questions
    from bothways.report.evaluation import print_evaluation
    from bothways.terminal import print_json

    classifier = CommandClassifier(**settings, adapt=adapt, precision=precision, device=device, dtype=dtype)
    columns, label_column, examples = settings["column"] or [], settings["label_column"], settings["examples"] or []
    max_rows, callback = labelled.parse_row_limit(rows), TerminalCallback()
    table = inputs.read_input(file, columns, label_column, **layout)
    if classifier.task or examples:
        survey = resolve_questions(classifier, columns, examples, label_column, callback, is_label_column_optional=True)
        notes = list[str]()
    else:
        loader, notes = resolve_loader(
            classifier, table.read_texts(select_label_column(table, label_column)), table.name
        )
        survey = Questions(None, [Question(None, loader, tuple(columns), classifier)], [])
    reporting.check_report_path(report, file, *examples, *classifier.paths, *survey.paths)

    plans, pairs = {}, _pair_label_columns(table, survey.items, label_column)
    for question, column in pairs:
        config, name = question.loader.config, question.name or ""
        with prefix_errors(question.name):
            records, cells = labelled.read_rows(
                table, config.fields, question.columns, column, [other for _, other in pairs]
            )
            targets = parse_targets(cells, multi_label=config.multi_label, labels=config.labels)
            plans[name] = plan = EvaluationPlan(
                question.loader, records, targets, table.name, max_rows, classifier=classifier, adapt=bool(adapt)
            )
        plan.notes[:0] = [*notes, *_describe_label_source(table, column)]
        _print_notes(name, plan.notes)

    announce_models([plan.loader for plan in plans.values()], callback)
    evaluations: dict[str, Evaluation] = {}
    for name, plan in plans.items():
        with prefix_errors(name or None):
            evaluation = plan.run(callback.show_progress)
        _print_notes(name, evaluation.notes[len(plan.notes) :])
        evaluations[name] = replace(evaluation, notes=list(map(spell_parameters, evaluation.notes)))
    result = evaluations.get("") or SurveyEvaluation(survey.title, evaluations)
    with reporting.write_report_after(report, result):
        if as_json:
            print_json(result.to_dict())
        else:
            print_evaluation(result)


def _pair_label_columns(
    table: Table, questions: Sequence["Question"], label_column: str | None
) -> list[tuple["Question", str]]:
    """Return the questions that `table` has true labels for, each with its column of those."""
    names = [
        find_existing_column(table, question.label_column) or question.name for question in questions if question.name
    ]
    if not names:
        return [(questions[0], select_label_column(table, label_column))]
    require_question_column(table, names)
    if missing := [name for name in names if not table.has_column(name)]:
        print_message(f"Not evaluated, because {table.name} has no column of that name: {format_list(missing)}.")
    return [
        (question, table.get_column(name))
        for question, name in zip(questions, names, strict=True)
        if name not in missing
    ]


def _describe_label_source(table: Table, label_column: str) -> list[str]:
    """Return notes if the true labels are in a file that `classify` wrote, and may therefore be biased."""
    from bothways.jobs.examples import read_uncertainty_flags

    if label_column in {*find_prediction_columns(table.columns), *find_question_columns(table.columns)}:
        return [
            f"The column {quote_text(label_column)} was written by classify. Unless each row of it was checked, the "
            "figures measure agreement with that classifier, and not accuracy."
        ]
    if any(read_uncertainty_flags(table)):
        return [f"Some rows of {table.name} were chosen for being hard, so the figures are too low for other texts."]
    return []


def _print_notes(question_name: str, notes: Sequence[str]) -> None:
    from bothways.jobs.callback import prefix_message

    for note in notes:
        print_message(prefix_message(question_name, note))
