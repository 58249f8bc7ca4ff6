"""Fits the stacking layer to labelled examples, by logistic regression on leave-one-out components."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_expit, log_softmax

from bothways.inference.components import BIAS, HEAD, ScoreComponents
from bothways.inference.stacking import FeatureScaler, LinearHead, Stacking, compute_group_gain
from bothways.inference.state import OutOfFoldPredictions, TrainingSummary
from bothways.models.protocols import FloatArray, IntArray
from bothways.training.ridge import fit_ridge

_FOLD_COUNT = 8
_RIDGE_PENALTIES = (0.3, 0.03, 3.0)  # the first is the default
_MIN_EXAMPLES_TO_SELECT_PENALTY = 100  # with fewer, the selection would fit noise
_MIN_CANDIDATE_GAIN = 0.03  # nats per example that further scorers must gain, since they make every row slower
# The Gaussian prior of each kind of weight: mean and standard deviation.
_SCORER_PRIOR, _CANDIDATE_PRIOR, _HEAD_PRIOR, _BIAS_PRIOR = (0.6, 0.3), (0.0, 0.5), (0.75, 0.25), (0.3, 0.2)
_CALIBRATED_SCORER_PRIOR, _FULL_WEIGHT_EXAMPLE_COUNT = (0.85, 0.3), 24
_HEAD_SCALE = 10.0  # ridge targets run from 0 to 1, and logits differ by about this much


class StackingResult(NamedTuple):
    stacking: Stacking
    out_of_fold: OutOfFoldPredictions
    summary: TrainingSummary
    loss: float  # cross-validated, in nats per example


@dataclass(frozen=True)
class StackingTargets:
    y_true: NDArray[np.bool_]  # (example_count, label_count)
    text_hashes: IntArray
    multi_label: bool
    log_prevalence: FloatArray  # added to the bias after a fit in which all labels count equally
    log_prior: FloatArray  # which the predictor adds
    is_calibrated: bool = False  # the zero-shot logits are, so a few examples should change them less

    @property
    def has_examples(self) -> NDArray[np.bool_]:
        return np.asarray(self.y_true.any(axis=0))

    @property
    def sample_weights(self) -> FloatArray:
        """Balanced class weights, with a mean of 1."""
        if self.multi_label:
            return np.ones(len(self.y_true))
        weights = 1 / (self.y_true @ self.y_true.sum(axis=0))
        return np.asarray(weights / weights.mean())

    @property
    def folds(self) -> IntArray:
        """Stratified folds. They depend on the text hashes, and not on the order of the examples or labels."""
        strata = np.unique(self.y_true, axis=0, return_inverse=True)[1]
        lowest_hashes = np.full(len(strata), self.text_hashes.max())
        np.minimum.at(lowest_hashes, strata, self.text_hashes)
        return np.asarray(np.argsort(np.lexsort((self.text_hashes, lowest_hashes[strata]))) % _FOLD_COUNT)


def fit_stacking(
    scores: ScoreComponents,
    targets: StackingTargets,
    candidates: Mapping[str, FloatArray],
    unlabelled_states: NDArray[np.float32] | None,
) -> StackingResult:
    """Fit the weights of the components, a bias and, if `scores` has hidden states, a head.

    Args:
        candidates: Further components, which are kept only if they lower the cross-validated loss enough.
        unlabelled_states: Hidden states that only serve to standardize the features.
    """
    scaler, states = None, scores.hidden_states
    if states is not None and len(scores) > 1:
        scaler = FeatureScaler.fit(states if unlabelled_states is None else np.concatenate([states, unlabelled_states]))
    selects_penalty = scaler is not None and len(scores) >= _MIN_EXAMPLES_TO_SELECT_PENALTY
    penalties = _RIDGE_PENALTIES if selects_penalty else _RIDGE_PENALTIES[:1]
    results = {penalty: _fit_with_penalty(scores, {}, scaler, penalty, targets) for penalty in penalties}
    penalty, best = min(results.items(), key=lambda item: item[1].loss)
    extended = _fit_with_penalty(scores, candidates, scaler, penalty, targets) if candidates else best
    return extended if extended.loss < best.loss - _MIN_CANDIDATE_GAIN else best


def _fit_with_penalty(
    scores: ScoreComponents,
    candidates: Mapping[str, FloatArray],
    scaler: FeatureScaler | None,
    penalty: float,
    targets: StackingTargets,
) -> StackingResult:
    y_true, sample_weights = targets.y_true, targets.sample_weights
    bias, leave_one_out_bias = estimate_bias(scores.logits, targets)
    inputs = {**scores.components, **candidates, BIAS: leave_one_out_bias}
    scorer_prior, size_factor = _SCORER_PRIOR, 1.0
    if targets.is_calibrated:
        scorer_prior = _CALIBRATED_SCORER_PRIOR
        size_factor = min(1.0, 2 * len(y_true) / (len(y_true) + _FULL_WEIGHT_EXAMPLE_COUNT))
    priors = dict.fromkeys(scores.components, scorer_prior) | dict.fromkeys(candidates, _CANDIDATE_PRIOR)
    priors[BIAS] = (size_factor * _BIAS_PRIOR[0], _BIAS_PRIOR[1])
    # If a label's only example is left out, the head and the bias know nothing of that label.
    is_singleton = (y_true & (y_true.sum(axis=0) == 1)).any(axis=1) & (not targets.multi_label)
    if scaler:
        assert scores.hidden_states is not None
        ridge_targets = (y_true - np.average(y_true, axis=0, weights=sample_weights)) * _HEAD_SCALE
        ridge = fit_ridge(scaler.transform(scores.hidden_states), ridge_targets, sample_weights, penalty)
        inputs[HEAD] = ridge.leave_one_out
        priors[HEAD] = (size_factor * _HEAD_PRIOR[0] * (1 - 0.45 * is_singleton.mean()), _HEAD_PRIOR[1])
    for name in inputs.keys() & {HEAD, BIAS}:
        inputs[name] = np.where(is_singleton[:, None], 0, inputs[name])

    regression = _LogisticRegression(
        np.array(list(inputs.values())), targets, np.array([priors[key] for key in inputs])
    )
    weights = dict(zip(inputs, regression.fit(np.ones(len(y_true), dtype=bool)).tolist(), strict=True))
    bias, head_weight, head = weights.pop(BIAS) * bias + targets.log_prevalence, weights.pop(HEAD, 0.0), None
    if scaler:
        head, bias = LinearHead(scaler, head_weight * ridge.weights), bias + head_weight * ridge.intercept
    log_probabilities, loss = regression.cross_validate(scorer_count=len(weights))
    has_examples = None if targets.has_examples.all() or targets.multi_label else targets.has_examples
    return StackingResult(
        Stacking(weights, bias, head, has_examples),
        OutOfFoldPredictions(log_probabilities, y_true, targets.text_hashes),
        TrainingSummary(example_count=len(y_true), head_weight=round(head_weight, 2)),
        loss,
    )


def estimate_bias(logits: FloatArray, targets: StackingTargets) -> tuple[FloatArray, FloatArray]:
    """Return the correction of the zero-shot logits' bias: from all examples, and for each from the other examples."""
    y_true, has_examples = targets.y_true, targets.has_examples
    if targets.multi_label:  # the log ratio of each label's true count to its expected count
        expected = expit(logits)
        true_count, expected_count = y_true.sum(axis=0) + 1, expected.sum(axis=0) + 1
        return 2 * np.log(true_count / expected_count), 2 * np.log((true_count - y_true) / (expected_count - expected))
    logits = (logits - logits[:, has_examples].mean(axis=1, keepdims=True)) * has_examples
    class_sizes = y_true.sum(axis=0)
    class_means = (y_true.T @ logits) / np.maximum(class_sizes, 1)[:, None]
    mean = class_means.sum(axis=0) / has_examples.sum()
    other_counts = np.maximum(y_true @ class_sizes - 1, 1)[:, None]
    return -mean, -mean - (y_true @ class_means - logits) / other_counts / has_examples.sum()


@dataclass(frozen=True)
class _LogisticRegression:
    """One non-negative weight per input, as the MAP estimate under Gaussian priors."""

    inputs: FloatArray  # (input_count, example_count, label_count)
    targets: StackingTargets
    weight_priors: FloatArray  # (input_count, 2)

    def fit(self, row_mask: NDArray[np.bool_]) -> FloatArray:
        from scipy.optimize import minimize  # slow to import

        columns = self.targets.has_examples | self.targets.multi_label
        # Indexing leaves the label axis outermost in memory, and every product would then copy the whole array.
        inputs = np.ascontiguousarray(self.inputs[:, row_mask][:, :, columns])
        y_true = self.targets.y_true[row_mask].compress(columns, axis=1)
        sample_weights, (mean, deviation) = self.targets.sample_weights[row_mask], self.weight_priors.T

        def compute_loss(weights: FloatArray) -> tuple[float, FloatArray]:
            losses, probabilities = self._compute_losses(np.tensordot(weights, inputs, 1), y_true)
            gradient = np.tensordot(inputs, sample_weights[:, None] * (probabilities - y_true), 2)
            penalty = (((weights - mean) / deviation) ** 2).sum() / 2
            return sample_weights @ losses + penalty, gradient + (weights - mean) / deviation**2

        return np.asarray(minimize(compute_loss, mean, jac=True, bounds=[(0, None)] * len(mean), tol=1e-10).x)

    def cross_validate(self, scorer_count: int) -> tuple[FloatArray, float]:
        """Return the out-of-fold log-probabilities and their mean loss. The scorers are the first inputs."""
        targets, folds = self.targets, self.targets.folds
        weights = np.array([self.fit(folds != fold) for fold in range(folds.max() + 1)])[folds]
        weighted = weights.T[:, :, None] * self.inputs
        logits = weighted.sum(axis=0)
        loss = float(np.average(self._compute_losses(logits, targets.y_true)[0], weights=targets.sample_weights))
        if targets.multi_label:
            return log_expit(logits), loss
        logits += targets.log_prevalence
        logits -= compute_group_gain(weighted[:scorer_count].sum(axis=0), logits, targets.has_examples)
        return log_softmax(logits + targets.log_prior, axis=1), loss

    def _compute_losses(self, logits: FloatArray, y_true: NDArray[np.bool_]) -> tuple[FloatArray, FloatArray]:
        """Return each example's cross-entropy in nats, and its probabilities."""
        if self.targets.multi_label:
            return -log_expit(np.where(y_true, logits, -logits)).sum(axis=1), expit(logits)
        shifted = logits - logits.max(axis=1, keepdims=True)
        exponentials = np.exp(shifted)
        totals = exponentials.sum(axis=1, keepdims=True)
        return np.log(totals[:, 0]) - shifted[y_true], exponentials / totals
