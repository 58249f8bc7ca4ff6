"""`JobStatistics`: one question's counts and the rows that its page lists, accumulated in constant memory."""

from collections import Counter
from collections.abc import Sequence
from math import isnan
from typing import NamedTuple

import numpy as np

from bothways.data.records import Record, count_characters, get_record_key
from bothways.data.status import RowStatus
from bothways.evaluation.active_learning import MarginSampler
from bothways.inference.decision import MultiLabelRule, SingleLabelRule
from bothways.inference.predictions import Predictions

BIN_COUNT = 20
CLOSE_CALL_MARGIN = 0.2
_FIRST_ROW_COUNT, _UNCERTAIN_ROW_COUNT = 5, 20
_TYPICAL_ROW_COUNT, _TYPICAL_LENGTHS = 2, range(30, 240)  # per label; in characters
_LENGTH_PENALTY = 0.5  # on the scale of probabilities
_MAX_CELL_LENGTH = 2000


class RowPreview(NamedTuple):
    """A row as the page lists it."""

    number: int
    text: str
    prediction: str | None
    top_labels: list[tuple[str, float]]  # the likeliest label and its closest rival; empty if the row has no scores
    note: str


class JobStatistics:
    def __init__(self, labels: Sequence[str], *, multi_label: bool = False) -> None:
        self.labels, self.multi_label = tuple(labels), multi_label
        self.row_count = self.close_call_count = self.noted_row_count = 0
        self.no_prediction_count = self.no_label_count = 0  # a multi-label prediction may have no label
        self.status_counts: Counter[str] = Counter()
        self.status_descriptions: dict[str, str] = {}
        self.confidence_histogram = np.zeros(BIN_COUNT)
        self.first_rows: list[RowPreview] = []
        self.uncertain_rows = MarginSampler[RowPreview](_UNCERTAIN_ROW_COUNT)
        self._typical_rows = {label: MarginSampler[RowPreview](_TYPICAL_ROW_COUNT) for label in self.labels}
        self._rule = (MultiLabelRule if multi_label else SingleLabelRule)(self.labels, 0.0)
        self._label_counts = np.zeros(len(labels), dtype=int)

    @property
    def label_counts(self) -> dict[str, int]:
        return dict(zip(self.labels, self._label_counts.tolist(), strict=True))

    def get_typical_rows(self, label: str) -> list[RowPreview]:
        """Return the rows in which `label` leads by the most, with a preference for texts of a quotable length."""
        return self._typical_rows[label].select()

    def add(self, records: Sequence[Record], predictions: Predictions) -> None:
        """Count the next batch of rows."""
        probabilities, selected, confidence = predictions.probabilities, predictions.selected, predictions.confidence
        self._label_counts += selected.sum(axis=0)
        self.no_prediction_count += int((~predictions.has_prediction).sum())
        self.no_label_count += int((predictions.has_prediction & ~selected.any(axis=1)).sum())
        bins = np.minimum(confidence[~np.isnan(confidence)] * BIN_COUNT, BIN_COUNT - 1).astype(int)
        self.confidence_histogram += np.bincount(bins, minlength=BIN_COUNT)
        for status, count in Counter(predictions.statuses).items():
            descriptions = categorize_status(status)
            self.status_descriptions |= descriptions
            self.status_counts.update(dict.fromkeys(descriptions, count))
            self.noted_row_count += count * bool(descriptions)

        for index in range(min(len(records), _FIRST_ROW_COUNT - len(self.first_rows))):
            self.first_rows.append(self._build_preview(records, predictions, index))
        margins = self._rule.compute_margins(probabilities)
        self.close_call_count += int((margins < CLOSE_CALL_MARGIN).sum())

        def offer_row(sampler: MarginSampler[RowPreview], index: int, column: int, rank: float) -> None:
            if not isnan(rank) and sampler.accepts_margin(column, rank):
                key = hash(get_record_key(records[index], list(records[index])))
                sampler.add(self._build_preview(records, predictions, index), key, column, rank)

        top_columns = probabilities.argmax(axis=1).tolist()
        for index, (column, margin) in enumerate(zip(top_columns, margins.tolist(), strict=True)):
            offer_row(self.uncertain_rows, index, column, margin)
        # A label's lead is over all others together, so a second label makes a multi-label row less typical.
        leads = (2 * probabilities - probabilities.sum(axis=1, keepdims=True))[selected]
        for (index, column), lead in zip(np.argwhere(selected).tolist(), leads.tolist(), strict=True):
            penalty = 0.0 if count_characters(records[index]) in _TYPICAL_LENGTHS else _LENGTH_PENALTY
            offer_row(self._typical_rows[self.labels[column]], index, column, penalty - lead)
        self.row_count += len(records)

    def _build_preview(self, records: Sequence[Record], predictions: Predictions, index: int) -> RowPreview:
        probabilities = predictions.probabilities[index]
        columns = [] if np.isnan(probabilities).any() else np.argsort(-probabilities, kind="stable")[:2].tolist()
        if columns and self.multi_label:
            columns = list(dict.fromkeys([columns[0], int(np.abs(probabilities - 0.5).argmin())]))
        text = " | ".join(cell[:_MAX_CELL_LENGTH] for cell in records[index].values())
        top_labels = [(self.labels[column], float(probabilities[column])) for column in columns]
        number = self.row_count + index + 1
        return RowPreview(number, text, predictions.labels[index], top_labels, predictions.notes[index])


def categorize_status(status: RowStatus) -> dict[str, str]:
    """Return the categories that a row counts in, each with a description that is true of all its rows."""
    categories = {}
    if reason := status.failure or status.abstention:
        categories[reason.name.lower()] = RowStatus(status.failure, status.abstention, status.threshold).format_note()
    if status.failure:
        return categories
    if status.chunk_count > 1:
        categories["chunked"] = "scored in pieces"
    if status.is_truncated:
        categories["truncated"] = "shortened to fit the model"
    if status.is_partly_unreadable:
        categories["partly_unreadable"] = "partly read: the model's tokenizer lacks some of the text's characters"
    return categories
