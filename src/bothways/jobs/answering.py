"""Answers the questions of a job for a stream of rows, in this process or in one of Ray's."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, tee
from typing import NamedTuple

from bothways.data.records import Record, count_characters
from bothways.explanation.attribution import iter_predictions
from bothways.inference.predictions import Predictions
from bothways.inference.predictor import Predictor
from bothways.training.student import find_fallback_rows

ANSWERED_BY, TEACHER, STUDENT = "answered_by", "teacher", "student"  # a distilled question's column, and its values


class QuestionPredictor(NamedTuple):
    """What answers one question."""

    predictor: Predictor
    word_count: int = 0  # of telling words
    teacher: Predictor | None = None  # if `predictor` is a student that leaves some rows to it
    marks_source: bool = False  # with ANSWERED_BY

    def iter_predictions(self, records: Iterable[Record], target_seconds: float | None = None) -> Iterator[Predictions]:
        records, scored_records = tee(records)
        for predictions in iter_predictions(
            self.predictor, scored_records, self.word_count, target_seconds=target_seconds
        ):
            batch = list(islice(records, len(predictions)))
            if self.marks_source:
                predictions = _mark_source(predictions, STUDENT if self.predictor.state.distillation else TEACHER)
            if self.teacher and (rows := find_fallback_rows(self.predictor, self.teacher, batch, predictions)):
                teacher = self._replace(predictor=self.teacher, teacher=None)
                predictions = predictions.replace_rows(rows, teacher.predict([batch[row] for row in rows]))
            yield predictions

    def predict(self, records: Sequence[Record]) -> Predictions:
        """There must be a record."""
        return Predictions.concatenate(list(self.iter_predictions(records)))


def iter_answers(
    question_predictors: Sequence[QuestionPredictor],
    rows: Iterable[Sequence[Record]],
    target_seconds: float | None = None,
) -> Iterator[list[Predictions]]:
    """Yield each question's predictions for consecutive batches of `rows`, which have one record per question.

    All questions go through a batch before the next, and so find its embeddings in the cache.
    """
    if len(question_predictors) == 1:
        yield from (
            [item] for item in question_predictors[0].iter_predictions((row[0] for row in rows), target_seconds)
        )
        return
    rows, sized_rows = tee(rows)
    # The first predictor estimates a row's cost from its longest record, whichever question that is for.
    longest = (max(row, key=count_characters) for row in sized_rows)
    seconds = target_seconds and target_seconds * len(question_predictors)
    for batch in question_predictors[0].predictor.iter_batches(longest, target_seconds=seconds):
        yield list(map(QuestionPredictor.predict, question_predictors, zip(*islice(rows, len(batch)), strict=True)))


def _mark_source(predictions: Predictions, source: str) -> Predictions:
    """Add the column ANSWERED_BY. It is empty for a row that has no scores."""
    cells = ["" if status.failure else source for status in predictions.statuses]
    return replace(predictions, extras={**predictions.extras, ANSWERED_BY: cells})
