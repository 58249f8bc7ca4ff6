"""`distill=True`: trains a student for each question of a job, on the job's own texts."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bothways.checkpoint.storage import hash_state
from bothways.config.dataset import Dataset
from bothways.data.records import Record
from bothways.data.status import check_content
from bothways.inference.predictor import Predictor
from bothways.inference.state import FittedState
from bothways.jobs.answering import QuestionPredictor
from bothways.jobs.callback import prefix_message
from bothways.jobs.fitting import FitContext, FittedJob, build_predict_function
from bothways.jobs.job import ClassificationJob
from bothways.jobs.resuming.fit_cache import read_cached_state, write_cached_state
from bothways.jobs.resuming.journal import Journal
from bothways.jobs.resuming.workspace import compute_key
from bothways.jobs.teacher_sample import TeacherSample
from bothways.models.protocols import FloatArray
from bothways.training import distillation
from bothways.training.student import bind_student

_MAX_FALLBACK_FRACTION = 0.5  # with more, a student saves little time, and is not worth saving
_SAVED_TEACHER_WARNING = (
    "A saved classifier does not hold its examples' texts, so the student cannot learn from them, and the labels' "
    "shares are not corrected. For both, give the `examples` in place of the saved classifier."
)


class _DistilledQuestion(NamedTuple):
    predictor: QuestionPredictor  # the teacher alone, if no student is used
    validated_state: FittedState
    sample: TeacherSample


def distill_job(job: ClassificationJob, fitted: FittedJob, context: FitContext) -> FittedJob:
    """Return `fitted` with a student in place of each teacher that one can replace."""
    distilled = [
        _distill_question(job, index, teacher._replace(marks_source=True), question.loader.dataset, context)
        for index, (question, teacher) in enumerate(zip(fitted.questions, fitted.predictors, strict=True))
    ]
    return FittedJob(fitted.questions, *zip(*distilled, strict=True))


def _distill_question(
    job: ClassificationJob, index: int, teacher: QuestionPredictor, dataset: Dataset, context: FitContext
) -> _DistilledQuestion:
    """Train a student for the job's question `index`. The teacher's answers and the student are cached."""
    (name, config, _), (callback, workspace, workers) = job.questions[index], context
    predictor, sample = teacher.predictor, TeacherSample()

    def notify(message: object) -> None:
        callback.on_message(prefix_message(name, str(message)))

    def keep_teacher(reason: str) -> _DistilledQuestion:
        notify(f"No student is used, since {reason}.")
        return _DistilledQuestion(teacher, predictor.state, sample)

    def predict_with_teacher(records: Sequence[Record]) -> FloatArray:
        with callback.show_progress(len(records), "Labelling a sample", "texts") as advance:
            return sample.label_records(records, build_predict_function([teacher], workers), advance).probabilities

    def train_student() -> Predictor | None:
        progress = callback.show_progress
        return distillation.distill_classifier(predictor, dataset, pool, row_count, predict_with_teacher, progress)

    if reason := get_ineligibility_reason(predictor.state):
        return keep_teacher(reason)
    nonblank = job.drop_blank_rows(index)
    records = nonblank.sample_records(0, distillation.get_pool_size(len(config.labels)))
    row_count = len(nonblank.table)
    pool = list({tuple(record.values()): record for record in records if not check_content(record).failure}.values())
    if len(pool) < distillation.MIN_TEXT_COUNT:
        return keep_teacher(f"{len(records):,} texts have fewer than {distillation.MIN_TEXT_COUNT:,} distinct ones")
    random.Random(config.seed).shuffle(pool)

    if workspace is None:
        student = train_student()
    else:
        teacher_key = predictor.model.revision, hash_state(predictor.state), teacher.word_count
        directory = workspace.get_fit_directory(compute_key(teacher_key, vars(dataset), job.input_hash, index))
        with workspace.hold_lock():
            sample = TeacherSample(Journal(directory / "teacher.jsonl"))
            student = _train_with_cache(train_student, predictor, directory)
    if student is None:
        return keep_teacher("it cannot read enough of the texts")
    summary = student.state.distillation
    assert summary
    notify(summary)
    if summary.fallback_fraction > _MAX_FALLBACK_FRACTION:
        return keep_teacher(f"the teacher would have to answer {summary.fallback_fraction:.0%} of the texts for it")
    if summary.fallback_fraction:
        notify(f"The teacher answers the {summary.fallback_fraction:.0%} that it is least sure of.")
    if predictor.state.out_of_fold and not student.state.out_of_fold:
        callback.on_warning(prefix_message(name, _SAVED_TEACHER_WARNING))
    validated_state = _blend_validation(student.state, predictor.state, row_count)
    return _DistilledQuestion(teacher._replace(predictor=student, teacher=predictor), validated_state, sample)


def get_ineligibility_reason(state: FittedState) -> str | None:
    """Return the reason why no student can replace this classifier, if there is one."""
    if state.distillation:
        return "the classifier is one already"
    if state.config.precision:
        return "its answers would not reach the `precision`"
    return "it cannot tell `none_of_these`" if state.config.none_of_these else None


def _blend_validation(state: FittedState, teacher: FittedState, row_count: int) -> FittedState:
    """Return a student's `state` with the out-of-fold predictions that it and its teacher give together.

    A teacher answers a random sample of the rows and those that its student is least sure of, so it answers the same
    fractions of the examples.
    """
    teacher_validation = teacher.out_of_fold
    if not (teacher_validation and state.out_of_fold and state.distillation):
        return state
    (log_probabilities, _, hashes), summary = state.out_of_fold, state.distillation
    round_size = distillation.get_round_size(row_count)
    uncertain_fraction = max((summary.training_text_count - round_size) / row_count, summary.fallback_fraction)
    ranks = np.argsort(np.argsort(state.decision_rule.compute_margins(np.exp(log_probabilities))))
    is_random = hashes % row_count < summary.held_out_count + round_size
    by_hash = dict(zip(teacher_validation.text_hashes.tolist(), teacher_validation.log_probabilities, strict=True))
    blended = log_probabilities.copy()
    for row in np.flatnonzero(is_random | (ranks < uncertain_fraction * len(ranks))):
        blended[row] = by_hash.get(int(hashes[row]), blended[row])
    return replace(state, out_of_fold=state.out_of_fold._replace(log_probabilities=blended))


def _train_with_cache(train: Callable[[], Predictor | None], teacher: Predictor, directory: Path) -> Predictor | None:
    if state := read_cached_state(directory):
        return bind_student(teacher, state, replace(state.model.spec, dtype=None))
    if student := train():
        write_cached_state(student.state, directory)
    return student
