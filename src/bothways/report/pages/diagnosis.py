"""The error analysis of one run, for the pages of `compare`, `evaluate` and `reproduce`. diagnosis.html renders it."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from bothways.evaluation.metrics import NO_PREDICTION, LabelledPredictions, ReliabilityBin
from bothways.models.protocols import FloatArray
from bothways.report.pages import charts
from bothways.report.pages.charts import BLUE, GREY, INK, VERMILION

_MAX_LABELS = 10
_MAX_ERRORS = 10
_MAX_CURVE_POINTS = 400
_CHART_HEIGHT = 3.6


class ConfusionMatrix(NamedTuple):
    labels: list[str]
    extra_columns: list[str]  # after those of `labels`: "other" for the remaining labels, "none" for no prediction
    counts: list[list[int]]  # [true label][prediction]


def build_diagnosis(
    predictions: LabelledPredictions, labels: Sequence[str], texts: Sequence[str], row_numbers: Sequence[int] = ()
) -> dict[str, Any]:
    """Return the values of diagnosis.html. `row_numbers` are those in the user's file, if they are known."""
    order = predictions.rank_by_confidence()
    confusions = [confusion for confusion in predictions.list_confusions(labels) if confusion.prediction is not None]
    values = {
        "labels": labels,
        "matrix": build_confusion_matrix(predictions, labels),
        "confusions": confusions[:_MAX_ERRORS],
        "errors": [
            {
                "row_number": row_numbers[row] if row_numbers else None,
                "text": texts[row],
                "true_label": labels[predictions.y_true[row]],
                "prediction": labels[predictions.y_pred[row]],
                "confidence": predictions.confidence[row],
            }
            for row in predictions.rank_errors()[:_MAX_ERRORS]
        ],
    }
    if not len(order):
        return values
    thresholds, coverage, accuracy = predictions.compute_coverage()
    median = int(np.searchsorted(coverage, coverage[-1] / 2))
    plot_reliability = partial(_plot_reliability, predictions.compute_reliability())
    plot_coverage = partial(_plot_coverage, coverage, accuracy, median)
    return values | {
        "confidence": predictions.confidence[order].mean(),
        "accuracy": accuracy[-1],
        "median": {"threshold": thresholds[median], "coverage": coverage[median], "accuracy": accuracy[median]},
        "reliability": charts.render_chart(plot_reliability, "Accuracy against the stated probability.", _CHART_HEIGHT),
        "coverage": charts.render_chart(
            plot_coverage, "Accuracy against the share of rows that are kept.", _CHART_HEIGHT
        ),
    }


def build_confusion_matrix(predictions: LabelledPredictions, labels: Sequence[str]) -> ConfusionMatrix:
    """Past _MAX_LABELS labels, keep those of the most frequent errors, and then those that are predicted correctly."""
    y_true, y_pred, _ = predictions
    indices = list(range(len(labels)))
    if len(labels) > _MAX_LABELS:
        confused = chain.from_iterable(pair for pair, _ in predictions.count_confusions().most_common())
        ranked = dict.fromkeys([*confused, *y_true.tolist()])
        indices = sorted([index for index in ranked if index != NO_PREDICTION][:_MAX_LABELS])
    extra = {"other": ~np.isin(y_pred, [*indices, NO_PREDICTION]), "none": y_pred == NO_PREDICTION}
    extra = {name: mask for name, mask in extra.items() if mask[np.isin(y_true, indices)].any()}
    masks = [*(y_pred == index for index in indices), *extra.values()]
    counts = [[int(mask[y_true == index].sum()) for mask in masks] for index in indices]
    return ConfusionMatrix([labels[index] for index in indices], list(extra), counts)


def _plot_reliability(bins: Sequence[ReliabilityBin], axes: Axes) -> None:
    counts, confidence, accuracy, intervals = map(np.array, zip(*bins, strict=True))
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label="calibrated")
    axes.vlines(confidence, *intervals.T, color=BLUE, alpha=0.45, linewidth=1.5, label="95% interval")
    axes.plot(confidence, accuracy, color=BLUE, linewidth=1.2)
    axes.scatter(confidence, accuracy, 14 + 110 * counts / counts.max(), color=BLUE, zorder=3, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="stated probability", ylabel="accuracy")
    charts.set_percent_ticks(axes.xaxis, axes.yaxis)
    charts.add_legend(axes)


def _plot_coverage(coverage: FloatArray, accuracy: FloatArray, median: int, axes: Axes) -> None:
    points = np.unique(np.linspace(0, len(coverage) - 1, _MAX_CURVE_POINTS).round().astype(int))
    axes.axhline(accuracy[-1], linestyle="--", color=GREY, linewidth=1, label="keeping all")
    axes.plot(coverage[points], accuracy[points], color=BLUE, linewidth=1.8, clip_on=False)
    axes.plot(
        coverage[median], accuracy[median], "D", color=VERMILION, mec=INK, mew=0.5, label="threshold", clip_on=False
    )
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="coverage: rows kept, surest first", ylabel="accuracy on the rows kept")
    charts.set_percent_ticks(axes.xaxis, axes.yaxis)
    charts.add_legend(axes)
