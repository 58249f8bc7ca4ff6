"""`bothways compare`."""

import shlex
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from bothways.cli import inputs, labelled, options, reporting, task_options
from bothways.cli.classifier_options import Dtype
from bothways.cli.groups import expand_option_groups
from bothways.cli.messages import print_message
from bothways.cli.options import Section, make_option
from bothways.cli.parameters import spell_parameters
from bothways.config.settings import DEFAULT_COMPARED_ROWS, ENSEMBLE_NAME
from bothways.data.cells import fold_text
from bothways.errors import format_list

if TYPE_CHECKING:
    from bothways.evaluation.compare.results import Comparison
    from bothways.io.table import Table

_PAIR_COLUMNS = ("premise", "hypothesis")
_Repeated = list[str] | None
_LEARNING, _SCORING = Section.LEARNING, Section.SCORING
_METHODS = "The methods to try, of auto, direct, channel and posterior. [default: auto,direct,channel]"
_CORRECTIONS = (
    "The corrections to try, of none, content-free, template, random-words, batch, generated and match-prior. "
    "[default: none,content-free,batch]"
)
_SHOTS = "Also try N examples in the prompt. [default: up to 16, with --examples and a causal model]"
_DEMONSTRATIONS = "The ways to show them: concat, ensemble or both. [default: concat]"
_TUNINGS = "Also try tuning: prompt, head, transformation."
_CHAT = "Use the model's chat template, if any. [default: try both]"


@expand_option_groups
def compare(
    file: labelled.File,
    *,
    save: Annotated[
        str | None, make_option("--save", "PATH", "Save the winner: as a .toml task, or in a directory.")
    ] = None,
    rows: Annotated[str, make_option("--rows", "N|all", "Score at most this many rows.")] = str(DEFAULT_COMPARED_ROWS),
    model: task_options.Model = None,
    examples: Annotated[str | None, make_option("--examples", "FILE", "Other labelled rows, to learn from.")] = None,
    method: Annotated[_Repeated, make_option("--method", "A,B", _METHODS, _SCORING)] = None,
    correction: Annotated[_Repeated, make_option("--correction", "A,B", _CORRECTIONS, _SCORING)] = None,
    settings: task_options.TaskOptions,
    column: inputs.Column = None,
    shots: Annotated[int | None, make_option("--shots", "N", _SHOTS, _LEARNING)] = None,
    demonstrations: Annotated[_Repeated, make_option("--demonstrations", "A,B", _DEMONSTRATIONS, _LEARNING)] = None,
    draw: task_options.Draw = None,
    tuning: Annotated[_Repeated, make_option("--tuning", "A,B", _TUNINGS, Section.TUNING)] = None,
    training: task_options.TrainingOptions,
    chat: Annotated[bool | None, make_option("--chat/--no-chat", None, _CHAT, _SCORING)] = None,
    seeds: Annotated[
        int, make_option("--seeds", "N", "How many seeds to try, for the runs that are random.", _SCORING)
    ] = 3,
    seed: task_options.Seed = None,
    label_column: inputs.LabelColumn = None,
    layout: inputs.LayoutOptions,
    device: options.Device = None,
    dtype: Dtype = None,
    all_runs: Annotated[bool, make_option("--all-runs", None, "Also list every run.")] = False,
    report: reporting.Report = None,
    as_json: options.Json = False,
) -> None:
    """Find which method works best on your labelled texts.

    Half of the rows pick a winner among directions, corrections, templates and seeds. The other half measure it.
    Without --template, three default ones are tried.
    """
    from bothways import terminal
    from bothways.evaluation.compare.grid import Grid
    from bothways.evaluation.compare.plan import Plan
    from bothways.evaluation.compare.runner import run_plan
    from bothways.evaluation.compare.saving import check_save_path
    from bothways.evaluation.label_checks import require_meaningful_labels
    from bothways.io.validation import check_distinct_outputs
    from bothways.jobs.examples import read_uncertainty_flags
    from bothways.progress import show_progress
    from bothways.report.comparison import print_comparison

    input_paths = [file, examples, settings["task_file"]]
    reporting.check_report_path(report, *input_paths)
    check_distinct_outputs([("report", report), ("save", save)])
    max_rows = labelled.parse_row_limit(rows)
    table = inputs.read_input(file, column, label_column, **layout)
    labels = labelled.require_labels(table, label_column)
    templates = settings.pop("template")  # they are compared, where a task would average them
    task = task_options.build_task(
        **settings, **training, fallback_labels=labels, model=model, shots=shots, draw=draw, seed=seed
    )
    if not (settings["labels"] or settings["task_file"]):
        require_meaningful_labels(task)
    pair_columns = [] if templates or (task.template and not column) else _find_pair_columns(table, column)
    text_columns = [] if pair_columns else column or []
    grid = Grid.from_task(
        task,
        methods=_split_values(method),
        corrections=_split_values(correction),
        templates=task_options.unescape_templates(templates or []),
        columns=pair_columns,
        demonstrations=_split_values(demonstrations),
        tunings=_split_values(tuning),
        seed_count=seeds,
        chat=chat,
    )
    if save is not None:
        check_save_path(save, input_paths, is_tuned=bool(grid.tunings))
    data = labelled.read_rows(table, grid.fields, text_columns, label_column)
    example_data = labelled.read_examples(examples, grid.fields, text_columns, label_column) if examples else None
    plan = Plan(grid, data, example_data, max_rows, table.name)
    if any(read_uncertainty_flags(table)):
        plan.notes.append(f"Some rows of {table.name} were chosen for being hard, so every method scores low on it.")
    for note in plan.notes:
        print_message(note)
    uses_ensemble = grid.allows_ensemble and "auto" in grid.methods
    options.print_loading_message(f"{ENSEMBLE_NAME} and {grid.model_name}" if uses_ensemble else grid.model_name)
    comparison = run_plan(plan, None, show_progress, device=device, dtype=dtype)
    for note in comparison.notes[len(plan.notes) :]:
        print_message(note)
    comparison = replace(comparison, notes=list(map(spell_parameters, comparison.notes)))
    try:
        if save is not None:
            comparison.save(save)
    finally:  # the results are printed even if saving fails
        with reporting.write_report_after(report, comparison):
            if as_json:
                terminal.print_json(comparison.to_dict())
            else:
                print_comparison(comparison, all_runs=all_runs)
    if save is not None:
        _print_usage(comparison, save, text_columns, dtype)


def _split_values(arguments: _Repeated) -> list[str]:
    return [value for argument in arguments or () for value in task_options.split_commas(argument)]


def _find_pair_columns(table: "Table", names: _Repeated) -> list[str]:
    """Return the columns of a premise and a hypothesis, which the templates name in place of one joined text."""
    if names:
        return list(map(table.get_column, names)) if set(map(fold_text, names)) == set(_PAIR_COLUMNS) else []
    if not all(map(table.has_column, _PAIR_COLUMNS)):
        return []
    columns = format_list(_PAIR_COLUMNS)
    print_message(f"The texts of {table.name} are taken from its columns {columns}. For others, give --column.")
    return list(map(table.get_column, _PAIR_COLUMNS))


def _print_usage(comparison: "Comparison", path: str, columns: list[str], dtype: str | None) -> None:
    """Print the command that classifies with the winner saved at `path`."""
    from bothways.evaluation.compare.saving import is_directory_path
    from bothways.training.summary import Choices

    flag, text_count = "--task", len(comparison.task.examples)
    if comparison.state and is_directory_path(path):
        flag, text_count = "--classifier", Choices.from_state(comparison.state).demonstrations
    contents = f", with the {text_count:,} text(s) of yours that it needs" if text_count else ""
    extra = [argument for column in columns for argument in ("--column", column)]
    extra += ["--dtype", dtype] if dtype else []
    command = shlex.join(["bothways", "classify", "FILE", flag, path, *extra])
    print_message(f"Saved the winner{contents}. To use it: {command}")
