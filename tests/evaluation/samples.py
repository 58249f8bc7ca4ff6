"""Labelled rows, a model that counts its requests, and synthetic results for the tests of evaluation."""

import csv
from collections import Counter

import numpy as np

import bothways
from bothways.evaluation.compare.results import Comparison, Run
from bothways.evaluation.metrics import LabelledPredictions

_WORDS = ["film", "food", "card", "day", "ship", "city", "text", "label"]
TEXTS = [f"the {first} {second}" for first in _WORDS[:4] for second in _WORDS]
Y_TRUE = ["good", "bad", "good", "so so"] * 8
POLARITIES = ["negative", "positive"]
REVIEWS = [(f"the film {'was ' * (index % 5)}{index}", POLARITIES[index % 3 == 0]) for index in range(40)]


def write_csv(path, rows, header=("text", "label")):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_sst2(directory, training_rows=REVIEWS[:30], test_rows=REVIEWS[30:]):
    """Return a directory for `reproduce --data`."""
    write_csv(directory / "sst2/train.csv", training_rows)
    write_csv(directory / "sst2/test.csv", test_rows)
    return directory


class CountingScorer:
    """It returns no hidden states, and cannot be tuned."""

    def __init__(self, scorer):
        self.scorer, self.request_counts = scorer, Counter()

    def score(self, requests, reuse=()):
        self.request_counts.update(requests)
        return self.scorer.score(requests, reuse)


def build_counting_model(lm):
    sizes = {"context_length": lm.context_length, "vocabulary_size": lm.vocabulary_size}
    return bothways.LanguageModel(CountingScorer(lm.scorer), lambda: lm.encoder, name=lm.name, **sizes)


def build_run(method, picking_accuracy, y_true, y_pred, labels=("a", "b"), template=""):
    test = LabelledPredictions(y_true, y_pred, np.random.default_rng(0).uniform(0.5, 1, len(y_true)))
    interval = test.accuracy - 0.02, test.accuracy + 0.02
    metrics = picking_accuracy, 1.0, test.accuracy, interval, 0.5, 1.0, 0.1, 1.0, 0, "a quantity"
    return Run(method, "none", "zero-shot", 0, template, None, *metrics, labels, test, bothways.Task(labels))


def build_comparison(runs, majority_run, texts=(), notes=()):
    test_rows = list(range(len(majority_run.test.y_true)))
    return Comparison("a model", majority_run.labels, runs, majority_run, None, [0], test_rows, 1.0, notes, texts=texts)
