"""`bothways reproduce`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bothways.cli import inputs, labelled, options, reporting, task_options
from bothways.cli.command import Command
from bothways.cli.groups import expand_option_groups
from bothways.cli.options import Section, make_option
from bothways.cli.task_options import split_commas
from bothways.errors import InputError
from bothways.io.columns import filter_existing_columns, select_text_columns

if TYPE_CHECKING:
    from bothways.evaluation.reproduce.public_sets import Benchmark
    from bothways.evaluation.reproduce.runner import PlannedRun

reproduce = typer.Typer(help="Run the experiments of two papers on the channel method.", no_args_is_help=True)

_GPT2_LARGE = "openai-community/gpt2-large"
_SEEDS = (13, 21, 42, 87, 100)  # those of the papers
_LEARNING = Section.LEARNING
_SETTINGS = (
    "Of zero-shot, concat, ensemble, prompt-tuning, head-tuning and transformation-tuning. [default: the first three]"
)

Data = Annotated[
    Path | None, make_option("--data", "DIRECTORY", "Holds SET/train.csv and SET/test.csv. [default: download]")
]
Sets = Annotated[str | None, make_option("--sets", "A,B", "Of sst2, sst5, mr, cr, subj, trec, agnews. [default: all]")]
Rows = Annotated[str, make_option("--rows", "N|all", "Test rows per set.")]
Seeds = Annotated[int, make_option("--seeds", "N", "How many samples of demonstrations.", _LEARNING, min=1, max=100)]
Shots = Annotated[int, make_option("--shots", "N", "Demonstrations in a sample.", _LEARNING, min=1)]
Keep = Annotated[
    Path | None, make_option("--keep", "DIRECTORY", "Where finished runs are kept. [default: ~/.cache/bothways/runs]")
]


@reproduce.command(cls=Command)
def noisy_channel(
    data: Data = None,
    sets: Sets = None,
    settings: Annotated[str | None, make_option("--settings", "A,B", _SETTINGS)] = None,
    rows: Rows = "all",
    seeds: Seeds = 5,
    shots: Shots = 16,
    templates: Annotated[int, make_option("--templates", "N", "Use a set's first N templates.", min=1, max=4)] = 4,
    rare: Annotated[
        int | None, make_option("--rare", "N", "Give a set's first label just N of the examples.", _LEARNING, min=0)
    ] = None,
    steps: task_options.Steps = None,
    batch_size: Annotated[
        int | None, make_option("--batch-size", "N", "Examples in a step. [default: 32]", Section.TUNING)
    ] = None,
    learning_rate: task_options.LearningRate = None,
    keep: Keep = None,
    model: options.Model = _GPT2_LARGE,
    device: options.Device = None,
    dtype: options.Dtype = "float32",
    report: reporting.Report = None,
    as_json: options.Json = False,
) -> None:
    """Direct against channel, with 0 or 16 examples.

    Min et al. 2022, "Noisy Channel Language Model Prompting for Few-Shot Text Classification".
    """
    from bothways.evaluation.reproduce.noisy_channel import SETTINGS, TUNED_SETTINGS, plan_runs

    reporting.check_report_path(report)
    names = SETTINGS if settings is None else _parse_choices("--settings", settings, [*SETTINGS, *TUNED_SETTINGS])
    overrides = {"steps": steps, "batch_size": batch_size, "learning_rate": learning_rate}
    training = {name: value for name, value in overrides.items() if value is not None}
    grid = [
        run
        for benchmark in _load_benchmarks(sets, data, labelled.parse_row_limit(rows))
        for run in plan_runs(
            benchmark, names, _list_seeds(seeds), shots, template_count=templates, rare=rare, training=training
        )
    ]
    _run_grid(grid, "accuracy", keep, model, device, dtype, as_json, report)


@reproduce.command(cls=Command)
@expand_option_groups
def demonstrations(
    file: Annotated[
        str | None, typer.Argument(metavar="FILE", help="Your own labelled file, in place of the public sets.")
    ] = None,
    *,
    data: Data = None,
    sets: Sets = None,
    settings: Annotated[
        str | None, make_option("--settings", "A,B", "Such as zero-shot,gold,random-labels. [default: all]")
    ] = None,
    rows: Rows = "all",
    seeds: Seeds = 5,
    shots: Shots = 16,
    other_texts: Annotated[
        str | None,
        make_option("--other-texts", "FILE", "Texts on other subjects. [default: a built-in list]", _LEARNING),
    ] = None,
    examples: Annotated[
        str | None, make_option("--examples", "FILE", "Rows to show. [default: some set aside from FILE]", _LEARNING)
    ] = None,
    wording: task_options.WordingOptions,
    column: inputs.Column = None,
    label_column: inputs.LabelColumn = None,
    layout: inputs.LayoutOptions,
    keep: Keep = None,
    model: Annotated[str | None, options.make_model_option(_GPT2_LARGE)] = None,
    device: options.Device = None,
    dtype: options.Dtype = "float32",
    report: reporting.Report = None,
    as_json: options.Json = False,
) -> None:
    """Ablate the labels and texts of demonstrations.

    Min et al. 2022, "Rethinking the Role of Demonstrations".
    """
    from bothways.evaluation.label_checks import require_meaningful_labels
    from bothways.evaluation.reproduce.ablations import SETTINGS, build_custom_benchmark, plan_runs

    reporting.check_report_path(report, file, other_texts, examples, wording["task_file"])
    names, max_rows = _parse_choices("--settings", settings, SETTINGS), labelled.parse_row_limit(rows)
    texts = _read_texts(other_texts, column) if other_texts else []
    if file is None:
        if examples or any(wording.values()) or (column and not other_texts) or label_column:
            raise InputError("The options for a task and its columns describe your own file. Name that file too.")
        benchmarks = _load_benchmarks(sets, data, max_rows)
    elif data or sets:
        raise InputError("Give either your own file, or the public sets (--data, --sets), but not both.")
    else:
        table = inputs.read_input(file, column, label_column, **layout)
        task = task_options.build_task(**wording, fallback_labels=labelled.read_labels(table, label_column))
        if not (wording["labels"] or wording["task_file"]):
            require_meaningful_labels(task)
        if examples:
            task = task.with_examples(*labelled.read_examples(examples, task.fields, column, label_column))
        records, labels = labelled.read_rows(table, task.fields, column, label_column)
        benchmarks = [build_custom_benchmark(table.name, task, records, labels, shots, max_rows)]
    grid = [run for benchmark in benchmarks for run in plan_runs(benchmark, names, _list_seeds(seeds), shots, texts)]
    _run_grid(grid, "macro_f1", keep, model or benchmarks[0].task.model or _GPT2_LARGE, device, dtype, as_json, report)


def _run_grid(
    grid: list["PlannedRun"],
    metric: str,
    store_directory: Path | None,
    model: str,
    device: str | None,
    dtype: str,
    as_json: bool,
    report: str | None,
) -> None:
    from bothways.evaluation.reproduce.runner import execute_runs
    from bothways.evaluation.reproduce.store import RunStore
    from bothways.inference.tuned_model import require_tunable
    from bothways.progress import show_progress
    from bothways.report.reproduction import print_reproduction

    store = RunStore(store_directory)
    lm = options.load_model(model, device, dtype)
    if any(run.task.tuning for run in grid):
        require_tunable(lm)  # before any scoring
    results, predictions = [], []
    with show_progress(sum(len(run.benchmark.records) for run in grid), f"{len(grid):,} runs", "rows") as advance:
        for result, run_predictions in execute_runs(lm, grid, store, advance):
            results.append(result)
            if report:  # a full grid's predictions take much memory
                predictions.append(run_predictions)
    print_reproduction(results, metric, lm.name, as_json=as_json)
    if report:
        from bothways.report.pages.reproduction import build_page

        reporting.write_report(report, build_page(grid, results, predictions, metric, lm.name))


def _read_texts(file: str, column: list[str] | None) -> list[str]:
    table = inputs.read_secondary(file, column)
    return table.read_joined_texts(select_text_columns(table, filter_existing_columns(table, column)))


def _load_benchmarks(names: str | None, directory: Path | None, max_rows: int | None) -> list["Benchmark"]:
    from bothways.evaluation.reproduce.public_sets import SETS, load_benchmark

    return [load_benchmark(name, directory, max_rows) for name in _parse_choices("--sets", names, list(SETS))]


def _parse_choices(flag: str, argument: str | None, choices: Sequence[str]) -> list[str]:
    values = list(choices) if argument is None else list(dict.fromkeys(split_commas(argument.lower())))
    if not values or not set(values) <= set(choices):
        raise InputError(f"{flag} cannot be {argument!r}. Choose among: {', '.join(choices)}.")
    return values


def _list_seeds(count: int) -> list[int]:
    """Return the papers' seeds, followed by consecutive ones if `count` exceeds them."""
    return [*_SEEDS, *range(_SEEDS[-1] + 1, _SEEDS[-1] + count)][:count]
