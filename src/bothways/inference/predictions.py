"""`Predictions`: a classifier's output for some rows, as arrays. Strings are made only when they are read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bothways.config.config import Config
from bothways.data.labels import LABEL_SEPARATOR
from bothways.data.records import Record
from bothways.data.status import RowStatus
from bothways.models.protocols import FloatArray
from bothways.viewable import Viewable


class Provenance(NamedTuple):
    """What a report needs besides the predictions."""

    model: str
    quantity: str
    config: Config
    records: Sequence[Record]
    state: Any = None  # the FittedState, whose module imports this one; None if it does not describe the predictions


@dataclass(frozen=True)
class Predictions(Viewable):
    label_names: tuple[str, ...]  # in the order of the columns of the arrays
    log_probabilities: FloatArray  # (row_count, label_count); NaN for a row that could not be scored
    selected: NDArray[np.bool_]  # (row_count, label_count): the predicted labels
    statuses: Sequence[RowStatus]
    extras: Mapping[str, list[Any]] = field(default_factory=dict)  # further columns, by name
    provenance: Provenance | None = field(default=None, repr=False)
    index: Any = field(default=None, repr=False)  # the pandas index of the input
    join_order: tuple[str, ...] = field(default=(), repr=False)  # of a row's labels, if not that of `label_names`

    page_module = "classification"

    def __len__(self) -> int:
        return len(self.statuses)

    @cached_property
    def probabilities(self) -> FloatArray:
        return np.exp(self.log_probabilities)

    @cached_property
    def has_prediction(self) -> NDArray[np.bool_]:
        return np.array([not (status.failure or status.abstention) for status in self.statuses], dtype=bool)

    @cached_property
    def confidence(self) -> FloatArray:
        """The probability of each row's label, or the lowest of several. NaN where no label is selected."""
        lowest = np.where(self.selected, self.probabilities, 1).min(axis=1)
        return np.where(self.selected.any(axis=1), lowest, np.nan)

    @cached_property
    def labels(self) -> list[str | None]:
        """Each row's label, or its labels joined by "|". None where `notes` gives a reason."""
        ordered = self.reindex_labels(self.join_order) if self.join_order else self
        rows = zip(ordered.selected.tolist(), self.has_prediction.tolist(), strict=True)
        return [
            LABEL_SEPARATOR.join(compress(ordered.label_names, row)) if is_valid else None for row, is_valid in rows
        ]

    @cached_property
    def notes(self) -> list[str]:
        notes = {status: status.format_note() for status in set(self.statuses)}
        return [notes[status] for status in self.statuses]

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        return cls(
            batches[0].label_names,
            np.concatenate([batch.log_probabilities for batch in batches]),
            np.concatenate([batch.selected for batch in batches]),
            [status for batch in batches for status in batch.statuses],
            {name: [cell for batch in batches for cell in batch.extras[name]] for name in batches[0].extras},
        )

    @classmethod
    def interleave(cls, groups: Sequence[tuple[Sequence[int], Self]]) -> Self:
        """Merge predictions that each come with the indices of their rows in the result."""
        positions = [position for row_indices, _ in groups for position in row_indices]
        return cls.concatenate([predictions for _, predictions in groups]).take(np.argsort(positions).tolist())

    def take(self, row_indices: Sequence[int]) -> Self:
        """The result has no provenance or index."""
        rows = list(row_indices)
        return type(self)(
            self.label_names,
            self.log_probabilities[rows],
            self.selected[rows],
            [self.statuses[row] for row in rows],
            {name: [cells[row] for row in rows] for name, cells in self.extras.items()},
        )

    def replace_rows(self, row_indices: Sequence[int], replacements: Self) -> Self:
        """The result has no provenance or index."""
        sources = np.arange(len(self))
        sources[list(row_indices)] = len(self) + np.arange(len(replacements))
        return self.concatenate([self, replacements]).take(sources.tolist())

    def reindex_labels(self, label_names: Sequence[str]) -> Self:
        """Return the predictions with these columns. A label that was not scored gets a probability of 0."""
        columns = {name: index for index, name in enumerate(label_names)}
        targets, shape = [columns[name] for name in self.label_names], (len(self), len(columns))
        log_probabilities, selected = np.full(shape, -np.inf), np.zeros(shape, dtype=bool)
        log_probabilities[:, targets], selected[:, targets] = self.log_probabilities, self.selected
        log_probabilities[np.isnan(log_probabilities).any(axis=1)] = np.nan
        return replace(self, label_names=tuple(columns), log_probabilities=log_probabilities, selected=selected)

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with the columns that `bothways classify` adds, and the index of the input."""
        frame = super().to_frame()
        return frame if self.index is None else frame.set_axis(self.index)

    def _get_columns(self) -> dict[str, Any]:
        return {
            "prediction": self.labels,
            "probability": self.confidence,
            **{f"p_{name}": column for name, column in zip(self.label_names, self.probabilities.T, strict=True)},
            **self.extras,
            "note": self.notes,
        }
