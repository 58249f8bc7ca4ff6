"""A student: a linear head on a small embedding model, fitted to a teacher's probabilities."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bothways.config.config import Config
from bothways.data.records import Record
from bothways.data.status import Failure
from bothways.inference.cascade import Stage
from bothways.inference.components import ScoreComponents
from bothways.inference.language import detect_language
from bothways.inference.predictions import Predictions
from bothways.inference.predictor import Predictor
from bothways.inference.stacking import FeatureScaler, LinearHead, Stacking
from bothways.inference.state import FittedState
from bothways.models.protocols import FloatArray
from bothways.models.spec import ModelIdentity, ModelSpec, get_model_spec
from bothways.scorers.embedding import EmbeddingSpec
from bothways.training import ensemble
from bothways.training.planning import EMBEDDING
from bothways.training.ridge import fit_ridge

# The teacher's other settings concern its prompts and its training, and are already in its probabilities.
_INHERITED_SETTINGS = (
    *("labels", "question", "template", "words", "descriptions", "ordinal", "parents", "multi_label"),
    *("min_probability", "overflow", "telling_words", "seed"),
)
_MAX_OTHER_LANGUAGE_FRACTION = 0.05  # of the texts; with more, the student is multilingual
_RIDGE_PENALTIES = (0.1, 0.4, 1.5)


class HeadResult(NamedTuple):
    stacking: Stacking
    leave_one_out: FloatArray  # each training text's log-probabilities, from a head that was not fitted to it
    loss: float  # of those, in nats per text


def build_untrained_students(teacher: Predictor, records: Sequence[Record]) -> list[Predictor]:
    """Return the candidates for the language of `records`, fastest first. They score labels by similarity."""
    models = ensemble.DEFAULT_ENSEMBLE
    has_non_english_texts = np.mean(_detect_non_english_texts(teacher, records)) > _MAX_OTHER_LANGUAGE_FRACTION
    is_multilingual = has_non_english_texts or ensemble.has_non_latin_labels(teacher.config)
    config = Config(**{name: getattr(teacher.config, name) for name in _INHERITED_SETTINGS})
    state = FittedState(
        config,
        teacher.state.model,
        {EMBEDDING: EmbeddingSpec()},
        (Stage((EMBEDDING,), {EMBEDDING: 1.0}),),
        verifier_weights=(0.0, 1.0) if config.multi_label else (),
        uncertain_hashes=teacher.state.uncertain_hashes,
        classes=teacher.state.classes,
    )
    specs = [models.multilingual_embedding] if is_multilingual else models.students
    return [bind_student(teacher, state, spec) for spec in specs]


def bind_student(teacher: Predictor, state: FittedState, spec: ModelSpec) -> Predictor:
    """Return the predictor of `state` on the model `spec`, which it shares with `teacher`."""
    executor = teacher.context.get_executor(spec)
    state = replace(state, model=ModelIdentity(get_model_spec(executor.model)))
    return Predictor(state, executor, teacher.context.models)


def find_fallback_rows(
    student: Predictor, teacher: Predictor, records: Sequence[Record], predictions: Predictions
) -> list[int]:
    """Return the indices of the student's `predictions` that its teacher has to replace."""
    assert student.state.distillation
    margins = student.state.decision_rule.compute_margins(predictions.probabilities)
    is_fallback = margins < student.state.distillation.fallback_margin
    is_fallback |= [status.failure is Failure.UNREADABLE for status in predictions.statuses]
    if student.model.name != ensemble.DEFAULT_ENSEMBLE.multilingual_embedding.name:
        is_fallback |= _detect_non_english_texts(teacher, records)
    return [int(row) for row in np.flatnonzero(is_fallback)]


def fit_head(
    student: Predictor, scores: ScoreComponents, scaler: FeatureScaler, targets: FloatArray, sample_weights: FloatArray
) -> HeadResult:
    """Fit a head to the probabilities `targets`, and weight it against the components of `scores`."""
    from scipy.optimize import minimize  # slow to import

    assert scores.hidden_states is not None
    features, rule = scaler.transform(scores.hidden_states), student.state.decision_rule
    sample_weights = sample_weights / sample_weights.mean()

    def fit_with_penalty(penalty: float) -> HeadResult:
        ridge = fit_ridge(features, targets, sample_weights, penalty)
        inputs = np.array([*scores.components.values(), ridge.leave_one_out, np.ones_like(targets)])

        def compute_loss(weights: FloatArray) -> tuple[float, FloatArray]:
            logits = np.tensordot(weights, inputs, 1)
            log_probabilities = rule.normalize(logits)
            losses = -targets * log_probabilities
            if student.config.multi_label:
                losses -= (1 - targets) * rule.normalize(-logits)
            gradient = np.tensordot(inputs, sample_weights[:, None] * (np.exp(log_probabilities) - targets), 2)
            return float(sample_weights @ losses.sum(axis=1)) / len(targets), gradient / len(targets)

        bounds = [*[(0, 50)] * (len(inputs) - 1), (-50, 50)]
        result = minimize(compute_loss, np.ones(len(inputs)), jac=True, bounds=bounds)
        *multipliers, head_weight, intercept = result.x.tolist()
        stacking = Stacking(
            dict(zip(scores.components, multipliers, strict=True)),
            head_weight * ridge.intercept + intercept,
            LinearHead(scaler, head_weight * ridge.weights),
        )
        return HeadResult(stacking, rule.normalize(np.tensordot(result.x, inputs, 1)), result.fun)

    return min(map(fit_with_penalty, _RIDGE_PENALTIES), key=lambda result: result.loss)


def _detect_non_english_texts(teacher: Predictor, records: Sequence[Record]) -> list[bool]:
    encoder = teacher.context.models.get_or_load(ensemble.DEFAULT_ENSEMBLE.entailment).encoder
    return [detect_language(record, encoder) != "english" for record in records]
