"""`Evaluation`: one classifier's predictions of labelled rows, and the metrics that follow from them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bothways.config.config import Config
from bothways.data.labels import LABEL_SEPARATOR
from bothways.data.targets import to_indicator_matrix
from bothways.evaluation.bootstrap import bootstrap_macro_f1, bootstrap_mean
from bothways.evaluation.metrics import (
    NO_PREDICTION,
    Confusion,
    LabelIndicators,
    LabelledPredictions,
    compute_log_loss,
    encode_labels,
)
from bothways.inference.predictions import Predictions
from bothways.significance import compute_mcnemar_p_value, compute_wilson_interval
from bothways.viewable import Viewable

FORMAT_VERSION = 1
MAX_MISTAKES = 10

type Interval = tuple[float, float]  # 95%


class Metric(NamedTuple):
    value: float
    interval: Interval


class Baseline(NamedTuple):
    """The result of always predicting the most frequent true label."""

    label: str
    accuracy: float
    p_value: float  # of McNemar's exact test against the classifier


class Mistake(NamedTuple):
    """The field names are keys of the JSON."""

    row_index: int  # in the input
    text: str
    label: str
    prediction: str
    probability: float


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Viewable):
    """The result of `bothways.evaluate`. Every sequence has one entry per evaluated row."""

    model: str
    quantity: str
    config: Config
    row_indices: list[int]  # in the input
    texts: list[str]
    targets: list[tuple[str, ...]]  # the true labels
    output: Predictions
    notes: list[str]

    page_module = "evaluation"

    @property
    def labels(self) -> tuple[str, ...]:
        return self.config.labels

    @property
    def row_count(self) -> int:
        return len(self.row_indices)

    @cached_property
    def truth(self) -> list[str]:
        """Each row's true label. Several are joined by "|", in the order of `labels`."""
        return [LABEL_SEPARATOR.join(compress(self.labels, row)) for row in self._y_true.tolist()]

    @property
    def predictions(self) -> list[str | None]:
        """Each row's prediction, in the form of `truth`. None if the row was left blank or could not be scored."""
        return self.output.labels

    @cached_property
    def classes(self) -> Sequence[str]:
        """What `outcomes` indexes: the labels or, with `multi_label`, each set of them that is true or predicted."""
        if not self.config.multi_label:
            return self.labels
        return sorted({*self.truth, *(name for name in self.predictions if name is not None)})

    @cached_property
    def outcomes(self) -> LabelledPredictions:
        """The confidence of a set of labels is the product of the probabilities of its yes/no decisions."""
        output, y_true = self.output, encode_labels(self.truth, self.classes)
        if not self.config.multi_label:
            return LabelledPredictions.from_predictions(y_true, output)
        y_pred = np.full(self.row_count, NO_PREDICTION)
        y_pred[output.has_prediction] = encode_labels(
            [name for name in self.predictions if name is not None], self.classes
        )
        confidence = np.where(output.selected, output.probabilities, 1 - output.probabilities).prod(axis=1)
        return LabelledPredictions(y_true, y_pred, np.where(output.has_prediction, confidence, np.nan))

    @property
    def accuracy(self) -> float:
        """A row with no prediction is incorrect. With `multi_label`, the whole set of labels must match."""
        return self.outcomes.accuracy

    @property
    def accuracy_interval(self) -> Interval:
        return self.outcomes.accuracy_interval

    @property
    def macro_f1(self) -> float:
        return self._indicators.macro_f1

    @cached_property
    def macro_f1_interval(self) -> Interval:
        if self.accuracy in (0, 1) and self.macro_f1 == self.accuracy:  # all resamples agree, however few the rows
            return self.accuracy_interval
        low, high = bootstrap_macro_f1([self._indicators])
        return min(low, self.macro_f1), max(high, self.macro_f1)

    @property
    def calibration_error(self) -> float:
        return self.outcomes.calibration_error

    @property
    def per_class(self) -> dict[str, dict[str, float]]:
        """The row count, precision, recall and F1 by label."""
        return dict(zip(self.labels, self._indicators.compute_per_class(), strict=True))

    @property
    def confusions(self) -> list[Confusion]:
        return self.outcomes.list_confusions(self.classes)

    @property
    def mistakes(self) -> list[Mistake]:
        """The incorrect predictions, in descending order of probability."""
        _, y_pred, confidence = self.outcomes
        return [
            Mistake(
                self.row_indices[row],
                self.texts[row],
                self.truth[row],
                self.classes[y_pred[row]],
                float(confidence[row]),
            )
            for row in self.outcomes.rank_errors().tolist()
        ]

    @cached_property
    def majority(self) -> Baseline:
        index = int(np.bincount(self.outcomes.y_true).argmax())
        is_correct = self.outcomes.y_true == index
        p_value = compute_mcnemar_p_value(self.outcomes.is_correct, is_correct)
        return Baseline(self.classes[index], float(is_correct.mean()), p_value)

    @property
    def answered_row_count(self) -> int:
        return int(self.output.has_prediction.sum())

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """The metrics that have an interval, by their key in the JSON. Not every classifier has all of them."""
        outcomes, config = self.outcomes, self.config
        metrics = {
            "accuracy": Metric(self.accuracy, self.accuracy_interval),
            "macro_f1": Metric(self.macro_f1, self.macro_f1_interval),
        }
        is_answered = outcomes.y_pred != NO_PREDICTION
        if is_answered.any() and not is_answered.all():
            metrics["answered_accuracy"] = _estimate_proportion(outcomes.is_correct[is_answered])
        if config.parents:
            parents = np.array([config.parents[label] for label in self.labels])
            is_correct = is_answered & (parents[outcomes.y_true] == parents[outcomes.y_pred])
            metrics["parent_accuracy"] = _estimate_proportion(is_correct)
        if config.ordinal and is_answered.any():
            values = np.array(config.label_values)
            errors = np.abs(values[outcomes.y_true] - values[outcomes.y_pred])[is_answered]
            metrics["mean_absolute_error"] = Metric(float(errors.mean()), bootstrap_mean(errors))
        return metrics

    def to_dict(self) -> dict[str, Any]:
        """Return what `bothways evaluate --json` prints."""
        y_true, log_probabilities = self.outcomes.y_true, self.output.log_probabilities
        return {
            "version": FORMAT_VERSION,
            "model": self.model,
            "labels": list(self.labels),
            "rows": self.row_count,
            "answered_rows": self.answered_row_count,
            **{name: metric.value for name, metric in self.metrics.items()},
            **{f"{name}_interval": metric.interval for name, metric in self.metrics.items()},
            "calibration_error": self.calibration_error,
            "log_loss": math.nan if self.config.multi_label else compute_log_loss(y_true, log_probabilities),
            "majority": self.majority._asdict(),
            "per_class": self.per_class,
            "confusions": [confusion._asdict() for confusion in self.confusions],
            "reliability": [bin_._asdict() for bin_ in self.outcomes.compute_reliability()],
            "mistakes": [mistake._asdict() for mistake in self.mistakes[:MAX_MISTAKES]],
            "row_indices": self.row_indices,
            "truth": self.truth,
            "predictions": self.predictions,
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        low, high = self.accuracy_interval
        return (
            f"<Evaluation on {self.row_count:,} rows: accuracy {self.accuracy:.1%} ({low:.0%} to {high:.0%}), "
            f"macro-F1 {self.macro_f1:.1%}>"
        )

    def _get_columns(self) -> dict[str, Any]:
        columns = {"row_index": self.row_indices, "text": self.texts, "label": self.truth}
        return columns | {"correct": self.outcomes.is_correct} | self.output._get_columns()

    @cached_property
    def _y_true(self) -> NDArray[np.bool_]:
        return to_indicator_matrix(self.targets, self.labels)

    @cached_property
    def _indicators(self) -> LabelIndicators:
        return LabelIndicators(csr_array(self._y_true.T, dtype=int), csr_array(self.output.selected.T, dtype=int))


@dataclass(frozen=True)
class SurveyEvaluation(Viewable):
    """The evaluation of each named question of a task file or a saved directory."""

    title: str | None
    questions: Mapping[str, Evaluation]

    page_module = "evaluation"

    def to_dict(self) -> dict[str, Any]:
        questions = {name: evaluation.to_dict() for name, evaluation in self.questions.items()}
        return {"version": FORMAT_VERSION, "title": self.title, "questions": questions}


def _estimate_proportion(is_correct: NDArray[np.bool_]) -> Metric:
    return Metric(float(is_correct.mean()), compute_wilson_interval(int(is_correct.sum()), len(is_correct)))
