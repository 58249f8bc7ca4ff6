"""`ClassificationJob`: pairs the rows of a table with their predictions, as a stream of batches."""

import hashlib
import json
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

from bothways.config.config import Config
from bothways.data.records import Record, to_records
from bothways.explanation import attribution
from bothways.inference.predictions import Predictions
from bothways.io.cells import Row
from bothways.io.row_sampling import sample_table
from bothways.io.table import LazyRows, Table
from bothways.jobs.callback import Batch, PredictFunction
from bothways.jobs.columns import AddedColumns
from bothways.jobs.deduplication import PredictionCache, hash_cells
from bothways.jobs.resuming.journal import Journal
from bothways.progress import ProgressCallback, ignore_progress


class JobQuestion(NamedTuple):
    name: str | None
    config: Config
    field_columns: Mapping[str, Sequence[str]]  # the table's columns that fill each field of the template


class ClassificationJob:
    """Creating one needs no model."""

    def __init__(self, table: Table, questions: Sequence[JobQuestion], extras: Sequence[str] = ()) -> None:
        """`extras` names the columns that every question's predictions have besides the usual ones."""
        self.table, self.questions = table, questions
        self.added_columns: list[AddedColumns] = []  # by question
        self.added_types: dict[str, type] = {}
        for name, config, _ in questions:
            all_extras = [*[attribution.COLUMN][: config.telling_words], *extras]
            self.added_columns.append(AddedColumns([*table.columns, *self.added_types], config, name, all_extras))
            self.added_types |= self.added_columns[-1].types

    def get_records(self, row: Row) -> list[Record]:
        """Return one record per question."""
        return [self.table.get_record(row, question.field_columns) for question in self.questions]

    def sample_records(self, question_index: int, count: int) -> list[Record]:
        """Return up to `count` normalized records, drawn uniformly from the whole table, in their order."""
        question = self.questions[question_index]
        sample = sample_table(self.table, count, question.config.seed)
        return to_records(sample.read_records(question.field_columns), question.config.fields)

    def drop_blank_rows(self, question_index: int) -> "ClassificationJob":
        """Return the job of one question, on the rows that have a text for it."""
        question = self.questions[question_index]

        def iter_rows() -> Iterator[Row]:
            for row in self.table.rows:
                if any(map(str.strip, self.table.get_record(row, question.field_columns).values())):
                    yield row

        return ClassificationJob(Table(self.table.name, self.table.columns, LazyRows(iter_rows)), [question])

    @cached_property
    def input_hash(self) -> str:
        """A hash of every record in order. It covers the file's content and the options for reading it."""
        digest = hashlib.sha256(json.dumps([list(question.field_columns) for question in self.questions]).encode())
        for row in self.table.rows:
            digest.update(hash_cells(self.get_records(row)))
        return digest.hexdigest()

    def iter_batches(
        self, predict: PredictFunction, journal: Journal | None = None, advance: ProgressCallback = ignore_progress
    ) -> Iterator[Batch]:
        """Yield the batches in `journal`. Then predict the remaining rows, and append them to it."""
        rows, start_index = self.table.consume_rows(), 0
        cache = PredictionCache(sum(len(question.config.labels) for question in self.questions))
        pending: deque[tuple[Row, list[Record]]] = deque()

        def iter_records(source: Iterator[Row]) -> Iterator[list[Record]]:
            for row in source:
                pending.append((row, records := self.get_records(row)))
                yield records

        def pop_batch(predictions: Sequence[Predictions]) -> Batch:
            nonlocal start_index
            batch_rows, records = zip(*(pending.popleft() for _ in range(len(predictions[0]))), strict=True)
            start_index += len(batch_rows)
            return Batch(start_index - len(batch_rows), batch_rows, list(zip(*records, strict=True)), predictions)

        for predictions in journal.iter_predictions() if journal else ():
            cache.add(list(iter_records(islice(rows, len(predictions[0])))), predictions)
            yield pop_batch(predictions)

        if (first_row := next(rows, None)) is None:
            return  # without starting Ray
        remaining_records = iter_records(chain([first_row], rows))
        for predictions in cache.iter_predictions(remaining_records, predict):
            if journal:
                journal.append(predictions)
            advance(len(predictions[0]))
            yield pop_batch(predictions)
        if pending or next(remaining_records, None) is not None:
            raise RuntimeError("The predictions ended before the last row.")

    def format_rows(self, batch: Batch) -> Iterator[Row]:
        """Yield each input row with its added cells."""
        pairs = zip(self.added_columns, batch.predictions, strict=True)
        columns = [cells for added, predictions in pairs for cells in added.format_columns(predictions).values()]
        for row, *cells in zip(batch.rows, *columns, strict=True):
            yield row | dict(zip(self.added_types, cells, strict=True))
