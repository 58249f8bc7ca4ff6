"""Distillation: chooses the texts that a teacher labels, trains a student on them, and measures it."""

from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np

from bothways.config.dataset import Dataset, encode_examples
from bothways.data.records import Record, hash_records
from bothways.inference.predictor import Predictor
from bothways.inference.stacking import FeatureScaler
from bothways.inference.state import DistillationSummary, OutOfFoldPredictions, TrainingSummary
from bothways.models.protocols import FloatArray, IntArray
from bothways.progress import ProgressDisplay, ignore_progress
from bothways.training.examples import deduplicate_examples
from bothways.training.student import build_untrained_students, fit_head
from bothways.training.supervised import score_for_training

MIN_TEXT_COUNT = 2000  # distinct ones; with fewer, the teacher would label about half of them anyway
HELD_OUT_COUNT = 300
MIN_TRAINING_COUNT, _MAX_TRAINING_COUNT, _TRAINING_FRACTION = 600, 3000, 0.1  # of the file's rows
_MAX_POOL_SIZE, _MAX_POOL_SCORES = 20_000, 5_000_000  # texts, and texts x labels
_ROUND_COUNT = 3  # the first is a random sample, and the others take the texts with the student's lowest margins
_EXAMPLE_WEIGHT = 3.0  # of a true label, against 1 for the teacher's
# These two are in terms of `_estimate_losses`, which overstates a loss: where the two disagree, the teacher errs more.
_MAX_LOSS = 0.06  # of the rows that the student answers, per row of the file
_MIN_GAIN = 0.02  # that a slower model must have as the student

type TeacherFunction = Callable[[Sequence[Record]], FloatArray]  # returns probabilities, or NaN for an unscored text


def get_pool_size(label_count: int) -> int:
    """Return the number of a file's rows to sample, from which the teacher's texts are chosen."""
    return max(min(_MAX_POOL_SIZE, _MAX_POOL_SCORES // label_count), 2 * MIN_TEXT_COUNT)


def get_round_size(row_count: int) -> int:
    return min(max(round(_TRAINING_FRACTION * row_count), MIN_TRAINING_COUNT), _MAX_TRAINING_COUNT) // _ROUND_COUNT


def distill_classifier(
    teacher: Predictor,
    dataset: Dataset,
    pool: Sequence[Record],
    row_count: int,
    predict_with_teacher: TeacherFunction,
    progress: ProgressDisplay,
) -> Predictor | None:
    """Return the student, or None if the models can read too few of the texts.

    Args:
        teacher: Gives the student its settings. Only `predict_with_teacher` runs it, maybe in other processes.
        dataset: Its labelled examples are trained on too.
        pool: Distinct texts in random order.
        row_count: Of the whole file, which determines how many texts the teacher labels.
    """
    config, round_size = teacher.config, get_round_size(row_count)
    examples = [
        example for example in deduplicate_examples(dataset.examples, config.fields) if example.labels is not None
    ]
    y_true, example_hashes = encode_examples(examples, config)
    is_new = ~np.isin(hash_records(pool, config.fields), example_hashes)
    records = [*(example.record for example in examples), *compress(pool, is_new)]
    targets = np.full((len(records), len(config.labels)), np.nan)
    targets[: len(examples)] = y_true

    def label_rows(selected: IntArray) -> IntArray:
        """Return those of the rows that the teacher could score."""
        if len(selected):
            targets[selected] = predict_with_teacher([records[row] for row in selected.tolist()])
        return np.asarray(selected[~np.isnan(targets[selected]).any(axis=1)])

    new_rows, candidates = np.split(np.arange(len(examples), len(records)), [HELD_OUT_COUNT + round_size])
    held_out, rows = np.split(label_rows(new_rows), [HELD_OUT_COUNT])
    students = build_untrained_students(teacher, pool[:MIN_TEXT_COUNT])
    student = _select_student(students, [records[row] for row in rows.tolist()], targets[rows])
    if student is None:
        return None
    with progress(len(records), "Embedding", "texts") as advance:
        scores = score_for_training(student, records, advance)
    assert scores.hidden_states is not None
    is_scored, scaler, rule = scores.is_scored, FeatureScaler.fit(scores.hidden_states), student.state.decision_rule
    example_rows = np.flatnonzero(is_scored[: len(examples)])
    held_out, rows, candidates = (part[is_scored[part]] for part in (held_out, rows, candidates))
    rows = np.concatenate([example_rows, rows])

    def predict_rows(selected: IntArray) -> FloatArray:
        return np.exp(rule.normalize(head.stacking.apply(scores.take(selected)).logits))

    for remaining_count in reversed(range(_ROUND_COUNT)):
        weights = np.where(rows < len(examples), _EXAMPLE_WEIGHT, 1.0)
        head = fit_head(student, scores.take(rows), scaler, targets[rows], weights)
        if remaining_count and len(candidates):
            by_margin = candidates[np.argsort(rule.compute_margins(predict_rows(candidates)), kind="stable")]
            rows, candidates = np.concatenate([rows, label_rows(by_margin[:round_size])]), by_margin[round_size:]

    validation = head.leave_one_out[: len(example_rows)], y_true[example_rows], example_hashes[example_rows]
    metrics = _measure_student(student, targets[held_out], predict_rows(held_out))
    return student.replace(
        stacking=head.stacking,
        out_of_fold=OutOfFoldPredictions(*validation) if len(example_rows) else None,
        summary=TrainingSummary(example_count=len(example_rows), head_weight=1.0),
        distillation=DistillationSummary(teacher.model_name, len(rows) - len(example_rows), len(held_out), *metrics),
    )


def _select_student(students: Sequence[Predictor], records: Sequence[Record], targets: FloatArray) -> Predictor | None:
    """Return the fastest untrained student that learns `targets` about as well as any."""
    losses: dict[Predictor, float] = {}
    for student in students if len(records) > 1 else ():
        scores = score_for_training(student, records, ignore_progress)
        if len(rows := np.flatnonzero(scores.is_scored)) > len(records) / 2:
            assert scores.hidden_states is not None
            scaler = FeatureScaler.fit(scores.hidden_states)
            head = fit_head(student, scores.take(rows), scaler, targets[rows], np.ones(len(rows)))
            losses[student] = float(_estimate_losses(student, targets[rows], np.exp(head.leave_one_out)).mean())
    return next((student for student, loss in losses.items() if loss < min(losses.values()) + _MIN_GAIN), None)


def _measure_student(student: Predictor, expected: FloatArray, actual: FloatArray) -> tuple[float, float, float]:
    """Return the agreement, the margin below which the teacher has to answer, and the fraction of such texts."""
    rule = student.state.decision_rule
    agreement = (rule.guess_labels(expected) == rule.guess_labels(actual)).all(axis=1).mean()
    margins = rule.compute_margins(actual)
    order = np.argsort(-margins, kind="stable")
    is_fallback = _estimate_losses(student, expected, actual)[order].cumsum() > _MAX_LOSS * len(order)
    min_margin = margins[order][is_fallback].max(initial=0.0)
    return float(agreement), float(min(min_margin, 1)), float(is_fallback.mean())


def _estimate_losses(student: Predictor, expected: FloatArray, actual: FloatArray) -> FloatArray:
    """Return, by text, how much less likely the student's answer is than the teacher's, by the teacher's `expected`.

    Unlike disagreement, this does not count the texts on which the teacher is uncertain.
    """
    rule = student.state.decision_rule
    expected_labels = rule.guess_labels(expected)
    differences = expected_labels.astype(int) - rule.guess_labels(actual)
    # Each of several labels is a decision between p and 1 - p. Those count per label that the teacher gives a text.
    losses = differences * (2 * expected - 1 if student.config.multi_label else expected)
    return np.asarray(losses.sum(axis=1) / max(expected_labels.sum(axis=1).mean(), 1))
