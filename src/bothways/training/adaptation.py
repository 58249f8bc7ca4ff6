"""Learns from unlabelled texts: removes the model's bias, and adds a prototype head so that similar texts agree.

Both steps assume that the labels are about equally frequent, so they fade as one label comes to dominate.
"""

import numpy as np
from scipy.special import softmax

from bothways.inference.components import ScoreComponents
from bothways.inference.stacking import FeatureScaler, LinearHead, Stacking
from bothways.inference.state import TrainingSummary
from bothways.models.protocols import FloatArray

# Dominance is the largest prevalence on a log scale, from 0 (uniform) to 1 (all rows). Strength falls between these.
_FULL_STRENGTH_DOMINANCE, _ZERO_STRENGTH_DOMINANCE = 0.4, 0.66
_FULL_STRENGTH_UNCERTAINTY = 0.4  # one minus the mean probability of the top label
_MIN_ROWS_PER_LABEL = 5  # with fewer, the mean logit reflects the rows more than the model's bias
_MIN_ROWS_PER_PROTOTYPE = 8  # with fewer, a row is mostly similar to itself
_ITERATION_COUNT = 10


def fit_adaptation(
    scores: ScoreComponents, log_prior: FloatArray, *, is_calibrated: bool = False
) -> tuple[Stacking, TrainingSummary]:
    """`scores` are those of readable rows, before the prior. Calibrated ones change less if they are confident."""
    logits = _center_rows(scores.logits)
    row_count, label_count = logits.shape
    size_factor = min(1.0, (row_count - 1) / (_MIN_ROWS_PER_LABEL * min(label_count, 20)))
    uncertainty = 1 - float(softmax(logits, axis=1).max(axis=1).mean())
    confidence_factor = min(1.0, uncertainty / _FULL_STRENGTH_UNCERTAINTY) if is_calibrated else 1.0
    prevalence = softmax(2 * (logits - 0.15 * logits.mean(axis=0)) + log_prior, axis=1).mean(axis=0)
    dominance = 1 + np.log(prevalence.max()) / np.log(label_count)
    balance = (_ZERO_STRENGTH_DOMINANCE - dominance) / (_ZERO_STRENGTH_DOMINANCE - _FULL_STRENGTH_DOMINANCE)
    strength = size_factor * float(np.clip(balance, 0, 1))
    summary = TrainingSummary(adaptation_text_count=row_count, adaptation_strength=round(strength, 2))

    background, top_label = _estimate_background(logits), prevalence.argmax()
    background[top_label] = min(background[top_label], np.delete(background, top_label).mean())  # its lead may be real
    bias = -strength * 0.8 * _compute_balanced_mean(logits) - (size_factor - strength) * 0.6 * background
    bias *= confidence_factor
    if scores.hidden_states is None or not strength:
        return Stacking({}, bias), summary

    max_head_weight = 0.5 * confidence_factor if is_calibrated else 2 / 3
    head_weight = max_head_weight * strength**2 * min(1.0, row_count / (_MIN_ROWS_PER_PROTOTYPE * label_count))
    scaler = FeatureScaler.fit(scores.hidden_states)
    features = scaler.transform(scores.hidden_states)
    weights = head_weight * _fit_prototypes(features - features.mean(axis=0), logits + bias, head_weight)
    bias = (1 - head_weight) * bias - features.mean(axis=0) @ weights
    return Stacking(dict.fromkeys(scores.components, 1 - head_weight), bias, LinearHead(scaler, weights)), summary


def _compute_balanced_mean(logits: FloatArray) -> FloatArray:
    """Return each label's mean logit, with the rows reweighted as if the labels were equally frequent."""
    mean = np.zeros(logits.shape[1])
    for _ in range(_ITERATION_COUNT):
        probabilities = softmax(logits - 0.8 * mean, axis=1)
        mean = np.average(logits, axis=0, weights=probabilities @ (1 / (probabilities.mean(axis=0) + 0.1 / len(mean))))
    return mean


def _estimate_background(logits: FloatArray) -> FloatArray:
    """Return each label's logit on rows of other labels, by EM for `logit = background + lift * [is the label]`."""
    background = np.zeros(logits.shape[1])
    for _ in range(_ITERATION_COUNT):
        assignments = _center_rows(softmax(logits - 0.6 * background, axis=1))
        deviations = assignments - assignments.mean(axis=0)
        if deviations.std() > 0.02:
            lift = min((logits * deviations).sum() / ((deviations**2).sum() + 1e-9), np.ptp(logits, axis=1).mean())
        else:  # every row has the same label, so the lift cannot be measured, and none of the mean counts as bias
            lift = np.ptp(logits.mean(axis=0))
        background = logits.mean(axis=0) - lift * assignments.mean(axis=0)
    return background


def _fit_prototypes(features: FloatArray, logits: FloatArray, head_weight: float) -> FloatArray:
    """Return each label's mean direction in feature space, scaled to give the same variance as `logits`."""
    combined, weights = logits, np.zeros((features.shape[1], logits.shape[1]))
    for _ in range(3):
        probabilities = softmax(combined, axis=1)
        weights = features.T @ probabilities
        # A label with hardly any rows gets no direction.
        weights *= np.minimum(1, probabilities.sum(axis=0) / 2) / (np.linalg.norm(weights, axis=0) + 1e-12)
        weights = _center_rows(weights)
        weights *= (logits - logits.mean(axis=0)).std() / ((features @ weights).std() + 1e-12)
        combined = 1.5 * ((1 - head_weight) * logits + head_weight * features @ weights)
    return weights


def _center_rows(values: FloatArray) -> FloatArray:
    return np.asarray(values - values.mean(axis=1, keepdims=True))
