"""Decision rules: from logits to probabilities, and from those to the predicted labels or an abstention."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_expit, log_softmax

from bothways.config.config import Config
from bothways.data.status import Abstention, RowStatus
from bothways.inference.predictions import Predictions
from bothways.models.protocols import FloatArray, IntArray

type _Selection = tuple[NDArray[np.bool_], IntArray]


@dataclass(frozen=True)
class DecisionRule(ABC):
    """All arrays have the shape (row_count, label_count), unless stated."""

    labels: tuple[str, ...]
    threshold: float
    unreachable_precision: float | None = None  # if set, no threshold reaches this precision, and every row abstains

    def select_labels(self, log_probabilities: FloatArray, statuses: Sequence[RowStatus]) -> Predictions:
        """Select each row's labels. An abstention in `statuses` is replaced."""
        probabilities = np.exp(log_probabilities)
        if self.unreachable_precision is None:
            selected, abstentions = self._select_mask(probabilities, log_probabilities)
        else:
            selected = np.zeros(probabilities.shape, dtype=bool)
            abstentions = np.full(len(probabilities), Abstention.PRECISION_UNREACHABLE)
        threshold = self.unreachable_precision or self.threshold
        decided = [
            status._replace(abstention=Abstention(abstention), threshold=threshold if abstention else 0.0)
            if (abstention or status.abstention) and not status.failure
            else status
            for status, abstention in zip(statuses, abstentions.tolist(), strict=True)
        ]
        return Predictions(self.labels, log_probabilities, selected, decided)

    @abstractmethod
    def normalize(self, logits: FloatArray) -> FloatArray:
        """Return log-probabilities."""

    @abstractmethod
    def guess_labels(self, probabilities: FloatArray) -> NDArray[np.bool_]:
        """Return the labels that would be predicted with no threshold set."""

    @abstractmethod
    def find_candidates(self, probabilities: FloatArray) -> NDArray[np.bool_]:
        """Return the labels that some threshold would select."""

    @abstractmethod
    def compute_margins(self, probabilities: FloatArray) -> FloatArray:
        """Return each row's certainty from 0 to 1, for margin sampling. The shape is (row_count,)."""

    @abstractmethod
    def _select_mask(self, probabilities: FloatArray, log_probabilities: FloatArray) -> _Selection:
        """Return the selected labels, and each row's Abstention."""


class SingleLabelRule(DecisionRule):
    """The labels exclude each other. If their probabilities sum to less than 1, the rest is that of "none of these"."""

    def normalize(self, logits: FloatArray) -> FloatArray:
        return np.asarray(log_softmax(logits, axis=1))

    def guess_labels(self, probabilities: FloatArray) -> NDArray[np.bool_]:
        return np.asarray(find_top_labels(probabilities, self.labels)[:, None] == np.arange(len(self.labels)))

    def find_candidates(self, probabilities: FloatArray) -> NDArray[np.bool_]:
        return self.guess_labels(probabilities)

    def compute_margins(self, probabilities: FloatArray) -> FloatArray:
        outcomes = np.partition(np.column_stack([probabilities, 1 - probabilities.sum(axis=1)]), -2, axis=1)
        return np.asarray(outcomes[:, -1] - outcomes[:, -2])

    def _select_mask(self, probabilities: FloatArray, log_probabilities: FloatArray) -> _Selection:
        top_probability = probabilities.max(axis=1)
        abstentions = np.select(
            [1 - probabilities.sum(axis=1) > 0.5, top_probability < self.threshold],
            [Abstention.NO_LABEL_FITS, Abstention.BELOW_THRESHOLD],
            Abstention.NONE,
        )
        has_prediction = (abstentions == Abstention.NONE) & ~np.isnan(top_probability)
        return self.guess_labels(log_probabilities) & has_prediction[:, None], abstentions


class MultiLabelRule(DecisionRule):
    """Each label is a separate yes/no decision, and its logit is its log-odds."""

    def normalize(self, logits: FloatArray) -> FloatArray:
        return np.asarray(log_expit(logits))

    def guess_labels(self, probabilities: FloatArray) -> NDArray[np.bool_]:
        return probabilities >= 0.5

    def find_candidates(self, probabilities: FloatArray) -> NDArray[np.bool_]:
        return np.ones(probabilities.shape, dtype=bool)

    def compute_margins(self, probabilities: FloatArray) -> FloatArray:
        return np.asarray(np.abs(2 * probabilities - 1).min(axis=1))

    def _select_mask(self, probabilities: FloatArray, log_probabilities: FloatArray) -> _Selection:
        return probabilities >= self.threshold, np.full(len(probabilities), Abstention.NONE)


def build_decision_rule(config: Config) -> DecisionRule:
    """Return the rule for `config.min_probability`. `FittedState.decision_rule` also applies `config.precision`."""
    if config.multi_label:
        return MultiLabelRule(config.labels, config.min_probability or 0.5)
    return SingleLabelRule(config.labels, config.min_probability)


def find_top_labels(scores: FloatArray, labels: Sequence[str]) -> IntArray:
    """Return the index of each row's highest score. A tie goes to the label that sorts first."""
    order = np.argsort(labels, kind="stable")
    return np.asarray(order[scores[:, order].argmax(axis=1)])
