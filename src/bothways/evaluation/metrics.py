"""Classification metrics on arrays of label indices. A row with no prediction counts as incorrect."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bothways.inference.predictions import Predictions
from bothways.models.protocols import FloatArray, IntArray
from bothways.significance import compute_wilson_interval

NO_PREDICTION = -1
_INNER_BIN_EDGES = np.linspace(0, 1, 11)[1:-1]


class ReliabilityBin(NamedTuple):
    row_count: int
    confidence: float  # the mean over the bin's rows
    accuracy: float
    interval: tuple[float, float]  # 95%, of the accuracy


class Confusion(NamedTuple):
    """The field names are keys of the JSON."""

    label: str
    prediction: str | None
    rows: int


@dataclass(frozen=True)
class LabelIndicators:
    """Each row's true and predicted labels, of which it may have any number. The shape is (label_count, row_count)."""

    y_true: csr_array  # of 0 and 1
    y_pred: csr_array

    @property
    def row_count(self) -> int:
        return int(self.y_true.shape[1])

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the labels that occur in `y_true`, so that every method is averaged over the same labels."""
        return float(self.compute_macro_f1(np.ones(self.row_count))) if self.y_true.nnz else float("nan")

    def compute_macro_f1(self, row_weights: FloatArray) -> FloatArray:
        """Return the macro-F1 for each column of `row_weights`, which says how often each row counts."""
        true, predicted, correct = self._count_labels(row_weights)
        f1 = 2 * correct / np.maximum(true + predicted, 1)
        return np.asarray(f1.sum(axis=0) / np.maximum(np.count_nonzero(true, axis=0), 1))

    def compute_per_class(self) -> list[dict[str, float]]:
        """Return the row count, precision, recall and F1 of each label. A ratio with a denominator of 0 is NaN."""
        counts = (array.astype(int).tolist() for array in self._count_labels(np.ones(self.row_count)))
        return [
            {
                "rows": true,
                "precision": _divide_counts(correct, predicted),
                "recall": _divide_counts(correct, true),
                "f1": _divide_counts(2 * correct, true + predicted),
            }
            for true, predicted, correct in zip(*counts, strict=True)
        ]

    def _count_labels(self, row_weights: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the weighted numbers of true, predicted and correctly predicted rows, by label."""
        return self.y_true @ row_weights, self.y_pred @ row_weights, (self.y_true * self.y_pred) @ row_weights


class LabelledPredictions(NamedTuple):
    """The true and predicted label of each row, as indices. All arrays have the shape (row_count,)."""

    y_true: IntArray
    y_pred: IntArray  # NO_PREDICTION where the classifier failed or abstained
    confidence: FloatArray  # the probability of the predicted label; NaN where there is none

    @classmethod
    def from_predictions(cls, y_true: IntArray, predictions: Predictions) -> Self:
        y_pred = np.where(predictions.has_prediction, predictions.selected.argmax(axis=1), NO_PREDICTION)
        return cls(y_true, y_pred, np.where(predictions.has_prediction, predictions.confidence, np.nan))

    @property
    def is_correct(self) -> NDArray[np.bool_]:
        return np.asarray(self.y_true == self.y_pred)

    @property
    def accuracy(self) -> float:
        return float(self.is_correct.mean())

    @property
    def accuracy_interval(self) -> tuple[float, float]:
        return compute_wilson_interval(int(self.is_correct.sum()), len(self.y_true))

    @property
    def macro_f1(self) -> float:
        return self.to_indicators().macro_f1

    @property
    def calibration_error(self) -> float:
        """Top-label expected calibration error, over the rows that have a prediction. It is NaN if none has."""
        bins = self.compute_reliability()
        gaps = [abs(bin_.accuracy - bin_.confidence) for bin_ in bins]
        return fmean(gaps, [bin_.row_count for bin_ in bins]) if bins else float("nan")

    def to_indicators(self, min_label_count: int = 0) -> LabelIndicators:
        shape = max(min_label_count, self.y_true.max() + 1, self.y_pred.max() + 1), len(self.y_true)

        def encode_one_hot(labels: IntArray) -> csr_array:
            rows = np.flatnonzero(labels != NO_PREDICTION)
            return csr_array((np.ones(len(rows)), (labels[rows], rows)), shape=shape)

        return LabelIndicators(encode_one_hot(self.y_true), encode_one_hot(self.y_pred))

    def count_confusions(self) -> Counter[tuple[int, int]]:
        """Return the number of incorrect rows by (true label, predicted label)."""
        is_incorrect = ~self.is_correct
        return Counter(zip(self.y_true[is_incorrect].tolist(), self.y_pred[is_incorrect].tolist(), strict=True))

    def list_confusions(self, labels: Sequence[str]) -> list[Confusion]:
        """Return the counts of `count_confusions` with the labels' names, the most frequent first."""
        confusions = [
            Confusion(labels[true], None if predicted == NO_PREDICTION else labels[predicted], count)
            for (true, predicted), count in self.count_confusions().items()
        ]
        return sorted(confusions, key=lambda confusion: (-confusion.rows, confusion.label, confusion.prediction or ""))

    def rank_errors(self) -> IntArray:
        """Return the indices of the rows whose prediction is incorrect, in descending order of confidence."""
        order = self.rank_by_confidence()
        return order[~self.is_correct[order]]

    def rank_by_confidence(self) -> IntArray:
        """Return the indices of the rows that have a prediction, in descending order of confidence."""
        rows = np.flatnonzero(self.y_pred != NO_PREDICTION)
        return rows[np.argsort(-self.confidence[rows], kind="stable")]

    def compute_reliability(self) -> list[ReliabilityBin]:
        """Return the non-empty bins of a reliability diagram with 10 bins of equal width."""
        has_prediction = self.y_pred != NO_PREDICTION
        is_correct, confidence = self.is_correct[has_prediction], self.confidence[has_prediction]
        bins = np.searchsorted(_INNER_BIN_EDGES, confidence)
        sums = (np.bincount(bins, weights).tolist() for weights in (None, confidence, is_correct))
        return [
            ReliabilityBin(count, total / count, correct / count, compute_wilson_interval(round(correct), count))
            for count, total, correct in zip(*sums, strict=True)
            if count
        ]

    def compute_coverage(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return each distinct confidence, descending, with the fraction of rows that reach it and their accuracy."""
        order = self.rank_by_confidence()
        confidence = self.confidence[order]
        ends = np.flatnonzero(np.diff(confidence, append=-1))  # no threshold separates tied rows
        return confidence[ends], (ends + 1) / len(self.y_true), np.cumsum(self.is_correct[order])[ends] / (ends + 1)


def encode_labels(names: Sequence[str], labels: Sequence[str]) -> IntArray:
    """Return the index of each of `names` in `labels`."""
    indices = {label: index for index, label in enumerate(labels)}
    return np.array([indices[name] for name in names], dtype=int)


def compute_log_loss(y_true: IntArray, log_probabilities: FloatArray) -> float:
    """Return the mean of -ln P(true label) in nats. A row of NaN counts as a uniform distribution.

    scikit-learn's `log_loss` clips at 36 nats, which a channel score often exceeds.
    """
    losses = -log_probabilities[np.arange(len(y_true)), y_true]
    return float(np.where(np.isnan(losses), np.log(log_probabilities.shape[1]), losses).mean())


def _divide_counts(numerator: int, denominator: int) -> float:
    return numerator / denominator if denominator else float("nan")
