"""The events of a job, for a front end or a program that wants to follow it."""

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from bothways.data.records import Record
from bothways.inference.predictions import Predictions
from bothways.inference.state import FittedState
from bothways.io.cells import Row
from bothways.progress import ProgressCallback, show_interactive_progress
from bothways.report.summary import Summary


class Batch(NamedTuple):
    """Consecutive rows of the input, with their predictions."""

    start_index: int
    rows: Sequence[Row]
    records: Sequence[Sequence[Record]]  # by question, the cells that were classified, before normalization
    predictions: Sequence[Predictions]  # by question


type BatchCallback = Callable[[Batch], None]
# Reads rows lazily, each with one record per question. For consecutive batches, it yields each question's predictions.
type PredictFunction = Callable[[Iterable[Sequence[Record]]], Iterable[Sequence[Predictions]]]


def prefix_message(question_name: str | None, message: str) -> str:
    """Make a notice say which question of a survey it is about."""
    return f"{question_name}: {message}" if question_name else message


class JobCallback:
    """Receives the events of `classify_file`. By default it issues warnings and shows interactive progress."""

    command: str | None = None  # the command line that a report records

    def show_progress(
        self, total: int | None, description: str, unit: str, completed: int = 0
    ) -> AbstractContextManager[ProgressCallback]:
        """Open a progress display. `completed` counts the rows of an earlier run."""
        return show_interactive_progress(total, description, unit, completed)

    def on_message(self, message: str) -> None:
        """Receive a notice, such as which column was selected or which file was written."""

    def on_warning(self, message: str) -> None:
        """Receive a notice that the result may not be what the caller intends."""
        warnings.warn(message, skip_file_prefixes=(os.path.dirname(__file__),))  # noqa: PTH120

    def on_model_load(self, name: str) -> None:
        """Receive the model's name before it is loaded."""

    def on_fit(self, state: FittedState, question_name: str | None) -> None:
        """Receive each question's fitted state before the first row is classified."""
        if state.precision_threshold and state.precision_threshold.threshold is None:
            self.on_warning(prefix_message(question_name, str(state.precision_threshold)))

    def on_batch(self, batch: Batch) -> None:
        """Receive every batch in order, including those that an earlier run saved."""

    def on_summary(self, summary: Summary) -> None:
        """Receive each question's shares and statistics after the last row is written."""
