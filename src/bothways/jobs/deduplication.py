"""Predicts each distinct text once, in bounded memory."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from bothways.data.cells import normalize_text
from bothways.data.records import Record
from bothways.inference.predictions import Predictions
from bothways.jobs.callback import PredictFunction
from bothways.models.cache import LRUCache

MAX_CACHED_TEXTS = 50_000
_MAX_CACHED_SCORES = 1_000_000

type _Row = tuple[Any, ...]  # one row of Predictions: log-probabilities, selected labels, status and extras
type _Entry = list[_Row]  # by question; empty until the row is predicted


def hash_cells(records: Iterable[Record]) -> bytes:
    # UTF-8 has no byte 0xff, so no two rows join to the same bytes.
    cells = (cell.encode() for record in records for cell in record.values())
    return hashlib.blake2b(b"\xff".join(cells), digest_size=16).digest()


class PredictionCache:
    """The predictions of the most recently seen rows. A row has one record per question."""

    def __init__(self, label_count: int) -> None:
        self._entries = LRUCache[bytes, _Entry](min(MAX_CACHED_TEXTS, _MAX_CACHED_SCORES // label_count))

    def add(self, rows: Iterable[Sequence[Record]], predictions: Sequence[Predictions]) -> None:
        for index, row in enumerate(rows):
            self._get_entry(row)[0][:] = _extract_row(predictions, index)

    def iter_predictions(
        self, rows: Iterable[Sequence[Record]], predict: PredictFunction
    ) -> Iterator[list[Predictions]]:
        """Yield the predictions of `rows`. `predict` gets only the texts that are not cached, normalized."""
        pending: deque[tuple[_Entry, bool]] = deque()

        def iter_new_rows() -> Iterator[Sequence[Record]]:
            # A duplicate is passed as an empty text, which costs the model nothing. If it were left out, a long run of
            # duplicates would accumulate here while `predict` waited for a full batch.
            for row in rows:
                entry, is_new = self._get_entry(row)
                pending.append((entry, is_new))
                yield [{field: normalize_text(cell) if is_new else "" for field, cell in item.items()} for item in row]

        for predictions in predict(iter_new_rows()):
            entries = [pending.popleft() for _ in range(len(predictions[0]))]
            for index, (entry, is_new) in enumerate(entries):
                if is_new:
                    entry += _extract_row(predictions, index)
            by_question = zip(*(entry for entry, _ in entries), strict=True)
            yield list(map(_stack_rows, predictions, by_question))

    def _get_entry(self, row: Sequence[Record]) -> tuple[_Entry, bool]:
        new_entry: _Entry = []
        entry = self._entries.get_or_compute(hash_cells(row), lambda _: new_entry)
        return entry, entry is new_entry


def _extract_row(predictions: Sequence[Predictions], index: int) -> _Entry:
    """The arrays are copied, because a view would keep the whole batch in memory."""
    return [
        (
            *(item.log_probabilities[index].copy(), item.selected[index].copy(), item.statuses[index]),
            *(cells[index] for cells in item.extras.values()),
        )
        for item in predictions
    ]


def _stack_rows(template: Predictions, rows: Sequence[_Row]) -> Predictions:
    log_probabilities, selected, statuses, *extras = zip(*rows, strict=True)
    columns = dict(zip(template.extras, map(list, extras), strict=True))
    return Predictions(template.label_names, np.array(log_probabilities), np.array(selected), statuses, columns)
