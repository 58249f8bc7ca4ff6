"""`TeacherSample`: a teacher's answers for the texts that its student is trained and measured on."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from bothways.data.records import Record
from bothways.inference.predictions import Predictions
from bothways.jobs.callback import PredictFunction
from bothways.jobs.deduplication import hash_cells
from bothways.jobs.resuming.journal import Journal
from bothways.progress import ProgressCallback

_HASH = "text_hash"  # the extra column by which the journal identifies a text


class TeacherSample:
    def __init__(self, journal: Journal | None = None) -> None:
        self._journal = journal
        self._answers: dict[str, Predictions] = {}  # one row each, by hash
        for (predictions,) in journal.iter_predictions() if journal else ():
            self._store_answers(predictions)

    def get_answer(self, record: Record) -> Predictions | None:
        return self._answers.get(_hash_record(record))

    def label_records(
        self, records: Sequence[Record], predict: PredictFunction, advance: ProgressCallback
    ) -> Predictions:
        """Return the answers for one or more distinct `records`. `predict` gets only those that are new."""
        missing = [record for record in records if self.get_answer(record) is None]
        advance(len(records) - len(missing))
        hashes = map(_hash_record, missing)
        for (batch,) in predict([record] for record in missing) if missing else ():
            batch = replace(batch, extras={**batch.extras, _HASH: [next(hashes) for _ in range(len(batch))]})
            if self._journal:
                self._journal.append([batch])
            self._store_answers(batch)
            advance(len(batch))
        return Predictions.concatenate([self._answers[_hash_record(record)] for record in records])

    def _store_answers(self, predictions: Predictions) -> None:
        extras = dict(predictions.extras)
        hashes, predictions = extras.pop(_HASH), replace(predictions, extras=extras)
        self._answers |= {text_hash: predictions.take([row]) for row, text_hash in enumerate(hashes)}


def reuse_samples(predict: PredictFunction, samples: Sequence[TeacherSample]) -> PredictFunction:
    """Return `predict` with the answers in each question's sample. It gets an empty text in place of such a record."""

    def predict_with_samples(rows: Iterable[Sequence[Record]]) -> Iterator[list[Predictions]]:
        pending: deque[list[Predictions | None]] = deque()

        def iter_unanswered_rows() -> Iterator[list[Record]]:
            for row in rows:
                pending.append(answers := list(map(TeacherSample.get_answer, samples, row)))
                yield [dict.fromkeys(item, "") if answer else item for item, answer in zip(row, answers, strict=True)]

        for batch in predict(iter_unanswered_rows()):
            by_question = zip(*(pending.popleft() for _ in range(len(batch[0]))), strict=True)
            yield list(map(_insert_answers, batch, by_question))

    return predict_with_samples


def _insert_answers(predictions: Predictions, answers: Sequence[Predictions | None]) -> Predictions:
    known = {row: answer for row, answer in enumerate(answers) if answer}
    return (
        predictions.replace_rows(list(known), Predictions.concatenate(list(known.values()))) if known else predictions
    )


def _hash_record(record: Record) -> str:
    return hash_cells([record]).hex()
