"""`bothways.compare`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bothways.config.settings import DEFAULT_COMPARED_ROWS
from bothways.config.task import Task, resolve_task
from bothways.data.labels import infer_labels
from bothways.errors import InputError
from bothways.evaluation.compare.grid import Grid
from bothways.evaluation.compare.plan import Plan, parse_label_cells
from bothways.evaluation.compare.results import Comparison
from bothways.evaluation.compare.runner import run_plan
from bothways.evaluation.label_checks import require_meaningful_labels
from bothways.progress import show_interactive_progress

_GRID_SETTINGS = ("method", "correction", "template", "tuning")


def compare(
    X: Any,
    y: Any,
    *,
    labels: Sequence[Any] | None = None,
    model: Any = None,
    task: Task | str | os.PathLike[str] | None = None,
    methods: str | Sequence[str] = (),
    corrections: str | Sequence[str] = (),
    templates: str | Sequence[str] = (),
    columns: str | Sequence[str] = (),
    demonstrations: str | Sequence[str] = (),
    tunings: str | Sequence[str] = (),
    examples: tuple[Any, Any] | None = None,
    seeds: int = 3,
    rows: int | None = DEFAULT_COMPARED_ROWS,
    chat: bool | None = None,
    device: str | None = None,
    dtype: str | None = None,
    **settings: Any,
) -> Comparison:
    """Evaluate each method, correction, template and seed on labelled texts.

    Half of the scored rows select the winner, and every reported metric comes from the other half.

    Args:
        X: The texts: strings, dicts or a data frame.
        y: One true label per text. A row with a missing label is left out.
        labels: The label names. By default they are those of `task`, or else those in `y`.
        model: As in `Classifier`.
        task: A Task or a task file, whose settings apply to every run.
        methods: By default "auto", "direct" and "channel". The fourth is "posterior".
        corrections: By default "none", "content-free" and "batch".
        templates: By default, three built-in ones.
        columns: The columns of `X` that the default templates read.
        demonstrations: The layouts of few-shot runs: "concat", "ensemble" or both.
        tunings: Any of "prompt", "head" and "transformation".
        examples: A pair (texts, labels) to learn from. Without it, `shots` and `tunings` hold out rows of `X`.
        seeds: The number of seeds of each run that is random.
        rows: The maximum number of rows to score, or None for all.
        chat: Whether to use the model's chat template. None tries both.
        device: As in `bothways.load`.
        dtype: As in `Classifier`.
        **settings: Other settings of a task, such as `shots`, `question`, `words` and `seed`.

    Returns:
        A Comparison, with the winner and the metrics of every run.
    """
    for name in _GRID_SETTINGS:
        if name in settings:
            raise InputError(f"compare tries several values of `{name}`. Pass them as `{name}s=[...]`.")
    input_paths = () if task is None or isinstance(task, Task) else (str(Path(task).resolve()),)
    if infers_labels := labels is None and task is None:
        y = parse_label_cells(y)
        labels = infer_labels(y)
    if labels is not None:
        settings["labels"] = labels
    task = resolve_task(task, **settings, **({} if model is None else {"model": None}))
    if infers_labels:
        require_meaningful_labels(task)
    axes = {"methods": methods, "corrections": corrections, "templates": templates, "columns": columns}
    axes |= {"demonstrations": demonstrations, "tunings": tunings}
    axes = {name: [values] if isinstance(values, str) else list(values) for name, values in axes.items()}
    plan = Plan(Grid.from_task(task, seed_count=seeds, chat=chat, **axes), (X, y), examples, rows, "`y`")
    return replace(
        run_plan(plan, model, show_interactive_progress, device=device, dtype=dtype), input_paths=input_paths
    )
