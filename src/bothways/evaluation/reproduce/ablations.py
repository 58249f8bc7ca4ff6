"""The ablations of Min et al. 2022, "Rethinking the Role of Demonstrations", as changes to a task."""

import tomllib
from collections.abc import Iterator, Sequence
from importlib.resources import files

import numpy as np

from bothways.config.settings import DIRECTIONS
from bothways.config.task import Task
from bothways.data.cells import normalize_text
from bothways.data.records import LABEL, Record, to_records
from bothways.errors import InputError
from bothways.evaluation.metrics import encode_labels
from bothways.evaluation.reproduce.public_sets import Benchmark
from bothways.evaluation.reproduce.runner import PlannedRun

_CORRECT_FRACTIONS = {"gold": 1.0, "75%-correct": 0.75, "50%-correct": 0.5, "25%-correct": 0.25, "0%-correct": 0.0}
_SHOWN_PARTS = {"texts-only": "texts", "labels-only": "labels"}
SETTINGS = ("zero-shot", *_CORRECT_FRACTIONS, "random-labels", "other-texts", "random-words", *_SHOWN_PARTS)


def plan_runs(
    benchmark: Benchmark, settings: Sequence[str], seeds: Sequence[int], shots: int, other_texts: Sequence[str] = ()
) -> Iterator[PlannedRun]:
    """Yield every setting in both directions. For one seed, all settings start from the same demonstrations."""
    if other_texts and not (other_texts := list(filter(None, map(normalize_text, other_texts)))):
        raise InputError("Every text of `other_texts` is empty. Give texts with words, or leave it out.")
    samples = {seed: benchmark.sample_examples(shots, seed) for seed in seeds}
    # "cut-left" truncates the first demonstrations and not the text, so that every setting reads the same texts.
    template = benchmark.task.template[:1]
    base = benchmark.task.replace(examples=(), shots=None, draw="all", template=template, overflow="cut-left")
    for setting in settings:
        for seed in [None] if setting == "zero-shot" else list[int | None](seeds):
            task = base if seed is None else apply_ablation(base, samples[seed], setting, seed, other_texts)
            for direction in DIRECTIONS:
                yield PlannedRun(benchmark, setting, direction, seed, task.replace(method=direction))


def build_custom_benchmark(
    name: str, task: Task, records: Sequence[Record], labels: Sequence[str], shots: int, max_rows: int | None
) -> Benchmark:
    """Shuffle a user's labelled rows. Unless `task` has labelled examples, some rows are held out as its examples."""
    if task.multi_label:
        raise InputError("The task has `multi_label=True`, but the ablations measure one label per text. Remove it.")
    rows = [row for row in task.with_examples(records, labels).examples if LABEL in row]
    rows = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]
    if not any(LABEL in example for example in task.examples):
        held_out_count = max(shots, min(5 * shots, len(rows) // 3))
        task, rows = task.replace(examples=rows[:held_out_count]), rows[held_out_count:]
    if not (rows := rows[:max_rows]):
        raise InputError(f"{name} has no labelled rows left to test on with `shots={shots}`. Lower it, or add rows.")
    y_true = encode_labels([row[LABEL] for row in rows], task.labels)
    return Benchmark(name, task, to_records(rows, task.fields), y_true)


def apply_ablation(
    task: Task, demonstrations: Sequence[Record], setting: str, seed: int, other_texts: Sequence[str] = ()
) -> Task:
    """Return `task` with `demonstrations` as its examples, altered as `setting` specifies."""
    generator, label_count, count = np.random.default_rng(seed), len(task.labels), len(demonstrations)
    labels = generator.integers(label_count, size=count)
    if setting in _CORRECT_FRACTIONS:
        gold = encode_labels([example[LABEL] for example in demonstrations], task.labels)
        is_incorrect = generator.permutation(count) >= round(_CORRECT_FRACTIONS[setting] * count)
        labels = (gold + is_incorrect * generator.integers(1, label_count, size=count)) % label_count
    if setting == "other-texts":
        texts = other_texts or _read_unrelated("texts").splitlines()
        demonstrations = _replace_texts(demonstrations, task.fields, texts, generator)
    if setting == "random-words":
        words = _read_unrelated("words").split()
        if label_count > len(words):
            raise InputError(
                f"random-words has {len(words)} words, too few for {label_count} labels. Leave it out of `settings`."
            )
        task = task.replace(words=generator.permutation(words)[:label_count].tolist(), verbalizers={}, descriptions={})
    examples = [{**example, LABEL: task.labels[label]} for example, label in zip(demonstrations, labels, strict=True)]
    return task.replace(examples=examples, show=_SHOWN_PARTS.get(setting, "pairs"))


def _replace_texts(
    examples: Sequence[Record], fields: Sequence[str], texts: Sequence[str], generator: np.random.Generator
) -> list[Record]:
    """Replace each cell by the closest in length of three unused texts, which controls for length."""
    unused: list[str] = []

    def pop_replacement(cell: str) -> str:
        if len(unused) < 3:
            unused.extend(texts[index] for index in generator.permutation(len(texts)).tolist())
        return unused.pop(min(range(min(3, len(unused))), key=lambda index: abs(len(unused[index]) - len(cell))))

    return [{field: pop_replacement(example[field]) for field in fields} for example in examples]


def _read_unrelated(key: str) -> str:
    return str(tomllib.loads((files(__package__) / "unrelated.toml").read_text(encoding="utf-8"))[key]).strip()
