"""The seven public datasets of the two papers: their templates, label words and sources."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bothways.config.task import Task, format_examples
from bothways.data.labels import match_labels
from bothways.data.records import LABEL, Record, to_records
from bothways.errors import InputError
from bothways.evaluation.metrics import encode_labels
from bothways.extras import require_extra
from bothways.io.columns import select_label_column, select_text_columns
from bothways.io.reading import read_table
from bothways.models.protocols import IntArray
from bothways.prompts.demonstrations import sample_demonstrations

_MAX_TRAINING_ROWS = 3000


class HubSource(NamedTuple):
    name: str
    label_column: str
    label_values: tuple[Any, ...] = ()  # the column's value for each label, unless that is the label's name
    test_split: str = "test"


class PublicSet(NamedTuple):
    words: dict[str, str]  # by label
    templates: tuple[str, ...]
    max_tokens: int  # the paper's limit for one example
    source: HubSource


@dataclass(frozen=True, eq=False)
class Benchmark:
    """Test rows, and a task whose examples are the training rows."""

    name: str
    task: Task
    records: list[Record]
    y_true: IntArray  # indices into `task.labels`

    def sample_examples(self, shots: int, seed: int, rare: int | None = None) -> list[dict[str, str]]:
        """Sample `shots` examples uniformly, as both papers do. `rare` fixes the count of the first label."""
        config = self.task.to_config().replace(draw="random", shots=shots, seed=seed, precision=None)
        dataset = self.task.to_dataset()
        dataset.validate(config)
        examples = format_examples(sample_demonstrations(config, dataset.examples, shots if rare is None else None))
        if rare is None:
            return examples
        if rare > shots:
            raise InputError(f"`rare={rare}` exceeds the total number of examples, `shots={shots}`. Lower it.")
        rare_label = config.labels[0]
        selected = [example for example in examples if example[LABEL] == rare_label][:rare]
        selected += [example for example in examples if example[LABEL] != rare_label][: shots - rare]
        if len(selected) < shots:
            raise InputError(
                f"{self.name} has too few training rows for {rare} of {rare_label!r} and {shots - rare} of the other "
                "labels. Change `rare` or `shots`."
            )
        return [selected[index] for index in np.random.default_rng(seed).permutation(shots)]


_REVIEW_TEMPLATES = ("A {label} one .", "It was {label} .", "All in all {label} .", "A {label} piece .")
_POLARITY_WORDS = {"negative": "terrible", "positive": "great"}

SETS = {
    "sst2": PublicSet(
        _POLARITY_WORDS, _REVIEW_TEMPLATES, 128, HubSource("SetFit/sst2", "label_text", test_split="validation")
    ),
    "sst5": PublicSet(
        {
            "very negative": "terrible",
            "negative": "bad",
            "neutral": "okay",
            "positive": "good",
            "very positive": "great",
        },
        _REVIEW_TEMPLATES,
        128,
        HubSource("SetFit/sst5", "label_text"),
    ),
    "mr": PublicSet(
        _POLARITY_WORDS, _REVIEW_TEMPLATES, 128, HubSource("cornell-movie-review-data/rotten_tomatoes", "label", (0, 1))
    ),
    "cr": PublicSet(_POLARITY_WORDS, _REVIEW_TEMPLATES, 256, HubSource("SetFit/CR", "label_text")),
    "subj": PublicSet(
        {"subjective": "subjective", "objective": "objective"},
        ("This is {label} .", "It's all {label} .", "It's {label} .", "Is it {label} ?"),
        256,
        HubSource("SetFit/subj", "label_text"),
    ),
    "trec": PublicSet(
        {
            "description": "Description",
            "entity": "Entity",
            "abbreviation": "Expression",
            "human": "Human",
            "location": "Location",
            "number": "Number",
        },
        ("{label} :", "Q: {label} :", "Why {label} ?", "Answer: {label} ."),
        128,
        HubSource("SetFit/TREC-QC", "label_coarse_original", ("DESC", "ENTY", "ABBR", "HUM", "LOC", "NUM")),
    ),
    "agnews": PublicSet(
        {"World": "World", "Sports": "Sports", "Business": "Business", "Sci/Tech": "Technology"},
        ("Topic: {label}.", "Subject: {label}.", "This is about {label}.", "It is about {label}."),
        256,
        HubSource("fancyzhx/ag_news", "label", (0, 1, 2, 3)),
    ),
}


def load_benchmark(name: str, directory: Path | None, max_rows: int | None) -> Benchmark:
    """Read `directory`/`name`/{train,test}.csv, or else the hub's copy, and keep the first `max_rows` test rows."""
    words, templates, _, source = SETS[name]
    labels = list(words)
    if directory:
        train, test = (_read_split(directory / name / f"{split}.csv", labels) for split in ("train", "test"))
    else:
        train, test = (_download_split(source, split, labels) for split in ("train", source.test_split))
    task = Task(labels, words=words, template=templates, chat=False)
    task = task.with_examples(*(column[:_MAX_TRAINING_ROWS] for column in train))
    texts, true_labels = (column[:max_rows] for column in test)
    return Benchmark(name, task, to_records(texts, task.fields), encode_labels(true_labels, labels))


def _read_split(path: Path, labels: list[str]) -> tuple[list[str], list[str]]:
    table = read_table(path)
    texts, cells = table.read_joined_texts(select_text_columns(table)), table.read_texts(select_label_column(table))
    return texts, match_labels(cells, labels, str(path))


def _download_split(source: HubSource, split: str, labels: list[str]) -> tuple[list[str], list[str]]:
    require_extra("datasets", "Loading the public sets", "Give a directory with your own copies as `data`.")
    import datasets

    try:
        # Some sets are sorted by label, and the first rows must be a random sample.
        rows = datasets.load_dataset(source.name, split=split).shuffle(seed=0, keep_in_memory=True)
        texts, values = list(rows["text"]), list(rows[source.label_column])
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f"The set {source.name} could not be loaded ({error}). Give a directory with a copy as `data`."
        ) from error
    names = dict(zip(source.label_values, labels, strict=False))
    return texts, match_labels((names.get(value, value) for value in values), labels, source.name)
