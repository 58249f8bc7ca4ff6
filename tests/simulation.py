"""A simulated classifier's probabilities on rows whose true labels are known."""

import numpy as np
from scipy.special import log_expit, log_softmax

from bothways.config.config import Config
from bothways.inference.state import FittedState, OutOfFoldPredictions
from bothways.models.spec import ModelIdentity, ModelSpec


class SimulatedClassifier:
    """It has a bias per label, confuses each label with one other, and is overconfident or underconfident."""

    def __init__(self, generator, label_count, strength, multi_label=False, **settings):
        self.config = Config([f"l{index:03}" for index in range(label_count)], multi_label=multi_label, **settings)
        self.generator, self.label_count, self.strength = generator, label_count, strength
        identity = np.eye(label_count)
        self.means = strength * (identity + 0.4 * identity[generator.permutation(label_count)] * (label_count > 2))
        self.bias, self.scale = generator.normal(0, 0.3, label_count), generator.uniform(0.5, 3)

    def predict_rows(self, y_true):
        noise = self.generator.normal(size=y_true.shape) + self.bias
        if self.config.multi_label:
            log_probabilities = log_expit(self.scale * (self.strength * (y_true - 0.5) + noise))
        else:
            log_probabilities = log_softmax(self.scale * (y_true @ self.means + noise), axis=1)
        return OutOfFoldPredictions(log_probabilities, y_true, np.arange(len(y_true)))

    def sample_balanced(self, rows_per_label):
        """`rows_per_label` is one number, or one for each label."""
        count = self.label_count
        if self.config.multi_label:
            return self.predict_rows(self.generator.random((rows_per_label * count, count)) < 0.25)
        return self.predict_rows(np.eye(count, dtype=bool)[np.repeat(np.arange(count), rows_per_label)])

    def sample_shifted(self, row_count):
        """Return rows whose prevalence is far from uniform."""
        count = self.label_count
        if self.config.multi_label:
            return self.predict_rows(self.generator.random((row_count, count)) < self.generator.beta(1, 3, count))
        prevalence = self.generator.dirichlet(np.full(count, 0.7))
        return self.predict_rows(np.eye(count, dtype=bool)[self.generator.choice(count, row_count, p=prevalence)])


def build_validated_state(config, out_of_fold):
    """Return a state that has out-of-fold predictions and no scorers."""
    return FittedState(config, ModelIdentity(ModelSpec("simulated")), {}, (), out_of_fold=out_of_fold)
