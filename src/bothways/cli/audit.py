"""`bothways audit`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from bothways.cli import inputs, options, reporting, task_options
from bothways.cli.groups import expand_option_groups
from bothways.cli.labelled import read_labels
from bothways.cli.messages import print_message
from bothways.cli.parameters import spell_parameters
from bothways.errors import InputError
from bothways.io.columns import find_label_column, select_field_columns

if TYPE_CHECKING:
    from bothways.io.table import Table


@expand_option_groups
def audit(
    file: Annotated[str, typer.Argument(metavar="FILE", help=inputs.INPUT_HELP)],
    *,
    wording: task_options.WordingOptions,
    column: inputs.Column = None,
    model: Annotated[str | None, options.make_model_option(options.GPT2)] = None,
    evidence: task_options.Evidence = None,
    seed: task_options.Seed = None,
    label_column: inputs.LabelColumn = None,
    layout: inputs.LayoutOptions,
    device: options.Device = None,
    dtype: options.Dtype = "float32",
    report: reporting.Report = None,
    as_json: options.Json = False,
) -> None:
    """Test the channel method's Bayes argument on your texts.

    The argument takes the channel score for the true posterior, P(Prefix = text | Suffix = label). This measures how
    far it is off, how many decisions that changes, and whether order matters at all. A file with labels also gets each
    method's accuracy and AUC, and needs no --labels.
    """
    from bothways import terminal
    from bothways.bayes.audit.auditing import audit as run_audit
    from bothways.bayes.audit.auditing import encode_true_labels, validate_records
    from bothways.progress import show_progress
    from bothways.report.audit import print_audit

    reporting.check_report_path(report, file, wording["task_file"])
    table = inputs.read_input(file, column, label_column, **layout)
    truth_column = _find_label_column(table, label_column)
    file_labels = read_labels(table, truth_column) if truth_column else None
    task = task_options.build_task(**wording, fallback_labels=file_labels, model=model, evidence=evidence, seed=seed)
    field_columns = select_field_columns(table, task.fields, column, [truth_column] if truth_column else [])
    records = validate_records(table.read_records(field_columns), task)
    y_true = table.read_texts(truth_column) if truth_column else None
    # The result repeats this note. It is printed early so that the user can correct the labels before scoring.
    if note := encode_true_labels(y_true, task.labels, len(records))[1]:
        print_message(note)
    lm = options.load_model(task.model or options.GPT2, device, dtype)
    with show_progress(len(records), "Auditing", "rows") as advance:
        result = run_audit(lm, records, task, truth=y_true, progress=advance)
    result = replace(result, accuracy_note=spell_parameters(result.accuracy_note))
    with reporting.write_report_after(report, result):
        if as_json:
            terminal.print_json(result.to_dict())
        else:
            print_audit(result)


def _find_label_column(table: "Table", name: str | None) -> str | None:
    """An audit needs no labels, so an ambiguous label column is a warning instead of an error."""
    try:
        return find_label_column(table, name)
    except InputError as error:
        if name is not None:
            raise
        print_message(f"There will be no accuracy. {error}")
        return None
