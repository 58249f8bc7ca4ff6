"""Synthetic scores and hidden states, whose true labels are known."""

import numpy as np

from bothways.data.status import OK
from bothways.inference.components import ScoreComponents

Y_TEST = np.arange(900) % 3


def sample_scores(y_true, label_count=3, *, lift=0.0, bias=0.0, separation=0.0, seed=0):
    """The true label adds `lift` to its logit and `separation` to one feature. Both have noise of variance 1."""
    generator, one_hot = np.random.default_rng(seed), np.eye(label_count)[y_true]
    states = generator.normal(size=(len(y_true), 2, 12))
    states[:, 0, :label_count] += separation * one_hot
    logits = lift * one_hot + bias + generator.normal(size=one_hot.shape)
    return ScoreComponents({"scorer": logits}, [OK] * len(y_true), hidden_states=states.astype(np.float32))


def compute_accuracy(logits, y_true):
    return np.mean(logits.argmax(axis=1) == y_true)
