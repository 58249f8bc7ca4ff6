"""The terminal output of `bothways evaluate`, and the sentences that its page shares. It fits 80 columns."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from bothways.evaluation.evaluate.result import Evaluation, SurveyEvaluation
from bothways.report.diagnosis import (
    NO_LABEL,
    build_class_table,
    build_confusion_table,
    describe_baseline,
    format_percent,
)
from bothways.report.formatting import print_sections
from bothways.significance import SIGNIFICANCE_LEVEL
from bothways.terminal import create_table, to_plain_text, truncate_text

_MAX_MISTAKES, _MAX_TEXT_WIDTH = 5, 120
_METRIC_NAMES = {
    "accuracy": "accuracy",
    "macro_f1": "macro-F1",
    "answered_accuracy": "accuracy where it answers",
    "parent_accuracy": "accuracy of the parent",
    "mean_absolute_error": "mean absolute error",
}


class FormattedMetric(NamedTuple):
    name: str
    value: str
    interval: str


def print_evaluation(result: Evaluation | SurveyEvaluation) -> None:
    if isinstance(result, Evaluation):
        print_sections(_iter_sections(result, ""))
        return
    sections = (section for name, item in result.questions.items() for section in _iter_sections(item, f"{name}: "))
    print_sections([*sections, _build_question_table(result)])


def format_metrics(evaluation: Evaluation) -> list[FormattedMetric]:
    def format_metric(key: str, value: float, interval: tuple[float, float]) -> FormattedMetric:
        value_format, bound_format = (".2f", ".2f") if key == "mean_absolute_error" else (".1%", ".0%")
        bounds = " to ".join(format(bound, bound_format) for bound in interval)
        return FormattedMetric(_METRIC_NAMES[key], format(value, value_format), bounds)

    return [format_metric(key, *metric) for key, metric in evaluation.metrics.items() if not math.isnan(metric.value)]


def describe_evaluation(evaluation: Evaluation) -> Iterator[str]:
    """Yield sentences on the baseline, and on the rows that have no prediction or were not read whole."""
    baseline, statuses = evaluation.majority, evaluation.output.statuses
    verdict = "worse" if evaluation.accuracy > baseline.accuracy else "better"
    verdict = verdict if baseline.p_value < SIGNIFICANCE_LEVEL else "unclear"
    yield describe_baseline(f"always answering {baseline.label or NO_LABEL!r}", baseline.accuracy, verdict)
    if count := sum(bool(status.abstention) for status in statuses):
        yield f"It left {count:,} row(s) blank, which accuracy counts as wrong."
    if count := sum(bool(status.failure) for status in statuses):
        yield f"It could not score {count:,} row(s), which accuracy counts as wrong."
    if count := sum(status.is_truncated or status.is_partly_unreadable for status in statuses):
        yield f"It read only part of {count:,} text(s)."
    if evaluation.config.multi_label:
        yield "A row is right only if its whole set of labels is."


def _iter_sections(evaluation: Evaluation, prefix: str) -> Iterator[RenderableType]:
    headline = f"{prefix}It got {evaluation.accuracy:.1%} of {evaluation.row_count:,} rows right."
    yield Text("\n").join([to_plain_text(headline, "bold"), *map(to_plain_text, describe_evaluation(evaluation))])
    table = create_table("metric", "value", "95% interval", numeric_columns=("value", "95% interval"))
    for metric in format_metrics(evaluation):
        table.add_row(*metric)
    yield table
    yield build_class_table(evaluation.per_class, "The classifier")
    if evaluation.confusions:
        yield build_confusion_table(evaluation.confusions)
    if evaluation.answered_row_count:
        yield _build_reliability_table(evaluation)
    if evaluation.mistakes:
        yield _build_mistake_table(evaluation)


def _build_reliability_table(evaluation: Evaluation) -> Table:
    columns = ("mean probability", "right", "95% interval", "rows")
    title = f"Its probabilities (calibration error {evaluation.calibration_error:.1%})"
    table = create_table(*columns, title=title, numeric_columns=columns)
    for row_count, confidence, accuracy, (low, high) in evaluation.outcomes.compute_reliability():
        table.add_row(f"{confidence:.0%}", f"{accuracy:.0%}", f"{low:.0%} to {high:.0%}", f"{row_count:,}")
    return table


def _build_mistake_table(evaluation: Evaluation) -> Table:
    columns = ("row", "text", "true label", "taken for", "probability")
    table = create_table(*columns, title="Its surest mistakes", numeric_columns=("row", "probability"))
    for row_index, text, label, prediction, probability in evaluation.mistakes[:_MAX_MISTAKES]:
        labels = (to_plain_text(name or NO_LABEL) for name in (label, prediction))
        excerpt = truncate_text(" ".join(text.split()), _MAX_TEXT_WIDTH)
        table.add_row(f"{row_index + 1:,}", excerpt, *labels, f"{probability:.1%}")
    return table


def _build_question_table(survey: SurveyEvaluation) -> Table:
    columns = ("rows", "accuracy", "macro-F1")
    table = create_table("question", *columns, title=survey.title or "All questions", numeric_columns=columns)
    for name, item in survey.questions.items():
        table.add_row(to_plain_text(name), f"{item.row_count:,}", *map(format_percent, (item.accuracy, item.macro_f1)))
    return table
