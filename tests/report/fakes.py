"""Results of any size that need no model, and a parser for their pages."""

import base64
import re
from html.parser import HTMLParser
from itertools import compress

import numpy as np
from scipy.special import log_softmax

from bothways import Task
from bothways.bayes.audit.derivation import Evidence
from bothways.bayes.audit.result import Audit
from bothways.bayes.audit.statistics import Estimate
from bothways.bayes.audit.status import AuditStatus
from bothways.config.config import Config
from bothways.data.status import OK, Failure, RowStatus
from bothways.evaluation.compare.results import MAJORITY, Comparison, Run
from bothways.evaluation.evaluate.result import Evaluation
from bothways.evaluation.metrics import LabelledPredictions
from bothways.inference.decision import build_decision_rule
from bothways.inference.predictions import Predictions, Provenance
from bothways.inference.state import OutOfFoldPredictions
from bothways.io.grouping import build_grouping
from bothways.io.table import Table
from bothways.report.summary import QuestionSummarizer, SummarizedQuestion, Summary
from tests.simulation import build_validated_state

MARKUP = "<script>alert(1)</script><img src=x.png>"
SPECIAL_TEXTS = [MARKUP, r"$\frac{$ & $x$", "{{ 7 * 7 }} [/bold]", "שלום עולם!", "مرحبا", "漢字 हिन्दी 🙂", "w" * 300]
CONTROL_TEXT = "a\x1b[2J\x00\u202eb\uffff"


def make_labels(count):
    return tuple([*SPECIAL_TEXTS, *(f"label {index}" for index in range(count))][:count])


def make_texts(count):
    return [f"{index} {[*SPECIAL_TEXTS, CONTROL_TEXT][index % 8]}" for index in range(count)]


def make_log_probabilities(row_count, label_count, seed=0):
    return log_softmax(3 * np.random.default_rng(seed).normal(size=(row_count, label_count)), axis=1)


def make_predictions(row_count, label_count):
    labels, scores = make_labels(label_count), make_log_probabilities(row_count, label_count)
    selected = scores == scores.max(axis=1, keepdims=True)
    provenance = Provenance("a model", "a quantity", Config(labels), [{"text": text} for text in make_texts(row_count)])
    return Predictions(labels, scores, selected, [OK] * row_count, provenance=provenance)


def make_summary(config, guesses, groups=None, examples=None, name=None):
    """Summarize rows that are given the labels at the indices `guesses`. `examples` are (true, guessed) indices."""

    def score_guesses(indices):
        return np.log(np.where(identity[list(indices)], 0.9, 0.1 / (len(identity) - 1)))

    identity, state, grouping = np.eye(len(config.labels), dtype=bool), None, None
    if examples:
        true_indices, guessed_indices = zip(*examples, strict=True)
        y_true, hashes = identity[list(true_indices)], np.arange(len(examples))
        state = build_validated_state(config, OutOfFoldPredictions(score_guesses(guessed_indices), y_true, hashes))
    if groups:
        grouping = build_grouping(Table("f.csv", ["place"], [{"place": group} for group in groups]), "place")
    summarizer = QuestionSummarizer(SummarizedQuestion(name, config, "a model", "a quantity", state), grouping)
    predictions = build_decision_rule(config).select_labels(score_guesses(guesses), [OK] * len(guesses))
    records = [{"text": text} for text in make_texts(len(guesses))]
    summarizer.add(records, predictions, grouping and grouping.get_indices(grouping.table.rows))
    return Summary("A title", [summarizer.summarize()], grouping)


def make_survey(groups):
    """Three kinds of question, with unsafe text in every name."""
    labels, guesses = make_labels(7), [index * index % 7 for index in range(len(groups))]
    configs = [
        Config(labels, question=MARKUP, ordinal=True),
        Config(labels, parents=dict(zip(labels, labels[:1] * 3 + labels[-4:], strict=True))),
        Config(labels[-2:], multi_label=True),
    ]
    example_sets = [None, [(index, index) for index in range(7)] * 9, None]
    summaries = [
        make_summary(config, [guess % len(config.labels) for guess in guesses], groups, examples, name)
        for config, examples, name in zip(configs, example_sets, labels[-3:], strict=True)
    ]
    return Summary(MARKUP + "w" * 100, [summary.questions[0] for summary in summaries], summaries[0].grouping, 9999)


def make_audit(row_count, label_count):
    labels, estimate = make_labels(label_count), Estimate(0.5, 0.4, 0.6)
    text_first, label_first = (make_log_probabilities(row_count, label_count, seed) for seed in (0, 1))
    direct, posterior = ([labels[index] for index in scores.argmax(axis=1)] for scores in (text_first, label_first))
    statistics = ("interaction", "channel_differs_from_true_posterior", "mean_gap", "median_abs_gap", "correlation")
    return Audit(
        model="a model",
        labels=labels,
        verbalizers=labels,
        example_strings=(MARKUP, CONTROL_TEXT),
        texts=make_texts(row_count),
        statuses=[AuditStatus()] * row_count,
        direct_scores=text_first,
        channel_scores=label_first,
        text_first=text_first - 50,
        label_first=label_first - 53,
        decisions={"direct": direct, "channel": posterior, "true_posterior": direct, "posterior": posterior},
        differs_from_direct={"channel": estimate, "posterior": estimate},
        evidence=Evidence("texts", row_count, np.zeros(label_count), np.ones(label_count)),
        derivation="fails",
        labelled_row_count=row_count,
        accuracy={"direct": estimate},
        auc={"direct": estimate},
        skewed_accuracy={"direct": dict.fromkeys(labels, estimate)},
        channel_gain=estimate,
        **dict.fromkeys(statistics, estimate),
    )


def make_evaluation(row_count, label_count, **settings):
    """Its predictions are right on about half of the rows. The first row could not be scored."""
    config = Config(make_labels(label_count), **settings)
    rule, generator = build_decision_rule(config), np.random.default_rng(0)
    logits = 3 * generator.normal(size=(row_count, label_count))
    y_true = rule.guess_labels(np.exp(rule.normalize(logits + 3 * generator.normal(size=logits.shape))))
    log_probabilities = rule.normalize(logits)
    log_probabilities[0] = np.nan
    output = rule.select_labels(log_probabilities, [RowStatus(Failure.UNREADABLE), *[OK] * (row_count - 1)])
    targets = [tuple(compress(config.labels, row)) for row in y_true]
    row_indices, texts = list(range(100, 100 + row_count)), make_texts(row_count)
    return Evaluation("a model", "a quantity", config, row_indices, texts, targets, output, [CONTROL_TEXT])


def make_comparison(row_count, label_count):
    labels, y_true = make_labels(label_count), make_log_probabilities(row_count, label_count).argmax(axis=1)

    def make_run(method, seed):
        scores = make_log_probabilities(row_count, label_count, seed)
        y_pred = np.where(np.arange(row_count) % (seed + 1), y_true, scores.argmax(axis=1))
        test = LabelledPredictions(y_true, y_pred, np.exp(scores.max(axis=1)))
        accuracy = test.accuracy
        metrics = accuracy, 1.0, accuracy, (accuracy - 0.02, accuracy + 0.02), 0.5, 1.0, 0.1, 1.0, 0, "a quantity"
        return Run(method, "none", "zero-shot", 0, MARKUP, None, *metrics, labels, test, Task(labels))

    runs, rows = [make_run("direct", 2), make_run("direct", 3), make_run("channel", 4)], list(range(row_count))
    majority_run, texts = make_run(MAJORITY, 1), make_texts(row_count)
    return Comparison("a model", labels, runs, majority_run, None, [0], rows, 1.0, [CONTROL_TEXT], texts=texts)


class ParsedPage(HTMLParser):
    """The text, the headline, the tag names and the SVG charts of a page."""

    def __init__(self, html):
        super().__init__()
        self.tags, self._text_parts = set(), []
        self.feed(re.sub(r"<style>.*?</style>", "", html, flags=re.DOTALL))
        self.text = " ".join("".join(self._text_parts).split())
        match = re.search(r"<h1>(.*?)</h1>", html, re.DOTALL)
        self.headline = match and ParsedPage(match[1]).text
        self.charts = [base64.b64decode(data) for data in re.findall(r"svg\+xml;base64,([^\"]+)", html)]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self._text_parts.append(" " if tag in ("td", "th", "dd") else "")

    def handle_data(self, data):
        self._text_parts.append(data)
