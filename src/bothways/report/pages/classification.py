"""The page of `bothways classify`: each question's answer, its typical texts, and how far to trust it."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from bothways.config.config import Config
from bothways.evaluation.heterogeneity import MIN_GROUP_SIZE
from bothways.evaluation.prevalence import Share
from bothways.inference.predictions import Predictions, Provenance
from bothways.inference.state import FittedState
from bothways.io.grouping import Grouping
from bothways.models.protocols import FloatArray
from bothways.report.pages import charts
from bothways.report.pages.groups import MAX_CATEGORY_COUNT, GroupView, build_group_view, get_value
from bothways.report.pages.page import Page
from bothways.report.pages.provenance import redact_urls
from bothways.report.statistics import BIN_COUNT, CLOSE_CALL_MARGIN
from bothways.report.summary import QuestionSummarizer, QuestionSummary, SummarizedQuestion, Summary
from bothways.significance import compute_wilson_interval

_MIN_EXAMPLES_FOR_RECALL = 5


class _ShareRow(NamedTuple):
    name: str
    share: Share
    level: str  # "label", "parent" or "child"


class _Validation(NamedTuple):
    """The classifier's results on held-out examples. With `multi_label`, each label given is one prediction."""

    example_count: int
    precision: float  # with one label per text, the accuracy
    interval: tuple[float, float]
    recall: float
    near_accuracy: float | None  # within one ordinal step, or else with the right parent
    weakest_label: tuple[str, int, int] | None  # the lowest recall: the label, its correct count and its example count


class _QuestionView(NamedTuple):
    summary: QuestionSummary
    model: str
    share_rows: list[_ShareRow]
    ranked_shares: list[tuple[str, Share]]  # of the top level, largest first
    groups: GroupView | None
    validation: _Validation | None
    confidence_chart: charts.Chart | None


def build_page(predictions: Predictions) -> Page:
    model, quantity, config, records, state = predictions.provenance or Provenance(
        "not recorded",
        "",
        Config(predictions.label_names),
        [{"text": f"text {index + 1}"} for index in range(len(predictions))],
    )
    summarizer = QuestionSummarizer(SummarizedQuestion(None, config, model, quantity, state))
    summarizer.add(records, predictions.reindex_labels(config.labels))
    title = f"Labels of {len(predictions):,} text{'' if len(predictions) == 1 else 's'}"
    return build_summary_page(Summary(title, [summarizer.summarize()]), "bothways.Classifier.classify")


def build_summary_page(summary: Summary, python_call: str = "bothways.classify_file") -> Page:
    views = [_build_question_view(item, summary.grouping) for item in summary.questions]
    values = {
        "summary": summary,
        "views": views,
        "get_value": get_value,
        "close_call_margin": CLOSE_CALL_MARGIN,
        "min_group_size": MIN_GROUP_SIZE,
        "max_category_count": MAX_CATEGORY_COUNT,
    }
    models = "; ".join(dict.fromkeys(view.model for view in views))
    return Page("classification.html", summary.title, models, python_call, values)


def _build_question_view(summary: QuestionSummary, grouping: Grouping | None) -> _QuestionView:
    overall, histogram = summary.result.overall, summary.statistics.confidence_histogram
    state = summary.question.state
    student = state.distillation if state else None
    plot, description = partial(_plot_confidence, histogram), "A histogram of the predictions' probabilities."
    return _QuestionView(
        summary,
        redact_urls(summary.question.model + (f", distilled from {student.teacher_name}" if student else "")),
        _list_share_rows(summary),
        sorted(overall.top_level_shares.items(), key=lambda pair: -pair[1].estimate),
        build_group_view(summary, grouping) if grouping and overall.row_count else None,
        _measure_validation(state) if state else None,
        charts.render_chart(plot, description, 2.4, is_wide=True) if histogram.any() else None,
    )


def _list_share_rows(summary: QuestionSummary) -> list[_ShareRow]:
    """Each parent is followed by its children, unless its only child has the same name."""
    overall, parents = summary.result.overall, summary.question.config.parents
    if not parents:
        return [_ShareRow(label, share, "label") for label, share in summary.sort_shares(overall.shares)]
    children, rows = defaultdict[str, list[_ShareRow]](list), []
    for label, share in summary.sort_shares(overall.shares):
        children[parents[label]].append(_ShareRow(label, share, "child"))
    for parent, share in summary.sort_shares(overall.parent_shares):
        rows.append(_ShareRow(parent, share, "parent"))
        rows += [] if [child.name for child in children[parent]] == [parent] else children[parent]
    return rows


def _measure_validation(state: FittedState) -> _Validation | None:
    config, validation = state.config, state.validation
    if validation is None or not len(y_true := validation.y_true):
        return None
    guesses = state.decision_rule.guess_labels(np.exp(validation.log_probabilities))
    correct_counts, example_counts = (guesses & y_true).sum(axis=0), y_true.sum(axis=0)
    correct_count, guess_count = int(correct_counts.sum()), max(int(guesses.sum()), 1)
    guessed_indices, true_indices, near_accuracy = guesses.argmax(axis=1), y_true.argmax(axis=1), None
    if config.ordinal and len(config.labels) > 3:
        near_accuracy = float((np.abs(guessed_indices - true_indices) <= 1).mean())
    elif config.parents and not config.ordinal:
        parents = np.array([config.parents[label] for label in config.labels])
        near_accuracy = float((parents[guessed_indices] == parents[true_indices]).mean())
    recalls = np.where(example_counts >= _MIN_EXAMPLES_FOR_RECALL, correct_counts / example_counts.clip(min=1), 1)
    weakest = int(recalls.argmin())
    return _Validation(
        len(y_true),
        correct_count / guess_count,
        compute_wilson_interval(correct_count, guess_count),
        correct_count / max(int(example_counts.sum()), 1),
        near_accuracy,
        (config.labels[weakest], int(correct_counts[weakest]), int(example_counts[weakest]))
        if recalls[weakest] < 1
        else None,
    )


def _plot_confidence(counts: FloatArray, axes: Axes) -> None:
    charts.plot_histogram(axes, counts, np.linspace(0, 1, BIN_COUNT + 1), "rows")
    axes.set(xlim=(0, 1), xlabel="probability of the prediction")
    charts.set_percent_ticks(axes.xaxis)
