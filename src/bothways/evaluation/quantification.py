"""Corrects counts of a classifier's guesses for the errors that it makes on validation examples.

With Y a row's true label and G the classifier's guess, the rows give P(G) and the examples give P(G | Y). Then

    P(G = g) = sum_y P(G = g | Y = y) P(Y = y)

is solved for P(Y). The examples need not have the rows' prevalence, but each label's texts must be like the rows'.
"""

import numpy as np
from numpy.typing import NDArray

from bothways.models.protocols import FloatArray, IntArray

_DRAW_COUNT, _EM_ITERATION_COUNT = 400, 150
_JEFFREYS_PRIOR = 0.5  # the pseudo-count of each outcome


def solve_single_label(
    y_true: NDArray[np.bool_],
    guesses: NDArray[np.bool_],
    counts: FloatArray,
    row_count: int,
    generator: np.random.Generator,
) -> tuple[FloatArray, FloatArray]:
    """Return the estimate, and one solution for each posterior draw of P(G | Y) and P(G).

    P(G | Y) is stored as the (Y, G) pairs that occur, so the time is linear in the number of examples.
    """
    label_count = len(counts)
    labels, shape = np.arange(label_count), (_DRAW_COUNT, label_count)
    pairs, pair_counts = np.unique([y_true.argmax(axis=1), guesses.argmax(axis=1)], axis=1, return_counts=True)
    true_labels, guessed_labels = (np.concatenate([column, labels]) for column in pairs)
    # One added correct example per label keeps the estimate near the plain count where there are few examples.
    smoothed: FloatArray = np.append(pair_counts, np.ones(label_count)).astype(np.float64)
    estimate = _run_em(true_labels, guessed_labels[None], smoothed[None], counts[None], counts[None] + 1)[0]
    # In each draw, a label also has one confusion that its examples may have missed, mostly with a frequent guess.
    confusions = generator.choice(label_count, shape, p=(counts / row_count + 1 / label_count) / 2)
    confusions = np.where(
        confusions == labels, (labels + generator.integers(1, label_count, shape)) % label_count, confusions
    )
    concentrations = np.append(pair_counts, np.full(2 * label_count, _JEFFREYS_PRIOR))
    weights = generator.gamma(concentrations, size=(_DRAW_COUNT, len(concentrations)))
    observed = generator.gamma(counts + min(_JEFFREYS_PRIOR, 0.1 * row_count / label_count), size=shape)
    # EM leaves an unidentifiable direction at its initial value, so each draw has a random one.
    initial = generator.gamma(_JEFFREYS_PRIOR, size=shape) + 1e-3
    all_guesses = np.hstack([np.tile(guessed_labels, (_DRAW_COUNT, 1)), confusions])
    return estimate, _run_em(np.append(true_labels, labels), all_guesses, weights, observed, initial)


def _run_em(
    true_labels: IntArray, guessed_labels: IntArray, weights: FloatArray, observed: FloatArray, initial: FloatArray
) -> FloatArray:
    """Return the maximum-likelihood P(Y) of each draw d. `weights[d, i]` counts the i-th (Y, G) pair."""
    offsets = initial.shape[1] * np.arange(len(initial))[:, None]
    true_bins, guess_bins = (true_labels + offsets).ravel(), (guessed_labels + offsets).ravel()
    weights = weights.ravel()
    likelihoods = weights / np.bincount(true_bins, weights)[true_bins]
    prevalence, target = initial.ravel(), (observed / observed.sum(axis=1, keepdims=True)).ravel()
    for _ in range(_EM_ITERATION_COUNT):
        joint = prevalence[true_bins] * likelihoods + 1e-100
        responsibilities = joint * (target / np.bincount(guess_bins, joint))[guess_bins]
        prevalence = np.bincount(true_bins, responsibilities).astype(float, copy=False)
    return prevalence.reshape(initial.shape)


def solve_multi_label(
    y_true: NDArray[np.bool_],
    guesses: NDArray[np.bool_],
    counts: FloatArray,
    row_count: int,
    generator: np.random.Generator,
) -> tuple[FloatArray, FloatArray]:
    """Like `solve_single_label`, with each label as a separate binary problem: the Rogan-Gladen estimator."""

    def correct_rate(observed: FloatArray, recall: FloatArray, false_positive_rate: FloatArray) -> FloatArray:
        with np.errstate(divide="ignore", invalid="ignore"):
            corrected = (observed - false_positive_rate) / (recall - false_positive_rate)
        return np.where(recall == false_positive_rate, observed, corrected).clip(0, 1)

    def draw_rate(successes: FloatArray | IntArray, total: IntArray | int) -> FloatArray:
        return generator.beta(
            successes + _JEFFREYS_PRIOR, total - successes + _JEFFREYS_PRIOR, (_DRAW_COUNT, len(successes))
        )

    true_positives, positives = (guesses & y_true).sum(axis=0), y_true.sum(axis=0)
    false_positives, negatives = (guesses & ~y_true).sum(axis=0), (~y_true).sum(axis=0)
    estimate = correct_rate(
        counts / row_count, (true_positives + 1) / (positives + 1), false_positives / (negatives + 1)
    )
    draws = draw_rate(counts, row_count), draw_rate(true_positives, positives), draw_rate(false_positives, negatives)
    return estimate, correct_rate(*draws)
