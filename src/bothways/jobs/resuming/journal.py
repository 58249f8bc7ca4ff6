"""`Journal`: the predictions of an unfinished job, in an append-only file."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from bothways.inference.predictions import Predictions
from bothways.io.atomic import translate_write_errors
from bothways.jobs.serialization import deserialize_predictions, serialize_predictions


class Journal:
    """One line per batch. Opening it removes a line that a kill or a full disk truncated."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.row_count = valid_size = 0
        for predictions, size in self._iter_lines():
            self.row_count, valid_size = self.row_count + len(predictions[0]), valid_size + size
        if valid_size:
            os.truncate(path, valid_size)
        else:
            path.unlink(missing_ok=True)

    def iter_predictions(self) -> Iterator[list[Predictions]]:
        return (predictions for predictions, _ in self._iter_lines())

    def append(self, predictions: Sequence[Predictions]) -> None:
        with translate_write_errors(self._path, "output_path"):
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("ab") as file:
                file.write(serialize_predictions(predictions) + b"\n")
        self.row_count += len(predictions[0])

    def _iter_lines(self) -> Iterator[tuple[list[Predictions], int]]:
        with suppress(FileNotFoundError, ValueError), self._path.open("rb") as file:
            for line in file:
                if line.endswith(b"\n"):
                    yield deserialize_predictions(line), len(line)
