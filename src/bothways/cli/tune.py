"""`bothways tune`."""

import shlex
import sys
from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any, Literal

from bothways.cli import inputs, labelled, options, task_options
from bothways.cli.groups import expand_option_groups
from bothways.cli.messages import print_message
from bothways.cli.options import Section, make_option
from bothways.config.settings import DEFAULT_SOFT_TOKENS, DEFAULT_TUNED_MODEL, Direction, Tuning
from bothways.errors import format_list

if TYPE_CHECKING:
    from bothways.config.task import Task
    from bothways.inference.state import FittedState
    from bothways.models.language_model import LanguageModel

_MODEL = f"A causal model's hub name or directory. [default: {DEFAULT_TUNED_MODEL}]"
_TUNING = "What to learn: prompt, head or transformation. [default: prompt]"
_METHOD = "direct or channel. [default: channel for a prompt, else direct]"
_SOFT_TOKENS = f"The length of a learned prompt. [default: {DEFAULT_SOFT_TOKENS}]"
_DRAW = "balanced samples each label equally often; random, as often as the file has it. [default: balanced]"
_SHOTS = "Show this many examples in the prompt, and tune on the rest. [default: 0]"


@expand_option_groups
def tune(
    file: labelled.File,
    *,
    output: Annotated[str, make_option("--output -o", "DIRECTORY", "Where to save the classifier.")],
    tuning: Annotated[Tuning | None, make_option("--tuning", "KIND", _TUNING)] = None,
    method: Annotated[Direction | None, make_option("--method", "NAME", _METHOD)] = None,
    model: Annotated[str | None, make_option("--model -m", "NAME", _MODEL)] = None,
    settings: task_options.TaskOptions,
    column: inputs.Column = None,
    training: task_options.TrainingOptions,
    soft_tokens: Annotated[int | None, make_option("--soft-tokens", "N", _SOFT_TOKENS, Section.TUNING)] = None,
    draw: Annotated[Literal["balanced", "random"] | None, make_option("--draw", "HOW", _DRAW, Section.TUNING)] = None,
    shots: Annotated[int | None, make_option("--shots", "N", _SHOTS, Section.TUNING)] = None,
    chat: task_options.Chat = None,
    seed: task_options.Seed = None,
    label_column: inputs.LabelColumn = None,
    layout: inputs.LayoutOptions,
    device: options.Device = None,
    dtype: options.Dtype = "float32",
    as_json: options.Json = False,
) -> None:
    """Learn a soft prompt or a head from labelled texts.

    The model stays frozen. The directory holds a classifier, for bothways classify FILE --classifier DIRECTORY.
    """
    from bothways.checkpoint.storage import check_directory, save_checkpoint

    check_directory(output)
    table = inputs.read_input(file, column, label_column, **layout)
    task = task_options.build_task(
        **settings,
        **training,
        fallback_labels=labelled.require_labels(table, label_column),
        tuning=tuning,
        method=method,
        model=model,
        soft_tokens=soft_tokens,
        draw=draw,
        shots=shots,
        chat=chat,
        seed=seed,
    )
    # A task that `compare` saved has draw="all", which would make every example a demonstration.
    task = task.replace(tuning=task.tuning or "prompt", draw="balanced" if task.draw == "all" else task.draw)
    task = task.with_examples(*labelled.read_rows(table, task.fields, column, label_column))
    task.require_examples()
    counts = _count_examples(task, len(table))
    state = _fit_state(options.load_model(task.model_name, device, dtype), task)
    save_checkpoint(state, output)
    _print_result(state, counts, output, as_json)
    command = shlex.join(["bothways", "classify", "FILE", "--classifier", output])
    print_message(f"Saved it. To use it: {command}")


def _count_examples(task: "Task", row_count: int) -> dict[str, int]:
    """Return the number of examples by label, and warn of unused rows and of labels that have none."""
    examples = task.to_dataset().labelled
    counts = Counter(label for example in examples for label in example.labels or ())
    if len(examples) < row_count:
        print_message(f"Left out {row_count - len(examples):,} row(s) with no text or no label.")
    if missing := [label for label in task.labels if label not in counts]:
        effect = "Expect it less often than it is right" if task.method == "channel" else "It will hardly be predicted"
        print_message(f"No example has the label {format_list(missing)}. {effect}, so add some if you can.")
    return {label: counts[label] for label in task.labels}


def _fit_state(lm: "LanguageModel", task: "Task") -> "FittedState":
    from bothways.progress import show_progress
    from bothways.prompts.executor import PromptExecutor
    from bothways.training.fit import fit_classifier

    losses: list[float] = []
    window = _get_loss_window(task.steps)

    def print_loss(loss: float) -> None:
        losses.append(loss)
        if len(losses) % window == 0:  # the progress bar redirects `print` to the line above itself
            print(f"Step {len(losses):,}: loss {sum(losses[-window:]) / window:.3f}", file=sys.stderr)

    return fit_classifier(
        PromptExecutor(lm), task.to_config(), task.to_dataset(), progress=show_progress, on_tuning_step=print_loss
    ).export_state()


def _get_loss_window(step_count: int) -> int:
    """Return the number of steps over which a reported loss is averaged, since each step has a different batch."""
    return max(1, step_count // 10)


def _print_result(state: "FittedState", counts: dict[str, int], directory: str, as_json: bool) -> None:
    from bothways import terminal
    from bothways.inference.quantity import FORMULAS

    assert state.tuning is not None
    config, model, (weights, losses, _) = state.config, state.model.spec.name, state.tuning
    if as_json:
        result: dict[str, Any] = {"version": 1, "folder": directory, "model": model, "tuning": config.tuning}
        result |= {"method": config.method, "examples": counts, "weights": weights.size, "losses": losses}
        terminal.print_json(result)
        return
    window = _get_loss_window(config.steps)
    first_loss, last_loss = losses[:window].mean(), losses[-window:].mean()
    lines = [
        f"{config.method.capitalize()} {config.tuning} tuning of {model}: {weights.size:,} weights, "
        f"{sum(counts.values()):,} examples, {config.steps:,} steps.",
        f"The training loss, -ln {FORMULAS[config.method]} per token, went from {first_loss:.3f} to {last_loss:.3f}.",
        f"That is no measure of accuracy. For one, run bothways compare with --tuning {config.tuning}.",
    ]
    for line in lines:
        terminal.create_stdout_console().print(terminal.to_plain_text(line), soft_wrap=True)
